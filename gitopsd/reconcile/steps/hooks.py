"""Plans and runs hooks.

Each run is stored in the history before it starts, and its object carries the run's id. So no crash can start it twice.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from gitopsd.core.errors import ClusterError
from gitopsd.core.fields.markers import markers_of
from gitopsd.core.health.rules import health_of
from gitopsd.core.health.status import Health
from gitopsd.core.helm.remediation import ignores_test_failures
from gitopsd.core.inventory.history import HelmRevision, HookRun, Revision, deployed
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.masking import Mask
from gitopsd.core.objects.helm import Operation
from gitopsd.core.objects.hooks import RUN_ANNOTATION, HookPhase, is_hook, run_name
from gitopsd.core.objects.identity import CRD, JOB, Json, ObjectId, dig, owner_of
from gitopsd.core.objects.kinds import DEFINITIONS
from gitopsd.core.objects.resource import Resource
from gitopsd.core.plan.object_plan import ObjectPlan, Write, failure, unserved
from gitopsd.core.reason import Reason
from gitopsd.core.release.digests import RevisionDigests
from gitopsd.core.release.rollout import RETRY_ADVICE, Halt, RunHooks
from gitopsd.core.release.target import begun
from gitopsd.core.render.desired import RUN_TO_AN_END, Desired, DesiredSet
from gitopsd.core.spec.app import PROTECTED_KINDS, App
from gitopsd.core.status import Action, ChangeSetEntry
from gitopsd.core.syntax.duration import format_duration
from gitopsd.core.text import shorten
from gitopsd.kube.client import ABSENT, Guard
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.changes import ChangeSet, HookPlan
from gitopsd.reconcile.state.history import RevisionLog
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.reconcile.steps.apply import PATIENCE
from gitopsd.reconcile.steps.wait import HealthWaiter
from gitopsd.runtime.clusters.health.tracker import Assessment, Check
from gitopsd.ssa.delete import ChangedError, delete
from gitopsd.ssa.diff.context import DiffContext

_SHORTEST_TTL = 300
"""A Job that went before we saw how it ended could not be told from one that failed."""
_LONGEST_PREFIX = 55


def plan_hooks(
    txn: InventoryTransaction,
    digests: RevisionDigests,
    hooks: Mapping[ObjectId, Desired],
    plans: Mapping[ObjectId, ObjectPlan],
) -> HookPlan:
    """Says which hooks the revision has yet to run. One that has begun keeps what was decided then."""
    latest, current = deployed(txn.stored.history), begun(txn.stored.history, digests)
    if current is not None:
        installs, are_run = current.installs, current.has_hooks and not current.finished
    elif latest is not None:
        installs, are_run = latest.installs and not latest.finished, bool(hooks)
    else:
        installs = not (any(plan.live for plan in plans.values()) or any(one.uid for one in txn.records.values()))
        # The tool that we take over from has run them for what is there, and this revision changes none of it.
        changing = [plan for plan in plans.values() if plan.write or plan.failed]
        only_adopts = bool(changing) and all(plan.only_adopts for plan in changing)
        are_run = bool(hooks) and not only_adopts
    operation = Operation.INSTALL if installs else Operation.UPGRADE
    return hooks_due(hooks, operation) if are_run else HookPlan(operation)


def plan_hooks_of_release(
    current: Revision | None, release: HelmRevision, desired: DesiredSet, plans: Mapping[ObjectId, ObjectPlan]
) -> HookPlan:
    """Is like `plan_hooks`, for a Helm release. `current` is the revision's entry, if it has begun."""
    if current is not None:
        are_run = current.has_hooks and not current.finished
    else:
        had_no_record = release.operation is Operation.UPGRADE and release.position.is_install
        are_run = not (release.is_takeover or (had_no_record and all(map(_only_marks, plans.values()))))
    return hooks_due(desired.hooks, release.operation) if are_run and desired.hooks else HookPlan(release.operation)


