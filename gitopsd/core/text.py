"""Formats numbers, lists, times and long texts for messages."""

from collections.abc import Iterable
from datetime import UTC, datetime

MESSAGE_LIMIT = 1000
DETAIL_LIMIT = 16_000
_NAMED = 5


def shorten(text: str, limit: int = MESSAGE_LIMIT) -> str:
    """Puts the text on one line, and cuts it to the limit."""
    return _cut(" ".join(text.split()), limit)


def in_full(text: str) -> str:
    """Keeps the text's line breaks, and cuts it only at a far higher limit."""
    return _cut(text.strip(), DETAIL_LIMIT)


def _cut(text: str, limit: int) -> str:
    """Cuts from the middle: the server names the field first and the cause last, around the value that it quotes."""
    half = (limit - 5) // 2
    return text if len(text) <= limit else f"{text[:half]} ... {text[-half:]}"


def listed(items: Iterable[object]) -> str:
    """Joins the first few items with commas, and counts the rest."""
    names = [str(item) for item in items]
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
