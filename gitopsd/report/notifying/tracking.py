"""Turns one App's reconciles and fetches into notices and alerts, so that each change of state is told once."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.history import Pin, Revision
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import RevisionInfo
from gitopsd.core.spec.app import App
from gitopsd.core.spec.notifier import Event
from gitopsd.core.status import WRITES, Action, AppStatus, ChangeSetEntry
from gitopsd.core.text import listed, shorten
from gitopsd.report.notifying.notices import Alert, Item, Notice
from gitopsd.report.transition import held_message

_MOST_OBJECTS = 20
_FIGHT_IS_OVER_AFTER = 3600.0


@dataclass(frozen=True)
class Reconciled:
    """What notifications need to know of one reconcile."""

    status: AppStatus
    commits: tuple[RevisionInfo, ...] = ()
    """The commits whose subject and author are known."""
    revision: Revision | None = None
    """The history entry that this reconcile rolls out, once its rollout has begun."""
    deployed: Revision | None = None
    pin: Pin | None = None
    turned_healthy: bool = False
    newly_held: bool = False
    blocked: bool = False
    """A dependency held the App back, so no object was looked at."""
    is_from_git: bool = True
    """Otherwise its revisions are digests, which no forge knows."""

    @property
    def has_failed(self) -> bool:
        return self.status.failed or self.status.health is Health.FAILED

    @property
    def reason(self) -> str:
        """Without `wait`, an App is Synced although its rollout has failed."""
        return Reason.UNHEALTHY if self.has_failed and not self.status.failed else self.status.reason

    @property
    def commit(self) -> str:
        """The commit that changed the App, rather than a later one that did not."""
        return self.revision.commit if self.revision else self.status.revision


class Tracker:
    """Remembers what has been told of one App. Each method returns the items that are new."""

    def __init__(self, app: App) -> None:
        self.app = app
        self.alerts: dict[Event, Notice] = {}
        self._commits: tuple[RevisionInfo, ...] = ()
        self._commit = ""
        self._suspended = False
        self._fetch_failure: Notice | None = None
        self._reconcile_failure: Notice | None = None
        self._was_unhealthy = False
        self._told: set[tuple[str, object]] = set()
        """Messages vary from one retry to the next, so a failure is known by its reason and revision."""
        self._synced_revision = 0
        self._conditions: dict[Event, Notice] = {}
        self._left_drifted: set[ObjectId] = set()
        self._fought_at: dict[ObjectId, float] = {}

    def fetched(self, error: GitopsdError | None) -> list[Item]:
        was_failing = self._is_failing
        told: list[Item] = []
        if error is None:
            self._fetch_failure = None
        elif self._fetch_failure is None and not (self._suspended or self.app.spec.suspend):
            self._fetch_failure = self._notice("failed", error.reason, error.message, lasts=True)
            told.append(self._fetch_failure)
        told += self._recovery(was_failing, Reason.FETCHED, "the Source can be fetched again")
        return told + self.new_alerts()

    def reconciled(self, found: Reconciled) -> list[Item]:
        status, was_failing = found.status, self._is_failing
        self._suspended = status.suspended
        if status.suspended:
            return self.new_alerts()
        self._commits, self._commit = found.commits, found.commit
        told = [*self._sync(found), *self._failure(found)]
        told += self._recovery(was_failing, status.reason, status.message or "it works again")
        if found.turned_healthy:
            told.append(self._notice("deployed", "Healthy", status.message or "the revision is live and healthy"))
        # A reconcile that was cut short says nothing of the objects that it did not reach.
        if status.objects or status.ready:
            told += [*self._fights(status), *self._drift(status), *self._held(found)]
        return [*told, *self.new_alerts()]

    def new_alerts(self, *, removed: bool = False) -> list[Item]:
        """Returns the alerts that have ended or begun since the last call. A suspended or removed App has none."""
        now = dict(self._conditions)
        if failure := self._reconcile_failure or self._fetch_failure:
            now["failed"] = failure
        if removed or self._suspended or self.app.spec.suspend:
            now = {}
        before, self.alerts = self.alerts, now
        ended = [Alert(notice, time.time()) for event, notice in before.items() if event not in now]
        return [*ended, *(Alert(notice) for event, notice in now.items() if before.get(event) is not notice)]

    @property
    def _is_failing(self) -> bool:
        return bool(self._fetch_failure or self._reconcile_failure)

    def _recovery(self, was_failing: bool, reason: str, message: str) -> list[Notice]:
        return [self._notice("recovered", reason, message)] if was_failing and not self._is_failing else []

    def _failure(self, found: Reconciled) -> list[Notice]:
        status = found.status
        avoided = found.pin.avoids if found.pin else None
        # On the way back, the failed revision's Pods are still there, and say nothing of the earlier one.
        if found.has_failed and (status.failed or not avoided):
            self._was_unhealthy = status.health is Health.FAILED
            which: object = found.revision.id if found.revision else status.revision
            entries = [one for one in status.objects if one.action is Action.FAILED or one.health is Health.FAILED]
            notice = self._notice("failed", found.reason, status.message, entries, lasts=True)
        elif status.progressing or found.blocked:
            return []
        elif avoided and found.pin:
            message = f"rolled back to {found.pin.to.commit[:12]}, as this revision failed: {avoided.message}"
            which = avoided.id
            notice = self._notice("failed", Reason.ROLLED_BACK, message, lasts=True)
            notice = replace(notice, commit=avoided.commit, subject=avoided.subject, author=avoided.author)
        else:
            # A crashing Pod looks as if it were in progress each time that it starts.
            if not (self._was_unhealthy and status.health is Health.IN_PROGRESS):
                self._reconcile_failure = None
                self._was_unhealthy = False
                self._told = set()
            return []
        if (notice.reason, which) in self._told:
            return []
        self._told = {told for told in self._told if told[1] == which} | {(notice.reason, which)}
        self._reconcile_failure = notice
        return [notice]

    def _sync(self, found: Reconciled) -> list[Notice]:
        entries = [one for one in found.status.objects if one.action in WRITES and not (one.drifted or one.hook)]
        if not entries or found.status.failed or found.revision is None or found.revision.id == self._synced_revision:
            return []
        self._synced_revision = found.revision.id
        return [self._notice("synced", "Applied", listed(f"{entry.action} {entry.id}" for entry in entries), entries)]

    def _fights(self, status: AppStatus) -> list[Notice]:
        now, entries = time.monotonic(), [entry for entry in status.objects if entry.contested]
        known = {found: at for found, at in self._fought_at.items() if now - at < _FIGHT_IS_OVER_AFTER}
        self._fought_at = known | {entry.id: now for entry in entries}
        is_new = any(entry.id not in known for entry in entries)
        message = f"another writer keeps resetting {_blamed(entries)}"
        return self._condition("fight", Reason.CONTESTED, message, entries, is_new)

    def _drift(self, status: AppStatus) -> list[Notice]:
        entries = [entry for entry in status.objects if entry.drifted and entry.id not in self._fought_at]
        repaired = [entry for entry in entries if entry.action in WRITES]
        left = [entry for entry in entries if entry.action not in WRITES and entry.action is not Action.FAILED]
        told = [self._notice("drift", "DriftRepaired", f"restored {_blamed(repaired)}", repaired)] if repaired else []
        if status.failed or status.progressing:
            return told
        known, self._left_drifted = self._left_drifted, {entry.id for entry in left}
        is_new = not self._left_drifted <= known
        return told + self._condition("drift", "Drifted", f"left different from Git: {_blamed(left)}", left, is_new)

    def _held(self, found: Reconciled) -> list[Notice]:
        entries = [entry for entry in found.status.objects if entry.action is Action.HELD]
        if not entries and (found.status.failed or found.status.progressing):
            return []
        message = held_message(entries) if entries else ""
        return self._condition("pruneHeld", Reason.PRUNE_HELD, message, entries, found.newly_held)

    def _condition(
        self, event: Event, reason: str, message: str, entries: list[ChangeSetEntry], is_new: bool
    ) -> list[Notice]:
        """Keeps a condition alive while it has entries. It gives a notice only if the condition `is_new`."""
        if not entries:
            self._conditions.pop(event, None)
        elif is_new or event not in self._conditions:
            self._conditions[event] = self._notice(event, reason, message, entries, lasts=True)
        return [self._conditions[event]] if entries and is_new else []

    def _notice(
        self, event: Event, reason: str, message: str, entries: Sequence[ChangeSetEntry] = (), *, lasts: bool = False
    ) -> Notice:
        commit = next((known for known in self._commits if known.id == self._commit), RevisionInfo(self._commit))
        # The values are dropped: no receiver is sent them, and a queue would keep them in memory.
        objects = tuple(replace(entry, changes=(), stripped=(), reported=()) for entry in entries[:_MOST_OBJECTS])
        subject, author = shorten(commit.subject, 200), shorten(commit.author, 200)
        return Notice(event, self.app, reason, shorten(message), commit.id, subject, author, objects, lasts)


def _blamed(entries: list[ChangeSetEntry]) -> str:
    return listed(
        f"{entry.id} (changed by {', '.join(entry.drifted_by)})" if entry.drifted_by else entry.id for entry in entries
    )
