"""Bounds the server's connections in time and in number.

uvicorn waits for a request, and for its reply to be read, without end. Its own limit on connections answers every
newcomer with 503, so idle ones would fail the probes. Here a newcomer always gets in, and an old connection makes room.
"""

import asyncio
import time
from enum import Enum, auto
from typing import Any

import structlog
from uvicorn.protocols.http.h11_impl import H11Protocol

log = structlog.get_logger()

CLIENT_TIMEOUT = 20.0
"""The time that a client has to send a whole request, or to read more of its reply."""
MOST_CONNECTIONS = 512
"""This is half of the usual limit on a process's open files."""
MOST_API_CALLS = 384
ACCEPTED_AT_ONCE = 8
"""With few accepted in each turn of the event loop, a request is read long before its connection is the oldest."""
_SECONDS_BETWEEN_WARNINGS = 60


class _State(Enum):
    RECEIVING = auto()
    """The connection is idle, or its request is not whole yet."""
    WORKING = auto()
    """We owe the reply, which may take as long as it takes."""
    SENDING = auto()
    """The client has yet to read what we wrote."""


class Connections:
    """The open connections of one server, in three groups, each with the oldest first. Only the event loop uses it."""

    def __init__(self) -> None:
        self._api_calls: dict[Connection, None] = {}
        """These never make room. Without the token, a call is refused at once and so does not stay here."""
        self._other_requests: dict[Connection, None] = {}
        self._receiving: dict[Connection, None] = {}
        self._quiet_until = 0.0

    def make_room(self) -> None:
        """Closes the oldest of the larger group, so that a flood of one sort displaces only its like."""
        if len(self._api_calls) + len(self._other_requests) + len(self._receiving) < MOST_CONNECTIONS:
            return
        larger = max(self._receiving, self._other_requests, key=len)
        next(iter(larger)).abort()
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _SECONDS_BETWEEN_WARNINGS
            log.warning("too many HTTP connections; closing the oldest", limit=MOST_CONNECTIONS)

    def place(self, connection: "Connection", state: _State) -> None:
        self.remove(connection)
        if state is _State.RECEIVING:
            self._receiving[connection] = None
        elif state is _State.WORKING and "/api/" in connection.scope["path"] and len(self._api_calls) < MOST_API_CALLS:
            self._api_calls[connection] = None
        else:
            self._other_requests[connection] = None

    def remove(self, connection: "Connection") -> None:
        for group in (self._api_calls, self._other_requests, self._receiving):
            group.pop(connection, None)


class Connection(H11Protocol):
    """uvicorn's HTTP/1.1, with a deadline whenever it is the client's turn."""

    def __init__(self, connections: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._all = connections
        self._state: _State | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._has_ended = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # Writing is then paused exactly while any byte is unsent.
        self._all.make_room()
        self._update()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._update()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._state = None  # The next request gets a time of its own.
        self._update()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._update()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._update()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()
        super().connection_lost(exc)

    def abort(self) -> None:
        """Drops what is unsent too. `close` would wait for the client to read it."""
        self._end()
        self.transport.abort()

    def _end(self) -> None:
        self._has_ended = True
        self._all.remove(self)
        self._cancel_timer()

    def _update(self) -> None:
        """Only a change of state restarts the timer, so a request that trickles in gains no time."""
        if self._has_ended:
            return
        unsent = self.transport.get_write_buffer_size()
        if unsent:
            state = _State.SENDING
        elif self.cycle is None or self.cycle.more_body or self.cycle.response_complete:
            state = _State.RECEIVING
        else:
            state = _State.WORKING
        if state is not self._state:
            self._state = state
            self._all.place(self, state)
            self._cancel_timer()
            if state is not _State.WORKING:
                self._timer = self.loop.call_later(CLIENT_TIMEOUT, self._time_out, unsent)

    def _time_out(self, unsent_before: int) -> None:
        unsent = self.transport.get_write_buffer_size()
        if 0 < unsent < unsent_before:  # It is reading, if slowly.
            self._timer = self.loop.call_later(CLIENT_TIMEOUT, self._time_out, unsent)
        else:
            self.abort()

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
