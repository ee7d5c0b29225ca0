"""Functions of CEL's extensions for strings and optional values, which Kubernetes tools have and celpy lacks."""

import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from celpy.celtypes import BoolType, IntType, ListType, StringType

_TO_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_TO_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)


@dataclass(frozen=True)
class _Optional:
    values: Sequence[Any]
    """It has one value, or none."""


def _value(optional: _Optional) -> Any:
    if not optional.values:
        raise ValueError("the optional value is empty")
    return optional.values[0]


def _split(text: str, separator: str, most: int = -1) -> ListType:
    if most == 0:
        return ListType()
    cuts = int(most) - 1 if most > 0 else -1
    if separator:
        parts = text.split(separator, cuts)
    else:
        parts = [*text[:cuts], text[cuts:]] if 0 <= cuts < len(text) else list(text)
    return ListType(map(StringType, parts))


def _substring(text: str, start: int, end: int | None = None) -> StringType:
    end = len(text) if end is None else end
    if not 0 <= int(start) <= int(end) <= len(text):
        raise ValueError("the range is outside the string")
    return StringType(text[start:end])


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "indexOf": lambda text, part, start=0: IntType(text.find(part, start)),
    "join": lambda texts, separator="": StringType(separator.join(texts)),
    "lastIndexOf": lambda text, part: IntType(text.rfind(part)),
    "lowerAscii": lambda text: StringType(text.translate(_TO_LOWER)),
    "replace": lambda text, old, new, most=-1: StringType(text.replace(old, new, most)),
    "split": _split,
    "substring": _substring,
    "trim": lambda text: StringType(text.strip()),
    "upperAscii": lambda text: StringType(text.translate(_TO_UPPER)),
    "first": lambda items: _Optional(list.copy(items)[:1]),
    "last": lambda items: _Optional(list.copy(items)[-1:]),
    "hasValue": lambda optional: BoolType(bool(optional.values)),
    "orValue": lambda optional, default: next(iter(optional.values), default),
    "value": _value,
}
