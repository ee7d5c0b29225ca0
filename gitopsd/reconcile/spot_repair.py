"""Undoes edits to a few objects of a large App that is at rest, without going over the others.

It takes only the plain case, and leaves everything else to a whole pass.
"""

from collections.abc import Collection
from dataclasses import replace

from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.plan.object_plan import ObjectPlan, Write
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.status import Action, AppStatus, ChangeSetEntry, Circumstances, conclude
from gitopsd.reconcile import concluding, recording
from gitopsd.reconcile.apply import StageWriter, batch_of
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.examining import Examiner
from gitopsd.reconcile.journal import HistoryRecorder
from gitopsd.reconcile.result import ReconcileResult
from gitopsd.reconcile.stance import stance_of
from gitopsd.reconcile.triage import Triage
from gitopsd.reconcile.work import Drift, Work

FEWEST_OBJECTS = 200
"""Below this, a whole pass takes hardly longer than its requests."""

_AT_REST = (Action.UNCHANGED, Action.SKIPPED)


def is_worth_trying(last: ReconcileResult) -> bool:
    """The caller sees to it that `last` is of this spec, build and commit."""
    is_busy = last.retry or last.waiting or last.steered or last.blocker or last.wake_in is not None
    return last.status.ready and not is_busy and len(last.status.objects) >= FEWEST_OBJECTS


def repair(work: Work, claims: Claims, drift: Drift) -> ReconcileResult | None:
    """None, with nothing written, if it takes a whole pass. The App's health is left as `drift.last` has it."""
    recorder, renders = HistoryRecorder(work), work.services.renders
    stance, current = stance_of(work, recorder.current), recorder.current
    if stance.restraint or not (stance.is_applied and current and current.finished):
        return None
    if work.damage or not renders.is_recorded_in(work.txn.stored, work.build_request):
        return None
    with work.timed("build"):
        desired = renders.desired(work.build_request, retry=False)
    if not _were_only_edited(work, desired, drift.objects):
        return None
    examiner = Examiner(work, desired, Triage(work), claims)
    with work.timed("observe"):
        examiner.examine_all(list(drift.objects), will_apply=True)
    if not all(map(_is_plain, work.plans.values())):
        return None
    recording.record_intent(work, recorder)
    with work.timed("apply"):
        for batch in sorted({batch_of(plan) for plan in work.plans.values() if plan.write}):
            StageWriter(work, examiner).write(batch)
    with work.timed("state"):
        recording.store_repairs(work)
    return replace(
        drift.last,
        status=_amended(drift.last.status, concluding.rows_of(work)),
        retry=bool(work.failures),
        wake_in=0 if work.txn.raced else work.wake_in(),
        timings=work.timings,
        turned_healthy=False,
        is_partial=True,
    )


def _were_only_edited(work: Work, desired: DesiredSet, drifted: Collection[ObjectId]) -> bool:
    for object_id in drifted:
        item, record = desired.objects.get(object_id), work.txn.records.get(object_id)
        if item is None or record is None or record.manifest != item.digest or record.stale:
            return False
        live = work.cluster.live.get(item.api_version, object_id)
        if not (isinstance(live, LiveObject) and live.uid == record.uid and work.owner.owns(live.owner)):
            return False
    return not any(work.was_marked_since(desired, object_id) for object_id in drifted)


def _is_plain(plan: ObjectPlan) -> bool:
    is_update = plan.write is Write.UPDATE and not plan.awaits_turn
    return not plan.warning and (is_update or plan.entry.action is Action.UNCHANGED)


def _amended(last: AppStatus, repaired: list[ChangeSetEntry]) -> AppStatus:
    """What the last pass wrote is no news any more."""
    by_id = {entry.id: entry for entry in repaired}
    entries = tuple(
        by_id.get(entry.id) or (entry if entry.action in _AT_REST else _unchanged(entry))
        for entry in last.objects
        if entry.action is not Action.PRUNED and not entry.hook
    )
    verdict = conclude(replace(last, objects=tuple(repaired)), Circumstances())
    return replace(last if verdict.ready else verdict, objects=entries, health=last.health)


def _unchanged(entry: ChangeSetEntry) -> ChangeSetEntry:
    return ChangeSetEntry(
        entry.id, entry.api_version, Action.UNCHANGED, entry.health, reported=entry.reported, uid=entry.uid
    )
