"""Carries out one stage's plans, and plans again where the cluster has moved on."""

import contextlib
import random
import time
from dataclasses import replace

from gitopsd.core.health.rules import condition
from gitopsd.core.health.status import Health
from gitopsd.core.masking import Mask
from gitopsd.core.objects.identity import CRD, Json, ObjectId
from gitopsd.core.objects.kinds import DEFINITIONS
from gitopsd.core.objects.resource import CRDS, NAMESPACES, Resource
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.plan.object_plan import ObjectPlan, Write, failure
from gitopsd.core.release.rollout import FIRST_WAVE, WriteStage
from gitopsd.core.render.desired import Desired
from gitopsd.core.status import Action
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile import contests
from gitopsd.reconcile.examining import Examiner
from gitopsd.reconcile.work import Work
from gitopsd.ssa.apply import Applier
from gitopsd.ssa.diff.object import diff_object

_ATTEMPTS = 12
_PATIENCE = 5.0  # for the server's caches to take in a new schema, role or default ServiceAccount
_ESTABLISHED_WITHIN = 30.0


def batch_of(plan: ObjectPlan) -> WriteStage:
    wave, stage = plan.desired.wave, plan.desired.stage
    is_groundwork = wave is None and stage == DEFINITIONS and plan.write is Write.CREATE
    return WriteStage(FIRST_WAVE if is_groundwork else wave or 0, stage)


