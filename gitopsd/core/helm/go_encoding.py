"""Writes values byte for byte as Go's JSON and YAML encoders do, for the digests that Flux takes of such text."""

import re
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from typing import Any

import orjson
import yaml

from gitopsd.core.objects.identity import Json

_ESCAPED_IN_JSON = re.compile("[<>&\u2028\u2029]")
_WORDS = re.compile(
    r"|~|[yYnN]|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF|[Tt]rue|TRUE|[Ff]alse|FALSE|[Nn]ull|NULL"
    r"|\.(?:nan|NaN|NAN)|[-+]?\.(?:inf|Inf|INF)|[-+]?[0-9][0-9_]*(?::[0-5]?[0-9])+(?:\.[0-9_]*)?"
)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_PREFIXED_INTEGER = re.compile(r"[-+]?0(?:[xX][0-9a-fA-F]+|[oO][0-7]+|[bB][01]+)")
_CLOCK = r"(?:[01]?[0-9]|2[0-3]):[0-5]?[0-9]:[0-5]?[0-9](?:[.,][0-9]+)?"
_TIMESTAMP = re.compile(rf"([0-9]{{4}})-([0-9]{{1,2}})-([0-9]{{1,2}})(?:[Tt]{_CLOCK}(?:Z|[-+]\d\d:\d\d)| +{_CLOCK})?")


class Struct(dict[str, Any]):
    """A map whose keys keep their order. Those of any other are sorted."""


def struct(value: Any, fields: str, **written: Any) -> Struct:
    """Picks the fields, named in their order, and leaves out the empty ones.

    `written` has those whose value is not the one in `value`, or which Go writes even if they are empty.
    """
    given: Json = value if isinstance(value, dict) else {}
    names = (name for name in fields.split() if name in written or given.get(name))
    return Struct((name, written[name] if name in written else given[name]) for name in names)


def as_json(value: Any) -> str:
    if isinstance(value, dict):
        keys = value if isinstance(value, Struct) else sorted(value)
        return "{" + ",".join(f"{as_json(key)}:{as_json(value[key])}" for key in keys) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(as_json, value)) + "]"
    if _is_number(value):
        is_plain = value == 0 or 1e-6 <= abs(value) < 1e21
        return format(_shortest(value), "f" if is_plain else "e")
    return _ESCAPED_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", orjson.dumps(value).decode())


def as_yaml(values: Json) -> str:
    """Go's emitter is a port of libyaml, so only the choice of each scalar's style has to be copied."""
    start, end = (yaml.StreamStartEvent(), yaml.DocumentStartEvent()), (yaml.DocumentEndEvent(), yaml.StreamEndEvent())
    text = str(yaml.emit((*start, *_events(values), *end), Dumper=yaml.CSafeDumper, allow_unicode=True, width=80))
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text


def _events(value: Any) -> Iterator[yaml.Event]:
    if isinstance(value, dict):
        yield yaml.MappingStartEvent(None, None, True, flow_style=False)
        for key in sorted(value):
            yield from _events(key)
            yield from _events(value[key])
        yield yaml.MappingEndEvent()
    elif isinstance(value, list):
        yield yaml.SequenceStartEvent(None, None, True, flow_style=False)
        for item in value:
            yield from _events(item)
        yield yaml.SequenceEndEvent()
    elif isinstance(value, str):
        style = "|" if "\n" in value else '"' if _reads_as_another_type(value) else None
        yield yaml.ScalarEvent(None, None, (True, True), value, style=style)
    else:
        text = _yaml_number(value) if _is_number(value) else orjson.dumps(value).decode()
        yield yaml.ScalarEvent(None, None, (True, True), text)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _shortest(number: float) -> Decimal:
    """Go holds each number of a record as a float, and writes the fewest digits that identify it."""
    return Decimal(repr(float(number))).normalize()


def _yaml_number(number: float) -> str:
    if float(number).is_integer() and -(2**63) <= number < 2**64:
        return str(int(float(number)))
    if 1e-4 <= abs(number) < 1e6:
        return format(_shortest(number), "f")
    digits, _, exponent = format(_shortest(number), "e").partition("e")
    return f"{digits}e{int(exponent):+03}"


def _reads_as_another_type(text: str) -> bool:
    if _WORDS.fullmatch(text):
        return True
    if found := _TIMESTAMP.fullmatch(text):
        try:
            return bool(date(*map(int, found.groups())))
        except ValueError:
            return False
    if text[0] not in "+-.0123456789":
        return False
    digits = re.sub(r"(?<=[0-9])_(?=[0-9])", "", text) if text[0] == "." else text.replace("_", "")
    if _PREFIXED_INTEGER.fullmatch(digits):
        return -(2**63) <= int(digits, 0) < 2**64
    return bool(_FLOAT.fullmatch(digits)) and abs(float(digits)) != float("inf")
