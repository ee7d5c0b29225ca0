"""Parses the texts of several files into one Configuration, or lists everything that is wrong with them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, product
from typing import Any, TypeVar

from gitopsd.config.explain import Problem, masked, nearest, shown
from gitopsd.config.lines import Lines
from gitopsd.config.validation import check_default_namespace, validate
from gitopsd.core.errors import ConfigError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.limits import MAX_CONFIG_VALUES
from gitopsd.core.objects.identity import Key, dig
from gitopsd.core.spec.app import App
from gitopsd.core.spec.app_set import AppSet
from gitopsd.core.spec.notifier import Notifier
from gitopsd.core.spec.source import Source
from gitopsd.core.syntax.pointer import Location
from gitopsd.core.syntax.yaml.reader import Document, YamlError, read_documents
from gitopsd.core.syntax.yaml.tally import Tally

# Each suggestion compares a name with every Source's.
_MOST_SUGGESTIONS = 20
_MOST_ERRORS = 1000
_SOURCE_REFERENCES = (("spec", "sourceRef"), ("spec", "helm", "chart", "sourceRef"))
_IDENTITY = (("kind",), ("metadata", "name"), ("metadata", "namespace"))
_Kind = TypeVar("_Kind", Source, App, AppSet, Notifier)


@dataclass(frozen=True)
class ConfigText:
    name: str
    data: bytes = b""
    problem: str = ""
    """Why the file could not be read."""


@dataclass(frozen=True)
class _Found:
    """A document, with as much of its identity as can be told even if it is invalid."""

    text: ConfigText
    document: Document
    kind: str | None
    key: Key | None

    @property
    def title(self) -> str:
        kind = shown(self.kind or "document")
        return f"{kind} {shown(self.key.name)}" if self.key else kind


def read_configuration(texts: Sequence[ConfigText], default_namespace: str) -> Configuration:
    check_default_namespace(default_namespace)
    reading = _Reading(default_namespace)
    for text in texts:
        reading.add_file(text)
    return reading.finish()


class _Reading:
    """Collects the documents and the errors of all files."""

    def __init__(self, default_namespace: str) -> None:
        self._default_namespace = default_namespace
        self._valid: list[object] = []
        self._declared: dict[tuple[str, Key], _Found] = {}
        self._errors: list[tuple[str, int, str]] = []
        self._all_sources_known = True
        self._lines_in = lru_cache(maxsize=1)(Lines)  # Each holds a whole parse of its file.
        self._values = Tally(MAX_CONFIG_VALUES)

    def add_file(self, text: ConfigText) -> None:
        if self._has_seen_enough():
            return
        if text.problem:
            self._give_up(text, 0, text.problem)
            return
        try:
            documents = read_documents(text.data, tally=self._values)
        except YamlError as error:
            self._give_up(text, error.line, error.message + Lines(text.data).advice(error.line))
            return
        for document in documents:
            if self._has_seen_enough():
                return
            kind = dig(document.value, "kind")
            key = _key_in(dig(document.value, "metadata"), self._default_namespace)
            self._add_document(_Found(text, document, kind if isinstance(kind, str) else None, key))

    def finish(self) -> Configuration:
        # A Source that seems to be missing could be in an unreadable file, or have a mistake in its kind or name.
        if self._all_sources_known and not self._has_seen_enough():
            self._check_references()
        if self._errors:
            self._errors.sort(key=lambda error: error[:2])
            lines = (f"{masked(name)}{f':{line}' if line else ''}: {what}" for name, line, what in self._errors)
            listed = "\n".join(" ".join(line.splitlines()) for line in islice(lines, _MOST_ERRORS))
            if len(self._errors) >= _MOST_ERRORS:
                listed += f"\nstopped at the limit of {_MOST_ERRORS:,} mistakes"
            raise ConfigError(listed)
        return Configuration(self._all(Source), self._all(App), self._all(Notifier), app_sets=self._all(AppSet))

    def _has_seen_enough(self) -> bool:
        return len(self._errors) >= _MOST_ERRORS or (bool(self._errors) and self._values.is_exceeded)

    def _add_document(self, found: _Found) -> None:
        for key, line in found.document.duplicates[:_MOST_ERRORS]:
            message = f"{found.title}: the key '{shown(key)}' is given twice; remove one, or add a missing '---'"
            self._errors.append((found.text.name, line, message))
        if found.kind and found.key:
            first = self._declared.setdefault((found.kind, found.key), found)
            if first is not found:
                place = f"{first.text.name}:{first.document.line}"
                self._report(found, Problem((), f"already defined at {place}"))
        result = validate(found.document.value, self._default_namespace, os.path.dirname(found.text.name))
        if not isinstance(result, list):
            self._valid.append(result)
            return
        for problem in result:
            self._report(found, problem)
            if found.kind not in ("App", "AppSet", "Notifier") and (found.key is None or problem.location in _IDENTITY):
                self._all_sources_known = False

    def _all(self, kind: type[_Kind]) -> dict[Key, _Kind]:
        return {document.key: document for document in self._valid if isinstance(document, kind)}

    def _check_references(self) -> None:
        sources = {key for kind, key in self._declared if kind == "Source"}
        hints: dict[Key, str] = {}
        for found, place, wanted in self._references():
            if wanted is None or wanted in sources:
                continue
            if wanted not in hints and len(hints) < _MOST_SUGGESTIONS:
                hints[wanted] = _suggest_source(wanted, sources)
            message = f"there is no Source '{shown(wanted.name)}' in namespace '{shown(wanted.namespace)}'"
            self._report(found, Problem((*place, "name"), message + hints.get(wanted, "")))

    def _references(self) -> Iterator[tuple[_Found, Location, Key | None]]:
        for ((kind, key), found), place in product(self._declared.items(), _SOURCE_REFERENCES):
            if kind == "App":
                yield found, place, _key_in(dig(found.document.value, *place), key.namespace)
        for key, app_set in self._all(AppSet).items():
            for location, wanted in app_set.source_references.items():
                yield self._declared["AppSet", key], location, wanted

    def _report(self, found: _Found, problem: Problem) -> None:
        line = self._lines_in(found.text.data).find(found.document.line, problem.location)
        self._errors.append((found.text.name, line, f"{found.title}: {problem}"))

    def _give_up(self, text: ConfigText, line: int, message: str) -> None:
        self._errors.append((text.name, line, message))
        self._all_sources_known = False


def _key_in(value: Any, default_namespace: str) -> Key | None:
    name, namespace = dig(value, "name"), dig(value, "namespace") or default_namespace
    return Key(namespace, name) if isinstance(name, str) and isinstance(namespace, str) else None


def _suggest_source(wanted: Key, sources: set[Key]) -> str:
    name = nearest(wanted.name, sorted({key.name for key in sources}))
    if name is None:
        return ""
    if Key(wanted.namespace, name) in sources:
        return f"; did you mean '{shown(name)}'?"
    namespace = min(key.namespace for key in sources if key.name == name)
    return f"; did you mean '{shown(name)}' in namespace '{shown(namespace)}'?"