class StageWriter:
    def __init__(self, work: Work, examiner: Examiner) -> None:
        self._work, self._examiner, self._app_cache = work, examiner, work.app_cache
        self._patient_until = 0.0

    def create_namespace(self, name: str) -> None:
        """It gets neither labels nor a record, so nothing ever prunes it."""
        try:
            self._work.client.writer.create(
                NAMESPACES, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            )
        except ApiError as error:
            if error.status != 409:
                raise

    def write(self, batch: WriteStage) -> None:
        work = self._work
        ids = [object_id for object_id, plan in work.plans.items() if plan.write and batch_of(plan) == batch]
        self._patient_until = 0
        work.wrote = True
        work.each("Applying", self._write_one, ids)
        definitions = [object_id for object_id in ids if object_id.group_kind == CRD]
        work.services.pool.each(self._await_established, definitions)

    def _write_one(self, object_id: ObjectId) -> None:
        plans = self._work.plans
        planned = plans[object_id]
        patient = planned.awaits_turn or object_id.namespace in self._work.new_namespaces
        result, pause = self._settle(planned), 0.05
        while result.failed and patient and self._is_worth_waiting(planned, result):
            self._work.client.ctx.pause(pause)
            result, pause = self._settle(planned.awaiting_turn()), min(pause * 2, 1)
        plans[object_id] = result

    def _is_worth_waiting(self, planned: ObjectPlan, result: ObjectPlan) -> bool:
        """One allowance for the whole stage, so that many failing objects take no longer than one."""
        self._patient_until = self._patient_until or time.monotonic() + _PATIENCE
        return (
            not result.fails_for_good
            and planned.desired.resource is not None
            and time.monotonic() < self._patient_until
        )

    def _settle(self, plan: ObjectPlan) -> ObjectPlan:
        """Returns a plan with no write left."""
        desired, context = plan.desired, self._examiner.context
        resource = self._resource(desired)
        if resource is None:
            return failure(
                desired, f"the cluster does not serve the kind {desired.id.kind} in {desired.api_version} yet"
            )
        subject = self._examiner.subject(desired, resource)
        if plan.awaits_turn:
            plan = diff_object(context, subject, probably_absent=plan.write is Write.CREATE)
        done: ObjectPlan | None = None
        sent: ObjectPlan | None = None
        for attempt in range(_ATTEMPTS):
            if plan.write is None:
                return _together(done or _if_it_landed(sent, plan), plan)
            try:
                written = self._carry_out(plan, resource)
            except ApiError as error:
                # An unvalidated creation can be refused for what is already there, which only a read will show.
                may_exist = plan.write is Write.CREATE and not attempt and not error.api_status.is_transient
                if error.status != 409 and not may_exist:
                    return failure(desired, self._masked(plan, error.message), api_status=error.api_status)
                sent = plan if error.was_resent else sent
                self._work.client.ctx.pause(random.uniform(0, 0.01 * attempt))
            else:
                if done is not None or not plan.look_again:
                    return _together(done, written)
                done = written
            plan = diff_object(context, subject)
        return failure(desired, "it keeps changing while it is being written")

    def _masked(self, plan: ObjectPlan, text: str) -> str:
        return Mask(plan.desired.body(), secrets=self._examiner.context.secrets | plan.live_secrets).message(text)

    def _resource(self, desired: Desired) -> Resource | None:
        client, found = self._work.client, None
        with contextlib.suppress(ApiError):
            found = client.discovery.resource(client.reader, desired.api_version, desired.id.kind)
        if found is None or found.namespaced != bool(desired.id.namespace):
            return None
        if not self._work.cluster.live.subscribe(client, found, desired.id.namespace):
            self._work.lacks_a_watch = True
        return found

    def _carry_out(self, plan: ObjectPlan, resource: Resource) -> ObjectPlan:
        services = self._work.services
        states: list[LiveObject] = []

        def written(obj: Json) -> None:
            self._work.touched.add(plan.desired.id)
            states.append(self._work.cluster.live.note(obj))

        client = replace(self._work.client, redact=lambda warning: self._masked(plan, warning))
        Applier(client, resource, plan, services.digest, written).carry_out()
        record = self._work.txn.records[plan.desired.id]
        if record.uid and record.manifest == plan.desired.digest:
            contests.note_repair(self._app_cache, plan, time.monotonic())
        entry = replace(plan.entry, unverified=False) if plan.entry.unverified else plan.entry
        plan = replace(plan, live_secrets=frozenset()) if plan.live_secrets else plan
        return replace(plan, entry=entry, live=states[-1], write=None, body=None, takeover=None, awaits_turn=False)

    def _await_established(self, object_id: ObjectId) -> None:
        work = self._work
        plan, deadline, pause = work.plans[object_id], time.monotonic() + _ESTABLISHED_WITHIN, 0.01
        summary, live = plan.live, None
        while summary is not None and summary.health is Health.IN_PROGRESS and time.monotonic() < deadline:
            work.client.ctx.pause(pause)
            pause = min(pause * 2, 0.5)
            live = work.client.reader.get(CRDS, "", object_id.name)
            summary = work.cluster.live.note(live) if live else None
        if plan.live is None or summary is None or plan.entry.action is Action.SKIPPED:
            return
        if summary.health is Health.CURRENT:
            work.plans[object_id] = replace(plan, live=replace(plan.live, health=summary.health))
        else:
            why = condition(live or {}, "NamesAccepted").get("message", "")
            work.plans[object_id] = failure(plan.desired, f"it does not become established: {why}".rstrip(": "))


def _if_it_landed(sent: ObjectPlan | None, now: ObjectPlan) -> ObjectPlan | None:
    """A write whose reply was lost is refused when repeated, and the object is then found as intended."""
    return sent if now.entry.action is Action.UNCHANGED else None


def _together(first: ObjectPlan | None, last: ObjectPlan) -> ObjectPlan:
    """Two looks at one object, reported as one change."""
    if first is None or last.failed:
        return last
    changes = {change.path: change for change in (*last.entry.changes, *first.entry.changes)}
    stripped = {found.path: found for found in (*first.entry.stripped, *last.entry.stripped)}
    entry = replace(first.entry, changes=tuple(changes.values()), stripped=tuple(stripped.values()))
    return replace(last, entry=replace(entry, reported=last.entry.reported, unverified=False))
