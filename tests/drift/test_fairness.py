import threading

from tests.drift.support import edit, value_of
from tests.support import objects
from tests.support.waiting import eventually


def test_an_app_whose_requests_hang_holds_up_no_other(proxied, proxy, cluster, namespace):
    release = threading.Event()
    proxied.app(path="web")
    proxied.app("huge", path="huge")
    huge = [objects.config_map(f"huge-{number}") for number in range(40)]
    proxied.repo.commit({"web/all.yaml": objects.config_map("settings"), "huge/all.yaml": huge})
    proxy.before = lambda request: "/huge-" in request.path and release.wait(120)
    daemon = proxied.daemon(concurrency=4)
    try:
        daemon.ready()
        eventually(lambda: sum("/huge-" in request.path for request in proxy.requests) == 2)
        edit(cluster, namespace)
        eventually(lambda: value_of(cluster, namespace) == "value")
        assert daemon.app("huge")["reason"] == "Pending"
    finally:
        release.set()
    daemon.ready("huge")


def test_requests_in_flight_stay_within_the_concurrency(proxied, proxy):
    proxied.repo.commit({"all.yaml": [objects.config_map(f"map-{number}") for number in range(60)]})
    assert proxied.command("sync", "--concurrency=3").returncode == 0
    assert 2 <= proxy.max_in_flight <= 3


def test_an_older_commit_is_never_applied_after_a_newer_one(proxied, proxy, cluster, namespace):
    proxied.repo.commit({"settings.yaml": objects.config_map("settings")})
    daemon = proxied.daemon()
    daemon.ready()
    held, release = threading.Event(), threading.Event()

    def hold_the_repair(request):
        if request.is_write and request.path.endswith("/settings") and not held.is_set():
            held.set()
            release.wait(120)

    proxy.clear()
    proxy.before = hold_the_repair
    edit(cluster, namespace)
    assert held.wait(60)
    fetches = daemon.metric("gitopsd_source_fetch_total")
    revision = proxied.repo.commit({"settings.yaml": objects.config_map("settings", {"key": "newer"})})
    assert daemon.request("POST", "/api/v1/sync")[0] == 202
    eventually(lambda: daemon.metric("gitopsd_source_fetch_total") > fetches)
    release.set()
    daemon.ready(revision=revision)
    applied = [request.json()["data"]["key"] for request in proxy.writes() if request.path.endswith("/settings")]
    assert applied == ["value", "newer"]
