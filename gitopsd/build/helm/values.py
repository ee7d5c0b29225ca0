"""Merges the values that a chart is given, in this order: `valuesFiles`, `valuesFrom`, `values`."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from gitopsd.build.recipe import Rendering, duplicate_notes, parse
from gitopsd.build.sops.decrypt import decrypted
from gitopsd.build.tree import shown
from gitopsd.core.errors import BuildError
from gitopsd.core.spec.helm import Helm, ValuesReference
from gitopsd.core.syntax.helm_set_path import parse_value_path

_SHORTEST_SECRET = 4
# helm reads JSON as YAML, which refuses these characters or takes them for line breaks.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")

_WORDS = {"true": True, "false": False, "null": None}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_LIST = re.compile(r"""\{([^{}"':\n]+)\}""")


class Values:
    """The merged values as JSON, with the secret values among them and any warnings."""

    def __init__(self, settings: Helm, files: Iterable[tuple[str, bytes]], rendering: Rendering) -> None:
        self._rendering = rendering
        self._merged: dict[str, Any] = {}
        self.secrets: set[str] = set()
        self.notes: list[str] = []
        for path, data in files:
            plain, secrets = decrypted(path, data, rendering)
            self.secrets |= secrets
            self._add_text(path, plain)
        is_release = settings.lifecycle == "release"
        if is_release and settings.values_from and (recorded := rendering.inputs.recorded_values()) is not None:
            # The ConfigMaps and Secrets have moved on, so it is not known which values came from a Secret.
            if any(reference.kind == "Secret" for reference in settings.values_from):
                self.secrets |= set(secrets_in(recorded)) - set(secrets_in([self._merged, settings.values]))
            self._merged = recorded
        else:
            for reference in settings.values_from:
                self._add_reference(reference)
        text = json.dumps(_merge(self._merged, settings.values), ensure_ascii=False)
        self.json = _UNSAFE_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode(errors="replace")

    def _add_reference(self, reference: ValuesReference) -> None:
        holder = f"{reference.kind} {self._rendering.app.key.namespace}/{reference.name}"
        data, key = self._rendering.inputs.data(reference.kind, reference.name), reference.values_key
        if data is None or key not in data:
            if reference.optional:
                return
            cause = "does not exist" if data is None else f"has no key {key}"
            raise BuildError(f"helm.valuesFrom: the {holder} {cause}")
        where, is_secret = f"helm.valuesFrom: {holder}: {key}", reference.kind == "Secret"
        if not reference.target_path:
            self._add_text(where, data[key], is_secret=is_secret)
            return
        try:
            value = _typed(data[key].decode())
        except UnicodeDecodeError:
            raise BuildError(f"{where}: the value is not UTF-8 text") from None
        self._merged = placed(self._merged, parse_value_path(reference.target_path), value)
        if is_secret:
            self.secrets.update(secrets_in(value))

    def _add_text(self, where: str, data: bytes, *, is_secret: bool = False) -> None:
        documents = parse(where, data, self._rendering.budget)
        self.notes += duplicate_notes(where, documents)
        for document in documents:
            if not isinstance(document.value, dict):
                raise BuildError(f"{shown(where)}:{document.line}: values must be a map")
            self._merged = _merge(self._merged, document.value)
            if is_secret:
                self.secrets.update(secrets_in(document.value))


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
        if isinstance(value, int) and abs(value) >= 10**6:  # helm holds numbers as floats, and prints them so.
            digits = str(abs(value))
            yield f"{digits[0]}.{digits[1:]}".rstrip("0").rstrip(".") + f"e+{len(digits) - 1:02}"


def _merge(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    """Merges two maps deeply. A null is kept, since helm uses it to remove a default of the chart."""
    merged = dict(lower)
    for key, value in upper.items():
        both_maps = isinstance(value, dict) and isinstance(lower.get(key), dict)
        merged[key] = _merge(lower[key], value) if both_maps else value
    return merged


def _typed(text: str) -> Any:
    """Types the value for a `targetPath` as `helm --set` does.

    Unlike `--set`, it leaves commas and backslashes in a text alone, since that may be a password.
    """
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    if match := _LIST.fullmatch(text):
        return [_typed(item) for item in match[1].split(",")]
    return int(text) if _INTEGER.fullmatch(text) else _WORDS.get(text.lower(), text)


def placed(parent: Any, steps: tuple[str | int, ...], value: Any) -> Any:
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
