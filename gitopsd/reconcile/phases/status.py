"""The fifth phase: puts the App's status together, and says when it is to be reconciled again."""

import contextlib
import time
from dataclasses import replace
from typing import NamedTuple

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fields.managed_fields import UNREADABLE
from gitopsd.core.health.outcome import Result
from gitopsd.core.health.rules import worst
from gitopsd.core.health.status import Health
from gitopsd.core.masking import Mask
from gitopsd.core.objects.hooks import HookPhase
from gitopsd.core.objects.identity import NAMESPACE, ObjectId
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.release.probation import seconds_until_cleared
from gitopsd.core.release.rollout import Prune, RunHooks
from gitopsd.core.release.target import Mode, begun
from gitopsd.core.render.secret_values import mask_for_statuses
from gitopsd.core.status import Action, AppStatus, ChangeSetEntry, Circumstances, conclude, failed_with
from gitopsd.core.text import listed, shorten
from gitopsd.reconcile.changes import ChangeSet
from gitopsd.reconcile.phases.load import Task
from gitopsd.reconcile.phases.rollout import RolloutResult
from gitopsd.reconcile.result import Event, ReconcileResult, Requeue, earliest, halted, seconds_until
from gitopsd.reconcile.state.history import HistoryRecorder
from gitopsd.reconcile.steps.outcomes import known_outcome
from gitopsd.reconcile.steps.prune import PruneResult
from gitopsd.reconcile.steps.wait import assess, checks_of
from gitopsd.runtime.clusters.health.tracker import Assessment, Check, HealthVerdict
from gitopsd.runtime.render.cache import BuildFailure


class HealthReport(NamedTuple):
    entries: list[ChangeSetEntry]
    """The desired objects, with their health as it is after the rollout."""
    named: tuple[Health, ...] = ()
    """The health of the objects that `healthChecks` names."""
    verdicts: tuple[HealthVerdict, ...] = ()
    broken: str = ""
    """Names an object that has failed as the revision has it, and the cause."""


def assess_health(task: Task, changes: ChangeSet) -> HealthReport:
    """If the cluster does not answer, the entries keep the health that the diff or the write saw."""
    destination, entries = changes.plan.destination, changes.entries()
    app, records = task.build.app, task.state.txn.records
    with contextlib.suppress(GitopsdError):
        named = destination.cluster.health.named_by(app, destination.client)
        watched = [check for check in checks_of(entries) if isinstance(destination.live(*check), LiveObject)]
        runs = [Check(entry.api_version, entry.id) for entry in entries if _has_run(task, changes, entry)]
        found, verdict = assess(app, changes, records, dict.fromkeys((*watched, *runs, *named)))
        broken = ""
        for index, entry in enumerate(entries):
            now = found.get(Check(entry.api_version, entry.id))
            if now is not None and (now.health is not entry.health or now.message):
                entries[index] = replace(entry, health=now.health, message=entry.message or now.message)
            if now is not None and not broken and _is_fault_of_revision(entry, now):
                broken = f"{entry.id}: {now.message}"
        return HealthReport(entries, tuple(found[check].health for check in named), (verdict,), broken)
    return HealthReport(entries)


def _has_run(task: Task, changes: ChangeSet, entry: ChangeSetEntry) -> bool:
    """Whether it is a Job or Pod that has run as Git has it. One that is yet to be written, or left alone, has not."""
    plan, record = changes.plans.get(entry.id), task.state.txn.records.get(entry.id)
    if entry.action is Action.SKIPPED:
        is_gone = changes.plan.destination.live(entry.api_version, entry.id) is None
        is_pending = plan is not None and (entry.drifted or record is None or record.manifest != plan.desired.digest)
        if is_pending or not is_gone:
            return False
    return known_outcome(changes, task.state.txn.records, entry.id) is not None


def _is_fault_of_revision(entry: ChangeSetEntry, now: Assessment) -> bool:
    """An edit by hand is not the revision's fault, and neither is a lack of nodes."""
    lacks_a_node = now.trouble is not None and now.trouble.unscheduled_since is not None
    return now.health is Health.FAILED and not (entry.drifted or lacks_a_node)


def app_status(task: Task, rollout: RolloutResult, health: HealthReport) -> AppStatus:
    desired, stored = rollout.changes.plan.rendered.desired, task.state.txn.stored.secret_digests
    status = mask_for_statuses(desired, stored, task.destination.digest).status(_unmasked_status(task, rollout, health))
    return Mask(secrets=task.handed_down).status(status) if desired is None else status


