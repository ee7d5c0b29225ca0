"""Plans the creation of an object, and decides whether one whose immutable field changed may be created anew."""

import re
from dataclasses import replace

from gitopsd.core.fields.diff import content, differences
from gitopsd.core.fields.markers import markers_of
from gitopsd.core.fields.ownership.ignoring import REPLICAS, has_placeholders, remove_placeholders
from gitopsd.core.health.outcome import Outcome, Result
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.identity import JOB, Json, dig
from gitopsd.core.plan.object_plan import ObjectPlan, Write, entry_for, failure
from gitopsd.core.spec.app import PROTECTED_KINDS
from gitopsd.core.status import Action
from gitopsd.core.syntax.pointer import locate
from gitopsd.kube.client import ABSENT
from gitopsd.kube.errors import ApiError
from gitopsd.ssa.diff.context import NO_DRY_RUN, DiffContext, DiffSubject, Existing
from gitopsd.ssa.diff.shared_lists import memories_at_creation

_ALLOCATED = re.compile(r"Invalid value: \W*(?:string\W*)?([0-9a-f.:]*[0-9a-f])\b.*already allocated")


def plan_creation(context: DiffContext, subject: DiffSubject, *, validate: bool, confirmed_absent: bool) -> ObjectPlan:
    """Plans a creation. Raises ApiError, with 409 if a dry-run finds that the object exists.

    `confirmed_absent` says that a read has found no object. Even without `validate`, a dry-run is needed to learn the
    defaulted items of a shared list, or to confirm that a Job which has run is gone.
    """
    desired = subject.desired
    removed = plan_for_removed_run(subject)
    if removed and confirmed_absent:
        return removed
    plan = _unvalidated_plan(context, subject)
    pointers = desired.pointers(context.spec.shared_lists)
    if validate or pointers or removed:
        try:
            created = context.reader.dry_run_apply(subject.resource, plan.body or desired.body(), ABSENT)
        except ApiError as error:
            if not (confirmed_absent and context.may_do_without(error.api_status)):
                raise
            return replace(plan, entry=replace(plan.entry, unverified=True), warning=NO_DRY_RUN)
        if removed:
            return plan_creation(context, subject, validate=False, confirmed_absent=True)
        if pointers:
            return replace(plan, shared=memories_at_creation(context, created, pointers))
    return plan


def _unvalidated_plan(context: DiffContext, subject: DiffSubject) -> ObjectPlan:
    """Plans a creation as far as that goes without asking the server."""
    desired, record = subject.desired, subject.record
    entry = entry_for(desired, Action.CREATED)
    if _was_deleted(subject):
        entry = replace(entry, drifted=True, message="it was deleted outside Git")
    if context.describes_creations:
        mask = subject.mask(context)
        fields = differences({"metadata": {}}, _without_identity(context, desired.body()), {})
        entry = replace(entry, changes=tuple(mask.change(*difference) for difference in fields))
    body = None
    if has_placeholders(desired.id):
        body = desired.body()
        remove_placeholders(body)
    legacy = None
    if record is not None and record.legacy:
        # A Service may still select by the labels that the old deployer injected.
        body = body or desired.body()
        legacy = replace(record.legacy.still_valid_for(body, context.digest), announced={})
        legacy.add_to(body)
    # Git's value for an ignored path is used at creation, so our ownership of it has to be released afterwards.
    ignored = desired.pointers(context.spec.ignore)
    if subject.scaled:
        ignored.append(REPLICAS)
    must_release = any(any(locate(desired.body(), pointer)) for pointer in ignored)
    return ObjectPlan(desired, entry, Write.CREATE, body, diff_again=must_release, legacy=legacy)


def _without_identity(context: DiffContext, body: Json) -> Json:
    """Returns the manifest without its type, name, namespace and owner labels, which are not worth showing."""
    shown = content(body, with_status=True)
    metadata = {key: value for key, value in shown["metadata"].items() if key not in ("name", "namespace", "labels")}
    ours = context.owner.labels()
    labels = {key: value for key, value in shown["metadata"].get("labels", {}).items() if key not in ours}
    return {**shown, "metadata": metadata | ({"labels": labels} if labels else {})}


