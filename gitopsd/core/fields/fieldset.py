"""Field sets, as managedFields records them.

A path is a tuple of FieldsV1 steps: `f:name` for a field, `k:{"key":...}` for an item of a keyed list, `v:value`
for a member of a set and `i:0` for a position. A set is a plain set of paths, so its algebra is Python's.
"""

import json
import re
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import lru_cache
from typing import Any, Final

from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.pointer import Location

Path = tuple[str, ...]
FieldSet = frozenset[Path]
Shape = dict[str, "Shape"]
"""Paths as a tree. With no schema at hand, it tells which lists are keyed and which values are atomic (the leaves)."""


class _Missing(Enum):
    MISSING = 0


MISSING: Final = _Missing.MISSING
"""Stands for an absent value, since None is JSON's null."""
_PLAIN = re.compile(r"[\w-]+")
_DEFAULT_KEYS = {"protocol": "TCP"}


def fields(*names: str) -> Path:
    """Returns the path through these nested field names."""
    return tuple(f"f:{name}" for name in names)


def parse(tree: Any) -> FieldSet:
    """Returns the paths of a FieldsV1 tree. Raises ValueError."""
    members: list[Path] = []

    def walk(node: Any, path: Path) -> None:
        if not isinstance(node, dict):
            raise ValueError(f"the entry for {render(path) or 'the object'} is not a map")
        if path and (not node or "." in node):
            members.append(path)
        for step, below in node.items():
            if step != ".":
                walk(below, (*path, step if step.startswith("f:") else _canonical(step)))

    walk(tree, ())
    return frozenset(members)


def serialise(paths: Iterable[Path]) -> Json:
    """Returns the FieldsV1 tree of these paths. A member that has members below it is marked with `"."`."""
    members = set(paths)

    def build(node: Shape, path: Path) -> Json:
        below = {step: build(node[step], (*path, step)) for step in sorted(node)}
        return {".": {}, **below} if below and path in members else below

    return build(shape_of(members), ())


def shape_of(*sets: Iterable[Path]) -> Shape:
    root: Shape = {}
    for paths in sets:
        for path in paths:
            node = root
            for step in path:
                node = node.setdefault(step, {})
    return root


def shape_at(shape: Shape, path: Path) -> Shape:
    for step in path:
        shape = shape.get(step, {})
    return shape


