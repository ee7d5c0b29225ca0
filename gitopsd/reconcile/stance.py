"""What a pass may do, and what it only reports."""

from dataclasses import dataclass

from gitopsd.core.fields.fieldset import fields, render
from gitopsd.core.inventory.history import Revision
from gitopsd.core.plan.object_plan import ObjectPlan, Write
from gitopsd.core.status import Action, ChangeSetEntry
from gitopsd.reconcile.work import Work


@dataclass(frozen=True)
class Stance:
    restraint: str = ""
    """Why it writes no object, if it does not."""
    is_applied: bool = False
    """Every object of this revision has been written before."""
    may_finish: bool = True
    """It may store state, prune and run hooks. What had to wait belongs to the applied revision, and goes on."""
    is_held_back: bool = False
    """By a freeze or a dependency."""


def stance_of(work: Work, current: Revision | None) -> Stance:
    spec, ask = work.app.spec, work.ask
    is_applied = work.txn.stored.applied == work.deployment_and_policy_digest
    if ask.repairs:
        return Stance(is_applied=True, may_finish=False)
    if spec.mode == "observe":
        return Stance("the App only observes", is_applied, may_finish=False)
    if current is None and (held := ask.frozen or (ask.blocker and ask.blocker.message)):
        return Stance(held, may_finish=False, is_held_back=True)
    is_under_way = current is not None and not is_applied and not current.finished and current.result != "Failed"
    restraint = ""
    if spec.mode == "manual" and not (ask.manual or is_under_way):
        restraint = "the App is manual; trigger it by name"
    elif is_applied and not (spec.self_heal or ask.manual):
        restraint = "selfHeal is off; trigger the App by name"
    return Stance(restraint, is_applied, may_finish=is_applied or not restraint)


def only_reported(work: Work, plan: ObjectPlan, restraint: str) -> ObjectPlan:
    """Who owns a field is no difference from Git, and neither are our labels where we only observe."""
    ours = work.owner.labels() if work.app.spec.mode == "observe" else {}
    bookkeeping = {render(fields("metadata", "labels", label)) for label in ours}
    entry = plan.entry
    differs = entry.unverified or entry.stripped or any(change.path not in bookkeeping for change in entry.changes)
    if plan.write is Write.UPDATE and not differs:
        same = ChangeSetEntry(entry.id, entry.api_version, Action.UNCHANGED, reported=entry.reported)
        return ObjectPlan(plan.desired, same, live=plan.live, shared=plan.shared, look_again=True)
    return plan.left_undone(f"would be {entry.action}, but {restraint}", drifted=True)


def is_a_repair(work: Work, plan: ObjectPlan) -> bool:
    """Whether it undoes someone else's doing. Our own may be a newer revision's, whose pass was cut short."""
    entry, record = plan.entry, work.txn.stored.records.get(plan.desired.id)
    if record is None or not record.uid or record.manifest != plan.desired.digest or plan.write is Write.RECREATE:
        return False
    was_removed = all(change.before is None for change in entry.changes)
    return plan.write is not Write.UPDATE or bool(entry.drifted_by or entry.stripped) or was_removed
