"""Turns a burst of pushes into two fetches: one for the first push, at once, and one after the last."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gitopsd.core.objects.identity import Key

QUIET = 2.5
"""A burst is over after so many seconds without a push."""
LONGEST_WAIT = 10.0
"""Pushes that never pause are still fetched after so many seconds."""


@dataclass
class _Burst:
    last_push: float
    unfetched_since: float | None = None

    @property
    def due(self) -> float:
        end = self.last_push + QUIET
        return end if self.unfetched_since is None else min(end, self.unfetched_since + LONGEST_WAIT)


class Bursts:
    """Decides when to fetch. It has no clock or thread of its own."""

    def __init__(self) -> None:
        self._open: dict[Key, _Burst] = {}

    def pushed(self, source: Key, now: float) -> bool:
        """Tells whether to fetch now. If not, `take_due` names the Source later."""
        burst = self._open.get(source)
        if burst is None or now >= burst.last_push + QUIET:
            self._open[source] = _Burst(now)
            return True
        burst.last_push = now
        if burst.unfetched_since is None:
            burst.unfetched_since = now
        return False

    def take_due(self, now: float) -> list[Key]:
        due = []
        for source, burst in list(self._open.items()):
            if now >= burst.due and burst.unfetched_since is not None:
                due.append(source)
                burst.unfetched_since = None
            if now >= burst.due:
                del self._open[source]
        return due

    def next_due(self) -> float | None:
        return min((burst.due for burst in self._open.values()), default=None)


class PushPacer:
    """Fetches when Bursts says so. It has its own thread, since a job of Timers cannot set itself again."""

    def __init__(self, fetch: Callable[[Key], None]) -> None:
        """`fetch` is called under a lock, and must only put the Source on a queue."""
        self._fetch, self._bursts = fetch, Bursts()
        self._changed = threading.Condition()
        self._is_closed = False

    def start(self) -> None:
        threading.Thread(target=self._work, name="pushes", daemon=True).start()

    def close(self) -> None:
        """A push that still waits is not lost: every Source is fetched at the next start."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def pushed(self, sources: Iterable[Key]) -> None:
        with self._changed:
            for source in sources:
                if self._bursts.pushed(source, time.monotonic()):
                    self._fetch(source)
            self._changed.notify()

    def _work(self) -> None:
        with self._changed:
            while not self._is_closed:
                for source in self._bursts.take_due(time.monotonic()):
                    self._fetch(source)
                due = self._bursts.next_due()
                self._changed.wait(None if due is None else due - time.monotonic())
