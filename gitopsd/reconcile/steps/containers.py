"""Finds what goes with a stale object that holds others: a Namespace, a CRD, an App, or the owner of a volume."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gitopsd.core.fields.markers import markers_of
from gitopsd.core.inventory.prune import StaleObject
from gitopsd.core.objects import identity
from gitopsd.core.objects.identity import APP_KINDS, CRD, NAMESPACE, Json, ObjectId, dig
from gitopsd.core.objects.resource import CRDS
from gitopsd.core.status import Impact
from gitopsd.core.text import shorten
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.destination import Destination
from gitopsd.ssa import contents
from gitopsd.state.format import ROLE_LABEL

ObjectsOfApps = Mapping[ObjectId, Sequence[ObjectId]]
"""For each doomed App, AppSet or Namespace, the objects that Apps delete once it is gone."""

_IN_EVERY_NAMESPACE = (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"))


class Contents(NamedTuple):
    impact: Impact
    blockers: list[ObjectId]
    """What an App wants or, failing that, what protects itself. While there is any, the container stays."""


@dataclass(frozen=True)
class Containers:
    destination: Destination
    claims: Claims
    objects_of_apps: Callable[[], ObjectsOfApps]
    _volumes: dict[str, dict[str, list[ObjectId]]] = field(default_factory=dict)

    def assessed(self, stale: StaleObject, own: Collection[ObjectId]) -> StaleObject:
        """Returns the object with what would go with it.

        `own` are the App's objects. Each is either deleted by itself, or keeps its container from being deleted.
        """
        try:
            if stale.id.group_kind not in APP_KINDS and contents.may_own_volumes(stale.id):
                return replace(stale, impact=Impact(objects=self._volumes_of(stale)))
            inside = self._inside(stale.id)
            others = (obj for obj in inside if stale.id.group_kind == CRD and identity.id_of(obj) not in own)
            is_finalized = any(obj["metadata"].get("finalizers") for obj in others)
            return replace(stale, impact=self._impact(stale.id, inside, own), has_finalized_resources=is_finalized)
        except ApiError as error:
            return replace(stale, impact=Impact(unknown=shorten(error.message)))

    def _volumes_of(self, stale: StaleObject) -> tuple[ObjectId, ...]:
        namespace = stale.id.namespace
        if namespace not in self._volumes:
            client = self.destination.client
            self._volumes[namespace] = contents.volumes_by_owner(client.reader, client.discovery, namespace)
        return tuple(self._volumes[namespace].get(stale.live.uid, ())) if stale.live else ()

    def contents_of(self, container: ObjectId, staying: Collection[ObjectId], going: Collection[ObjectId]) -> Contents:
        """Takes a Namespace or a CRD, and the App's own objects. Raises ApiError if the contents cannot be listed."""
        if container.group_kind == NAMESPACE:
            like = ObjectId(*identity.CONFIG_MAP, container.name, "")
            blockers = self._wanted(like, staying, lambda object_id: object_id.namespace == container.name)
        else:
            spec = dig(self.destination.client.reader.get(CRDS, "", container.name), "spec")
            kind = (dig(spec, "group"), dig(spec, "names", "kind"))
            blockers = self._wanted(container, staying, lambda object_id: object_id.group_kind == kind)
        if blockers:
            return Contents(Impact(), blockers)
        inside = self._inside(container)
        protected = [identity.id_of(obj) for obj in inside if self._is_protected(obj)]
        return Contents(self._impact(container, inside, going), protected)

    def _inside(self, container: ObjectId) -> list[Json]:
        """An outline of what it holds, less what is being deleted already, and a Namespace's derived objects."""
        client = self.destination.client
        if container.group_kind == NAMESPACE:
            listed = contents.in_namespace(client.reader, client.discovery, container.name)
            objects: Iterable[Json] = (obj for obj in listed if self._is_protected(obj) or not _is_derived(obj))
        elif container.group_kind == CRD:
            objects = contents.defined_by(client.reader, client.reader.get(CRDS, "", container.name) or {})
        else:
            return []
        return [obj for obj in objects if not obj["metadata"].get("deletionTimestamp")]

    def _impact(self, container: ObjectId, inside: list[Json], own: Collection[ObjectId]) -> Impact:
        lost = (obj for obj in inside if not self._is_protected(obj))
        objects = [found for found in map(identity.id_of, lost) if found not in own]
        if container.group_kind in (*APP_KINDS, NAMESPACE) and not self.destination.cluster.id:
            objects += self.objects_of_apps().get(container, ())
        return Impact(objects=tuple(dict.fromkeys(objects)))

    def _wanted(
        self, like: ObjectId, staying: Collection[ObjectId], matches: Callable[[ObjectId], bool]
    ) -> list[ObjectId]:
        """The matching objects of this App that stay, and those of the Apps that may write an object like this one."""
        return sorted({*filter(matches, staying), *self.claims.wanted_like(like, matches)})

    def _is_protected(self, obj: Json) -> bool:
        """Whether it is marked, is some installation's state, or was applied for an App that we may not know."""
        metadata = obj["metadata"]
        if markers_of(obj).prune == "disabled" or ROLE_LABEL in (metadata.get("labels") or {}):
            return True
        managers = {entry.get("manager") for entry in metadata.get("managedFields") or ()}
        labelled = identity.owner_of(obj)
        is_anothers = labelled is not None and not self.destination.owner.owns(labelled)
        return identity.FIELD_MANAGER in managers and is_anothers


def _is_derived(obj: Json) -> bool:
    """Whether a controller made it from another object. Such objects come and go, and would void every approval."""
    kind, metadata = obj["kind"], obj["metadata"]
    if kind == "PersistentVolumeClaim":
        return False
    if kind == "Endpoints":
        return any(entry.get("manager") == "kube-controller-manager" for entry in metadata.get("managedFields") or ())
    is_automatic = kind == "Lease" or (kind, metadata["name"]) in _IN_EVERY_NAMESPACE
    return is_automatic or bool(metadata.get("ownerReferences"))
