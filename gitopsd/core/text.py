"""Numbers, lists, times and long texts, as messages show them."""

from collections.abc import Iterable
from datetime import UTC, datetime

MESSAGE_LIMIT = 1000


DETAIL_LIMIT = 16_000


def shorten(text: str, limit: int = MESSAGE_LIMIT) -> str:
    """Cuts from the middle: the server names the field first and the cause last, around the value that it quotes."""
    text = " ".join(text.split())
    if len(text) <= limit:
        return text
    half = (limit - 5) // 2
    return f"{text[:half]} ... {text[-half:]}"


def in_full(text: str) -> str:
    """Keeps the line breaks, and cuts only what nobody would read to the end."""
    text, half = text.strip(), (DETAIL_LIMIT - 5) // 2
    return text if len(text) <= DETAIL_LIMIT else f"{text[:half]} ... {text[-half:]}"


_NAMED = 5


def listed(items: Iterable[object]) -> str:
    names = [str(item) for item in items]
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
