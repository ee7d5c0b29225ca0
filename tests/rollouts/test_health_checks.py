"""`healthChecks` and `healthCheckExprs`."""

import subprocess
import sys
import threading

import pytest

from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.spec.app import HealthCheckExpr
from gitopsd.runtime.clusters.health.cel import read_by
from tests.support import objects
from tests.support.proxy import Response
from tests.support.waiting import eventually

PHASES = {
    "inProgress": "has(status.busy)",
    "failed": "status.phase == 'Broken'",
    "current": "status.phase == 'Up' && status.size == spec.size",
}


@pytest.fixture
def widgets(namespace):
    return objects.crd("Widget", f"{namespace}.example.com")


@pytest.fixture
def set_status(cluster, namespace):
    kind = f"Widget.{namespace}.example.com"
    return lambda **status: cluster.patch(kind, "one", namespace, {"status": status}, subresource="status")


def watches_of(plural):
    return [thread for thread in threading.enumerate() if thread.name == f"watch-{plural}"]


def rule_for(widgets):
    return {"apiVersion": f"{widgets['spec']['group']}/v1", "kind": "Widget", **PHASES}


def test_checks_watch_objects_of_any_owner_and_scope(proxied, proxy, repo, cluster, namespace):
    checks = [{"kind": "Deployment", "name": "db"}, {"apiVersion": "v1", "kind": "Namespace", "name": namespace}]
    proxied.app(healthChecks=checks, timeout="1h")
    repo.commit({"all.yaml": [objects.config_map("settings")]})
    api = proxied.daemon()
    eventually(lambda: "db (it does not exist)" in api.app()["message"])
    assert api.app()["reason"] == "Progressing"

    cluster.apply(objects.deployment("db", image="app:crash", namespace=namespace))
    eventually(lambda: "CrashLoopBackOff" in api.app()["message"])
    cluster.apply(objects.deployment("db", namespace=namespace))
    assert api.ready()["health"] == "Current"
    assert not [request for request in proxy.requests if request.path.endswith("/deployments/db")]

    assert watches_of("deployments")
    proxied.app()
    eventually(lambda: not watches_of("deployments"))


def test_a_check_of_another_apps_object_wakes_the_app_that_names_it(gitops, repo):
    gitops.app(path="web", healthChecks=[{"apiVersion": "apps/v1", "kind": "Deployment", "name": "db"}])
    gitops.app("db", path="db")
    repo.commit({"web/a.yaml": [objects.config_map("a")], "db/a.yaml": [objects.deployment("db", image="app:hang")]})
    api = gitops.daemon()
    eventually(lambda: api.app()["reason"] == "Progressing")
    repo.commit({"db/a.yaml": [objects.deployment("db")]})
    api.sync("db")
    api.ready()


@pytest.mark.parametrize("refuses_lists", [True, False])
def test_a_check_is_polled_where_a_watch_is_forbidden(proxied, proxy, repo, cluster, namespace, refuses_lists):
    def refuse(request):
        return Response(403) if request.path.endswith("/services") and (refuses_lists or request.is_watch) else None

    proxy.before = refuse
    proxied.app(healthChecks=[{"apiVersion": "v1", "kind": "Service", "name": "db"}], timeout="1h")
    repo.commit({"all.yaml": [objects.config_map("settings")]})
    api = proxied.daemon()
    eventually(lambda: api.app()["reason"] == "Progressing")
    cluster.create(objects.service("db", namespace=namespace))
    api.ready()


def test_a_check_waits_for_its_kind_to_be_installed(gitops, repo, cluster, namespace, widgets):
    gitops.app(healthChecks=[{"apiVersion": rule_for(widgets)["apiVersion"], "kind": "Widget", "name": "one"}])
    repo.commit({"all.yaml": [objects.config_map("settings")]})
    api = gitops.daemon()
    eventually(lambda: "does not serve this kind" in api.app()["message"])
    assert api.app()["reason"] == "Progressing"
    cluster.create(widgets)
    cluster.create(objects.custom_resource(widgets, "one", namespace=namespace))
    api.ready()


def test_expressions_decide_and_never_on_the_state_before_a_write(proxied, proxy, repo, widgets, set_status):
    proxied.app(wait=True, timeout="1h", healthCheckExprs=[rule_for(widgets)])
    repo.commit({"all.yaml": [widgets, objects.custom_resource(widgets, "one")]})
    api = proxied.daemon()
    eventually(lambda: "reads a field that is missing" in api.app()["message"])
    set_status(phase="Broken")
    eventually(lambda: api.app()["reason"] == "HealthCheckFailed")
    set_status(phase="Up", size=1)
    api.ready()

    eventually(lambda: len(watches_of("widgets")) == 2)
    proxy.silence_watches()
    larger = repo.commit({"all.yaml": [widgets, objects.custom_resource(widgets, "one", {"size": 2})]})
    api.request("POST", "/api/v1/sync")
    report = eventually(lambda: (found := api.app())["revision"] == larger and found)
    assert report["reason"] == "Progressing"
    set_status(size=2)
    proxy.cut_watches()
    api.ready(revision=larger)


@pytest.mark.parametrize(
    ("status", "health", "message"),
    [
        (None, Health.IN_PROGRESS, "missing"),
        ({"phase": "Up"}, Health.IN_PROGRESS, "missing"),
        ({"phase": "Up", "size": 1}, Health.CURRENT, ""),
        ({"phase": "Up", "size": "hunter2"}, Health.IN_PROGRESS, "cannot be evaluated"),
        ({"phase": "Up", "size": 1, "observedGeneration": 1}, Health.IN_PROGRESS, "has not taken effect"),
        ({"phase": "Broken"}, Health.FAILED, "failed expression"),
        ({"phase": "Broken", "busy": True}, Health.IN_PROGRESS, "inProgress expression"),
        ({"phase": "Down"}, Health.IN_PROGRESS, "is false"),
    ],
)
def test_expressions_are_tried_in_order(status, health, message, caplog):
    caplog.set_level("DEBUG")
    rule = HealthCheckExpr.model_validate({"apiVersion": "example.com/v1", "kind": "Widget", **PHASES})
    widget = {"metadata": {"generation": 2}, "spec": {"size": 1}} | ({"status": status} if status else {})
    reading = read_by(rule, widget)
    assert reading.health is health
    assert message in reading.message
    assert "hunter2" not in reading.message + caplog.text


@pytest.mark.parametrize(
    ("expression", "cause"), [("status.phase ==", "not valid CEL"), ("kind.shout() == 'A'", "shout is not supported")]
)
def test_a_bad_expression_is_refused_by_file_and_line(make_installation, repo, tmp_path, expression, cause):
    gitops = make_installation(tmp_path / "unused", repo)
    gitops.app(healthCheckExprs=[{"apiVersion": "example.com/v1", "kind": "Widget", "current": expression}])
    line = next(n for n, text in enumerate(gitops.config.read_text().splitlines(), 1) if "current:" in text)
    with pytest.raises(GitopsdError, match=rf"gitopsd.yaml:{line}\b.*{cause}"):
        gitops.loader().load()


def test_the_cel_library_is_not_loaded_until_an_expression_is():
    code = "import sys, gitopsd.daemon.daemon; sys.exit('celpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0
