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


@dataclass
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
        for reference in (self.spec.get("sourceRef"), dig(self.spec, "helm", "chart", "sourceRef")):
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
        kept: list[OutputDocument] = []
        sources: set[Key] = set()
        for document in self.documents:
            if mode and document.kind in ("App", "AppSet"):
                document.app_spec["mode"] = mode
            if problem := document.origins[0].refusal or self._problem(document, sources):
                for origin in document.origins:
                    if origin is document.origins[0] or not origin.needless:
                        origin.needless = f"its {document.title} is not carried over"
                document.origins[0].refuse(problem)
                continue
            kept.append(document)
            if document.kind == "Source":
                sources.add(document.key)
            for origin in document.origins:
                if document.title not in origin.became:
                    origin.became.append(document.title)
        self.documents = kept

    def _problem(self, document: OutputDocument, sources: set[Key]) -> str:
        checked = validate(document.body(), self.state_namespace, ".")
        if isinstance(checked, list):
            return f"its {document.kind} would be invalid: " + "; ".join(map(str, checked))
        needed = set(document.source_keys()) | set(getattr(checked, "source_keys", ()))
        return next((f"it needs the Source {key}, which is not carried over" for key in sorted(needed - sources)), "")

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
