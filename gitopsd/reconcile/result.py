"""What a pass hands back, and the results of those that never began."""

from dataclasses import dataclass, field, replace

from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.history import Pin, Revision, Suspension
from gitopsd.core.objects.hooks import Phase
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.release import sync_windows
from gitopsd.core.release.dependencies import Blocker
from gitopsd.core.spec.app import App
from gitopsd.core.status import WRITES, Action, AppStatus, ChangeSetEntry, failed_with
from gitopsd.runtime.clusters.health.tracker import Gate
from gitopsd.runtime.services import STATE_TIMEOUT, Services


@dataclass(frozen=True)
class ReconcileResult:
    status: AppStatus
    retry: bool = False
    """Trying again may help, even if nothing changes."""
    wake_in: float | None = None
    """Seconds until a pause ends."""
    waiting: bool = False
    """A rollout or another App stands in the way, so more than drift can call for the next pass."""
    newly_held: bool = False
    key: str = ""
    timings: dict[str, float] = field(default_factory=dict)
    gates: tuple[Gate, ...] = ()
    blocker: Blocker | None = None
    revision: Revision | None = None
    """The history's entry, once this revision has begun."""
    turned_healthy: bool = False
    """Once for each revision."""
    went_wrong: bool = False
    """Objects were changed, and then health or a hook failed."""
    is_held_back: bool = False
    stopped_short: bool = False
    """The revision was refused or has to wait. The history says whether an earlier pass wrote part of it."""
    commit: str = ""
    """The Source's, where the outcome is of an earlier one."""
    steered: bool = False
    """A suspension, a pin or a freeze had a say."""
    pin: Pin | None = None
    is_partial: bool = False
    """Only some objects were looked at, and health was not."""


def failed(app: App, error: GitopsdError, revision: str = "") -> ReconcileResult:
    return failed_by_key(app.key, error, revision)


def failed_by_key(app: Key, error: GitopsdError, revision: str = "") -> ReconcileResult:
    return ReconcileResult(
        failed_with(AppStatus(app, revision), error), retry=True, stopped_short=error.reason.is_invalid_revision
    )


def suspended(app: App, revision: str = "", by: Suspension | None = None) -> ReconcileResult:
    message = "the App is suspended"
    if by is not None:
        message += (sync_windows.until(by.until) if by.until else "") + (f": {by.reason}" if by.reason else "")
    return ReconcileResult(AppStatus(app.key, revision, reason=Reason.SUSPENDED, message=message, suspended=True))


def blocked(app: App, revision: str, render_key: str, blocker: Blocker) -> ReconcileResult:
    status = AppStatus(
        app.key,
        revision,
        reason=blocker.reason,
        message=blocker.message,
        failed=blocker.is_mistake,
        progressing=blocker.passes,
    )
    return ReconcileResult(status, key=render_key, blocker=blocker, stopped_short=True)


def health_has_moved(services: Services, app: App, result: ReconcileResult) -> bool:
    cluster, ctx = services.clusters.known(app.access), services.home.ctx.with_timeout(STATE_TIMEOUT)
    try:
        return any(cluster is None or gate.has_moved(cluster.health, app, cluster.client(ctx)) for gate in result.gates)
    except GitopsdError:
        return True


def merge_statuses(earlier: AppStatus, later: AppStatus) -> AppStatus:
    """What the earlier passes wrote still shows as written."""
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
    """A pass has no row for a hook that has succeeded, and an App is ready only once all but SyncFail have."""
    return replace(entry, health=Health.CURRENT, message="") if entry.hook and entry.hook != Phase.SYNC_FAIL else entry
