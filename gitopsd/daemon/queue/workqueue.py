"""A queue of keys. A key never runs twice at once, and whatever is asked during its run causes one more run."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum
from typing import Generic, Protocol, Self, TypeVar

import structlog

log = structlog.get_logger()


class Priority(IntEnum):
    """The lowest goes first."""

    DRIFT = 0
    NAMED = 1
    COMMIT = 2
    BACKGROUND = 3


class QueueItem(Protocol):
    @property
    def priority(self) -> Priority: ...

    def merge(self, later: Self) -> None: ...


K = TypeVar("K", bound=Hashable)
T = TypeVar("T", bound=QueueItem)

_PATIENCE = 30.0
"""A ticket that has waited this long takes every other turn, so that a stream of urgent ones starves nobody."""


class WorkQueue(Generic[K, T]):
    def __init__(self, name: str, workers: int, run: Callable[[K, T], None]) -> None:
        self._name, self._workers, self._run = name, workers, run
        self._items: dict[K, T] = {}
        self._lines: dict[Priority, OrderedDict[K, float]] = {priority: OrderedDict() for priority in Priority}
        self._running: dict[K, tuple[Priority, float]] = {}
        self._changed = threading.Condition()
        self._turns = 0
        self._is_closed = False

    def __len__(self) -> int:
        return len(self._items)

    def start(self) -> None:
        for _ in range(self._workers):
            threading.Thread(target=self._work, name=self._name, daemon=True).start()

    def put(self, key: K, item: T) -> None:
        self.put_all([(key, item)])

    def put_all(self, items: Iterable[tuple[K, T]]) -> None:
        """No worker sees one of them before all are in."""
        with self._changed:
            for key, item in items:
                if (waiting := self._items.setdefault(key, item)) is not item:
                    before = waiting.priority
                    waiting.merge(item)
                    if waiting.priority == before:
                        continue
                    self._lines[before].pop(key, None)
                if key not in self._running:
                    self._lines[waiting.priority][key] = time.monotonic()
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
            key, item = taken
            try:
                self._run(key, item)
            except Exception:
                log.exception("unexpected error", worker=self._name, key=str(key))
            with self._changed:
                del self._running[key]
                if again := self._items.get(key):
                    self._lines[again.priority][key] = time.monotonic()
                self._changed.notify_all() if self._is_closed else self._changed.notify()

    def _take(self) -> tuple[K, T] | None:
        with self._changed:
            while not self._is_closed:
                if (priority := self._next_line()) is not None:
                    key, _ = self._lines[priority].popitem(last=False)
                    self._running[key] = (priority, time.monotonic())
                    self._turns += 1
                    return key, self._items.pop(key)
                self._changed.wait()
        return None

    def _next_line(self) -> Priority | None:
        """Less urgent work never takes the last free workers."""
        busy = [priority for priority, _ in self._running.values()]
        limits = {Priority.COMMIT: max(self._workers - 1, 1), Priority.BACKGROUND: max(self._workers // 2, 1)}
        ready = [
            priority
            for priority, line in self._lines.items()
            if line and (priority not in limits or sum(other >= priority for other in busy) < limits[priority])
        ]
        if len(ready) > 1 and self._turns % 2:
            since, oldest = min((next(iter(self._lines[priority].values())), priority) for priority in ready)
            if time.monotonic() - since > _PATIENCE:
                return oldest
        return ready[0] if ready else None
