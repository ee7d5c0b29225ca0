"""The third phase: plans a write for each object that differs from Git. It writes nothing."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fields.fieldset import fields, render
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.approvals import without_hold
from gitopsd.core.inventory.history import HelmRevision
from gitopsd.core.inventory.inventory import UNLABELLED, Record
from gitopsd.core.inventory.records import live_digest_of, wanted
from gitopsd.core.objects import kinds
from gitopsd.core.objects.digest import LiveDigest, PolicyDigest
from gitopsd.core.objects.identity import CRD, FIELD_MANAGER, NAMESPACE, ObjectId, id_of, owner_of
from gitopsd.core.objects.resource import NAMESPACES
from gitopsd.core.plan.live_object import controller_of
from gitopsd.core.plan.object_plan import ObjectPlan, Write, entry_for, skipped, unserved
from gitopsd.core.release import turns
from gitopsd.core.release.refusals import Refusal, Subject
from gitopsd.core.release.request import Scope
from gitopsd.core.release.rollout import RunHooks
from gitopsd.core.release.target import Decision, Mode, begun
from gitopsd.core.release.turns import Schedule
from gitopsd.core.render.desired import Desired
from gitopsd.core.status import WRITES, Action, ChangeSetEntry
from gitopsd.core.text import shorten
from gitopsd.reconcile import fights
from gitopsd.reconcile.changes import ChangePlan, HookPlan, Rendered
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.phases.load import Task
from gitopsd.reconcile.phases.render import unchanged_entry
from gitopsd.reconcile.result import earliest
from gitopsd.reconcile.steps.apply import subject_of
from gitopsd.reconcile.steps.drift_detection import DriftDetection
from gitopsd.reconcile.steps.flux_inventory import take_up
from gitopsd.reconcile.steps.guard import WriteGuard
from gitopsd.reconcile.steps.helm_release import ReleaseKeeper
from gitopsd.reconcile.steps.hooks import due_runs, plan_hooks, plan_hooks_of_release, refusal_of_hook, with_entries
from gitopsd.runtime.clusters.live_cache import UNKNOWN
from gitopsd.ssa.contents import labelled_for
from gitopsd.ssa.diff.create import plan_in_new_namespace
from gitopsd.ssa.diff.object import diff_object
from gitopsd.ssa.diff.policies import PolicyReader

_STAND_IN_NAMESPACE = "default"


def diff(
    task: Task, rendered: Rendered, decision: Decision, claims: Claims, keeper: ReleaseKeeper | None
) -> ChangePlan:
    """Also brings the records in line with the build, in memory: that is what marks an object as stale."""
    desired, destination, state = rendered.desired, task.destination, task.state
    if desired is None:
        hooks = plan_hooks(state.txn, rendered.digests, {}, {})
        return ChangePlan(rendered, decision, destination, rendered.unchanged, hooks=hooks, error=rendered.error)
    differ = Differ(task, rendered, decision, claims, keeper)
    try:
        with task.timer("observe"):
            destination.watch_kinds_of((item.api_version, object_id) for object_id, item in desired.objects.items())
            if desired.is_resolved:
                differ.mark_stale_objects()
                if task.flux_objects and decision.mode is not Mode.REPAIR:
                    kept = {*desired.objects, *desired.hooks, *(entry.id for entry in desired.rejected)}
                    take_up(task.build.app, task.flux_objects, destination, state.txn, kept)
                if keeper is not None and decision.mode is not Mode.REPAIR:
                    differ.follow_release(keeper)
            to_diff = differ.skip_unchanged()
            if state.damage or (state.is_first and destination.cluster.live.has_seen_objects_of(task.build.app.key)):
                differ.record_strays()
            differ.diff_objects(to_diff)
            differ.schedule(keeper)
            differ.restrict_to_mode()
    except GitopsdError as error:
        return differ.plan(error)
    return differ.plan()


class Differ:
    """Collects one ChangePlan."""

    def __init__(
        self, task: Task, rendered: Rendered, decision: Decision, claims: Claims, keeper: ReleaseKeeper | None = None
    ) -> None:
        assert rendered.desired is not None
        request = task.request
        self._build, self._spec, self._request = task.build, task.build.app.spec, request
        self._rendered, self._desired, self._digests = rendered, rendered.desired, rendered.digests
        self._decision, self._claims = decision, claims
        self._state, self._records = task.state, task.state.txn.records
        self._destination = task.destination.masking(self._desired.secrets)
        context = claims.diff_context(self._destination, self._spec, self._desired.secrets)
        context = replace(context, released=keeper.released) if keeper else context
        self._context = replace(context, describes_creations=request.dry_run, manual=request.manual)
        self._validates = self._spec.on_error == "stop" or request.dry_run or not decision.mode.applies
        stored = task.state.txn.stored
        self._begun = begun(stored.history, self._digests)
        self._is_applied = stored.applied == self._digests.deployment_and_policy
        self._validates_hooks = decision.mode is Mode.SYNC and self._begun is None
        is_rolled_out = self._is_applied or decision.mode is Mode.REPAIR or bool(self._begun and self._begun.finished)
        is_takeover = self._desired.release is not None and self._desired.release.takeover is not None
        self._drift = DriftDetection(self._context, is_rolled_out, is_takeover)

        self._guard = WriteGuard(
            self._destination,
            self._spec.prune_guard,
            request,
            task.ways_out,
            task.state.txn.stored,
            self._records,
            self._desired.objects,
            task.is_rollback,
        )
        self._unchanged: dict[ObjectId, ChangeSetEntry] = {}
        self._plans: dict[ObjectId, ObjectPlan] = {}
        self._digests_before: dict[ObjectId, tuple[PolicyDigest, LiveDigest | None]] = {}
        self._new_namespaces: set[str] = set()
        self._others_namespaces = {one.name for one in request.as_if_created if one.group_kind == NAMESPACE}
        self._others_groups = {one.name.partition(".")[2] for one in request.as_if_created if one.group_kind == CRD}
        self._schedule = Schedule()
        self._hooks = HookPlan()
        self._release: HelmRevision | None = None
        self._is_overtaken = False
        self._notes: tuple[str, ...] = ()
        self._wake_at: float | None = None

    def plan(self, error: GitopsdError | None = None) -> ChangePlan:
        namespace = self._spec.namespace
        must_create = namespace in self._new_namespaces and ObjectId(*NAMESPACE, "", namespace) not in self._plans
        return ChangePlan(
            self._rendered,
            self._decision,
            self._destination,
            self._unchanged,
            self._plans,
            self._context,
            self._digests_before,
            frozenset(self._new_namespaces),
            namespace if must_create else "",
            self._hooks,
            self._notes,
            self._wake_at,
            error,
            any(self._is_newly_held(plan) for plan in self._plans.values()),
            self._schedule,
            only_repairs=self._is_applied,
            guarded=self._guarded,
            release=self._release,
            is_overtaken=self._is_overtaken,
        )

    def mark_stale_objects(self) -> None:
        """Notes when each object left Git. A manifest that is refused has not left, nor has the run of a hook."""
        desired, hooks = self._desired, set(map(str, self._desired.hooks))
        kept = {*desired.objects, *desired.hooks, *(entry.id for entry in desired.rejected)}
        leaving = {
            object_id: record
            for object_id, record in self._records.items()
            if not (record.stale or object_id in kept or record.hook in hooks)
        }
        if leaving:
            now, commit = time.time(), self._claims.last_commit_as_applied(self._build, self._state.txn.stored)
            for object_id, record in leaving.items():
                self._records[object_id] = replace(without_hold(record), left_at=now, left_after=commit)

    def follow_release(self, keeper: ReleaseKeeper) -> None:
        keeper.call_off_uninstall()
        if keeper.overrules_helm():
            self._drift = replace(self._drift, is_rolled_out=False)
        if note := keeper.yields_to_helm(self._begun):
            self._notes, self._is_overtaken = (*self._notes, note), True
        else:
            keeper.inherit()

    def skip_unchanged(self) -> list[ObjectId]:
        """Gives each desired object a record, and returns those that their records do not prove unchanged."""
        to_diff = []
        for object_id, item in self._desired.objects.items():
            record = wanted(self._records.get(object_id), item, scaled_by_build=object_id in self._desired.scaled)
            self._records[object_id] = record
            may_skip = self._request.scope is not Scope.EVERYTHING and record.manifest == item.digest
            may_skip = may_skip and not self._drift.may_hide_drift(record)
            if may_skip and (entry := unchanged_entry(self._destination, self._digests, object_id, record)):
                self._unchanged[object_id] = entry
            else:
                to_diff.append(object_id)
        return to_diff

    def record_strays(self) -> None:
        """After the loss of an inventory, records the objects that only their labels still tie to the App."""
        self._notes += (f"{self._state.damage or 'the inventory was missing'}; its objects are adopted again",)
        client, owner = self._destination.client, self._destination.owner
        namespaces = {object_id.namespace for object_id in self._desired.objects}
        for obj in labelled_for(client.reader, client.discovery, owner.app, namespaces):
            managers = {entry.get("manager") for entry in obj["metadata"].get("managedFields") or ()}
            # Controllers copy labels to their children, but not our ownership of them.
            if owner.owns(owner_of(obj)) and FIELD_MANAGER in managers and not controller_of(obj):
                stray = Record(obj["apiVersion"], obj["metadata"]["uid"], left_at=time.time(), stray=True)
                self._records.setdefault(id_of(obj), stray)

    def diff_objects(self, ids: list[ObjectId]) -> None:
        """Namespaces go first, since their plans decide how the other objects can be judged."""
        for object_id in ids:
            self._note_digests(self._desired.objects[object_id])
        if not (self._request.scope is Scope.EVERYTHING or self._request.manual):
            self._reuse_findings(ids)
            if self._decision.mode.applies:
                self._pause_fights(ids)
        remaining = [object_id for object_id in ids if object_id not in self._plans]
        self._diff_each([object_id for object_id in remaining if object_id.group_kind == NAMESPACE])
        self._note_new_namespaces(has_work=bool(ids or self._desired.hooks))
        self._diff_each([object_id for object_id in remaining if object_id not in self._plans])
        self._await_held_definitions()

    def schedule(self, keeper: ReleaseKeeper | None) -> None:
        """Plans the hooks and the order of the writes, and defers the refused objects that the rollout may help."""
        if keeper is None:
            hooks = plan_hooks(self._state.txn, self._digests, self._desired.hooks, self._plans)
        else:
            restored = self._build.past if self._guard.is_rollback else None
            self._release = keeper.revision(self._digests, self._plans, restored)
            hooks = plan_hooks_of_release(self._begun, self._release, self._desired, self._plans)
            if self._validates_hooks:
                keeper.check(self._release, self._new_namespaces | self._others_namespaces)
        runs = [] if self._decision.mode is Mode.REPAIR else due_runs(hooks, self._desired)
        refused_hooks, policies = self._refused_hooks(runs), PolicyReader(self._context.reader)
        failed = (plan for plan in (*self._plans.values(), *refused_hooks.values()) if plan.failed)
        refusals = [self._refusal(plan, policies) for plan in failed if plan.api_status or plan.lacks_kind]
        # As Flux's definitions go ahead of a refusal, that its revision has begun is no reason to write the rest.
        has_begun = self._begun is not None and not self._begun.finished and self._spec.dialect != "flux"
        unready = self._unready() if refusals else []
        self._schedule = turns.schedule(self._plans, runs, refusals, unready, has_begun=has_begun)
        for object_id, awaited in self._schedule.deferred.items():
            if refused_hooks.pop(object_id, None) is None:
                self._plans[object_id] = self._guarded(self._deferred(self._plans[object_id], awaited))
        lists_all = self._request.dry_run and self._validates_hooks
        self._hooks = with_entries(hooks, runs, refused_hooks.values(), lists_all=lists_all)

    def restrict_to_mode(self) -> None:
        """Calls off the writes that the mode does not allow."""
        mode = self._decision.mode
        for object_id, plan in self._plans.items():
            if mode is Mode.REPAIR and not _is_a_repair(plan, self._state.txn.stored.records):
                self._plans[object_id] = plan.left_undone("")
            elif not mode.applies and plan.write is not None and not self._was_asked_for(plan):
                self._plans[object_id] = self._only_reported(plan)
        if not mode.applies:
            self._new_namespaces.clear()

    def _guarded(self, plan: ObjectPlan) -> ObjectPlan:
        """Where writes are only reported, the guard has a say just in those that it holds already."""
        is_held = self._decision.mode.prunes_and_saves and self._records[plan.desired.id].held
        is_guarded = self._decision.mode.applies or is_held or self._guard.is_rollback or plan.desired.renewal
        return self._guard.check(plan) if is_guarded else plan

    def _is_newly_held(self, plan: ObjectPlan) -> bool:
        stored = self._state.txn.stored.records.get(plan.desired.id)
        return plan.entry.action is Action.HELD and not (stored and stored.awaits_approval)

    def _await_held_definitions(self) -> None:
        """A resource that needs the new schema of a CRD which is held has made no mistake."""
        held = self._kinds_defined_by(plan for plan in self._plans.values() if plan.entry.action is Action.HELD)
        for object_id, plan in self._plans.items():
            if plan.failed and object_id.group_kind in held:
                self._plans[object_id] = skipped(plan.desired).left_undone("not applied, as its CRD is held")

    def _was_asked_for(self, plan: ObjectPlan) -> bool:
        """An approval or a rotation is carried out even where the App's drift is only reported."""
        if self._decision.mode is not Mode.REPORT_AND_PRUNE:
            return False
        desired = plan.desired
        if self._records[desired.id].approved or (desired.renewal is not None and desired.renewal.is_asked):
            return True
        is_new = self._records[desired.id].manifest != desired.digest
        return is_new and desired.id.group_kind in self._approved_kinds

    @cached_property
    def _approved_kinds(self) -> set[tuple[str, str]]:
        return self._kinds_defined_by(plan for found, plan in self._plans.items() if self._records[found].approved)

    @staticmethod
    def _kinds_defined_by(plans: Iterable[ObjectPlan]) -> set[tuple[str, str]]:
        definitions = (plan.desired.body() for plan in plans if plan.desired.id.group_kind == CRD)
        return {(one.group, one.kind) for body in definitions for one in kinds.resources_defined_by(body)}

    def _note_digests(self, desired: Desired) -> None:
        scaled = self._records[desired.id].scaled_by_build
        scaled = scaled or self._destination.has_autoscaler(desired.id, desired.resource)
        live = self._destination.live(desired.api_version, desired.id)
        live_digest = None if live is UNKNOWN else live_digest_of(live)
        self._digests_before[desired.id] = self._digests.policy(scaled=scaled), live_digest

    def _is_unlabelled(self, object_id: ObjectId) -> bool:
        """Whether the informer knows that no such object carries our labels."""
        return self._digests_before[object_id][1] == UNLABELLED

    def _reuse_findings(self, ids: list[ObjectId]) -> None:
        """Takes over the plans of earlier reconciles that asking the server again could not change."""
        reusable = {}
        for object_id in ids:
            finding = self._state.cache.findings.get(object_id)
            if finding is None or finding.live_digest is None or self._records[object_id].held:
                continue
            is_same_manifest = finding.plan.desired.digest == self._desired.objects[object_id].digest
            if is_same_manifest and (finding.policy_digest, finding.live_digest) == self._digests_before[object_id]:
                reusable[object_id] = finding.plan
        stops = self._spec.on_error == "stop" and any(plan.fails_for_good for plan in reusable.values())
        for object_id, plan in reusable.items():
            # An object without our labels is not watched, so only a repair of drift may assume that it is as it was.
            is_known = self._request.scope is Scope.DRIFT or not self._is_unlabelled(object_id)
            only_reports = not self._decision.mode.applies and is_known and _is_a_plain_report(plan)
            has_nothing_to_do = not plan.failed and plan.entry.action not in WRITES
            if plan.fails_for_good or ((stops or only_reports) and has_nothing_to_do):
                self._plans[object_id] = plan

    def _pause_fights(self, ids: list[ObjectId]) -> None:
        cache, now = self._state.cache, time.monotonic()
        for object_id in cache.fights.keys() & ids:
            desired = self._desired.objects[object_id]
            if pause := fights.pause_for(cache, desired, now, is_gone=self._is_unlabelled(object_id)):
                self._plans[object_id], resumes_at = pause
                self._wake_at = earliest(self._wake_at, resumes_at)

    def _note_new_namespaces(self, *, has_work: bool) -> None:
        for object_id, plan in self._plans.items():
            if object_id.group_kind == NAMESPACE and plan.write is Write.CREATE:
                self._new_namespaces.add(object_id.name)
        namespace = self._spec.namespace
        is_in_git = ObjectId(*NAMESPACE, "", namespace) in self._desired.objects
        is_asked_for = self._spec.create_namespace and has_work and not is_in_git
        if is_asked_for and self._destination.client.reader.get(NAMESPACES, "", namespace) is None:
            self._new_namespaces.add(namespace)

    def _is_coming(self, namespace: str) -> bool:
        return namespace in self._new_namespaces or namespace in self._others_namespaces

    def _diff_each(self, ids: list[ObjectId]) -> None:
        def diff_one(object_id: ObjectId) -> None:
            self._plans[object_id] = self._guarded(self._plan_for(self._desired.objects[object_id]))

        self._destination.each("Checking", diff_one, ids)

    def _plan_for(self, desired: Desired) -> ObjectPlan:
        resource = self._destination.served(desired.api_version, desired.id.kind) if desired.resource else None
        if resource is None:
            if desired.markers.hands_off and not desired.missing:
                return ObjectPlan(desired, entry_for(desired, Action.SKIPPED, "a marker in Git says to leave it alone"))
            return unserved(desired)
        record = self._records[desired.id]
        subject = subject_of(self._destination, self._digests, desired, resource, record)
        if self._is_coming(desired.id.namespace) and not (desired.markers.hands_off or desired.markers.update_only):
            return plan_in_new_namespace(self._context, subject, _STAND_IN_NAMESPACE, validate=self._validates)
        # Without validation, a guess that proves wrong would reach the write; so guess only for what is new to us.
        validate = self._validates or bool(record.uid)
        is_absent = self._is_unlabelled(desired.id)
        diff_in = partial(diff_object, subject=subject, probably_absent=is_absent, validate=validate)
        plan = self._drift.plan(desired, record, diff_in)
        status = plan.api_status
        if status is not None and status.status == 404 and not status.lacks_namespace(desired.id.namespace):
            # What discovery remembers may be older than the deletion of a CRD.
            self._destination.client.discovery.forget(desired.api_version)
            if self._destination.served_now(desired.api_version, desired.id.kind) is None:
                return unserved(desired)
        return plan

    def _refusal(self, plan: ObjectPlan, policies: PolicyReader) -> Refusal:
        desired = plan.desired
        is_expected = desired.markers.expects_its_kind or self._spec.skip_dry_run_on_missing_resource
        # Without a reason for its absence, the kind is one that an APIService of the build is to serve.
        is_expected |= desired.resource is None and not desired.missing
        is_expected |= desired.resource is None and desired.id.group in self._others_groups
        is_expected &= not kinds.is_built_in(desired.id.group)
        policy = policies.inputs(plan.api_status, desired.id.namespace)
        return Refusal(Subject(desired), plan.api_status, policy, is_expected)

    def _refused_hooks(self, runs: list[tuple[Desired, RunHooks]]) -> dict[ObjectId, ObjectPlan]:
        """Hooks are dry-run once, before their revision begins."""
        due = {hook.id: hook for hook, _ in runs}
        # Helm looks at a hook only when it is to run it.
        judged = (hook for hook in self._desired.hooks.values() if hook.id in due or not hook.outlives)
        refused = {hook.id: unserved(hook) for hook in judged if hook.resource is None}
        if self._validates_hooks:
            for hook in (hook for hook in due.values() if hook.alias_of not in self._desired.objects):
                can_be_judged = hook.id not in refused and not self._is_coming(hook.id.namespace)
                if can_be_judged and (failed := refusal_of_hook(self._context, hook)):
                    refused[hook.id] = failed
        return refused

    def _unready(self) -> list[Desired]:
        """The objects that are not written, and that their wave would wait for all the same."""
        if self._is_applied:
            return []
        healths = {object_id: entry.health for object_id, entry in self._unchanged.items()}
        healths |= {found: plan.live.health for found, plan in self._plans.items() if plan.live and not plan.write}
        return [self._desired.objects[found] for found, health in healths.items() if health is Health.IN_PROGRESS]

    def _deferred(self, failed: ObjectPlan, awaited: ObjectId | None) -> ObjectPlan:
        """A plan that stands in for an object which can be judged only when its turn comes."""
        desired, status = failed.desired, failed.api_status
        if status is not None and status.lacks_namespace(desired.id.namespace) and desired.resource is not None:
            subject = subject_of(self._destination, self._digests, desired, desired.resource, self._records[desired.id])
            elsewhere = plan_in_new_namespace(self._context, subject, _STAND_IN_NAMESPACE, validate=True)
            if elsewhere.fails_for_good:
                return elsewhere
        is_labelled = self._digests_before[desired.id][1] not in (None, UNLABELLED)
        if self._records[desired.id].uid or is_labelled or failed.live is not None:
            action, write = Action.CONFIGURED, Write.UPDATE
        else:
            action, write = Action.CREATED, Write.CREATE
        message = f"judged after {awaited}" if awaited else "judged when its turn comes"
        if status is not None:
            message = shorten(f"{message}; so far it is refused: {failed.entry.message}")
        return ObjectPlan(desired, entry_for(desired, action, message), write).awaiting_turn()

    def _only_reported(self, plan: ObjectPlan) -> ObjectPlan:
        """Who owns a field is no difference from Git. For an App that only observes, neither are our labels."""
        labels = self._destination.owner.labels() if self._spec.mode == "observe" else {}
        bookkeeping = {render(fields("metadata", "labels", label)) for label in labels}
        entry = plan.entry
        differs = entry.unverified or entry.stripped or any(one.path not in bookkeeping for one in entry.changes)
        if plan.write is Write.UPDATE and not differs:
            same = ChangeSetEntry(entry.id, entry.api_version, Action.UNCHANGED, reported=entry.reported)
            if entry.has_kept_fields:
                same = replace(same, message=entry.message, has_kept_fields=True)
            return ObjectPlan(plan.desired, same, live=plan.live, shared=plan.shared, diff_again=True)
        return plan.left_undone(f"would be {entry.action}, but {self._decision.why}", drifted=True)


def _is_a_repair(plan: ObjectPlan, stored: Mapping[ObjectId, Record]) -> bool:
    """Whether the plan undoes someone else's doing. A difference that we wrote may be part of a newer revision."""
    entry, record = plan.entry, stored.get(plan.desired.id)
    if record is None or not record.uid or record.manifest != plan.desired.digest or plan.write is Write.RECREATE:
        return False
    was_removed = all(change.before is None for change in entry.changes)
    return plan.write is not Write.UPDATE or bool(entry.drifted_by or entry.stripped) or was_removed


def _is_a_plain_report(plan: ObjectPlan) -> bool:
    """A write that was put off because of a failure or a fight says nothing once that is over."""
    was_put_off = plan.entry.action is Action.SKIPPED and plan.diff_again
    return not was_put_off or (plan.entry.drifted and not plan.entry.contested)
