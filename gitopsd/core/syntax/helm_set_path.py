"""The syntax of `helm --set`: paths such as `ingress.hosts[0].name`, and the values that go there."""

import re
from collections.abc import Iterator
from typing import Any

ValuePath = tuple[str | int, ...]

_SEGMENT = re.compile(r"((?:[^\\.\[\]=,]|\\.)+)((?:\[[0-9]{1,4}\])*)(?:\.(?!\Z)|\Z)")
_LONGEST = 250
_WORDS = {"true": True, "false": False, "null": None}
_INTEGER = re.compile(r"0|[-+][0-9]{1,30}|[1-9][0-9]{0,18}")
_LIST = re.compile(r"\{((?:[^\\}]|\\.)*)\},?", re.DOTALL)
_ITEM = re.compile(r"((?:[^\\,]|\\.)*)\\?,?", re.DOTALL)
_PATH = re.compile(r"((?:[^\\=]|\\.)*)=", re.DOTALL)


def parse_value_path(text: str) -> ValuePath:
    """Returns the keys and list indexes of the path. Raises ValueError."""
    if len(text) > _LONGEST:
        raise ValueError(f"the path has more than {_LONGEST} characters")
    steps: list[str | int] = []
    position = 0
    while position < len(text) or not steps:
        match = _SEGMENT.match(text, position)
        if match is None:
            raise ValueError(r"write the path like db.hosts[0].name, with \. for a dot inside a key")
        steps += [re.sub(r"\\(.)", r"\1", match[1]), *map(int, re.findall("[0-9]+", match[2]))]
        position = match.end()
    return tuple(steps)


def parse_assignments(text: str, *, as_text: bool) -> Iterator[tuple[ValuePath, Any]]:
    """Reads `a=1,b={x,y}` as `--set` does or, with `as_text`, as `--set-string`. A ValueError quotes nothing of it."""
    position = 0
    while position < len(text):
        if (path := _PATH.match(text, position)) is None:
            raise ValueError("a comma ends the value, and no path=value follows")
        if not text.startswith("{", path.end()):
            value = _ITEM.match(text, path.end())
            assert value is not None
            yield parse_value_path(path[1]), _typed(value[1], as_text)
        elif value := _LIST.match(text, path.end()):
            items = _ITEM.findall(f"{value[1]},")[:-1]
            yield parse_value_path(path[1]), [_typed(item, as_text) for item in items]
        else:
            raise ValueError("a value that starts with { is a list, and must end with }")
        position = value.end()


def _typed(escaped: str, as_text: bool) -> Any:
    text = re.sub(r"\\(.)", r"\1", escaped, flags=re.DOTALL)
    if as_text:
        return text
    if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    return _WORDS.get(text.lower(), text)
