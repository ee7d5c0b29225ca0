"""Whether an object whose immutable field changed may be deleted and made anew."""

import re

from gitopsd.core.fields.markers import Markers, markers_of
from gitopsd.core.fields.ownership.ignoring import remove_placeholders
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.app import PROTECTED_KINDS
from gitopsd.kube.errors import ApiError
from gitopsd.ssa.diff.context import DiffContext, DiffSubject

_ALLOCATED = re.compile(r"Invalid value: \W*(?:string\W*)?([0-9a-f.:]*[0-9a-f])\b.*already allocated")


def objection_to_recreating(context: DiffContext, subject: DiffSubject, live: Json, markers: Markers) -> str | None:
    kind = subject.desired.id.kind
    if kind in PROTECTED_KINDS or kind in context.spec.prune_guard.protected_kinds:
        return f"a {kind} is protected, and is never recreated"
    if (markers | markers_of(live)).prune in ("disabled", "confirm"):
        return "its prune marker forbids recreating it"
    if not (context.spec.force or markers.force):
        return "to recreate it, set force on the App or gitopsd.dev/force: enabled on the object"
    if api_status := refusal_of_a_new_one(context, subject, live):
        cause = subject.mask(context, live).message(api_status.message)
        return f"it is not recreated, as the new object is refused too: {cause}"
    return None


def refusal_of_a_new_one(context: DiffContext, subject: DiffSubject, live: Json) -> ApiStatus | None:
    """A create is judged before it collides with the live object, so 409 means that it is valid."""
    remove_placeholders(body := subject.desired.body())
    try:
        context.reader.dry_run_create(subject.resource, body)
    except ApiError as error:
        causes = error.api_status.causes
        if error.status != 409 and not (causes and all(_held_by(live, cause.message) for cause in causes)):
            return error.api_status
    return None


def _held_by(service: Json, message: str) -> bool:
    """An address or port that the live Service holds is free again once it is gone."""
    found, spec = _ALLOCATED.search(message), service.get("spec") or {}
    if found is None or service["kind"] != "Service":
        return False
    held = [
        *spec.get("clusterIPs", ()),
        spec.get("healthCheckNodePort"),
        *(port.get("nodePort") for port in spec.get("ports", ())),
    ]
    return found[1] in map(str, held)
