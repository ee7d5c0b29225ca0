"""One pass over one App: the steps that core.rollout decides, for `plan`, `sync` and the daemon alike."""

import time
from dataclasses import replace

import structlog

from gitopsd.core.errors import BuildError, GitopsdError
from gitopsd.core.inventory import history
from gitopsd.core.inventory.prune import PruneRules
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.reason import Reason
from gitopsd.core.release import rollout
from gitopsd.core.release.dependencies import Blocker
from gitopsd.core.release.rollout import Halt
from gitopsd.core.render.desired import Desired, DesiredSet
from gitopsd.core.spec.app import App
from gitopsd.reconcile import concluding, recording, spot_repair
from gitopsd.reconcile.apply import StageWriter, batch_of
from gitopsd.reconcile.claims import Claimant, Claims, SourceRevision
from gitopsd.reconcile.examining import Examiner
from gitopsd.reconcile.finishing import Finishing
from gitopsd.reconcile.hook_runs import HookRuns
from gitopsd.reconcile.journal import HistoryRecorder
from gitopsd.reconcile.prune.pruner import Pruning, Surroundings
from gitopsd.reconcile.result import ReconcileResult, blocked, failed
from gitopsd.reconcile.stance import is_a_repair, only_reported, stance_of
from gitopsd.reconcile.triage import Triage
from gitopsd.reconcile.wait import Awaiting
from gitopsd.reconcile.work import Request, Work
from gitopsd.runtime.clusters.live_cache import UNKNOWN
from gitopsd.runtime.services import Services


def reconcile(services: Services, app: App, source_revision: SourceRevision, ask: Request) -> ReconcileResult:
    """A failure is part of the result."""
    revision = source_revision.artifact.revision.id
    with structlog.contextvars.bound_contextvars(app=str(app.key), source=str(app.source_key), revision=revision):
        try:
            if ask.drift is not None:
                work = Work.begin(services, app, source_revision.artifact, ask)
                if repaired := spot_repair.repair(work, _claims_for(work, source_revision), ask.drift):
                    return repaired
            return _Pass(Work.begin(services, app, source_revision.artifact, ask), source_revision).run()
        except GitopsdError as error:
            return failed(app, error, revision)


def _claims_for(work: Work, source_revision: SourceRevision) -> Claims:
    since = work.services.sources.of(source_revision.source).moved_at if work.services.role.is_daemon else 0
    return Claims(
        work.services, work.client.ctx, Claimant(work.app.key, work.app.access, work.cluster), source_revision, since
    )


