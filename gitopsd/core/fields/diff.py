"""The difference between two versions of an object, field by field."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from gitopsd.core.fields.fieldset import MISSING, Path, Shape, item_step, render_step
from gitopsd.core.objects.identity import Json

SERVER_METADATA = frozenset(
    {
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "managedFields",
        "selfLink",
    }
)
"""The keys of `metadata` that only the server writes."""


class Difference(NamedTuple):
    """One value that differs. `before` or `after` is MISSING where that version lacks it."""

    path: Path
    before: Any
    after: Any


def content(obj: Json, *, with_status: bool = False) -> Json:
    """Returns the object without its type, the server's metadata and, by default, its status."""
    dropped = ("apiVersion", "kind") if with_status else ("apiVersion", "kind", "status")
    kept = {key: value for key, value in obj.items() if key not in dropped}
    kept["metadata"] = {key: value for key, value in obj["metadata"].items() if key not in SERVER_METADATA}
    return kept


def differences(before: Any, after: Any, shape: Shape, path: Path = ()) -> Iterator[Difference]:
    """Yields the innermost values that differ.

    List items are paired by key if `shape` has one, and else by position.
    """
    if _same(before, after):
        return
    # An absent map counts as an empty one, so that each key of a new map is a difference of its own.
    old: Any = {} if before is MISSING else before
    new: Any = {} if after is MISSING else after
    if isinstance(old, dict) and isinstance(new, dict) and (old or new):
        for name in sorted(old.keys() | new.keys()):
            step = f"f:{name}"
            yield from differences(old.get(name, MISSING), new.get(name, MISSING), shape.get(step, {}), (*path, step))
    elif isinstance(before, list) and isinstance(after, list):
        yield from _list_differences(before, after, shape, path)
    else:
        yield Difference(path, before, after)


def _same(one: Any, other: Any) -> bool:
    """Compares as JSON does. To Python, `true` equals 1 and `false` equals 0, at any depth."""
    if one != other or type(one) is not type(other):
        return False
    return not isinstance(one, dict | list) or json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _list_differences(before: list[Any], after: list[Any], shape: Shape, path: Path) -> Iterator[Difference]:
    old, new = _keyed(before, shape), _keyed(after, shape)
    if old is None or new is None:
        if len(before) != len(after):
            yield Difference(path, before, after)
            return
        for index, (one, other) in enumerate(zip(before, after, strict=True)):
            yield from differences(one, other, {}, (*path, f"i:{index}"))
        return
    for step in {**old, **new}:
        if step in old and step in new:
            yield from differences(old[step], new[step], shape.get(step, {}), (*path, step))
        else:
            yield Difference((*path, step), old.get(step, MISSING), new.get(step, MISSING))
    old_order, new_order = [step for step in old if step in new], [step for step in new if step in old]
    if old_order != new_order:
        yield Difference(path, list(map(render_step, old_order)), list(map(render_step, new_order)))


def _keyed(items: list[Any], shape: Shape) -> dict[str, Any] | None:
    """Returns the items by their steps, or None if the list is atomic or two items have the same key."""
    keyed = {step: item for item in items if (step := item_step(item, shape))}
    return keyed if len(keyed) == len(items) else None
