"""Waiting for health. Nothing blocks: the rollout halts, and says what would make the next reconcile worthwhile."""

import time
from collections.abc import Iterable

from gitopsd.core.health.status import Health
from gitopsd.core.reason import Reason
from gitopsd.core.release.rollout import Halt
from gitopsd.core.spec.app import App
from gitopsd.core.status import ChangeSetEntry, counts_for_health
from gitopsd.core.syntax.duration import format_duration
from gitopsd.core.text import listed, shorten
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.result import earliest
from gitopsd.reconcile.state.history import HistoryRecorder
from gitopsd.runtime.clusters.health.tracker import Assessment, Check, HealthVerdict

_POLL_WITHOUT_A_WATCH = 2.0
_POLL_AFTER_THE_TIMEOUT = 30.0


def checks_of(entries: Iterable[ChangeSetEntry]) -> list[Check]:
    return [Check(entry.api_version, entry.id) for entry in entries if counts_for_health(entry)]


class HealthWaiter:
    def __init__(self, app: App, destination: Destination, history: HistoryRecorder) -> None:
        self._app, self._destination, self._history = app, destination, history
        self.verdicts: list[HealthVerdict] = []
        """What was assessed. A change in the health of any of these calls for another reconcile."""
        self.wake_at: float | None = None

    def assess(self, checks: Iterable[Check]) -> dict[Check, Assessment]:
        tracker, client = self._destination.cluster.health, self._destination.client
        found = {check: tracker.assess(self._app, check, client) for check in checks}
        self.verdicts.append(HealthVerdict.of(found))
        return found

    def halt_unless_healthy(self, found: dict[Check, Assessment], what: str, failure: Reason) -> Halt | None:
        """`what` names the wait in messages. `failure` is the reason if an object fails or the time runs out."""
        unready = {check.id: now for check, now in found.items() if now.health is not Health.CURRENT}
        if not unready:
            return None
        left = self.seconds_left()
        if HealthVerdict.of(found).needs_polling:
            self.wake_in(_POLL_WITHOUT_A_WATCH if left is not None and left > 0 else _POLL_AFTER_THE_TIMEOUT)
        for object_id, now in unready.items():
            if now.health is Health.FAILED:
                return Halt(failure, shorten(f"{object_id}: {now.message or 'it has failed'}"), "failed")
        names = listed(f"{name} ({now.message})" if now.message else name for name, now in unready.items())
        if left is None:
            return Halt(Reason.UNHEALTHY, shorten(f"not healthy: {names}"), "unhealthy")
        if left <= 0:
            timeout = format_duration(self._app.spec.timeout)
            return Halt(failure, shorten(f"gave up waiting for {what} after {timeout}: {names}"), "failed")
        self.wake_in(left)
        return Halt(Reason.PROGRESSING, shorten(f"waiting for {what}: {names}"))

    def seconds_left(self) -> float | None:
        """How much of the App's timeout the rollout has left. None if no rollout is under way."""
        current = self._history.current
        if current is None or (current.finished and current.was_healthy):
            return None
        return current.waiting_since + self._app.spec.timeout - time.time()

    def wake_in(self, seconds: float) -> None:
        self.wake_at = earliest(self.wake_at, time.monotonic() + seconds)
