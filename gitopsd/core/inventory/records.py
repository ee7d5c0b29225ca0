"""How an object's record changes in a reconcile.

It is `wanted` when Git has the object, `intended` before a write, and `verified` afterwards.
"""

from dataclasses import replace

from gitopsd.core.fields.ownership.legacy import NO_LEGACY
from gitopsd.core.fields.ownership.sharing import ItemOrigins
from gitopsd.core.inventory.approvals import without_hold
from gitopsd.core.inventory.inventory import ANY_DIGEST, UNLABELLED, Record
from gitopsd.core.objects.digest import LiveDigest
from gitopsd.core.objects.identity import Owner
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.plan.object_plan import ObjectPlan, Write
from gitopsd.core.render.desired import Desired
from gitopsd.core.status import Action

_NEW = Record("")


def live_digest_of(live: LiveObject | None) -> LiveDigest:
    """Returns what `Record.live_digest` stores for this live object."""
    return LiveDigest(UNLABELLED if live is None or live.owner is None else live.live_digest)


def is_proven(record: Record, policy_digest: str, live: LiveObject | None) -> bool:
    """Whether the last verification still stands, given that the manifest is the same."""
    return record.policy_digest == policy_digest and record.live_digest in (ANY_DIGEST, live_digest_of(live))


def wanted(record: Record | None, desired: Desired, *, scaled_by_build: bool) -> Record:
    """Returns the record of an object that Git has. One that comes back to Git loses its hold and its approval."""
    if record is None or record.hook:
        return Record(desired.api_version, scaled_by_build=scaled_by_build, outlives=desired.outlives)
    if record.outlives != desired.outlives or record.inherited:
        record = replace(record, outlives=desired.outlives, inherited=False)
    if record.rotate and not desired.is_random:
        record = replace(record, rotate=False)
    if record.manifest == desired.digest and (desired.shape or (desired.generated and not record.generated)):
        # It will not be verified again. Either it is a Job, which keeps a value that is renewed elsewhere, or an
        # earlier version verified it.
        record = replace(record, generated=desired.generated, shape=desired.shape)
    if not record.stale and record.scaled_by_build == scaled_by_build:
        return record
    returned = replace(without_hold(record), left_at=0, left_after="", stray=False)
    return replace(returned, scaled_by_build=scaled_by_build)


def intended(record: Record, plan: ObjectPlan, deadline: int) -> Record:
    """Returns what must be stored before the write, in case nothing is stored after it. Often that is no change."""
    if record.uses != plan.desired.uses:
        # Until the write is known to have landed, the template may be either.
        record = replace(_using(record, plan), uses=record.uses | plan.desired.uses)
    shared = {path: record.shared.get(path, ItemOrigins()).expecting(new) for path, new in (plan.shared or {}).items()}
    if shared:
        record = replace(record, shared={**record.shared, **shared})
    if plan.desired.renews and record.manifest != plan.desired.digest:
        record = replace(record, renewing=True)
    if (renewal := plan.desired.renewal) is not None:
        rotate, retired = record.rotate or renewal.is_asked, record.retired | renewal.retires
        record = replace(record, renewing=True, rotate=rotate, retired=retired)
    if plan.desired.sensitive and not record.sensitive:
        record = replace(record, sensitive=True)
    return replace(record, expected_until=deadline) if not record.uid and plan.write is Write.CREATE else record


def _using(record: Record, plan: ObjectPlan) -> Record:
    """Records what the workload's new template reads, and moves the rest to `used_before`."""
    if record.uses == plan.desired.uses:
        return record
    still_rolling = record.used_before if plan.live is not None and not plan.live.rolled_over else frozenset()
    return replace(record, uses=plan.desired.uses, used_before=(still_rolling | record.uses) - plan.desired.uses)


def verified(record: Record, plan: ObjectPlan, policy_digest: str, owner: Owner) -> Record:
    """Returns the record once `plan` has no write left to do. `plan.live` is the object as it is then.

    A plan that failed or was called off verifies nothing, and clears the live digest so that the object is diffed
    again.
    """
    desired, live, entry = plan.desired, plan.live, plan.entry
    uid = live.uid if live is not None and owner.owns(live.owner) and live.applied_by_us else record.uid
    if plan.failed or (plan.diff_again and entry.action in (Action.SKIPPED, Action.HELD)):
        if entry.contested and plan.legacy is not None:
            record = replace(record, legacy=plan.legacy)
        return replace(record, uid=uid, live_digest="") if record.live_digest or uid != record.uid else record
    skipped = entry.action is Action.SKIPPED
    live_digest = ANY_DIGEST if desired.markers.hands_off else live_digest_of(live)
    return replace(
        record if skipped else without_hold(_using(record, plan)),
        api_version=desired.api_version,
        uid=uid,
        expected_until=0,
        manifest=desired.digest,
        policy_digest=policy_digest,
        live_digest="" if plan.diff_again else live_digest,
        skipped=entry.message if skipped else "",
        reported=tuple(replace(found, value=None) for found in entry.reported),
        shared=record.shared if skipped else plan.shared or {},
        sensitive=desired.sensitive or (skipped and record.sensitive),
        settled=record.settled if skipped and desired.renewal else desired.settled or _NEW.settled,
        generated=record.generated if skipped else desired.generated,
        retired=record.retired if skipped else _NEW.retired,
        shape=record.shape if skipped else desired.shape,
        renewing=False,
        rotate=record.rotate and not (desired.renewal and desired.renewal.is_asked),
        legacy=record.legacy if plan.legacy is None else plan.legacy or NO_LEGACY,
        keep=skipped and desired.markers.prune == "disabled",
    )
