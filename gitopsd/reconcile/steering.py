"""Which revision an App is to be at: Git's, unless it is suspended, pinned or frozen."""

import math
import time
from dataclasses import replace

from gitopsd.core.errors import BuildError, GitopsdError
from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import Pin, Revision
from gitopsd.core.release import sync_windows
from gitopsd.core.spec.app import App
from gitopsd.core.status import WRITES, Action, ObjectOutcome
from gitopsd.core.text import counted
from gitopsd.reconcile import overrides, reconciler
from gitopsd.reconcile.claims import Standpoint
from gitopsd.reconcile.result import Result, failed, suspended
from gitopsd.reconcile.work import Ask
from gitopsd.runtime.render.inputs import Occasion
from gitopsd.runtime.services import Engine

_LOOK_AT_THE_CLOCK_EVERY = 3600.0


def steer(engine: Engine, app: App, standpoint: Standpoint, ask: Ask) -> Result:
    """A failure is part of the result."""
    if ask.unsteered:
        return reconciler.reconcile(engine, app, standpoint, ask)
    try:
        result = _steer(engine, app, standpoint, ask)
        key, commit = engine.builds.key(app, standpoint.snapshot), standpoint.snapshot.commit.hash
        return replace(result, key=key, commit=commit) if result.steered else result
    except GitopsdError as error:
        pin = engine.inventories.cached(app.key).inventory.pin
        return replace(failed(app, error, standpoint.snapshot.commit.hash), pin=pin)


def _steer(engine: Engine, app: App, standpoint: Standpoint, ask: Ask) -> Result:
    inventory, now = engine.inventories.cached(app.key).inventory, time.time()
    if (suspension := inventory.suspension) is not None and suspension.holds_at(now):
        result = suspended(app, inventory.revision, suspension)
        result = replace(result, outcome=replace(result.outcome, pinned=inventory.pin is not None))
        return _waking(result, suspension.until or math.inf)
    pin, end = inventory.pin, sync_windows.frozen_until(app.spec.windows, now)
    if pin is not None or end is not None:
        ask = replace(ask, drift=None)
    if pin is not None and pin.avoids is not None and _has_moved_on(engine, app, standpoint, ask, pin.avoids):
        pin = None
        if not ask.dry:
            overrides.unpin(engine, app.key)
    if pin is not None:
        return _pinned(engine, app, standpoint, ask, pin)
    if end is not None:
        result = _frozen(engine, app, standpoint, ask, f"new revisions are frozen{sync_windows.until(end)}")
        return _rolled_back_if_due(engine, app, standpoint, ask, _waking(result, end))
    result = reconciler.reconcile(engine, app, standpoint, ask)
    return _rolled_back_if_due(engine, app, standpoint, ask, _repaired_meanwhile(engine, app, standpoint, ask, result))


def _repaired_meanwhile(engine: Engine, app: App, standpoint: Standpoint, ask: Ask, result: Result) -> Result:
    """While a new revision cannot reach the App's objects, the daemon keeps them as the last one left them."""
    spec, outcome = app.spec, result.outcome
    if ask.dry or not (result.stopped_short and engine.role.watches and spec.mode == "sync" and spec.self_heal):
        return result
    entries = engine.inventories.cached(app.key).inventory.history
    standing = history.last_to_write(entries)
    # One that is still rolling out goes on, to its end or to its rollback, unless the new one's hooks have begun.
    if (
        standing is None
        or standing == result.revision
        or not (standing.finished or standing is history.deployed(entries))
    ):
        return result
    try:
        repairs = _at(engine, app, standpoint, Ask(only_drift=True, repairs=standing.finished), standing)
    except GitopsdError:
        return result
    if not standing.finished:
        note = f"revision {standing.id} ({standing.commit[:12]}): {repairs.outcome.message or 'rolled out'}"
        outcome = replace(outcome, notes=(*outcome.notes, note))
        result = replace(result, gates=(*result.gates, *repairs.gates), went_wrong=repairs.went_wrong)
    repaired = {row.id: row for row in repairs.outcome.objects if row.action in WRITES or row.contested}
    rows = (*(row for row in outcome.objects if row.id not in repaired), *repaired.values())
    pauses = [seconds for seconds in (result.wake_in, repairs.wake_in) if seconds is not None]
    return replace(result, outcome=replace(outcome, objects=rows), wake_in=min(pauses, default=None))


def _waking(result: Result, at: float) -> Result:
    seconds = min(at - time.time(), _LOOK_AT_THE_CLOCK_EVERY, math.inf if result.wake_in is None else result.wake_in)
    return replace(result, wake_in=max(seconds, 0), steered=True)


def _has_moved_on(engine: Engine, app: App, standpoint: Standpoint, ask: Ask, bad: Revision) -> bool:
    return not app.spec.auto_rollback or _differs(engine, app, standpoint, ask, bad)


