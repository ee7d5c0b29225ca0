"""Idle, half-sent and slow connections end, and a flood of them shuts nobody out."""

import contextlib
import select
import socket
import threading

import pytest

from gitopsd.web import connections
from tests.support.waiting import eventually

UNFINISHED = {
    "silent": b"",
    "half a header": b"GET /healthz HTTP/1.1\r\nHost: loc",
    "half a body": b"POST /hooks/github HTTP/1.1\r\nHost: a\r\nX-Hub-Signature-256: a\r\nContent-Length: 999\r\n\r\n{",
    "half a second request": b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\nGET /",
}
SCRAPE = b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n"
LARGE = 16 << 20


@pytest.fixture
def call(serve, tmp_path):
    (tmp_path / "secret").write_text("0f6c1d7be2a94c55a3d8")
    return serve(secret_file=tmp_path / "secret")


@pytest.fixture
def connect(call):
    host, port = call.server.address.split(":")
    with contextlib.ExitStack() as stack:

        def connect(sent):
            connection = stack.enter_context(socket.create_connection((host, int(port)), 60))
            connection.sendall(sent)
            return connection

        yield connect


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connections, "CLIENT_TIMEOUT", 0.5)


@pytest.fixture
def small(monkeypatch):
    """The test holds both ends of each connection, and must stay within its own limit on open files."""
    monkeypatch.setattr(connections, "CLIENT_TIMEOUT", 600)
    monkeypatch.setattr(connections, "MOST_CONNECTIONS", 136)
    monkeypatch.setattr(connections, "MOST_API_CALLS", 8)


def is_closed(connection):
    poll = select.poll()
    poll.register(connection, select.POLLRDHUP)
    return bool(poll.poll(0))


def start_waiting(call, backend):
    backend.passes_end = False
    connection = call.send("POST", "/api/v1/sync?app=web&wait=true")
    return connection, backend.triggers.get(timeout=60)[2]


def test_unfinished_requests_time_out_and_a_long_wait_does_not(call, backend, connect, impatient):
    waiting, reconciled = start_waiting(call, backend)
    unfinished = {name: connect(sent) for name, sent in UNFINISHED.items()}
    eventually(lambda: all(map(is_closed, unfinished.values())))
    reconciled.set_result(None)
    assert call.receive(waiting).status == 200


def test_a_request_that_trickles_in_gains_no_time(connect, impatient):
    connection = connect(UNFINISHED["half a header"])

    def is_refused():
        with contextlib.suppress(ConnectionError):
            connection.sendall(b"a")
        return is_closed(connection)

    eventually(is_refused)


def test_a_reply_that_is_not_read_is_dropped(call, backend, connect, impatient):
    backend.metrics = lambda: bytes(LARGE)
    connection = connect(SCRAPE)
    assert connection.recv(12) == b"HTTP/1.1 200"
    eventually(lambda: not call.server._server.server_state.connections)
    with contextlib.suppress(ConnectionError):
        assert len(connection.makefile("rb").read()) < LARGE


def test_a_large_reply_that_is_read_arrives_whole(call, backend):
    backend.metrics = lambda: bytes(LARGE)
    assert len(call("GET", "/metrics").body) == LARGE


def test_probes_scrapes_and_waits_get_through_a_flood_of_unfinished_requests(call, backend, connect, small):
    waiting, reconciled = start_waiting(call, backend)
    scraping, may_answer = threading.Event(), threading.Event()
    backend.metrics = lambda: scraping.set() or (may_answer.wait(60) and b"up 1\n")
    scrape = call.send("GET", "/metrics")
    assert scraping.wait(60)
    flood = []
    for _ in range(4):
        flood += [connect(sent) for sent in UNFINISHED.values() for _ in range(25)]
        assert call("GET", "/healthz").status == call("GET", "/api/v1/apps").status == 200
    eventually(lambda: sum(not is_closed(one) for one in flood) <= connections.MOST_CONNECTIONS)
    reconciled.set_result(None)
    may_answer.set()
    assert (call.receive(waiting).status, call.receive(scrape).body) == (200, b"up 1\n")


@pytest.mark.parametrize("sent", [SCRAPE, b"POST /api/v1/sync?wait=true HTTP/1.1\r\nHost: localhost\r\n\r\n"])
def test_probes_and_earlier_waits_get_through_a_flood_of_slow_requests(call, backend, connect, small, request, sent):
    waiting, reconciled = start_waiting(call, backend)
    may_answer = threading.Event()
    request.addfinalizer(may_answer.set)
    backend.metrics = lambda: may_answer.wait(60) and b""
    flood = [connect(sent) for _ in range(300)]
    assert call("GET", "/healthz").status == 200
    eventually(lambda: sum(not is_closed(one) for one in flood) <= connections.MOST_CONNECTIONS)
    reconciled.set_result(None)
    assert call.receive(waiting).status == 200
