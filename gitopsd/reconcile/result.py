"""What a pass hands back, and the results of those that never began."""

from dataclasses import dataclass, field, replace

from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.history import Pin, Revision, Suspension
from gitopsd.core.objects.hooks import Phase
from gitopsd.core.objects.identity import Key
from gitopsd.core.release import sync_windows
from gitopsd.core.release.dependencies import Blocker
from gitopsd.core.spec.app import App
from gitopsd.core.status import WRITES, Action, AppOutcome, ObjectOutcome, failed_with
from gitopsd.runtime.clusters.health.tracker import Gate
from gitopsd.runtime.services import STATE_TIMEOUT, Engine

REFUSALS = ("BuildFailed", "EmptyBuild", "LimitExceeded", "ValidationFailed")
"""The revision itself is at fault, and nothing of it was written."""


@dataclass(frozen=True)
class Result:
    outcome: AppOutcome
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


def failed(app: App, error: GitopsdError, revision: str = "") -> Result:
    return failed_by_key(app.key, error, revision)


def failed_by_key(app: Key, error: GitopsdError, revision: str = "") -> Result:
    return Result(failed_with(AppOutcome(app, revision), error), retry=True, stopped_short=error.reason in REFUSALS)


def suspended(app: App, revision: str = "", by: Suspension | None = None) -> Result:
    message = "the App is suspended"
    if by is not None:
        message += (sync_windows.until(by.until) if by.until else "") + (f": {by.reason}" if by.reason else "")
    return Result(AppOutcome(app.key, revision, reason="Suspended", message=message, suspended=True))


def blocked(app: App, revision: str, build_key: str, blocker: Blocker) -> Result:
    outcome = AppOutcome(
        app.key,
        revision,
        reason=blocker.reason,
        message=blocker.message,
        failed=blocker.is_mistake,
        progressing=blocker.passes,
    )
    return Result(outcome, key=build_key, blocker=blocker, stopped_short=True)


def health_has_moved(engine: Engine, app: App, result: Result) -> bool:
    site, permit = engine.sites.known(app.access), engine.home.permit.lasting(STATE_TIMEOUT)
    try:
        return any(site is None or gate.has_moved(site.healths, app, site.target(permit)) for gate in result.gates)
    except GitopsdError:
        return True


def merge_statuses(earlier: AppOutcome, later: AppOutcome) -> AppOutcome:
    """What the earlier passes wrote still shows as written."""
    written = {row.id: row for row in earlier.objects if row.action in WRITES}
    if not written or earlier.revision != later.revision:
        return later
    rows = []
    for row in later.objects:
        before = written.pop(row.id, None)
        is_quiet = row.action is Action.UNCHANGED or (row.departed and row.action is Action.SKIPPED)
        rows.append(replace(before, health=row.health, message=row.message) if before and is_quiet else row)
    rest = map(_as_ended, written.values()) if later.ready else written.values()
    return replace(later, objects=(*rows, *rest))


def _as_ended(row: ObjectOutcome) -> ObjectOutcome:
    """A pass has no row for a hook that has succeeded, and an App is ready only once all but SyncFail have."""
    return replace(row, health=Health.CURRENT, message="") if row.hook and row.hook != Phase.SYNC_FAIL else row
