"""How long a server asks us to wait, in the ways that HTTP, GitHub and GitLab have for saying so."""

import contextlib
import re
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import NamedTuple

LONGEST_PAUSE = 3660.0
"""GitHub's quotas last an hour. A server that asks for more is tried again after this."""
_FIRST_UNNAMED_PAUSE = 60.0
_SAYS_SO = re.compile(rb"rate limit|abuse detection|requested too many times|^retry later", re.IGNORECASE)


class RateLimit(NamedTuple):
    seconds: float | None
    """None if the server named no time."""

    def pause(self, last_pause: float) -> float:
        """`last_pause` is the one before, or 0 if the last request was not limited.

        Where GitHub names no time, it wants a minute at least, and more after each further refusal.
        """
        if self.seconds is None:
            return min(max(_FIRST_UNNAMED_PAUSE, 2 * last_pause), LONGEST_PAUSE)
        return min(self.seconds, LONGEST_PAUSE)


def rate_limit_in(status: int, headers: Mapping[str, str], body: bytes, now: float) -> RateLimit | None:
    """Reads a refusal, and returns None unless it asks us to wait. The headers are looked up in lower case."""
    if status not in (403, 408, 409, 425, 429) and status < 500:
        return None
    now = _date(headers.get("date", "")) or now  # The times are those of the server's clock.
    waits: list[float] = []
    if (seconds := _number(headers.get("retry-after", ""))) is not None:
        waits.append(seconds)
    elif (until := _date(headers.get("retry-after", ""))) is not None:
        waits.append(until - now)
    is_limited = status in (403, 429) and bool(_SAYS_SO.search(body))
    for prefix in ("x-ratelimit", "ratelimit"):
        # Every reply has these headers, so only a quota that is used up says anything.
        if headers.get(f"{prefix}-remaining") == "0":
            is_limited = True
            if (reset := _number(headers.get(f"{prefix}-reset", ""))) is not None and reset >= now:
                waits.append(reset - now + 1)  # It is given in whole seconds, and we must come after it.
    if waits:
        return RateLimit(max(*waits, 0))
    return RateLimit(None) if is_limited else None


def _number(text: str) -> float | None:
    return float(text) if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text.strip()) else None


def _date(text: str) -> float | None:
    with contextlib.suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(text)
        return (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()
    return None
