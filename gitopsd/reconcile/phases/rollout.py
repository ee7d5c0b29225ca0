"""The fourth phase: takes the steps that `core.release.rollout` puts in order, from the first write to the pruning.

A rollout that has to wait holds no worker. It halts, and a later reconcile finds the earlier steps done.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

from gitopsd.core.errors import GitopsdError
from gitopsd.core.helm import remediation
from gitopsd.core.inventory.records import intended, verified
from gitopsd.core.objects.helm import Operation, is_helm_hook
from gitopsd.core.objects.hooks import HookPhase
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.reason import Reason
from gitopsd.core.release import rollout
from gitopsd.core.release.rollout import Facts, Halt, Progress
from gitopsd.core.release.target import Mode
from gitopsd.core.render.desired import Desired
from gitopsd.core.status import Action
from gitopsd.core.text import listed, shorten
from gitopsd.reconcile.changes import ChangePlan, ChangeSet
from gitopsd.reconcile.phases.load import Task
from gitopsd.reconcile.result import earliest
from gitopsd.reconcile.state.history import HistoryRecorder
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.reconcile.steps.apply import StageApplier, create_namespace
from gitopsd.reconcile.steps.hooks import HookRunner, due_runs
from gitopsd.reconcile.steps.prune import Pruner, PruneResult
from gitopsd.reconcile.steps.wait import HealthWaiter, checks_of
from gitopsd.runtime.clusters.health.tracker import HealthVerdict
from gitopsd.runtime.clusters.live_cache import UNKNOWN
from gitopsd.runtime.fetches import FetchPending

_SHORTEST_POLL, _LONGEST_POLL = 0.5, 15.0


@dataclass(frozen=True)
class RolloutResult:
    changes: ChangeSet
    progress: Progress
    is_applied: bool
    """Every object of the revision has been written."""
    pruned: PruneResult | None
    """None if nothing is stale, or if the rollout did not get as far."""
    unpruned: list[ObjectId]
    """The stale objects that the pruning would have judged, had the rollout got as far."""
    verdicts: tuple[HealthVerdict, ...]
    wake_at: float | None
    error: GitopsdError | None


def roll_out(task: Task, plan: ChangePlan, history: HistoryRecorder, pruner: Pruner) -> RolloutResult:
    """Takes no step if the plan was cut short by an error."""
    return _Rollout(task, plan, history, pruner).run()


class _Rollout:
    def __init__(self, task: Task, plan: ChangePlan, history: HistoryRecorder, pruner: Pruner) -> None:
        self._task, self._app, self._request, self._txn = task, task.build.app, task.request, task.state.txn
        self._plan, self._mode = plan, plan.decision.mode
        self._history, self._pruner = history, pruner
        self._changes = ChangeSet(self._plan)
        self._waiter = HealthWaiter(self._app, self._changes, self._txn.records, self._history)
        self._pruned: PruneResult | None = None
        self._waves: frozenset[int] = frozenset()
        desired, digests = self._plan.rendered.desired, self._plan.rendered.digests
        # Only a new revision waits between its waves; a repair waits for nothing.
        if desired and self._mode is Mode.SYNC and self._txn.stored.applied != digests.deployment_and_policy:
            self._waves = frozenset(item.wave or 0 for item in desired.objects.values())

    def run(self) -> RolloutResult:
        changes, progress, error = self._changes, Progress(), self._plan.error
        if self._plan.is_overtaken and not self._history.begun.finished:
            halt = Halt(Reason.CONTESTED, "someone ran helm during the rollout, which ends here", "failed")
            progress = Progress(frozenset({rollout.Begin()}), halt)
        try:
            while error is None and not isinstance(step := rollout.next_step(progress, self._facts()), rollout.Done):
                progress = progress.after(step, self._take(step))
        except GitopsdError as raised:
            error = raised
        is_applied = not (error or changes.failures or changes.stages_to_write() or changes.is_outdated)
        if is_applied and progress.halt is None and rollout.Prune() in progress.done:
            self._confirm_creations()
        # A dry run still shows what would be written, unless a failure means that nothing would be.
        if not self._request.dry_run or self._changes.is_stopped(self._app.spec):
            self._call_off_writes(error)
        unpruned, records = [], self._txn.records
        if self._pruned is None and self._app.spec.prune:
            unpruned = [stale for stale in self._txn.stale() if records[stale].uid and not records[stale].stray]
        verdicts, wake_at = tuple(self._waiter.verdicts), earliest(self._plan.wake_at, self._waiter.wake_at)
        return RolloutResult(changes, progress, is_applied, self._pruned, unpruned, verdicts, wake_at, error)

    def _facts(self) -> Facts:
        spec, changes = self._app.spec, self._changes
        if self._request.dry_run:
            return Facts(changes.on_error(spec), changes.failures)
        if self._mode is Mode.REPAIR:
            return Facts("continue", changes.failures, to_write=changes.stages_to_write(), only_writes=True)
        return Facts(
            changes.on_error(spec),
            changes.failures,
            has_begun=self._history.current is not None,
            to_write=changes.stages_to_write(),
            waves=self._waves,
            hooks=self._plan.hooks.due if self._mode.prunes_and_saves else frozenset(),
            awaits=rollout.AwaitHealth(spec.waits) if spec.waits or spec.health_checks else None,
            is_helm_release=self._plan.release is not None,
            despite_failures=frozenset(map(changes.turn_of, changes.despite_failures(spec))),
            prunes_before_waiting=spec.dialect == "flux",
        )

    def _take(self, step: rollout.Step) -> Halt | None:
        """Returns why the rollout cannot go on now, if it cannot."""
        changes, destination, desired = self._changes, self._plan.destination, self._plan.rendered.desired
        match step:
            case rollout.Begin():
                self._begin()
            case rollout.RecordIntent():
                with self._task.timer("state"):
                    record_intent(self._txn, changes, self._history.commit, history=self._history.entries)
                if self._plan.namespace_to_create:
                    create_namespace(destination, self._plan.namespace_to_create)
            case rollout.WriteStage():
                with self._task.timer("apply"):
                    halt = self._write(step)
                self._note_creations()
                return halt
            case rollout.RunHooks():
                runner = HookRunner(self._app, changes, self._txn, self._history, self._waiter)
                return self._await_kinds(runner.yet_to_start(step)) or runner.run(step)
            case rollout.TidyHooks(phase):
                HookRunner(self._app, changes, self._txn, self._history, self._waiter).tidy(phase)
            case rollout.AwaitWave(wave) if desired is not None:
                entries = (entry for entry in changes.entries() if (desired.objects[entry.id].wave or 0) == wave)
                found = self._waiter.assess(checks_of(entries))
                return self._waiter.halt_unless_healthy(found, f"wave {wave}", Reason.HEALTH_CHECK_FAILED)
            case rollout.AwaitHealth(of_everything, before):
                own = self._waiter.awaited(changes.entries()) if of_everything else []
                found = self._waiter.assess([*own, *destination.cluster.health.named_by(self._app, destination.client)])
                halt = self._waiter.halt_unless_healthy(found, "health", Reason.HEALTH_CHECK_FAILED)
                if halt is not None and halt.state == "failed" and before is HookPhase.POST_SYNC:
                    return self._naming_waiting_hooks(halt)
                return halt
            case rollout.Prune():
                is_syncing = self._mode is Mode.SYNC and not self._request.dry_run
                if desired and is_syncing and not self._history.begun.finished:
                    HookRunner(self._app, changes, self._txn, self._history, self._waiter).adopt_idle()
                try:
                    with self._task.timer("prune"):
                        return self._prune()
                except FetchPending as pending:
                    if self._request.dry_run:
                        raise
                    # What was written before must still be saved.
                    return Halt(Reason.PROGRESSING, shorten(f"deletions are {pending.message}"))
            case _:
                raise AssertionError(f"this rollout cannot take the step {step}")
        return None

    def _naming_waiting_hooks(self, halt: Halt) -> Halt:
        """Pods that need a chart's `post-install` hook in order to become ready would wait for ever."""
        desired = self._plan.rendered.desired
        runs = due_runs(self._plan.hooks, desired) if desired else []
        waiting = [hook.id for hook, group in runs if group.phase is HookPhase.POST_SYNC and is_helm_hook(hook.body())]
        if not waiting:
            return halt
        advice = "Helm would not wait, and neither does `helm.lifecycle: release`"
        return halt._replace(message=f"{halt.message}; the hook {listed(sorted(waiting))} waits for that; {advice}")

    def _write(self, stage: rollout.WriteStage) -> Halt | None:
        """A deferred object waits, up to the App's timeout, for its kind to be served and its webhook to answer."""
        changes, current = self._changes, self._history.current
        due = changes.due_at(stage)
        if halt := self._await_kinds(plan.desired for plan in due):
            return halt
        has_failed = current is not None and current.result == "Failed"
        StageApplier(changes, self._txn, self._task.state.cache).apply(stage, is_patient=not has_failed)
        halt = None
        for planned in (plan for plan in due if plan.desired.id in self._plan.schedule.deferred):
            result = changes.plans[planned.desired.id]
            if result.api_status is not None and result.api_status.by_unreachable_webhook and self._may_wait():
                changes.plans[planned.desired.id] = planned
                halt = self._poll(f"waiting for the webhook of {planned.desired.id}: {result.entry.message}")
        return halt

    def _await_kinds(self, due: Iterable[Desired]) -> Halt | None:
        """Also halts once a kind has come, since only the next build can tell its objects' scope and namespace."""
        unknown = {(item.api_version, item.id.kind) for item in due if item.resource is None}
        if not (unknown and self._may_wait()):
            return None
        if all(self._plan.destination.served_now(*kind) for kind in unknown):
            self._waiter.wake_in(_SHORTEST_POLL)
        names = listed(f"{kind} in {api_version}" for api_version, kind in sorted(unknown))
        return self._poll(f"waiting for the cluster to serve the kind {names}")

    def _may_wait(self) -> bool:
        current, left = self._history.current, self._waiter.seconds_left()
        return self._mode is Mode.SYNC and current is not None and current.result == "Progressing" and (left or 0) > 0

    def _poll(self, message: str) -> Halt:
        """No watch tells of what is awaited. The pauses grow with the wait, as each reconcile may need a build."""
        left = self._waiter.seconds_left() or 0
        self._waiter.wake_in(min(max((self._waiter.timeout - left) / 4, _SHORTEST_POLL), _LONGEST_POLL, left))
        return Halt(Reason.PROGRESSING, shorten(message))

    def _begin(self) -> None:
        """A revision enters the history only if something of it may be written."""
        changes, spec = self._changes, self._app.spec
        writes_nothing = self._request.dry_run or (changes.is_stopped(spec) and not changes.despite_failures(spec))
        if self._mode.prunes_and_saves and not writes_nothing:
            hooks = self._plan.hooks
            self._history.begin(
                self._plan.release, installs=hooks.operation is Operation.INSTALL, has_hooks=hooks.are_run
            )
            undo, retry_at = remediation.response_to_failure(self._app.spec.release, self._history.entries)
            if self._request.manual or (undo is None and 0 < retry_at <= time.time()):
                self._history.retry()

    def _note_creations(self) -> None:
        """What a later revision creates does not count toward the prune guard until a rollout has finished."""
        if sum(entry.began for entry in self._history.entries) < 2 and not self._may_be_undone():
            return
        for object_id in self._changes.written:
            record = self._txn.records[object_id]
            if not record.uid and self._changes.plans[object_id].entry.action is Action.CREATED:
                self._txn.records[object_id] = replace(record, provisional=True)

    def _confirm_creations(self) -> None:
        for object_id, record in self._txn.records.items():
            if record.provisional and not record.stale:
                self._txn.records[object_id] = replace(record, provisional=False)

    def _may_be_undone(self) -> bool:
        """Whether the failure of a later step, such as a test, would delete what this revision of a release creates."""
        settings, release, current = self._app.spec.release, self._plan.release, self._history.current
        if settings is None or release is None or (current is not None and current.finished):
            return False
        return remediation.may_delete_its_creations(settings, release)

    def _prune(self) -> Halt | None:
        if not self._may_be_undone():
            self._confirm_creations()
        if not self._txn.stale():
            return None
        update_records(self._txn, self._changes)
        workloads = (object_id for object_id, record in self._txn.records.items() if record.used_before)
        self._pruned = self._pruner.prune(
            self._request,
            written=self._changes.written,
            still_rolling=set(filter(self._is_rolling, workloads)),
            report_only_because="" if self._mode.prunes_and_saves else self._plan.decision.why,
        )
        if self._pruned.error is not None:
            raise self._pruned.error
        if self._request.dry_run:
            return None
        if self._pruned.terminating:
            return Halt(Reason.PROGRESSING, shorten(f"waiting for the deletion of {self._pruned.terminating}"))
        deleted = {found for found, entry in self._pruned.entries.items() if entry.action is Action.PRUNED}
        for object_id, plan in self._changes.plans.items():
            impact = plan.entry.impact if plan.entry.action is Action.HELD else None
            if impact is not None and not deleted.isdisjoint(impact.objects):
                self._waiter.wake_in(0)
                return Halt(
                    Reason.PROGRESSING, f"{object_id} is judged again, as objects that it was held for are gone"
                )
        return None

    def _is_rolling(self, workload: ObjectId) -> bool:
        """Whether the workload may still have Pods of an earlier template."""
        if (plan := self._changes.plans.get(workload)) is not None:
            return plan.write is not None or plan.live is None or not plan.live.rolled_over
        live = self._plan.destination.live(self._txn.records[workload].api_version, workload)
        return live is UNKNOWN or (isinstance(live, LiveObject) and not live.rolled_over)

    def _call_off_writes(self, error: GitopsdError | None) -> None:
        if error is not None:
            why = "the pass was stopped"
        elif self._changes.failures:
            why = "another object failed"
        else:
            why = "its turn is to come"
        is_plan = self._request.dry_run and error is None
        going_ahead = {plan.desired.id for plan in self._changes.despite_failures(self._app.spec) if is_plan}
        for object_id, plan in self._changes.plans.items():
            if plan.write is not None and object_id not in going_ahead:
                self._changes.plans[object_id] = plan.left_undone(f"not applied, as {why}")


def record_intent(txn: InventoryTransaction, changes: ChangeSet, commit: str, **header: object) -> None:
    """Lists in the inventory what is about to be made, so that a crash leaves nothing unrecorded.

    It stores nothing if the records already cover the writes, as they do for most updates.
    """
    deadline = int(time.time() + changes.plan.destination.client.ctx.remaining()) + 1
    pending = [object_id for object_id, plan in changes.plans.items() if plan.write is not None]
    for object_id in pending:
        txn.records[object_id] = intended(txn.records[object_id], changes.plans[object_id], deadline)
    if any(txn.records[object_id] != txn.stored.records.get(object_id) for object_id in pending):
        txn.save(render_key="", removal="", revision=txn.stored.revision or commit, **header)


def update_records(txn: InventoryTransaction, changes: ChangeSet) -> None:
    """Notes in memory what is now known of each object that was diffed."""
    for object_id, plan in changes.plans.items():
        if plan.write is None:
            policy_digest, _ = changes.plan.digests_before[object_id]
            owner = changes.plan.destination.owner
            txn.records[object_id] = verified(txn.records[object_id], plan, policy_digest, owner)
        else:
            txn.records[object_id] = intended(txn.records[object_id], plan, 0)
