"""A queue of keys. A key never runs twice at once, and whatever is asked during its run causes one more run."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum
from typing import Generic, Protocol, Self, TypeVar

import structlog

log = structlog.get_logger()


class Urgency(IntEnum):
    """The lowest goes first."""

    DRIFT = 0
    NAMED = 1
    COMMIT = 2
    BACKGROUND = 3


class Ticket(Protocol):
    @property
    def urgency(self) -> Urgency: ...

    def absorb(self, later: Self) -> None: ...


K = TypeVar("K", bound=Hashable)
T = TypeVar("T", bound=Ticket)

_PATIENCE = 30.0
"""A ticket that has waited this long takes every other turn, so that a stream of urgent ones starves nobody."""


class WorkQueue(Generic[K, T]):
    def __init__(self, name: str, workers: int, run: Callable[[K, T], None]) -> None:
        self._name, self._workers, self._run = name, workers, run
        self._tickets: dict[K, T] = {}
        self._lines: dict[Urgency, OrderedDict[K, float]] = {urgency: OrderedDict() for urgency in Urgency}
        self._running: dict[K, tuple[Urgency, float]] = {}
        self._changed = threading.Condition()
        self._turns = 0
        self._is_closed = False

    def __len__(self) -> int:
        return len(self._tickets)

    def start(self) -> None:
        for _ in range(self._workers):
            threading.Thread(target=self._work, name=self._name, daemon=True).start()

    def put(self, key: K, ticket: T) -> None:
        self.put_all([(key, ticket)])

    def put_all(self, tickets: Iterable[tuple[K, T]]) -> None:
        """No worker sees one of them before all are in."""
        with self._changed:
            for key, ticket in tickets:
                if (waiting := self._tickets.setdefault(key, ticket)) is not ticket:
                    before = waiting.urgency
                    waiting.absorb(ticket)
                    if waiting.urgency == before:
                        continue
                    self._lines[before].pop(key, None)
                if key not in self._running:
                    self._lines[waiting.urgency][key] = time.monotonic()
                    self._changed.notify()

    def running(self) -> dict[K, float]:
        """For how many seconds each has been."""
        now = time.monotonic()
        return {key: now - began for key, (_, began) in self._running.copy().items()}

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def wait_until_idle(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._running, seconds)

    def _work(self) -> None:
        while taken := self._take():
            key, ticket = taken
            try:
                self._run(key, ticket)
            except Exception:
                log.exception("unexpected error", worker=self._name, key=str(key))
            with self._changed:
                del self._running[key]
                if again := self._tickets.get(key):
                    self._lines[again.urgency][key] = time.monotonic()
                self._changed.notify_all() if self._is_closed else self._changed.notify()

    def _take(self) -> tuple[K, T] | None:
        with self._changed:
            while not self._is_closed:
                if (urgency := self._next_line()) is not None:
                    key, _ = self._lines[urgency].popitem(last=False)
                    self._running[key] = (urgency, time.monotonic())
                    self._turns += 1
                    return key, self._tickets.pop(key)
                self._changed.wait()
        return None

    def _next_line(self) -> Urgency | None:
        """Less urgent work never takes the last free workers."""
        busy = [urgency for urgency, _ in self._running.values()]
        limits = {Urgency.COMMIT: max(self._workers - 1, 1), Urgency.BACKGROUND: max(self._workers // 2, 1)}
        ready = [
            urgency
            for urgency, line in self._lines.items()
            if line and (urgency not in limits or sum(other >= urgency for other in busy) < limits[urgency])
        ]
        if len(ready) > 1 and self._turns % 2:
            since, oldest = min((next(iter(self._lines[urgency].values())), urgency) for urgency in ready)
            if time.monotonic() - since > _PATIENCE:
                return oldest
        return ready[0] if ready else None
