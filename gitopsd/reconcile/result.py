"""What a reconcile returns, and how a suspension, a pin, a freeze or a dependency shows in it."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.history import Pin, Revision, Suspension
from gitopsd.core.objects.helm import Operation
from gitopsd.core.objects.hooks import HookPhase
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.release import sync_windows
from gitopsd.core.release.dependencies import Blocker
from gitopsd.core.release.rollout import RETRY_ADVICE, Halt
from gitopsd.core.release.target import TargetRevision
from gitopsd.core.spec.app import App
from gitopsd.core.status import WRITES, Action, AppStatus, ChangeSetEntry, failed_with
from gitopsd.core.text import counted
from gitopsd.runtime.clusters.health.tracker import HealthVerdict
from gitopsd.runtime.fetches import FetchPending
from gitopsd.runtime.services import STATE_TIMEOUT, Services

_LOOK_AT_THE_CLOCK_EVERY = 3600.0


class Event(Enum):
    """Something that happened in this reconcile, and that its caller may act on."""

    BECAME_HEALTHY = auto()
    """It happens once for each revision."""
    PRUNE_HELD = auto()
    """The guard holds a deletion that it did not hold before."""
    ROLLOUT_FAILED = auto()
    """Objects were changed, and then health or a hook failed."""
    PLAN_CHANGED = auto()
    """The request named another plan, so nothing was done. The status is the plan as it is now."""
    HELD_BACK = auto()
    """A new revision was not begun, because of a freeze or a dependency."""
    STOPPED_SHORT = auto()
    """The revision was refused, or has to wait. The history says whether an earlier reconcile wrote part of it."""


@dataclass(frozen=True)
class Requeue:
    """When the App is to be reconciled again, besides at a new commit, at drift and at its interval."""

    after: float | None = None
    """In so many seconds, when a pause ends."""
    with_backoff: bool = False
    """Trying again may help, even if nothing changes."""
    on_health: tuple[HealthVerdict, ...] = ()
    """When the health of these objects is no longer what the reconcile found."""
    on_any_event: bool = False
    """A deletion waits for a rollout or for another App, so no event may be dismissed as changing nothing."""
    to_check_health: bool = False
    """Only some objects were repaired, and the App's health was not looked at."""

    def no_later_than(self, seconds: float | None) -> "Requeue":
        return replace(self, after=earliest(self.after, seconds))

    def health_has_changed(self, services: Services, app: App) -> bool:
        """Where that cannot be told, it counts as changed."""
        cluster, ctx = services.clusters.known(app.access), services.home.ctx.with_timeout(STATE_TIMEOUT)
        if cluster is None:
            return bool(self.on_health)
        try:
            return any(verdict.has_moved(cluster.health, app, cluster.client(ctx)) for verdict in self.on_health)
        except GitopsdError:
            return True


@dataclass(frozen=True)
class ReconcileResult:
    status: AppStatus
    requeue: Requeue = Requeue()
    events: tuple[Event, ...] = ()
    render_key: str = ""
    """Of the head. The result says nothing about a head with another key."""
    revision: Revision | None = None
    """The history's entry, once the revision has begun."""
    blocker: Blocker | None = None
    is_overridden: bool = False
    """A suspension, a pin or a freeze had a say."""
    head: str = ""
    """For an overridden App: the Source's commit, which may be later than the one in the status."""
    pin: Pin | None = None
    limitation: str = ""
    """For an App whose Source has no head: what is done about drift meanwhile."""
    pending: FetchPending | None = None
    """The request was not carried out, and is to be made again once a remote has answered."""
    timings: dict[str, float] = field(default_factory=dict)


class Stopwatch:
    """Adds up the seconds that a reconcile spends, by the `stage` label of the duration metric."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextlib.contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.seconds[stage] = self.seconds.get(stage, 0) + time.monotonic() - began


def earliest(*times: float | None) -> float | None:
    return min((moment for moment in times if moment is not None), default=None)


def seconds_until(moment: float | None) -> float | None:
    """Takes a time by the monotonic clock."""
    return None if moment is None else max(moment - time.monotonic(), 0)


def failed(app: Key, error: GitopsdError, revision: str = "") -> ReconcileResult:
    events = (Event.STOPPED_SHORT,) if error.reason.is_invalid_revision else ()
    return ReconcileResult(failed_with(AppStatus(app, revision), error), Requeue(with_backoff=True), events)


def waiting(done: ReconcileResult, pending: FetchPending) -> ReconcileResult:
    """`done` is what could be done without the remote's answer."""
    status = as_waiting(replace(done.status, failed=False, detail=""), pending.message)
    return replace(done, status=status, pending=pending.with_traceback(None))


