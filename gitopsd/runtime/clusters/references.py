"""Digests of the live objects that builds and fetches read, kept current by shared watches."""

import base64
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, cast

from gitopsd.core.errors import ClusterError
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.heartbeats import BOOKKEEPING, without_heartbeats
from gitopsd.core.objects.identity import Json, ObjectId
from gitopsd.core.objects.resource import CONFIG_MAPS, SECRETS, Resource
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.kube.informer import InformerFactory, InformerGroup, Name, TakeHold
from gitopsd.kube.named_informer import NamedInformer

DATA_RESOURCES = {"ConfigMap": CONFIG_MAPS, "Secret": SECRETS}
_Reference = tuple[str, str, str, str]
"""An apiVersion, a kind, a namespace, and a name or "" for a list."""


class Digests(NamedTuple):
    data: str
    """Covers the `data` and `binaryData` of ConfigMaps and Secrets."""
    whole: str
    """Covers all but the resourceVersion and managedFields."""
    steady: str
    """Leaves out the heartbeats too."""


def read_data_object(
    client: ClusterClient, kind: str, namespace: str, name: str, references: "References | None" = None
) -> Json | None:
    """With `references`, later changes to the object are announced."""
    read = client.reader.get if references is None else partial(references.read, client)
    try:
        return read(DATA_RESOURCES[kind], namespace, name)
    except ApiError as error:
        raise ClusterError(f"cannot read the {kind} {namespace}/{name}: {error.message}") from None


def data_of(obj: Json) -> dict[str, bytes]:
    """Returns the decoded values of a ConfigMap or a Secret."""
    decode: Callable[[str], bytes] = base64.b64decode if obj["kind"] == "Secret" else str.encode
    binary = {key: base64.b64decode(value) for key, value in (obj.get("binaryData") or {}).items()}
    return binary | {key: decode(value) for key, value in (obj.get("data") or {}).items()}


class References:
    """Keeps digests only of what was asked for: an object by its name, or a list that a chart looked up.

    Where RBAC allows a watch, later changes to those are announced.
    """

    def __init__(
        self, group: InformerGroup, digest: Digester, changed: Callable[[ObjectId], None], take_hold: TakeHold
    ) -> None:
        """If the group does not watch, nothing is kept either: each object is read when it is asked about."""
        self._digest, self._changed, self._take_hold = digest, changed, take_hold
        self._watches = group.watch_timeout is not None
        self._lists = InformerFactory(group, "", self._project, self._announce, take_hold=take_hold)
        by_name = partial(NamedInformer, metadata_only=True)
        self._named = InformerFactory(
            group, "", self._project, self._announce, take_hold=take_hold, new_informer=by_name
        )
        self._with_heartbeats: set[_Reference] = set()
        """What some build reads the heartbeats of. Other heartbeats are not announced."""

    def hold(self, resource: Resource, namespace: str) -> None:
        self._named.hold(resource.api_version, resource.kind, namespace)

    def read(self, client: ClusterClient, resource: Resource, namespace: str, name: str) -> Json | None:
        if (informer := self._follower_of(client, resource, namespace, name)) is None:
            return client.reader.get(resource, namespace, name)
        return informer.read((namespace, name), client.ctx)

    def current(
        self, client: ClusterClient, resource: Resource, namespace: str, name: str, *, watched: bool
    ) -> Digests:
        """Digests one object, or with no name all. With `watched`, what the watch has delivered so far will do."""
        if name:
            informer = self._follower_of(client, resource, namespace, name)
            if watched and informer is not None and informer.current and informer.knows((namespace, name)):
                return self._combined(filter(None, [informer.get((namespace, name))]))
            return self.of(filter(None, [self.read(client, resource, namespace, name)]))
        listed = self._lists.within(resource, namespace, client.ctx) if self._watches else None
        if watched and listed is not None and listed.current:
            return self._combined(digests for _, digests in listed.items())
        return self.of(client.reader.items(resource, namespace))

    def looked_up(
        self, client: ClusterClient, resource: Resource, namespace: str, name: str, *, with_heartbeats: bool
    ) -> str:
        """Returns the digest of what a chart's `lookup` finds now."""
        if with_heartbeats:
            reference = resource.api_version, resource.kind, namespace, name
            self._take_hold(self._with_heartbeats.discard, reference)
            self._with_heartbeats.add(reference)
        digests = self.current(client, resource, namespace, name, watched=True)
        return digests.whole if with_heartbeats else digests.steady

    def follow_lookup(
        self, client: ClusterClient, resource: Resource, namespace: str, name: str, seen: str, *, with_heartbeats: bool
    ) -> None:
        """Follows what a chart has looked up. It is announced at once if its digest is no longer `seen`."""
        if self._watches and self.looked_up(client, resource, namespace, name, with_heartbeats=with_heartbeats) != seen:
            self._changed(ObjectId(resource.group, resource.kind, namespace, name))

    def of(self, objects: Iterable[Json]) -> Digests:
        return self._combined(map(self._project, objects))

    def _follower_of(
        self, client: ClusterClient, resource: Resource, namespace: str, name: str
    ) -> NamedInformer[Digests] | None:
        if not self._watches:
            return None
        self._take_hold(self._forget, (resource.api_version, resource.kind, namespace, name))
        return cast("NamedInformer[Digests] | None", self._named.narrowest(resource, namespace, client.ctx))

    def _forget(self, reference: _Reference) -> None:
        for informer in self._named.all():
            if informer.list_watch.scope[:2] == reference[:2]:
                cast("NamedInformer[Digests]", informer).forget(reference[2:])

    def _combined(self, each: Iterable[Digests]) -> Digests:
        found = list(each)
        return Digests(
            self._digest(sorted(one.data for one in found)),
            self._digest(sorted(one.whole for one in found)),
            self._digest(sorted(one.steady for one in found)),
        )

    def _project(self, obj: Json) -> Digests:
        data, whole = self._digest([obj.get("data"), obj.get("binaryData")]), self._digest_of_whole(obj)
        steady = without_heartbeats(obj)
        return Digests(data, whole, whole if steady is obj else self._digest_of_whole(steady))

    def _digest_of_whole(self, obj: Json) -> str:
        metadata = {key: value for key, value in obj["metadata"].items() if key not in BOOKKEEPING}
        return self._digest({**obj, "apiVersion": None, "kind": None, "metadata": metadata})

    def _announce(self, resource: Resource, name: Name, old: Digests | None, new: Digests | None) -> None:
        is_heartbeat = old is not None and new is not None and old.steady == new.steady
        references = ((resource.api_version, resource.kind, *place) for place in (name, (name[0], ""), ("", "")))
        if not is_heartbeat or any(reference in self._with_heartbeats for reference in references):
            self._changed(ObjectId(resource.group, resource.kind, *name))
