"""Undoes edits to a few objects of a large App that is at rest, without going over the others.

It takes only the plain case, and leaves everything else to a whole pass.
"""

from collections.abc import Collection
from dataclasses import replace

from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.plan.live_object import Sighting
from gitopsd.core.plan.object_plan import ObjectPlan, Write
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.status import Action, AppOutcome, Circumstances, ObjectOutcome, conclude
from gitopsd.reconcile import concluding, recording
from gitopsd.reconcile.apply import StageWriter, batch_of
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.examining import Examiner
from gitopsd.reconcile.journal import Journal
from gitopsd.reconcile.result import Result
from gitopsd.reconcile.stance import stance_of
from gitopsd.reconcile.triage import Triage
from gitopsd.reconcile.work import Drift, Work

FEWEST_OBJECTS = 200
"""Below this, a whole pass takes hardly longer than its requests."""

_AT_REST = (Action.UNCHANGED, Action.SKIPPED)


def is_worth_trying(last: Result) -> bool:
    """The caller sees to it that `last` is of this spec, build and commit."""
    is_busy = last.retry or last.waiting or last.steered or last.blocker or last.wake_in is not None
    return last.outcome.ready and not is_busy and len(last.outcome.objects) >= FEWEST_OBJECTS


def repair(work: Work, claims: Claims, drift: Drift) -> Result | None:
    """None, with nothing written, if it takes a whole pass. The App's health is left as `drift.last` has it."""
    journal, builds = Journal(work), work.engine.builds
    stance, current = stance_of(work, journal.current), journal.current
    if stance.restraint or not (stance.is_applied and current and current.finished):
        return None
    if work.damage or not builds.is_recorded_in(work.ledger.stored, work.occasion):
        return None
    with work.timed("build"):
        desired = builds.desired(work.occasion, retry=False)
    if not _were_only_edited(work, desired, drift.objects):
        return None
    examiner = Examiner(work, desired, Triage(work), claims)
    with work.timed("observe"):
        examiner.examine_all(list(drift.objects), will_apply=True)
    if not all(map(_is_plain, work.plans.values())):
        return None
    recording.record_intent(work, journal)
    with work.timed("apply"):
        for batch in sorted({batch_of(plan) for plan in work.plans.values() if plan.write}):
            StageWriter(work, examiner).write(batch)
    with work.timed("state"):
        recording.store_repairs(work)
    return replace(
        drift.last,
        outcome=_amended(drift.last.outcome, concluding.rows_of(work)),
        retry=bool(work.failures),
        wake_in=0 if work.ledger.raced else work.wake_in(),
        timings=work.timings,
        turned_healthy=False,
        is_partial=True,
    )


def _were_only_edited(work: Work, desired: DesiredSet, drifted: Collection[ObjectId]) -> bool:
    for object_id in drifted:
        item, record = desired.objects.get(object_id), work.ledger.records.get(object_id)
        if item is None or record is None or record.manifest != item.digest or record.departed:
            return False
        seen = work.site.live.peek(item.api_version, object_id)
        if not (isinstance(seen, Sighting) and seen.uid == record.uid and work.owner.owns(seen.owner)):
            return False
    return not any(work.was_marked_since(desired, object_id) for object_id in drifted)


def _is_plain(plan: ObjectPlan) -> bool:
    is_update = plan.write is Write.UPDATE and not plan.awaits_turn
    return not plan.warning and (is_update or plan.row.action is Action.UNCHANGED)


def _amended(last: AppOutcome, repaired: list[ObjectOutcome]) -> AppOutcome:
    """What the last pass wrote is no news any more."""
    by_id = {row.id: row for row in repaired}
    rows = tuple(
        by_id.get(row.id) or (row if row.action in _AT_REST else _unchanged(row))
        for row in last.objects
        if row.action is not Action.PRUNED and not row.hook
    )
    verdict = conclude(replace(last, objects=tuple(repaired)), Circumstances())
    return replace(last if verdict.ready else verdict, objects=rows, health=last.health)


def _unchanged(row: ObjectOutcome) -> ObjectOutcome:
    return ObjectOutcome(row.id, row.api_version, Action.UNCHANGED, row.health, reported=row.reported, uid=row.uid)
