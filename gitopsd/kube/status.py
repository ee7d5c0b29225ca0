"""Writes the status of one of our own custom resources."""

from gitopsd.core.objects.identity import FIELD_MANAGER, Json, Key
from gitopsd.core.objects.resource import Resource
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.transport import ApiRequest


def write_status(client: ClusterClient, resource: Resource, key: Key, uid: str, status: Json) -> Json:
    """Replaces the status. If the object was recreated with another UID, the server answers 422.

    No resourceVersion guards the write, because the status itself says which generation it is about.
    """
    operations = [
        {"op": "test", "path": "/metadata/uid", "value": uid},
        {"op": "add", "path": "/status", "value": status},
    ]
    path, headers = f"{resource.path(key.namespace, key.name)}/status", {"Content-Type": "application/json-patch+json"}
    request = ApiRequest("status", "PATCH", path, {"fieldManager": FIELD_MANAGER}, operations, headers)
    return client.transport.call(request, client.ctx, lambda warning, _: warning)
