"""Text from Git or the cluster, made safe for a receiver that interprets it."""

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
