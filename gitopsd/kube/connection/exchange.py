"""A fast path for one request and its whole reply, on a connection that is borrowed from urllib3's pool.

urllib3 reads headers with the email parser and copies them twice, which takes half of the CPU time of a large sync.
This module writes the request itself and parses the reply with httptools.
"""

import contextlib
import re
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import httptools
import urllib3
from urllib3.connection import HTTPConnection
from urllib3.exceptions import ProtocolError, ReadTimeoutError

_LINE_BREAK = re.compile(r"[\r\n\0]")
_READ_SIZE = 1 << 16
# urllib3 has no public way to borrow a connection from a pool. These are the only private names of it that we use.
_BORROW, _GIVE_BACK = "_get_conn", "_put_conn"


@dataclass(slots=True)
class Reply:
    status: int = 0
    headers: dict[str, str] = field(default_factory=dict)
    """The names are in lower case, and repeated headers are joined with commas."""
    data: bytes = b""


class _Reading:
    """Collects one reply while httptools parses it and calls the `on_` methods."""

    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.reply = Reply()
        self.chunks: list[bytes] = []
        self.is_complete = self.keeps_alive = False

    def on_header(self, name: bytes, value: bytes) -> None:
        headers = self.reply.headers
        key, text = name.decode("latin-1").lower(), value.decode("latin-1")
        headers[key] = f"{headers[key]}, {text}" if key in headers else text

    def on_headers_complete(self) -> None:
        self.reply.status = self.parser.get_status_code()
        self.keeps_alive = self.parser.should_keep_alive()

    def on_body(self, chunk: bytes) -> None:
        self.chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.is_complete = self.reply.status >= 200

    @property
    def ends_with_the_connection(self) -> bool:
        return self.reply.status >= 200 and not self.reply.headers.keys() & {"content-length", "transfer-encoding"}


def can_use(pool: urllib3.HTTPConnectionPool) -> bool:
    """Whether `exchange` works with this pool. If not, the caller uses the pool's public and slower `urlopen`."""
    return pool.proxy is None and hasattr(pool, _BORROW) and hasattr(pool, _GIVE_BACK)


def exchange(
    pool: urllib3.HTTPConnectionPool,
    method: str,
    target: str,
    body: bytes | None,
    headers: Mapping[str, str],
    timeout: urllib3.Timeout,
) -> Reply:
    """Needs a pool that passes `can_use`. Raises urllib3's errors and OSError, as `urlopen` does."""
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    if _LINE_BREAK.search("".join(lines)) or " " in target:
        raise ProtocolError("the request has a line break or a space where none may be")
    lines.append(f"Content-Length: {len(body or b'')}\r\n\r\n")
    request = "\r\n".join(lines).encode("latin-1") + (body or b"")
    connection = getattr(pool, _BORROW)()
    assert isinstance(connection, HTTPConnection)
    is_reusable = False
    try:
        if connection.is_closed:
            connection.timeout = urllib3.Timeout.resolve_default_timeout(timeout.connect_timeout)
            connection.connect()
        try:
            reading = _send_and_receive(connection, request, timeout.read_timeout)
        except TimeoutError:
            raise ReadTimeoutError(pool, None, "timed out") from None
        is_reusable = reading.keeps_alive and reading.is_complete
    finally:
        if not is_reusable:
            connection.close()
        getattr(pool, _GIVE_BACK)(connection)
    reading.reply.data = b"".join(reading.chunks)
    return reading.reply


def _send_and_receive(connection: HTTPConnection, request: bytes, seconds: float | None) -> _Reading:
    socket, reading = connection.sock, _Reading()
    deadline = time.monotonic() + (seconds or 0)
    if socket.gettimeout() != seconds:  # Setting it is a system call, at which another thread takes over.
        socket.settimeout(seconds)
    # The server may have refused a large body early, and said why.
    with contextlib.suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
        socket.sendall(request)
    while not reading.is_complete:
        if seconds and time.monotonic() > deadline:
            raise TimeoutError
        if not (data := socket.recv(_READ_SIZE)):
            if reading.ends_with_the_connection:
                break
            raise ProtocolError("the connection was closed before the reply was complete")
        try:
            reading.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise ProtocolError("the reply is not HTTP") from None
    # The parser and the reading refer to each other, which would keep the body until the next garbage collection.
    del reading.parser
    return reading
