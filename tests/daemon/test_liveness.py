import threading

import pytest

from gitopsd.daemon import manager
from gitopsd.daemon.controllers.app import AppController
from gitopsd.daemon.leader import election
from gitopsd.daemon.queue import timers
from gitopsd.report.metrics import Metrics
from tests.support import objects
from tests.support.git_server import GitServer
from tests.support.proxy import RESET
from tests.support.waiting import eventually


def problem(daemon):
    status, body = daemon.request("GET", "/healthz")
    assert status in (200, 503)
    return body["message"] if status == 503 else ""


@pytest.fixture
def jam(monkeypatch):
    """Makes a method block, as a deadlock would, until the event that it returns is set."""
    freed = threading.Event()

    def jam(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **options: freed.wait() and real(*args, **options))
        return freed

    yield jam
    freed.set()


@pytest.mark.parametrize(
    ("owner", "method", "said"),
    [
        (AppController, "_reconcile", "the pass of"),
        (Metrics, "count_fetch", "the fetch of"),
        (manager.Manager, "_open", "the loading of"),
        (timers.Timers, "_beat", "the scheduler is stuck"),
        (election.Election, "_run_round", "the election is stuck"),
    ],
    ids=["reconcile", "fetch", "start", "scheduler", "election"],
)
def test_healthz_fails_while_a_thread_is_stuck(gitops, repo, monkeypatch, jam, owner, method, said):
    repo.commit({"a.yaml": objects.config_map("settings")})
    gitops.app(timeout="1m")
    gitops.source(timeout="1m")
    monkeypatch.setattr(timers, "_HEARTBEAT", 0.05)
    module = {timers.Timers: timers, election.Election: election}.get(owner, manager)
    # Work may first use up its own timeouts, which come to two minutes.
    monkeypatch.setattr(module, "_STUCK_AFTER", 1 - 120 * (module is manager))
    freed = jam(owner, method)
    daemon = gitops.daemon(leader_election=module is election, lease_duration=3)
    eventually(lambda: said in problem(daemon))
    freed.set()
    eventually(lambda: not problem(daemon))


def test_healthz_passes_while_git_does_not_answer(gitops, repo):
    repo.commit({"a.yaml": objects.config_map("settings")})
    with GitServer(repo.path) as server:
        server.silent = True
        gitops.source(url=server.url, timeout="1s")
        daemon = gitops.daemon()
        eventually(lambda: daemon.metric("gitopsd_source_fetch_total", result="failure"))
        assert not daemon.app()["ready"]
        assert not problem(daemon)


@pytest.mark.parametrize("hangs", [True, False], ids=["silent", "resetting"])
def test_healthz_passes_while_the_api_server_is_down(proxied, proxy, repo, hangs):
    repo.commit({"a.yaml": objects.config_map("settings")})
    daemon = proxied.daemon(leader_election=True, lease_duration=3)
    daemon.ready()
    proxy.before = proxy.hang if hangs else lambda _: RESET
    proxy.cut_watches()
    eventually(lambda: daemon.metric("gitopsd_leader") == 0 and daemon.metric("gitopsd_api_requests_total", code="0"))
    eventually(lambda: proxy.url in daemon.app()["message"])
    assert not problem(daemon)
    proxy.before = None