def hooks_due(hooks: Mapping[ObjectId, Desired], operation: Operation) -> HookPlan:
    due = frozenset(RunHooks(phase, hook.wave or 0) for hook in hooks.values() for phase in _phases(hook, operation))
    return HookPlan(operation, are_run=True, due=due)


def _only_marks(plan: ObjectPlan) -> bool:
    if plan.write is None or plan.only_adopts:
        return not plan.failed
    return plan.write is Write.UPDATE and all(change.path.startswith(".metadata") for change in plan.entry.changes)


def due_runs(plan: HookPlan, desired: DesiredSet) -> list[tuple[Desired, RunHooks]]:
    groups = sorted(plan.due, key=lambda group: (list(HookPhase).index(group.phase), group.wave))
    return [(hook, group) for group in groups for hook in _members(desired, group, plan.operation)]


def refusal_of_hook(context: DiffContext, hook: Desired) -> ObjectPlan | None:
    """Dry-runs the hook's creation, and returns a failed plan if it could not start as things are."""
    assert hook.resource is not None
    body = _body(hook, "preview")
    try:
        context.reader.dry_run_create(hook.resource, body)
    except ApiError as error:
        status = error.api_status
        if status.status == 404 and not status.lacks_namespace(hook.id.namespace):
            return unserved(hook)
        if status.status != 409:
            return failure(hook, Mask(hook.body(), secrets=context.secrets).text(error.message), api_status=status)
        old = context.reader.get_if_allowed(hook.resource, hook.id.namespace, body["metadata"]["name"])
        if old is not None and (objection := _objection_to_replacing(context, hook, old)):
            return failure(hook, objection)
    return None


def with_entries(
    plan: HookPlan, runs: Collection[tuple[Desired, RunHooks]], refused: Iterable[ObjectPlan], *, lists_all: bool
) -> HookPlan:
    """Adds entries for the hooks that are sure to be refused. `lists_all` adds those that would run, too."""
    phases = {hook.id: group.phase for hook, group in runs if group.phase is not HookPhase.SYNC_FAIL}
    entries = {
        hook.id: ChangeSetEntry(
            hook.alias_of or hook.id, hook.api_version, Action.CREATED, Health.NOT_FOUND, hook=phases[hook.id]
        )
        for hook, _ in runs
        if lists_all and hook.id in phases
    }
    may_pass_later = False
    for failed in refused:
        hook, status = failed.desired, failed.api_status
        # A quota or a webhook may object only because the object of the last run is still there.
        is_sure = status is None or bool(status.policy) or status.lacks_namespace(hook.id.namespace)
        if hook.missing or (status is not None and status.is_invalid) or (is_sure and hook.id in phases):
            named = _phases(hook, Operation.INSTALL) | _phases(hook, Operation.UPGRADE)
            entries[hook.id] = replace(failed.entry, hook=phases.get(hook.id, min(map(str, named), default="")))
            may_pass_later |= not failed.fails_for_good
    return replace(plan, entries=entries, may_pass_later=may_pass_later)


class _NotStartedError(Exception):
    """The hook's object could not be made. Its message is masked."""


