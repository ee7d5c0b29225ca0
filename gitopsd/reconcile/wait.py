"""Waiting for health. It holds no worker: the pass ends, and says what would make the next one worthwhile."""

import time
from collections.abc import Iterable

from gitopsd.core.health.status import Health
from gitopsd.core.reason import Reason
from gitopsd.core.release.rollout import Halt
from gitopsd.core.syntax.duration import format_duration
from gitopsd.core.text import listed, shorten
from gitopsd.reconcile.journal import HistoryRecorder
from gitopsd.reconcile.work import Work
from gitopsd.runtime.clusters.health.tracker import Assessment, Check, Gate

_POLL_WITHOUT_A_WATCH = 2.0
_POLL_AFTER_THE_TIMEOUT = 30.0


class Awaiting:
    def __init__(self, work: Work, recorder: HistoryRecorder) -> None:
        self._work, self._recorder = work, recorder
        self.gates: list[Gate] = []

    def assess(self, checks: Iterable[Check]) -> dict[Check, Assessment]:
        """A change of the verdict on these will call for another pass."""
        work = self._work
        found = {check: work.cluster.health.assess(work.app, check, work.client) for check in checks}
        self.gates.append(Gate.of(found))
        return found

    def halt_unless_healthy(self, found: dict[Check, Assessment], what: str, failure: Reason) -> Halt | None:
        """`failure` is the reason to give for one."""
        unready = {
            check.id: assessment for check, assessment in found.items() if assessment.health is not Health.CURRENT
        }
        if not unready:
            return None
        left = self.seconds_left()
        if Gate.of(found).needs_polling:
            pause = _POLL_WITHOUT_A_WATCH if left is not None and left > 0 else _POLL_AFTER_THE_TIMEOUT
            self._work.wake(time.monotonic() + pause)
        for object_id, assessment in unready.items():
            if assessment.health is Health.FAILED:
                return Halt(failure, shorten(f"{object_id}: {assessment.message or 'it has failed'}"), "failed")
        names = listed(f"{found} ({why.message})" if why.message else found for found, why in unready.items())
        if left is None:
            return Halt(Reason.UNHEALTHY, shorten(f"not healthy: {names}"), "unhealthy")
        if left <= 0:
            timeout = format_duration(self._work.app.spec.timeout)
            return Halt(failure, shorten(f"gave up waiting for {what} after {timeout}: {names}"), "failed")
        self._work.wake(time.monotonic() + left)
        return Halt(Reason.PROGRESSING, shorten(f"waiting for {what}: {names}"))

    def seconds_left(self) -> float | None:
        """None if no rollout is under way."""
        current = self._recorder.current
        if current is None or (current.finished and current.was_healthy):
            return None
        return current.waiting_since + self._work.app.spec.timeout - time.time()
