"""Timers. Their jobs only put keys on a queue, so they run on the scheduler's own thread."""

import contextlib
import random
import time
from collections.abc import Callable, Hashable, Iterator
from datetime import UTC, datetime, timedelta

from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.date import DateTrigger
from apscheduler.triggers.interval import IntervalTrigger

_HEARTBEAT = 5.0
_STUCK_AFTER = 120.0
_SMALLEST_STEP = 1.0


class _Scheduler(BackgroundScheduler):  # type: ignore[misc]
    """APScheduler goes by the wall clock. If that is set back it waits; if forward, it counts every run it missed."""

    def __init__(self) -> None:
        defaults = {"misfire_grace_time": None, "coalesce": True}
        super().__init__(timezone=UTC, executors={"default": DebugExecutor()}, job_defaults=defaults)
        self._clock_ahead_by = _from_now(0).timestamp() - time.monotonic()

    @contextlib.contextmanager
    def steadied(self) -> Iterator[None]:
        """No job runs meanwhile, and every job's time is by the clock as it is now."""
        with self._jobstores_lock:
            before, now, after = time.monotonic(), _from_now(0), time.monotonic()
            step = now.timestamp() - before - self._clock_ahead_by
            # A thread that was held up between the readings has measured nothing.
            if self.running and abs(step) > _SMALLEST_STEP + (after - before):
                self._clock_ahead_by += step
                for job in self.get_jobs():
                    job.modify(next_run_time=max(job.next_run_time + timedelta(seconds=min(step, 0)), now))
            yield

    def _process_jobs(self) -> float:
        with self.steadied():
            seconds: float | None = super()._process_jobs()
        return _HEARTBEAT if seconds is None else min(seconds, _HEARTBEAT)  # The clock may have been stepped just now.


class Timers:
    def __init__(self) -> None:
        self._scheduler = _Scheduler()
        self._beat_at = time.monotonic()
        self.every("heartbeat", _HEARTBEAT, self._beat)

    def start(self) -> None:
        self._scheduler.start()

    def stop(self) -> None:
        if self._scheduler.running:
            self._scheduler.shutdown(wait=False)

    def problem(self) -> str | None:
        is_silent = self._scheduler.running and time.monotonic() - self._beat_at > _STUCK_AFTER
        return "the scheduler is stuck" if is_silent else None

    def every(self, name: Hashable, seconds: float, job: Callable[[], object], *, spread: bool = False) -> None:
        """The first run is after one interval; if `spread`, after one to two."""
        with self._scheduler.steadied():
            first = _from_now(seconds * (random.uniform(1, 2) if spread else 1))
            self._add(name, job, IntervalTrigger(seconds=seconds, start_date=first, timezone=UTC), first)

    def within(self, name: Hashable, seconds: float, job: Callable[[], object]) -> None:
        """Runs once. A timer of this name that is due sooner stays as it is."""
        with self._scheduler.steadied():
            due, waiting = _from_now(seconds), self._scheduler.get_job(repr(name))
            if waiting is None or waiting.next_run_time > due:
                self._add(name, job, DateTrigger(due, timezone=UTC), due)

    def cancel(self, name: Hashable) -> None:
        with contextlib.suppress(JobLookupError):
            self._scheduler.remove_job(repr(name))

    def _add(self, name: Hashable, job: Callable[[], object], trigger: BaseTrigger, first: datetime) -> None:
        self._scheduler.add_job(job, trigger, id=repr(name), name="timer", replace_existing=True, next_run_time=first)

    def _beat(self) -> None:
        self._beat_at = time.monotonic()


def back_off(failures: int, ceiling: float) -> float:
    return min(2.0 ** min(failures - 1, 20) * random.uniform(0.8, 1.2), ceiling)


def _from_now(seconds: float) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=seconds)
