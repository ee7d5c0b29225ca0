"""Writes results to stdout. Styles travel beside the text, so no text is ever read as markup."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import orjson

from gitopsd.report.logs import printable, wants_colour

Span = tuple[str, str]
"""A piece of text and its style, as rich spells styles."""
Line = list[Span]
Reply = Mapping[str, Any]
"""A part of an API reply: either parsed from a daemon's answer, or built here from `web.models`."""

# JSON allows these raw inside strings, and a terminal may obey them.
_RAW_CONTROLS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def paragraph(indent: int, text: str, style: str = "") -> list[Line]:
    return [[(" " * indent, ""), (line, style)] for line in text.rstrip("\n").split("\n")] if text else []


def columns(rows: Sequence[Line]) -> list[Line]:
    """Aligns rows into a table, with each span as one cell."""
    shown = [[(printable(text), style) for text, style in row] for row in rows]
    widths = [max(len(text) for text, _ in column) + 2 for column in zip(*shown, strict=True)]
    return [
        [*((text.ljust(width), style) for (text, style), width in zip(row[:-1], widths, strict=False)), row[-1]]
        for row in shown
    ]


def tally(head: Span, parts: Sequence[Span]) -> Line:
    """Returns a line like `head: first, second`."""
    line = [head]
    for position, part in enumerate(parts):
        line += [(", " if position else ": ", ""), part]
    return line


def notes(indent: int, texts: Iterable[str]) -> list[Line]:
    return [line for text in texts for line in paragraph(indent, f"note: {text}", "yellow")]


def plain(lines: Iterable[Line]) -> str:
    return "".join("".join(printable(text) for text, _ in line).rstrip(" ") + "\n" for line in lines)


def write_lines(lines: Iterable[Line]) -> None:
    text = _coloured(lines) if wants_colour(sys.stdout) else plain(lines)
    _write(text.encode(sys.stdout.encoding, errors="backslashreplace"))


def write_json(value: Any) -> None:
    try:
        text = orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
    except TypeError:  # an integer past 64 bits, or a lone surrogate
        text = json.dumps(value, indent=2)
    write_data(_RAW_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n")


def write_data(text: str) -> None:
    """Writes text that is meant for programs, so it is UTF-8 in any locale."""
    _write(text.encode())


def _write(data: bytes) -> None:
    unwritten = memoryview(data)
    # Under PYTHONUNBUFFERED the stream is raw, and may take only a part.
    while unwritten:
        unwritten = unwritten[sys.stdout.buffer.write(unwritten) :]
    sys.stdout.buffer.flush()


def _coloured(lines: Iterable[Line]) -> str:
    from rich.style import Style

    return "".join("".join(Style.parse(style).render(printable(text)) for text, style in line) + "\n" for line in lines)
