"""Runs hooks. Each run is recorded before it starts and names its object, so no crash can start it twice."""

import time
from dataclasses import replace

from gitopsd.core.fields.markers import markers_of
from gitopsd.core.health.rules import health_of
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.history import HookRun
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.masking import Mask
from gitopsd.core.objects import hooks
from gitopsd.core.objects.hooks import Phase
from gitopsd.core.objects.identity import JOB, Json, ObjectId, dig, owner_of
from gitopsd.core.objects.resource import Resource
from gitopsd.core.reason import Reason
from gitopsd.core.release.rollout import Halt, RunHooks
from gitopsd.core.render.desired import Desired, DesiredSet
from gitopsd.core.spec.app import PROTECTED_KINDS
from gitopsd.core.status import Action, ChangeSetEntry
from gitopsd.core.text import shorten
from gitopsd.kube.client import ABSENT, Guard
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.journal import HistoryRecorder
from gitopsd.reconcile.wait import Awaiting
from gitopsd.reconcile.work import Work
from gitopsd.runtime.clusters.health.tracker import Assessment, Check
from gitopsd.ssa.delete import ChangedError, delete

_SHORTEST_TTL = 300
"""A Job that went before we saw how it ended could not be told from one that failed."""
_LONGEST_PREFIX = 55


class _NotStartedError(Exception):
    pass


