"""A shortcut for large Apps: undoes edits and deletions of a few objects without going over the others.

It takes only plain writes of an App that is at rest, and leaves everything else to a whole reconcile.
"""

import time
from dataclasses import replace
from typing import NamedTuple

from gitopsd.core.inventory.strip_log import logged
from gitopsd.core.objects.identity import CRD, JOB, NAMESPACE, POD, ObjectId
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.plan.object_plan import ObjectPlan, Write
from gitopsd.core.random_values.keeper import is_outdated
from gitopsd.core.release.digests import RevisionDigests
from gitopsd.core.release.target import Mode, RevisionState, TargetRevision, begun
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.status import Action, AppStatus, ChangeSetEntry, Circumstances, conclude
from gitopsd.reconcile import fights
from gitopsd.reconcile.changes import ChangeSet, Rendered
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.phases.diff import Differ
from gitopsd.reconcile.phases.load import Task
from gitopsd.reconcile.phases.render import restart_marker_changed, with_former_secrets
from gitopsd.reconcile.phases.rollout import record_intent, update_records
from gitopsd.reconcile.phases.save import findings_of, strips_of
from gitopsd.reconcile.result import ReconcileResult, seconds_until
from gitopsd.reconcile.steps.apply import StageApplier
from gitopsd.runtime.render.cache import RenderCache

FEWEST_OBJECTS = 200
"""Below this, a whole reconcile takes hardly longer than its requests."""
_NOT_SIMPLY_RESTORED = (NAMESPACE, CRD, JOB, POD)
"""The first two take other objects with them. Whether the others may run again depends on how they ended."""


class Drift(NamedTuple):
    """The only objects that have changed since the `last` reconcile, which was of the same spec, build and commit."""

    objects: frozenset[ObjectId]
    last: ReconcileResult


def is_large_and_at_rest(last: ReconcileResult) -> bool:
    requeue = last.requeue
    is_busy = requeue.with_backoff or requeue.on_any_event or requeue.after is not None
    is_plain = last.status.ready and not (last.is_overridden or last.blocker)
    return is_plain and not is_busy and len(last.status.objects) >= FEWEST_OBJECTS


def repair_objects(
    task: Task, drift: Drift, target: TargetRevision, renders: RenderCache, digests: RevisionDigests, claims: Claims
) -> ReconcileResult | None:
    """Returns None, with nothing written, if it takes a whole reconcile."""
    build, state, txn, timer = task.build, task.state, task.state.txn, task.timer
    current, decision = begun(txn.stored.history, digests), target.decisions[RevisionState.APPLIED]
    is_applied = RevisionState.of(txn.stored, digests) is RevisionState.APPLIED
    if not (is_applied and current and current.finished and decision.mode is Mode.SYNC):
        return None
    if state.damage or not renders.is_recorded_in(txn.stored, build):
        return None
    with timer("build"):
        desired = with_former_secrets(renders.desired(build, retry=False), task)
    if any(desired.objects[object_id].renewal for object_id in desired.objects_with_random_values):
        return None
    if is_outdated(desired, txn.records, lambda _: None):
        return None
    if not all(_stands_alone(task, desired, object_id) for object_id in drift.objects):
        return None
    differ = Differ(task, Rendered(digests, (), desired), decision, claims)
    with timer("observe"):
        differ.diff_objects(list(drift.objects))
    changes = ChangeSet(differ.plan())
    if changes.plan.new_namespaces or not all(map(_is_plain, changes.plans.values())):
        return None

    record_intent(txn, changes, build.artifact.revision.id)
    with timer("apply"):
        for stage in sorted(changes.stages_to_write()):
            StageApplier(changes, txn, state.cache).apply(stage)
    with timer("state"):
        update_records(txn, changes)
        others = {found: finding for found, finding in state.cache.findings.items() if found not in changes.plans}
        state.cache.findings = findings_of(txn, changes, are_records_stored=True) | others
        fights.forget_those_over(state.cache, time.monotonic())
        txn.save(render_key=digests.render_key, strips=logged(txn.stored.strips, strips_of(changes)))

    after = 0 if txn.raced else seconds_until(changes.plan.wake_at)
    requeue = replace(drift.last.requeue, after=after, with_backoff=bool(changes.failures), to_check_health=True)
    status = _amended(drift.last.status, changes.entries())
    return replace(drift.last, status=status, requeue=requeue, events=(), timings=timer.seconds)


def _stands_alone(task: Task, desired: DesiredSet, object_id: ObjectId) -> bool:
    """Whether it was applied from this manifest, and is either still ours or gone without further consequence."""
    destination = task.destination
    item, record = desired.objects.get(object_id), task.state.txn.records.get(object_id)
    if item is None or record is None or record.manifest != item.digest or record.stale:
        return False
    live = destination.live(item.api_version, object_id)
    if live is None:
        is_rendered_from_live = object_id in desired.objects_with_random_values
        return bool(record.uid) and not is_rendered_from_live and object_id.group_kind not in _NOT_SIMPLY_RESTORED
    is_ours = isinstance(live, LiveObject) and live.uid == record.uid and destination.owner.owns(live.owner)
    return is_ours and not restart_marker_changed(desired, destination, object_id)


def _is_plain(plan: ObjectPlan) -> bool:
    is_due = plan.write in (Write.CREATE, Write.UPDATE) and not plan.awaits_turn
    return not plan.warning and (is_due or plan.entry.action is Action.UNCHANGED)


def _amended(last: AppStatus, repaired: list[ChangeSetEntry]) -> AppStatus:
    """The last status with these repairs in it. Its health stays, and what it had written shows as unchanged."""
    by_id = {entry.id: entry for entry in repaired}
    present = (entry for entry in last.objects if entry.action is not Action.PRUNED and not entry.hook)
    entries = tuple(by_id.get(entry.id) or _at_rest(entry) for entry in present)
    of_repairs = conclude(replace(last, objects=tuple(repaired)), Circumstances())
    return replace(last if of_repairs.ready else of_repairs, objects=entries, health=last.health)


def _at_rest(entry: ChangeSetEntry) -> ChangeSetEntry:
    if entry.action in (Action.UNCHANGED, Action.SKIPPED):
        return entry
    return ChangeSetEntry(
        entry.id, entry.api_version, Action.UNCHANGED, entry.health, reported=entry.reported, uid=entry.uid
    )
