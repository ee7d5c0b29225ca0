"""A thread pool that all reconciles share for their objects' requests."""

import contextvars
import math
import queue
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

T = TypeVar("T")


class Pool:
    """Work runs on its caller's thread and on whichever shared helpers are free.

    So helpers that hang stop nobody else, and nested use cannot deadlock. The helpers are daemon threads: an
    executor's are joined at exit, where one hung request would hold up a shutdown.
    """

    def __init__(self, helpers: int, usual_width: int = 16) -> None:
        self._helpers = self._free = self._unstarted = helpers
        self._usual_width = usual_width
        self._sharing = 0
        """The number of calls of `each_within` that are under way."""
        self._lock = threading.Lock()
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._is_closed = False

    def each(self, work: Callable[[T], object], items: Sequence[T]) -> None:
        """Calls `work` with each item. The first exception stops new calls, and is raised once the others end."""
        self._run(_Batch(work, items, lambda: self._usual_width))

    def each_within(self, limit: Callable[[], int], work: Callable[[T], object], items: Sequence[T]) -> None:
        """Is like `each`, on up to `limit()` threads. The limit may change, and such calls share the helpers evenly."""
        with self._lock:
            self._sharing += 1
        try:
            self._run(_Batch(work, items, lambda: min(limit(), 1 + math.ceil(self._helpers / self._sharing))))
        finally:
            with self._lock:
                self._sharing -= 1

    def close(self) -> None:
        """Ends the helpers. Work that is under way goes on without them."""
        with self._lock:
            self._free = 0
            self._is_closed = True
            self._jobs.put(None)

    def _run(self, batch: "_Batch[T]") -> None:
        while batch.has_more:
            while batch.could_use_help and self._lend_to(batch):
                pass
            batch.do_one()
        batch.finish()

    def _lend_to(self, batch: "_Batch[T]") -> bool:
        with self._lock:
            if not self._free:
                return False
            self._free -= 1
            if self._unstarted > self._free:
                self._unstarted -= 1
                threading.Thread(target=self._serve, name="helper", daemon=True).start()
            batch.join()
            self._jobs.put(partial(contextvars.copy_context().run, batch.help))
            return True

    def _serve(self) -> None:
        while (job := self._jobs.get()) is not None:
            job()
            with self._lock:
                if not self._is_closed:
                    self._free += 1
        self._jobs.put(None)  # The next helper ends too.


class _Batch(Generic[T]):
    """One call of `Pool.each`, whose items the caller and its helpers take in turn, on up to `width()` threads."""

    def __init__(self, work: Callable[[T], object], items: Sequence[T], width: Callable[[], int]) -> None:
        self._work, self._items, self._width = work, items, width
        self._next = self._helping = 0
        self._error: BaseException | None = None
        self._changed = threading.Condition()

    @property
    def has_more(self) -> bool:
        return self._next < len(self._items) and self._error is None

    @property
    def could_use_help(self) -> bool:
        return min(len(self._items) - self._next, self._width()) > self._helping + 1

    def join(self) -> None:
        with self._changed:
            self._helping += 1

    def help(self) -> None:
        while True:
            with self._changed:
                if not self.has_more or self._helping >= self._width():
                    self._helping -= 1
                    self._changed.notify()
                    return
            self.do_one()

    def do_one(self) -> None:
        with self._changed:
            if not self.has_more:
                return
            item = self._items[self._next]
            self._next += 1
        try:
            self._work(item)
        except Exception as error:
            if self._error is None:
                self._error = error

    def finish(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._helping)
        if self._error is not None:
            raise self._error
