"""JSON pointers, extended to pick list items by key.

Besides RFC 6901's names and indexes, a segment may be `*` (every item or key) or `[name=web]`, with several
`key=value` pairs joined by commas.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

Location = tuple[str | int, ...]
"""The keys and indexes that lead to one place in a value."""


@dataclass(frozen=True)
class Pick:
    """Selects the list items whose fields have these values."""

    fields: tuple[tuple[str, str], ...]

    def matches(self, item: Any) -> bool:
        return isinstance(item, dict) and all(_as_text(item.get(key)) == value for key, value in self.fields)


Pointer = tuple[str | Pick, ...]


@lru_cache(maxsize=4096)
def parse_pointer(text: str) -> Pointer:
    """Returns the pointer's segments. Raises ValueError."""
    if not text.startswith("/"):
        raise ValueError(f"{text!r} is not a JSON pointer; write it like /spec/replicas")
    if re.search(r"~(?![01])", text):
        raise ValueError(f"{text!r} has a stray '~'; write ~0 for '~' and ~1 for '/'")
    return tuple(_segment(part, text) for part in text[1:].split("/"))


def _segment(part: str, text: str) -> str | Pick:
    if not part:
        raise ValueError(f"{text!r} has an empty segment")
    if "[" not in part and "]" not in part:
        return _unescape(part)
    pairs = [pair.partition("=") for pair in part[1:-1].split(",")]
    if not re.fullmatch(r"\[[^\[\]]+\]", part) or not all(key.strip() and sign for key, sign, _ in pairs):
        raise ValueError(f"{text!r}: pick a list item with a segment of its own, like /containers/[name=web]/image")
    return Pick(tuple((_unescape(key.strip()), _unescape(value.strip().strip("\"'"))) for key, _, value in pairs))


def _unescape(text: str) -> str:
    return text.replace("~1", "/").replace("~0", "~")


def escape(name: str) -> str:
    """Spells a key as one segment of a pointer."""
    return name.replace("~", "~0").replace("/", "~1")


def _as_text(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)


def children(value: Any, segment: str | Pick) -> list[str | int]:
    """Returns the keys or indexes of `value` that one segment selects."""
    if isinstance(value, dict) and isinstance(segment, str):
        if segment == "*":
            return list(value)
        return [segment] if segment in value else []
    if not isinstance(value, list):
        return []
    if isinstance(segment, Pick):
        return [index for index, item in enumerate(value) if segment.matches(item)]
    if segment == "*":
        return list(range(len(value)))
    is_index = segment.isascii() and segment.isdigit() and len(segment) < 10
    return [int(segment)] if is_index and int(segment) < len(value) else []


def locate(value: Any, pointer: Pointer, prefix: Location = ()) -> Iterator[Location]:
    """Yields every place in `value` that the pointer selects."""
    if not pointer:
        yield prefix
        return
    for step in children(value, pointer[0]):
        yield from locate(value[step], pointer[1:], (*prefix, step))
