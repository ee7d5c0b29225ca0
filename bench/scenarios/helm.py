"""A fifth of the Apps, each a Helm release of one chart, beside the real `helm install`."""

import json
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from bench import product, workload
from bench.daemon import Daemon
from bench.errors import require
from bench.model import Figure, Measure, Reading, Scenario, Setup
from bench.workplace import Workplace
from gitopsd.sandbox import tools

_SHARE = 0.2
_AT_A_TIME = 16
_INTERVAL = 5


@dataclass(frozen=True)
class _Releases:
    place: Workplace
    daemon: Daemon
    start: Reading


def _require_deployed(place: Workplace) -> None:
    helm = str(tools.ensure(["helm"])["helm"])
    listed = json.loads(place.run([helm, "list", f"--namespace={workload.NAMESPACE}", "--max=0", "-ojson"]).stdout)
    deployed = sum((row["status"], row["revision"]) == ("deployed", "1") for row in listed)
    require(deployed == len(place.apps), f"helm lists {deployed} of {len(place.apps)} releases as installed")


def _install_with_helm(place: Workplace) -> Reading:
    place.install("helm")
    place.write(workload.chart())
    flags = [str(place.repository / workload.CHART), f"--namespace={workload.NAMESPACE}"]

    def install_all() -> None:
        with ThreadPoolExecutor(_AT_A_TIME) as pool:
            list(pool.map(lambda app: place.run(["helm", "install", app, *flags]), place.apps))

    reading, _ = place.cluster.timed(install_all)
    place.cluster.require_applied("helm", reading)
    _require_deployed(place)
    return reading


def _configure(place: Workplace, **more: str) -> None:
    spec = {"path": workload.CHART, "defaultNamespace": workload.NAMESPACE, "helm": {"lifecycle": "release"}, **more}
    product.configure(place, dict.fromkeys(place.apps, spec))


def _helm_runs(place: Workplace) -> int:
    return (place.home / "helm-runs").read_text().count("\n")


def _start(place: Workplace) -> _Releases:
    counter, real = (shlex.quote(str(path)) for path in (place.home / "helm-runs", tools.ensure(["helm"])["helm"]))
    (place.home / "bin" / "helm").write_text(f'#!/bin/sh\necho >> {counter}\nexec {real} "$@"\n')
    (place.home / "bin" / "helm").chmod(0o755)
    revision = place.commit(workload.chart())
    _configure(place)

    def until_ready() -> Daemon:
        daemon = Daemon(place)
        product.require_ready(daemon.wait_until_ready(place.apps), revision)
        return daemon

    reading, daemon = place.cluster.timed(until_ready)
    place.cluster.require_applied(product.MANAGER, reading)
    require(_helm_runs(place) >= len(place.apps), "the runs of helm were not counted")
    _require_deployed(place)
    return _Releases(place, daemon, reading)


def _runs_while_nothing_changes(running: _Releases) -> Reading:
    """Counts through an unrelated commit, a trigger, and a round of reconciles at the Apps' interval."""
    place = running.place
    before, revision = _helm_runs(place), place.commit({"README.md": "No App reads this file.\n"})
    product.require_ready(running.daemon.sync(), revision)
    traffic, deadline = place.cluster.traffic(), time.monotonic() + place.patience
    _configure(place, interval=f"{_INTERVAL}s")
    while place.cluster.traffic().since(traffic).dry_runs < place.options.objects:
        require(time.monotonic() < deadline, "the Apps were not reconciled at their interval")
        time.sleep(1)
    _require_deployed(place)
    return Reading(_helm_runs(place) - before)


_OURS = Setup("releases", _start, _SHARE)
_START = Measure("start to ready", _OURS, lambda running: running.start)
_QUIET = Measure("runs of helm", _OURS, _runs_while_nothing_changes, "processes")
_HELM = Measure(f"helm install, {_AT_A_TIME} at a time", Setup("helm", _install_with_helm, _SHARE), lambda done: done)

SCENARIO = Scenario(
    115,
    (
        Figure("daemon start to {apps} Helm releases ready", _START, _HELM, 1),
        Figure("runs of helm through an unrelated commit, a trigger and an `interval`", _QUIET, target=0),
    ),
)
