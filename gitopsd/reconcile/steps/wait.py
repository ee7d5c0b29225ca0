"""Waiting for health. Nothing blocks: the rollout halts, and says what would make the next reconcile worthwhile."""

import time
from collections.abc import Iterable, Mapping

from gitopsd.core.health.status import Health
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.objects.hooks import HookPhase
from gitopsd.core.objects.identity import JOB, ObjectId
from gitopsd.core.reason import Reason
from gitopsd.core.release.rollout import Halt
from gitopsd.core.spec.app import App
from gitopsd.core.status import Action, ChangeSetEntry, counts_for_health
from gitopsd.core.syntax.duration import format_duration
from gitopsd.core.text import listed, shorten
from gitopsd.reconcile.changes import ChangeSet
from gitopsd.reconcile.result import earliest
from gitopsd.reconcile.state.history import RevisionLog
from gitopsd.reconcile.steps.outcomes import known_outcome
from gitopsd.runtime.clusters.health.tracker import Assessment, Check, HealthVerdict

_POLL_WITHOUT_A_WATCH = 2.0
_POLL_AFTER_THE_TIMEOUT = 30.0
_CLOCK_TOLERANCE = 2.0
"""The cluster's times are whole seconds, and by other clocks than ours."""


def checks_of(entries: Iterable[ChangeSetEntry]) -> list[Check]:
    return [Check(entry.api_version, entry.id) for entry in entries if counts_for_health(entry)]


def assess(
    app: App, changes: ChangeSet, records: Mapping[ObjectId, Record], checks: Iterable[Check]
) -> tuple[dict[Check, Assessment], HealthVerdict]:
    """A Job or Pod that ended and was removed has the health of its end. The verdict covers what can still change."""
    tracker, client = changes.plan.destination.cluster.health, changes.plan.destination.client
    found = {check: tracker.assess(app, check, client) for check in checks}
    removed = {}
    for check, now in found.items():
        if now.health not in (Health.NOT_FOUND, Health.TERMINATING):
            continue
        outcome, plan = known_outcome(changes, records, check.id), changes.plans.get(check.id)
        if outcome is None or (plan is not None and plan.entry.drifted and check.id not in changes.written):
            continue
        if outcome.has_ended:
            remembered = outcome.once_removed()
            removed[check] = Assessment(remembered.health, remembered.message, is_final=True)
        else:
            # It went during this reconcile, so the event has passed. The next one finds out how it ended.
            found[check] = now._replace(is_watched=False)
    return found | removed, HealthVerdict.of({check: now for check, now in found.items() if check not in removed})


class HealthWaiter:
    def __init__(self, app: App, changes: ChangeSet, records: Mapping[ObjectId, Record], history: RevisionLog) -> None:
        self._app, self._changes, self._records, self._history = app, changes, records, history
        self.verdicts: list[HealthVerdict] = []
        """What was assessed. A change in the health of any of these calls for another reconcile."""
        self.wake_at: float | None = None

    @property
    def timeout(self) -> float:
        """That of the App, unless its Helm release has one for what is being done."""
        spec, current = self._app.spec, self._history.current
        if spec.release is None or current is None or current.release is None:
            return spec.timeout
        is_testing = any(name.startswith(HookPhase.TEST) for name in current.hooks)
        return spec.release.timeout_of(current.release.operation, is_testing=is_testing) or spec.timeout

    def awaited(self, entries: Iterable[ChangeSetEntry]) -> list[Check]:
        """Returns those of the App's own objects that a wait for health is about."""
        if self._app.spec.dialect == "flux":
            entries = [entry for entry in entries if entry.action is not Action.SKIPPED]
        settings, current, checks = self._app.spec.release, self._history.current, checks_of(entries)
        if settings is None or current is None or (release := current.release) is None:
            return checks
        action = settings.settings_of(release.operation)
        # Flux waits only while it acts on a release. What fails later holds up neither it nor its dependents.
        if action.disable_wait or (self._app.provenance.is_flux and release.is_deployed):
            return []
        return [check for check in checks if not (action.disable_wait_for_jobs and check.id.group_kind == JOB)]

    def assess(self, checks: Iterable[Check]) -> dict[Check, Assessment]:
        found, verdict = assess(self._app, self._changes, self._records, checks)
        self.verdicts.append(verdict)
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
            if now.health is Health.FAILED and not self._may_be_mended(now):
                return Halt(failure, shorten(f"{object_id}: {now.message or 'it has failed'}"), "failed")
        names = listed(f"{name} ({now.message})" if now.message else name for name, now in unready.items())
        is_in_vain = any(now.is_final and now.health in (Health.NOT_FOUND, Health.UNKNOWN) for now in unready.values())
        if left is None or is_in_vain:
            return Halt(Reason.UNHEALTHY, shorten(f"not healthy: {names}"), "unhealthy")
        if left <= 0:
            timeout = format_duration(self.timeout)
            return Halt(failure, shorten(f"gave up waiting for {what} after {timeout}: {names}"), "failed")
        self.wake_in(left)
        return Halt(Reason.PROGRESSING, shorten(f"waiting for {what}: {names}"))

    def _may_be_mended(self, now: Assessment) -> bool:
        """Whether a stuck Pod has yet to be tried under this revision, which may bring the Secret that it lacked.

        Flux does not look at Pods, and so gives each the whole timeout.
        """
        current, left = self._history.current, self.seconds_left()
        if now.trouble is None or current is None or left is None or left <= 0:
            return False
        return self._app.provenance.is_flux or now.trouble.tried_at < current.time - _CLOCK_TOLERANCE

    def seconds_left(self) -> float | None:
        """How much of the timeout the rollout has left. None if no rollout is under way."""
        current = self._history.current
        if current is None or (current.finished and current.was_healthy):
            return None
        return current.waiting_since + self.timeout - time.time()

    def wake_in(self, seconds: float) -> None:
        self.wake_at = earliest(self.wake_at, time.monotonic() + seconds)
