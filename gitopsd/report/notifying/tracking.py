"""Turns one App's passes and fetches into changes of state."""

import time
from dataclasses import dataclass, replace

from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.history import Pin, Revision
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.render.artifact import Commit
from gitopsd.core.spec.app import App
from gitopsd.core.spec.notifier import Event
from gitopsd.core.status import WRITES, Action, AppOutcome, ObjectOutcome
from gitopsd.core.text import listed, shorten
from gitopsd.report.notifying.notices import Alert, Item, Notice

_MOST_OBJECTS = 20
_FIGHT_IS_OVER_AFTER = 3600.0


@dataclass(frozen=True)
class Pass:
    outcome: AppOutcome
    commits: tuple[Commit, ...] = ()
    """Those whose subject and author are known."""
    revision: Revision | None = None
    """Once it has begun."""
    deployed: Revision | None = None
    pin: Pin | None = None
    turned_healthy: bool = False
    newly_held: bool = False
    blocked: bool = False
    """By a dependency, so that nothing was examined."""

    @property
    def has_failed(self) -> bool:
        return self.outcome.failed or self.outcome.health is Health.FAILED

    @property
    def reason(self) -> str:
        """Without `wait`, an App is Synced although its rollout has failed."""
        return "Unhealthy" if self.has_failed and not self.outcome.failed else self.outcome.reason

    @property
    def commit(self) -> str:
        """The one that changed the App, rather than a later one that did not."""
        return self.revision.commit if self.revision else self.outcome.revision


