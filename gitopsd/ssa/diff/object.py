"""The entry point of a diff: reads one object, and plans its creation or its update."""

import random
from dataclasses import replace

from gitopsd.core.objects.identity import Json
from gitopsd.core.plan.object_plan import ObjectPlan, failure, skipped
from gitopsd.kube.errors import ApiError
from gitopsd.ssa.diff.context import DiffContext, DiffSubject
from gitopsd.ssa.diff.create import plan_creation
from gitopsd.ssa.diff.update import plan_update

_ATTEMPTS = 10
_NO_READ = "the role does not allow reading it, so nothing is judged"


def diff_object(
    context: DiffContext, subject: DiffSubject, *, probably_absent: bool = False, validate: bool = True
) -> ObjectPlan:
    """Plans one object, and starts again if it changes meanwhile. A refusal by the server becomes a failed plan.

    `probably_absent` saves the first read. That is safe because a creation is guarded, and fails with 409 if the object
    exists. `validate` says whether a creation is dry-run.
    """
    desired = subject.desired
    if desired.markers.hands_off:
        return skipped(desired, "a marker in Git says to leave it alone")
    live: Json | None = None
    for attempt in range(_ATTEMPTS):
        assumed_absent = probably_absent and attempt == 0 and not desired.markers.update_only
        try:
            if not assumed_absent:
                live = context.reader.get(subject.resource, desired.id.namespace, desired.id.name)
            if live is None and desired.markers.update_only:
                return skipped(desired, "it is a controller that gitopsd replaces, so it is not created")
            if live is None:
                return plan_creation(context, subject, validate=validate, confirmed_absent=not assumed_absent)
            return plan_update(context, subject, live)
        except ApiError as error:
            api_status = error.api_status
            if assumed_absent and not api_status.is_transient and not api_status.lacks_namespace(desired.id.namespace):
                continue  # The object may exist after all, so read it.
            if live is None and context.may_do_without(api_status):
                return replace(skipped(desired, _NO_READ), diff_again=True, warning=_NO_READ)
            if api_status.status != 409:
                return failure(desired, subject.mask(context, live).message(api_status.message), api_status=api_status)
            context.reader.ctx.pause(random.uniform(0, 0.01 * attempt))
    return failure(desired, "it keeps changing while it is being read")
