"""Counts keys and values. Bytes alone do not bound memory: `{},` takes 25 times its size once it is read."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from gitopsd.core.limits import MAX_VALUES
from gitopsd.core.syntax.yaml.document import YamlError, YamlLimitError

# The closing quote is optional, so that a text without one is scanned only once.
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[{]|[^\s,:\[\]{}"]+', re.DOTALL)
_STEP = 5000


@dataclass(slots=True)
class Tally:
    """A running count of keys and values. Files that are held in memory together share one."""

    limit: int = MAX_VALUES
    count: int = 0
    make_room: Callable[[int], None] | None = None
    """Is asked for room for so many more values, a few thousand at a time. It stops the reader by raising."""
    room: int = 0
    """Up to this count, a reader need not call `check`."""

    def check(self, line: int, ahead: int = 0) -> None:
        """Raises if the count, with so many values that are about to be read, is past the limit or has no room."""
        needed = self.count + ahead
        if needed > self.limit:
            self.count = needed
            raise self.limit_error(line)
        if needed > self.room:
            room = min(needed + _STEP, self.limit)
            if self.make_room is not None:
                self.make_room(room - self.room)
            self.room = room

    @property
    def is_exceeded(self) -> bool:
        return self.count > self.limit

    def limit_error(self, line: int) -> YamlError:
        return YamlLimitError(
            f"what is read up to here has more than the limit of {self.limit:,} keys and values", line
        )


def extra_weight(text: str) -> int:
    """Returns how many further values a non-ASCII string counts as.

    One emoji makes every character of a string take four bytes, and its UTF-8 is kept besides.
    """
    return 0 if text.isascii() else len(text) // 8


def json_has_more_than(text: str, most: int) -> bool:
    """Whether the text has more keys and values than this. It does not parse, as a parser cannot be stopped midway."""
    if len(text) <= most:
        return False
    return count_json(text, most + 1) > most


def count_json(text: str, most: int) -> int:
    """Counts the keys and values of a JSON text, and stops at `most`."""
    return sum(1 for _ in islice(_JSON_TOKEN.finditer(text), most))


class Size(NamedTuple):
    values: int
    """The number of keys and values."""
    characters: int


def size_of(value: Any) -> Size:
    values = characters = 0
    ahead = [value]
    while ahead:
        values += 1
        item = ahead.pop()
        if isinstance(item, str):
            characters += len(item)
        elif isinstance(item, dict):
            ahead += item
            ahead += item.values()
        elif isinstance(item, (list, tuple)):
            ahead += item
    return Size(values, characters)
