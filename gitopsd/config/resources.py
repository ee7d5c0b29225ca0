"""Turns custom resources into documents, and adds them to a configuration."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gitopsd.config.schema import API_VERSION
from gitopsd.config.validation import validate
from gitopsd.core.fleet.configuration import Child, Configuration, is_document
from gitopsd.core.objects.identity import Json, Key, ObjectId, group_of, owner_of
from gitopsd.core.reason import Reason
from gitopsd.core.spec import trust
from gitopsd.core.spec.app import App
from gitopsd.core.spec.common import Document, Provenance
from gitopsd.core.text import shorten

Name = tuple[str, Key]
"""A kind and a key."""

_TABLES = {"Source": "sources", "App": "apps", "AppSet": "app_sets", "Notifier": "notifiers"}
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass(frozen=True, slots=True)
class Declared:
    """What a user wrote in a resource. Writing its status changes none of it."""

    uid: str
    generation: int
    created: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str] = field(repr=False)
    spec: Any = field(repr=False)
    is_deleting: bool = False

    @classmethod
    def of(cls, obj: Json) -> "Declared":
        metadata = obj["metadata"]
        annotations = {key: value for key, value in metadata.get("annotations", {}).items() if key != _LAST_APPLIED}
        identity = metadata["uid"], metadata.get("generation", 0), metadata.get("creationTimestamp", "")
        return cls(*identity, metadata.get("labels", {}), annotations, obj.get("spec"), "deletionTimestamp" in metadata)


@dataclass(frozen=True, slots=True)
class ResourceEntry:
    declared: Declared
    document: Document | str | None
    """The document, or a text that says what is wrong with it. Another tool's resource may need none."""
    resource: ObjectId | None = None
    """The resource, if it is another tool's. It then has a kind and a name that need not be the document's."""
    reason: Reason = Reason.INVALID
    """Goes with such a text."""
    notes: tuple[str, ...] = ()
    """Says how the document differs from the resource, where that loses nothing."""

    @property
    def has_document(self) -> bool:
        return isinstance(self.document, Document)


@dataclass(frozen=True)
class Listing:
    """The custom resources at one moment."""

    entries: Mapping[Name, ResourceEntry] = field(default_factory=dict)
    deleted: Mapping[Key, App] = field(default_factory=dict)
    """Apps that someone is known to have deleted, as they last were."""
    lost: frozenset[Name] = frozenset()
    """AppSets that went in some other way. Their Apps do not count as removed."""
    doubted: frozenset[Key] = frozenset()
    """Those of `deleted` that went with their namespace or their CRD. Deleting their objects needs approval."""


def read_entry(name: Name, declared: Declared, *, is_tenant: bool) -> ResourceEntry:
    kind, key = name
    metadata = {**key._asdict(), "labels": declared.labels, "annotations": declared.annotations}
    value = {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": declared.spec}
    found = validate(value, key.namespace, "/")
    if isinstance(found, list):
        return ResourceEntry(declared, shorten("; ".join(map(str, found))))
    provenance = Provenance(declared.uid, declared.generation, is_tenant, group=group_of(API_VERSION), kind=kind)
    return ResourceEntry(declared, found.coming_from(provenance))


def documents_of(configuration: Configuration, kind: str) -> Mapping[Key, Document]:
    documents: Mapping[Key, Document] = getattr(configuration, _TABLES[kind])
    return documents


def with_resources(files: Configuration, listing: Listing) -> Configuration:
    """A document in a file wins over a resource of its kind and key."""
    tables: dict[str, Any] = {table: dict(documents_of(files, kind)) for kind, table in _TABLES.items()}
    unusable = dict(files.unusable)
    for kind, key in listing.lost:
        if key not in tables[_TABLES[kind]]:
            unusable[kind, key] = "it is gone, perhaps with its CustomResourceDefinition; nothing is deleted"
    # Sources come first, since the others are judged against them.
    for (kind, key), entry in sorted(listing.entries.items(), key=lambda item: (item[0][0] != "Source", item[0])):
        document, table = entry.document, tables.get(_TABLES.get(kind, ""), {})
        if document is None or key in table:
            continue
        problem = document if isinstance(document, str) else trust.problem_with(document, tables["sources"])
        if problem:
            unusable[kind, key] = problem + _cause_of_missing_source(document, unusable)
        else:
            table[key] = document
    return replace(files, unusable=unusable, deployed={**files.deployed, **dict(_children_in(listing))}, **tables)


def _children_in(listing: Listing) -> Iterator[tuple[ObjectId, Child]]:
    for (kind, key), entry in listing.entries.items():
        declared, resource = entry.declared, entry.resource or ObjectId(group_of(API_VERSION), kind, *key)
        if is_document(resource) and (owner := owner_of({"metadata": {"labels": declared.labels}})):
            yield resource, Child(owner.app, declared.uid, declared.generation, declared.created)


def _cause_of_missing_source(document: Document | str, unusable: Mapping[Name, str]) -> str:
    """Of our own Sources, a tenant must not learn that one exists."""
    if not (isinstance(document, App) and document.provenance.is_flux):
        return ""
    causes = (unusable.get(("Source", key)) for key in (document.source_key, document.chart_source_key) if key)
    return next((f": {cause}" for cause in causes if cause), "")


class NoFiles:
    """Provides the configuration of a daemon that has only resources."""

    def load(self) -> Configuration:
        return Configuration({}, {})

    def fingerprint(self) -> None:
        return None
