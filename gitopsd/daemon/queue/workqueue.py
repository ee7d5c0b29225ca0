"""A queue of keys. A key never runs twice at once, and whatever is asked during its run causes one more run."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

import structlog

from gitopsd.daemon.queue.scheduler import Priority as Priority
from gitopsd.daemon.queue.scheduler import Scheduler

log = structlog.get_logger()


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


class WorkQueue(Generic[K, T]):
    """Takes items from the moment it is made, and runs them once it is started.

    With `tenant_of`, the workers are shared fairly between the keys' tenants, and have half as many spares.
    """

    def __init__(self, name: str, workers: int, tenant_of: Callable[[K], Hashable] | None = None) -> None:
        spares = workers // 2 if tenant_of else 0
        self._name, self._threads = name, workers + spares
        self._scheduler = Scheduler(workers, spares, tenant_of or (lambda _: None))
        self._items: dict[K, T] = {}
        self._running = self._scheduler.running
        self._changed = threading.Condition()
        self._is_closed = self._is_draining = False

    def __len__(self) -> int:
        return len(self._items)

    def start(self, run: Callable[[K, T], None]) -> None:
        for _ in range(self._threads):
            threading.Thread(target=self._work, args=(run,), name=self._name, daemon=True).start()

    def put(self, key: K, item: T) -> None:
        self.put_all([(key, item)])

    def put_all(self, items: Iterable[tuple[K, T]]) -> None:
        """No worker sees one of them before all are in."""
        with self._changed:
            now = time.monotonic()
            for key, item in items:
                if (
                    item.priority is Priority.DRIFT
                    and self._scheduler.note_drift(key, now)
                    and key not in self._running
                ):
                    self._changed.notify()
                if (waiting := self._items.setdefault(key, item)) is not item:
                    before = waiting.priority
                    waiting.merge(item)
                    if waiting.priority == before:
                        continue
                    self._scheduler.remove(key, before)
                if key not in self._running:
                    self._scheduler.add(key, waiting.priority, now)
                    self._changed.notify()

    def running(self) -> dict[K, float]:
        """Returns for how many seconds each running key has run."""
        now = time.monotonic()
        return {key: now - run.began for key, run in self._running.copy().items()}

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
                now = time.monotonic()
                self._scheduler.finish(key, now)
                if again := self._items.get(key):
                    self._scheduler.add(key, again.priority, now)
                if self._is_closed or self._is_draining:
                    self._changed.notify_all()
                else:
                    self._changed.notify()

    def _take(self) -> tuple[K, T] | None:
        with self._changed:
            while not self._is_closed and (self._items or not self._is_draining):
                if (key := self._scheduler.start_next(time.monotonic())) is not None:
                    return key, self._items.pop(key)
                self._changed.wait()
        return None
