"""Each App's latest result."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.plan.live_object import Sighting
from gitopsd.core.spec.app import App
from gitopsd.core.status import WRITES, Action, AppOutcome, ObjectOutcome, failed_with
from gitopsd.reconcile.result import Result, failed, suspended
from gitopsd.runtime.clusters.health.tracker import Check
from gitopsd.runtime.services import Engine


class Latest(NamedTuple):
    app: App
    result: Result
    commit: str
    """The Source's at the time."""
    at: float


class Board:
    def __init__(self) -> None:
        self.latest: dict[Key, Latest] = {}
        self.writes: dict[Key, dict[ObjectId, tuple[Action, float]]] = {}
        """Each object's latest, which the next pass reports as unchanged."""
        self.listeners: list[Callable[[Key], None]] = []
        """Told on a worker's thread whenever an App has had its turn."""

    def note_writes(self, outcome: AppOutcome, now: float) -> None:
        if written := [row for row in outcome.objects if row.action in WRITES]:
            stamps = {action: (action, now) for action in WRITES}
            known, present = self.writes.get(outcome.app, {}), {row.id for row in outcome.objects}
            kept = {found: write for found, write in known.items() if outcome.failed or found in present}
            self.writes[outcome.app] = kept | {row.id: stamps[row.action] for row in written}

    def forget(self, app: Key) -> None:
        self.latest.pop(app, None)
        self.writes.pop(app, None)

    def announce(self, app: Key) -> None:
        for listener in list(self.listeners):
            listener(app)

    def outcome(self, app: App, engine: Engine | GitopsdError | None) -> AppOutcome:
        """A pass follows when the App's health changes, but not for each object's."""
        outcome = self.summary(app, engine)
        if not isinstance(engine, Engine):
            return outcome
        stored = engine.inventories.cached(app.key).inventory
        return self.with_health_of_now(with_unseen_objects(outcome, stored), app, engine)

    @staticmethod
    def with_health_of_now(outcome: AppOutcome, app: App, engine: Engine) -> AppOutcome:
        return replace(outcome, objects=tuple(_with_health_of_now(row, app, engine) for row in outcome.objects))

    def summary(self, app: App, engine: Engine | GitopsdError | None) -> AppOutcome:
        """`engine` is the error that keeps the daemon from starting, while there is one."""
        latest = self.latest.get(app.key)
        outcome = latest.result.outcome if latest else AppOutcome(app.key, message="its first pass has not finished")
        if app.spec.suspend:
            return suspended(app, outcome.revision).outcome
        if not isinstance(engine, Engine):
            return outcome if engine is None else failed(app, engine).outcome
        stored = engine.inventories.cached(app.key).inventory
        outcome = _as_decided(app, latest.result if latest else Result(outcome), stored)
        if (error := engine.sources.error_of(app.source_key)) is not None and not outcome.suspended:
            # Drift is still repaired from the last commit, but nobody knows whether that is what Git has.
            return failed_with(replace(outcome, progressing=False), error)
        return outcome


def with_unseen_objects(outcome: AppOutcome, stored: Inventory) -> AppOutcome:
    """An App that is suspended, waits or cannot be built still has the objects that no pass has looked at."""
    if outcome.ready:
        return outcome
    listed = {row.id for row in outcome.objects}
    unseen = [
        ObjectOutcome(
            found,
            record.api_version,
            Action.HELD if record.held else Action.UNCHANGED,
            departed=record.departed,
            uid=record.uid,
        )
        for found, record in stored.records.items()
        if record.uid and found not in listed and not record.hook and (record.held or not record.departed)
    ]
    return replace(outcome, objects=(*outcome.objects, *unseen)) if unseen else outcome


def _as_decided(app: App, result: Result, stored: Inventory) -> AppOutcome:
    """An operator's decision shows at once, ahead of the pass that follows it."""
    outcome, pin = result.outcome, stored.pin
    if stored.suspension is not None and stored.suspension.holds_at(time.time()):
        return replace(suspended(app, stored.revision, stored.suspension).outcome, pinned=pin is not None)
    if outcome.reason == "InternalError":  # Such a pass cannot say which pin it went by.
        return replace(outcome, pinned=pin is not None)
    is_followed = (pin and pin.since) == (result.pin and result.pin.since)
    # The failure that set off an automatic rollback stays in view.
    if not outcome.suspended and (is_followed or (pin is not None and pin.avoids is not None)):
        return outcome
    message = f"going to revision {pin.to.id}, which it is pinned to" if pin else "about to follow Git again"
    return AppOutcome(app.key, outcome.revision, message=message, progressing=True, pinned=pin is not None)


def _with_health_of_now(row: ObjectOutcome, app: App, engine: Engine) -> ObjectOutcome:
    if (site := engine.sites.known(app.access)) is None:
        return row
    seen = site.live.peek(row.api_version, row.id)
    if isinstance(seen, Sighting):
        health = site.healths.assess(app, Check(row.api_version, row.id), None).health
        return row if health is row.health else replace(row, health=health)
    return replace(row, health=Health.NOT_FOUND) if seen is None and row.action is Action.PRUNED else row