def _was_deleted(subject: DiffSubject) -> bool:
    """Whether the absent object once existed as ours, with the manifest that Git still has."""
    return subject.record is not None and bool(subject.record.uid) and subject.has_same_manifest


def plan_for_removed_run(subject: DiffSubject) -> ObjectPlan | None:
    """Returns the plan that leaves a removed Job or Pod absent, if creating it would run it again unasked.

    That holds for any that has failed, and for a Job with a TTL however it ended.
    """
    desired, record = subject.desired, subject.record
    if record is None or not _was_deleted(subject):
        return None
    outcome = record.ending or Outcome(record.uid, Result.RUNNING)
    expires = desired.id.group_kind == JOB and dig(desired.body(), "spec", "ttlSecondsAfterFinished") is not None
    if not (expires or outcome.result is Result.FAILED):
        return None
    remembered = outcome.once_removed()
    entry = replace(entry_for(desired, Action.SKIPPED, remembered.message), health=remembered.health)
    return ObjectPlan(desired, entry, diff_again=outcome.blocks or not outcome.has_ended)


def plan_in_new_namespace(context: DiffContext, subject: DiffSubject, stand_in: str, *, validate: bool) -> ObjectPlan:
    """Plans a creation in a namespace that does not exist yet.

    The server validates nothing there, so the dry-run is made in `stand_in`, a namespace that exists. If that gives no
    clear answer, the object is planned again when its stage comes.
    """
    desired, plan = subject.desired, _unvalidated_plan(context, subject)
    if desired.pointers(context.spec.shared_lists):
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
            # That namespace has an object of this name. The server validates a POST before it checks the name.
            context.reader.dry_run_create(subject.resource, body)
    except ApiError as error:
        if error.api_status.is_invalid:
            return failure(desired, subject.mask(context).message(error.message), api_status=error.api_status)
        return plan if error.status == 409 else plan.awaiting_turn()
    return plan


def objection_to_recreating(context: DiffContext, subject: DiffSubject, existing: Existing) -> str | None:
    """Says why the object may not be deleted and created anew, or returns None if it may."""
    kind, markers = subject.desired.id.kind, existing.markers
    if kind in PROTECTED_KINDS or kind in context.spec.prune_guard.protected_kinds:
        return f"a {kind} is protected, and is never recreated"
    if (markers | markers_of(existing.live)).prune in ("disabled", "confirm"):
        return "its prune marker forbids recreating it"
    if not (context.spec.force or markers.force):
        return "to recreate it, set force on the App or gitopsd.dev/force: enabled on the object"
    if api_status := refusal_to_create(context, subject, existing.live):
        return f"it is not recreated, as the new object is refused too: {existing.mask.message(api_status.message)}"
    return None


def refusal_to_create(context: DiffContext, subject: DiffSubject, live: Json) -> ApiStatus | None:
    """Returns the server's refusal of the manifest as a new object, or None if it is valid.

    The server validates a POST before it checks the name, so a 409 for the live object means that it is valid.
    """
    body = subject.desired.body()
    remove_placeholders(body)
    try:
        context.reader.dry_run_create(subject.resource, body)
    except ApiError as error:
        causes = error.api_status.causes
        if error.status != 409 and not (causes and all(_held_by(live, cause.message) for cause in causes)):
            return error.api_status
    return None


def _held_by(service: Json, message: str) -> bool:
    """Whether the message says that an address or port is taken which this Service holds, and frees once it is gone."""
    found, spec = _ALLOCATED.search(message), service.get("spec") or {}
    if found is None or service["kind"] != "Service":
        return False
    node_ports = [port.get("nodePort") for port in spec.get("ports", ())]
    return found[1] in map(str, [*spec.get("clusterIPs", ()), spec.get("healthCheckNodePort"), *node_ports])
