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
from gitopsd.kube.informer import InformerFactory, Name

HOLDERS = {"ConfigMap": CONFIG_MAPS, "Secret": SECRETS}
_BOOKKEEPING = ("resourceVersion", "managedFields")


class Digests(NamedTuple):
    data: str
    whole: str


def read_holder(client: ClusterClient, kind: str, namespace: str, name: str) -> Json | None:
    try:
        return client.reader.get(HOLDERS[kind], namespace, name)
    except ApiError as error:
        raise ClusterError(f"cannot read the {kind} {namespace}/{name}: {error.message}") from None


def data_of(holder: Json) -> dict[str, bytes]:
    decode: Callable[[str], bytes] = base64.b64decode if holder["kind"] == "Secret" else str.encode
    binary = {key: base64.b64decode(value) for key, value in (holder.get("binaryData") or {}).items()}
    return binary | {key: decode(value) for key, value in (holder.get("data") or {}).items()}


class References:
    def __init__(
        self, client: ClusterClient, digest: Digester, watch_timeout: float | None, changed: Callable[[ObjectId], None]
    ) -> None:
        """With no silence limit nothing is watched, and each object is read when it is asked about."""
        self._digest, self._changed, self._watches = digest, changed, watch_timeout is not None
        self._objects = InformerFactory(client.transport, "", self._project, self._announce, watch_timeout)

    def follow(self, client: ClusterClient, resource: Resource, namespace: str) -> None:
        """From now on changes are announced, where RBAC allows a watch."""
        if self._watches:
            self._objects.within(resource, namespace, client.ctx)

    def current(
        self, client: ClusterClient, resource: Resource, namespace: str, name: str, *, watched: bool
    ) -> Digests:
        """Of one object, or with no name of all. `watched`: what the watch has delivered so far will do."""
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

    def keep_only(self, kinds: set[tuple[str, str]]) -> None:
        self._objects.keep_only(kinds)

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
