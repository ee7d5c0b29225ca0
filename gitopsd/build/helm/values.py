"""The values that a chart is given, merged in order: valuesFiles, valuesFrom, values."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from gitopsd.build.helm.target_path import placed, typed
from gitopsd.build.recipe import Rendering, duplicate_notes, parse
from gitopsd.build.sops.decrypt import decrypted
from gitopsd.build.tree import shown
from gitopsd.core.errors import BuildError
from gitopsd.core.spec.building import Helm, ValuesReference

_SHORTEST_SECRET = 4
# helm reads JSON as YAML, which refuses these characters or takes them for line breaks.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class Values:
    def __init__(self, settings: Helm, files: Iterable[tuple[str, bytes]], rendering: Rendering) -> None:
        self._rendering = rendering
        self._merged: dict[str, Any] = {}
        self.secrets: set[str] = set()
        self.notes: list[str] = []
        for path, data in files:
            plain, secrets = decrypted(path, data, rendering)
            self.secrets |= secrets
            self._add_text(path, plain)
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
            value = typed(data[key].decode())
        except UnicodeDecodeError:
            raise BuildError(f"{where}: the value is not UTF-8 text") from None
        self._merged = placed(self._merged, reference.target_path, value)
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
    """Leaves out switches and tiny values: they hide nothing, and masking each `true` or `1` would hide everything."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from secrets_in(inner)
    elif len(text := str(value)) >= _SHORTEST_SECRET and value is not None and text.lower() not in ("true", "false"):
        yield text
        if isinstance(value, int) and abs(value) >= 10**6:  # helm holds numbers as floats, and prints them so.
            digits = str(abs(value))
            yield f"{digits[0]}.{digits[1:]}".rstrip("0").rstrip(".") + f"e+{len(digits) - 1:02}"


def _merge(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    """Keeps a null, with which helm removes a default of the chart."""
    merged = dict(lower)
    for key, value in upper.items():
        both_maps = isinstance(value, dict) and isinstance(lower.get(key), dict)
        merged[key] = _merge(lower[key], value) if both_maps else value
    return merged
