"""Merges the values that a chart is given, in this order: `valuesFiles`, `valuesFrom`, `values`."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from gitopsd.build.helm.flux_values import FluxValues, merged
from gitopsd.build.recipe import Rendering, duplicate_notes, parse
from gitopsd.build.sops.decrypt import decrypted
from gitopsd.build.tree import shown
from gitopsd.core.errors import BuildError
from gitopsd.core.masking import as_go_floats
from gitopsd.core.spec.helm import Helm, ValuesReference
from gitopsd.core.syntax.helm_set_path import ValuePath, parse_value_path

_SHORTEST_SECRET = 4
# helm reads JSON as YAML, which refuses these characters or takes them for line breaks.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")

_SMALLEST_WITH_EXPONENT = 10**6
"""helm reads the numbers in a values file as floats, and prints them from here on as 1e+06."""

_WORDS = {"true": True, "false": False, "null": None}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_LIST = re.compile(r"""\{([^{}"':\n]+)\}""")


class Values:
    """The merged values as JSON, with the secret values among them and any warnings."""

    def __init__(
        self, settings: Helm, files: Iterable[tuple[str, bytes]], rendering: Rendering, preserved: dict[str, Any]
    ) -> None:
        """`preserved` are the values of an earlier revision, which all others win over."""
        self._rendering = rendering
        self._merged: dict[str, Any] = {}
        self._flux = FluxValues(settings.values) if settings.values_merging == "flux" else None
        self.secrets: set[str] = set()
        self._from_secrets: set[str] = set()
        """Those of `secrets` that are sure to have come from a Secret of `valuesFrom`."""
        self.notes: list[str] = []
        self.flags: list[str] = []
        """For helm, besides the JSON. They hold nothing secret."""
        for path, data in files:
            plain, secrets = decrypted(path, data, rendering)
            self.secrets |= secrets
            for values in self._parsed(path, plain):
                self._merged = merged(self._merged, values)
        # For values from a record, it is not known which of them came from a Secret.
        public = set(secrets_in([self._merged, settings.values]))
        self.secrets |= set(secrets_in(preserved)) - public
        is_release = settings.lifecycle == "release"
        if is_release and settings.values_from and (recorded := rendering.inputs.recorded_values()) is not None:
            if any(reference.kind == "Secret" for reference in settings.values_from):
                self.secrets |= set(secrets_in(recorded)) - public
            self._merged = recorded
        else:
            for reference in settings.values_from:
                self._add_reference(reference)
            self.secrets |= self._from_secrets
            self._merged = merged(self._merged, self._flux.result() if self._flux else settings.values)
        self._merged = merged(preserved, self._merged)
        for reference in settings.values_from if self._flux else ():
            self._keep_integer(reference, settings.values)
        text = json.dumps(self._merged, ensure_ascii=False)
        self.json = _UNSAFE_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode(errors="replace")

    def _add_reference(self, reference: ValuesReference) -> None:
        holder = f"{reference.kind} {self._rendering.app.key.namespace}/{reference.name}"
        data, key = self._rendering.inputs.data(reference.kind, reference.name), reference.values_key
        if data is None or key not in data:
            if reference.optional:
                return
            cause = "does not exist" if data is None else f"has no key {key}"
            raise BuildError(f"helm.valuesFrom: the {holder} {cause}")
        where = f"helm.valuesFrom: {holder}: {key}"
        if reference.target_path:
            added = self._set(where, reference.target_path, data[key], is_literal=reference.literal)
        elif self._flux is not None:
            added = self._parsed(where, data[key])[:1]  # Flux reads only the first document.
            for values in added:
                self._flux.add(values)
        else:
            added = self._parsed(where, data[key])
            for values in added:
                self._merged = merged(self._merged, values)
        if reference.kind == "Secret":
            self._from_secrets.update(secrets_in(added))

    def _set(self, where: str, path: str, data: bytes, *, is_literal: bool) -> list[Any]:
        """Returns the values that were set."""
        try:
            text = data.decode()
        except UnicodeDecodeError:
            raise BuildError(f"{where}: the value is not UTF-8 text") from None
        if self._flux is None:
            value = text if is_literal else _typed(text)
            self._merged = placed(self._merged, parse_value_path(path), value)
            return [value]
        try:
            return self._flux.set(path, text, is_literal=is_literal)
        except ValueError as error:
            raise BuildError(f"{where}: cannot set {shown(path)} as `helm --set` would: {error}") from None

    def _keep_integer(self, reference: ValuesReference, inline: dict[str, Any]) -> None:
        """Has templates print a large number at a targetPath with all of its digits, as they do under Flux."""
        steps = parse_value_path(reference.target_path) if reference.target_path else ()
        value = _at(self._merged, steps)
        if not isinstance(value, int) or abs(value) < _SMALLEST_WITH_EXPONENT or value == _at(inline, steps):
            return
        # Other processes can read a program's arguments, and a later Secret may have replaced a ConfigMap's number.
        if reference.kind == "Secret" or str(value) in self._from_secrets:
            self._merged = placed(self._merged, steps, str(value))
            self.notes.append(f"helm.valuesFrom: the number at {reference.target_path} is given to the chart as text")
        else:
            self.flags.append(f"--set={reference.target_path}={value}")

    def _parsed(self, where: str, data: bytes) -> list[dict[str, Any]]:
        documents = parse(where, data, self._rendering.budget)
        self.notes += duplicate_notes(where, documents)
        for document in documents:
            if not isinstance(document.value, dict):
                raise BuildError(f"{shown(where)}:{document.line}: values must be a map")
        return [document.value for document in documents]


def _at(value: Any, steps: ValuePath) -> Any:
    """Returns None if there is nothing at the path."""
    for step in steps:
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        else:
            value = value[step] if isinstance(value, list) and step < len(value) else None
    return value


def secrets_in(value: Any) -> Iterator[str]:
    """Yields the texts to mask for a value from a Secret.

    Booleans and very short values are left out: they hide nothing, and masking each `true` or `1` would hide
    everything.
    """
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from secrets_in(inner)
    elif len(text := str(value)) >= _SHORTEST_SECRET and value is not None and text.lower() not in ("true", "false"):
        yield text
        if isinstance(value, int | float):
            yield from (form for form in as_go_floats(text) if form != text)


def _typed(text: str) -> Any:
    """Types the value for a `targetPath` as `helm --set` does.

    Unlike `--set`, it leaves commas and backslashes in a text alone, since that may be a password.
    """
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    if match := _LIST.fullmatch(text):
        return [_typed(item) for item in match[1].split(",")]
    return int(text) if _INTEGER.fullmatch(text) else _WORDS.get(text.lower(), text)


def placed(parent: Any, steps: ValuePath, value: Any) -> Any:
    """Returns a copy of `parent` with the value at this path, creating maps and lists as `helm --set` does."""
    if not steps:
        return value
    step = steps[0]
    if isinstance(step, str):
        fields = parent if isinstance(parent, dict) else {}
        return fields | {step: placed(fields.get(step), steps[1:], value)}
    items = list(parent) if isinstance(parent, list) else []
    items += [None] * (step + 1 - len(items))
    items[step] = placed(items[step], steps[1:], value)
    return items
