"""What an import yields: documents that load, and an account of the input."""

import hashlib
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from gitopsd.config.validation import validate
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.importers.input_object import InputObject
from gitopsd.importers.tidying import tidy

_KINDS = ("Source", "App", "AppSet", "Notifier")
_LONGEST_NAME = 63


@dataclass
class OutputDocument:
    kind: str
    key: Key
    spec: Json
    """May hold defaults, None and empty values, which are left out when it is printed."""
    origins: list[InputObject]
    """The first is blamed if the document turns out invalid."""
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.kind} {self.key}"

    def document(self) -> Json:
        metadata = {"name": self.key.name, "namespace": self.key.namespace}
        body = {"metadata": metadata | {"labels": self.labels, "annotations": self.annotations}, "spec": self.spec}
        return tidy({"apiVersion": "gitopsd.dev/v1", "kind": self.kind, **body})

    def source_keys(self) -> Iterator[Key]:
        for reference in (self.spec.get("sourceRef"), dig(self.spec, "helm", "chart", "sourceRef")):
            if reference:
                yield Key(reference.get("namespace") or self.key.namespace, reference["name"])


class ImportResult:
    def __init__(self, tool: str, originals: Sequence[InputObject], state_namespace: str) -> None:
        self.tool = tool
        self.originals = list(originals)
        self.state_namespace = state_namespace
        self.drafts: list[OutputDocument] = []
        self.notes: list[str] = []
        """About the whole import."""
        self.tenant_namespaces: set[str] = set()
        """Those whose documents are meant to work without being trusted."""
        self._owners: dict[tuple[str, Key], Hashable] = {}

    def key_for(self, kind: str, wanted: Key, owner: Hashable, suffix: str = "") -> Key:
        """A valid name that no other owner has, and always the same for one owner. The first to ask keeps its name."""
        for name in _names(wanted.name, suffix, repr(owner)):
            if self._owners.setdefault((kind, Key(wanted.namespace, name)), owner) == owner:
                return Key(wanted.namespace, name)
        raise AssertionError("the names are endless")

    def add(self, kind: str, key: Key, spec: Json, *origins: InputObject) -> OutputDocument:
        self.drafts.append(draft := OutputDocument(kind, key, spec, list(origins)))
        return draft

    def finish(self, mode: str | None = None) -> None:
        """Withdraws each document that would not load, since leaving out a field could change what it deploys."""
        self.drafts.sort(key=lambda draft: (_KINDS.index(draft.kind), draft.key))
        kept: list[OutputDocument] = []
        sources: set[Key] = set()
        for draft in self.drafts:
            if mode and draft.kind in ("App", "AppSet"):
                (draft.spec if draft.kind == "App" else draft.spec["template"]["spec"])["mode"] = mode
            if problem := draft.origins[0].refusal or self._problem(draft, sources):
                for origin in draft.origins:
                    if origin is draft.origins[0] or not origin.needless:
                        origin.needless = f"its {draft.title} is not carried over"
                draft.origins[0].refuse(problem)
                continue
            kept.append(draft)
            sources.update([draft.key] if draft.kind == "Source" else [])
            for origin in draft.origins:
                origin.became += [] if draft.title in origin.became else [draft.title]
        self.drafts = kept

    def _problem(self, draft: OutputDocument, sources: set[Key]) -> str:
        checked = validate(draft.document(), self.state_namespace, ".")
        if isinstance(checked, list):
            return f"its {draft.kind} would be invalid: " + "; ".join(map(str, checked))
        needed = set(draft.source_keys()) | set(getattr(checked, "source_keys", ()))
        return next((f"it needs the Source {key}, which is not carried over" for key in sorted(needed - sources)), "")

    @property
    def trusted_namespaces(self) -> list[str]:
        used = {draft.key.namespace for draft in self.drafts}
        return sorted(used - {self.state_namespace} - self.tenant_namespaces)

    @property
    def is_complete(self) -> bool:
        return not any(original.losses() for original in self.originals)


def _names(wanted: str, suffix: str, owner: str) -> Iterator[str]:
    labels = (re.sub(r"[^a-z0-9-]+", "-", label).strip("-") for label in wanted.lower().split("."))
    name = ".".join(filter(None, labels)) or "unnamed"
    plain = [name, f"{name}-{suffix}"] if suffix else [name]
    yield from (candidate for candidate in plain if len(candidate) <= _LONGEST_NAME)
    while True:
        owner = hashlib.sha256(owner.encode(errors="replace")).hexdigest()
        yield f"{name[: _LONGEST_NAME - 9].rstrip('-.')}-{owner[:8]}"
