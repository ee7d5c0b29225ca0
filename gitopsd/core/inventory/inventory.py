"""What gitopsd remembers of an App: the objects it may have made, and what it last verified about each."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

from gitopsd.core.fields.ownership.legacy import NO_LEGACY, Legacy
from gitopsd.core.fields.ownership.sharing import ItemOrigins
from gitopsd.core.health.outcome import Outcome
from gitopsd.core.inventory.history import Pin, Revision, Suspension
from gitopsd.core.inventory.strip_log import Strip
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.render.inputs import InputDigests
from gitopsd.core.spec.access import OWN, Access
from gitopsd.core.status import ForeignField

UNLABELLED = "-"
"""Stands for the live digest of an object that is absent, or lacks our labels."""
ANY_DIGEST = "*"
"""Stands for any live digest, where Git says to leave the object alone."""
RELEASED = "-"
"""Stands for the shard of an App that any shard may take."""
CHALLENGED = "?"
"""Is appended to the name of a shard that seemed dead to another, which may be about to take the App."""

_EMPTY: Mapping[str, Any] = MappingProxyType({})


def _empty() -> Mapping[str, Any]:
    return _EMPTY


@dataclass(frozen=True, slots=True)
class Record:
    """What the inventory holds about one object.

    An object is *verified* once a diff has found nothing to write, or the write has succeeded. While its three digests
    (`manifest`, `policy_digest` and `live_digest`) stay the same, it need not be diffed again.
    """

    api_version: str
    uid: str = ""
    """Empty until we have seen that the object exists and is ours."""
    expected_until: int = 0
    """The time until which some process may still be about to create the object."""

    manifest: str = ""
    """The digest of the manifest that was last verified."""
    policy_digest: str = ""
    """The digest of everything else that decided the result: the policy, an autoscaler, our version."""
    live_digest: str = ""
    """The digest of the live object when it was verified. If it is empty, the object must be diffed again."""
    skipped: str = ""
    """Why the object was left alone, if it was."""
    reported: tuple[ForeignField, ...] = ()
    """The undeclared fields that were reported, without their values."""
    shared: Mapping[str, ItemOrigins] = field(default_factory=_empty)
    """What is remembered of each shared list, under the digest of its path."""
    sensitive: bool = False
    """Whether the live object may hold secret values from a build."""
    scaled_by_build: bool = False
    """Whether an autoscaler in the App's own build targets the object."""
    keep: bool = False
    """Whether its deletion is forbidden although the live object has no marker that says so."""
    outlives: bool = False
    """Whether it is left running unmanaged once it is stale, since Helm would not delete it."""
    inherited: bool = False
    """Whether it lacks our labels, and was found in the record of a Helm release that the App took over."""
    uses: frozenset[str] = frozenset()
    """The ConfigMaps and Secrets that a workload's template reads."""
    used_before: frozenset[str] = frozenset()
    """Those that only its older Pods may still read."""
    settled: Mapping[str, str] = field(default_factory=_empty)
    """For each random field, under the digest of its path, the digest of the inputs that the field depends on.

    Likewise for each random value with fixed text in its word, under a digest that also covers the value.
    """
    generated: frozenset[str] = frozenset()
    """Digests of the random values that it was last given."""
    retired: frozenset[str] = frozenset()
    """Digests of the random values that were about to be replaced. They are never used again."""
    shape: str = ""
    """For a Job with random values, the digest of its manifest without them."""
    hook: str = ""
    """For the object of a hook's run, the hook as its manifest identifies it."""
    renewing: bool = False
    """Whether new random values were about to be written, and may have reached only some objects."""
    legacy: Legacy = NO_LEGACY
    outcome: Outcome | None = None
    """For a Job, or a Pod that is meant to end, the last that was seen of its run."""

    left_at: float = 0
    """When we first saw a commit without the object. It is 0 while the object is desired."""
    left_after: str = ""
    """The last commit in which we saw the object."""
    held: bool = False
    """Whether its deletion needs approval or, for an object that Git has, its next write."""
    approved: bool = False
    declined: bool = False
    """Whether a person has ended the hold by leaving the object as it is."""
    named: frozenset[str] = frozenset()
    """Digests of all that the hold says would be lost. An approval covers nothing else."""
    provisional: bool = False
    """Whether it was created by a rollout that did not finish, and none has since."""
    rotate: bool = False
    """Whether a person has asked for new random values, which have yet to be written."""
    stray: bool = False
    """Whether it was only found by its labels, after the inventory was lost. It is reported, and never deleted."""

    extra: Mapping[str, Any] = field(default_factory=_empty)
    """The fields that a later version has written, which are kept as they are."""

    @property
    def stale(self) -> bool:
        """Whether the object has left Git."""
        return self.left_at > 0

    @property
    def ending(self) -> Outcome | None:
        """How the object with this UID has ended, if it has."""
        return self.outcome if self.outcome and self.outcome.uid == self.uid and self.outcome.has_ended else None

    @property
    def awaits_approval(self) -> bool:
        return self.held and not (self.approved or self.declined)