def _rolled_back_if_due(engine: Engine, app: App, standpoint: Standpoint, ask: Ask, result: Result) -> Result:
    """The failure is reported first. The next pass, which follows at once, goes back."""
    if not (app.spec.auto_rollback and result.went_wrong) or ask.dry:
        return result
    entries = engine.inventories.cached(app.key).inventory.history
    bad, good = history.deployed(entries), history.last_healthy(entries)
    if bad is None or good is None or bad.was_healthy:
        return result
    content_key = engine.builds.content_key(app, standpoint.snapshot)
    # Git may by now have a later commit, which is frozen or cannot be built. That is no reason to end the pin.
    overrides.pin(engine, app.key, Pin(to=good, since=time.time(), avoids=bad.but(key=content_key)))
    return replace(result, outcome=replace(result.outcome, progressing=True), wake_in=0, steered=True)


def _pinned(engine: Engine, app: App, standpoint: Standpoint, ask: Ask, pin: Pin) -> Result:
    trigger = "autoRollback" if pin.avoids else "rollback"
    try:
        result = _at(engine, app, standpoint, replace(ask, trigger=trigger, blocker=None), pin.to)
    except GitopsdError as error:
        result = failed(app, error, pin.to.commit)
    where = f"revision {pin.to.id} ({pin.to.commit[:12]})" if pin.to.commit else f"revision {pin.to.id}"
    if pin.avoids is None:
        said = (
            f"pinned to {where} by a rollback: Git is NOT being followed; to follow it, run: gitopsd resume {app.key}"
        )
    else:
        bad = pin.avoids.commit[:12] or f"revision {pin.avoids.id}"
        said = f"rolled back to {where} until Git changes, as {bad} failed: {pin.avoids.message}"
    outcome = replace(result.outcome, pinned=True, notes=(said, *result.outcome.notes))
    if outcome.ready:
        reason = "RolledBack" if pin.avoids else "Pinned"
        outcome = replace(outcome, ready=not pin.avoids, reason=reason, message=said, notes=result.outcome.notes)
    return replace(result, outcome=outcome, steered=True, pin=pin)


def _frozen(engine: Engine, app: App, standpoint: Standpoint, ask: Ask, why: str) -> Result:
    """Drift is repaired from the deployed revision, and what Git has since is only shown."""
    if ask.dry:
        result = reconciler.reconcile(engine, app, standpoint, ask)
        return replace(result, outcome=replace(result.outcome, notes=(why, *result.outcome.notes)))
    ask = replace(ask, frozen=why)
    current = history.deployed(engine.inventories.cached(app.key).inventory.history)
    if current is None or not _differs(engine, app, standpoint, ask, current):
        result = reconciler.reconcile(engine, app, standpoint, ask)
        is_held = result.outcome.reason == "OutOfSync" and (current is None or result.is_held_back)
        if not is_held:
            return result
        waiting = tuple(map(_as_pending, result.outcome.objects))
        return replace(result, outcome=replace(result.outcome, reason="Frozen", message=why, objects=waiting))
    kept = _at(engine, app, standpoint, replace(ask, blocker=None), current)
    memory, key = engine.memories[app.key], engine.builds.key(app, standpoint.snapshot)
    if memory.preview is None or memory.preview[0] != key or not ask.only_drift:
        memory.preview = (
            key,
            reconciler.reconcile(engine, app, standpoint, replace(ask, dry=True, blocker=None)).outcome,
        )
    preview = memory.preview[1]
    pending = {row.id: _as_pending(row) for row in preview.objects if row.action is not Action.UNCHANGED}
    rows = [row for row in kept.outcome.objects if row.id not in pending or row.action is not Action.UNCHANGED]
    shown = {row.id for row in rows}
    outcome = replace(kept.outcome, objects=(*rows, *(row for row in pending.values() if row.id not in shown)))
    if outcome.ready:
        amount = counted(len(pending), "object")
        waits = f"would fail: {preview.message}" if preview.failed else f"changes {amount}"
        outcome = replace(outcome, ready=False, reason="Frozen", message=f"{why}; {preview.revision[:12]} {waits}")
    return replace(kept, outcome=outcome)


def _as_pending(row: ObjectOutcome) -> ObjectOutcome:
    """Git has changed, not the cluster, so it is no drift."""
    return replace(row, drifted=False) if row.action is Action.SKIPPED and not row.contested else row


def _differs(engine: Engine, app: App, standpoint: Standpoint, ask: Ask, revision: Revision) -> bool:
    occasion = Occasion(app, standpoint.snapshot, engine.home.permit.lasting(app.spec.timeout), ask.since)
    has_same_files = engine.builds.content_key(app, standpoint.snapshot) == revision.key
    return not has_same_files or engine.inputs.changed(occasion, dict(revision.fetched))


def _at(engine: Engine, app: App, standpoint: Standpoint, ask: Ask, revision: Revision) -> Result:
    earlier, then = as_it_was(engine, app, standpoint, revision, by_rollback=bool(ask.trigger))
    return reconciler.reconcile(engine, earlier, then, replace(ask, past=revision))


def as_it_was(
    engine: Engine, app: App, standpoint: Standpoint, revision: Revision, *, by_rollback: bool = False
) -> tuple[App, Standpoint]:
    earlier = engine.builds.earlier(app, revision, by_rollback=by_rollback)
    source = engine.configuration.followed.get(earlier.source_key, standpoint.source)
    if earlier.source_key != app.source_key and not source.admits(app):
        raise BuildError(f"revision {revision.id} came from a Source that this App may no longer use")
    return earlier, Standpoint(source, engine.sources.at(source, revision.commit), is_past=True)
