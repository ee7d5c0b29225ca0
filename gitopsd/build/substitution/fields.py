"""Gives a substituted text the type that its field needs, going by the kind's schema where there is one."""

import re
from typing import Any

from gitopsd.build.recipe import Rendering
from gitopsd.build.substitution.expressions import SubstitutionError
from gitopsd.core.objects import kinds
from gitopsd.core.objects.identity import Json, dig, group_of
from gitopsd.core.render.normalize import schema_in
from gitopsd.core.syntax.yaml.scalars import Scalar, as_value, resolve_plain
from gitopsd.kube.field_types import field_type

FieldPath = tuple[str | int, ...]

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,14}")  # Longer ones do not survive a trip through a float.
_DECIMAL = re.compile(r"-?[0-9]{1,15}\.[0-9]*[1-9]")
_HOLDS_TEXT = re.compile(r"labels|annotations|\w+(?:Labels|Annotations)|nodeSelector|stringData|args|command")
_NEEDS: dict[str, tuple[str, tuple[type, ...]]] = {
    "integer": ("a whole number", (int,)),
    "number": ("a number", (int, float)),
    "boolean": ("true or false", (bool,)),
    "array": ("a list, which no variable can give", ()),
    "object": ("a map, which no variable can give", ()),
}


class FieldError(Exception):
    """Substitution failed at one field of an object."""

    def __init__(self, path: FieldPath, cause: str) -> None:
        steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
        super().__init__(f"{steps}: {cause}")


class FieldTypes:
    """Knows the types of the fields of built-in kinds, of the build's own CRDs, and of the cluster's."""

    def __init__(self, rendering: Rendering) -> None:
        self._rendering = rendering
        self._defined: dict[tuple[str, str], Json | None] = {}
        self.guessed: dict[str, None] = {}
        """The kinds that had no schema at hand, and in which a text became a number or a boolean."""

    def learn(self, definition: Json) -> None:
        """Adds a CRD of the build. It goes before the cluster's version, which it is about to replace."""
        for resource in kinds.resources_defined_by(definition):
            self._defined[resource.api_version, resource.kind] = schema_in(definition, resource.api_version)

    def convert(self, api_version: str, kind: str, path: FieldPath, text: str) -> Scalar:
        if path[0] == "metadata":
            return _as(field_type("v1", "ConfigMap", path), path, text)
        if kinds.is_built_in(group_of(api_version)):
            return _as(field_type(api_version, kind, path), path, text)
        if isinstance(resolve_plain(text.strip()), str):
            return text  # No schema could make anything else of it, so none is fetched.
        schema = self._schema(api_version, kind)
        value = _as(_type_in(schema, path), path, text)
        if schema is None and not isinstance(value, str):
            self.guessed[f"{kind} in {api_version}"] = None
        return value

    def _schema(self, api_version: str, kind: str) -> Json | None:
        if (api_version, kind) in self._defined:
            return self._defined[api_version, kind]
        rendering = self._rendering
        return rendering.once(("schema", api_version, kind), lambda: rendering.inputs.schema(api_version, kind))


def _type_in(schema: Any, path: FieldPath) -> str | None:
    for step in path:
        if isinstance(step, int):
            schema = dig(schema, "items")
        else:
            schema = dig(schema, "properties", step) or dig(schema, "additionalProperties")
    if dig(schema, "x-kubernetes-int-or-string"):
        return "int-or-string"
    declared = dig(schema, "type")
    return declared if isinstance(declared, str) else None


def _as(declared: str | None, path: FieldPath, text: str) -> Scalar:
    """Converts a text to the declared type, or guesses if there is none. Raises SubstitutionError."""
    if declared is None:
        return text if _is_text_by_convention(path) else _lossless(text)
    if declared == "int-or-string":
        return int(text) if _WHOLE_NUMBER.fullmatch(text.strip()) else text or None
    if declared not in _NEEDS:
        return text
    if not text.strip():
        return None
    need, types = _NEEDS[declared]
    try:
        value = as_value(resolve_plain(text.strip()))
    except ValueError:
        value = text
    if type(value) not in types:
        raise SubstitutionError(f"after substitution, the field needs {need}")
    return value


def _is_text_by_convention(path: FieldPath) -> bool:
    """Recognises labels, environment values and the like, which free-form fields often hand on to a Pod."""
    if len(path) > 2 and path[-1] == "value" and "env" in str(path[-3]).lower():
        return True
    return len(path) > 1 and _HOLDS_TEXT.fullmatch(str(path[-2])) is not None


def _lossless(text: str) -> Scalar:
    """Returns a number or a boolean only if it prints as the same text again, unlike 004, 1.10 or yes."""
    if text in ("true", "false"):
        return text == "true"
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) and repr(float(text)) == text else text
