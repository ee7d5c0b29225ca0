"""Text from Git or the cluster, made safe for a receiver that interprets it."""

import re
import unicodedata

from gitopsd.core.text import shorten

# Every service escapes differently, and Apprise undoes some escapes. A sign's full-width form means nothing
# to any of them.
_FULL_WIDTH = {ord(sign): ord(sign) + 0xFEE0 for sign in "@<>[]*_~`|\\&#$"}
_INVISIBLE = ("Cc", "Cf", "Cs")


def plain(text: str, limit: int) -> str:
    return shorten("".join(" " if unicodedata.category(char) in _INVISIBLE else char for char in text), limit)


def inert(text: str, limit: int) -> str:
    """Returns one line that mentions nobody and has no markup."""
    return plain(text, limit).translate(_FULL_WIDTH).replace("://", "\N{FULLWIDTH COLON}//")


def inert_lines(text: str, limit: int) -> str:
    """Is like `inert`, but keeps the line breaks, and counts the lines that it has no room for."""
    lines = text.splitlines()
    kept: list[str] = []
    room = limit
    for line in lines:
        shown = inert(line, limit)
        if kept and len(shown) > room:
            return "\n".join([*kept, f"and {len(lines) - len(kept)} more"])
        kept.append(shown)
        room -= len(shown) + 1
    return "\n".join(kept)


def in_words(reason: str) -> str:
    """Turns `InvalidCELExpression` into `invalid cel expression`."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", reason)).lower()
