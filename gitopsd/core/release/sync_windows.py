"""When new revisions are held back."""

import math
from collections.abc import Sequence

from gitopsd.core.spec.app import Window
from gitopsd.core.syntax.cron import times_after
from gitopsd.core.text import timestamp

_MOST_STEPS = 200


def frozen_until(windows: Sequence[Window], now: float) -> float | None:
    """None if nothing is held now. Infinity if windows follow each other for as far as was looked."""
    moment = now
    for _ in range(_MOST_STEPS):
        if (later := _next_chance(windows, moment)) is None:
            return None if moment == now else moment
        if (moment := later) == math.inf:
            break
    return math.inf


def _next_chance(windows: Sequence[Window], moment: float) -> float | None:
    """An open `deny` wins. If there are `allow` windows, one of them must be open."""
    openings = [(window, _opening(window, moment)) for window in windows]
    ends = [start + window.duration for window, start in openings if window.kind == "deny" and start <= moment]
    allowed = [start for window, start in openings if window.kind == "allow"]
    if allowed and min(allowed) > moment:
        ends.append(min(allowed))
    return max(ends, default=None)


def _opening(window: Window, moment: float) -> float:
    """When the first of the window's stretches that has not ended yet begins."""
    return next(times_after(window.schedule, window.time_zone, moment - window.duration), math.inf)


def freeze_message(end: float) -> str:
    return f"new revisions are frozen{until(end)}"


def until(moment: float) -> str:
    return "" if moment == math.inf else f" until {timestamp(moment)}"
