"""Writes a mapped document as a person would: with its fields in order, and without defaults or empty values."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from gitopsd.config.schema import MODELS
from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.app import PathRule
from gitopsd.core.syntax.duration import parse_duration

# The mere presence of these fields has a meaning, even when they are empty or equal to the default.
_KEPT = ("path", "group", "postBuild")


def is_valid_rule(paths: list[str]) -> bool:
    """Returns whether an App's ignore rule may have these paths."""
    try:
        PathRule(paths=tuple(paths))
    except ValidationError:
        return False
    return True


def tidy(document: Json) -> Json:
    """Returns a document with its fields in the order of the spec, and without defaults."""
    return _tidied(document, MODELS[document["kind"]])


def _tidied(value: Json, model: type[BaseModel]) -> Json:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    result = {}
    order = [key for key in ("apiVersion", "kind") if key in fields] + list(fields) + list(value)
    for key in dict.fromkeys(order):
        if (item := value.get(key)) is None:
            continue
        if (field := fields.get(key)) and (inner := next(_models(field.annotation), None)):
            if isinstance(item, dict):
                item = _tidied(item, inner)
            elif isinstance(item, list):
                item = [_tidied(one, inner) if isinstance(one, dict) else one for one in item]
        if field is None or key in _KEPT or not _is_default(item, field):
            result[key] = item
    return result


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)


def _is_default(item: Any, field: FieldInfo) -> bool:
    if field.is_required():
        return False
    default = field.get_default(call_default_factory=True)
    if item in ("", [], {}) and (default is None or isinstance(default, BaseModel)):
        return True
    if field.annotation is float and isinstance(item, str) and isinstance(default, str):
        with suppress(ValueError):
            return parse_duration(item) == parse_duration(default)
    return bool((tuple(item) if isinstance(item, list) else item) == default)
