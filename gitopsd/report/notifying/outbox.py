"""One receiver's queue and thread. Adding to it never waits."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable

import structlog

from gitopsd.report.notifying.posting import DeliveryError

log = structlog.get_logger()

THREAD_NAME = "notifier"
CAPACITY = 2000
GIVE_UP_AFTER = 1800.0
GIVE_UP_WHEN_LIMITED = 7200.0
"""For what has waited behind a rate limit, which can last an hour."""
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 60.0

Delivery = Callable[[], None]


class Outbox:
    """Delivers in order, retrying with back-off. It drops the oldest deliveries when it is full or they are too old.

    `count` is told the result of each attempt, and `prepare` runs on the thread before the first delivery.
    `warn` is told each new cause of a failure.
    """

    def __init__(
        self, name: str, count: Callable[[str], None], prepare: Callable[[], None], warn: Callable[[str], None]
    ) -> None:
        self._log, self._count, self._prepare, self._warn = log.bind(notifier=name), count, prepare, warn
        self._waiting: deque[tuple[float, Delivery]] = deque()
        self._changed, self._woken = threading.Condition(), threading.Event()
        self._is_busy = self._is_closed = self._has_dropped = False
        self._problem = ""
        self._asked_pause, self._last_limited = 0.0, -math.inf
        threading.Thread(target=self._run, name=THREAD_NAME, daemon=True).start()

    def put(self, delivery: Delivery) -> None:
        with self._changed:
            if len(self._waiting) >= CAPACITY:
                self._waiting.popleft()
                self._drop()
            self._waiting.append((time.monotonic(), delivery))
            self._changed.notify_all()

    def wait_until_idle(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not (self._waiting or self._is_busy), seconds)

    def retry_now(self) -> None:
        self._woken.set()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            if lost := len(self._waiting) + (1 if self._is_busy else 0):
                self._log.warning("notifications were left undelivered", count=lost)
            self._changed.notify_all()
        self._woken.set()

    def _run(self) -> None:
        self._prepare()
        while (taken := self._take()) is not None:
            self._deliver(*taken)

    def _take(self) -> tuple[float, Delivery] | None:
        with self._changed:
            self._is_busy = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            self._is_busy = not self._is_closed
            return None if self._is_closed else self._waiting.popleft()

    def _deliver(self, queued_at: float, delivery: Delivery) -> None:
        pause = _FIRST_PAUSE
        while not self._is_too_old(queued_at):
            self._woken.clear()
            if self._is_closed:
                return
            error = self._attempt(delivery)
            self._asked_pause = error.rate_limit.pause(self._asked_pause) if error and error.rate_limit else 0.0
            if error is None or not error.may_pass:
                return
            self._woken.wait(max(pause, self._asked_pause))
            if error.rate_limit:
                self._last_limited = time.monotonic()
            pause = min(pause * 2, _LONGEST_PAUSE)
        self._drop()

    def _is_too_old(self, queued_at: float) -> bool:
        was_held_up = self._last_limited >= queued_at
        return time.monotonic() - queued_at >= (GIVE_UP_WHEN_LIMITED if was_held_up else GIVE_UP_AFTER)

    def _attempt(self, delivery: Delivery) -> DeliveryError | None:
        try:
            delivery()
        except Exception as raised:
            # The text of a library's error could quote the address.
            unexpected = DeliveryError(f"an unexpected {type(raised).__name__}", may_pass=False)
            error = raised if isinstance(raised, DeliveryError) else unexpected
            if str(error) != self._problem:
                self._log.warning("cannot notify", error=str(error), retrying=error.may_pass)
                self._warn(str(error))
            self._problem = str(error)
            self._count("retried" if error.may_pass else "refused")
            return error
        if self._problem:
            self._log.info("notifying works again")
        self._problem, self._has_dropped = "", False
        self._count("delivered")
        return None

    def _drop(self) -> None:
        if not self._has_dropped:
            self._log.warning("the oldest notifications are being dropped")
        self._has_dropped = True
        self._count("dropped")
