"""What gitopsd remembers of an App: the objects it may have made, and what it last verified about each."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from types import MappingProxyType
from typing import Any

from gitopsd.core.fields.ownership.legacy import NO_LEGACY, Legacy
from gitopsd.core.fields.ownership.sharing import SharedMemory
from gitopsd.core.inventory.history import Pin, Revision, Suspension
from gitopsd.core.inventory.strip_log import Strip
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.render.inputs import InputDigests
from gitopsd.core.spec.access import OWN, Access
from gitopsd.core.status import ForeignField

UNLABELLED = "-"
"""Stands for the fingerprint of an object that is absent, or lacks our labels."""
WHATEVER = "*"
"""Stands for any fingerprint, where Git says to leave the object alone."""
RELEASED = "-"
"""Stands for the shard of an App that any shard may take."""
CHALLENGED = "?"
"""Follows the name of a shard that seemed dead to another, which may be about to take the App."""

_EMPTY: Mapping[str, Any] = MappingProxyType({})


def _empty() -> Mapping[str, Any]:
    return _EMPTY


@dataclass(frozen=True, slots=True)
class Record:
    api_version: str
    uid: str = ""
    """Empty until we have seen the object exist as ours."""
    expected_until: int = 0
    """Until then, some process may still be about to create the object."""

    manifest: str = ""
    """The digest of the manifest last verified."""
    policy_digest: str = ""
    """The digest of everything else that decided the result: the policy, an autoscaler, our version."""
    live_digest: str = ""
    """The live object's fingerprint when it was verified. Empty: look again."""
    skipped: str = ""
    reported: tuple[ForeignField, ...] = ()
    """Without their values."""
    shared: Mapping[str, SharedMemory] = field(default_factory=_empty)
    sensitive: bool = False
    scaled_by_build: bool = False
    keep: bool = False
    """Git forbade its deletion with a marker that never reached the live object."""
    uses: frozenset[str] = frozenset()
    """The ConfigMaps and Secrets that a workload's template reads."""
    used_before: frozenset[str] = frozenset()
    """Those that only its older pods may still read."""
    settled: Mapping[str, str] = field(default_factory=_empty)
    """By the digest of a random field's path, the digest of what that field follows from."""
    hook: str = ""
    """For a run of a hook: that hook, as its manifest identifies it."""
    renewing: bool = False
    """New random values were about to be written, and may have reached only some objects."""
    legacy: Legacy = NO_LEGACY

    left_at: float = 0
    """When we first saw a commit without it. 0 while it is desired."""
    left_after: str = ""
    """The last commit that we saw it in."""
    held: bool = False
    approved: bool = False
    stray: bool = False
    """Found by its labels after the inventory was lost. Reported, never deleted."""

    extra: Mapping[str, Any] = field(default_factory=_empty)
    """Fields written by a later version, kept as they are."""

    @property
    def stale(self) -> bool:
        return self.left_at > 0


@dataclass(frozen=True)
class Inventory:
    app: Key
    records: Mapping[ObjectId, Record] = field(default_factory=_empty)  # type: ignore[arg-type]
    cluster: str = ""
    installation: str = ""
    revision: str = ""
    """The commit at which the App's inputs last changed and were applied."""
    render_key: str = ""
    """Names the build that the records which have not departed stand for. Empty while one is being applied."""
    input_digests: InputDigests = field(default_factory=_empty)  # type: ignore[arg-type]
    """What else that build consulted."""
    applied: str = ""
    """The digest of the last build and spec that were applied whole."""
    baseline: int = 0
    """How many objects the App had before the deletions that are now pending."""
    released: int = 0
    """How many of them were held and have gone since. They still count against those that are pending."""
    notes: tuple[str, ...] = ()
    removal: str = ""
    """For an App that was removed with deletionPolicy Delete: `held` for approval, or `deleting`."""
    access: Access = OWN
    """Its objects are deleted with these rights once its spec is gone."""
    target_cluster: str = ""
    """The cluster that the records are about. Empty for the home cluster."""
    shard: str = ""
    """The shard whose daemon may write for the App."""
    needs: tuple[Key, ...] = ()
    """The Apps that such an App depended on. Their objects go after its own."""
    history: tuple[Revision, ...] = ()
    """Newest first."""
    pin: Pin | None = None
    suspension: Suspension | None = None
    strips: tuple[Strip, ...] = ()
    """Newest first."""
    extra: Mapping[str, Any] = field(default_factory=_empty)

    @property
    def holder(self) -> str:
        return self.shard.removesuffix(CHALLENGED)


def rebase(base: Inventory, mine: Inventory, theirs: Inventory) -> Inventory:
    """Replays our changes on top of another process's. An entry goes only if they left it as we had read it."""
    records = dict(theirs.records)
    for object_id in base.records.keys() | mine.records.keys():
        before, after, current = (inventory.records.get(object_id) for inventory in (base, mine, theirs))
        if after is None:
            if current == before:
                del records[object_id]
        elif after != before or current is None:
            records[object_id] = after if current in (None, before) else _reconciled(before, after, current)
    changed = {
        item.name: getattr(mine, item.name)
        for item in fields(Inventory)
        if item.name != "records" and getattr(mine, item.name) != getattr(base, item.name)
    }
    same_objects = _desired_ids(records) == _desired_ids(mine.records) and theirs.render_key in (
        base.render_key,
        mine.render_key,
    )
    merged = replace(theirs, records=records, **changed)
    return merged if same_objects else replace(merged, render_key="")


def _reconciled(before: Record | None, mine: Record, theirs: Record | None) -> Record:
    assert theirs is not None
    approved_meanwhile = theirs.approved and not (before and before.approved) and mine.stale
    return replace(
        mine,
        uid=mine.uid or theirs.uid,
        expected_until=max(mine.expected_until, theirs.expected_until),
        approved=mine.approved or approved_meanwhile,
        sensitive=mine.sensitive or theirs.sensitive,
        shared={**theirs.shared, **mine.shared},
        used_before=mine.used_before | theirs.used_before,
    )


def _desired_ids(records: Mapping[ObjectId, Record]) -> set[ObjectId]:
    return {object_id for object_id, record in records.items() if not record.stale}
