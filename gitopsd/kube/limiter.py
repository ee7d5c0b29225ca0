"""Decides when each request to one cluster may be sent."""

import threading
import time
from dataclasses import dataclass, field
from enum import Enum, auto

from gitopsd.kube.adaptive_limit import AdaptiveLimit
from gitopsd.kube.context import Context

_STALLED_AFTER = 1.0
_URGENT_IS_LATE_AFTER = 0.5
_WAY_KEPT_CLEAR_FOR = 1.0
"""It is longer than the pause before the Lease's next attempt."""
_LOOK_AGAIN_AFTER = 0.1


class Outcome(Enum):
    SERVED = auto()
    REFUSED = auto()
    """The server has no seat for the request."""
    FAILED = auto()
    """There was no reply, or the server broke down. Neither says how busy it is."""


@dataclass(eq=False, slots=True)
class Identity:
    """One user's limit, and its requests in flight."""

    limit: AdaptiveLimit
    seats: list["Seat"] = field(default_factory=list)
    waiting: int = 0


@dataclass(eq=False, slots=True)
class Seat:
    """One attempt at a request. Those with the same Context, such as a reconcile's, are one caller's."""

    identity: Identity
    ctx: Context
    sent_at: float = 0


class Limiter:
    """Keeps each identity within its AdaptiveLimit, and all of them together within `most`.

    A free seat goes to the caller who has the fewest. A caller who has none does not wait for the stalled requests of
    others. An urgent request never waits, and while it is late or refused, no other is sent: the identities may well
    share one priority level.
    """

    def __init__(self, usual: int = 16, most: int = 16) -> None:
        self._usual, self._most = usual, most
        self._lock = threading.Lock()
        self._in_flight = 0
        self._seats_of: dict[int, int] = {}
        """The number of each caller's seats, by the id of its Context."""
        self._waiting: dict[Seat, threading.Event] = {}
        self._urgent: list[Seat] = []
        self._kept_clear_until = 0.0

    def for_another_cluster(self) -> "Limiter":
        return Limiter(self._usual, self._most)

    def new_identity(self) -> Identity:
        return Identity(AdaptiveLimit(self._usual, self._most))

    def acquire(self, identity: Identity, ctx: Context) -> Seat:
        """Waits for the request's turn. Raises StoppedError if the Context ends first."""
        seat = Seat(identity, ctx)
        with self._lock:
            now = time.monotonic()
            if ctx.is_urgent:
                seat.sent_at = now
                self._urgent.append(seat)
                return seat
            identity.limit.note_demand(len(identity.seats) + identity.waiting + 1)
            if self._is_open(now) and self._has_room_for(seat, now):
                self._admit(seat, now)
                return seat
            admitted = self._waiting[seat] = threading.Event()
            identity.waiting += 1
        try:
            # Time alone can make room, and nothing wakes us when the Context ends.
            while not admitted.wait(_LOOK_AGAIN_AFTER):
                ctx.remaining()
                with self._lock:
                    self._admit_waiting(time.monotonic())
        except BaseException:
            self.release(seat, Outcome.FAILED)
            raise
        return seat

    def release(self, seat: Seat, outcome: Outcome) -> None:
        with self._lock:
            now = time.monotonic()
            if seat.ctx.is_urgent:
                self._end_urgent(seat, outcome, now)
            elif self._waiting.pop(seat, None):
                seat.identity.waiting -= 1
            else:
                self._vacate(seat, outcome, now)
            self._admit_waiting(now)

    def _end_urgent(self, seat: Seat, outcome: Outcome, now: float) -> None:
        self._urgent.remove(seat)
        if outcome is Outcome.REFUSED:
            seat.identity.limit.note_overload(seat.sent_at, now, len(seat.identity.seats) + 1)
        if outcome is Outcome.SERVED:
            self._kept_clear_until = 0
        elif outcome is Outcome.REFUSED or now > seat.sent_at + _URGENT_IS_LATE_AFTER:
            self._kept_clear_until = now + _WAY_KEPT_CLEAR_FOR

    def _is_open(self, now: float) -> bool:
        if self._urgent and now > self._urgent[0].sent_at + _URGENT_IS_LATE_AFTER:
            return False
        return self._in_flight < self._most and now >= self._kept_clear_until

    def _has_room_for(self, seat: Seat, now: float) -> bool:
        seats, limit = seat.identity.seats, seat.identity.limit.value
        if len(seats) < limit:
            return True
        # The seats are in the order of sending, so fewer than `limit` are younger than this one.
        return id(seat.ctx) not in self._seats_of and now > seats[-limit].sent_at + _STALLED_AFTER

    def _admit_waiting(self, now: float) -> None:
        while self._waiting and self._is_open(now):
            ready = [seat for seat in self._waiting if self._has_room_for(seat, now)]
            if not ready:
                return
            seat = min(ready, key=lambda one: self._seats_of.get(id(one.ctx), 0))
            seat.identity.waiting -= 1
            self._admit(seat, now)
            self._waiting.pop(seat).set()

    def _admit(self, seat: Seat, now: float) -> None:
        seat.sent_at = now
        seat.identity.seats.append(seat)
        self._seats_of[id(seat.ctx)] = self._seats_of.get(id(seat.ctx), 0) + 1
        self._in_flight += 1

    def _vacate(self, seat: Seat, outcome: Outcome, now: float) -> None:
        identity = seat.identity
        if outcome is Outcome.REFUSED:
            identity.limit.note_overload(seat.sent_at, now, len(identity.seats))
        elif outcome is Outcome.SERVED:
            identity.limit.note_reply(seat.sent_at, now)
        identity.seats.remove(seat)
        if left := self._seats_of.pop(id(seat.ctx)) - 1:
            self._seats_of[id(seat.ctx)] = left
        self._in_flight -= 1
