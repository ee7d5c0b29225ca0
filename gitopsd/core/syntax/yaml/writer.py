"""Writes YAML that people can read, and that every dialect reads back as the same values."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import orjson
import yaml

from gitopsd.core.syntax.yaml.scalars import resolve_plain

# Dialects disagree about text that starts with a digit or a sign, so that is always quoted, except for flags.
_SAFE_UNQUOTED = re.compile(r"(?:[A-Za-z/]|--?[A-Za-z])[ -~]*")
# A block scalar would alter these line breaks, and cannot start or end with just any white space.
_UNSAFE_IN_BLOCK = re.compile("[\r\x85\u2028\u2029\ufeff]|\\A\\s|\n\n\\Z")
_NO_FOLDING = 2**31 - 1
Style = Callable[[str], str | None]


def write_documents(values: Iterable[Any]) -> str:
    """Returns one document for each JSON value, with keys in their given order."""
    return str(yaml.emit(_stream(values, _style), Dumper=yaml.CSafeDumper, allow_unicode=True, width=_NO_FOLDING))


def write_as_go(value: Any) -> str:
    """Quotes and folds each text as Go's YAML library does, which decides what a variable in that text turns into."""
    return str(yaml.emit(_stream([value], _go_style), Dumper=yaml.CSafeDumper, allow_unicode=True, width=80))


def _stream(values: Iterable[Any], style: Style) -> Iterator[yaml.Event]:
    yield yaml.StreamStartEvent()
    for value in values:
        yield yaml.DocumentStartEvent(explicit=True)
        yield from _events(value, style)
        yield yaml.DocumentEndEvent(explicit=False)
    yield yaml.StreamEndEvent()


def _events(value: Any, style: Style) -> Iterator[yaml.Event]:
    if isinstance(value, str):
        yield yaml.ScalarEvent(None, None, (True, True), value, style=style(value))
    elif isinstance(value, dict):
        yield yaml.MappingStartEvent(None, None, True, flow_style=False)
        for key, item in value.items():
            yield from _events(key, style)
            yield from _events(item, style)
        yield yaml.MappingEndEvent()
    elif isinstance(value, (list, tuple)):
        yield yaml.SequenceStartEvent(None, None, True, flow_style=False)
        for item in value:
            yield from _events(item, style)
        yield yaml.SequenceEndEvent()
    else:
        yield yaml.ScalarEvent(None, None, (True, True), orjson.dumps(value).decode())


def _go_style(text: str) -> str | None:
    if "$" not in text:
        return _style(text)
    if max(text) > "\uffff":  # Go takes such a character for unprintable.
        return '"'
    return "|" if "\n" in text else None


def _style(text: str) -> str | None:
    """Returns the preferred style of a string. The emitter falls back to quotes where YAML's syntax needs them."""
    if "\n" in text and not _UNSAFE_IN_BLOCK.search(text):
        return "|"
    return None if _SAFE_UNQUOTED.fullmatch(text) and isinstance(resolve_plain(text), str) else '"'
