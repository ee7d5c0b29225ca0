"""Named timers, on APScheduler. Their jobs only put keys on a queue, so they run on the scheduler's own thread."""

import contextlib
import random
import threading
import time
from collections.abc import Callable, Hashable
from datetime import UTC, datetime, timedelta

from apscheduler.executors.debug import DebugExecutor
from apscheduler.job import Job
from apscheduler.jobstores.base import JobLookupError
from apscheduler.jobstores.memory import MemoryJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.date import DateTrigger
from apscheduler.triggers.interval import IntervalTrigger

_HEARTBEAT = 5.0
_STUCK_AFTER = 120.0
_SMALLEST_STEP = 1.0


class _SteadyJobStore(MemoryJobStore):  # type: ignore[misc]
    """Moves its jobs when the wall clock is stepped, by NTP or by resuming the machine.

    APScheduler goes by the wall clock. If that is set back it waits; if forward, it counts every run that it missed.
    """

    def __init__(self) -> None:
        super().__init__()
        self.adding = threading.Lock()
        """Held from `now` until the job is added, so that the jobs are not moved in between."""
        self._clock_ahead_by = datetime.now(UTC).timestamp() - time.monotonic()

    def now(self) -> datetime:
        """Returns the time by the clock that the stored jobs go by, which lacks a step until they are moved."""
        now, step = self._read_clock()
        return now - timedelta(seconds=step)

    def get_due_jobs(self, now: datetime) -> list[Job]:
        """The scheduler calls this at the start of each round. A round that finds a step runs no job."""
        stepped_now, step = self._read_clock()
        if not step:
            return list(super().get_due_jobs(now))
        # Whoever holds the lock is waiting for this round to end, and then starts another by adding a job.
        if self.adding.acquire(blocking=False):
            try:
                self._clock_ahead_by += step
                for job in self.get_all_jobs():
                    job.modify(next_run_time=max(job.next_run_time + timedelta(seconds=min(step, 0)), stepped_now))
            finally:
                self.adding.release()
        return []

    def get_next_run_time(self) -> datetime:
        """Makes the scheduler look at the clock again soon, however far off the jobs seem."""
        soon = datetime.now(UTC) + timedelta(seconds=_HEARTBEAT)
        return min(super().get_next_run_time() or soon, soon)

    def _read_clock(self) -> tuple[datetime, float]:
        before, now, after = time.monotonic(), datetime.now(UTC), time.monotonic()
        step = now.timestamp() - before - self._clock_ahead_by
        # A thread that was held up between the readings has measured nothing.
        return now, step if abs(step) > _SMALLEST_STEP + (after - before) else 0


class Timers:
    def __init__(self) -> None:
        self._store = _SteadyJobStore()
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            jobstores={"default": self._store},
            executors={"default": DebugExecutor()},
            job_defaults={"misfire_grace_time": None, "coalesce": True},
        )
        self._beat_at = time.monotonic()
        self.every("heartbeat", _HEARTBEAT, self._beat)

    def start(self) -> None:
        self._scheduler.start()

    def stop(self) -> None:
        if self._scheduler.running:
            self._scheduler.shutdown(wait=False)

    def problem(self) -> str | None:
        """Answers the liveness probe."""
        if not self._scheduler.running:
            return None
        self._scheduler.wakeup()  # It oversleeps if the clock is set back just as it works out its next pause.
        return "the scheduler is stuck" if time.monotonic() - self._beat_at > _STUCK_AFTER else None

    def every(self, name: Hashable, seconds: float, job: Callable[[], object], *, spread: bool = False) -> None:
        """The first run is after one interval; if `spread`, after one to two."""
        with self._store.adding:
            first = self._store.now() + timedelta(seconds=seconds * (random.uniform(1, 2) if spread else 1))
            self._add(name, job, IntervalTrigger(seconds=seconds, start_date=first, timezone=UTC), first)

    def within(self, name: Hashable, seconds: float, job: Callable[[], object]) -> None:
        """Runs once. A timer of this name that is due sooner stays as it is."""
        with self._store.adding:
            due = self._store.now() + timedelta(seconds=seconds)
            waiting = self._scheduler.get_job(repr(name))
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
    """Returns the pause after so many failures in a row: about one second, doubled each time."""
    return min(2.0 ** min(failures - 1, 20) * random.uniform(0.8, 1.2), ceiling)
