"""What a caller asks of one reconcile."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from gitopsd.core.inventory.history import Pin
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.release.dependencies import Blocker

ProgressCallback = Callable[[str, int, int], None]
"""Takes a label, how many things are done, and how many there are."""


class Scope(Enum):
    """How much may have changed since the App's last reconcile, and so how far caches are trusted."""

    DRIFT = auto()
    """Only live objects. A build that failed is not tried again."""
    CHANGES = auto()
    """Anything. Whatever still matches its stored digests is skipped."""
    EVERYTHING = auto()
    """The App is built, and every object is read and dry-run, whatever the digests say."""


@dataclass(frozen=True)
class PlanSubject:
    """What a daemon is asked to plan. At most one is set; with none it is a sync or, if suspended, resuming."""

    revision: str | None = None
    """A branch, tag or commit."""
    rollback: int | Literal["previous"] | None = None
    """An id from the history."""
    resume: bool = False


@dataclass(frozen=True)
class Request:
    """Holds only what the caller knows. `select_target` works out what follows from it."""

    scope: Scope = Scope.CHANGES
    dry_run: bool = False
    """Nothing at all is written, as for `plan`."""
    manual: bool = False
    """A person triggered this App by name."""
    approve_prune: bool = False
    """What the guard holds is approved."""
    decline_prune: bool = False
    """What the guard holds is left as it is."""
    plan_id: str = ""
    """The reconcile writes nothing unless it would do just what this plan shows."""
    refresh_after: float = 0
    """Remote inputs that were last fetched before this time, on the monotonic clock, are fetched again."""
    repairs_while_waiting: bool = False
    """If a remote has yet to answer, the objects are kept at the revision that they have."""
    blocked_by: Blocker | None = None
    """A dependency that is not ready for the Source's head."""
    names_revision: bool = False
    """The caller plans a revision or a working copy of their choice, so no suspension, pin or freeze replaces it."""
    as_if_resumed: bool = False
    """A suspended App is planned at the Source's head, where resuming would take it."""
    as_if_pinned: Pin | None = None
    """The App is planned where this rollback would take it."""
    as_if_created: frozenset[ObjectId] = frozenset()
    """The Namespaces and CRDs that other Apps' plans create. This plan takes no offence at their absence."""
    progress: ProgressCallback | None = None
