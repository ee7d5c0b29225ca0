"""A queue of keys. A key never runs twice at once, and whatever is asked during its run causes one more run."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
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


@dataclass(frozen=True)
class PlainItem:
    """The item of a queue whose keys say everything."""

    priority: Priority = Priority.COMMIT

    def merge(self, later: Self) -> None:
        pass


K = TypeVar("K", bound=Hashable)
T = TypeVar("T", bound=QueueItem)

_PATIENCE = 30.0
"""An item that has waited this long takes every other turn, so that a stream of urgent ones starves nobody."""


class WorkQueue(Generic[K, T]):
    """Takes items from the moment it is made, and runs them once it is started."""

    def __init__(self, name: str, workers: int) -> None:
        self._name, self._workers = name, workers
        self._items: dict[K, T] = {}
        self._lines: dict[Priority, OrderedDict[K, float]] = {priority: OrderedDict() for priority in Priority}
        """The keys that wait for a worker, with the time since when."""
        self._running: dict[K, tuple[Priority, float]] = {}
        self._changed = threading.Condition()
        self._turns = 0
        self._is_closed = self._is_draining = False

    def __len__(self) -> int:
        return len(self._items)

    def start(self, run: Callable[[K, T], None]) -> None:
        for _ in range(self._workers):
            threading.Thread(target=self._work, args=(run,), name=self._name, daemon=True).start()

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
        """Returns for how many seconds each running key has run."""
        now = time.monotonic()
        return {key: now - began for key, (_, began) in self._running.copy().items()}

    @property
    def is_empty(self) -> bool:
        with self._changed:
            return not (self._items or self._running)

    def drain(self) -> None:
        """Lets the workers end once they have run what waits. Nothing may be put after this."""
        with self._changed:
            self._is_draining = True
            self._changed.notify_all()

    def close(self) -> None:
        """Lets the workers end after their current runs. What waits is never run."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def wait_until_idle(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._running, seconds)

    def _work(self, run: Callable[[K, T], None]) -> None:
        while taken := self._take():
            key, item = taken
            try:
                run(key, item)
            except Exception:
                log.exception("unexpected error", worker=self._name, key=str(key))
            with self._changed:
                del self._running[key]
                if again := self._items.get(key):
                    self._lines[again.priority][key] = time.monotonic()
                if self._is_closed or self._is_draining:
                    self._changed.notify_all()
                else:
                    self._changed.notify()

    def _take(self) -> tuple[K, T] | None:
        with self._changed:
            while not self._is_closed and (self._items or not self._is_draining):
                if (priority := self._next_line()) is not None:
                    key, _ = self._lines[priority].popitem(last=False)
                    self._running[key] = (priority, time.monotonic())
                    self._turns += 1
                    return key, self._items.pop(key)
                self._changed.wait()
        return None

    def _next_line(self) -> Priority | None:
        """Picks the priority to run next. Less urgent work never takes the last free workers."""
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
