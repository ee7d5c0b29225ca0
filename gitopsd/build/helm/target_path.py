"""`targetPath`: one value, placed and typed as `helm --set` does it."""

import re
from typing import Any

from gitopsd.core.syntax.helm_set_path import parse_value_path

_WORDS = {"true": True, "false": False, "null": None}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_LIST = re.compile(r"""\{([^{}"':\n]+)\}""")


def typed(text: str) -> Any:
    """Unlike `--set`, leaves commas and backslashes in a text alone: it may be a password."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    if match := _LIST.fullmatch(text):
        return [typed(item) for item in match[1].split(",")]
    return int(text) if _INTEGER.fullmatch(text) else _WORDS.get(text.lower(), text)


def placed(values: dict[str, Any], path: str, value: Any) -> dict[str, Any]:
    result: dict[str, Any] = _placed(values, parse_value_path(path), value)
    return result


def _placed(parent: Any, steps: tuple[str | int, ...], value: Any) -> Any:
    if not steps:
        return value
    step = steps[0]
    if isinstance(step, str):
        fields = parent if isinstance(parent, dict) else {}
        return fields | {step: _placed(fields.get(step), steps[1:], value)}
    items = list(parent) if isinstance(parent, list) else []
    items += [None] * (step + 1 - len(items))
    items[step] = _placed(items[step], steps[1:], value)
    return items
