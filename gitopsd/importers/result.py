"""What an import yields: our documents, written as a person would write them, and the objects that they came from."""

import hashlib
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

from gitopsd.config.input_object import InputObject
from gitopsd.config.tidying import tidy
from gitopsd.config.validation import validate
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.syntax.pointer import Location

_KINDS = ("Source", "App", "AppSet", "Notifier")
LONGEST_NAME = 63


@dataclass(eq=False)
class OutputDocument:
    """A Source, App, AppSet or Notifier that an import has made."""

    kind: str
    key: Key
    spec: Json
    """It may hold defaults, None and empty values, which `body` leaves out."""
    origins: list[InputObject]
    """The objects that it was made from. The first is blamed if the document turns out invalid."""
    labels: dict[str, str] = field(default_factory=dict)
    image_markers: dict[Location, str] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.kind} {self.key}"

    @property
    def app_spec(self) -> Json:
        """The spec, or for an AppSet that of its template."""
        return cast(Json, self.spec["template"]["spec"]) if self.kind == "AppSet" else self.spec

    def body(self) -> Json:
        metadata = {"name": self.key.name, "namespace": self.key.namespace, "labels": self.labels}
        return tidy({"apiVersion": "gitopsd.dev/v1", "kind": self.kind, "metadata": metadata, "spec": self.spec})

    def source_keys(self) -> Iterator[Key]:
        holders = (self.spec, dig(self.spec, "helm", "chart"), self.spec.get("chart"))
        for reference in (*(dig(one, "sourceRef") for one in holders), *(dig(self.spec, "compose", "sources") or ())):
            if reference:
                yield Key(reference.get("namespace") or self.key.namespace, reference["name"])


class ImportResult:
    """Collects the documents of one import, and gives out their names."""

    def __init__(self, tool: str, objects: Sequence[InputObject], state_namespace: str) -> None:
        self.tool = tool
        self.objects = list(objects)
        self.state_namespace = state_namespace
        self.documents: list[OutputDocument] = []
        self.notes: list[str] = []
        """Advice about the import as a whole."""
        self.unseen: list[str] = []
        """What could not be looked into, and belongs to no one object."""
        self.tenant_namespaces: set[str] = set()
        """The namespaces whose documents are meant to work without being trusted."""
        self._owners: dict[tuple[str, Key], Hashable] = {}

    def key_for(self, kind: str, wanted: Key, owner: Hashable, suffix: str = "") -> Key:
        """Returns a valid name that no other owner has, always the same for one owner.

        The first to ask keeps the name that it wants. Others get the suffix, or else a hash.
        """
        keys = (Key(wanted.namespace, name) for name in _names(wanted.name, suffix, repr(owner)))
        return next(key for key in keys if self._owners.setdefault((kind, key), owner) == owner)

    def add(self, kind: str, key: Key, spec: Json, *origins: InputObject) -> OutputDocument:
        document = OutputDocument(kind, key, spec, list(origins))
        self.documents.append(document)
        return document

    def finish(self, mode: str | None = None) -> None:
        """Withdraws each document that would not load, and tells the objects what became of them.

        The whole document goes, since leaving out one field could change what it deploys.
        """
        self.documents.sort(key=lambda document: (_KINDS.index(document.kind), document.key))
        for document in self.documents:
            if mode and document.kind in ("App", "AppSet"):
                document.app_spec["mode"] = mode
        needs = {document: self._sources_needed_by(document) for document in self.documents}
        # A Source that goes takes its users along, and those may be Sources too.
        while withdrawn := self._unusable(needs):
            for document in withdrawn:
                del needs[document]
                for origin in document.origins:
                    if origin is document.origins[0] or not origin.needless:
                        origin.needless = f"its {document.title} is not carried over"
        self.documents = list(needs)
        for document in self.documents:
            for origin in document.origins:
                if document.title not in origin.became:
                    origin.became.append(document.title)

    def _sources_needed_by(self, document: OutputDocument) -> set[Key]:
        """Also refuses the object of a document that is invalid."""
        checked = validate(document.body(), self.state_namespace, ".")
        if isinstance(checked, list):
            document.origins[0].refuse(f"its {document.kind} would be invalid: " + "; ".join(map(str, checked)))
        return set(document.source_keys()) | set(getattr(checked, "source_keys", ()))

    def _unusable(self, needs: dict[OutputDocument, set[Key]]) -> list[OutputDocument]:
        sources = {document.key for document in needs if document.kind == "Source"}
        for document, needed in needs.items():
            if missing := needed - sources:
                document.origins[0].refuse(f"it needs the Source {min(missing)}, which is not carried over")
        return [document for document in needs if document.origins[0].refusal]

    @property
    def trusted_namespaces(self) -> list[str]:
        used = {document.key.namespace for document in self.documents}
        return sorted(used - {self.state_namespace} - self.tenant_namespaces)

    @property
    def is_complete(self) -> bool:
        return not (self.unseen or any(obj.unseen or obj.losses() for obj in self.objects))


def _names(wanted: str, suffix: str, owner: str) -> Iterator[str]:
    """Yields valid names without end, the best first."""
    labels = (re.sub(r"[^a-z0-9-]+", "-", label).strip("-") for label in wanted.lower().split("."))
    name = ".".join(filter(None, labels)) or "unnamed"
    plain = [name, f"{name}-{suffix}"] if suffix else [name]
    yield from (candidate for candidate in plain if len(candidate) <= LONGEST_NAME)
    while True:
        owner = hashlib.sha256(owner.encode(errors="replace")).hexdigest()
        yield f"{name[: LONGEST_NAME - 9].rstrip('-.')}-{owner[:8]}"
