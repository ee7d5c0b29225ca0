"""An App's status, and the rules that conclude it from what a reconcile did with each object.

It also has the types in which `gitopsd owners` and the page say who owns each field of an object.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.rules import worst
from gitopsd.core.health.status import Health
from gitopsd.core.objects.identity import SECRET, VOLUMES, Key, ObjectId
from gitopsd.core.reason import Reason
from gitopsd.core.text import counted, in_full, listed, shorten


# What a reconcile did with an object, or what a plan would do. A docstring here would be published in /openapi.json.
class Action(StrEnum):
    CREATED = "created"
    CONFIGURED = "configured"
    RECREATED = "recreated"
    UNCHANGED = "unchanged"
    PRUNED = "pruned"
    HELD = "held"
    SKIPPED = "skipped"
    FAILED = "failed"


WRITES = frozenset({Action.CREATED, Action.CONFIGURED, Action.RECREATED, Action.PRUNED})


@dataclass(frozen=True, slots=True)
class Change:
    """One field's change. None stands for an absent field."""

    path: str
    before: Any
    after: Any


@dataclass(frozen=True, slots=True)
class ForeignField:
    """A live field that Git does not declare. The manager is "" where nobody owns it."""

    manager: str
    path: str
    value: Any = None
    note: str = ""


@dataclass(frozen=True, slots=True)
class Impact:
    """What a deletion or a write does beyond what its manifest shows. `destruction_of` judges it."""

    fields: tuple[str, ...] = ()
    """The fields and versions in use that a CRD gives up, or the generated values that a Secret replaces."""
    objects: tuple[ObjectId, ...] = ()
    """The other objects that go with it, or that lose data."""
    unknown: str = ""
    """Why those objects cannot be listed, if they cannot."""


@dataclass(frozen=True, slots=True)
class ChangeSetEntry:
    """What became of one object in a reconcile."""

    id: ObjectId
    api_version: str
    action: Action
    health: Health = Health.UNKNOWN
    message: str = ""
    changes: tuple[Change, ...] = ()
    stripped: tuple[ForeignField, ...] = ()
    reported: tuple[ForeignField, ...] = ()
    """These foreign fields were left in place."""
    drifted: bool = False
    """It differed from Git although its manifest had not changed, or it differs and was left so."""
    drifted_by: tuple[str, ...] = ()
    """The managers that wrote the difference, where known."""
    contested: bool = False
    """It is left alone for now, because another writer keeps resetting it."""
    has_kept_fields: bool = False
    """The server keeps a field that left Git, so the object differs from Git even after a write."""
    unverified: bool = False
    """The server could not judge it ahead of the write."""
    stale: bool = False
    """Git no longer has it."""
    uid: str = ""
    hook: str = ""
    """The phase that the object runs in, if it is a hook."""
    detail: str = ""
    """A failure's message before it was shortened, or for a hold the cause without the advice."""
    impact: Impact | None = None
    """Every stale object that is to be deleted has one, even while its deletion has to wait."""


@dataclass(frozen=True, slots=True)
class AppStatus:
    """How an App stands after a reconcile, or would stand after a plan."""

    app: Key
    revision: str = ""
    ready: bool = False
    health: Health = Health.UNKNOWN
    reason: Reason = Reason.PENDING
    message: str = ""
    objects: tuple[ChangeSetEntry, ...] = ()
    notes: tuple[str, ...] = ()
    """Warnings that do not fail the App."""
    failed: bool = False
    """An error stopped the reconcile. An App can be unready without one: deletions are held, or it only reports."""
    suspended: bool = False
    progressing: bool = False
    """It waits for something that is expected to come: health, a hook, another App."""
    pinned: bool = False
    detail: str = ""
    """A failure's message, before it was shortened."""
    plan_id: str = ""
    """For a plan: names all that it would do, so that an action can be bound to it."""
    held_by: Key | None = None
    """For a foreseen removal that waits on another App's hold: that App."""

    def held(self) -> set[ObjectId]:
        return {entry.id for entry in self.objects if entry.action is Action.HELD}

    def counts(self) -> Counter[Action]:
        return Counter(entry.action for entry in self.objects)


class PlanChangedError(GitopsdError):
    """An action was bound to a plan, and would now do something else. Nothing was done."""

    reason = Reason.PLAN_CHANGED

    def __init__(self, plan: AppStatus) -> None:
        super().__init__(f"the plan of {plan.app} is no longer the one that was named, so nothing was done")
        self.plan = plan


class LastReconcile(NamedTuple):
    """When an App's latest reconcile ended, and what it went by."""

    time: float
    source_revision: str
    """The revision that the App's Source stood at."""
    render_key: str
    """It equals the `key` of a history entry that deployed the same content."""


@dataclass(frozen=True, slots=True)
class RemovedApp:
    """An App that is no longer configured, and whose objects were left running."""

    app: Key
    objects: int
    message: str


@dataclass(frozen=True, slots=True)
class FieldOwner:
    """An entry of `managedFields`, without its fields."""

    manager: str
    operation: str
    time: str
    subresource: str = ""


