"""Remembers each App's last reconcile, and makes from it the status that the API and the metrics show."""

import threading
import time
from dataclasses import replace
from typing import NamedTuple

from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.reason import Reason
from gitopsd.core.spec.app import App
from gitopsd.core.status import WRITES, Action, AppStatus, ChangeSetEntry, failed_with
from gitopsd.reconcile.result import ReconcileResult, as_waiting, failed, suspended
from gitopsd.runtime.clusters.health.tracker import Check
from gitopsd.runtime.listeners import Signal
from gitopsd.runtime.services import Services


class LastResult(NamedTuple):
    app: App
    result: ReconcileResult
    commit: str
    """The commit that the App's Source stood at, which for a pinned App is not the deployed one."""
    at: float

    def holds_for(self, render_key: str) -> bool:
        """Whether it would be the same at any other commit that gives this key."""
        result, app = self.result, self.app
        is_open = result.requeue.on_any_event or result.is_overridden or result.blocker or result.pending
        return result.render_key == render_key and not is_open and app.chart_source_key != app.source_key

    def moved_to(self, commit: str, at: float) -> "LastResult":
        result = replace(self.result, status=replace(self.result.status, revision=commit))
        return LastResult(self.app, result, commit, max(at, self.at))


class StatusCache:
    def __init__(self) -> None:
        self.last_results: dict[Key, LastResult] = {}
        self.writes: dict[Key, dict[ObjectId, tuple[Action, float]]] = {}
        """The last write to each object, which the next reconcile's status no longer shows."""
        self.waiting: dict[Key, str] = {}
        """For each App that waits for a remote, the message that says so."""
        self.processed = Signal[[Key]]()
        """Called on a worker's thread each time an App has been through the queue, with a reconcile or without."""
        self.head_moved = Signal[[Key]]()
        """A Source has a new head, which the statuses of its Apps may follow without going through the queue."""
        self.publishing = threading.Lock()
        """Is held from remembering a result until it is reported, so whoever takes it sees both or neither."""
        self._lock = threading.Lock()

    def last(self, app: App, services: Services) -> LastResult | None:
        """Returns the last result, moved on to the Source's head if no commit since has touched the App's files."""
        last = self.last_results.get(app.key)
        if last is None or (head := services.key_index.at_head(app)) is None:
            return last
        # The App may have been reconciled at a commit that is fetched, and has yet to be announced.
        source_state = services.sources.known(app.source_key)
        newest = (source_state.artifact if source_state else None) or head.artifact
        if last.commit in (head.artifact.revision.id, newest.revision.id):
            return last
        if not last.holds_for(head.key) or (last.app is not app and last.app != app):
            return last
        with self._lock:
            if self.last_results.get(app.key) is last:
                self.last_results[app.key] = last.moved_to(head.artifact.revision.id, head.since)
            return self.last_results.get(app.key)

    def remember(self, last: LastResult) -> None:
        with self._lock:
            self.last_results[last.app.key] = last

    def note_writes(self, status: AppStatus, now: float) -> None:
        if written := [entry for entry in status.objects if entry.action in WRITES]:
            stamps = {action: (action, now) for action in WRITES}
            known, present = self.writes.get(status.app, {}), {entry.id for entry in status.objects}
            kept = {found: write for found, write in known.items() if status.failed or found in present}
            self.writes[status.app] = kept | {entry.id: stamps[entry.action] for entry in written}

    def forget(self, app: Key) -> None:
        with self._lock:
            self.last_results.pop(app, None)
        self.writes.pop(app, None)
        self.waiting.pop(app, None)

    def status(self, app: App, services: Services, *, show_waits: bool = True) -> AppStatus:
        """Adds each object's present health to the summary. A reconcile follows only when the whole App's changes."""
        status = self.summary(app, services, show_waits=show_waits)
        stored = services.inventories.cached(app.key).inventory
        return self.with_health_of_now(with_unseen_objects(status, stored), app, services)

    @staticmethod
    def with_health_of_now(status: AppStatus, app: App, services: Services) -> AppStatus:
        return replace(status, objects=tuple(_with_health_of_now(entry, app, services) for entry in status.objects))

    def status_without_services(self, app: App, problem: GitopsdError | None) -> AppStatus:
        """Is for a daemon that cannot work: it is starting, or `problem` keeps it from the cluster."""
        status = _result_of(app, self.last_results.get(app.key)).status
        if app.spec.suspend:
            return suspended(app, status.revision).status
        return status if problem is None else failed(app.key, problem).status

    def summary(self, app: App, services: Services, *, show_waits: bool = True, as_flux: bool = False) -> AppStatus:
        """Returns the last reconcile's status, amended by later operations and by the state of the Source.

        With `as_flux`, a failed fetch is only the Source's trouble while that still has an artifact.
        """
        result = _result_of(app, self.last(app, services))
        if app.spec.suspend:
            return suspended(app, result.status.revision).status
        status = _as_decided(app, result, services.inventories.cached(app.key).inventory)
        if status.suspended:
            return status
        for source in filter(None, (app.source_key, app.chart_source_key)):
            if (error := services.sources.error_of(source, unless_held=as_flux)) is not None:
                # Drift is still repaired from the last commit, but nobody knows whether that is what Git has.
                if result.limitation:
                    error = GitopsdError(f"{result.limitation}: {error.message}", reason=error.reason)
                return failed_with(replace(status, progressing=False), error)
        message = self.waiting.get(app.key) if show_waits else None
        return status if message is None or status.failed else as_waiting(status, message)


