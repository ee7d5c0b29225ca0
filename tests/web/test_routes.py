from dataclasses import replace

import pytest

from gitopsd.core.errors import BuildError, ClusterError, SourceError, StoppedError
from gitopsd.core.status import Change
from gitopsd.web import models
from gitopsd.web.models import app_report
from tests.web.conftest import through


def test_probes_say_what_is_wrong(call, backend):
    assert [call(method, path).status for method in ("GET", "HEAD") for path in ("/healthz", "/readyz")] == [200] * 4
    backend.readiness = "starting"
    assert call("GET", "/healthz").status == 200
    reply = call("GET", "/readyz")
    assert (reply.status, reply.json) == (503, {"reason": "NotReady", "message": "starting"})
    backend.liveness = "stuck"
    assert call("GET", "/healthz").status == 503


def test_metrics_are_prometheus_text(call):
    reply = call("GET", "/metrics")
    assert reply.body == b"gitopsd_queue_depth 0\n"
    assert reply.headers["content-type"].startswith("text/plain; version=0.0.4")


def test_status_plan_and_approval(call, backend):
    assert call("GET", "/api/v1/apps").json == {
        "apps": [app_report(backend.web), app_report(backend.db)],
        "removed": [{"name": "old", "namespace": "ops", "objects": 3, "message": "left running"}],
    }
    assert call("GET", "/api/v1/apps/ops/web").json == app_report(backend.web)
    assert call("GET", "/api/v1/apps/ops/web/plan?revision=fix/a%2Bb").json == {"apps": [app_report(backend.web)]}
    assert backend.plans.get_nowait().revision == "fix/a+b"
    approved = call("POST", "/api/v1/apps/ops/web/approve").json
    assert approved == {"approved": [{"kind": "Namespace", "namespace": "", "name": "legacy"}]}


def test_a_sync_without_wait_is_accepted_at_once(call, backend):
    backend.passes_end = False
    reply = call("POST", "/api/v1/sync?source=fleet", body="{}")
    assert (reply.status, [app["name"] for app in reply.json["queued"]]) == (202, ["web", "db"])
    assert backend.triggers.get_nowait()[:2] == (None, "fleet")


def test_a_waited_sync_says_whether_all_are_ready(call, backend):
    reply = call("POST", "/api/v1/sync?app=ops/web&wait=true&timeout=30")
    assert (reply.status, reply.json) == (200, {"apps": [app_report(backend.web)]})
    reply = call("POST", "/api/v1/sync?wait=true")
    assert (reply.status, reply.json["message"]) == (409, "not ready: ops/db (BuildFailed)")
    assert len(reply.json["apps"]) == 2


def test_bad_options_are_refused_by_name_and_trigger_nothing(call, backend):
    for query, words in {
        "ap=web": "did you mean 'app'",
        "APP=web": "did you mean 'app'",
        "web": "unknown parameter 'web'",
        "app=": "'app' is empty",
        "app=web&app=db": "more than once",
        "app=web&source=fleet": "not both",
        "app=%00": "printable",
        f"app={'a' * 300}": "at most 255",
        "revision=abc": "at least 4 digits",
        "revision=main": "a commit's hash",
        "healthy=true&wait=false": "wait=false",
        "wait=perhaps": "wait",
        "timeout=5s": "needs wait=true",
        "wait=true&timeout=soon": "not a duration",
        "wait=true&timeout=nan": "not a duration",
        "wait=true&timeout=0": "longer than zero",
        "%ff%fe=1": "unknown parameter",
    }.items():
        reply = call("POST", f"/api/v1/sync?{query}")
        assert (reply.status, reply.json["reason"]) == (400, "BadRequest"), query
        assert words in reply.json["message"]
    assert "options go in the query" in call("POST", "/api/v1/sync", body="app=web").json["message"]
    for action in ("suspend?for=soon", "suspend?for=0s", "suspend?reason=%1b", "rollback?to=abc", "resume?to=1"):
        assert call("POST", f"/api/v1/apps/ops/web/{action}").status == 400, action
    assert call("GET", "/api/v1/apps?name=web").status == 400
    assert call("GET", "/api/v1/apps/ops/web/plan?revision=--help").status == 400
    assert backend.triggers.empty() and backend.plans.empty()


