"""Each App's latest result."""

import time
from collections.abc import Callable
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
from gitopsd.reconcile.result import ReconcileResult, failed, suspended
from gitopsd.runtime.clusters.health.tracker import Check
from gitopsd.runtime.services import Services


class Latest(NamedTuple):
    app: App
    result: ReconcileResult
    commit: str
    """The Source's at the time."""
    at: float


class StatusCache:
    def __init__(self) -> None:
        self.latest: dict[Key, Latest] = {}
        self.writes: dict[Key, dict[ObjectId, tuple[Action, float]]] = {}
        """Each object's latest, which the next pass reports as unchanged."""
        self.listeners: list[Callable[[Key], None]] = []
        """Told on a worker's thread whenever an App has had its turn."""

    def note_writes(self, status: AppStatus, now: float) -> None:
        if written := [entry for entry in status.objects if entry.action in WRITES]:
            stamps = {action: (action, now) for action in WRITES}
            known, present = self.writes.get(status.app, {}), {entry.id for entry in status.objects}
            kept = {found: write for found, write in known.items() if status.failed or found in present}
            self.writes[status.app] = kept | {entry.id: stamps[entry.action] for entry in written}

    def forget(self, app: Key) -> None:
        self.latest.pop(app, None)
        self.writes.pop(app, None)

    def announce(self, app: Key) -> None:
        for listener in list(self.listeners):
            listener(app)

    def status(self, app: App, services: Services | GitopsdError | None) -> AppStatus:
        """A pass follows when the App's health changes, but not for each object's."""
        status = self.summary(app, services)
        if not isinstance(services, Services):
            return status
        stored = services.inventories.cached(app.key).inventory
        return self.with_health_of_now(with_unseen_objects(status, stored), app, services)

    @staticmethod
    def with_health_of_now(status: AppStatus, app: App, services: Services) -> AppStatus:
        return replace(status, objects=tuple(_with_health_of_now(entry, app, services) for entry in status.objects))

    def summary(self, app: App, services: Services | GitopsdError | None) -> AppStatus:
        """`services` is the error that keeps the daemon from starting, while there is one."""
        latest = self.latest.get(app.key)
        status = latest.result.status if latest else AppStatus(app.key, message="its first pass has not finished")
        if app.spec.suspend:
            return suspended(app, status.revision).status
        if not isinstance(services, Services):
            return status if services is None else failed(app.key, services).status
        stored = services.inventories.cached(app.key).inventory
        status = _as_decided(app, latest.result if latest else ReconcileResult(status), stored)
        if (error := services.sources.error_of(app.source_key)) is not None and not status.suspended:
            # Drift is still repaired from the last commit, but nobody knows whether that is what Git has.
            return failed_with(replace(status, progressing=False), error)
        return status


def with_unseen_objects(status: AppStatus, stored: Inventory) -> AppStatus:
    """An App that is suspended, waits or cannot be built still has the objects that no pass has looked at."""
    if status.ready:
        return status
    listed = {entry.id for entry in status.objects}
    unseen = [
        ChangeSetEntry(
            found,
            record.api_version,
            Action.HELD if record.held else Action.UNCHANGED,
            stale=record.stale,
            uid=record.uid,
        )
        for found, record in stored.records.items()
        if record.uid and found not in listed and not record.hook and (record.held or not record.stale)
    ]
    return replace(status, objects=(*status.objects, *unseen)) if unseen else status


def _as_decided(app: App, result: ReconcileResult, stored: Inventory) -> AppStatus:
    """An operator's decision shows at once, ahead of the pass that follows it."""
    status, pin = result.status, stored.pin
    if stored.suspension is not None and stored.suspension.holds_at(time.time()):
        return replace(suspended(app, stored.revision, stored.suspension).status, pinned=pin is not None)
    if status.reason is Reason.INTERNAL_ERROR:  # Such a pass cannot say which pin it went by.
        return replace(status, pinned=pin is not None)
    is_followed = (pin and pin.since) == (result.pin and result.pin.since)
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
