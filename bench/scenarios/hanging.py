"""Repairs, before and while everything that other Apps of the same namespace need hangs.

Each group has more Apps than there are workers. All are ready at first. Then a commit makes them need a chart, a remote
base or their other cluster, and an edit makes them need an admission webhook. The other cluster is the same API server
behind a link that goes down.
"""

import base64
import time
from collections.abc import Callable

from bench import product, workload
from bench.daemon import Daemon
from bench.errors import require
from bench.link import Link
from bench.model import Figure, Measure, Reading, Scenario, Setup
from bench.scenarios.repair import repair
from bench.setups.fleet import Fleet
from bench.silent_server import SilentServer
from bench.workload import Json, to_yaml
from bench.workplace import Workplace

_GROUPS = {group: [f"{group}-{number}" for number in range(20)] for group in ("chart", "base", "admitted", "far")}
_WORKERS = 8
# Drift that follows other drift within a second counts as part of the same burst, and waits with it.
_AFTER_THE_BURST = 2.0


Servers = dict[str, SilentServer]
"""For charts, git, notices and admission."""


def _files(servers: Servers, *, is_second: bool) -> workload.Files:
    files = {}
    for group, apps in _GROUPS.items():
        for app in apps:
            value = "new" if is_second and group == "far" else "old"
            metadata = {"name": app, "namespace": workload.NAMESPACE, "labels": {"group": group}}
            manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"key": value}}
            files[f"{app}/{'templates/' * (group == 'chart')}map.yaml"] = to_yaml([manifest])
    for app in _GROUPS["chart"]:
        needed = {"name": "db", "version": "1.0.0", "repository": f"{servers['charts'].url}/{app}"}
        chart = {"apiVersion": "v2", "name": app, "version": "1.0.0", "dependencies": [needed] if is_second else []}
        files[f"{app}/Chart.yaml"] = to_yaml([chart])
    for app in _GROUPS["base"]:
        bases = [f"{servers['git'].url}/team/{app}.git//base?ref=main"] if is_second else []
        files[f"{app}/kustomization.yaml"] = to_yaml([{"resources": ["map.yaml", *bases]}])
    return files


def _configure(place: Workplace, servers: Servers) -> list[str]:
    specs: dict[str, Json] = {
        "chart": {"helm": {"repositories": [{"url": servers["charts"].url}]}},
        "base": {"kustomize": {"allowRemote": [f"{servers['git'].url}/*"]}},
        "admitted": {},
        "far": {"kubeConfig": {"secretRef": {"name": "far"}}},
    }
    apps = {app: {"path": app, **specs[group]} for group, names in _GROUPS.items() for app in names}
    apps |= {app: {"path": f"{workload.ROOT}/{app}"} for app in place.apps}
    product.configure(place, apps)
    spec = {"type": "webhook", "address": servers["notices"].url}
    notifier = {"apiVersion": "gitopsd.dev/v1", "kind": "Notifier", "metadata": {"name": "hook"}, "spec": spec}
    with (place.home / "gitopsd.yaml").open("a") as file:
        file.write(f"---\n{to_yaml([notifier])}")
    return list(apps)


def _prepare_cluster(place: Workplace, link: Link, admission: str) -> None:
    request, namespace = place.cluster.client.request, product.STATE_NAMESPACE
    request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    secret = {"metadata": {"name": "far"}, "stringData": {"value": place.kubeconfig_through(link).read_text()}}
    request("POST", f"/api/v1/namespaces/{namespace}/secrets", secret)
    authority = base64.b64encode(place.sandbox.ca_file.read_bytes()).decode()
    webhook = {
        "name": "policy.example.com",
        "clientConfig": {"url": admission, "caBundle": authority},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["UPDATE"]}],
        "objectSelector": {"matchLabels": {"group": "admitted"}},
        "matchConditions": [{"name": "lets-the-edit-pass", "expression": "object.data.key != 'edited'"}],
        "timeoutSeconds": 30,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    request("POST", path, {"metadata": {"name": "policy"}, "webhooks": [webhook]})


def _await(place: Workplace, what: str, has_happened: Callable[[], object]) -> None:
    deadline = time.monotonic() + place.patience
    while not has_happened():
        require(time.monotonic() < deadline, f"waited in vain for {what} to hang")
        time.sleep(0.05)


def _repair_twice(place: Workplace) -> tuple[Reading, Reading]:
    for program in ("helm", "kustomize"):
        place.install(program)
    link = place.cleanup.enter_context(Link(place.sandbox.url, 0).opened())
    servers = {name: SilentServer(place, tls=name == "admission") for name in ("charts", "git", "notices", "admission")}
    _prepare_cluster(place, link, servers["admission"].url)
    place.commit({**workload.files_of(place.apps), **_files(servers, is_second=False)})
    apps = _configure(place, servers)
    fleet = Fleet(place, workload.plain, Daemon(place), Reading(0))
    fleet.daemon.wait_until_ready(apps)
    time.sleep(_AFTER_THE_BURST)
    undisturbed = repair(fleet)

    link.is_down = servers["notices"].is_silent = servers["admission"].is_silent = True
    revision = place.commit(_files(servers, is_second=True))
    fleet.daemon.trigger()
    _await(place, "the remotes", lambda: min(servers["charts"].unanswered, servers["git"].unanswered) >= _WORKERS)
    _await(place, "the other cluster", lambda: link.bytes_lost)
    for app in _GROUPS["admitted"]:
        path, edit = f"/api/v1/namespaces/{workload.NAMESPACE}/configmaps/{app}", {"data": {"key": "edited"}}
        place.cluster.client.request("PATCH", path, edit, content_type="application/merge-patch+json")
    _await(place, "every worker", lambda: servers["admission"].unanswered >= _WORKERS)
    time.sleep(_AFTER_THE_BURST)
    disturbed = repair(fleet)

    require(servers["notices"].unanswered, "no notification hung")
    stuck = {app for group in ("chart", "base", "far") for app in _GROUPS[group]}
    for app in fleet.daemon.report()["apps"]:
        has_moved_on = app["name"] in stuck and app["ready"] and app["revision"] == revision
        require(not has_moved_on, f"App {app['name']} is ready at a commit that it cannot have applied")
    return undisturbed, disturbed


_SETUP = Setup("hanging", _repair_twice, scale=0.01)
_DISTURBED = Measure("repair while all hang", _SETUP, lambda readings: readings[1])
_UNDISTURBED = Measure("with none hanging", _SETUP, lambda readings: readings[0])
_TITLE = "hand edit to repaired, while a chart repository, a Git remote, two webhooks and another cluster hang"

SCENARIO = Scenario(92, (Figure(_TITLE, _DISTURBED, _UNDISTURBED, 1.5),))