class Tracker:
    def __init__(self, app: App) -> None:
        self.app = app
        self.alerts: dict[Event, Notice] = {}
        self._commits: tuple[Commit, ...] = ()
        self._commit = ""
        self._suspended = False
        self._fetch_failure: Notice | None = None
        self._pass_failure: Notice | None = None
        self._was_unhealthy = False
        self._told: set[tuple[str, object]] = set()
        """Messages vary from one retry to the next, so a failure is known by its reason and revision."""
        self._synced = 0
        self._conditions: dict[Event, Notice] = {}
        self._left_drifted: set[ObjectId] = set()
        self._fought_at: dict[ObjectId, float] = {}

    def fetched(self, error: GitopsdError | None) -> list[Item]:
        was_failing, told = self._is_failing, list[Item]()
        if error is None:
            self._fetch_failure = None
        elif self._fetch_failure is None and not (self._suspended or self.app.spec.suspend):
            self._fetch_failure = self._notice("failed", error.reason, error.message, lasts=True)
            told.append(self._fetch_failure)
        return [*told, *self._recovery(was_failing, "Fetched", "the Source can be fetched again"), *self.new_alerts()]

    def passed(self, found: Pass) -> list[Item]:
        outcome, was_failing = found.outcome, self._is_failing
        self._suspended = outcome.suspended
        if outcome.suspended:
            return self.new_alerts()
        self._commits, self._commit = found.commits, found.commit
        told = [*self._sync(found), *self._failure(found)]
        told += self._recovery(was_failing, outcome.reason, outcome.message or "it works again")
        if found.turned_healthy:
            told.append(self._notice("deployed", "Healthy", outcome.message or "the revision is live and healthy"))
        # A pass that was cut short says nothing of the objects that it did not reach.
        if outcome.objects or outcome.ready:
            told += [*self._fights(outcome), *self._drift(outcome), *self._held(found)]
        return [*told, *self.new_alerts()]

    def new_alerts(self, *, removed: bool = False) -> list[Item]:
        now = dict(self._conditions)
        if failure := self._pass_failure or self._fetch_failure:
            now["failed"] = failure
        if removed or self._suspended or self.app.spec.suspend:
            now = {}
        before, self.alerts = self.alerts, now
        ended = [Alert(notice, time.time()) for event, notice in before.items() if event not in now]
        return [*ended, *(Alert(notice) for event, notice in now.items() if before.get(event) is not notice)]

    @property
    def _is_failing(self) -> bool:
        return bool(self._fetch_failure or self._pass_failure)

    def _recovery(self, was_failing: bool, reason: str, message: str) -> list[Notice]:
        return [self._notice("recovered", reason, message)] if was_failing and not self._is_failing else []

    def _failure(self, found: Pass) -> list[Notice]:
        outcome, avoided = found.outcome, found.pin and found.pin.avoids
        # On the way back, the failed revision's Pods are still there, and say nothing of the earlier one.
        if found.has_failed and (outcome.failed or not avoided):
            self._was_unhealthy = outcome.health is Health.FAILED
            which: object = found.revision.id if found.revision else outcome.revision
            rows = [row for row in outcome.objects if row.action is Action.FAILED or row.health is Health.FAILED]
            notice = self._notice("failed", found.reason, outcome.message, rows, lasts=True)
        elif outcome.progressing or found.blocked:
            return []
        elif avoided and found.pin:
            message = f"rolled back to {found.pin.to.commit[:12]}, as this revision failed: {avoided.message}"
            which, notice = avoided.id, self._notice("failed", "RolledBack", message, lasts=True)
            notice = replace(notice, commit=avoided.commit, subject=avoided.subject, author=avoided.author)
        else:
            # A crashing Pod looks as if it were in progress each time that it starts.
            if not (self._was_unhealthy and outcome.health is Health.IN_PROGRESS):
                self._pass_failure, self._was_unhealthy, self._told = None, False, set()
            return []
        if (notice.reason, which) in self._told:
            return []
        self._told = {told for told in self._told if told[1] == which} | {(notice.reason, which)}
        self._pass_failure = notice
        return [notice]

    def _sync(self, found: Pass) -> list[Notice]:
        rows = [row for row in found.outcome.objects if row.action in WRITES and not (row.drifted or row.hook)]
        if not rows or found.outcome.failed or found.revision is None or found.revision.id == self._synced:
            return []
        self._synced = found.revision.id
        return [self._notice("synced", "Applied", listed(f"{row.action} {row.id}" for row in rows), rows)]

    def _fights(self, outcome: AppOutcome) -> list[Notice]:
        now, rows = time.monotonic(), [row for row in outcome.objects if row.contested]
        known = {found: at for found, at in self._fought_at.items() if now - at < _FIGHT_IS_OVER_AFTER}
        self._fought_at = known | {row.id: now for row in rows}
        is_new = any(row.id not in known for row in rows)
        return self._condition("fight", "Contested", f"another writer keeps resetting {_blamed(rows)}", rows, is_new)

    def _drift(self, outcome: AppOutcome) -> list[Notice]:
        rows = [row for row in outcome.objects if row.drifted and row.id not in self._fought_at]
        repaired = [row for row in rows if row.action in WRITES]
        left = [row for row in rows if row.action not in WRITES and row.action is not Action.FAILED]
        told = [self._notice("drift", "DriftRepaired", f"restored {_blamed(repaired)}", repaired)] if repaired else []
        if outcome.failed or outcome.progressing:
            return told
        known, self._left_drifted = self._left_drifted, {row.id for row in left}
        is_new = not self._left_drifted <= known
        return told + self._condition("drift", "Drifted", f"left different from Git: {_blamed(left)}", left, is_new)

    def _held(self, found: Pass) -> list[Notice]:
        rows = [row for row in found.outcome.objects if row.action is Action.HELD]
        if not rows and (found.outcome.failed or found.outcome.progressing):
            return []
        message = f"held: {listed(row.id for row in rows)}; {rows[0].message}" if rows else ""
        return self._condition("pruneHeld", "PruneHeld", message, rows, found.newly_held)

    def _condition(
        self, event: Event, reason: str, message: str, rows: list[ObjectOutcome], is_new: bool
    ) -> list[Notice]:
        if not rows:
            self._conditions.pop(event, None)
        elif is_new or event not in self._conditions:
            self._conditions[event] = self._notice(event, reason, message, rows, lasts=True)
        return [self._conditions[event]] if rows and is_new else []

    def _notice(
        self, event: Event, reason: str, message: str, rows: list[ObjectOutcome] | None = None, *, lasts: bool = False
    ) -> Notice:
        commit = next((known for known in self._commits if known.hash == self._commit), Commit(self._commit))
        # Without the values, which a queue would keep in memory and no receiver is sent.
        objects = tuple(replace(row, changes=(), stripped=(), reported=()) for row in (rows or [])[:_MOST_OBJECTS])
        subject, author = shorten(commit.subject, 200), shorten(commit.author, 200)
        return Notice(event, self.app, reason, shorten(message), commit.hash, subject, author, objects, lasts)


def _blamed(rows: list[ObjectOutcome]) -> str:
    return listed(f"{row.id} (changed by {', '.join(row.drifted_by)})" if row.drifted_by else row.id for row in rows)
