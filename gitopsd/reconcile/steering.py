"""Which revision an App is to be at: Git's, unless it is suspended, pinned or frozen."""

import math
import time
from dataclasses import replace

from gitopsd.core.errors import BuildError, GitopsdError
from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import Pin, Revision
from gitopsd.core.reason import Reason
from gitopsd.core.release import sync_windows
from gitopsd.core.spec.app import App
from gitopsd.core.status import WRITES, Action, ChangeSetEntry
from gitopsd.core.text import counted
from gitopsd.reconcile import overrides, reconciler
from gitopsd.reconcile.claims import SourceRevision
from gitopsd.reconcile.result import ReconcileResult, failed, suspended
from gitopsd.reconcile.work import Request
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import Services

_LOOK_AT_THE_CLOCK_EVERY = 3600.0


def steer(services: Services, app: App, source_revision: SourceRevision, ask: Request) -> ReconcileResult:
    """A failure is part of the result."""
    if ask.unsteered:
        return reconciler.reconcile(services, app, source_revision, ask)
    try:
        result = _steer(services, app, source_revision, ask)
        key, commit = services.renders.key(app, source_revision.artifact), source_revision.artifact.revision.id
        return replace(result, key=key, commit=commit) if result.steered else result
    except GitopsdError as error:
        pin = services.inventories.cached(app.key).inventory.pin
        return replace(failed(app, error, source_revision.artifact.revision.id), pin=pin)


def _steer(services: Services, app: App, source_revision: SourceRevision, ask: Request) -> ReconcileResult:
    inventory, now = services.inventories.cached(app.key).inventory, time.time()
    if (suspension := inventory.suspension) is not None and suspension.holds_at(now):
        result = suspended(app, inventory.revision, suspension)
        result = replace(result, status=replace(result.status, pinned=inventory.pin is not None))
        return _waking(result, suspension.until or math.inf)
    pin, end = inventory.pin, sync_windows.frozen_until(app.spec.windows, now)
    if pin is not None or end is not None:
        ask = replace(ask, drift=None)
    if pin is not None and pin.avoids is not None and _has_moved_on(services, app, source_revision, ask, pin.avoids):
        pin = None
        if not ask.dry:
            overrides.unpin(services, app.key)
    if pin is not None:
        return _pinned(services, app, source_revision, ask, pin)
    if end is not None:
        result = _frozen(services, app, source_revision, ask, f"new revisions are frozen{sync_windows.until(end)}")
        return _rolled_back_if_due(services, app, source_revision, ask, _waking(result, end))
    result = reconciler.reconcile(services, app, source_revision, ask)
    return _rolled_back_if_due(
        services, app, source_revision, ask, _repaired_meanwhile(services, app, source_revision, ask, result)
    )


def _repaired_meanwhile(
    services: Services, app: App, source_revision: SourceRevision, ask: Request, result: ReconcileResult
) -> ReconcileResult:
    """While a new revision cannot reach the App's objects, the daemon keeps them as the last one left them."""
    spec, status = app.spec, result.status
    if ask.dry or not (result.stopped_short and services.role.is_daemon and spec.mode == "sync" and spec.self_heal):
        return result
    entries = services.inventories.cached(app.key).inventory.history
    standing = history.last_to_write(entries)
    # One that is still rolling out goes on, to its end or to its rollback, unless the new one's hooks have begun.
    if (
        standing is None
        or standing == result.revision
        or not (standing.finished or standing is history.deployed(entries))
    ):
        return result
    try:
        repairs = _at(services, app, source_revision, Request(only_drift=True, repairs=standing.finished), standing)
    except GitopsdError:
        return result
    if not standing.finished:
        note = f"revision {standing.id} ({standing.commit[:12]}): {repairs.status.message or 'rolled out'}"
        status = replace(status, notes=(*status.notes, note))
        result = replace(result, gates=(*result.gates, *repairs.gates), went_wrong=repairs.went_wrong)
    repaired = {entry.id: entry for entry in repairs.status.objects if entry.action in WRITES or entry.contested}
    change_set = (*(entry for entry in status.objects if entry.id not in repaired), *repaired.values())
    pauses = [seconds for seconds in (result.wake_in, repairs.wake_in) if seconds is not None]
    return replace(result, status=replace(status, objects=change_set), wake_in=min(pauses, default=None))


def _waking(result: ReconcileResult, at: float) -> ReconcileResult:
    seconds = min(at - time.time(), _LOOK_AT_THE_CLOCK_EVERY, math.inf if result.wake_in is None else result.wake_in)
    return replace(result, wake_in=max(seconds, 0), steered=True)


def _has_moved_on(services: Services, app: App, source_revision: SourceRevision, ask: Request, bad: Revision) -> bool:
    return not app.spec.auto_rollback or _differs(services, app, source_revision, ask, bad)


