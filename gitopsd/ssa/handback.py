"""Gives one object back to the tool that deployed it before us. No field changes, apart from our labels."""

from dataclasses import replace

from gitopsd.core.fields.fieldset import fields
from gitopsd.core.fields.managed_fields import Entries, ManagedFieldsEntry, entries_of
from gitopsd.core.fields.ownership.managers import PREVIOUS_DEPLOYERS
from gitopsd.core.masking import Mask, live_secrets
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import OWNER_LABELS, Json, ObjectId, Owner, owner_of
from gitopsd.core.objects.resource import Resource
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.ssa.delete import ChangedError, release

_ATTEMPTS = 10
_OUR_LABELS = frozenset(fields("metadata", "labels", label) for label in OWNER_LABELS)


def hand_back(client: ClusterClient, resource: Resource, object_id: ObjectId, owner: Owner, *, sensitive: bool) -> bool:
    """Returns whether the object was the App's. Raises ChangedError, or ApiError with secret values masked.

    Left in place, our entry in managedFields would keep alive each field that the other tool later drops.
    """
    for _ in range(_ATTEMPTS):
        live = client.reader.get(resource, object_id.namespace, object_id.name)
        if live is None or not owner.owns(owner_of(live)):
            return False
        mask = Mask(secrets=live_secrets(live, None, was_sensitive=sensitive))
        entries = [entry.to_json() for entry in _without_ours(entries_of(live), live)]
        try:
            writer = replace(client.writer, redact=mask.text)
            writer.set_managed_fields(resource, object_id.namespace, object_id.name, entries, Guard.of(live))
        except ApiError as error:
            if error.status != 409:
                raise ApiError(replace(error.api_status, message=mask.text(error.message))) from None
            continue
        # The labels go last, so that an interrupted handback can be run again.
        release(client, resource, object_id, owner, sensitive=sensitive)
        return True
    raise ChangedError


def _without_ours(entries: Entries, live: Json) -> Entries:
    """A tool that applies server-side gets our fields. One that keeps its own record of them needs none."""
    ours = next((entry for entry in entries if entry.is_ours), None)
    others = tuple(entry for entry in entries if not entry.is_ours)
    if ours is None or not (heir := _heir(others, live)):
        return others
    given = replace(ours, manager=heir, paths=ours.paths - _OUR_LABELS)
    theirs = next((entry for entry in others if entry.identity == given.identity), None)
    if theirs is not None and theirs.api_version == given.api_version:
        given = replace(given, paths=given.paths | theirs.paths)
    return given, *(entry for entry in others if entry is not theirs)


def _heir(others: tuple[ManagedFieldsEntry, ...], live: Json) -> str:
    """An object that we created has no entry of the other tool, but Flux's have its labels."""
    appliers = (entry for entry in others if entry.operation == "Apply" and not entry.subresource)
    deployers = [entry for entry in appliers if entry.manager in (*PREVIOUS_DEPLOYERS, "kubectl")]
    labels = live["metadata"].get("labels") or {}
    marked = next((manager for label, manager in flux.MANAGERS.items() if label in labels), "")
    return marked or (max(deployers, key=lambda entry: entry.time).manager if deployers else "")
