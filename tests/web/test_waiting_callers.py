import threading

from gitopsd.core.errors import StoppedError
from gitopsd.web.models import app_report


def wait_until_ended(future):
    ended = threading.Event()
    future.add_done_callback(lambda _: ended.set())
    assert ended.wait(30)


def test_waiting_callers_and_slow_plans_block_nothing_else(call, backend):
    backend.passes_end = False
    backend.plans_return.clear()
    plans = [call.send("GET", "/api/v1/apps/ops/web/plan") for _ in range(50)]
    syncs = [call.send("POST", "/api/v1/sync?app=web&wait=true") for _ in range(50)]
    futures = [backend.triggers.get(timeout=30)[2] for _ in syncs]
    for _ in range(4):
        backend.plans.get(timeout=30)

    assert [call("GET", path).status for path in ("/healthz", "/readyz", "/metrics", "/api/v1/apps")] == [200] * 4
    assert call("POST", "/api/v1/apps/ops/web/approve").status == 200
    assert backend.plans.empty()

    for future in futures:
        future.set_result(None)
    assert {call.receive(each).status for each in syncs} == {200}
    backend.plans_return.set()
    assert {call.receive(each).status for each in plans} == {200}


def test_a_timeout_gives_504_with_the_latest_outcome(call, backend):
    backend.passes_end = False
    reply = call("POST", "/api/v1/sync?app=web&wait=true&timeout=10ms")
    assert (reply.status, reply.json["reason"], reply.json["apps"]) == (504, "Timeout", [app_report(backend.web)])
    assert backend.triggers.get_nowait()[2].cancelled()


def test_a_caller_that_hangs_up_is_forgotten(call, backend):
    backend.passes_end = False
    connection = call.send("POST", "/api/v1/sync?wait=true")
    future = backend.triggers.get(timeout=30)[2]
    connection.close()
    wait_until_ended(future)
    assert future.cancelled()


def test_a_wait_that_the_daemon_gives_up_is_503(call, backend):
    backend.passes_end = False
    for give_up in (lambda future: future.cancel(), lambda future: future.set_exception(StoppedError("stopping"))):
        connection = call.send("POST", "/api/v1/sync?wait=true")
        give_up(backend.triggers.get(timeout=30)[2])
        assert call.receive(connection).status == 503


def test_stopping_answers_everyone_who_waits(call, backend):
    backend.passes_end = False
    backend.plans_return.clear()
    waiting = [call.send("POST", "/api/v1/sync?wait=true"), call.send("GET", "/api/v1/apps/ops/web/plan")]
    backend.triggers.get(timeout=30)
    backend.plans.get(timeout=30)
    call.server.stop()
    assert [(reply.status, reply.json["reason"]) for reply in map(call.receive, waiting)] == [(503, "Stopped")] * 2
    assert "http" not in [thread.name for thread in threading.enumerate()]