def _rolled_back_if_due(
    services: Services, app: App, source_revision: SourceRevision, ask: Request, result: ReconcileResult
) -> ReconcileResult:
    """The failure is reported first. The next pass, which follows at once, goes back."""
    if not (app.spec.auto_rollback and result.went_wrong) or ask.dry:
        return result
    entries = services.inventories.cached(app.key).inventory.history
    bad, good = history.deployed(entries), history.last_healthy(entries)
    if bad is None or good is None or bad.was_healthy:
        return result
    content_digest = services.renders.content_digest(app, source_revision.artifact)
    # Git may by now have a later commit, which is frozen or cannot be built. That is no reason to end the pin.
    overrides.pin(services, app.key, Pin(to=good, since=time.time(), avoids=bad.but(key=content_digest)))
    return replace(result, status=replace(result.status, progressing=True), wake_in=0, steered=True)


def _pinned(services: Services, app: App, source_revision: SourceRevision, ask: Request, pin: Pin) -> ReconcileResult:
    trigger = "autoRollback" if pin.avoids else "rollback"
    try:
        result = _at(services, app, source_revision, replace(ask, trigger=trigger, blocker=None), pin.to)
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
    status = replace(result.status, pinned=True, notes=(said, *result.status.notes))
    if status.ready:
        reason = Reason.ROLLED_BACK if pin.avoids else Reason.PINNED
        status = replace(status, ready=not pin.avoids, reason=reason, message=said, notes=result.status.notes)
    return replace(result, status=status, steered=True, pin=pin)


def _frozen(services: Services, app: App, source_revision: SourceRevision, ask: Request, why: str) -> ReconcileResult:
    """Drift is repaired from the deployed revision, and what Git has since is only shown."""
    if ask.dry:
        result = reconciler.reconcile(services, app, source_revision, ask)
        return replace(result, status=replace(result.status, notes=(why, *result.status.notes)))
    ask = replace(ask, frozen=why)
    current = history.deployed(services.inventories.cached(app.key).inventory.history)
    if current is None or not _differs(services, app, source_revision, ask, current):
        result = reconciler.reconcile(services, app, source_revision, ask)
        is_held = result.status.reason is Reason.OUT_OF_SYNC and (current is None or result.is_held_back)
        if not is_held:
            return result
        waiting = tuple(map(_as_pending, result.status.objects))
        return replace(result, status=replace(result.status, reason=Reason.FROZEN, message=why, objects=waiting))
    kept = _at(services, app, source_revision, replace(ask, blocker=None), current)
    app_cache, key = services.app_caches[app.key], services.renders.key(app, source_revision.artifact)
    if app_cache.preview is None or app_cache.preview[0] != key or not ask.only_drift:
        app_cache.preview = (
            key,
            reconciler.reconcile(services, app, source_revision, replace(ask, dry=True, blocker=None)).status,
        )
    preview = app_cache.preview[1]
    pending = {entry.id: _as_pending(entry) for entry in preview.objects if entry.action is not Action.UNCHANGED}
    entries = [
        entry for entry in kept.status.objects if entry.id not in pending or entry.action is not Action.UNCHANGED
    ]
    shown = {entry.id for entry in entries}
    status = replace(kept.status, objects=(*entries, *(entry for entry in pending.values() if entry.id not in shown)))
    if status.ready:
        amount = counted(len(pending), "object")
        waits = f"would fail: {preview.message}" if preview.failed else f"changes {amount}"
        status = replace(status, ready=False, reason=Reason.FROZEN, message=f"{why}; {preview.revision[:12]} {waits}")
    return replace(kept, status=status)


def _as_pending(entry: ChangeSetEntry) -> ChangeSetEntry:
    """Git has changed, not the cluster, so it is no drift."""
    return replace(entry, drifted=False) if entry.action is Action.SKIPPED and not entry.contested else entry


def _differs(services: Services, app: App, source_revision: SourceRevision, ask: Request, revision: Revision) -> bool:
    build_request = BuildRequest(
        app, source_revision.artifact, services.home.ctx.with_timeout(app.spec.timeout), ask.since
    )
    has_same_files = services.renders.content_digest(app, source_revision.artifact) == revision.key
    return not has_same_files or services.inputs.changed(build_request, dict(revision.fetched))


def _at(
    services: Services, app: App, source_revision: SourceRevision, ask: Request, revision: Revision
) -> ReconcileResult:
    earlier, then = as_it_was(services, app, source_revision, revision, by_rollback=bool(ask.trigger))
    return reconciler.reconcile(services, earlier, then, replace(ask, past=revision))


def as_it_was(
    services: Services, app: App, source_revision: SourceRevision, revision: Revision, *, by_rollback: bool = False
) -> tuple[App, SourceRevision]:
    earlier = services.renders.earlier(app, revision, by_rollback=by_rollback)
    source = services.configuration.all_sources.get(earlier.source_key, source_revision.source)
    if earlier.source_key != app.source_key and not source.admits(app):
        raise BuildError(f"revision {revision.id} came from a Source that this App may no longer use")
    return earlier, SourceRevision(source, services.sources.at(source, revision.commit), is_past=True)
