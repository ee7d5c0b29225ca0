"""The same Flux resources under `run --flux` and under Flux's own controllers, which GITOPSD_PEERS must have.

Each App is a Kustomization, and there is a fifth as many HelmReleases again. Only the cluster is asked how they stand.
"""

import contextlib
import json
import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import yaml

from bench import product, workload
from bench.daemon import Daemon, proportional_with_descendants
from bench.errors import require
from bench.model import Reading, Setup
from bench.workload import Json
from bench.workplace import Workplace
from tests.support import flux_controllers
from tests.support.file_server import FileServer
from tests.support.git_server import GitServer

_GROUPS = {
    "GitRepository": ("source.toolkit.fluxcd.io/v1", "gitrepositories"),
    "HelmRepository": ("source.toolkit.fluxcd.io/v1", "helmrepositories"),
    "Kustomization": ("kustomize.toolkit.fluxcd.io/v1", "kustomizations"),
    "HelmRelease": ("helm.toolkit.fluxcd.io/v2", "helmreleases"),
}
CONTROLLERS = ("source-controller", "kustomize-controller", "helm-controller")
# As Flux's manual advises for a large fleet, and with no client-side throttle to speak of.
_TUNED = ("--concurrent=20", "--kube-api-qps=1000", "--kube-api-burst=2000")
_PATIENCE = 1800


def _path(kind: str) -> str:
    api_version, plural = _GROUPS[kind]
    return f"/apis/{api_version}/namespaces/{workload.NAMESPACE}/{plural}"


class _Readiness:
    """Follows the Ready conditions by watches, so that waiting costs either contender the same, and little."""

    def __init__(self, place: Workplace) -> None:
        self._place = place
        self._revisions: dict[tuple[str, str], str] = {}
        """Of each resource that is ready."""
        for kind in ("Kustomization", "HelmRelease"):
            threading.Thread(target=self._watch, args=(kind,), daemon=True).start()

    def wait(self, kind: str, count: int, revision: str = "") -> None:
        deadline = time.monotonic() + _PATIENCE
        while (ready := self._count(kind, revision)) < count:
            require(time.monotonic() < deadline, f"only {ready} of {count} {kind}s became ready")
            time.sleep(0.05)

    def _count(self, kind: str, revision: str) -> int:
        return sum(name[0] == kind and at.endswith(revision) for name, at in self._revisions.copy().items())

    def _watch(self, kind: str) -> None:
        query = {"watch": "true", "resourceVersion": "0", "timeoutSeconds": "7200"}
        response = self._place.cluster.client.send("GET", _path(kind), query=query, stream=True, timeout=7200)
        self._place.cleanup.callback(response.shutdown)
        pending = b""
        with contextlib.suppress(Exception):  # The cluster ends first.
            for chunk in response.stream():
                *lines, pending = (pending + chunk).split(b"\n")
                for body in (json.loads(line)["object"] for line in lines):
                    name, status = (kind, body["metadata"]["name"]), body.get("status", {})
                    if any((one["type"], one["status"]) == ("Ready", "True") for one in status.get("conditions", ())):
                        self._revisions[name] = status.get("lastAppliedRevision", "")
                    else:
                        self._revisions.pop(name, None)


@dataclass(frozen=True)
class Running:
    place: Workplace
    readiness: _Readiness
    start: Reading
    memory: list[float]
    """Samples of the MiB that all its processes have in memory, with each shared page counted once."""
    commits: list[tuple[float, float]]
    """For each commit so far, the seconds until it was applied, and until every Kustomization said so."""


def _create(place: Workplace, kind: str, name: str, spec: Json) -> None:
    body = {"apiVersion": _GROUPS[kind][0], "kind": kind, "metadata": {"name": name}, "spec": spec}
    place.cluster.client.request("POST", _path(kind), body)


def _install_definitions(place: Workplace) -> None:
    client, paths = place.cluster.client, {"Namespace": "/api/v1/namespaces"}
    paths["CustomResourceDefinition"] = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    for body in yaml.load_all(place.run(["flux", "install", "--export"]).stdout, yaml.CSafeLoader):
        if body and body["kind"] in paths:
            client.request("POST", paths[body["kind"]], body)
    deadline = time.monotonic() + place.patience
    while any(client.send("GET", _path(kind)).status != 200 for kind in _GROUPS):
        require(time.monotonic() < deadline, "the API server does not serve Flux's kinds")
        time.sleep(0.1)