def _result_of(app: App, last: LastResult | None) -> ReconcileResult:
    return last.result if last else ReconcileResult(AppStatus(app.key, message="its first pass has not finished"))


def with_unseen_objects(status: AppStatus, stored: Inventory) -> AppStatus:
    """Adds the inventory's objects that no reconcile looked at, as for an App that is suspended or blocked."""
    if status.ready:
        return status
    listed = {entry.id for entry in status.objects}
    unseen = [
        ChangeSetEntry(
            found,
            record.api_version,
            Action.HELD if record.awaits_approval else Action.UNCHANGED,
            stale=record.stale,
            uid=record.uid,
        )
        for found, record in stored.records.items()
        if record.uid and found not in listed and not record.hook and (record.awaits_approval or not record.stale)
    ]
    return replace(status, objects=(*status.objects, *unseen)) if unseen else status


def _as_decided(app: App, result: ReconcileResult, stored: Inventory) -> AppStatus:
    """An operator's decision shows at once, ahead of the reconcile that follows it."""
    status, pin = result.status, stored.pin
    if stored.suspension is not None and stored.suspension.holds_at(time.time()):
        return replace(suspended(app, stored.revision, stored.suspension).status, pinned=pin is not None)
    if status.reason is Reason.INTERNAL_ERROR:  # Such a reconcile cannot say which pin it went by.
        return replace(status, pinned=pin is not None)
    is_followed = (pin.since if pin else None) == (result.pin.since if result.pin else None)
    # The failure that set off an automatic rollback stays in view.
    if not status.suspended and (is_followed or (pin is not None and pin.avoids is not None)):
        return status
    message = f"going to revision {pin.to.id}, which it is pinned to" if pin else "about to follow Git again"
    return AppStatus(app.key, status.revision, message=message, progressing=True, pinned=pin is not None)


def _with_health_of_now(entry: ChangeSetEntry, app: App, services: Services) -> ChangeSetEntry:
    if (cluster := services.clusters.known(app.access)) is None:
        return entry
    live = cluster.live.get(entry.api_version, entry.id)
    if isinstance(live, LiveObject):
        health = cluster.health.assess(app, Check(entry.api_version, entry.id), None).health
        return entry if health is entry.health else replace(entry, health=health)
    return replace(entry, health=Health.NOT_FOUND) if live is None and entry.action is Action.PRUNED else entry
