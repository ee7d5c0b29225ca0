"""Says how long work may go on. Every request checks its Context first."""

import math
import threading
import time
from dataclasses import dataclass, field, replace

from gitopsd.core.errors import StoppedError
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.duration import format_duration


@dataclass
class Fence:
    """Lets a leader act until a moment on the monotonic clock. Each renewal of its Lease moves that moment on."""

    until: float = math.inf
    lapses: int = 0
    """Counts the times that the fence closed and opened again. Meanwhile, another shard may have taken an App."""

    def move_to(self, until: float) -> None:
        if not self.is_open:
            self.lapses += 1
        self.until = until

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self.until


@dataclass(frozen=True)
class Context:
    """Like Go's context.Context. Work stops at shutdown, at the deadline, or when the fence closes."""

    cancelled: threading.Event = field(default_factory=threading.Event)
    deadline: float = math.inf
    timeout: float = math.inf
    """The seconds that the deadline was set from, which the error quotes."""
    fence: Fence = field(default_factory=Fence)
    lapses: int | None = None
    """The fence's count when the work began. Work stops if it has changed, even though the fence is open again."""
    is_urgent: bool = False
    """Its requests go before all others. It is for the renewal of the Lease."""

    def with_timeout(self, seconds: float) -> "Context":
        """Returns a Context that is cancelled together with this one. Its deadline replaces ours, and may be later."""
        lapses = self.fence.lapses if self.lapses is None else self.lapses
        return replace(self, deadline=time.monotonic() + seconds, timeout=seconds, lapses=lapses)

    def remaining(self) -> float:
        """Returns the seconds that are left, or raises StoppedError if the work must stop."""
        if self.cancelled.is_set():
            raise StoppedError("gitopsd is shutting down")
        if not self.fence.is_open or self.lapses not in (None, self.fence.lapses):
            raise StoppedError("the Lease could not be renewed, so this daemon does nothing", reason=Reason.LEASE_LOST)
        left = self.deadline - time.monotonic()
        if left <= 0:
            message = f"did not finish within the timeout of {format_duration(self.timeout)}"
            raise StoppedError(message, reason=Reason.TIMEOUT)
        return left

    def pause(self, seconds: float) -> None:
        """Sleeps, but wakes at the deadline or on cancellation."""
        self.cancelled.wait(min(seconds, self.remaining()))
