"""Decides what becomes of stale objects: those that the inventory has, and Git does not.

`judge` looks at each object alone, and `needing_approval` applies the prune guard to those that may be deleted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from gitopsd.core.health.status import Health
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.objects.identity import APP_KINDS, CRD, NAMESPACE, ObjectId, Owner
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.spec.app import PruneGuard
from gitopsd.core.status import Impact


def goes_along_with(held: ObjectId) -> str:
    """Describes what else Kubernetes deletes with this object, for whoever is asked to approve."""
    if held.group_kind == NAMESPACE:
        return "everything in the namespace, also what no App manages"
    if held.group_kind == CRD:
        return f"all {held.name.partition('.')[0]} in the cluster, also those that no App manages"
    return ""


ROLLBACK_LEAVES_CRDS = "a rollback leaves CRDs as they are"
SYSTEM_NAMESPACES = frozenset({"default", "kube-system", "kube-public", "kube-node-lease"})


class PruneAction(Enum):
    DELETE = "delete"
    HOLD = "hold"
    """The deletion waits until someone approves it."""
    WAIT = "wait"
    """Another App wants the object, or may. Once that is settled, it is judged again."""
    DEFER = "defer"
    """The deletion is decided, and waits for a rollout."""
    KEEP = "keep"
    """The object is not deleted, and its record stays."""
    RELEASE = "release"
    """The deletion was declined, or Helm would not make it. The object loses our labels, and its record goes."""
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
    impact: Impact = field(default_factory=Impact)
    """What would go with it. That is looked up only for an object that may be deleted."""
    has_finalized_resources: bool = False
    """It is a CRD, and a resource that would go with it has a finalizer."""

    @property
    def weight(self) -> int:
        """What it adds to the guard's count. An App that takes its objects along counts for all of them."""
        return self.taken_along + (0 if self.record.provisional else 1)

    @property
    def taken_along(self) -> int:
        return len(self.impact.objects) if self.id.group_kind in APP_KINDS else 0


@dataclass(frozen=True)
class PruneRules:
    """What `judge` needs to know of the App."""

    owner: Owner
    enabled: bool
    guard: PruneGuard
    own_namespaces: frozenset[str]
    """Further namespaces that are never deleted: the state namespace, and the one that `createNamespace` makes."""
    now: int
    timeout: float = 300
    """How long a deletion is waited for."""
    is_rollback: bool = False
    lets_go: bool = False
    """What may not be pruned is forgotten, as by Flux. Turning pruning on again then deletes none of it."""
    propagation: str = "background"
    """What becomes of the objects that a deleted one owns."""


def judge(stale_object: StaleObject, rules: PruneRules) -> Verdict:
    """Decides by the object alone. Other Apps' claims, rollouts and the guard can still overrule a DELETE."""
    record, live = stale_object.record, stale_object.live
    if live is None:
        # Another process may have recorded it and be about to create it.
        return Verdict(PruneAction.KEEP if record.expected_until > rules.now else PruneAction.FORGET)
    is_inherited = record.inherited and live.owner is None and live.uid == record.uid
    if not (is_inherited or rules.owner.owns(live.owner)):
        if live.owner is not None:
            return Verdict(PruneAction.FORGET, f"now belongs to the App {live.owner.app}")
        return Verdict(PruneAction.FORGET, "no longer carries our labels, so it is left alone" if record.uid else "")
    if live.uid != record.uid and (not live.applied_by_us or live.controller):
        return Verdict(PruneAction.FORGET, "was made anew by someone else, so it is left alone")
    if record.declined:
        return Verdict(PruneAction.RELEASE, "its deletion was declined, so it is left running unmanaged")
    if live.health is Health.TERMINATING:
        return Verdict(PruneAction.KEEP, terminating(live.finalizers))
    if record.outlives and not record.approved:
        return Verdict(PruneAction.RELEASE, "Helm would not delete it, so it is left running unmanaged")
    if rules.lets_go and not record.stray and (live.prune_marker == "disabled" or not rules.enabled):
        return Verdict(PruneAction.RELEASE, "left Git, and may not be pruned, so it is left running unmanaged")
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
    if rules.is_rollback and stale_object.id.group_kind == CRD:
        return Verdict(PruneAction.KEEP, ROLLBACK_LEAVES_CRDS)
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
    count = sum(item.weight for item in guarded) + released
    total = max(baseline + sum(item.taken_along for item in guarded), count)
    too_many = any(item.weight for item in unapproved) and is_too_many(count, total, guard)
    held = {}
    for item in unapproved:
        if item.id.kind in guard.protected_kinds:
            held[item.id] = f"{item.id.kind} is a protected kind"
        elif _marker(item) == "confirm":
            held[item.id] = "its marker asks for confirmation"
        elif why := objection_to_cascading(item.id, item.impact, guard):
            held[item.id] = why
        elif too_many and item.weight:
            held[item.id] = f"{count} of the App's {total} objects would go, more than {guard.max_percent}%"
    return held, too_many


def objection_to_cascading(object_id: ObjectId, impact: Impact, guard: PruneGuard) -> str:
    """Says why what goes with the object needs approval. For a Namespace or a CRD, its own kind decides that."""
    if object_id.group_kind in (NAMESPACE, CRD):
        return ""
    if impact.unknown:
        return "it is unknown what would go with it"
    protected = (found.kind for found in impact.objects if found.kind in guard.protected_kinds)
    return next((f"it owns a {kind}, which is a protected kind" for kind in protected), "")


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
