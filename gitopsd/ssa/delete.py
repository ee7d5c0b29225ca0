"""Deletes one object, if it is still the one that was judged."""

from collections.abc import Callable
from dataclasses import replace

from gitopsd.core.masking import Mask, live_secrets
from gitopsd.core.objects.identity import Json, ObjectId
from gitopsd.core.objects.resource import Resource
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError

_ATTEMPTS = 10


class ChangedError(Exception):
    """The object was adopted, marked or replaced after it was judged."""


def delete(
    client: ClusterClient,
    resource: Resource,
    object_id: ObjectId,
    is_as_judged: Callable[[Json], bool],
    *,
    sensitive: bool,
) -> Json | None:
    """The object if it is still terminating, else None. Raises ChangedError, and ApiError with secret values masked."""
    for _ in range(_ATTEMPTS):
        live = client.reader.get(resource, object_id.namespace, object_id.name)
        if live is None or live["metadata"].get("deletionTimestamp"):
            return live
        if not is_as_judged(live):
            break
        mask = Mask(secrets=live_secrets(live, None, was_sensitive=sensitive))
        try:
            writer = replace(client.writer, redact=mask.text)
            return writer.delete(resource, object_id.namespace, object_id.name, Guard.of(live))
        except ApiError as error:
            if error.status != 409:
                raise ApiError(replace(error.api_status, message=mask.text(error.message))) from None
    raise ChangedError