class HookRunner:
    def __init__(
        self, app: App, changes: ChangeSet, txn: InventoryTransaction, history: RevisionLog, waiter: HealthWaiter
    ) -> None:
        if changes.plan.rendered.desired is None or changes.plan.context is None:
            raise AssertionError("nothing was built, so no hook can run")
        self._context = changes.plan.context
        self._app, self._changes, self._desired = app, changes, changes.plan.rendered.desired
        self._txn, self._history, self._waiter = txn, history, waiter
        self._destination, self._client = changes.plan.destination, changes.plan.destination.client
        self._operation = changes.plan.hooks.operation

    def yet_to_start(self, group: RunHooks) -> list[Desired]:
        members = _members(self._desired, group, self._operation)
        return [hook for hook in members if run_name(group.phase, hook.id) not in self._history.begun.hooks]

    def run(self, group: RunHooks) -> Halt | None:
        """Starts the hooks of one phase and wave together, and halts until all of them have succeeded."""
        phase, members = group.phase, _members(self._desired, group, self._operation)
        self._record_starts(phase, members)
        unfinished: dict[Check, Desired] = {}
        for hook in members:
            if hook.stage > DEFINITIONS and any(other.stage == DEFINITIONS for other in unfinished.values()):
                break  # It may be a resource of a CRD that is not established yet.
            run = self._run_of(phase, hook)
            instance = _instance(hook, run.id)
            if run.state in ("starting", "started"):
                try:
                    run = self._advance(phase, hook, run)
                except _NotStartedError as problem:
                    self._changes.was_hook_refused = True
                    self._report(hook, phase, Action.FAILED, message=str(problem))
                    return Halt(
                        Reason.HOOK_FAILED, f"the {self._event(phase, hook)} hook {instance}: {problem}", "failed"
                    )
                self._store(phase, hook, run)
            if run.state == "failed" and (halt := self._failure(phase, hook, run)):
                return halt
            if run.state not in ("succeeded", "failed"):
                unfinished[Check(hook.api_version, instance)] = hook
        if self._changes.is_outdated:
            self._waiter.wake_in(0)
            return Halt(Reason.PROGRESSING, "a hook has the name of another object, which is judged again")
        return self._await(phase, unfinished) if unfinished else None

    def tidy(self, phase: HookPhase) -> None:
        """Deletes the hooks of a phase that are to go once they have succeeded."""
        for hook in sorted(self._desired.hooks.values(), key=lambda hook: hook.wave or 0, reverse=True):
            run = self._history.begun.hooks.get(run_name(phase, hook.id))
            if run is not None and run.state == "succeeded" and hook.hook is not None and hook.hook.delete_on_success:
                self._remove(phase, hook, run)

    def adopt_idle(self) -> None:
        """Takes over from another App the objects of hooks that this revision does not run, such as an install's."""
        running = due_runs(self._changes.plan.hooks, self._desired)
        running_ids = {hook.id for hook, group in running if group.phase is not HookPhase.SYNC_FAIL}
        owner = self._destination.owner
        for hook in self._desired.hooks.values():
            is_idle = not (hook.id in running_ids or hook.id in self._txn.records or hook.markers.hands_off)
            if not is_idle or hook.generate_name or hook.alias_of or hook.outlives or hook.resource is None:
                continue
            old = self._client.reader.get_if_allowed(hook.resource, hook.id.namespace, hook.id.name)
            if old is None or owner_of(old) is None or _objection_to_replacing(self._context, hook, old):
                continue
            identity = {key: value for key, value in old["metadata"].items() if key in ("name", "namespace")}
            patch = {"metadata": identity | {"labels": owner.labels()}}
            try:
                self._destination.cluster.live.note(self._client.writer.merge(hook.resource, patch, Guard.of(old)))
            except ApiError as error:
                raise ClusterError(f"the hook {hook.id}: {_masked(hook, self._desired, error)}") from None
            # If this is not stored, the next reconcile finds the object labelled and records it then.
            self._txn.records[hook.id] = Record(hook.api_version, old["metadata"]["uid"], hook=str(hook.id))

    def _event(self, phase: HookPhase, hook: Desired) -> str:
        """Names a phase as the hook's author did."""
        if not hook.outlives:
            return phase
        if phase is HookPhase.TEST:
            return "test"
        return f"{'pre' if phase in (HookPhase.PRE_SYNC, HookPhase.PRE_DELETE) else 'post'}-{self._operation}"

    def _run_of(self, phase: HookPhase, hook: Desired) -> HookRun:
        return self._history.begun.hooks[run_name(phase, hook.id)]

    def _record_starts(self, phase: HookPhase, members: list[Desired]) -> None:
        current, records = self._history.begun, self._txn.records
        new = [hook for hook in members if run_name(phase, hook.id) not in current.hooks]
        for hook in new:
            run = HookRun(
                id=self._destination.digest([current.digest, current.waiting_since, run_name(phase, hook.id)])[:7]
            )
            self._history.note_hook(run_name(phase, hook.id), run.but(started_at=time.time()) if hook.outlives else run)
            if self._namesake(hook) is not None:
                continue
            instance = _instance(hook, run.id)
            # Earlier runs of a hook with a generated name go with the next pruning.
            for object_id, record in records.items():
                if record.hook == str(hook.id) and object_id != instance and not record.stale:
                    records[object_id] = replace(record, left_at=time.time(), approved=True)
            deadline = int(time.time() + self._client.ctx.remaining()) + 1
            records[instance] = replace(_record(hook), expected_until=deadline)
        if any(hook.outlives for hook in new):
            self._history.restart_clock()  # Helm gives each hook the whole timeout.
        if new:
            self._txn.save(history=self._history.entries, render_key="")

    def _advance(self, phase: HookPhase, hook: Desired, run: HookRun) -> HookRun:
        """Starts the run if its object is not there yet, and returns the run as it stands now."""
        instance = _instance(hook, run.id)
        try:
            resource = self._resource(hook)
            obj = self._client.reader.get(resource, instance.namespace, instance.name)
            if (namesake := self._namesake(hook)) is not None:
                return self._stand_in(phase, hook, run, resource, obj, namesake)
            if obj is None or not _is_of(obj, run):
                if run.state == "started":
                    return run.but(state="failed", message="it was deleted before it ended")
                if (obj := self._start(hook, run, resource, obj)) is None:
                    return run
                self._report(hook, phase, Action.CREATED, health_of(obj))
        except ApiError as error:
            raise _NotStartedError(_masked(hook, self._desired, error)) from None
        live = self._destination.cluster.live.note(obj)
        self._txn.records[instance] = replace(_record(hook), uid=live.uid)
        if hook.outlives and hook.id.kind not in (*RUN_TO_AN_END, CRD[1]):
            return run.but(state="succeeded")
        now = self._destination.cluster.health.assess(self._app, Check(hook.api_version, instance), self._client)
        # Only the object's own status fails a run. A Pod's trouble, such as no node being free, can pass.
        if live.health is Health.FAILED:
            return run.but(state="failed", message=now.message or "it failed")
        return run.but(state="succeeded" if now.health is Health.CURRENT else "started")

    def _namesake(self, hook: Desired) -> Desired | None:
        """Returns the ordinary object whose place the hook would take."""
        return self._desired.objects.get(hook.alias_of) if hook.alias_of and not hook.generate_name else None

    def _stand_in(
        self, phase: HookPhase, hook: Desired, run: HookRun, resource: Resource, old: Json | None, namesake: Desired
    ) -> HookRun:
        """Writes the hook over the ordinary object of its name, for the hooks that follow. That is never deleted.

        It writes nothing once the object's own turn is past, or if that would replace its generated values.
        """
        is_foreign = old is not None and not self._destination.owner.owns(owner_of(old))
        if phase is HookPhase.PRE_SYNC and not (is_foreign or (old is not None and namesake.is_random)):
            self._changes.has_begun_writing = self._changes.is_outdated = True
            written = self._client.writer.apply(resource, _body(hook, run.id), Guard.of(old) if old else ABSENT)
            uid = self._destination.cluster.live.note(written).uid
            self._txn.records[namesake.id] = replace(self._txn.records[namesake.id], uid=uid, manifest="")
        return run.but(state="succeeded", tidied=True)

    def _start(self, hook: Desired, run: HookRun, resource: Resource, old: Json | None) -> Json | None:
        """Returns the new object, or None while the `old` one of an earlier run is still terminating."""
        guard = ABSENT
        if old is not None:
            if objection := _objection_to_replacing(self._context, hook, old):
                raise _NotStartedError(objection)
            is_updated = hook.hook is not None and not hook.hook.replaces and hook.id.kind not in RUN_TO_AN_END
            if is_updated or self._must_stay(hook, old):
                guard = Guard.of(old)
            elif not self._delete(resource, _instance(hook, run.id), old["metadata"]["uid"]):
                return None
        self._changes.has_begun_writing = True
        # The server's caches may have yet to take in what was written for the sake of a deferred hook.
        deadline = time.monotonic() + (PATIENCE if hook.id in self._changes.plan.schedule.deferred else 0)
        while True:
            try:
                return self._client.writer.apply(resource, _body(hook, run.id), guard)
            except ApiError as error:
                if error.status == 409 or time.monotonic() >= deadline:
                    raise
                self._client.ctx.pause(0.25)

    def _await(self, phase: HookPhase, unfinished: dict[Check, Desired]) -> Halt | None:
        started = [check for check, hook in unfinished.items() if self._run_of(phase, hook).state == "started"]
        found = self._waiter.assess(started)
        # Runs that ended since `_advance` looked are left to the next reconcile, which stores that they did.
        if found and all(now.health is Health.CURRENT for now in found.values()):
            self._waiter.wake_in(0)
        for check, now in found.items():
            has_ended = now.health is Health.CURRENT
            if now.health is Health.FAILED and self._has_failed(unfinished[check], check.id):
                has_ended = True
                self._waiter.wake_in(0)
            if has_ended:
                found[check] = now._replace(health=Health.IN_PROGRESS)
        making_way = Assessment(Health.TERMINATING, "its last run is being deleted", is_watched=False)
        found |= dict.fromkeys(unfinished.keys() - found.keys(), making_way)
        for check, now in found.items():
            if check.id not in self._changes.hook_entries:
                self._report(unfinished[check], phase, Action.UNCHANGED, now.health, now.message)
        left, (check, hook) = self._waiter.seconds_left(), next(iter(unfinished.items()))
        if left is None or left > 0 or phase is HookPhase.SYNC_FAIL:
            return self._waiter.halt_unless_healthy(found, f"the {self._event(phase, hook)} hook", Reason.HOOK_FAILED)
        message = f"it did not end within the timeout of {format_duration(self._waiter.timeout)}"
        if found[check].message:
            message += f" ({found[check].message})"
        run = self._run_of(phase, hook).but(state="failed", message=message)
        self._store(phase, hook, run)
        return self._failure(phase, hook, run)

    def _has_failed(self, hook: Desired, instance: ObjectId) -> bool:
        """Whether the object's own status says so, which is what `_advance` goes by."""
        obj = self._client.reader.get(self._resource(hook), instance.namespace, instance.name)
        return obj is not None and self._destination.cluster.live.note(obj).health is Health.FAILED

    def _failure(self, phase: HookPhase, hook: Desired, run: HookRun) -> Halt | None:
        """Returns None for a test whose failure is to be ignored."""
        if hook.hook is not None and hook.hook.delete_on_failure:
            self._remove(phase, hook, run)
        release = self._desired.release
        if phase is HookPhase.TEST and release and ignores_test_failures(release.settings, self._operation):
            self._changes.hook_entries.pop(_instance(hook, run.id), None)
            return None
        self._report(hook, phase, Action.FAILED, Health.FAILED, run.message)
        if hook.outlives:
            self.tidy(phase)
        failed = f"the {self._event(phase, hook)} hook {_instance(hook, run.id)} failed: {run.message}"
        is_deleting = self._operation is Operation.UNINSTALL
        return Halt(Reason.HOOK_FAILED, failed if is_deleting else f"{failed}; {RETRY_ADVICE}", "failed")

    def _remove(self, phase: HookPhase, hook: Desired, run: HookRun) -> None:
        """Carries out the hook's delete policy, once."""
        if run.tidied:
            return
        instance, client = _instance(hook, run.id), self._client
        # If the kind is not served any more, the object has gone with its CRD.
        if resource := client.discovery.at_any_version(client.reader, hook.api_version, hook.id.kind):
            obj = client.reader.get(resource, instance.namespace, instance.name)
            if obj is not None and _is_of(obj, run) and not self._must_stay(hook, obj):
                self._delete(resource, instance, obj["metadata"]["uid"])
        self._history.note_hook(run_name(phase, hook.id), run.but(tidied=True))

    def _must_stay(self, hook: Desired, obj: Json) -> bool:
        if hook.id.kind in (*PROTECTED_KINDS, *self._app.spec.prune_guard.protected_kinds):
            return True
        # A Job cannot run again in place, and charts mark theirs `keep` only to have them survive an uninstall.
        return hook.id.kind not in RUN_TO_AN_END and markers_of(obj).prune in ("disabled", "confirm")

    def _delete(self, resource: Resource, object_id: ObjectId, uid: str) -> bool:
        """Returns whether the name is free now."""
        try:
            left = delete(self._client, resource, object_id, lambda obj: obj["metadata"]["uid"] == uid, sensitive=True)
        except ChangedError:
            return False
        return left is None

    def _store(self, phase: HookPhase, hook: Desired, run: HookRun) -> None:
        if run != self._run_of(phase, hook):
            if hook.outlives and run.state in ("succeeded", "failed"):
                run = run.but(ended_at=time.time())
                self._history.restart_clock()
            self._history.note_hook(run_name(phase, hook.id), run)
            self._txn.save(history=self._history.entries, render_key="")

    def _resource(self, hook: Desired) -> Resource:
        client = self._client
        if (resource := client.discovery.resource(client.reader, hook.api_version, hook.id.kind)) is None:
            raise _NotStartedError(f"the cluster does not serve the kind {hook.id.kind} in {hook.api_version}")
        self._destination.cluster.live.subscribe(client, resource, hook.id.namespace)
        return resource

    def _report(
        self, hook: Desired, phase: HookPhase, action: Action, health: Health = Health.UNKNOWN, message: str = ""
    ) -> None:
        instance = _instance(hook, self._run_of(phase, hook).id)
        entry = ChangeSetEntry(instance, hook.api_version, action, health, message, hook=phase)
        self._changes.hook_entries[instance] = entry


