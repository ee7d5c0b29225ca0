"""Decides what becomes of stale objects: those that the inventory has, and Git does not.

`judge` looks at each object alone, and `needing_approval` applies the prune guard to those that may be deleted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from gitopsd.core.health.status import Health
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.objects.identity import CRD, NAMESPACE, ObjectId, Owner
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.spec.app import PruneGuard


def goes_along_with(held: ObjectId) -> str:
    """Describes what else Kubernetes deletes with this object, for whoever is asked to approve."""
    if held.group_kind == NAMESPACE:
        return "everything in the namespace, also what no App manages"
    if held.group_kind == CRD:
        return f"all {held.name.partition('.')[0]} in the cluster, also those that no App manages"
    return ""


SYSTEM_NAMESPACES = frozenset({"default", "kube-system", "kube-public", "kube-node-lease"})


class PruneAction(Enum):
    DELETE = "delete"
    HOLD = "hold"
    """The deletion waits until someone approves it."""
    WAIT = "wait"
    """The deletion waits for something that will end by itself, and is then decided again."""
    KEEP = "keep"
    """The object is not deleted, and its record stays."""
    FORGET = "forget"
    """The object is gone or not ours any more, so its record goes."""


class Verdict(NamedTuple):
    action: PruneAction
    why: str = ""


@dataclass(frozen=True)
class StaleObject:
    id: ObjectId
    record: Record
    live: LiveObject | None
    """None if the object is confirmed absent."""


@dataclass(frozen=True)
class PruneRules:
    """What `judge` needs to know of the App."""

    owner: Owner
    enabled: bool
    guard: PruneGuard
    own_namespaces: frozenset[str]
    """Further namespaces that are never deleted: the state namespace, and the one that `createNamespace` makes."""
    now: int


def judge(stale_object: StaleObject, rules: PruneRules) -> Verdict:
    """Decides by the object alone. Other Apps' claims, rollouts and the guard can still overrule a DELETE."""
    record, live = stale_object.record, stale_object.live
    if live is None:
        # Another process may have recorded it and be about to create it.
        return Verdict(PruneAction.KEEP if record.expected_until > rules.now else PruneAction.FORGET)
    if not rules.owner.owns(live.owner):
        if live.owner is not None:
            return Verdict(PruneAction.FORGET, f"now belongs to the App {live.owner.app}")
        return Verdict(PruneAction.FORGET, "no longer carries our labels, so it is left alone" if record.uid else "")
    if live.uid != record.uid and (not live.applied_by_us or live.controller):
        return Verdict(PruneAction.FORGET, "was made anew by someone else, so it is left alone")
    if live.health is Health.TERMINATING:
        return Verdict(PruneAction.KEEP, terminating(live.finalizers))
    if record.stray:
        why = "carries this App's labels but is in neither Git nor the inventory; delete it by hand"
        return Verdict(PruneAction.KEEP, why)
    if live.prune_marker == "disabled":
        return Verdict(PruneAction.KEEP, "left Git, but a marker forbids deleting it")
    if record.keep:
        why = "left Git, but is kept: it was marked there, or protected when its App was removed"
        return Verdict(PruneAction.KEEP, why)
    if stale_object.id.group_kind == NAMESPACE and stale_object.id.name in SYSTEM_NAMESPACES | rules.own_namespaces:
        return Verdict(PruneAction.KEEP, "left Git, but a system namespace or gitopsd's own is never deleted")
    return Verdict(PruneAction.DELETE) if rules.enabled else Verdict(PruneAction.KEEP, "left Git, but pruning is off")


def terminating(finalizers: Sequence[str]) -> str:
    """Describes an object that is being deleted, with the finalizers that hold it up."""
    return f"terminating; finalizers: {', '.join(finalizers)}" if finalizers else "terminating"


def is_too_many(count: int, total: int, guard: PruneGuard) -> bool:
    """Whether deleting `count` of an App's `total` objects needs approval."""
    return count > guard.always_allow and count * 100 > guard.max_percent * total


def needing_approval(
    deletable: Sequence[StaleObject], baseline: int, guard: PruneGuard, released: int = 0
) -> tuple[dict[ObjectId, str], bool]:
    """Returns why each object needs approval, for those that do, and whether their share of the App is too large.

    Approved objects count towards the share, gone or not: otherwise approving some would let the rest slip through.
    `baseline` and `released` are the inventory's.
    """
    guarded = [item for item in deletable if _marker(item) != "enabled"]
    unapproved = [item for item in guarded if not item.record.approved]
    count = len(guarded) + released
    total = max(baseline, count)
    too_many = bool(unapproved) and is_too_many(count, total, guard)
    held = {}
    for item in unapproved:
        if item.id.kind in guard.protected_kinds:
            held[item.id] = f"{item.id.kind} is a protected kind"
        elif _marker(item) == "confirm":
            held[item.id] = "its marker asks for confirmation"
        elif too_many:
            held[item.id] = f"{count} of the App's {total} objects would go, more than {guard.max_percent}%"
    return held, too_many


def _marker(stale_object: StaleObject) -> str:
    return stale_object.live.prune_marker if stale_object.live else ""


def former_users(records: Mapping[ObjectId, Record]) -> dict[ObjectId, list[ObjectId]]:
    """Returns, for each ConfigMap or Secret, the desired workloads whose older Pods may still read it."""
    users: dict[ObjectId, list[ObjectId]] = {}
    for workload, record in records.items():
        if record.stale:
            continue
        for reference in record.used_before:
            kind, _, name = reference.partition("/")
            users.setdefault(ObjectId("", kind, workload.namespace, name), []).append(workload)
    return users
