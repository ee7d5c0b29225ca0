"""Reference counts for what Apps share: clusters, watches, remote files and Git mirrors.

The owner of such a thing calls `Holds.take` each time before it reads or opens it. The hold goes to the innermost
`Holds.taking` block of the calling code, which the Pool's helpers inherit. What an App needs between reconciles is
copied from there to a named holder. A thing that nobody holds is closed after `LINGER`.
"""

import contextlib
import contextvars
import threading
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

import structlog

from gitopsd.core.objects.identity import Key

log = structlog.get_logger()

K = TypeVar("K", bound=Hashable)
_Thing = tuple[Callable[[Any], None], Hashable]
"""The function that closes something, and the argument to call it with."""

LINGER = 60.0
"""In a rename or a move, one App gives a kind up a moment before another needs it. That must not cost a new list."""


class Purpose(Enum):
    """With an App's key, this names one of its holders."""

    BUILD = auto()
    """The inputs of the last successful build of Git's newest revision. Only the next such build replaces them."""
    RECONCILE = auto()
    """What else the last reconcile found to be needed: the cluster, the objects' watches, and other builds' inputs."""
    RUNNING = auto()
    """The same, while the running reconcile collects it."""


@dataclass(eq=False)
class Block:
    """The holder of one `taking` block."""

    app: Key | None
    """The App that is being reconciled. None in a plan or an inspection, which must not change what any App keeps."""
    borrowed: set[_Thing] = field(default_factory=set)
    """What it took and the App holds anyway. These are not counted, so a quiet reconcile never waits for the lock."""


_block: contextvars.ContextVar[Block | None] = contextvars.ContextVar("block", default=None)


class Holds:
    def __init__(self, *, closes_unheld: bool) -> None:
        """A one-shot command keeps everything until it ends, and so counts nothing."""
        self._is_counting = closes_unheld
        self._held: defaultdict[Hashable, set[_Thing]] = defaultdict(set)
        self._counts: Counter[_Thing] = Counter()
        self._shared: dict[_Thing, _Thing] = {}
        """The first of all equal things. Each `take` makes a new one, and the holders keep only this."""
        self._close_at: OrderedDict[_Thing, float] = OrderedDict()
        """The things that nobody holds, the longest unheld first."""
        self._closing: _Thing | None = None
        self._has_thread = False
        self._changed = threading.Condition()

    def take(self, close: Callable[[K], None], key: K) -> None:
        """When this returns, the thing is either gone already, or stays open until it is given up.

        Outside any block it is given up at once, and so stays for `LINGER`.
        """
        block, thing = _block.get(), (close, key)
        if not self._is_counting or thing in self._held.get(block, ()):
            return
        if block is not None and thing in self._held.get((block.app, Purpose.RECONCILE), ()):
            block.borrowed.add(thing)
            return
        with self._changed:
            self._changed.wait_for(lambda: self._closing != thing)
            self._add(block, [thing])
            if block is None:
                self.release(None)

    @contextlib.contextmanager
    def taking(self, app: Key | None = None) -> Iterator[Block]:
        """Holds whatever is taken inside the block, until the block ends. An inner block inherits `app`."""
        outer = _block.get()
        block = Block(outer.app if outer else app)
        token = _block.set(block)
        try:
            yield block
        finally:
            _block.reset(token)
            self.release(block)

    def extend(self, holder: Hashable, other: Hashable) -> None:
        """Makes `holder` also hold what `other` does."""
        if things := self._things_of(other):
            with self._changed:
                self._add(holder, things)

    def replace(self, holder: Hashable, other: Hashable) -> None:
        """Makes `holder` hold exactly what `other` does."""
        if self._things_of(holder) != self._things_of(other):
            with self._changed:
                self.release(holder)
                self.extend(holder, other)

    def release(self, holder: Hashable) -> None:
        if holder not in self._held:
            return
        with self._changed:
            for thing in self._held.pop(holder, ()):
                self._counts[thing] -= 1
                if not self._counts[thing]:
                    del self._counts[thing], self._shared[thing]
                    self._close_at[thing] = time.monotonic() + LINGER
            if self._close_at and self._is_counting and not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._close_unheld, name="holds", daemon=True).start()

    def close(self) -> None:
        """Stops counting. The owners close their things themselves."""
        with self._changed:
            self._is_counting = False
            self._held.clear()
            self._counts.clear()
            self._shared.clear()
            self._close_at.clear()
            self._changed.notify_all()

    def _things_of(self, holder: Hashable) -> set[_Thing]:
        things = self._held.get(holder, set()).copy()
        return things | holder.borrowed if isinstance(holder, Block) else things

    def _add(self, holder: Hashable, things: Iterable[_Thing]) -> None:
        for thing in things:
            if thing not in self._held[holder]:
                self._held[holder].add(self._shared.setdefault(thing, thing))
                self._counts[thing] += 1
                self._close_at.pop(thing, None)

    def _close_unheld(self) -> None:
        while (thing := self._next_to_close()) is not None:
            close, key = thing
            try:
                close(key)  # Without the lock, since ending a process can take a while.
            except Exception:
                log.exception("unexpected error", worker="holds")

    def _next_to_close(self) -> _Thing | None:
        """Waits until a thing is due. Returns None, which ends the thread, when every thing is held."""
        with self._changed:
            self._closing = None
            self._changed.notify_all()
            while self._close_at:
                left = next(iter(self._close_at.values())) - time.monotonic()
                if left <= 0:
                    self._closing, _ = self._close_at.popitem(last=False)
                    return self._closing
                self._changed.wait(left)
            self._has_thread = False
            return None