def _compact(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


@lru_cache(maxsize=8192)
def _operand(step: str) -> Any:
    """Returns the parsed JSON that follows the prefix of a `k:`, `v:` or `i:` step."""
    return json.loads(step[2:])


def _canonical(step: str) -> str:
    """Respells a step, so that equal steps are equal strings. Raises ValueError."""
    expected = {"k:": dict, "v:": object, "i:": int}.get(step[:2])
    if expected is None or not isinstance(_operand(step), expected):
        raise ValueError(f"{step[:80]!r} is not a known kind of path element")
    return step[:2] + _compact(_operand(step))


def key_in(container: Any, step: str) -> str | int | None:
    """Returns the key or index that a step leads to in a map or list, or None if it leads nowhere."""
    if step.startswith("f:"):
        return step[2:] if isinstance(container, dict) and step[2:] in container else None
    if not isinstance(container, list):
        return None
    wanted = _operand(step)
    if step.startswith("i:"):
        return wanted if 0 <= wanted < len(container) else None
    if step.startswith("v:"):
        return container.index(wanted) if wanted in container else None
    return next((index for index, item in enumerate(container) if _has_key(item, wanted)), None)


def _has_key(item: Any, key: Json) -> bool:
    """Whether a list item has this key. A manifest may leave out a part of the key that the server defaults."""
    if not isinstance(item, dict) or not any(name in item for name in key):
        return False
    return all(item.get(name, _DEFAULT_KEYS.get(name, value)) == value for name, value in key.items())


def location_of(value: Any, path: Path) -> Location | None:
    """Returns the keys and indexes that the path leads through in `value`, or None if it leads nowhere."""
    location: list[str | int] = []
    for step in path:
        if (key := key_in(value, step)) is None:
            return None
        location.append(key)
        value = value[key]
    return tuple(location)


def value_at(value: Any, path: Path) -> Any:
    """Returns the value at the path, or MISSING."""
    for step in path:
        if (key := key_in(value, step)) is None:
            return MISSING
        value = value[key]
    return value


def holds(value: Any, path: Path) -> bool:
    return value_at(value, path) is not MISSING


def item_step(item: Any, list_shape: Shape) -> str | None:
    """Returns the step to an item, going by how its siblings are keyed. Returns None if the list is atomic."""
    if any(step.startswith("v:") for step in list_shape):
        return "v:" + _compact(item)
    names = {name for step in list_shape if step.startswith("k:") for name in _operand(step)}
    if not names or not isinstance(item, dict):
        return None
    known = {**_DEFAULT_KEYS, **item}
    return "k:" + _compact({name: known[name] for name in names if name in known})


def is_key_field(path: Path) -> bool:
    """Whether the path leads to a field that is part of its list item's key, such as a container's name."""
    return len(path) > 1 and path[-2].startswith("k:") and path[-1][2:] in _operand(path[-2])


def is_item(path: Path) -> bool:
    """Whether the path leads to a list item, and not to a field of a map."""
    return not path[-1].startswith("f:")


def within(path: Path, ancestor: Path) -> bool:
    """Whether `path` is `ancestor` or lies below it."""
    return path[: len(ancestor)] == ancestor


def prefixes(path: Path) -> Iterator[Path]:
    """Yields each prefix of the path, from the outermost step to the path itself."""
    return (path[:length] for length in range(1, len(path) + 1))


def lacking(value: Any, path: Path) -> Iterator[Path]:
    """Yields the prefixes of the path that `value` does not have, outermost first."""
    return (prefix for prefix in prefixes(path) if not holds(value, prefix))


def outermost(paths: Iterable[Path]) -> list[Path]:
    """Returns those paths that lie below none of the others."""
    members = set(paths)
    return sorted(path for path in members if not any(prefix in members for prefix in prefixes(path[:-1])))


def leaves(value: Any, shape: Shape | None, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yields every value that is owned as one piece, or could be, with its path.

    A `shape` of None means that nothing is known of the value: a map is then entered, and a list counts as atomic.
    """
    atomic = bool(path) and shape is not None and not shape
    if isinstance(value, dict) and value and not atomic:
        for name, below in value.items():
            yield from leaves(below, (shape or {}).get(f"f:{name}"), (*path, f"f:{name}"))
    elif isinstance(value, list) and value and shape and item_step(value[0], shape):
        for index, item in enumerate(value):
            step = item_step(item, shape) or f"i:{index}"
            yield from leaves(item, shape.get(step, {}), (*path, step))
    else:
        yield path, value


def without(obj: Json, paths: Iterable[Path], declared: Json) -> Json:
    """Returns a copy that lacks these paths, and the maps and lists that they leave empty unless `declared` has them.

    The copy shares its unchanged parts with `obj`.
    """
    members = set(paths)

    def prune(value: Any, node: Shape, path: Path) -> Any:
        kept = value.copy()
        for step, below in node.items():
            if (key := key_in(value, step)) is None:
                continue
            if (*path, step) in members:
                kept[key] = MISSING
            elif isinstance(value[key], dict | list):
                kept[key] = prune(value[key], below, (*path, step))
        swept = _without_missing(kept)
        return MISSING if value and not swept and not holds(declared, path) else swept

    pruned: Json = prune(obj, shape_of(members), ())
    return pruned


def _without_missing(container: Any) -> Any:
    if isinstance(container, dict):
        return {key: value for key, value in container.items() if value is not MISSING}
    return [value for value in container if value is not MISSING]


def dotted(value: Any, path: Path) -> str:
    """Spells the path as `StatusCause.dotted` spells the field of a validation error: `spec.ports.0.name.`"""
    return "".join(f"{key}." for key in location_of(value, path) or ("?",))


def render_step(step: str) -> str:
    if step.startswith("f:"):
        return f".{step[2:]}" if _PLAIN.fullmatch(step[2:]) else f"[{_compact(step[2:])}]"
    if step.startswith("k:"):
        return "[" + ",".join(f"{name}={_bare(value)}" for name, value in _operand(step).items()) + "]"
    return f"[={_bare(_operand(step))}]" if step.startswith("v:") else f"[{step[2:]}]"


def _bare(value: Any) -> str:
    return value if isinstance(value, str) and _PLAIN.fullmatch(value) else _compact(value)


def render(path: Path) -> str:
    """Spells the path for people: `.spec.containers[name=app].image`."""
    return "".join(map(render_step, path))
