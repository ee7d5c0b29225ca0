"""Finds objects whose kinds are not known beforehand, such as all that a Namespace holds.

A search lists many kinds, so it is only for rare events: a prune of a Namespace or CRD, or a lost inventory.
"""

from collections.abc import Iterator
from functools import cache

from gitopsd.core.fields.markers import is_marker
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.identity import APP_LABEL, APP_NAMESPACE_LABEL, Json, Key, ObjectId, dig, id_of
from gitopsd.core.objects.kinds import is_built_in, resources_defined_by
from gitopsd.core.objects.resource import CRDS, Resource
from gitopsd.kube.client import Reader
from gitopsd.kube.discovery import Discovery
from gitopsd.kube.errors import ApiError

# These kinds do not count as a namespace's content: they describe other objects, and nobody applies them.
_NOT_CONTENT = frozenset({"Event", "ComponentStatus", "PodMetrics", "NodeMetrics"})
_CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims", namespaced=True)


def in_namespace(reader: Reader, discovery: Discovery, namespace: str) -> Iterator[Json]:
    """Yields an outline of every object in the namespace. Raises ApiError if any kind cannot be listed."""
    for versions in discovery.groups(reader):
        for resource in discovery.kinds_of(reader, versions):
            if resource.namespaced and {"list", "delete"} <= resource.verbs and resource.kind not in _NOT_CONTENT:
                yield from map(_outline, reader.items(resource, namespace, metadata_only=True))


def defined_by(reader: Reader, definition: Json) -> Iterator[Json]:
    """Yields an outline of every custom resource of this CRD. Raises ApiError if they cannot be listed."""
    served = resources_defined_by(definition)
    if definition and not served:
        raise ApiError(ApiStatus(404, "it serves no version"))
    for resource in served[:1]:
        yield from map(_outline, reader.items(resource, metadata_only=True))


def _outline(obj: Json) -> Json:
    """Drops the bulk of an object's metadata, which may hold a copy of the whole object in an annotation."""
    metadata = obj["metadata"]
    annotations = {key: value for key, value in (metadata.get("annotations") or {}).items() if is_marker(key)}
    managers = [{"manager": entry.get("manager")} for entry in metadata.get("managedFields") or ()]
    return {**obj, "metadata": {**metadata, "annotations": annotations, "managedFields": managers}}


def may_own_volumes(object_id: ObjectId) -> bool:
    """StatefulSets and operators' resources do, and Kubernetes then deletes the claims with their owner."""
    return bool(object_id.namespace) and (object_id.kind == "StatefulSet" or not is_built_in(object_id.group))


def volumes_by_owner(reader: Reader, discovery: Discovery, namespace: str) -> dict[str, list[ObjectId]]:
    """Returns the namespace's volume claims under the UIDs of their owners, of those owners' owners, and so on.

    What RBAC forbids reading is left out.
    """

    @cache
    def owners_of(api_version: str, kind: str, name: str) -> list[Json]:
        resource = discovery.at_any_version(reader, api_version, kind)
        found = resource and reader.get_if_allowed(resource, namespace if resource.namespaced else "", name)
        return list(found["metadata"].get("ownerReferences") or ()) if found else []

    try:
        listed = reader.items(_CLAIMS, namespace, metadata_only=True)
        claims = [_outline(claim) for claim in listed if claim["metadata"].get("ownerReferences")]
    except ApiError as error:
        if error.status != 403:
            raise
        return {}
    owned: dict[str, list[ObjectId]] = {}
    for claim in claims:
        owners, seen = list(claim["metadata"].get("ownerReferences") or ()), set()
        for owner in owners:
            # The claim of a Pod's ephemeral volume is meant to go with that Pod.
            if owner["uid"] not in seen and owner["kind"] != "Pod":
                seen.add(owner["uid"])
                owned.setdefault(owner["uid"], []).append(id_of(claim))
                owners += owners_of(owner["apiVersion"], owner["kind"], owner["name"])
    return owned


def is_defined(reader: Reader, group: str, kind: str) -> bool:
    """Whether a CRD defines this kind, even if it serves no version. False if RBAC forbids reading CRDs."""
    try:
        names = [found["metadata"]["name"] for found in reader.items(CRDS, metadata_only=True)]
        definitions = (reader.get(CRDS, "", name) for name in names if name.partition(".")[2] == group)
        return any(dig(definition, "spec", "names", "kind") == kind for definition in definitions)
    except ApiError as error:
        if error.status != 403:
            raise
        return False


def labelled_for(reader: Reader, discovery: Discovery, app: Key, namespaces: set[str]) -> Iterator[Json]:
    """Yields the metadata of the objects that carry the App's labels, and skips the kinds that cannot be listed.

    Where RBAC forbids listing a kind across the cluster, it is listed in each of `namespaces`.
    """
    selector = f"{APP_LABEL}={app.name},{APP_NAMESPACE_LABEL}={app.namespace}"
    for versions in discovery.groups(reader):
        try:
            resources = [found for found in discovery.kinds_of(reader, versions) if {"list", "patch"} <= found.verbs]
        except ApiError:
            continue
        for resource in resources:
            scopes = [""]  # The whole cluster. If RBAC refuses that, the loop goes on with single namespaces.
            for scope in scopes:
                try:
                    yield from reader.items(resource, scope, selector, metadata_only=True)
                except ApiError as error:
                    if error.status == 403 and resource.namespaced and not scope:
                        scopes.extend(namespaces - {""})
