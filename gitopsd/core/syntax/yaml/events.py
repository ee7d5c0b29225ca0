"""Builds values straight from libyaml's events, skipping PyYAML's node tree, which costs more than the parsing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import orjson
from yaml import AliasEvent, DocumentStartEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from gitopsd.core.limits import MAX_ALIAS_BYTES, MAX_NESTING, format_size
from gitopsd.core.syntax.yaml.document import Document, Duplicate, YamlError, YamlLimitError, nested_too_deeply
from gitopsd.core.syntax.yaml.scalars import TAG_PREFIX, Scalar, as_key, as_value, resolve_plain, resolve_tagged
from gitopsd.core.syntax.yaml.tally import Tally, extra_weight

Event = Any

_ANCHOR_WEIGHT = 10
"""An anchor keeps about as much memory as this many values."""


@dataclass
class _Anchored:
    """A list or map with an anchor. Each alias gets a copy, made from its JSON."""

    value: Any = None
    """None until the end of the list or map has been read."""
    values: int = 0
    """How many keys and values it holds, which each alias adds to the tally again."""

    @cached_property
    def json(self) -> bytes:
        return bytes(memoryview(orjson.dumps(self.value)))  # A copy, without the spare room that orjson leaves.

    @cached_property
    def height(self) -> int:
        """How deeply it nests."""
        height, level = 0, [self.value]
        while level:
            height += 1
            items = (item for node in level for item in (node.values() if isinstance(node, dict) else node))
            level = [item for item in items if isinstance(item, (dict, list))]
        return height


class ValueBuilder:
    """Turns one stream of events into documents, and enforces the limits on size, nesting and aliases as it goes."""

    def __init__(self, next_event: Callable[[], Event], tally: Tally) -> None:
        self._next, self._tally = next_event, tally
        self._anchors: dict[str, _Anchored | Event] = {}
        self._duplicates: list[Duplicate] = []
        self._alias_bytes = 0
        # Manifests repeat their words, so caching the unquoted ones saves both time and memory.
        self._plain_keys: dict[str, str] = {}
        self._plain_values: dict[str, Scalar] = {}

    def documents(self) -> list[Document]:
        documents = []
        while (event := self._next()) is not None:
            if type(event) is DocumentStartEvent:
                self._anchors, self._duplicates = {}, []
                before = self._alias_bytes
                root = self._next()
                if (value := self._value(root, 1)) is not None:
                    documents.append(Document(value, _line(root), tuple(self._duplicates), self._alias_bytes - before))
        return documents

    def _value(self, event: Event, depth: int) -> Any:
        kind, tally = type(event), self._tally
        tally.count += 1
        if kind is ScalarEvent and not event.value.isascii():
            tally.count += extra_weight(event.value)
        if tally.count > tally.room:
            tally.check(_line(event))
        if kind is ScalarEvent:
            if event.anchor is not None:
                self._anchor(event.anchor, event)
            elif event.tag is None:
                text = event.value
                if event.style:
                    return text
                known = self._plain_values
                if text not in known:
                    known[text] = _convert(event, as_value)
                return known[text]
            return _convert(event, as_value)
        if kind is AliasEvent:
            return self._copy(event, depth)
        if depth > MAX_NESTING:
            raise nested_too_deeply(_line(event))
        read = self._mapping if kind is MappingStartEvent else self._sequence
        if event.anchor is None:
            return read(depth + 1)
        anchored = _Anchored()
        self._anchor(event.anchor, anchored)
        before = tally.count
        anchored.value = read(depth + 1)
        anchored.values = tally.count - before
        return anchored.value

    def _anchor(self, name: str, target: _Anchored | Event) -> None:
        self._anchors[name] = target
        self._tally.count += _ANCHOR_WEIGHT

    def _sequence(self, depth: int) -> Any:
        items = []
        while type(event := self._next()) is not SequenceEndEvent:
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> Any:
        next_event, value_of, plain_keys, tally = self._next, self._value, self._plain_keys, self._tally
        result: dict[str, Any] = {}
        inherited: set[str] | None = None
        while (kind := type(event := next_event())) is not MappingEndEvent:
            tally.count += 1
            simple = kind is ScalarEvent and event.anchor is None and event.tag is None and not event.style
            key = plain_keys.get(event.value) if simple else None
            if key is None:
                if _is_merge_key(event):
                    # As in kubectl, and unlike the YAML specification, a merge overrides the keys above it.
                    merged = _merge(value_of(next_event(), depth), event)
                    self._duplicates += (Duplicate(name, _line(event)) for name in merged if name in result)
                    inherited = inherited or set()
                    inherited.update(name for name in merged if name not in result)
                    result.update(merged)
                    continue
                key = self._key(event)
                tally.count += extra_weight(key)
                if simple:
                    plain_keys[event.value] = key
            if key in result:
                if inherited and key in inherited:
                    inherited.remove(key)
                else:
                    self._duplicates.append(Duplicate(key, _line(event)))
            result[key] = value_of(next_event(), depth)
        return result

    def _key(self, event: Event) -> str:
        scalar = self._follow(event) if type(event) is AliasEvent else event
        if type(scalar) is not ScalarEvent:
            raise YamlError("a list or map cannot be a key; is this an unrendered {{ template }}?", _line(event))
        if scalar is event and event.anchor is not None:
            self._anchor(event.anchor, event)
        return str(_convert(scalar, as_key))

    def _copy(self, alias: Event, depth: int) -> Any:
        """Returns a new copy of the value that an alias stands for."""
        target = self._follow(alias)
        if not isinstance(target, _Anchored):
            return _convert(target, as_value)
        if depth + target.height - 1 > MAX_NESTING:
            raise nested_too_deeply(_line(alias))
        self._tally.count += target.values
        if self._tally.is_exceeded:
            limit = f"{self._tally.limit:,} keys and values"
            raise YamlLimitError(f"with its aliases, what is read has more than the limit of {limit}", _line(alias))
        self._tally.check(_line(alias))
        return orjson.loads(target.json)

    def _follow(self, alias: Event) -> _Anchored | Event:
        """Returns what an alias points to, and counts its size against the limit."""
        target = self._anchors.get(alias.anchor)
        if target is None:
            raise YamlError("an alias has no anchor; put text that starts with * in quotes", _line(alias))
        if target.value is None:
            raise YamlError("an alias is inside its own anchor", _line(alias))
        self._alias_bytes += len(target.json if isinstance(target, _Anchored) else target.value)
        if self._alias_bytes > MAX_ALIAS_BYTES:
            raise YamlLimitError(
                f"aliases expand to more than the limit of {format_size(MAX_ALIAS_BYTES)}", _line(alias)
            )
        return target


def _line(event: Event) -> int:
    return int(event.start_mark.line) + 1


def _convert(event: Event, finish: Callable[[Scalar], Scalar]) -> Scalar:
    """Resolves a scalar event, and makes it a key or a value with `finish`."""
    try:
        if event.tag is not None:
            return finish(resolve_tagged(event.value, event.tag))
        return finish(event.value if event.style else resolve_plain(event.value))
    except ValueError as error:
        raise YamlError(str(error), _line(event)) from None


def _is_merge_key(event: Event) -> bool:
    is_spelt_so = type(event) is ScalarEvent and event.value == "<<"
    return is_spelt_so and (event.implicit[0] or event.tag == TAG_PREFIX + "merge")


def _merge(value: Any, key: Event) -> dict[str, Any]:
    """Returns the keys that `<<` brings in. Of a list of maps, the earlier one wins."""
    merged: dict[str, Any] = {}
    for source in reversed(value) if isinstance(value, list) else (value,):
        if not isinstance(source, dict):
            raise YamlError("the merge key << needs a map or a list of maps", _line(key))
        merged.update(source)
    return merged
