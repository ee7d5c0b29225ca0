"""Applies the objects of one stage, and diffs again those that have changed since they were planned."""

import random
import time
from dataclasses import replace

from gitopsd.core.health.status import Health, condition
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.masking import Mask
from gitopsd.core.objects.identity import CRD, Json, ObjectId
from gitopsd.core.objects.resource import CRDS, NAMESPACES, Resource
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.plan.object_plan import ObjectPlan, Write, failure, unserved
from gitopsd.core.release.digests import RevisionDigests
from gitopsd.core.release.rollout import RECHECK, WriteStage
from gitopsd.core.render.desired import Desired
from gitopsd.core.status import Action
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile import fights
from gitopsd.reconcile.changes import ChangeSet
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.runtime.app_cache import AppCache
from gitopsd.ssa.apply import Applier
from gitopsd.ssa.diff.context import DiffSubject
from gitopsd.ssa.diff.object import diff_object

_ATTEMPTS = 12
PATIENCE = 5.0
"""Seconds for the server's caches to take in a new schema, policy, role or default ServiceAccount."""
_ESTABLISHED_WITHIN = 30.0


def subject_of(
    destination: Destination, digests: RevisionDigests, desired: Desired, resource: Resource, record: Record
) -> DiffSubject:
    scaled = record.scaled_by_build or destination.has_autoscaler(desired.id, resource)
    return DiffSubject(desired, resource, record, scaled, digests.policy(scaled=scaled))


def create_namespace(destination: Destination, name: str) -> None:
    """The namespace gets neither our labels nor a record, so nothing ever prunes it."""
    manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    try:
        destination.client.writer.create(NAMESPACES, manifest)
    except ApiError as error:
        if error.status != 409:
            raise


