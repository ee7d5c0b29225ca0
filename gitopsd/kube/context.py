"""How long work may go on. Every request checks its permit first."""

import math
import threading
import time
from dataclasses import dataclass, field, replace

from gitopsd.core.errors import StoppedError
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.duration import format_duration


@dataclass
class Fence:
    """Until when a leader may act. Each renewal of its Lease moves it on."""

    until: float = math.inf
    lapses: int = 0
    """How often it has opened again. While it was closed, another shard may have taken an App."""

    def move_to(self, until: float) -> None:
        self.lapses += not self.is_open
        self.until = until

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self.until


@dataclass(frozen=True)
class Context:
    cancelled: threading.Event = field(default_factory=threading.Event)
    deadline: float = math.inf
    allowance: float = math.inf
    fence: Fence = field(default_factory=Fence)
    lapses: int | None = None
    """The fence's when the work began. Work does not go on after a lapse."""

    def with_timeout(self, seconds: float) -> "Context":
        """A permit with a new deadline, revoked together with this one."""
        lapses = self.fence.lapses if self.lapses is None else self.lapses
        return replace(self, deadline=time.monotonic() + seconds, allowance=seconds, lapses=lapses)

    def remaining(self) -> float:
        """Raises StoppedError if nothing remains."""
        if self.cancelled.is_set():
            raise StoppedError("gitopsd is shutting down")
        if not self.fence.is_open or self.lapses not in (None, self.fence.lapses):
            raise StoppedError("the Lease could not be renewed, so this daemon does nothing", reason=Reason.LEASE_LOST)
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise StoppedError(
                f"did not finish within the timeout of {format_duration(self.allowance)}", reason=Reason.TIMEOUT
            )
        return left

    def pause(self, seconds: float) -> None:
        self.cancelled.wait(min(seconds, self.remaining()))
