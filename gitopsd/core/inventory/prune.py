"""What becomes of the objects that left Git."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from gitopsd.core.health.status import Health
from gitopsd.core.inventory.inventory import Inventory, Record
from gitopsd.core.objects.identity import CRD, NAMESPACE, ObjectId, Owner
from gitopsd.core.plan.live_object import Sighting
from gitopsd.core.spec.app import PruneGuard


def awaiting_approval(inventory: Inventory) -> list[ObjectId]:
    return sorted(found for found, record in inventory.records.items() if record.held and not record.approved)


def approval_digest(inventory: Inventory, held: Iterable[ObjectId]) -> str:
    """An object that was made anew under the same name is another one."""
    named = [(*found, inventory.records[found].uid) for found in sorted(held)]
    return hashlib.sha256(ascii((*inventory.app, inventory.target, named)).encode()).hexdigest()[:32]


def goes_along_with(held: ObjectId) -> str:
    if held.group_kind == NAMESPACE:
        return "everything in the namespace, also what no App manages"
    if held.group_kind == CRD:
        return f"all {held.name.partition('.')[0]} in the cluster, also those that no App manages"
    return ""


SYSTEM_NAMESPACES = frozenset({"default", "kube-system", "kube-public", "kube-node-lease"})


class Fate(Enum):
    DELETE = "delete"
    HOLD = "hold"
    """Until someone approves."""
    WAIT = "wait"
    """For something that will pass; look again."""
    KEEP = "keep"
    FORGET = "forget"
    """It is gone or no longer ours, so its entry goes."""


class Verdict(NamedTuple):
    fate: Fate
    why: str = ""


@dataclass(frozen=True)
class Departure:
    id: ObjectId
    record: Record
    seen: Sighting | None
    """None: confirmed absent."""


@dataclass(frozen=True)
class Rules:
    owner: Owner
    enabled: bool
    guard: PruneGuard
    own_namespaces: frozenset[str]
    now: int


def judge(departure: Departure, rules: Rules) -> Verdict:
    """By the object alone. Other Apps' claims, rollouts and the guard have their say on a DELETE afterwards."""
    record, seen = departure.record, departure.seen
    if seen is None:
        # Another process may have recorded it and be about to create it.
        return Verdict(Fate.KEEP if record.expected_until > rules.now else Fate.FORGET)
    if not rules.owner.owns(seen.owner):
        if seen.owner is not None:
            return Verdict(Fate.FORGET, f"now belongs to the App {seen.owner.app}")
        return Verdict(Fate.FORGET, "no longer carries our labels, so it is left alone" if record.uid else "")
    if seen.uid != record.uid and (not seen.applied_by_us or seen.controller):
        return Verdict(Fate.FORGET, "was made anew by someone else, so it is left alone")
    if seen.health is Health.TERMINATING:
        return Verdict(Fate.KEEP, terminating(seen.finalizers))
    if record.stray:
        return Verdict(
            Fate.KEEP, "carries this App's labels but is in neither Git nor the inventory; delete it by hand"
        )
    if seen.prune_marker == "disabled":
        return Verdict(Fate.KEEP, "left Git, but a marker forbids deleting it")
    if record.keep:
        return Verdict(Fate.KEEP, "left Git, but is kept: it was marked there, or protected when its App was removed")
    if departure.id.group_kind == NAMESPACE and departure.id.name in SYSTEM_NAMESPACES | rules.own_namespaces:
        return Verdict(Fate.KEEP, "left Git, but a system namespace or gitopsd's own is never deleted")
    return Verdict(Fate.DELETE) if rules.enabled else Verdict(Fate.KEEP, "left Git, but pruning is off")


def terminating(finalizers: Sequence[str]) -> str:
    return f"terminating; finalizers: {', '.join(finalizers)}" if finalizers else "terminating"


def is_too_many(count: int, total: int, guard: PruneGuard) -> bool:
    return count > guard.always_allow and count * 100 > guard.max_percent * total


def holds(
    deletable: Sequence[Departure], baseline: int, guard: PruneGuard, released: int = 0
) -> tuple[dict[ObjectId, str], bool]:
    """Why each of these needs approval, for those that do; and whether their share of the App is too large.

    Approved objects count towards the share, gone or not: otherwise approving some would let the rest slip through.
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


def _marker(departure: Departure) -> str:
    return departure.seen.prune_marker if departure.seen else ""


def former_users(records: Mapping[ObjectId, Record]) -> dict[ObjectId, list[ObjectId]]:
    """For each ConfigMap or Secret, the desired workloads whose older pods may still read it."""
    users: dict[ObjectId, list[ObjectId]] = {}
    for workload, record in records.items():
        for reference in () if record.departed else record.used_before:
            kind, _, name = reference.partition("/")
            users.setdefault(ObjectId("", kind, workload.namespace, name), []).append(workload)
    return users