class _Pass:
    def __init__(self, work: Work, source_revision: SourceRevision) -> None:
        self._work, self._services, self._spec, self._ask = work, work.services, work.app.spec, work.ask
        self._claims = _claims_for(work, source_revision)
        self._recorder = HistoryRecorder(work)
        self._awaiting = Awaiting(work, self._recorder)
        self._stance = stance_of(work, self._recorder.current)
        self._waves: frozenset[int] = frozenset()
        self._writer: StageWriter | None = None
        self._hooks: HookRuns | None = None
        self._pruning: Pruning | None = None

    def run(self) -> ReconcileResult:
        work, blocker = self._work, self._ask.blocker
        latest = history.deployed(self._recorder.history)
        # Without what it depends on, a new revision may not even build.
        if blocker and self._spec.mode != "observe" and (latest is None or latest.key != work.content_digest):
            return self._blocked(blocker)
        progress, error = rollout.Progress(), None
        try:
            while not isinstance(step := rollout.next_step(progress, self._facts()), rollout.Done):
                progress = progress.after(step, self._take(step))
        except GitopsdError as stopped:
            error = stopped
        if blocker and self._stance.is_held_back and not self._ask.frozen:
            return self._blocked(blocker)
        result = Finishing(work, self._recorder, self._awaiting, self._stance, self._pruning).finish(progress, error)
        if blocker and blocker.is_mistake and result.status.ready:
            status = replace(self._blocked(blocker).status, objects=result.status.objects)
            return replace(result, status=status, blocker=blocker, stopped_short=True)
        return result

    def _blocked(self, blocker: Blocker) -> ReconcileResult:
        return blocked(self._work.app, self._work.artifact.revision.id, self._work.key, blocker)

    def _facts(self) -> rollout.Facts:
        work, spec = self._work, self._spec
        if self._ask.dry:
            return rollout.Facts(spec.on_error, work.failures)
        if self._ask.repairs:
            batches = frozenset(batch_of(plan) for plan in work.plans.values() if plan.write is not None)
            return rollout.Facts("continue", work.failures, to_write=batches)
        return rollout.Facts(
            spec.on_error,
            work.failures,
            has_begun=self._recorder.current is not None,
            to_write=frozenset(batch_of(plan) for plan in work.plans.values() if plan.write is not None),
            waves=self._waves,
            hooks=self._hooks.due() if self._hooks and self._stance.may_finish else frozenset(),
            awaits=rollout.AwaitHealth(spec.waits) if spec.waits or spec.health_checks else None,
        )

    def _take(self, step: rollout.Step) -> Halt | None:
        work = self._work
        match step:
            case rollout.Examine():
                self._examine()
            case rollout.RecordIntent() | rollout.Prune() if self._ask.repairs:
                pass
            case rollout.RecordIntent():
                with work.timed("state"):
                    recording.record_intent(work, self._recorder)
                if self._writer is not None and work.creates_namespace:
                    self._writer.create_namespace(self._spec.namespace)
            case rollout.WriteStage() if self._writer is not None:
                with work.timed("apply"):
                    self._writer.write(step)
            case rollout.RunHooks() if self._hooks is not None:
                return self._hooks.run(step)
            case rollout.TidyHooks(phase) if self._hooks is not None:
                self._hooks.tidy(phase)
            case rollout.AwaitWave(wave) if work.desired is not None:
                entries = (
                    entry for entry in concluding.rows_of(work) if (work.desired.objects[entry.id].wave or 0) == wave
                )
                found = self._awaiting.assess(concluding.checks_of(entries))
                return self._awaiting.halt_unless_healthy(found, f"wave {wave}", Reason.HEALTH_CHECK_FAILED)
            case rollout.AwaitHealth(of_everything):
                own = concluding.checks_of(concluding.rows_of(work)) if of_everything else []
                found = self._awaiting.assess([*own, *self._work.cluster.health.named_by(work.app, work.client)])
                return self._awaiting.halt_unless_healthy(found, "health", Reason.HEALTH_CHECK_FAILED)
            case rollout.Prune():
                with work.timed("prune"):
                    self._prune()
        return None

    def _examine(self) -> None:
        work, triage, current = self._work, Triage(self._work), self._recorder.current
        with work.timed("observe"):
            is_proven = not (current and current.has_hooks and not current.finished) and triage.prove_all()
        if not is_proven:
            work.entries.clear()
            work.desired = self._build()
            with work.timed("observe"):
                self._compare(work.desired, triage)
        is_refused = work.failures and self._spec.on_error == "stop"
        if self._stance.may_finish and not (self._ask.dry or is_refused):
            self._recorder.begin()
            if self._ask.manual:
                self._recorder.retry()

    def _compare(self, desired: DesiredSet, triage: Triage) -> None:
        work, restraint = self._work, self._stance.restraint
        stale = triage.sort(desired)
        if work.damage or (work.is_first and self._work.cluster.live.has_seen_objects_of(work.app.key)):
            work.losses.append(f"{work.damage or 'the inventory was missing'}; its objects are adopted again")
            triage.find_strays(desired)
        examiner = Examiner(work, desired, triage, self._claims)
        self._writer = StageWriter(work, examiner)
        examiner.examine_all(stale, will_apply=not restraint)
        if restraint:
            work.new_namespaces.clear()
            work.plans |= {key: only_reported(work, plan, restraint) for key, plan in work.plans.items() if plan.write}
        elif self._ask.repairs:
            work.plans |= {key: plan.left_undone("") for key, plan in work.plans.items() if not is_a_repair(work, plan)}
        elif not self._stance.is_applied:
            self._waves = frozenset(item.wave or 0 for item in desired.objects.values())
        if desired.hooks:
            self._hooks = HookRuns(work, desired, self._recorder, self._awaiting)
            if self._recorder.current is None and not restraint:
                self._hooks.check()

    def _build(self) -> DesiredSet:
        work = self._work
        work.notes = []
        with work.timed("build"):
            renders = self._services.renders
            desired = renders.desired(work.build_request, retry=not self._ask.only_drift, afresh=self._ask.full)
            has_lost_a_carrier = any(
                self._was_deleted(desired.objects[carrier]) for carrier in desired.objects_with_random_values
            )
            if has_lost_a_carrier or any(
                work.was_marked_since(desired, found) for found in desired.asking_for_restarts
            ):
                desired = renders.desired(work.build_request, retry=False, afresh=True)
        work.rest_on(desired)
        self._stance = stance_of(work, self._recorder.current)
        has_only_hooks = desired.hooks and all(record.hook for record in work.txn.records.values())
        if desired.is_empty and not (has_only_hooks or self._spec.prune_guard.allow_empty):
            message = f"{self._spec.path} yields no objects, so nothing is deleted; "
            raise BuildError(f"{message}if that is meant, set pruneGuard.allowEmpty", reason=Reason.EMPTY_BUILD)
        return desired

    def _was_deleted(self, desired: Desired) -> bool:
        record = self._work.txn.records.get(desired.id)
        was_applied = record is not None and record.manifest == desired.digest
        return was_applied and self._work.cluster.live.get(desired.api_version, desired.id) is None

    def _prune(self) -> None:
        work, services = self._work, self._services
        if not work.txn.stale():
            return
        recording.update_records(work)
        own = {services.settings.state_namespace, *[self._spec.namespace] * self._spec.create_namespace}
        rules = PruneRules(work.owner, self._spec.prune, self._spec.prune_guard, frozenset(own), int(time.time()))
        self._pruning = pruning = Pruning(services, work.cluster.live, work.client, work.txn, self._claims, rules)
        users = (found for found, record in work.txn.records.items() if record.used_before)
        pruning.decide(Surroundings(set(filter(self._is_rolling, users)), self._ask.approve, work.approve_command))
        if self._stance.may_finish:
            pruning.carry_out(dry=self._ask.dry)
        else:
            pruning.only_report(f"would be pruned, but {self._stance.restraint}")
        if (seconds := pruning.expires_in()) is not None:
            work.wake(time.monotonic() + seconds)

    def _is_rolling(self, workload: ObjectId) -> bool:
        plan = self._work.plans.get(workload)
        if plan is not None:
            return plan.write is not None or plan.live is None or not plan.live.rolled_over
        live = self._work.cluster.live.get(self._work.txn.records[workload].api_version, workload)
        return live is UNKNOWN or (isinstance(live, LiveObject) and not live.rolled_over)
