"""Watches Flux's resources in every namespace, at the versions that the cluster serves, and writes to them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import orjson
import structlog

from gitopsd.config.flux.generators import ARTIFACT, declared_artifact
from gitopsd.config.resources import Declared, Name
from gitopsd.core.health.status import condition
from gitopsd.core.objects import flux, kinds
from gitopsd.core.objects.identity import Json, Key, ObjectId, id_of
from gitopsd.core.objects.resource import CRDS, Resource
from gitopsd.core.spec.common import Document
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.informer import Informer, ListWatch, name_of

log = structlog.get_logger()

TIMEOUT = 60.0


class FluxResource(NamedTuple):
    """One live resource."""

    id: ObjectId
    api_version: str
    declared: Declared
    finalizers: tuple[str, ...]
    resource_version: str
    encoded_status: bytes
    """As JSON, an inventory takes a tenth of the memory."""

    @property
    def status(self) -> Json:
        status: Json = orjson.loads(self.encoded_status)
        return status

    @property
    def is_suspended(self) -> bool:
        return bool((self.declared.spec or {}).get("suspend"))


class FluxResources:
    """`changed` is called when a resource's declaration has changed, or a CRD, which calls for another `follow`."""

    def __init__(self, home: ClusterClient, watch_timeout: float, changed: Callable[[], None]) -> None:
        self._home, self._watch_timeout, self._changed = home, watch_timeout, changed
        self._informers: dict[str, Informer[FluxResource]] = {}
        self._stale_kinds = set(flux.GROUPS)
        """The kinds whose CRD has to be read."""
        definitions = ListWatch(CRDS, "", f"{flux.PART_OF}=flux")
        self._definitions = Informer(home.transport, definitions, _definition_state, self._definition_changed)
        self._is_following = self._is_closed = False

    def follow(self) -> None:
        """Starts, moves or ends the watch of each kind whose CRD has changed. Raises GitopsdError."""
        if not self._is_following:
            self._definitions.list(self._home.ctx.with_timeout(TIMEOUT))
            self._definitions.follow(self._watch_timeout)
            self._is_following = True
        while self._stale_kinds and not self._is_closed:
            kind = self._stale_kinds.pop()
            try:
                self._follow_kind(kind)
            except Exception:
                self._stale_kinds.add(kind)
                raise

    def close(self) -> None:
        self._is_closed = True
        self._definitions.close()
        for informer in list(self._informers.values()):
            informer.close()

    def declarations(self) -> dict[Name, Declared]:
        informers = self._informers.copy().items()
        return {(kind, Key(*place)): one.declared for kind, informer in informers for place, one in informer.items()}

    def get(self, kind: str, key: Key) -> FluxResource | None:
        informer = self._informers.get(kind)
        return informer.get(key) if informer else None

    def body_of(self, document: Document) -> Json | None:
        """Returns the resource that a document was made from, if that is one of Flux's."""
        origin = document.provenance
        if not origin.is_flux or (one := self.get(origin.kind, Key(document.key.namespace, origin.name))) is None:
            return None
        declared = one.declared
        metadata: Json = {"namespace": one.id.namespace, "name": one.id.name, "uid": declared.uid}
        metadata |= {"generation": declared.generation, "labels": declared.labels, "annotations": declared.annotations}
        header = {"apiVersion": one.api_version, "kind": one.id.kind, "metadata": metadata}
        return header | {"spec": declared.spec, "status": one.status}

    def of_kind(self, kind: str) -> list[FluxResource]:
        informer = self._informers.get(kind)
        return [one for _, one in informer.items()] if informer else []

    def served(self, kind: str) -> Resource | None:
        informer = self._informers.get(kind)
        return informer.list_watch.resource if informer else None

    def definition(self, kind: str) -> Json | None:
        """Reads the kind's CRD afresh."""
        return self._home.with_timeout(TIMEOUT).reader.get(CRDS, "", _definition_name(kind))

    def write_status(self, home: ClusterClient, one: FluxResource, status: Json) -> FluxResource:
        resource = self._informers[one.id.kind].list_watch.resource
        if one.id.kind == "ExternalArtifact":
            # source-watcher applies its status without force, so after a handback no field may be another's.
            body = {"apiVersion": one.api_version, "kind": one.id.kind, "status": status}
            body["metadata"] = {"namespace": one.id.namespace, "name": one.id.name}
            guard = Guard(one.declared.uid, one.resource_version)
            return self.note_write(home.writer.apply_status_as("source-watcher", resource, body, guard))
        return self.note_write(home.writer.set_status(resource, *one.id[2:], one.declared.uid, status))

    def set_finalizer(self, home: ClusterClient, one: FluxResource, *, is_wanted: bool) -> None:
        """Adds or removes Flux's finalizer, and sends nothing if the resource is so already."""
        finalizer = flux.GENERATOR_FINALIZER if one.id.kind == "ArtifactGenerator" else flux.FINALIZER
        if (finalizer in one.finalizers) == is_wanted:
            return
        others = [name for name in one.finalizers if name != finalizer]
        finalizers = [*others, finalizer] if is_wanted else others
        patch = {"metadata": {"namespace": one.id.namespace, "name": one.id.name, "finalizers": finalizers}}
        resource = self._informers[one.id.kind].list_watch.resource
        reply = home.writer.merge(resource, patch, Guard(one.declared.uid, one.resource_version))
        if is_wanted:
            self.note_write(reply)

    def note_write(self, reply: Json) -> FluxResource:
        """Takes in the reply to a write of ours. It may hold a newer spec, which the watch will not then report."""
        informer = self._informers[reply["kind"]]
        before, written = informer.get(name_of(reply)), self._project(reply)
        informer.note_write(reply, written)
        self._resource_changed(before, written)
        return written

    def _follow_kind(self, kind: str) -> None:
        resource, old = _stored_version(self.definition(kind)), self._informers.get(kind)
        if resource == (old.list_watch.resource if old else None):
            return
        if resource is None:
            del self._informers[kind]
        else:
            project = partial(self._project_as, resource)
            informer = Informer(self._home.transport, ListWatch(resource), project, self._on_event)
            informer.list(self._home.ctx.with_timeout(TIMEOUT))
            self._informers[kind] = informer
            informer.follow(self._watch_timeout)
            log.info("following Flux's resources", kind=kind, api_version=resource.api_version)
        if old is not None:
            old.close()
        if self._is_closed:
            self.close()

    def _project_as(self, resource: Resource, obj: Json) -> FluxResource:
        return self._project({"apiVersion": resource.api_version, "kind": resource.kind, **obj})

    def _project(self, obj: Json) -> FluxResource:
        metadata, object_id = obj["metadata"], id_of(obj)
        declared = declared_artifact(obj) if object_id.kind == ARTIFACT else Declared.of(obj)
        known = self.get(object_id.kind, Key(*object_id[2:]))
        if known is not None and known.declared == declared:
            declared = known.declared  # The configuration holds that one, and compares it by identity first.
        status = bytes(memoryview(orjson.dumps(obj.get("status") or {})))
        finalizers = tuple(metadata.get("finalizers") or ())
        return FluxResource(object_id, obj["apiVersion"], declared, finalizers, metadata["resourceVersion"], status)

    def _on_event(self, _: object, old: FluxResource | None, new: FluxResource | None) -> None:
        self._resource_changed(old, new)

    def _resource_changed(self, old: FluxResource | None, new: FluxResource | None) -> None:
        if old is None or new is None or old.declared != new.declared:
            self._changed()

    def _definition_changed(self, place: tuple[str, str], *_: object) -> None:
        self._stale_kinds.update(kind for kind in flux.GROUPS if _definition_name(kind) == place[1])
        self._changed()


def _definition_name(kind: str) -> str:
    plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
    return f"{plural.lower()}.{flux.GROUPS[kind]}"


def _definition_state(definition: Json) -> tuple[str, int, str]:
    metadata = definition["metadata"]
    return metadata["uid"], metadata["generation"], condition(definition, "Established").get("status", "")


def _stored_version(definition: Json | None) -> Resource | None:
    """Returns the version to read. Flux's CRDs convert nothing, so only the stored one is sure to have every field."""
    if definition is None or condition(definition, "Established").get("status") != "True":
        return None
    stored = {version["name"] for version in definition["spec"]["versions"] if version.get("storage")}
    served = list(kinds.resources_defined_by(definition))
    return next((one for one in served if one.api_version.rpartition("/")[2] in stored), served[-1] if served else None)
