"""The queue of the Source workers, which remotes that hang cannot fill.

As in a WorkQueue, a key never runs twice at once, and the items that wait for it are merged. But a fetch that lasts
gives its place to the next and goes on beside it, and each server has a limit of its own.
"""

import heapq
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

import structlog

from gitopsd.daemon.queue.workqueue import Priority, QueueItem

log = structlog.get_logger()

K = TypeVar("K", bound=Hashable)
T = TypeVar("T", bound=QueueItem)

PLACES = 16
"""How many fetches may run that are younger than `_KEEPS_PLACE_FOR`, and how many in all on one server."""
CROWDED = 64
"""With so many running, only a server that has none gets another."""
_KEEPS_PLACE_FOR = 0.5
_HEAD_START = 30.0
"""An urgent item goes before the polls that came up to so many seconds earlier."""


class _Running(NamedTuple):
    server: Hashable
    began: float


class FetchQueue(Generic[K, T]):
    """Takes items from the moment it is made, and runs them once it is started. Each run has a thread of its own."""

    def __init__(self) -> None:
        self._items: dict[K, T] = {}
        self._lines: dict[Hashable, list[tuple[float, int, K]]] = {}
        """For each server, a heap of the keys that wait for a place."""
        self._tickets: dict[K, int] = {}
        """Names a key's latest entry in the lines. Any other is left from when it was less urgent."""
        self._numbers = itertools.count()
        self._running: dict[K, _Running] = {}
        self._run: Callable[[K, T], None] | None = None
        self._server_of: Callable[[K], Hashable] = lambda _: None
        self._timer: threading.Timer | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def start(self, run: Callable[[K, T], None], server_of: Callable[[K], Hashable]) -> None:
        with self._lock:
            self._run, self._server_of = run, server_of
            for key in self._items:
                self._line_up(key)
            self._dispatch()

    def put(self, key: K, item: T) -> None:
        self.put_all([(key, item)])

    def put_all(self, items: Iterable[tuple[K, T]]) -> None:
        with self._lock:
            for key, item in items:
                if (waiting := self._items.setdefault(key, item)) is not item:
                    before = waiting.priority
                    waiting.merge(item)
                    if waiting.priority == before:
                        continue
                if self._run is not None and key not in self._running:
                    self._line_up(key)
            self._dispatch()

    def running(self) -> dict[K, float]:
        """Returns for how many seconds each running key has run."""
        now = time.monotonic()
        return {key: now - running.began for key, running in self._running.copy().items()}

    def close(self) -> None:
        """What runs goes on to its end, and what waits is never run."""
        with self._lock:
            self._is_closed = True

    def _line_up(self, key: K) -> None:
        due = time.monotonic() - (_HEAD_START if self._items[key].priority < Priority.COMMIT else 0)
        ticket = self._tickets[key] = next(self._numbers)
        heapq.heappush(self._lines.setdefault(self._server_of(key), []), (due, ticket, key))

    def _dispatch(self) -> None:
        """Starts all that may start. The server with the fewest running goes first."""
        while self._run is not None and not self._is_closed:
            busy = Counter(running.server for running in self._running.values())
            limit = PLACES if len(self._running) < CROWDED else 1
            if not (servers := [server for server in self._lines if busy[server] < limit]):
                return
            now = time.monotonic()
            places = [left for one in self._running.values() if (left := one.began + _KEEPS_PLACE_FOR - now) > 0]
            if len(places) >= PLACES:
                self._dispatch_in(min(places))
                return
            server = min(servers, key=lambda one: (busy[one], self._lines[one][0][:2]))
            _, ticket, key = heapq.heappop(self._lines[server])
            if not self._lines[server]:
                del self._lines[server]
            if self._tickets.get(key) == ticket:
                del self._tickets[key]
                self._running[key] = _Running(server, now)
                arguments = self._run, key, self._items.pop(key)
                threading.Thread(target=self._work, args=arguments, name="source", daemon=True).start()

    def _dispatch_in(self, seconds: float) -> None:
        def look_again() -> None:
            with self._lock:
                self._timer = None
                self._dispatch()

        if self._timer is None:
            self._timer = threading.Timer(seconds, look_again)
            self._timer.name, self._timer.daemon = "source", True
            self._timer.start()

    def _work(self, run: Callable[[K, T], None], key: K, item: T) -> None:
        try:
            run(key, item)
        except Exception:
            log.exception("unexpected error", worker="source", key=str(key))
        with self._lock:
            del self._running[key]
            if key in self._items:
                self._line_up(key)
            self._dispatch()
