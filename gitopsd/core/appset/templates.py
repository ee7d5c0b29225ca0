"""Replaces placeholders such as `{{.a.b}}` inside the strings of an AppSet's template.

This is not a template language: a parameter becomes text, and never a key, a map or a list.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from gitopsd.core.errors import ConfigError
from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.pointer import Location

_NAME = r"((?:\.[\w-]+)+)"
_PLACEHOLDER = re.compile(rf'\{{\{{\s*(?:{_NAME}|index\s+{_NAME}\s+([0-9]{{1,6}})|"(\{{\{{)")\s*\}}\}}')
_RULE = 'only {{.name}}, {{index .name 0}} and {{"{{"}} can be used; there are no functions or conditions'
_LONGEST_TEXT = 1 << 20


def render(value: Any, parameters: Json, *, keeps_unknown: bool = False) -> Any:
    """Returns the value with the parameters put into its strings. Raises ConfigError.

    With `keeps_unknown`, escaped braces and the placeholders that these parameters lack are left as they are.
    """
    length = 0

    def replacement(match: re.Match[str]) -> str:
        nonlocal length
        name = (match[1] or match[2] or "") + (f".{match[3]}" if match[3] else "")
        found = match[4] or look_up(parameters, name.split(".")[1:])
        if keeps_unknown and (found is None or match[4]):
            return match[0]
        if found is None:
            raise ConfigError(f"there is no parameter {name}")
        if isinstance(found, (dict, list)):
            raise ConfigError(f"the parameter {name} is a {'map' if isinstance(found, dict) else 'list'}, not text")
        text = found if isinstance(found, str) else json.dumps(found)
        length += len(text)
        if length > _LONGEST_TEXT:
            raise ConfigError(f"with {name}, the parameters add more than the limit of {_LONGEST_TEXT:,} characters")
        return text

    def rendered(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: rendered(inner) for key, inner in item.items()}
        if isinstance(item, (list, tuple)):
            return [rendered(inner) for inner in item]
        return _PLACEHOLDER.sub(replacement, item) if isinstance(item, str) and "{{" in item else item

    return rendered(value)


def look_up(value: Any, steps: Sequence[str]) -> Any:
    """Follows keys and list indexes, and returns None where they lead nowhere."""
    for step in steps:
        if isinstance(value, list) and re.fullmatch(r"[0-9]{1,6}", step) and int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def mistakes(value: Any, at: Location = ()) -> Iterator[tuple[Location, str]]:
    """Yields the place and the reason of each `{{` that could never be rendered."""
    if isinstance(value, dict):
        for key, item in value.items():
            if _PLACEHOLDER.search(key):
                yield (*at, key), "a parameter can be part of a value, but not of a key"
            yield from mistakes(item, (*at, key))
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from mistakes(item, (*at, index))
    elif isinstance(value, str) and "{{" in _PLACEHOLDER.sub("", value):
        yield at, _RULE


def may_mend(error_type: str, value: Any) -> bool:
    """Returns whether a validation error may go away once the parameters are put in."""
    if error_type == "value_error" and isinstance(value, dict):
        return any(may_mend(error_type, item) for item in value.values())
    return isinstance(value, str) and "{{" in value and error_type not in ("model_type", "dict_type", "tuple_type")


def names_in(text: str) -> list[str]:
    """Returns the names in a text's plain placeholders, each with its leading dot."""
    return [match[1] for match in _PLACEHOLDER.finditer(text) if match[1]]