def _unmasked_status(task: Task, rollout: RolloutResult, health: HealthReport) -> AppStatus:
    """An error comes before a failed object, and that before a rollout that waits."""
    changes, pruned, halt = rollout.changes, rollout.pruned or PruneResult(), rollout.progress.halt
    app, failures = task.build.app, changes.failures
    objects = [*changes.refused, *health.entries, *changes.hook_entries.values(), *pruned.sorted_entries()]
    namespace = changes.plan.namespace_to_create
    if namespace and (changes.has_begun_writing or (task.request.dry_run and not failures)):
        objects.insert(0, ChangeSetEntry(ObjectId(*NAMESPACE, "", namespace), "v1", Action.CREATED, Health.CURRENT))

    circumstances = Circumstances(
        stopped_before_writing=changes.is_stopped(app.spec) and not changes.has_begun_writing,
        awaiting_pruning=rollout.unpruned,
        blocked=pruned.blocked,
        ways_out=task.ways_out,
    )
    notes = (*_notes(changes, objects), *_unseen_ends(task, changes), *_ignored_tests(task, rollout))
    status = AppStatus(app.key, task.build.artifact.revision.id, objects=tuple(objects), notes=notes)
    status = conclude(status, circumstances)
    if health.named:
        status = replace(status, health=worst([status.health, *health.named]))

    if rollout.error is not None:
        return failed_with(status, rollout.error)
    # An object whose creation is held cannot become healthy, and only the hold's message names the ways out.
    lacks_held = any(one.action is Action.HELD and one.health is Health.NOT_FOUND for one in health.entries)
    if halt is not None and not failures and not (lacks_held and halt.state == "unhealthy"):
        return halted(status, halt)
    if not status.message and (sick := next((one for one in health.entries if one.health is Health.FAILED), None)):
        return replace(status, message=shorten(f"{sick.id}: {sick.message or 'it has failed'}"))
    return status


def _notes(changes: ChangeSet, objects: list[ChangeSetEntry]) -> tuple[str, ...]:
    """Objects that have the same warning are named in one note."""
    notes = [*changes.plan.rendered.notes, *changes.plan.notes]
    notes += [f"{entry.id}: {found.note}" for entry in objects for found in entry.reported if found.path == UNREADABLE]
    concerned: dict[str, list[ObjectId]] = {}
    for object_id, plan in changes.plans.items():
        if plan.warning:
            concerned.setdefault(plan.warning, []).append(object_id)
    notes += [f"{listed(sorted(ids))}: {warning}" for warning, ids in sorted(concerned.items())]
    return tuple(notes)


def _unseen_ends(task: Task, changes: ChangeSet) -> list[str]:
    """A Job whose end nobody saw or waited for does not count for the App's health, so a note says so."""
    return [
        f"{object_id}: {record.ending.once_removed().message}"
        for object_id, record in task.state.txn.records.items()
        if record.ending is not None and record.ending.result is Result.UNAWAITED
        if not (record.stale or object_id in changes.written)
    ]


def _ignored_tests(task: Task, rollout: RolloutResult) -> list[str]:
    current = begun(task.state.txn.stored.history, rollout.changes.plan.rendered.digests)
    runs = current.hooks.items() if current is not None and rollout.progress.halt is None else ()
    failed = ((name.partition(" "), run) for name, run in runs if run.state == "failed")
    return [f"the test {hook} failed: {run.message}" for (phase, _, hook), run in failed if phase == HookPhase.TEST]


def result_of(
    task: Task, history: HistoryRecorder, rollout: RolloutResult, health: HealthReport, status: AppStatus
) -> ReconcileResult:
    """If a save of the inventory raced with another writer's, the next reconcile follows at once."""
    changes, error, halt = rollout.changes, rollout.error, rollout.progress.halt
    pruned, mode = rollout.pruned or PruneResult(), changes.plan.decision.mode
    entry = history.current
    requeue = Requeue(
        after=0 if task.state.txn.raced else seconds_until(earliest(rollout.wake_at, pruned.wake_at)),
        with_backoff=error is not None or pruned.retry or _may_succeed_later(changes),
        on_health=(*rollout.verdicts, *health.verdicts),
        on_any_event=pruned.waiting,
    ).no_later_than(seconds_until_cleared(entry, time.time()))
    did_not_build = changes.plan.rendered.desired is None and isinstance(error, BuildFailure)
    is_held_up = halt is not None and (halt.state == "waiting" or isinstance(rollout.progress.halted_at, RunHooks))
    # A rollout that waits for its deletions has reached all of its objects.
    is_held_up = is_held_up and not (error or changes.failures or rollout.progress.halted_at == Prune())
    happened = {
        Event.BECAME_HEALTHY: error is None and history.became_healthy,
        Event.PRUNE_HELD: (pruned.newly_held or changes.plan.newly_held) and mode.prunes_and_saves,
        Event.ROLLOUT_FAILED: halt is not None and halt.state == "failed" and entry is not None and entry.changed > 0,
        Event.HELD_BACK: mode is Mode.HOLD,
        Event.STOPPED_SHORT: status.reason.is_invalid_revision or did_not_build or is_held_up,
    }
    events = tuple(event for event, has_happened in happened.items() if has_happened)
    render_key = changes.plan.rendered.digests.render_key
    return ReconcileResult(status, requeue, events, render_key, entry, timings=task.timer.seconds)


def _may_succeed_later(changes: ChangeSet) -> bool:
    """Whether something failed that the cluster may yet accept: a write, a hook, a kind or a watch."""
    desired = changes.plan.rendered.desired
    if changes.was_hook_refused or changes.plan.destination.unwatched or (desired and not desired.is_resolved):
        return True
    return any(plan.failed and not plan.fails_for_good for plan in changes.plans.values())