def test_unknown_names_routes_and_methods_get_json_errors(call):
    for method, path in [
        ("POST", "/api/v1/sync?app=nope"),
        ("GET", "/api/v1/apps/ops/nope"),
        ("GET", "/api/v1/apps/%00/%ed%a0%80"),
        ("GET", "/api/v1/apps/ops/nope/plan"),
        ("POST", "/api/v1/apps/ops/nope/approve"),
        ("GET", "/docs"),
        ("GET", "/redoc"),
    ]:
        reply = call(method, path)
        assert (reply.status, reply.json["reason"]) == (404, "NotFound"), path
    reply = call("GET", "/api/v1/sync")
    assert (reply.status, reply.json["reason"], reply.headers["allow"]) == (405, "MethodNotAllowed", "POST")


@pytest.mark.parametrize(
    ("kind", "status"), [(SourceError, 502), (ClusterError, 502), (BuildError, 422), (StoppedError, 503)]
)
def test_a_failure_keeps_its_reason(call, backend, kind, status):
    backend.plan_error = kind("the cause")
    reply = call("GET", "/api/v1/apps/ops/web/plan")
    assert (reply.status, reply.json) == (status, {"reason": kind.reason, "message": "the cause"})


def test_a_bug_does_not_leak_its_text(call, backend):
    backend.plan_error = KeyError("hunter2")
    reply = call("GET", "/api/v1/apps/ops/web/plan")
    assert (reply.status, reply.json["reason"]) == (500, "InternalError")
    assert b"hunter2" not in reply.body


def test_unusual_values_from_manifests_are_still_served(call, backend):
    row = replace(backend.web.objects[0], changes=(Change(".spec.n", 2**70, "\ud800"),))
    backend.web = replace(backend.web, objects=(row,))
    assert call("GET", "/api/v1/apps/ops/web").json == app_report(backend.web)


def test_openapi_describes_the_real_replies(call):
    document = call("GET", "/openapi.json").json
    assert document["components"]["securitySchemes"] == {"bearer": {"type": "http", "scheme": "bearer"}}
    assert "HTTPValidationError" not in document["components"]["schemas"]
    for method, route, query in [
        ("get", "/api/v1/apps", ""),
        ("get", "/api/v1/apps/{namespace}/{name}", ""),
        ("get", "/api/v1/apps/{namespace}/{name}/plan", ""),
        ("post", "/api/v1/apps/{namespace}/{name}/approve", ""),
        ("post", "/api/v1/apps/{namespace}/{name}/decline", ""),
        ("post", "/api/v1/apps/{namespace}/{name}/rotate", "?object=Secret/db"),
        ("post", "/api/v1/apps/{namespace}/{name}/resume", "?plan=other"),
        ("get", "/api/v1/apps/{namespace}/{name}/history", ""),
        ("post", "/api/v1/apps/{namespace}/{name}/suspend", "?for=1h"),
        ("post", "/api/v1/apps/{namespace}/{name}/resume", ""),
        ("post", "/api/v1/apps/{namespace}/{name}/rollback", "?to=1"),
        ("post", "/api/v1/sync", ""),
        ("post", "/api/v1/sync", "?wait=true"),
        ("post", "/api/v1/sync", "?wait=true&app=web"),
    ]:
        reply = call(method.upper(), route.format(namespace="ops", name="web") + query)
        operation = document["paths"][route][method]
        assert operation["security"] == [{"bearer": []}]
        reference = operation["responses"][str(reply.status)]["content"]["application/json"]["schema"]["$ref"]
        assert through(getattr(models, reference.rpartition("/")[2]), reply.body) == reply.json
