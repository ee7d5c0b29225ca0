"""Merges `valuesFrom` and the inline values as Flux's helm-controller does (`helm.valuesMerging: flux`).

Flux merges the inline values in before each `targetPath`, sets that path in place, and merges them in again at the end.
A merge shares the maps and lists that only one side has. So a path that leads into one of those changes the inline
values themselves, and wins. A top-level key that the inline values have too does not. Charts in use rely on both.
"""

import re
from typing import Any

from gitopsd.core.limits import MAX_OBJECT_VALUES
from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.helm_set_path import ValuePath, parse_assignments


def merged(lower: Json, upper: Json) -> Json:
    """Merges two maps deeply. A null is kept, since helm uses it to remove a default of the chart."""
    result = dict(lower)
    for key, value in upper.items():
        both_maps = isinstance(value, dict) and isinstance(lower.get(key), dict)
        result[key] = merged(lower[key], value) if both_maps else value
    return result


class FluxValues:
    """Takes the references in their order."""

    def __init__(self, inline: Json) -> None:
        self._inline = _unshared(inline)
        self._so_far: Json = {}
        self._list_items = 0
        """How many the paths may have made. An index fills its list with nulls up to there."""

    def add(self, values: Json) -> None:
        self._so_far = merged(self._so_far, _unshared(values))

    def set(self, path: str, text: str, *, is_literal: bool) -> list[Any]:
        """Returns the values that were set: a comma in the text can start another path. Raises ValueError."""
        is_quoted = text[:1] in ("'", '"') and text[0] == text[-1]
        if is_literal:
            text = re.sub(r"[\\,{]", r"\\\g<0>", text)
        elif is_quoted:
            text = text.strip("'\"")
        self._so_far = merged(self._so_far, self._inline)
        assignments = list(parse_assignments(f"{path}={text}", as_text=is_literal or is_quoted))
        for steps, value in assignments:
            self._list_items += sum(step for step in steps if isinstance(step, int))
            if self._list_items > MAX_OBJECT_VALUES:
                raise ValueError(f"the indexes add up to more than the limit of {MAX_OBJECT_VALUES:,} list items")
            _put(self._so_far, steps, value)
        return [value for _, value in assignments]

    def result(self) -> Json:
        return merged(self._so_far, self._inline)


def _unshared(value: Any) -> Any:
    """Copies a value, in which a YAML alias may have put one map in several places."""
    if isinstance(value, dict):
        return {key: _unshared(item) for key, item in value.items()}
    return [_unshared(item) for item in value] if isinstance(value, list) else value


def _put(parent: Any, steps: ValuePath, value: Any) -> Any:
    """Changes `parent` in place and returns it, except that a list which has to grow is copied."""
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    empty: Any = {} if rest and isinstance(rest[0], str) else []
    if isinstance(step, str) and isinstance(parent, dict):
        parent[step] = _put(parent.get(step, empty), rest, value)
        return parent
    if not (isinstance(step, int) and isinstance(parent, list)):
        raise ValueError("the targetPath leads through a value of another type")
    if step >= len(parent):
        parent = parent + [None] * (step + 1 - len(parent))
    is_replaced = parent[step] is None or (isinstance(empty, dict) and not isinstance(parent[step], dict))
    parent[step] = _put(empty if is_replaced else parent[step], rest, value)
    return parent
