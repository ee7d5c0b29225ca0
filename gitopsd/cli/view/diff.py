"""Shows one field's change: on one line if it is short, and otherwise as a diff of its lines."""

import difflib
import json
from typing import Any

from gitopsd.cli.view.output import Line
from gitopsd.core.text import counted

_INLINE_WIDTH = 80
_CONTEXT_LINES = 2
_MOST_LINES = 200
_MOST_COMPARED = 5000
"""Comparing lines takes quadratic time at worst."""


def inline(value: Any) -> str:
    """Writes the value as JSON, so that "1" and 1 differ."""
    return json.dumps(value, ensure_ascii=False)


def abridged(value: Any, width: int = 60) -> str:
    text = inline(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def change(indent: int, path: str, before: Any, after: Any, remark: Line | None = None) -> list[Line]:
    """None stands for an absent field."""
    sign, style = "~", "yellow"
    if after is None:
        sign, style = "-", "red"
    elif before is None:
        sign, style = "+", "green"
    head: Line = [(" " * indent, ""), (f"{sign} {path}", style)]
    if _is_block(before) or _is_block(after):
        return [[*head, (":", ""), *(remark or [])], *_block(indent + 4, before, after)]
    if before is not None and after is not None:
        head += [(": ", ""), (inline(before), "red"), (" -> ", "dim"), (inline(after), "green")]
    elif before is not None or after is not None:
        head += [(": ", ""), (inline(after if before is None else before), style)]
    return [[*head, *(remark or [])]]


def _is_block(value: Any) -> bool:
    if isinstance(value, str):
        return "\n" in value.removesuffix("\n")
    return isinstance(value, dict | list) and len(inline(value)) > _INLINE_WIDTH


def _lines_of(value: Any) -> list[str]:
    if value is None:
        return []
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2, sort_keys=True)
    return text.removesuffix("\n").split("\n")


def _block(indent: int, before: Any, after: Any) -> list[Line]:
    rows = _compare(_lines_of(before), _lines_of(after))
    if len(rows) > _MOST_LINES:
        rows[_MOST_LINES:] = [(f"... and {counted(len(rows) - _MOST_LINES, 'more line')}; -o json has them", "bold")]
    if isinstance(before, str) and isinstance(after, str) and before.endswith("\n") != after.endswith("\n"):
        fate = "added" if after.endswith("\n") else "removed"
        rows.append((f"(the final line break is {fate})", "dim"))
    return [[(" " * indent, ""), (text.replace("\t", "    "), style)] for text, style in rows]


def _compare(old: list[str], new: list[str]) -> list[tuple[str, str]]:
    shortest = min(len(old), len(new))
    head = next((n for n in range(shortest) if old[n] != new[n]), shortest)
    tail = next((n for n in range(shortest - head) if old[-1 - n] != new[-1 - n]), shortest - head)
    head, tail = max(head - _CONTEXT_LINES, 0), max(tail - _CONTEXT_LINES, 0)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if min(len(old), len(new)) > _MOST_COMPARED:
        return _marked("-", old, "red") + _marked("+", new, "green")
    rows: list[tuple[str, str]] = []
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES):
        if rows or head + group[0][1]:
            rows.append((f"@ line {head + group[0][1] + 1}", "cyan"))
        for operation, old_from, old_to, new_from, new_to in group:
            if operation == "equal":
                rows += _marked(" ", old[old_from:old_to], "dim")
            else:
                rows += _marked("-", old[old_from:old_to], "red") + _marked("+", new[new_from:new_to], "green")
    return rows


def _marked(sign: str, lines: list[str], style: str) -> list[tuple[str, str]]:
    return [(f"{sign} {line}", style) for line in lines]