@dataclass(frozen=True)
class Inventory:
    """Everything that is stored about one App."""

    app: Key
    records: Mapping[ObjectId, Record] = field(default_factory=_empty)  # type: ignore[arg-type]
    cluster: str = ""
    installation: str = ""
    key_id: str = ""
    """Identifies the key that its digests were made with."""
    doubt: str = ""
    """Why the App may have objects that the records lack, until the cluster has been searched for them."""
    moved: bool = False
    """Whether it comes from another cluster, and this one may have nothing of the App yet."""
    revision: str = ""
    """The commit at which the App's inputs last changed and were applied."""
    render_key: str = ""
    """Identifies the build that the records stand for, apart from stale ones.

    It is empty while one is being applied.
    """
    input_digests: InputDigests = field(default_factory=_empty)  # type: ignore[arg-type]
    """The other inputs of that build."""
    applied: str = ""
    """The digest of the last build and spec that were applied whole."""
    baseline: int = 0
    """How many objects the App had before the deletions that are now pending."""
    released: int = 0
    """How many of those were held and have gone since. They still count against the deletions that are pending."""
    notes: tuple[str, ...] = ()
    removal: str = ""
    """For an App that was removed with deletionPolicy Delete: `held` for approval, or `deleting`."""
    protected_kinds: tuple[str, ...] = ()
    """For such an App, the kinds that its guard protected. An object that owns one is held."""
    access: Access = OWN
    """The rights with which the App's objects are deleted once its spec is gone."""
    target_cluster: str = ""
    """The cluster that the records are about. It is empty for the cluster that holds the inventory."""
    shard: str = ""
    """The shard whose daemon may write for the App."""
    needs: tuple[Key, ...] = ()
    """The Apps that a removed App depended on. Their objects are deleted after its own."""
    history: tuple[Revision, ...] = ()
    """The App's revisions, newest first."""
    pin: Pin | None = None
    suspension: Suspension | None = None
    strips: tuple[Strip, ...] = ()
    """The fields that were stripped, newest first."""
    secret_digests: tuple[str, ...] = ()
    """Digests of the App's secret values and then of its former ones, by which those are still masked."""
    extra: Mapping[str, Any] = field(default_factory=_empty)

    @cached_property
    def has_holds(self) -> bool:
        """Whether any hold is stored that was not declined. It is asked for each object that is held."""
        return any(record.held and not record.declined for record in self.records.values())

    @property
    def holder(self) -> str:
        """The shard that has the App, whether or not another has challenged it."""
        return self.shard.removesuffix(CHALLENGED)


def rebase(base: Inventory, mine: Inventory, theirs: Inventory) -> Inventory:
    """Replays our changes since `base` on top of another process's, after a conflict in saving.

    A record that we removed goes only if they left it as we had read it. If the two disagree about the build or its
    objects, the render key is cleared, so that the App is built again.
    """
    records = dict(theirs.records)
    for object_id in base.records.keys() | mine.records.keys():
        before, after, current = (inventory.records.get(object_id) for inventory in (base, mine, theirs))
        if after is None:
            if current == before:
                del records[object_id]
        elif after != before or current is None:
            records[object_id] = after if current is None or current == before else _merged(before, after, current)
    changed = {
        item.name: getattr(mine, item.name)
        for item in fields(Inventory)
        if item.name != "records" and getattr(mine, item.name) != getattr(base, item.name)
    }
    same_build = theirs.render_key in (base.render_key, mine.render_key)
    same_objects = _desired_ids(records) == _desired_ids(mine.records)
    merged = replace(theirs, records=records, **changed)
    return merged if same_build and same_objects else replace(merged, render_key="")


def _merged(before: Record | None, mine: Record, theirs: Record) -> Record:
    """Merges a record that both processes changed. Ours wins, except for what it would be unsafe to forget."""
    before = before or Record("")
    is_same_hold = mine.held and (mine.stale, mine.named) == (before.stale, before.named)
    approved_meanwhile = is_same_hold and theirs.approved and not before.approved
    declined_meanwhile = is_same_hold and theirs.declined and not before.declined
    return replace(
        mine,
        uid=mine.uid or theirs.uid,
        outcome=theirs.ending if theirs.ending and theirs.uid == mine.uid and not mine.ending else mine.outcome,
        expected_until=max(mine.expected_until, theirs.expected_until),
        approved=(mine.approved or approved_meanwhile) and not declined_meanwhile,
        declined=mine.declined or declined_meanwhile,
        named=theirs.named if approved_meanwhile else mine.named,
        rotate=mine.rotate or (theirs.rotate and not before.rotate),
        sensitive=mine.sensitive or theirs.sensitive,
        shared={**theirs.shared, **mine.shared},
        used_before=mine.used_before | theirs.used_before,
    )


def _desired_ids(records: Mapping[ObjectId, Record]) -> set[ObjectId]:
    return {object_id for object_id, record in records.items() if not record.stale}
