"""The daemon behind its HTTP API."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.objects import config_map
from tests.support.proxy import Response
from tests.support.waiting import eventually


def hold_writes(proxy, name):
    """Returns two events: a write to that object has arrived; it may go on."""
    arrived, released = threading.Event(), threading.Event()

    def hold(request):
        if request.is_write and request.path.endswith(f"/{name}"):
            arrived.set()
            released.wait(120)

    proxy.before = hold
    return arrived, released


def test_a_trigger_covers_what_it_names(gitops, repo, make_repo, cluster, namespace):
    other = make_repo()
    before = other.commit({"a.yaml": config_map("other")})
    repo.commit({"a.yaml": config_map("web")})
    gitops.source("second", url=other.url)
    gitops.app("other", sourceRef={"name": "second"})
    daemon = gitops.daemon()
    assert all(report.ok() for report in daemon.sync().values())

    revision = repo.commit({"b.yaml": config_map("web-2")})
    after = other.commit({"b.yaml": config_map("other-2")})
    report = daemon.sync(f"{gitops.state_namespace}/web").ok()
    assert (report["revision"], report.actions["ConfigMap/web-2"]) == (revision, "created")
    assert daemon.app("other")["revision"] == before

    queued = [{"name": "other", "namespace": gitops.state_namespace}]
    assert daemon.request("POST", "/api/v1/sync?source=second") == (202, {"queued": queued})
    daemon.ready("other", after)
    assert cluster.get("ConfigMap", "other-2", namespace)

    for method, path in [("POST", "/api/v1/sync?app=wbe"), ("POST", "/api/v1/sync?source=x")]:
        assert daemon.request(method, path)[0] == 404
    assert [daemon.request("GET", daemon.path_of("wbe") + tail)[0] for tail in ("", "/plan")] == [404, 404]
    assert [app["name"] for app in daemon.request("GET", "/api/v1/apps")[1]["apps"]] == ["other", "web"]


def test_the_plan_route_sets_off_no_write(proxied, proxy, repo):
    applied = repo.commit({"a.yaml": config_map("settings")})
    daemon = proxied.daemon()
    daemon.sync().ok()
    proposed = repo.commit({"a.yaml": config_map("settings", {"key": "new"})})
    proxy.clear()

    def plan(query=""):
        status, body = daemon.request("GET", f"{daemon.path_of()}/plan{query}")
        assert status == 200, body
        return body["apps"][0]["revision"], body["apps"][0]["objects"][0]["changes"]

    assert plan() == (proposed, [{"path": ".data.key", "from": "value", "to": "new"}])
    assert plan(f"?revision={applied}") == (applied, [])
    status, body = daemon.request("GET", f"{daemon.path_of()}/plan?revision=no-such-branch")
    assert (status, "no-such-branch" in body["message"]) == (502, True)
    assert proxy.writes() == []
    assert daemon.app().ok()["revision"] == applied


def test_fifty_waiting_callers_leave_the_probes_free_and_share_their_passes(proxied, proxy, repo):
    repo.commit({"a.yaml": config_map("slow")})
    arrived, released = hold_writes(proxy, "slow")
    daemon = proxied.daemon()
    assert arrived.wait(60)
    revision = repo.commit({"b.yaml": config_map("later")})
    with ThreadPoolExecutor(50) as pool:
        try:
            callers = [pool.submit(daemon.sync) for _ in range(50)]
            status, body = daemon.request("POST", "/api/v1/sync?wait=true&timeout=1s")
            assert (status, body["reason"]) == (504, "Timeout")
            paths = ("/healthz", "/readyz", "/metrics", "/api/v1/apps")
            assert [daemon.request("GET", path)[0] for path in paths] == [200] * 4
            eventually(lambda: daemon.metric("gitopsd_queue_depth") == 1)
            assert not any(caller.done() for caller in callers)
        finally:
            released.set()
        assert {caller.result().ok()["revision"] for caller in callers} == {revision}
    assert daemon.metric("gitopsd_reconcile_total") < 25


def test_a_failed_pass_is_retried_by_itself_and_holds_up_no_other_app(proxied, proxy, repo):
    repo.commit({"web/a.yaml": config_map("refused"), "other/a.yaml": config_map("other")})
    proxied.app("web", path="web", retryInterval="200ms")
    proxied.app("other", path="other")
    proxy.before = lambda request: Response(403) if request.path.endswith("/refused") else None
    daemon = proxied.daemon()
    daemon.ready("other")
    eventually(lambda: (daemon.metric("gitopsd_reconcile_total", name="web", result="failure") or 0) >= 3)
    status, body = daemon.request("POST", "/api/v1/sync?wait=true")
    assert (status, [app["ready"] for app in body["apps"]]) == (409, [True, False])

    proxy.before = None
    daemon.ready("web")


def test_a_source_that_fails_is_reported_and_retried_before_its_interval(gitops, repo):
    revision = repo.commit({"a.yaml": config_map("settings")})
    away = repo.path.rename(repo.path.with_name("away"))
    daemon = gitops.daemon()
    assert daemon.sync()["reason"] == "FetchFailed"
    assert daemon.metric("gitopsd_source_fetch_total", source="fleet", result="failure") >= 1
    assert daemon.request("GET", "/readyz")[0] == 200

    away.rename(repo.path)
    daemon.ready(revision=revision)


def test_a_broken_commit_is_reported_until_the_timer_finds_a_good_one(gitops, repo, cluster, namespace):
    repo.commit({"a.yaml": config_map("settings")})
    gitops.source(interval="200ms")
    daemon = gitops.daemon()
    daemon.ready()
    repo.commit({"a.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: ["})
    eventually(lambda: daemon.app()["reason"] == "BuildFailed")
    assert cluster.get("ConfigMap", "settings", namespace)
    daemon.ready(revision=repo.revert())


@pytest.mark.parametrize(("reply", "said"), [(Response(503), "Service Unavailable"), (Response(200, {}), "unexpected")])
def test_the_daemon_waits_for_a_cluster_that_is_down_at_its_start(proxied, proxy, repo, reply, said):
    repo.commit({"a.yaml": config_map("settings")})
    proxy.before = lambda _: reply
    daemon = proxied.daemon()
    eventually(lambda: "cannot start" in str(daemon.request("GET", "/readyz")[1]))
    assert [daemon.request("GET", path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [200, 503, 200]
    assert said in daemon.app()["message"]
    assert daemon.metric("gitopsd_leader") == 0

    proxied.remove("web")
    proxied.app("renamed")
    proxy.before = None
    daemon.ready("renamed")
    assert daemon.request("GET", "/readyz")[0] == 200