def _serve_chart(place: Workplace) -> str:
    charts, server = place.home / "charts", place.cleanup.enter_context(FileServer())
    place.run(["helm", "package", str(place.repository / workload.CHART), f"--destination={charts}"])
    place.run(["helm", "repo", "index", str(charts)])
    server.files.update({f"/{file.name}": file.read_bytes() for file in charts.iterdir()})
    return str(server.url)


def _declare(place: Workplace) -> int:
    """Creates the resources, with the intervals that `flux bootstrap` gives. Returns the number of releases."""
    for program in ("flux", "helm", "kustomize"):
        place.install(program)
    _install_definitions(place)
    place.commit({**workload.files_of(place.apps), **workload.chart()})
    git = place.cleanup.enter_context(GitServer(place.repository))
    _create(place, "GitRepository", "fleet", {"url": git.url, "ref": {"branch": "main"}, "interval": "1m"})
    _create(place, "HelmRepository", "charts", {"url": _serve_chart(place), "interval": "10m"})
    source = {"kind": "GitRepository", "name": "fleet"}
    for app in place.apps:
        _create(
            place,
            "Kustomization",
            app,
            {"sourceRef": source, "path": f"./{workload.ROOT}/{app}", "prune": True, "interval": "10m"},
        )
    chart = {"spec": {"chart": "web", "version": "1.0.0", "sourceRef": {"kind": "HelmRepository", "name": "charts"}}}
    no_wait = {"disableWait": True}  # No Pod runs here.
    for number in range(releases := max(len(place.apps) // 5, 1)):
        _create(
            place,
            "HelmRelease",
            f"release-{number}",
            {"chart": chart, "install": no_wait, "upgrade": no_wait, "interval": "10m"},
        )
    return releases


def _start(place: Workplace, launch: Callable[[Workplace], list[int]]) -> Running:
    releases, memory, ended = _declare(place), list[float](), threading.Event()
    readiness = _Readiness(place)

    def sample(pids: list[int]) -> None:
        while not ended.wait(0.25):
            memory.append(sum(map(proportional_with_descendants, pids)) / 2**20)

    def until_ready() -> None:
        threading.Thread(target=sample, args=(launch(place),), daemon=True).start()
        place.cleanup.callback(ended.set)
        readiness.wait("Kustomization", len(place.apps))
        readiness.wait("HelmRelease", releases)

    reading, _ = place.cluster.timed(until_ready)
    for kind in workload.KINDS:
        made = len(place.cluster.client.request("GET", kind.path)["items"])
        require(made == len(place.apps) + releases, f"there are {made} {kind.resource}")
    return Running(place, readiness, reading, memory, [])


def _launch_ours(place: Workplace) -> list[int]:
    product.configure(place, {})
    return [Daemon(place, "--flux").pid()]


def _launch_theirs(place: Workplace) -> list[int]:
    require(not (why := flux_controllers.why_missing(CONTROLLERS)), why)
    arguments = dict.fromkeys(CONTROLLERS, _TUNED) | {"source-controller": (*_TUNED, "--helm-cache-max-size=16")}
    controllers = flux_controllers.FluxControllers(
        place.sandbox.kubeconfig, place.home / "flux", CONTROLLERS, arguments
    )
    return [process.pid for process in place.cleanup.enter_context(controllers).processes.values()]


def commit_times(running: Running) -> tuple[Reading, Reading]:
    """Changes one Kustomization's image at a time, and has the repository fetched as a Receiver would."""
    place = running.place
    for app in () if running.commits else workload.sampled(place.apps)[1::3]:
        revision = place.commit(workload.plain(app, "2"))
        request = {"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": revision}}}
        with place.cluster.watching_image(app) as wait_for_tag:
            began = time.perf_counter()
            place.cluster.client.request(
                "PATCH", f"{_path('GitRepository')}/fleet", request, content_type="application/merge-patch+json"
            )
            wait_for_tag("2")
            applied = time.perf_counter() - began
        running.readiness.wait("Kustomization", len(place.apps), revision)
        running.commits.append((applied, time.perf_counter() - began))
    applied_times, reported_times = zip(*running.commits, strict=True)
    return Reading(statistics.median(applied_times)), Reading(statistics.median(reported_times))


OURS = Setup("in-place", lambda place: _start(place, _launch_ours))
THEIRS = Setup("flux-controllers", lambda place: _start(place, _launch_theirs))
