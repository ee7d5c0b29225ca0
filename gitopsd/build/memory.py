"""Admits builds by memory, so that all of them together stay within a budget, and none takes more than its cap.

Nobody knows beforehand what a build will need. It starts with a small `Reservation`, which grows with what the build
reads and with what its programs use. If there is no room to grow, the build is dropped, and starts over once there is
room for a larger one. A build that waits therefore holds nothing, and builds cannot deadlock.
"""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from gitopsd.build import container
from gitopsd.core.errors import BuildError
from gitopsd.core.limits import MIB, format_size
from gitopsd.core.reason import Reason

T = TypeVar("T")

_BUDGET_WITHOUT_A_LIMIT = 512 * MIB
_FIRST_RESERVATION = MIB
_SHORT_WAIT = 1.0
"""For so many seconds a small build waits before it is deferred. Any waiting build checks its deadline that often."""
_KEPT_FOR = 60.0
"""For so many seconds memory is kept for a deferred build, which may find no free worker."""


class OverCapError(BuildError):
    """A build needs more memory than one may have. With the same inputs it would fail again."""

    reason = Reason.LIMIT_EXCEEDED


class Deferred(Exception):
    """A build has to wait for memory, and keeps its place in line. See `BuildMemory.deferring`."""


class _Outgrown(Exception):
    """Ends one attempt at a build. It is no BuildError, so that no recipe takes it for a failure of its own."""

    def __init__(self, needed: int, user: str) -> None:
        self.needed, self.user = needed, user


@dataclass
class Reservation:
    """The memory of one running build, in bytes. `user` names what takes it, for the error at the cap."""

    cap: int
    size: int
    grow: Callable[[int], bool]
    """Asks for a new size, and tells whether there was room."""
    held: int = 0
    """What the build holds in our own process."""

    @classmethod
    def unshared(cls) -> "Reservation":
        """Returns one that belongs to no budget, for work that runs no program."""
        return cls(container.UNLIMITED, container.UNLIMITED, lambda _: True)

    def hold(self, more: int, user: str) -> None:
        """Counts memory that our own process takes until the build ends."""
        self.held += more
        self.use(0, user)

    def use(self, amount: int, user: str) -> None:
        """Makes room for what a program uses now, beside what is held."""
        needed = self.held + amount
        if needed <= self.size:
            return
        if needed > self.cap or not self.grow(needed):
            raise _Outgrown(needed, user)
        self.size = needed

    def expect(self, amount: int) -> None:
        """Makes room for an estimate, so that little work is lost if the build has to wait. It never fails a build."""
        needed = min(self.held + amount, self.cap)
        if needed > self.size:
            if not self.grow(needed):
                raise _Outgrown(needed, "")
            self.size = needed


@dataclass(eq=False)
class _Ticket:
    """A build's place in line, and then its share of the budget."""

    size: int
    admitted: threading.Event = field(default_factory=threading.Event)
    wakes: dict[Hashable, Callable[[], None]] = field(default_factory=dict)
    """Are called when it is admitted. There is one for each App whose work was deferred for this build."""
    expiry: threading.Timer | None = None
    """For a deferred build, it is started at the admission."""


@dataclass
class _Deferral:
    app: Hashable
    wake: Callable[[], None]
    has_built: bool = False
    """The App's own build has ended."""


_deferral: ContextVar[_Deferral | None] = ContextVar("deferral", default=None)