def still_failing(done: ReconcileResult, last: ReconcileResult) -> ReconcileResult:
    """A failure stays in view while its retry waits for a remote."""
    before = last.status
    if not before.failed or before.revision != done.status.revision:
        return done
    status = replace(done.status, failed=True, progressing=False, reason=before.reason)
    return replace(done, status=replace(status, message=before.message, detail=before.detail))


def as_waiting(status: AppStatus, message: str) -> AppStatus:
    return replace(status, ready=False, progressing=True, reason=Reason.PROGRESSING, message=message)


def halted(status: AppStatus, halt: Halt) -> AppStatus:
    status = replace(status, ready=False, reason=halt.reason, message=halt.message)
    return replace(status, failed=halt.state == "failed", progressing=halt.state == "waiting")


def suspended(app: App, revision: str = "", by: Suspension | None = None, *, pinned: bool = False) -> ReconcileResult:
    """`by` is None for an App that its spec suspends."""
    message = "the App is suspended"
    if by is not None and by.until:
        message += sync_windows.until(by.until)
    if by is not None and by.reason:
        message += f": {by.reason}"
    status = AppStatus(app.key, revision, reason=Reason.SUSPENDED, message=message, suspended=True, pinned=pinned)
    return ReconcileResult(status)


def blocked(app: Key, revision: str, render_key: str, blocker: Blocker) -> ReconcileResult:
    reason, message, passes = blocker
    status = AppStatus(app, revision, reason=reason, message=message, failed=blocker.is_mistake, progressing=passes)
    return ReconcileResult(status, events=(Event.STOPPED_SHORT,), render_key=render_key, blocker=blocker)


def with_mistaken_dependency(done: ReconcileResult, blocker: Blocker) -> ReconcileResult:
    """A missing or circular dependency fails an App even if its revision is applied already."""
    status = blocked(done.status.app, done.status.revision, done.render_key, blocker).status
    events = (*done.events, Event.STOPPED_SHORT)
    return replace(done, status=replace(status, objects=done.status.objects), events=events, blocker=blocker)


def overridden_until(done: ReconcileResult, end: float) -> ReconcileResult:
    """`end` is by the wall clock, which may be set meanwhile, so the App is woken at least once an hour."""
    seconds = min(max(end - time.time(), 0), _LOOK_AT_THE_CLOCK_EVERY)
    return replace(done, requeue=done.requeue.no_later_than(seconds), is_overridden=True)


def about_to_roll_back(done: ReconcileResult) -> ReconcileResult:
    """The failure is reported first. The next reconcile, which follows at once, goes back."""
    status = replace(done.status, progressing=True)
    return replace(done, status=status, requeue=done.requeue.no_later_than(0), is_overridden=True)


def to_be_retried(done: ReconcileResult, moment: float, *, is_awaited: bool) -> ReconcileResult:
    """With `is_awaited`, a command or a trigger that waits for the App waits for the retry too."""
    status = replace(done.status, progressing=done.status.progressing or is_awaited)
    status = replace(status, message=status.message.replace(RETRY_ADVICE, "it will be tried again"))
    return replace(done, status=status, requeue=done.requeue.no_later_than(max(moment - time.time(), 0)))


def pinned(done: ReconcileResult, pin: Pin) -> ReconcileResult:
    """The pin is the App's reason if all else is well, and otherwise its first note."""
    status = replace(done.status, pinned=True)
    where = f"revision {pin.to.id} ({pin.to.commit[:12]})" if pin.to.commit else f"revision {pin.to.id}"
    if pin.avoids is None:
        reason, resume = Reason.PINNED, f"gitopsd resume {status.app}"
        message = f"pinned to {where} by a rollback: Git is NOT being followed; to follow it, run: {resume}"
    else:
        reason, bad = Reason.ROLLED_BACK, pin.avoids.commit[:12] or f"revision {pin.avoids.id}"
        undone, cause = f"rolled back to {where}", pin.avoids.message
        if pin.to.release is not None and pin.to.only_deletes:
            undone = "uninstalled" if pin.to.release.operation is Operation.UNINSTALL else "cleaned up"
        if pin.is_remediation:
            cause = cause.removesuffix(f"; {RETRY_ADVICE}")
            cause += "" if pin.retry_at else f"; to try it again, run: gitopsd resume {status.app}"
        message = f"{undone} until {'the next try' if pin.retry_at else 'Git changes'}, as {bad} failed: {cause}"
    if status.ready:
        status = replace(status, ready=pin.avoids is None, reason=reason, message=message)
    else:
        status = replace(status, notes=(message, *status.notes))
    return replace(done, status=status, is_overridden=True, pin=pin)


