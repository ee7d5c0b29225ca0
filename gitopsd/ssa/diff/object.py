"""Plans one object."""

import random
from dataclasses import replace

from gitopsd.core.objects.identity import SECRET, Json
from gitopsd.core.plan.object_plan import ObjectPlan, entry_for, failure
from gitopsd.core.status import Action
from gitopsd.kube.errors import ApiError
from gitopsd.ssa.diff.context import DiffContext, DiffSubject
from gitopsd.ssa.diff.create import plan_creation
from gitopsd.ssa.diff.offline import NO_READ
from gitopsd.ssa.diff.update import plan_existing

_ATTEMPTS = 10


def diff_object(
    context: DiffContext, subject: DiffSubject, *, probably_absent: bool = False, validate: bool = True
) -> ObjectPlan:
    """A probably absent object is not read first: a creation is guarded, and says so if the object exists."""
    desired = subject.desired
    if desired.markers.hands_off:
        return ObjectPlan(desired, entry_for(desired, Action.SKIPPED, "a marker in Git says to leave it alone"))
    live: Json | None = None
    for attempt in range(_ATTEMPTS):
        guessing = probably_absent and not attempt
        try:
            if not guessing:
                live = context.reader.get(subject.resource, desired.id.namespace, desired.id.name)
            if live is None:
                return plan_creation(context, subject, validate=validate, confirmed_absent=not guessing)
            return plan_discreetly(context, subject, live)
        except ApiError as error:
            api_status = error.api_status
            if guessing and not api_status.is_transient and not api_status.lacks_namespace(desired.id.namespace):
                continue
            if live is None and context.may_guess(api_status):
                return ObjectPlan(
                    desired, entry_for(desired, Action.SKIPPED, NO_READ), look_again=True, warning=NO_READ
                )
            if api_status.status != 409:
                message = subject.mask(context, *filter(None, [live])).message(api_status.message)
                return failure(desired, message, api_status=api_status)
            context.reader.ctx.pause(random.uniform(0, 0.01 * attempt))
    return failure(desired, "it keeps changing while it is being read")


def plan_discreetly(context: DiffContext, subject: DiffSubject, live: Json) -> ObjectPlan:
    """Admission sees the live object too, and may quote it in a warning or a refusal."""
    if subject.desired.id.group_kind != SECRET and not (subject.record and subject.record.sensitive):
        return plan_existing(context, subject, live)
    mask = subject.mask(context, live)
    plan = plan_existing(replace(context, reader=replace(context.reader, redact=mask.message)), subject, live)
    return replace(plan, live_secrets=mask.live_secrets()) if plan.write else plan