def _objection_to_replacing(context: DiffContext, hook: Desired, old: Json) -> str | None:
    """Says why a run may not take the place of the object that has its name, or returns None if it may."""
    holder = owner_of(old)
    if holder is None:
        return None if is_hook(old) else "an object of this name exists, and is not this App's"
    return None if context.owner.owns(holder) else context.objection_to_adopting(hook.id, holder)


def _record(hook: Desired) -> Record:
    return Record(hook.api_version, hook=str(hook.id), outlives=hook.outlives)


def _phases(hook: Desired, operation: Operation) -> frozenset[HookPhase]:
    return hook.hook.phases(operation) if hook.hook and not hook.markers.hands_off else frozenset()


def _members(desired: DesiredSet, group: RunHooks, operation: Operation) -> list[Desired]:
    in_wave = (hook for hook in desired.hooks.values() if (hook.wave or 0) == group.wave)
    members = [hook for hook in in_wave if group.phase in _phases(hook, operation)]
    return sorted(members, key=lambda hook: (hook.stage, hook.id))


def _instance(hook: Desired, run: str) -> ObjectId:
    """The object of one run. A hook with `generateName` gets a new one each time."""
    if hook.generate_name:
        return hook.id._replace(name=hook.generate_name[:_LONGEST_PREFIX] + run)
    return hook.alias_of or hook.id


def _body(hook: Desired, run: str) -> Json:
    body = hook.body()
    metadata = body["metadata"]
    metadata["name"] = _instance(hook, run).name
    metadata["annotations"] = {**metadata.get("annotations", {}), RUN_ANNOTATION: run}
    if hook.id.group_kind == JOB and isinstance(ttl := dig(body, "spec", "ttlSecondsAfterFinished"), int):
        body["spec"]["ttlSecondsAfterFinished"] = max(ttl, _SHORTEST_TTL)
    return body


def _is_of(obj: Json, run: HookRun) -> bool:
    return bool(dig(obj, "metadata", "annotations", RUN_ANNOTATION) == run.id)


def _masked(hook: Desired, desired: DesiredSet, error: ApiError) -> str:
    return shorten(Mask(hook.body(), secrets=desired.secrets).text(f"{hook.origin}: {error.message}"))
