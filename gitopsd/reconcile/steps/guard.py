"""Holds the writes that would lose data, as the prune guard holds deletions.

These are a CRD that gives up what its resources use, a generated secret that would be replaced unasked, and the
recreation of an object that owns volumes.
"""

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, replace

from gitopsd.core import destruction
from gitopsd.core.fields.markers import markers_of
from gitopsd.core.health.status import Health
from gitopsd.core.inventory import approvals
from gitopsd.core.inventory.inventory import Inventory, Record
from gitopsd.core.inventory.prune import ROLLBACK_LEAVES_CRDS, objection_to_cascading
from gitopsd.core.objects.identity import CRD, Json, ObjectId, id_of, owner_of
from gitopsd.core.objects.kinds import resources_defined_by
from gitopsd.core.objects.narrowing import narrowings
from gitopsd.core.objects.resource import CRDS
from gitopsd.core.plan.object_plan import ObjectPlan, Write, skipped
from gitopsd.core.release.request import Request
from gitopsd.core.render.desired import Desired
from gitopsd.core.spec.app import PruneGuard
from gitopsd.core.status import Impact, WaysOut
from gitopsd.core.text import shorten
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.destination import Destination
from gitopsd.ssa import contents

_DECLINED = "its change was declined, so it is left as it is until its manifest changes"


@dataclass(frozen=True)
class WriteGuard:
    destination: Destination
    rules: PruneGuard
    request: Request
    ways_out: WaysOut
    stored: Inventory
    records: MutableMapping[ObjectId, Record]
    desired: Mapping[ObjectId, Desired]
    is_rollback: bool

    def check(self, plan: ObjectPlan) -> ObjectPlan:
        """Returns the plan with its impact, and without its write if that may not be made. Updates the record."""
        desired, record = plan.desired, self.records[plan.desired.id]
        if plan.write is None:
            if not (plan.failed or plan.diff_again):
                self.records[desired.id] = approvals.without_hold(record)
            return plan
        if self.is_rollback and desired.id.group_kind == CRD and plan.write is Write.UPDATE:
            # It is not verified, so that it is judged again once Git itself has this manifest.
            return replace(skipped(desired, ROLLBACK_LEAVES_CRDS, plan.live), diff_again=True)
        manifest = approvals.name_of_manifest(desired)
        is_harmless_creation = plan.write is Write.CREATE and not (desired.renewal and desired.renewal.needs_approval)
        if record.declined and manifest in record.named and not is_harmless_creation:
            return skipped(desired, _DECLINED, plan.live)

        impact, why = self._impact_of(plan)
        if impact is not None:
            plan = replace(plan, entry=replace(plan.entry, impact=impact))
        if not why:
            self.records[desired.id] = approvals.without_hold(record)
            return plan
        lost = approvals.names_in(impact) | {manifest}
        if approvals.is_approved(record, lost):
            return plan
        was_shown = approvals.was_shown(self.stored, desired.id, lost)
        if self.request.approve_prune and was_shown:
            self.records[desired.id] = replace(record, approved=True, named=lost)
            return plan
        self.records[desired.id] = approvals.held(record, lost)
        if self.request.decline_prune and was_shown:
            self.records[desired.id] = replace(self.records[desired.id], declined=True)
            return skipped(desired, _DECLINED, plan.live)
        entry = replace(plan.entry, health=Health.NOT_FOUND) if plan.write is Write.CREATE else plan.entry
        return ObjectPlan(desired, destruction.held(entry, why, self.ways_out), live=plan.live, diff_again=True)

    def _impact_of(self, plan: ObjectPlan) -> tuple[Impact | None, str]:
        """Also returns why the write needs approval, if it does."""
        desired = plan.desired
        if plan.write is Write.RECREATE and plan.live is not None and contents.may_own_volumes(desired.id):
            client = self.destination.client
            owned = contents.volumes_by_owner(client.reader, client.discovery, desired.id.namespace)
            if volumes := owned.get(plan.live.uid):
                cascade = Impact(objects=tuple(volumes))
                why = (
                    ""
                    if desired.markers.prune == "enabled"
                    else objection_to_cascading(desired.id, cascade, self.rules)
                )
                return cascade, why
        if (renewal := desired.renewal) is not None:
            why = "nobody has asked for a new generated value" if renewal.needs_approval else ""
            return Impact(renewal.fields) if renewal.fields else None, why
        if desired.id.group_kind != CRD or plan.write is Write.CREATE or (impact := self._narrowed(plan)) is None:
            return None, ""
        is_protected = desired.id.kind in self.rules.protected_kinds or desired.markers.prune == "confirm"
        needs_approval = is_protected and desired.markers.prune != "enabled"
        return impact, "a CRD that is in use is protected" if needs_approval else ""

    def _narrowed(self, plan: ObjectPlan) -> Impact | None:
        """Lists the CRD's resources, but only if the new schema keeps less than the live one."""
        reader = self.destination.client.reader
        if (live := reader.get(CRDS, "", plan.desired.id.name)) is None:
            return None
        served = {resource.api_version.rpartition("/")[2]: resource for resource in resources_defined_by(live)}
        found = narrowings(live, plan.body or plan.desired.body())
        fields, users = set[str](), set[ObjectId]()
        try:
            for narrowing in found:
                for resource in reader.items(served[narrowing.version]):
                    if lost := narrowing.lost_by(resource, self._manifest_of(resource)):
                        fields |= lost
                        users.add(id_of(resource))
        except ApiError as error:
            return Impact(tuple(narrowing.title for narrowing in found), unknown=shorten(error.message))
        return Impact(tuple(sorted(fields)), tuple(sorted(users))) if users else None

    def _manifest_of(self, resource: Json) -> Json | None:
        """What this revision applies to the resource. There is none for one that has left Git, held or kept."""
        desired = self.desired.get(id_of(resource))
        if desired is None or not self.destination.owner.owns(owner_of(resource)):
            return None
        markers = desired.markers | markers_of(resource)
        return None if markers.hands_off or markers.create_only else desired.body()