@dataclass(frozen=True, slots=True)
class FieldVerdict:
    """One live field, who wrote it, and what the policy does with it."""

    steps: tuple[str, ...]
    """The path has one step for each level; joined, they read `.spec.ports[port=80].name`."""
    value: Any
    owners: tuple[FieldOwner, ...]
    verdict: str
    """`git`, `restore`, `strip`, `report`, `keep`, `ignore`, `share`, `default`, `missing` or `unjudged`."""
    why: str
    keys: tuple[str | None, ...] = ()
    """For each step, the mapping's key; None for a list's item."""
    wanted: Any = None
    """Git's value, where the live one differs."""


@dataclass(frozen=True, slots=True)
class Ownership:
    """Every field of one live object, with its verdict."""

    id: ObjectId
    app: Key | None
    """It is None where no configured App manages the object."""
    fields: tuple[FieldVerdict, ...]
    notes: tuple[str, ...] = ()


class WaysOut(NamedTuple):
    """The commands that end an App's holds."""

    approve: str
    decline: str

    @classmethod
    def of(cls, app: Key, *, is_daemon: bool) -> "WaysOut":
        if is_daemon:
            return cls(f"gitopsd approve {app}", f"gitopsd decline {app}")
        return cls(f"gitopsd sync {app} --approve-prune", f"gitopsd sync {app} --decline-prune")


@dataclass(frozen=True)
class Circumstances:
    """What `conclude` has to know of a reconcile, beyond its entries."""

    stopped_before_writing: bool = False
    awaiting_pruning: Sequence[object] = ()
    """The stale objects that are not pruned while another object fails."""
    blocked: str = ""
    """Why deletions have to wait for something that needs a person's attention."""
    ways_out: WaysOut | None = None


def counts_for_health(entry: ChangeSetEntry) -> bool:
    """Stale objects and hooks do not count. Nor does a skipped one of unknown health, like a Job that was removed."""
    return not (entry.stale or entry.hook or (entry.action is Action.SKIPPED and entry.health is Health.UNKNOWN))


def conclude(status: AppStatus, circumstances: Circumstances) -> AppStatus:
    """Fills in everything that follows from `status.objects`."""
    reason, message = _reason(status.objects, circumstances)
    return replace(
        status,
        ready=reason is Reason.SYNCED,
        health=worst(entry.health for entry in status.objects if counts_for_health(entry)),
        reason=reason,
        message=message,
        failed=reason.is_about_objects,
    )


def _reason(entries: Sequence[ChangeSetEntry], circumstances: Circumstances) -> tuple[Reason, str]:
    if failed := [entry for entry in entries if entry.action is Action.FAILED]:
        message = _first_of(failed, "failed")
        if circumstances.awaiting_pruning:
            message += f"; not pruned until that is mended: {listed(circumstances.awaiting_pruning)}"
        if circumstances.stopped_before_writing:
            return Reason.VALIDATION_FAILED, message
        return Reason.PRUNE_FAILED if failed[0].stale else Reason.APPLY_FAILED, message
    if held := [entry for entry in entries if entry.action is Action.HELD]:
        return Reason.PRUNE_HELD, _held_message(held, circumstances.ways_out)
    if circumstances.blocked:
        return Reason.PRUNE_WAITING, circumstances.blocked
    if contested := [entry for entry in entries if entry.contested]:
        return Reason.CONTESTED, _first_of(contested, "are contested")
    if differing := [entry.id for entry in entries if entry.drifted and entry.action is Action.SKIPPED]:
        if len(differing) == 1:
            return Reason.OUT_OF_SYNC, f"{differing[0]} differs from Git and was left so"
        return Reason.OUT_OF_SYNC, f"{len(differing)} objects differ from Git and were left so: {listed(differing)}"
    if keeping := [entry for entry in entries if entry.has_kept_fields]:
        return Reason.OUT_OF_SYNC, _first_of(keeping, "keep such fields")
    return Reason.SYNCED, ""


def _held_message(held: Sequence[ChangeSetEntry], ways_out: WaysOut | None) -> str:
    """Names first the holds that reach other objects, and names those objects too."""
    reaching = [entry for entry in held if entry.impact and entry.impact.objects]
    names = listed(entry.id for entry in sorted(held, key=lambda entry: not (entry.impact and entry.impact.objects)))
    noun = "deletion" if all(entry.stale for entry in held) else "change"
    message = f"{counted(len(held), noun)} held: {names}"
    if others := data_first({found for entry in reaching if entry.impact for found in entry.impact.objects}):
        message += f"; {counted(len(others), 'other object')} would go or lose data: {listed(others)}"
    if ways_out is not None:
        message += f"; to keep things as they are: {ways_out.decline}; to go ahead, run: {ways_out.approve}"
    return message


def data_first(ids: Iterable[ObjectId]) -> tuple[ObjectId, ...]:
    """Sorts volumes and Secrets ahead of the rest, for a list that is cut short."""
    return tuple(sorted(ids, key=lambda one: (one.group_kind not in (*VOLUMES, SECRET), one)))


def failed_with(status: AppStatus, error: GitopsdError) -> AppStatus:
    message, detail = shorten(error.message), in_full(error.message)
    return replace(status, ready=False, failed=True, reason=error.reason, message=message, detail=detail)


def _first_of(entries: Sequence[ChangeSetEntry], verb: str) -> str:
    more = f" ({len(entries) - 1} more {verb})" if len(entries) > 1 else ""
    return shorten(f"{entries[0].id}: {entries[0].message}") + more
