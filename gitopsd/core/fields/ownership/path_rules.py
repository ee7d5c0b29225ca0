"""Resolves an App's `ignore` and `sharedLists` rules: which objects they cover, and which values in those.

A rule's pointer may select several values, and a list item may have another position in the manifest than in the live
object. `find_matches` pairs the two, and gives each pair the path that managedFields has for it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.fieldset import MISSING, Path, Shape
from gitopsd.core.objects.identity import Json, ObjectId
from gitopsd.core.spec.app import ObjectSelector, PathRule
from gitopsd.core.syntax import go_regex
from gitopsd.core.syntax.label_selector import selects
from gitopsd.core.syntax.pointer import Pick, Pointer, children, parse_pointer


def _selects(selector: ObjectSelector, object_id: ObjectId, api_version: str, body: Callable[[], Json]) -> bool:
    pairs = (
        (selector.group, object_id.group),
        (selector.version, api_version.rpartition("/")[2]),
        (selector.kind, object_id.kind),
        (selector.namespace, object_id.namespace),
        (selector.name, object_id.name),
    )
    matches = _matches_regex if selector.regex else fnmatchcase
    if not all(pattern is None or matches(value, pattern) for pattern, value in pairs):
        return False
    sections = (("labels", selector.label_selector), ("annotations", selector.annotation_selector))
    return all(selects(text, body()["metadata"].get(section) or {}) for section, text in sections if text)


def _matches_regex(value: str, pattern: str) -> bool:
    return go_regex.compiled(pattern).fullmatch(value) is not None


def pointers_for(
    rules: tuple[PathRule, ...], object_id: ObjectId, api_version: str, body: Callable[[], Json]
) -> list[Pointer]:
    """Returns the pointers of the rules whose target selects this object. Only a selector asks for its `body`."""
    matching = (rule for rule in rules if _selects(rule.target, object_id, api_version, body))
    return [parse_pointer(path) for rule in matching for path in rule.paths]


@dataclass(frozen=True)
class Match:
    """One place that a pointer selects, with its values in the manifest and in the live object.

    Either can be MISSING.
    """

    path: Path
    atomic_root: Path | None
    """The path of the atomic value that this place lies inside, if there is one."""
    is_atomic: bool
    """Whether the value here is itself owned as one piece."""
    live: Any
    declared: Any
    holder: Any
    """The innermost map or list of the manifest on the way to this place."""
    trail: tuple[str | int | None, ...]
    """The keys from the holder to this place. None stands for a list item that the manifest lacks."""

    def put(self, value: Any) -> None:
        """Sets the value in the manifest. MISSING removes it, once `remove_missing` has closed the gaps."""
        container = self.holder
        for key, following in zip(self.trail, self.trail[1:], strict=False):
            container = container.setdefault(key, [] if following is None else {})
        if self.trail[-1] is None:
            container.append(value)
        else:
            container[self.trail[-1]] = value


def remove_missing(value: Any) -> Any:
    """Returns a copy without the MISSING members, at any depth."""
    if isinstance(value, dict):
        return {key: remove_missing(inner) for key, inner in value.items() if inner is not MISSING}
    if isinstance(value, list):
        return [remove_missing(inner) for inner in value if inner is not MISSING]
    return value


def find_matches(body: Json, live: Json, pointers: Iterable[Pointer], shape: Shape) -> list[Match]:
    """Returns the places that the pointers select, except those inside a list item that only one side has."""

    def walk(here: Match, rest: Pointer, node: Shape | None) -> Iterator[Match]:
        if not rest:
            yield here
            return
        is_list = isinstance(here.declared, list) or isinstance(here.live, list)
        root = here.atomic_root or (here.path if here.is_atomic else None)
        children_of = _list_children if is_list else _map_children
        for step, key, live_value in children_of(here.declared, here.live, rest[0], node or {}):
            declared = _member(here.declared, key)
            if is_list and (live_value is MISSING or (declared is MISSING and rest[1:])):
                continue
            below = (node or {}).get(step)
            path = (*here.path, step)
            inner_root = root or (here.path if step.startswith("i:") else None)
            present = isinstance(here.declared, dict | list)
            holder, trail = (here.declared, (key,)) if present else (here.holder, (*here.trail, key))
            # An empty map in Git is owned as a leaf too, and is still filled field by field.
            is_atomic = below == {} and declared != {}
            yield from walk(Match(path, inner_root, is_atomic, live_value, declared, holder, trail), rest[1:], below)

    whole = Match((), None, False, live, body, body, ())
    return [match for pointer in pointers for match in walk(whole, pointer, shape)]


def _member(container: Any, key: str | int | None) -> Any:
    if isinstance(container, dict):
        return container.get(key, MISSING)
    return container[key] if isinstance(container, list) and isinstance(key, int) else MISSING


_Child = tuple[str, str | int | None, Any]
"""A step of a path, the key or index that it has in the manifest, and the live value there."""


def _map_children(declared: Any, live: Any, segment: str | Pick, shape: Shape) -> Iterator[_Child]:
    if declared is MISSING or isinstance(declared, dict):
        for name in dict.fromkeys([*children(declared, segment), *children(live, segment)]):
            yield f"f:{name}", name, _member(live, name)


def _list_children(declared: Any, live: Any, segment: str | Pick, shape: Shape) -> Iterator[_Child]:
    """Yields the live items that the segment selects, each paired with its declared item.

    They are paired by the list's key if it has one, and else by the segment's own fields, by name or by position.
    """
    if not isinstance(live, list) or not (declared is MISSING or isinstance(declared, list)):
        return
    declared_items = declared if isinstance(declared, list) else []
    picked = children(declared_items, segment)
    for rank, index in enumerate(children(live, segment)):
        assert isinstance(index, int)
        item = live[index]
        if step := fieldset.item_step(item, shape):
            yield step, fieldset.key_in(declared_items, step), item
        elif isinstance(segment, Pick):
            yield f"i:{index}", picked[rank] if rank < len(picked) else None, item
        elif segment == "*" and isinstance(item, dict) and "name" in item:
            namesakes = children(declared_items, Pick((("name", str(item["name"])),)))
            yield f"i:{index}", namesakes[0] if namesakes else None, item
        else:
            yield f"i:{index}", index if index < len(declared_items) else None, item