def frozen(
    done: ReconcileResult, end: float, preview: AppStatus | None, *, dry_run: bool, is_first: bool
) -> ReconcileResult:
    """Shows what waits for the end of a freeze. `preview` is the head's plan, if `done` is of an earlier revision."""
    status, why = done.status, sync_windows.freeze_message(end)
    if dry_run:
        status = replace(status, notes=(why, *status.notes))
    elif preview is not None:
        status = _with_preview(status, preview, why)
    elif status.reason is Reason.OUT_OF_SYNC and (is_first or Event.HELD_BACK in done.events):
        status = replace(status, reason=Reason.FROZEN, message=why, objects=tuple(map(_as_pending, status.objects)))
    return overridden_until(replace(done, status=status), end)


def _with_preview(status: AppStatus, preview: AppStatus, why: str) -> AppStatus:
    """An object that was just repaired shows that. The others show what the head will do to them."""
    pending = {entry.id: _as_pending(entry) for entry in preview.objects if entry.action is not Action.UNCHANGED}
    kept = [entry for entry in status.objects if entry.id not in pending or entry.action is not Action.UNCHANGED]
    shown = {entry.id for entry in kept}
    status = replace(status, objects=(*kept, *(entry for entry in pending.values() if entry.id not in shown)))
    if not status.ready:
        return status
    effect = f"would fail: {preview.message}" if preview.failed else f"changes {counted(len(pending), 'object')}"
    return replace(status, ready=False, reason=Reason.FROZEN, message=f"{why}; {preview.revision[:12]} {effect}")


def _as_pending(entry: ChangeSetEntry) -> ChangeSetEntry:
    """Git has changed, and not the cluster, so the difference is no drift."""
    return replace(entry, drifted=False) if entry.action is Action.SKIPPED and not entry.contested else entry


def with_fallback(done: ReconcileResult, fallback: ReconcileResult, target: TargetRevision) -> ReconcileResult:
    """Adds to the head's result what was done meanwhile for an earlier revision."""
    status, requeue, events = done.status, done.requeue.no_later_than(fallback.requeue.after), done.events
    if (earlier := target.earlier) is not None and not target.only_repairs:
        note = f"revision {earlier.id} ({earlier.commit[:12]}): {fallback.status.message or 'rolled out'}"
        status = replace(status, notes=(*status.notes, note))
        requeue = replace(requeue, on_health=(*requeue.on_health, *fallback.requeue.on_health))
        # The rollout that is under way is the earlier revision's, so only its failure counts.
        events = tuple(event for event in events if event is not Event.ROLLOUT_FAILED)
        if Event.ROLLOUT_FAILED in fallback.events:
            events = (*events, Event.ROLLOUT_FAILED)
    repaired = {entry.id: entry for entry in fallback.status.objects if entry.action in WRITES or entry.contested}
    entries = (*(entry for entry in status.objects if entry.id not in repaired), *repaired.values())
    return replace(done, status=replace(status, objects=entries), requeue=requeue, events=events)


def merge_statuses(earlier: AppStatus, later: AppStatus) -> AppStatus:
    """Reports the reconciles of one rollout as one: what the earlier ones wrote still shows as written."""
    written = {entry.id: entry for entry in earlier.objects if entry.action in WRITES}
    if not written or earlier.revision != later.revision:
        return later
    entries = []
    for entry in later.objects:
        before = written.pop(entry.id, None)
        is_quiet = entry.action is Action.UNCHANGED or (entry.stale and entry.action is Action.SKIPPED)
        entries.append(replace(before, health=entry.health, message=entry.message) if before and is_quiet else entry)
    rest = map(_as_ended, written.values()) if later.ready else written.values()
    return replace(later, objects=(*entries, *rest))


def _as_ended(entry: ChangeSetEntry) -> ChangeSetEntry:
    """A hook that has succeeded has no entry, and an App is ready only once all but its SyncFail hooks have."""
    return (
        replace(entry, health=Health.CURRENT, message="") if entry.hook and entry.hook != HookPhase.SYNC_FAIL else entry
    )
