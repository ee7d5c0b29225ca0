"""Plans every object of a pass that is not proven unchanged."""

import time
from dataclasses import replace

from gitopsd.core.inventory.inventory import UNLABELLED
from gitopsd.core.inventory.records import live_digest_of
from gitopsd.core.masking import Mask
from gitopsd.core.objects import kinds
from gitopsd.core.objects.identity import CRD, NAMESPACE, ObjectId
from gitopsd.core.objects.resource import NAMESPACES, Resource
from gitopsd.core.plan.object_plan import ObjectPlan, Write, entry_for, failure
from gitopsd.core.render.desired import Desired, DesiredSet
from gitopsd.core.status import WRITES, Action
from gitopsd.reconcile import contests
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.triage import Triage
from gitopsd.reconcile.work import Work
from gitopsd.runtime.app_cache import Finding
from gitopsd.runtime.clusters.live_cache import UNKNOWN
from gitopsd.ssa.diff.context import DiffContext, DiffSubject
from gitopsd.ssa.diff.create import plan_in_new_namespace
from gitopsd.ssa.diff.object import diff_object

_STAND_IN_NAMESPACE = "default"


class Examiner:
    def __init__(self, work: Work, desired: DesiredSet, triage: Triage, claims: Claims) -> None:
        self._work, self._desired, self._triage, self._app_cache = work, desired, triage, work.app_cache
        if desired.secrets:
            work.client = replace(work.client, redact=Mask(secrets=desired.secrets).text)
        self.context = DiffContext(
            work.client.reader,
            work.app.spec,
            work.owner,
            work.services.digest,
            desired.secrets,
            claims.objection_to_adopting,
            claims.scaled_by_another_app,
            describes_creations=work.ask.dry,
            retakes=work.ask.manual,
        )
        self._redefined: set[tuple[str, str]] = set()
        self._validates = work.app.spec.on_error == "stop" or work.ask.dry

    def examine_all(self, stale: list[ObjectId], *, will_apply: bool) -> None:
        work = self._work
        self._validates = self._validates or not will_apply
        for object_id in stale:
            self._take_note(self._desired.objects[object_id])
        self._recall(stale, will_apply=will_apply)
        open_ids = [object_id for object_id in stale if object_id not in work.plans]
        work.each("Checking", self._examine, [found for found in open_ids if found.group_kind in (CRD, NAMESPACE)])
        self._note_definitions(stale)
        work.each("Checking", self._examine, [found for found in open_ids if found not in work.plans])
        for object_id in open_ids:
            if work.plans[object_id].failed and self._may_pass_later(work.plans[object_id]):
                work.plans[object_id] = self._assumed(self._desired.objects[object_id])

    def subject(self, desired: Desired, resource: Resource) -> DiffSubject:
        scaled = self._triage.is_scaled(desired.id, resource)
        return DiffSubject(
            desired, resource, self._work.txn.records[desired.id], scaled, self._work.policy_digest(scaled=scaled)
        )

    def _take_note(self, desired: Desired) -> None:
        self._work.policy_digests[desired.id] = self._work.policy_digest(
            scaled=self._triage.is_scaled(desired.id, desired.resource)
        )
        if (live := self._work.cluster.live.get(desired.api_version, desired.id)) is not UNKNOWN:
            self._work.live_digests[desired.id] = live_digest_of(live)

    def _recall(self, stale: list[ObjectId], *, will_apply: bool) -> None:
        """Takes over the earlier findings that asking again could not change."""
        work, now = self._work, time.monotonic()
        if work.ask.full or work.ask.manual:
            return
        standing = {found: finding.plan for found in stale if (finding := self._standing_finding(found))}
        stops = work.app.spec.on_error == "stop" and any(plan.fails_for_good for plan in standing.values())
        for object_id, plan in standing.items():
            # An object without our labels is not watched, so only drift passes may assume that it stayed as it was.
            is_known = work.ask.only_drift or self._work.live_digests[object_id] != UNLABELLED
            only_reports = not will_apply and is_known and _is_a_plain_report(plan)
            if plan.fails_for_good or ((stops or only_reports) and not plan.failed and plan.entry.action not in WRITES):
                work.plans[object_id] = plan
        for object_id in stale if will_apply and self._app_cache.contests else ():
            gone = self._work.live_digests.get(object_id) == UNLABELLED
            if paused := contests.paused(self._app_cache, self._desired.objects[object_id], now, gone=gone):
                work.plans[object_id] = paused[0]
                work.wake(paused[1])

    def _standing_finding(self, object_id: ObjectId) -> Finding | None:
        finding = self._app_cache.findings.get(object_id)
        if finding is None or finding.plan.desired.digest != self._desired.objects[object_id].digest:
            return None
        same = (finding.policy_digest, finding.live_digest) == (
            self._work.policy_digests[object_id],
            self._work.live_digests.get(object_id),
        )
        return finding if same else None

    def _note_definitions(self, stale: list[ObjectId]) -> None:
        work, spec = self._work, self._work.app.spec
        for object_id, plan in work.plans.items():
            if object_id.group_kind == NAMESPACE and plan.write is Write.CREATE:
                work.new_namespaces.add(object_id.name)
            if object_id.group_kind == CRD and plan.write is not None:
                defined = kinds.resources_defined_by(plan.desired.body())
                self._redefined |= {(resource.group, resource.kind) for resource in defined}
        in_git = ObjectId(*NAMESPACE, "", spec.namespace) in self._desired.objects
        asked_for = spec.create_namespace and (stale or self._desired.hooks) and not in_git
        if asked_for and work.client.reader.get(NAMESPACES, "", spec.namespace) is None:
            work.new_namespaces.add(spec.namespace)

    def _examine(self, object_id: ObjectId) -> None:
        self._work.plans[object_id] = self._plan(self._desired.objects[object_id])

    def _plan(self, desired: Desired) -> ObjectPlan:
        resource = desired.resource and self._triage.served(desired.api_version, desired.id.kind)
        if resource is None:
            if desired.markers.hands_off:
                return ObjectPlan(desired, entry_for(desired, Action.SKIPPED, "a marker in Git says to leave it alone"))
            if desired.resource is None or desired.id.group_kind in self._redefined:
                return self._assumed(desired)
            return failure(desired, f"the cluster does not serve the kind {desired.id.kind} in {desired.api_version}")
        subject = self.subject(desired, resource)
        if desired.id.namespace in self._work.new_namespaces and not desired.markers.hands_off:
            return plan_in_new_namespace(self.context, subject, _STAND_IN_NAMESPACE, validate=self._validates)
        # Without validation, a guess that proves wrong would reach the write; so guess only for what is new to us.
        absent = self._work.live_digests.get(desired.id) == UNLABELLED
        is_new = subject.record is not None and not subject.record.uid
        return diff_object(self.context, subject, probably_absent=absent, validate=self._validates or not is_new)

    def _assumed(self, desired: Desired) -> ObjectPlan:
        """Stands in until the object's turn comes."""
        exists = (
            bool(self._work.txn.records[desired.id].uid)
            or self._work.live_digests.get(desired.id, UNLABELLED) != UNLABELLED
        )
        entry = entry_for(
            desired, Action.CONFIGURED if exists else Action.CREATED, "judged once what it needs is written"
        )
        return ObjectPlan(desired, entry, Write.UPDATE if exists else Write.CREATE).awaiting_turn()

    def _comes_after_a_wait(self, desired: Desired) -> bool:
        """An earlier wave may bring what it needs, such as a webhook's backend."""
        earlier = (other for other in self._desired.objects.values() if (other.wave or 0) < (desired.wave or 0))
        return self._work.txn.stored.applied != self._work.deployment_and_policy_digest and any(earlier)

    def _may_pass_later(self, plan: ObjectPlan) -> bool:
        """Whether something that this pass writes in an earlier stage may be what the server is missing."""
        api_status, desired = plan.api_status, plan.desired
        if api_status is None:
            return False
        if desired.id.group_kind in self._redefined:
            return True
        if not api_status.is_invalid and self._comes_after_a_wait(desired):
            return True
        if api_status.is_invalid or api_status.lacks_namespace(desired.id.namespace):
            return False
        if desired.id.group == kinds.RBAC and isinstance(role := desired.body().get("roleRef"), dict):
            namespace = desired.id.namespace if role.get("kind") == "Role" else ""
            needed = self._work.plans.get(ObjectId(kinds.RBAC, str(role.get("kind")), namespace, str(role.get("name"))))
            return needed is not None and needed.write is not None
        words = set(api_status.message.replace('"', " ").replace("'", " ").replace("/", " ").split())
        earlier = (other for other in self._work.plans.values() if other.write and other.desired.stage < desired.stage)
        return any(other.desired.id.name in words - {desired.id.name, desired.id.namespace} for other in earlier)


def _is_a_plain_report(plan: ObjectPlan) -> bool:
    """A write that was put off for a failure or a fight says nothing once that is over."""
    was_put_off = plan.entry.action is Action.SKIPPED and plan.look_again
    return not was_put_off or (plan.entry.drifted and not plan.entry.contested)
