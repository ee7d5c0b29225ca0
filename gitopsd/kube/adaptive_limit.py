"""Works out from the replies how many requests of one identity an API server should be sent at once.

Priority and fairness gives an identity some seats, and does not say how many. Further requests are refused with 429, or
wait in a queue. As in TCP's congestion control, the limit halves at either sign, and grows while there is none.
"""

import math

_QUEUED_AFTER = 1.0
"""If even the fastest reply of a round is this many seconds later than the round trip, requests wait in a queue."""
_FEWEST_WHEN_QUEUED = 2
_LONGEST_DISTANCE = 0.5
"""A longer round trip is the server's doing, and not the network's."""
_MOST_AT_FIRST = 16
"""A larger burst could fill the server's queue for longer than a Lease lasts, before any reply has warned us."""
# The server doubles its Retry-After when it refuses three requests a second, so a lowered limit is raised slowly.
_HELD_FOR = 2.0
_RAISED_EVERY = 1.0


class AdaptiveLimit:
    """Rises to `usual`, and goes on to `most` only where requests spend their time on the network.

    A round is as many replies as the limit. The caller provides the clock and the lock.
    """

    def __init__(self, usual: int, most: int) -> None:
        self.value = min(usual, _MOST_AT_FIRST)
        self._usual, self._most = usual, most
        self._round_trip = math.inf
        """The seconds that the fastest reply took."""
        self._round: list[float] = []
        self._was_reached = False
        self._lowered_at = self._may_rise_at = -math.inf

    def note_demand(self, requests: int) -> None:
        """A limit that is not reached does not grow, since nothing shows that the server could take more."""
        if requests >= self.value:
            self._was_reached = True

    def note_overload(self, sent_at: float, now: float, in_flight: int) -> None:
        """Requests that were sent before the limit last fell say nothing about the new one."""
        if sent_at >= self._lowered_at:
            self._lower(max(min(self.value, in_flight) // 2, 1), now)

    def note_reply(self, sent_at: float, now: float) -> None:
        if sent_at < self._lowered_at:
            return
        self._round_trip = min(self._round_trip, now - sent_at)
        self._round.append(now - sent_at)
        if len(self._round) >= self.value:
            self._end_round(now)

    def _end_round(self, now: float) -> None:
        fastest, mean = min(self._round), sum(self._round) / len(self._round)
        may_rise = self._was_reached and now >= self._may_rise_at and mean < self._round_trip + _QUEUED_AFTER
        self._round, self._was_reached = [], False
        if fastest > self._round_trip + _QUEUED_AFTER:
            if self.value > _FEWEST_WHEN_QUEUED:
                self._lower(max(self.value // 2, _FEWEST_WHEN_QUEUED), now)
            else:
                self._round_trip = fastest  # So few requests make no queue. The server is slow for another reason.
        elif may_rise and self.value < self._usual:
            self.value = min(self.value + max(self.value // 2, 1), self._usual)
            self._may_rise_at = now + _RAISED_EVERY
        elif may_rise and mean < 2 * self._round_trip and self._round_trip < _LONGEST_DISTANCE:
            self.value = min(2 * self.value, self._most)

    def _lower(self, value: int, now: float) -> None:
        self.value, self._lowered_at, self._may_rise_at = value, now, now + _HELD_FOR
        self._round, self._was_reached = [], False