class HookRuns:
    def __init__(self, work: Work, desired: DesiredSet, recorder: HistoryRecorder, awaiting: Awaiting) -> None:
        self._work, self._desired, self._recorder, self._awaiting = work, desired, recorder, awaiting

    def due(self) -> frozenset[RunHooks]:
        current = self._recorder.current
        if (current is not None and current.finished) or self._recorder.skips_hooks:
            return frozenset()
        installs = self._recorder.installs
        every = self._desired.hooks.values()
        return frozenset(RunHooks(phase, hook.wave or 0) for hook in every for phase in _phases(hook, installs))

    def check(self) -> None:
        """Before a revision begins: finds invalid hooks, and for a plan lists those that would run."""
        for group in self.due():
            for hook in self._members(group):
                if self._work.ask.dry and group.phase is not Phase.SYNC_FAIL:
                    self._row(hook, hook.id, group.phase, Action.CREATED, Health.NOT_FOUND)
                try:
                    if hook.resource is not None and hook.id.namespace not in self._work.new_namespaces:
                        self._work.client.reader.dry_run_create(hook.resource, self._body(hook, "preview"))
                except ApiError as error:
                    if error.api_status.is_invalid:
                        self._work.invalid_hooks += 1
                        self._row(hook, hook.id, group.phase, Action.FAILED, message=self._masked(hook, error))

    def run(self, group: RunHooks) -> Halt | None:
        members, unfinished = self._members(group), dict[Check, Desired]()
        self._record_starts(group.phase, members)
        for hook in members:
            run = self._run_of(group.phase, hook)
            check = Check(hook.api_version, _instance(hook, run.id))
            if run.state in ("starting", "started"):
                try:
                    self._advance(group.phase, hook, run)
                except _NotStartedError as problem:
                    self._work.hook_refused = True
                    self._row(hook, check.id, group.phase, Action.FAILED, message=str(problem))
                    return Halt(Reason.HOOK_FAILED, f"the {group.phase} hook {check.id}: {problem}", "failed")
            if (run := self._run_of(group.phase, hook)).state == "failed":
                return self._failure(group.phase, hook, run)
            if run.state != "succeeded":
                unfinished[check] = hook
        return self._await(group.phase, unfinished) if unfinished else None

    def tidy(self, phase: Phase) -> None:
        for hook in self._desired.hooks.values():
            run = self._recorder.begin().hooks.get(_name(phase, hook))
            if run is not None and hook.hook is not None and hook.hook.delete_on_success:
                self._remove(phase, hook, run)

    def _members(self, group: RunHooks) -> list[Desired]:
        installs = self._recorder.installs
        found = (hook for hook in self._desired.hooks.values() if (hook.wave or 0) == group.wave)
        return sorted((hook for hook in found if group.phase in _phases(hook, installs)), key=lambda h: (h.stage, h.id))

    def _run_of(self, phase: Phase, hook: Desired) -> HookRun:
        return self._recorder.begin().hooks[_name(phase, hook)]

    def _record_starts(self, phase: Phase, members: list[Desired]) -> None:
        work, current = self._work, self._recorder.begin()
        for hook in (new := [hook for hook in members if _name(phase, hook) not in current.hooks]):
            run = HookRun(id=work.services.digest([current.digest, current.waiting_since, _name(phase, hook)])[:7])
            self._recorder.note_hook(_name(phase, hook), run)
            instance, records = _instance(hook, run.id), work.txn.records
            # Earlier runs of a hook with a generated name go with the next pruning.
            for object_id, record in records.items():
                if record.hook == str(hook.id) and object_id != instance and not record.stale:
                    records[object_id] = replace(record, left_at=time.time(), approved=True)
            deadline = int(time.time() + work.client.ctx.remaining()) + 1
            records[instance] = Record(hook.api_version, expected_until=deadline, hook=str(hook.id))
        if new:
            self._save()

    def _advance(self, phase: Phase, hook: Desired, run: HookRun) -> None:
        work, instance = self._work, _instance(hook, run.id)
        try:
            resource = self._resource(hook)
            live = work.client.reader.get(resource, instance.namespace, instance.name)
            if run.state == "started" and not _is_of(live, run):
                return self._note(phase, hook, run.but(state="failed", message="it was deleted before it ended"))
            if not _is_of(live, run):
                if (live := self._start(hook, run, resource, live)) is None:
                    return None
                self._row(hook, instance, phase, Action.CREATED, health_of(live))
        except ApiError as error:
            raise _NotStartedError(self._masked(hook, error)) from None
        assert live is not None
        summary = work.cluster.live.note(live)
        work.txn.records[instance] = Record(hook.api_version, summary.uid, hook=str(hook.id))
        why = work.cluster.health.assess(work.app, Check(hook.api_version, instance), work.client)
        # Not for a Pod's trouble, such as no node being free: that can pass.
        if summary.health is Health.FAILED:
            return self._note(phase, hook, run.but(state="failed", message=why.message or "it failed"))
        return self._note(phase, hook, run.but(state="succeeded" if why.health is Health.CURRENT else "started"))

    def _start(self, hook: Desired, run: HookRun, resource: Resource, old: Json | None) -> Json | None:
        """None while an earlier run's object is still terminating."""
        work, guard = self._work, ABSENT
        if old is not None:
            labelled = owner_of(old)
            if not (work.owner.owns(labelled) or (labelled is None and hooks.is_hook(old))):
                raise _NotStartedError("an object of this name exists, and is not this App's")
            if self._must_stay(hook, old):
                guard = Guard.of(old)
            elif self._delete(resource, hook.id, old["metadata"]["uid"]) is not None:
                return None
        work.wrote = True
        return work.client.writer.apply(resource, self._body(hook, run.id), guard)

    def _await(self, phase: Phase, unfinished: dict[Check, Desired]) -> Halt | None:
        started = [check for check, hook in unfinished.items() if self._run_of(phase, hook).state == "started"]
        found = self._awaiting.assess(started)
        if all(assessment.health is Health.CURRENT for assessment in found.values()) and found:
            self._work.wake(time.monotonic())  # It ended between two looks.
        found = {check: why._replace(health=_unfinished(why.health)) for check, why in found.items()}
        making_way = Assessment(Health.TERMINATING, "its last run is being deleted", is_watched=False)
        found |= dict.fromkeys(unfinished.keys() - found.keys(), making_way)
        for check, why in found.items():
            if check.id not in self._work.hook_entries:
                self._row(unfinished[check], check.id, phase, Action.UNCHANGED, why.health, why.message)
        if (left := self._awaiting.seconds_left()) is not None and left <= 0 and phase is not Phase.SYNC_FAIL:
            check, hook = next(iter(unfinished.items()))
            late = f"it did not end within the App's timeout{f' ({found[check].message})' * bool(found[check].message)}"
            self._note(phase, hook, self._run_of(phase, hook).but(state="failed", message=late))
            return self._failure(phase, hook, self._run_of(phase, hook))
        return self._awaiting.halt_unless_healthy(found, f"the {phase} hook", Reason.HOOK_FAILED)

    def _failure(self, phase: Phase, hook: Desired, run: HookRun) -> Halt:
        instance = _instance(hook, run.id)
        self._row(hook, instance, phase, Action.FAILED, Health.FAILED, run.message)
        if hook.hook is not None and hook.hook.delete_on_failure:
            self._remove(phase, hook, run)
        advice = "to run it again, trigger the App by name"
        return Halt(Reason.HOOK_FAILED, f"the {phase} hook {instance} failed: {run.message}; {advice}", "failed")

    def _remove(self, phase: Phase, hook: Desired, run: HookRun) -> None:
        if run.tidied:
            return
        instance, resource = _instance(hook, run.id), self._resource(hook)
        live = self._work.client.reader.get(resource, instance.namespace, instance.name)
        if live is not None and _is_of(live, run) and not self._must_stay(hook, live):
            self._delete(resource, instance, live["metadata"]["uid"])
        self._recorder.note_hook(_name(phase, hook), run.but(tidied=True))

    def _must_stay(self, hook: Desired, live: Json) -> bool:
        is_protected = hook.id.kind in (*PROTECTED_KINDS, *self._work.app.spec.prune_guard.protected_kinds)
        # A Job cannot run again in place, and charts mark theirs `keep` only to have them survive an uninstall.
        return is_protected or (
            hook.id.kind not in ("Job", "Pod") and markers_of(live).prune in ("disabled", "confirm")
        )

    def _delete(self, resource: Resource, object_id: ObjectId, uid: str) -> Json | None:
        try:
            client = self._work.client
            return delete(client, resource, object_id, lambda live: live["metadata"]["uid"] == uid, sensitive=True)
        except ChangedError:
            return {}

    def _note(self, phase: Phase, hook: Desired, run: HookRun) -> None:
        if run != self._run_of(phase, hook):
            self._recorder.note_hook(_name(phase, hook), run)
            self._save()

    def _save(self) -> None:
        self._work.txn.save(history=self._recorder.history, render_key="")

    def _resource(self, hook: Desired) -> Resource:
        client = self._work.client
        if (resource := client.discovery.resource(client.reader, hook.api_version, hook.id.kind)) is None:
            raise _NotStartedError(f"the cluster does not serve the kind {hook.id.kind} in {hook.api_version}")
        self._work.cluster.live.subscribe(client, resource, hook.id.namespace)
        return resource

    def _body(self, hook: Desired, run: str) -> Json:
        body = hook.body()
        metadata = body["metadata"]
        metadata["name"] = _instance(hook, run).name
        metadata["annotations"] = {**metadata.get("annotations", {}), hooks.RUN_ANNOTATION: run}
        if hook.id.group_kind == JOB and isinstance(ttl := dig(body, "spec", "ttlSecondsAfterFinished"), int):
            body["spec"]["ttlSecondsAfterFinished"] = max(ttl, _SHORTEST_TTL)
        return body

    def _masked(self, hook: Desired, error: ApiError) -> str:
        return shorten(Mask(hook.body(), secrets=self._desired.secrets).text(f"{hook.origin}: {error.message}"))

    def _row(
        self,
        hook: Desired,
        instance: ObjectId,
        phase: Phase,
        action: Action,
        health: Health = Health.UNKNOWN,
        message: str = "",
    ) -> None:
        self._work.hook_entries[instance] = ChangeSetEntry(
            instance, hook.api_version, action, health, message, hook=phase
        )


def _phases(hook: Desired, installs: bool) -> frozenset[Phase]:
    return hook.hook.phases(installs=installs) if hook.hook and not hook.markers.hands_off else frozenset()


def _name(phase: Phase, hook: Desired) -> str:
    return f"{phase} {hook.id}"


def _instance(hook: Desired, run: str) -> ObjectId:
    return hook.id._replace(name=hook.generate_name[:_LONGEST_PREFIX] + run) if hook.generate_name else hook.id


def _is_of(live: Json | None, run: HookRun) -> bool:
    return bool(dig(live, "metadata", "annotations", hooks.RUN_ANNOTATION) == run.id)


def _unfinished(health: Health) -> Health:
    return Health.IN_PROGRESS if health is Health.CURRENT else health
