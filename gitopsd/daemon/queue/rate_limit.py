"""Keeps an input that never stops changing from having its App built all the time."""

from gitopsd.core.objects.identity import Key

BURST = 5
"""So many runs may follow each other at once."""
PERIOD = 10.0
"""After a burst there is one run in so many seconds. As many seconds without a run earn one back."""


class RateLimit:
    """A token bucket for each App. It has no clock or thread of its own."""

    def __init__(self) -> None:
        self._full_at: dict[Key, float] = {}

    def count(self, app: Key, now: float) -> None:
        """Counts a run. One that came early, together with other work, does not delay the next beyond one period."""
        self._full_at[app] = min(max(self._full_at.get(app, now), now) + PERIOD, now + BURST * PERIOD)

    def delay(self, app: Key, now: float) -> float:
        """Returns the seconds until the App may run again."""
        return max(self._full_at.get(app, now) - now - (BURST - 1) * PERIOD, 0)

    def forget(self, app: Key) -> None:
        self._full_at.pop(app, None)
