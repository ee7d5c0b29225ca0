"""After the rollout of a Helm release: notes whether its revision is deployed or has failed, and tells Helm."""

import time
from dataclasses import replace

from gitopsd.core.errors import GitopsdError
from gitopsd.core.helm.record import DEPLOYED, FAILED
from gitopsd.core.objects.hooks import HookPhase
from gitopsd.core.release.rollout import AwaitHealth, RunHooks, Step
from gitopsd.core.status import Action
from gitopsd.reconcile.phases.load import Task
from gitopsd.reconcile.phases.rollout import RolloutResult
from gitopsd.reconcile.state.history import HistoryRecorder
from gitopsd.reconcile.steps.helm_release import ReleaseKeeper


def record_release(
    task: Task, keeper: ReleaseKeeper, history: HistoryRecorder, rollout: RolloutResult
) -> RolloutResult:
    """Returns the rollout, with an error if the record could not be written."""
    changes, halt, entry = rollout.changes, rollout.progress.halt, history.current
    may_write = changes.plan.decision.mode.prunes_and_saves and not (task.request.dry_run or rollout.error)
    if not may_write or entry is None or entry.release is None:
        return rollout
    if changes.is_stopped(task.build.app.spec) and not changes.has_begun_writing:
        return rollout
    if changes.plan.is_overtaken:
        history.note_release(is_recorded=False)  # Or the next reconcile would not look, and the note would go.
        return rollout
    objects = changes.entries()
    # Once a revision is rolled out, what goes wrong with its objects is drift.
    failure = "" if entry.finished or entry.release.is_takeover else _failure(rollout)
    if failure or halt is None:
        history.note_release(failed_at=(entry.release.failed_at or time.time()) if failure else 0)
    was_deployed = entry.release.status == DEPLOYED or entry.release.is_takeover
    if was_deployed or (halt is None and not failure) or _is_testing(rollout.progress.halted_at):
        status = DEPLOYED
    elif failure:
        status = FAILED
    else:
        return rollout
    if any(one.contested for one in objects):
        return rollout  # The other tool's record is the true one.
    records = task.state.txn.records
    held = {one.id for one in objects if records[one.id].held or records[one.id].declined} - changes.written
    held |= {
        found for found, plan in changes.plans.items() if plan.desired.renewal and plan.entry.action is Action.SKIPPED
    }
    try:
        with task.timer("state"):
            keeper.write(history, status, failure, held)
    except GitopsdError as error:
        return replace(rollout, error=error)
    return rollout


def _failure(rollout: RolloutResult) -> str:
    changes, halt = rollout.changes, rollout.progress.halt
    entries = (*changes.refused, *changes.entries(), *changes.hook_entries.values())
    if changes.failures:
        return next((f"{one.id}: {one.message}" for one in entries if one.action is Action.FAILED), "an object failed")
    return halt.message if halt is not None and halt.state != "waiting" else ""


def _is_testing(step: Step | None) -> bool:
    """To Helm a release is deployed before its tests begin."""
    if isinstance(step, AwaitHealth):
        return step.before is HookPhase.TEST
    return isinstance(step, RunHooks) and step.phase is HookPhase.TEST
