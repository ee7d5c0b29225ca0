"""Finds objects whose kinds are not known beforehand. A search lists many kinds, so it is for rare events."""

from collections.abc import Iterator

from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.identity import APP_LABEL, APP_NAMESPACE_LABEL, Json, Key, dig
from gitopsd.core.objects.kinds import resources_defined_by
from gitopsd.core.objects.resource import CRDS
from gitopsd.kube.client import Reader
from gitopsd.kube.discovery import Discovery
from gitopsd.kube.errors import ApiError

# Views of other objects, or records of their own that nobody applies.
_NOT_CONTENT = frozenset({"Event", "ComponentStatus", "PodMetrics", "NodeMetrics"})


def in_namespace(reader: Reader, discovery: Discovery, namespace: str) -> Iterator[Json]:
    """Metadata only. Raises ApiError if any kind cannot be listed."""
    for versions in discovery.groups(reader):
        for resource in discovery.kinds_of(reader, versions):
            if resource.namespaced and {"list", "delete"} <= resource.verbs and resource.kind not in _NOT_CONTENT:
                yield from reader.items(resource, namespace, metadata_only=True)


def defined_by(reader: Reader, definition: Json) -> Iterator[Json]:
    """Metadata only. Raises ApiError if they cannot be listed."""
    served = resources_defined_by(definition)
    if definition and not served:
        raise ApiError(ApiStatus(404, "it serves no version"))
    for resource in served[:1]:
        yield from reader.items(resource, metadata_only=True)


def is_defined(reader: Reader, group: str, kind: str) -> bool:
    """Whether a CRD keeps objects of this kind, served or not. False where we may not know."""
    try:
        names = [found["metadata"]["name"] for found in reader.items(CRDS, metadata_only=True)]
        definitions = [reader.get(CRDS, "", name) for name in names if name.partition(".")[2] == group]
    except ApiError as error:
        if error.status != 403:
            raise
        return False
    return any(dig(definition, "spec", "names", "kind") == kind for definition in definitions)


def labelled_for(reader: Reader, discovery: Discovery, app: Key, namespaces: set[str]) -> Iterator[Json]:
    """Metadata only, from whatever answers. `namespaces` are searched where the whole cluster may not be."""
    selector = f"{APP_LABEL}={app.name},{APP_NAMESPACE_LABEL}={app.namespace}"
    for versions in discovery.groups(reader):
        try:
            resources = [found for found in discovery.kinds_of(reader, versions) if {"list", "patch"} <= found.verbs]
        except ApiError:
            continue
        for resource in resources:
            scopes = [""]
            for scope in scopes:
                try:
                    yield from reader.items(resource, scope, selector, metadata_only=True)
                except ApiError as error:
                    if error.status == 403 and resource.namespaced and not scope:
                        scopes.extend(namespaces - {""})
