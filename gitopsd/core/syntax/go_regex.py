"""Regular expressions as Go reads them. RE2 never backtracks, so a tenant's pattern cannot be slow."""

from functools import lru_cache
from typing import Any


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    """Returns an object with the methods of `re.Pattern`. Raises ValueError."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except (re2.error, UnicodeError):
        raise ValueError(f"{pattern!r} is not a valid regular expression in RE2's syntax") from None


def check_pattern(pattern: str) -> str:
    compiled(pattern)
    return pattern
