"""`gitopsd run` as a real process."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from tests.daemon.test_daemon import hold_writes
from tests.support.objects import config_map, service
from tests.support.waiting import eventually


def test_sigterm_abandons_a_stuck_pass_answers_its_callers_and_loses_nothing(proxied, proxy, repo):
    repo.commit({"a.yaml": [config_map("made"), service("stuck")]})
    proxy.before = lambda request: proxy.hang() if request.is_write and request.path.endswith("/stuck") else None
    daemon = proxied.daemon_process()
    eventually(lambda: any(request.path.endswith("/stuck") for request in proxy.writes()), 60)
    with ThreadPoolExecutor(1) as pool:
        caller = pool.submit(daemon.request, "POST", "/api/v1/sync?wait=true")
        eventually(lambda: daemon.metric("gitopsd_queue_depth") == 1)
        daemon.process.terminate()
        assert caller.result(60)[0] == 503
    assert daemon.process.wait(60) == 0
    assert [line for line in daemon.log() if line["level"] == "error"] == []

    proxy.before = None
    repo.commit({"a.yaml": config_map("successor")})
    assert proxied.sync().ok().actions["ConfigMap/made"] == "pruned"


def test_sigterm_lets_a_pass_finish_if_it_can(proxied, proxy, repo, cluster, namespace):
    repo.commit({"a.yaml": config_map("slow")})
    arrived, released = hold_writes(proxy, "slow")
    daemon = proxied.daemon_process()
    assert arrived.wait(60)
    daemon.process.terminate()
    eventually(lambda: any(line["event"] == "stopping" for line in daemon.log()))
    released.set()
    assert daemon.process.wait(60) == 0
    assert eventually(lambda: cluster.get("ConfigMap", "slow", namespace))


@pytest.mark.parametrize("silent", ["cluster", "remote"])
def test_sigterm_does_not_wait_for_a_silent_server(proxied, proxy, repo, silent):
    with socket.create_server(("127.0.0.1", 0)) as remote, contextlib.ExitStack() as stack:
        remote.settimeout(60)
        proxied.source(url=f"http://127.0.0.1:{remote.getsockname()[1]}/fleet.git", timeout="10m")
        proxy.before = proxy.hang if silent == "cluster" else None
        daemon = proxied.daemon_process()
        eventually(lambda: proxy.requests)
        fetch = stack.enter_context(remote.accept()[0]) if silent == "remote" else None
        daemon.process.terminate()
        assert daemon.process.wait(45) == 0
        if fetch:
            fetch.settimeout(30)
            while fetch.recv(4096):  # It ends only once git is gone too.
                pass


def test_every_line_on_stderr_is_json(gitops, repo):
    revision = repo.commit({"a.yaml": config_map("settings")})
    daemon = gitops.daemon_process("--log-level=debug", PYTHONWARNINGS="always")
    daemon.sync().ok()
    address = urlsplit(daemon.url)
    with socket.create_connection((address.hostname, address.port)) as confused:
        confused.sendall(b"this is not HTTP\r\n\r\n")
        assert b"400" in confused.recv(100)
    repo.commit({"kustomization.yaml": {"resources": ["missing.yaml"]}})
    assert daemon.sync()["reason"] == "BuildFailed"
    daemon.process.terminate()
    assert daemon.process.wait(60) == 0

    lines = daemon.log()
    assert all({"timestamp", "level", "event"} <= line.keys() for line in lines)
    assert any(line.get("logger", "").startswith("uvicorn") for line in lines)
    [created] = [line for line in lines if line["event"] == "object created"]
    names = [f"{gitops.state_namespace}/{name}" for name in ("web", "fleet")]
    assert [created[key] for key in ("app", "source", "revision")] == [*names, revision]
