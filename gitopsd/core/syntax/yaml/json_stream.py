"""Reads JSON text, which a YAML parser gets wrong: surrogate pairs, raw control characters, several values in a row."""

import json
import re
from typing import Any

from gitopsd.core.limits import MAX_NESTING
from gitopsd.core.syntax.yaml.document import Document, Duplicate, YamlError, nested_too_deeply
from gitopsd.core.syntax.yaml.scalars import as_value
from gitopsd.core.syntax.yaml.tally import Tally, count_json, extra_weight

_OBJECT_START = re.compile(r"\s*\{")
_SPACE = re.compile(r"[ \t\r\n]*")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def _integer(text: str) -> int | float:
    return int(text) if len(text) <= 20 else float(text)


def read_json_stream(text: str, tally: Tally) -> list[Document] | None:
    """Returns the documents, or None if the text is not JSON that starts with an object. Raises YamlError."""
    if not _OBJECT_START.match(text):
        return None
    # The parser cannot be stopped midway, so a text that may be too much is counted first.
    if tally.count + len(text) > (tally.room if tally.make_room else tally.limit):
        tally.check(1, count_json(text, max(tally.limit - tally.count, 0) + 1))
    documents = []
    normalizer = _Normalizer()
    decoder = json.JSONDecoder(object_pairs_hook=normalizer.mapping, parse_int=_integer)
    line, counted, position = 1, 0, 0
    while (space := _SPACE.match(text, position)) and (start := space.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            parsed, position = decoder.raw_decode(text, start)
            value = normalizer.normalize(parsed, 1)
        except json.JSONDecodeError:
            return None
        except RecursionError:
            raise nested_too_deeply(line) from None
        except ValueError as error:
            raise YamlError(str(error), line) from None
        if value is not None:
            documents.append(Document(value, line, tuple(Duplicate(key, line) for key in normalizer.duplicates)))
        normalizer.duplicates.clear()
    tally.count += normalizer.values
    tally.check(line)
    return documents


class _Normalizer:
    """Makes parsed JSON what Go would have read, while it counts the values and notes duplicate keys."""

    def __init__(self) -> None:
        self.duplicates: list[str] = []
        self.values = 0

    def mapping(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for name, item in pairs:
            key = _whole_characters(name)
            if key in result:
                self.duplicates.append(key)
                self.normalize(result[key], 1)  # It is dropped, but must be valid all the same.
            result[key] = item
            self.values += 1 + extra_weight(key)
        return result

    def normalize(self, value: Any, depth: int) -> Any:
        """Changes lists and maps in place, since a copy would double the memory."""
        self.values += 1
        if isinstance(value, str):
            self.values += extra_weight(value)
            return _whole_characters(value)
        if not isinstance(value, (list, dict)):
            return as_value(value)
        if depth > MAX_NESTING:
            raise RecursionError
        container: Any = value
        for place, item in enumerate(value) if isinstance(value, list) else value.items():
            container[place] = self.normalize(item, depth + 1)
        return value


def _whole_characters(text: str) -> str:
    """Replaces each lone surrogate with U+FFFD, as Go does."""
    return text if text.isascii() else _LONE_SURROGATE.sub("\ufffd", text)
