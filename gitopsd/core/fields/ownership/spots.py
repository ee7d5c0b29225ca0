"""Finds what a pointer selects in a manifest and in its live object, and pairs the two."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.fieldset import MISSING, Path, Shape
from gitopsd.core.objects.identity import Json, ObjectId
from gitopsd.core.spec.app import ObjectSelector, PathRule
from gitopsd.core.syntax.pointer import Pick, Pointer, children, parse_pointer


def selects(selector: ObjectSelector, object_id: ObjectId, api_version: str) -> bool:
    pairs = (
        (selector.group, object_id.group),
        (selector.version, api_version.rpartition("/")[2]),
        (selector.kind, object_id.kind),
        (selector.namespace, object_id.namespace),
        (selector.name, object_id.name),
    )
    return all(glob is None or fnmatchcase(value, glob) for glob, value in pairs)


def pointers_for(rules: tuple[PathRule, ...], object_id: ObjectId, api_version: str) -> list[Pointer]:
    return [
        parse_pointer(path) for rule in rules if selects(rule.target, object_id, api_version) for path in rule.paths
    ]


@dataclass(frozen=True)
class Spot:
    path: Path
    atomic_root: Path | None
    """The value that is owned as one piece, if the spot lies inside one."""
    is_atomic: bool
    live: Any
    declared: Any
    holder: Any
    """The innermost map or list on the way that the manifest has."""
    trail: tuple[str | int | None, ...]
    """From the holder to the spot. None stands for a list item that the manifest lacks."""

    def put(self, value: Any) -> None:
        """Changes the manifest. MISSING removes the value; `tidy` then closes the gaps."""
        container = self.holder
        for key, following in zip(self.trail, self.trail[1:], strict=False):
            container = container.setdefault(key, [] if following is None else {})
        if self.trail[-1] is None:
            container.append(value)
        else:
            container[self.trail[-1]] = value


def tidy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: tidy(inner) for key, inner in value.items() if inner is not MISSING}
    if isinstance(value, list):
        return [tidy(inner) for inner in value if inner is not MISSING]
    return value


def spots(body: Json, live: Json, pointer: Pointer, shape: Shape) -> list[Spot]:
    """Leaves out whatever lies inside a list item that only one side has."""

    def walk(here: Spot, rest: Pointer, node: Shape | None) -> Iterator[Spot]:
        if not rest:
            yield here
            return
        is_list = isinstance(here.declared, list) or isinstance(here.live, list)
        root = here.atomic_root or (here.path if here.is_atomic else None)
        for step, key, live_value in (_items if is_list else _keys)(here.declared, here.live, rest[0], node or {}):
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
            yield from walk(Spot(path, inner_root, is_atomic, live_value, declared, holder, trail), rest[1:], below)

    return list(walk(Spot((), None, False, live, body, body, ()), pointer, shape))


def _member(container: Any, key: str | int | None) -> Any:
    if isinstance(container, dict):
        return container.get(key, MISSING)
    return container[key] if isinstance(container, list) and isinstance(key, int) else MISSING


_Pair = tuple[str, str | int | None, Any]


def _keys(declared: Any, live: Any, segment: str | Pick, shape: Shape) -> Iterator[_Pair]:
    if declared is MISSING or isinstance(declared, dict):
        for name in dict.fromkeys([*children(declared, segment), *children(live, segment)]):
            yield f"f:{name}", name, _member(live, name)


def _items(declared: Any, live: Any, segment: str | Pick, shape: Shape) -> Iterator[_Pair]:
    if not isinstance(live, list) or not (declared is MISSING or isinstance(declared, list)):
        return
    mine = declared if isinstance(declared, list) else []
    picked = children(mine, segment)
    for rank, index in enumerate(children(live, segment)):
        assert isinstance(index, int)
        item = live[index]
        if step := fieldset.item_step(item, shape):
            yield step, fieldset.key_in(mine, step), item
        elif isinstance(segment, Pick):
            yield f"i:{index}", picked[rank] if rank < len(picked) else None, item
        elif segment == "*" and isinstance(item, dict) and "name" in item:
            yield f"i:{index}", next(iter(children(mine, Pick((("name", str(item["name"])),)))), None), item
        else:
            yield f"i:{index}", index if index < len(mine) else None, item