class BuildMemory:
    """The budget of all builds of a process.

    A build is small up to an eighth of the budget. Small and large builds wait in separate lines, each in order. Large
    ones never take the last quarter, and while one waits, small ones take only that quarter. So neither kind can keep
    the other out.
    """

    def __init__(self, budget: int, cap: int | None = None) -> None:
        """A `cap` above the large builds' share lets one of them go past the budget, as the only large one."""
        self._budget, self._largest_small, self._small_share = budget, budget // 8, budget // 4
        self._large_share = budget - self._small_share
        self.cap = cap or self._large_share
        self._running: set[_Ticket] = set()
        self._small_line: list[_Ticket] = []
        self._large_line: list[_Ticket] = []
        self._deferred: dict[Hashable, _Ticket] = {}
        self._lock = threading.Lock()

    @classmethod
    def of_this_process(cls, budget: int | None) -> "BuildMemory":
        """Takes the operator's budget, or else half of the container's limit."""
        if budget is not None:
            return cls(budget)
        machine = container.machine_memory()
        if (limit := container.memory_limit()) < machine:
            return cls(limit // 2)
        return cls(min(_BUDGET_WITHOUT_A_LIMIT, machine // 2), cap=machine // 2)

    def run(self, app: Hashable, build: Callable[[Reservation], T], seconds_left: Callable[[], float]) -> T:
        """Calls `build` once there is room for it, and again if it has to start over. Raises OverCapError.

        `seconds_left` raises when the caller is to stop waiting.
        """
        deferral = _deferral.get()
        if deferral is not None and deferral.app == app and deferral.has_built:
            deferral = None
        # Whoever builds the App takes its place in line, or would wait for the memory that is kept for this very build.
        ticket = self._resume(app) or self._join(_FIRST_RESERVATION, waits=deferral is None)
        while True:
            if deferral is not None:
                self._admit_or_defer(app, ticket, deferral)
            try:
                while not ticket.admitted.is_set():
                    ticket.admitted.wait(min(seconds_left(), _SHORT_WAIT))
                built = build(Reservation(self.cap, ticket.size, partial(self._grow, ticket)))
                if deferral is not None and deferral.app == app:
                    deferral.has_built = True
                return built
            except _Outgrown as outgrown:
                needed, user = outgrown.needed, outgrown.user
            finally:
                self._leave(ticket)
            if needed > self.cap:
                raise OverCapError(
                    f"{user} needs more memory than the limit of {format_size(self.cap)} for one build; "
                    "split the App, or raise --build-memory"
                )
            # What was measured is still growing. An estimate is for the whole build.
            size = min(2 * needed if user else max(needed, 2 * ticket.size), self.cap)
            size = size if needed > self._largest_small else min(size, self._largest_small)
            ticket = self._join(size, waits=deferral is None)

    @contextlib.contextmanager
    def deferring(self, app: Hashable, wake: Callable[[], None]) -> Iterator[None]:
        """Inside this, a build raises Deferred where it would wait, so that the App's worker is free.

        `wake` is called at the build's turn, on any thread. The caller then does the same work again. A second build of
        the App itself waits in place, since work that needs two might otherwise never end.
        """
        with self._lock:
            kept = [ticket for ticket in self._running if app in ticket.wakes]
        token = _deferral.set(_Deferral(app, wake))
        try:
            yield
        finally:
            _deferral.reset(token)
            for ticket in kept:
                ticket.wakes.pop(app, None)
                if not ticket.wakes:
                    self._give_up(ticket)

    def _join(self, size: int, *, waits: bool) -> _Ticket:
        """A build that `waits` in place holds a thread, which the deferred ones may need. It goes before them."""
        ticket, line = _Ticket(size), self._line_of(size)
        with self._changing():
            deferred = (place for place, other in enumerate(line) if waits and other.wakes)
            line.insert(next(deferred, len(line)), ticket)
        return ticket

    def _leave(self, ticket: _Ticket) -> None:
        with self._changing():
            self._remove(ticket)

    def _grow(self, ticket: _Ticket, size: int) -> bool:
        with self._lock:
            jumps_the_line = self._large_line and ticket.size <= self._largest_small < size
            if jumps_the_line or not self._fits(ticket, size):
                return False
            ticket.size = size
            return True

    def _admit_or_defer(self, app: Hashable, ticket: _Ticket, deferral: _Deferral) -> None:
        if ticket.size <= self._largest_small and not ticket.wakes:
            ticket.admitted.wait(_SHORT_WAIT)
        with self._lock:
            if not ticket.admitted.is_set():
                self._deferred[app] = ticket
                ticket.wakes[deferral.app] = deferral.wake
                ticket.expiry = threading.Timer(_KEPT_FOR, self._give_up, (ticket,))
                ticket.expiry.name, ticket.expiry.daemon = "build-memory", True
                raise Deferred

    def _resume(self, app: Hashable) -> _Ticket | None:
        with self._lock:
            return self._deferred.pop(app, None)

    def _give_up(self, ticket: _Ticket) -> None:
        """Passes on the memory that was kept for a deferred build, unless the build has taken it."""
        with self._changing():
            for app in [app for app, other in self._deferred.items() if other is ticket]:
                self._remove(self._deferred.pop(app))

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """Holds the lock, and afterwards admits the builds that there is room for."""
        wakes: list[Callable[[], None]] = []
        with self._lock:
            yield
            for line in (self._large_line, self._small_line):
                while line and self._fits(line[0], line[0].size):
                    ticket = line.pop(0)
                    self._running.add(ticket)
                    ticket.admitted.set()
                    wakes += ticket.wakes.values()
                    if ticket.expiry is not None:
                        ticket.expiry.start()
        for wake in wakes:
            wake()

    def _fits(self, ticket: _Ticket, size: int) -> bool:
        others = [other.size for other in self._running if other is not ticket]
        small = sum(other for other in others if other <= self._largest_small)
        large = sum(others) - small
        if size <= self._largest_small:
            room = self._small_share if self._large_line else self._budget - min(large, self._large_share)
            return small + size <= room
        if large and large + size > self._large_share:
            return False
        return small + min(large + size, self._large_share) <= self._budget

    def _line_of(self, size: int) -> list[_Ticket]:
        return self._small_line if size <= self._largest_small else self._large_line

    def _remove(self, ticket: _Ticket) -> None:
        if ticket.expiry is not None:
            ticket.expiry.cancel()
        if ticket.admitted.is_set():
            self._running.remove(ticket)
        else:
            self._line_of(ticket.size).remove(ticket)
