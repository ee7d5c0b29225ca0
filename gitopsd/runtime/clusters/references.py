"""Digests of the live objects that builds and fetches read, kept current by shared watches."""

import base64
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gitopsd.core.errors import ClusterError
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Json, ObjectId
from gitopsd.core.objects.resource import CONFIG_MAPS, SECRETS, Resource
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.kube.informer import InformerFactory, InformerGroup, Name, TakeHold

DATA_RESOURCES = {"ConfigMap": CONFIG_MAPS, "Secret": SECRETS}
_BOOKKEEPING = ("resourceVersion", "managedFields")


class Digests(NamedTuple):
    data: str
    """Covers the `data` and `binaryData` of ConfigMaps and Secrets."""
    whole: str
    """Covers all but the resourceVersion and managedFields."""


def read_data_object(client: ClusterClient, kind: str, namespace: str, name: str) -> Json | None:
    try:
        return client.reader.get(DATA_RESOURCES[kind], namespace, name)
    except ApiError as error:
        raise ClusterError(f"cannot read the {kind} {namespace}/{name}: {error.message}") from None


def data_of(obj: Json) -> dict[str, bytes]:
    """Returns the decoded values of a ConfigMap or a Secret."""
    decode: Callable[[str], bytes] = base64.b64decode if obj["kind"] == "Secret" else str.encode
    binary = {key: base64.b64decode(value) for key, value in (obj.get("binaryData") or {}).items()}
    return binary | {key: decode(value) for key, value in (obj.get("data") or {}).items()}


class References:
    def __init__(
        self, group: InformerGroup, digest: Digester, changed: Callable[[ObjectId], None], take_hold: TakeHold
    ) -> None:
        """If the group does not watch, nothing is listed either: each object is read when it is asked about."""
        self._digest, self._changed = digest, changed
        self._watches = group.watch_timeout is not None
        self._objects = InformerFactory(group, "", self._project, self._announce, take_hold=take_hold)

    def follow(self, client: ClusterClient, resource: Resource, namespace: str) -> None:
        """Announces later changes to objects of this kind and namespace, where RBAC allows a watch."""
        if self._watches:
            self._objects.within(resource, namespace, client.ctx)

    def hold(self, resource: Resource, namespace: str) -> None:
        self._objects.take_hold(self._objects.close, (resource.api_version, resource.kind, namespace))

    def current(
        self, client: ClusterClient, resource: Resource, namespace: str, name: str, *, watched: bool
    ) -> Digests:
        """Digests one object, or with no name all. With `watched`, what the watch has delivered so far will do."""
        informer = self._objects.within(resource, namespace, client.ctx) if self._watches else None
        if watched and informer is not None and informer.current:
            if name:
                return self._combined(filter(None, [informer.get((namespace, name))]))
            return self._combined(digests for _, digests in informer.items())
        if name:
            return self.of(filter(None, [client.reader.get(resource, namespace, name)]))
        return self.of(client.reader.items(resource, namespace))

    def of(self, objects: Iterable[Json]) -> Digests:
        return self._combined(map(self._project, objects))

    def _combined(self, each: Iterable[Digests]) -> Digests:
        found = list(each)
        return Digests(
            self._digest(sorted(one.data for one in found)), self._digest(sorted(one.whole for one in found))
        )

    def _project(self, obj: Json) -> Digests:
        metadata = {key: value for key, value in obj["metadata"].items() if key not in _BOOKKEEPING}
        whole = {**obj, "apiVersion": None, "kind": None, "metadata": metadata}
        return Digests(self._digest([obj.get("data"), obj.get("binaryData")]), self._digest(whole))

    def _announce(self, resource: Resource, name: Name, _old: Digests | None, _new: Digests | None) -> None:
        self._changed(ObjectId(resource.group, resource.kind, *name))
