"""Deletes or releases one object, provided that it is still the one that the caller has judged."""

from collections.abc import Callable
from dataclasses import replace

from gitopsd.core.masking import Mask, live_secrets
from gitopsd.core.objects.identity import OWNER_LABELS, Json, ObjectId, Owner, owner_of
from gitopsd.core.objects.resource import Resource
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError

_ATTEMPTS = 10


class ChangedError(Exception):
    """The object was adopted, marked or replaced after the caller decided to delete it, or it keeps changing."""


def delete(
    client: ClusterClient,
    resource: Resource,
    object_id: ObjectId,
    is_unchanged: Callable[[Json], bool],
    *,
    sensitive: bool,
    propagation: str = "background",
) -> Json | None:
    """Reads the object, checks it with `is_unchanged`, and deletes exactly that version of it.

    Returns the object if it is still terminating, and None if it is gone. Raises ChangedError, or ApiError with secret
    values masked. `sensitive` says that the object may hold secret values from a build.
    """
    for _ in range(_ATTEMPTS):
        live = client.reader.get(resource, object_id.namespace, object_id.name)
        if live is None or live["metadata"].get("deletionTimestamp"):
            return live
        if not is_unchanged(live):
            break
        mask = Mask(secrets=live_secrets(live, None, was_sensitive=sensitive))
        try:
            writer = replace(client.writer, redact=mask.text)
            return writer.delete(resource, object_id.namespace, object_id.name, Guard.of(live), propagation)
        except ApiError as error:
            if error.status != 409:
                raise ApiError(replace(error.api_status, message=mask.text(error.message))) from None
    raise ChangedError


def release(client: ClusterClient, resource: Resource, object_id: ObjectId, owner: Owner, *, sensitive: bool) -> None:
    """Takes the App's labels off the object, which then belongs to no App. Raises as `delete` does."""
    for _ in range(_ATTEMPTS):
        live = client.reader.get(resource, object_id.namespace, object_id.name)
        if live is None or not owner.owns(owner_of(live)):
            return
        mask = Mask(secrets=live_secrets(live, None, was_sensitive=sensitive))
        metadata = {key: value for key, value in live["metadata"].items() if key in ("name", "namespace")}
        patch = {"metadata": metadata | {"labels": dict.fromkeys(OWNER_LABELS)}}
        try:
            replace(client.writer, redact=mask.text).merge(resource, patch, Guard.of(live))
            return
        except ApiError as error:
            if error.status != 409:
                raise ApiError(replace(error.api_status, message=mask.text(error.message))) from None
    raise ChangedError
