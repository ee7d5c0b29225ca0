"""Plans the creation of an object."""

from dataclasses import replace

from gitopsd.core.fields.diff import content, differences
from gitopsd.core.fields.ownership.ignoring import has_placeholders, remove_placeholders
from gitopsd.core.objects.identity import JOB, Json, dig
from gitopsd.core.plan.object_plan import ObjectPlan, Write, entry_for, failure
from gitopsd.core.status import Action
from gitopsd.kube.client import ABSENT
from gitopsd.kube.errors import ApiError
from gitopsd.ssa.diff.context import DiffContext, DiffSubject
from gitopsd.ssa.diff.offline import NO_DRY_RUN
from gitopsd.ssa.diff.shared import memories_at_creation, shared_pointers


def plan_creation(context: DiffContext, subject: DiffSubject, *, validate: bool, confirmed_absent: bool) -> ObjectPlan:
    """Raises ApiError, with 409 if the object exists."""
    desired = subject.desired
    spent = _is_spent_job(subject)
    if spent and confirmed_absent:
        return ObjectPlan(desired, entry_for(desired, Action.SKIPPED, "the Job ran and was removed by its TTL"))
    plan = creation(context, subject)
    pointers = shared_pointers(context, desired)
    if validate or pointers or spent:
        try:
            created = context.reader.dry_run_apply(subject.resource, plan.body or desired.body(), ABSENT)
        except ApiError as error:
            if not (confirmed_absent and context.may_guess(error.api_status)):
                raise
            return replace(plan, entry=replace(plan.entry, unverified=True), warning=NO_DRY_RUN)
        if spent:
            return plan_creation(context, subject, validate=False, confirmed_absent=True)
        if pointers:
            return replace(plan, shared=memories_at_creation(context, created, pointers))
    return plan


def creation(context: DiffContext, subject: DiffSubject) -> ObjectPlan:
    """The plan as far as it goes without asking the server."""
    desired, record = subject.desired, subject.record
    entry = entry_for(desired, Action.CREATED)
    if record is not None and record.uid and record.manifest == desired.digest:
        entry = replace(entry, drifted=True, message="it was deleted outside Git")
    if context.describes_creations:
        mask = subject.mask(context)
        fields = differences({"metadata": {}}, _without_identity(context, desired.body()), {})
        entry = replace(entry, changes=tuple(mask.change(*difference) for difference in fields))
    body = None
    if has_placeholders(desired.id):
        remove_placeholders(body := desired.body())
    legacy = None
    if record is not None and record.legacy:
        # A Service may still select by the labels that the old deployer injected.
        body = body or desired.body()
        legacy = replace(record.legacy.given(body, context.digest), announced={})
        legacy.work_into(body)
    # Git's value for an ignored path is used at creation, and has to be let go of afterwards.
    return ObjectPlan(desired, entry, Write.CREATE, body, look_again=subject.lets_go(context), legacy=legacy)


def _without_identity(context: DiffContext, body: Json) -> Json:
    shown = content(body, with_status=True)
    metadata = {key: value for key, value in shown["metadata"].items() if key not in ("name", "namespace", "labels")}
    labels = {
        key: value for key, value in shown["metadata"].get("labels", {}).items() if key not in context.owner.labels()
    }
    return {**shown, "metadata": metadata | ({"labels": labels} if labels else {})}


def _is_spent_job(subject: DiffSubject) -> bool:
    desired, record = subject.desired, subject.record
    if desired.id.group_kind != JOB or record is None or not record.uid or record.manifest != desired.digest:
        return False
    return dig(desired.body(), "spec", "ttlSecondsAfterFinished") is not None


def plan_in_new_namespace(context: DiffContext, subject: DiffSubject, stand_in: str, *, validate: bool) -> ObjectPlan:
    """The server judges no values in a namespace that does not exist yet, so one that does stands in for it."""
    desired, plan = subject.desired, creation(context, subject)
    if shared_pointers(context, desired):
        return plan.awaiting_turn()
    if not validate:
        return plan
    body = plan.body or desired.body()
    body = {**body, "metadata": {**body["metadata"], "namespace": stand_in}}
    try:
        try:
            context.reader.dry_run_apply(subject.resource, body, ABSENT)
        except ApiError as error:
            if error.status != 409:
                raise
            context.reader.dry_run_create(subject.resource, body)  # a namesake; a create is judged before it collides
    except ApiError as error:
        if error.api_status.is_invalid:
            return failure(desired, subject.mask(context).message(error.message), api_status=error.api_status)
        return plan if error.status == 409 else plan.awaiting_turn()
    return plan