class StageApplier:
    """Applies one stage. An object that the server refuses fails alone; only the end of the context raises."""

    def __init__(self, changes: ChangeSet, txn: InventoryTransaction, cache: AppCache) -> None:
        if changes.plan.context is None:
            raise AssertionError("nothing was diffed, so nothing can be applied")
        self._changes, self._records, self._cache = changes, txn.records, cache
        self._destination, self._context = changes.plan.destination, changes.plan.context

    def apply(self, stage: WriteStage, *, is_patient: bool = True) -> None:
        """Deferred objects follow the others. With patience, those that may need what was just written are retried."""
        planned = {plan.desired.id: plan for plan in self._changes.due_at(stage)}
        plans, deferred = self._changes.plans, self._changes.plan.schedule.deferred
        only_judges = stage.stage == RECHECK

        def take(object_id: ObjectId) -> None:
            plans[object_id] = self._apply(planned[object_id], only_judges=only_judges)

        self._changes.has_begun_writing = True
        self._destination.each("Applying", take, [found for found in planned if found not in deferred])
        self._destination.each("Applying", take, [found for found in planned if found in deferred])
        # The whole stage has one allowance, so that many failing objects take no longer than one.
        deadline, pause = time.monotonic() + PATIENCE, 0.05
        while again := [found for found, plan in planned.items() if self._may_pass_soon(plan, plans[found])]:
            if time.monotonic() >= deadline or not (is_patient or self._changes.written):
                break
            self._destination.client.ctx.pause(pause)
            pause = min(pause * 2, 1)
            planned |= {found: planned[found].awaiting_turn() for found in again}
            self._destination.each("Applying", take, again)
        if only_judges:
            self._changes.turns |= {found: replace(stage, stage=plan.desired.stage) for found, plan in planned.items()}
        else:
            self._destination.pool.each(self._await_established, [one for one in planned if one.group_kind == CRD])

    def _may_pass_soon(self, planned: ObjectPlan, result: ObjectPlan) -> bool:
        is_deferred = planned.desired.id in self._changes.plan.schedule.deferred
        if is_deferred and result.api_status is not None and result.api_status.by_unreachable_webhook:
            return False  # A backend takes longer to start, so the rollout waits for it without holding a worker.
        needs_others = planned.awaits_turn or planned.desired.id.namespace in self._changes.plan.new_namespaces
        return needs_others and result.failed and not result.fails_for_good and planned.desired.resource is not None

    def _apply(self, plan: ObjectPlan, *, only_judges: bool) -> ObjectPlan:
        """Returns a plan with no write left, unless it `only_judges`.

        A write is guarded, so a conflict means that the diff is out of date.
        """
        desired, destination = plan.desired, self._destination
        resource = destination.served_now(desired.api_version, desired.id.kind)
        if resource is None or resource.namespaced != bool(desired.id.namespace):
            return unserved(desired)
        destination.watch(resource, desired.id.namespace)
        digests, guarded = self._changes.plan.rendered.digests, self._changes.plan.guarded
        subject = subject_of(destination, digests, desired, resource, self._records[desired.id])
        if plan.awaits_turn:
            plan = guarded(diff_object(self._context, subject, probably_absent=plan.write is Write.CREATE))
        if only_judges:
            return plan
        done: ObjectPlan | None = None
        resent: ObjectPlan | None = None
        for attempt in range(_ATTEMPTS):
            if plan.write is None:
                # A write whose reply was lost is refused when repeated, and the object is then found as intended.
                landed = resent if plan.entry.action is Action.UNCHANGED else None
                return _as_one_change(done or landed, plan)
            try:
                written = self._write(plan, resource)
            except ApiError as error:
                # An unvalidated creation can be refused for what is already there, which only a read will show.
                may_exist = plan.write is Write.CREATE and not attempt and not error.api_status.is_transient
                if error.status != 409 and not may_exist:
                    return failure(desired, self._masked(plan, error.message), api_status=error.api_status)
                if error.was_resent:
                    resent = plan
                destination.client.ctx.pause(random.uniform(0, 0.01 * attempt))
            else:
                if done is not None or not plan.diff_again:
                    return _as_one_change(done, written)
                done = written
            plan = guarded(diff_object(self._context, subject))
        return failure(desired, "it keeps changing while it is being written")

    def _write(self, plan: ObjectPlan, resource: Resource) -> ObjectPlan:
        states: list[LiveObject] = []

        def note_reply(obj: Json) -> None:
            self._changes.written.add(plan.desired.id)
            states.append(self._destination.cluster.live.note(obj))

        client = replace(self._destination.client, redact=lambda warning: self._masked(plan, warning))
        Applier(client, resource, plan, self._destination.digest, note_reply).carry_out()
        record = self._records[plan.desired.id]
        if record.uid and record.manifest == plan.desired.digest:
            fights.note_repair(self._cache, plan, time.monotonic())
        entry = replace(plan.entry, unverified=False) if plan.entry.unverified else plan.entry
        plan = replace(plan, live_secrets=frozenset()) if plan.live_secrets else plan
        return replace(plan, entry=entry, live=states[-1], write=None, body=None, transfer=None, awaits_turn=False)

    def _masked(self, plan: ObjectPlan, text: str) -> str:
        return Mask(plan.desired.body(), secrets=self._context.secrets | plan.live_secrets).message(text)

    def _await_established(self, object_id: ObjectId) -> None:
        """The later stages may hold resources of this CRD."""
        plans, client = self._changes.plans, self._destination.client
        plan, deadline, pause = plans[object_id], time.monotonic() + _ESTABLISHED_WITHIN, 0.01
        live, definition = plan.live, None
        while live is not None and live.health is Health.IN_PROGRESS and time.monotonic() < deadline:
            client.ctx.pause(pause)
            pause = min(pause * 2, 0.5)
            definition = client.reader.get(CRDS, "", object_id.name)
            live = self._destination.cluster.live.note(definition) if definition else None
        if plan.live is None or live is None or plan.entry.action is Action.SKIPPED:
            return
        if live.health is Health.CURRENT:
            plans[object_id] = replace(plan, live=replace(plan.live, health=live.health))
        else:
            why = condition(definition or {}, "NamesAccepted").get("message", "")
            plans[object_id] = failure(plan.desired, f"it does not become established: {why}".rstrip(": "))


def _as_one_change(first: ObjectPlan | None, last: ObjectPlan) -> ObjectPlan:
    """Reports a write and the look that followed it as one change."""
    if first is None or last.failed:
        return last
    changes = {change.path: change for change in (*last.entry.changes, *first.entry.changes)}
    stripped = {found.path: found for found in (*first.entry.stripped, *last.entry.stripped)}
    entry = replace(first.entry, changes=tuple(changes.values()), stripped=tuple(stripped.values()))
    return replace(last, entry=replace(entry, reported=last.entry.reported, unverified=False))
