"""The end of a pass, however far it got: stores what it did, and says what is to follow."""

import contextlib

from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.release import rollout
from gitopsd.core.status import AppStatus
from gitopsd.reconcile import concluding, recording
from gitopsd.reconcile.journal import HistoryRecorder
from gitopsd.reconcile.prune.pruner import Pruning
from gitopsd.reconcile.result import ReconcileResult
from gitopsd.reconcile.stance import Stance
from gitopsd.reconcile.wait import Awaiting
from gitopsd.reconcile.work import Work
from gitopsd.runtime.render.cache import BuildFailure


class Finishing:
    def __init__(
        self, work: Work, recorder: HistoryRecorder, awaiting: Awaiting, stance: Stance, pruning: Pruning | None
    ) -> None:
        self._work, self._spec, self._ask = work, work.app.spec, work.ask
        self._recorder, self._awaiting, self._stance, self._pruning = recorder, awaiting, stance, pruning

    def finish(self, progress: rollout.Progress, error: GitopsdError | None) -> ReconcileResult:
        work, pruning, halt = self._work, self._pruning, progress.halt
        is_applied = not (error or work.failures or any(plan.write for plan in work.plans.values()))
        # A plan still shows what would be written, unless a failure means that nothing would be.
        if not self._ask.dry or (work.failures and self._spec.on_error == "stop"):
            why = (
                "the pass was stopped" if error else "another object failed" if work.failures else "its turn is to come"
            )
            work.plans |= {
                key: plan.left_undone(f"not applied, as {why}") for key, plan in work.plans.items() if plan.write
            }
        entries, named = concluding.rows_of(work), list[Health]()
        with contextlib.suppress(GitopsdError):
            entries, named = concluding.assessed(work, self._awaiting)
        status = concluding.status_of(work, entries, named, pruning, error or halt)
        was_healthy = bool((before := self._recorder.current) and before.was_healthy)
        try:
            self._store(progress, status, is_applied=is_applied, has_ended=not (error or halt or work.failures))
        except GitopsdError as unsaved:
            error = error or unsaved
            status = concluding.status_of(work, entries, named, pruning, error)
        current = self._recorder.current
        may_pass = any(plan.failed and not plan.fails_for_good for plan in work.plans.values())
        # Without another pass, nothing would start a watch whose list failed, and drift would go unseen.
        unresolved = work.lacks_a_watch or (work.desired is not None and not work.desired.is_resolved)
        is_held_up = halt is not None and (halt.state == "waiting" or isinstance(progress.halted_at, rollout.RunHooks))
        is_refused = status.reason.is_invalid_revision or (work.desired is None and isinstance(error, BuildFailure))
        return ReconcileResult(
            status,
            retry=error is not None or may_pass or unresolved or work.hook_refused or bool(pruning and pruning.retry),
            wake_in=0 if work.txn.raced else work.wake_in(),
            waiting=bool(pruning and pruning.waiting),
            newly_held=bool(pruning and pruning.newly_held and self._stance.may_finish),
            key=work.key,
            timings=work.timings,
            gates=tuple(self._awaiting.gates),
            revision=current,
            turned_healthy=error is None and current is not None and current.was_healthy and not was_healthy,
            went_wrong=halt is not None and halt.state == "failed" and bool(current and current.changed),
            is_held_back=self._stance.is_held_back,
            stopped_short=is_refused or (is_held_up and not (error or work.failures)),
        )

    def _store(self, progress: rollout.Progress, status: AppStatus, *, is_applied: bool, has_ended: bool) -> None:
        work, recorder = self._work, self._recorder
        if self._ask.dry:
            return
        is_examined = rollout.Examine() in progress.done
        stores = is_examined and self._stance.may_finish
        stores = stores and (work.wrote or not work.failures or self._spec.on_error == "continue")
        if is_examined:
            recording.update_records(work)
            recording.remember(work, everything=not stores)
        with work.timed("state"):
            if stores:
                recorder.note_outcome(status, has_ended=has_ended)
                is_pruned = rollout.Prune() in progress.done
                recording.store(work, recorder, self._pruning, is_applied=is_applied, is_pruned=is_pruned)
            elif self._ask.repairs:
                recording.store_only_strips(work)
            elif status.reason.is_invalid_revision and work.services.role.is_daemon and self._stance.may_finish:
                recorder.store_refusal(status.message)
