"""Why a Source is to be fetched, or an App reconciled. Items for one key are merged while they wait."""

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import NamedTuple, Self

from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.app import App
from gitopsd.daemon.queue.workqueue import Priority


class Cause(Flag):
    DRIFT = auto()
    """A watched object changed, perhaps by our own write."""
    WAKE = auto()
    """A pause ended, or something changed that no inventory records."""
    HEALTH = auto()
    """The health that the last reconcile went by has changed. It is found by the predicates, and never queued."""
    DEPENDENCY = auto()
    """An App that it depends on has been through the queue."""
    COMMIT = auto()
    """Its Source has a new revision."""
    INPUT = auto()
    """Something that a build consulted has changed, and the daemon has seen it."""
    FETCHED = auto()
    """A remote that it waits for has answered, failed, or turned out to be slow; or there is memory for a build."""
    ASKED = auto()
    """A trigger, an approval, or a new spec."""
    BY_NAME = auto()
    """A trigger that names the App, which also syncs a manual App."""
    RETRY = auto()
    INTERVAL = auto()


ONLY_LIVE = Cause.DRIFT | Cause.WAKE | Cause.HEALTH | Cause.DEPENDENCY
"""None of these changes what is built."""
ASKS_NO_REMOTE = ONLY_LIVE | Cause.INPUT | Cause.FETCHED
"""For these, what each remote last answered is new enough."""


class Countdown:
    """Ends its future once it has been told of so many reconciles, which must be at least one."""

    def __init__(self, count: int, *, is_by_name: bool = False) -> None:
        self.future: Future[None] = Future()
        self.is_by_name = is_by_name
        """It stands for the caller of a trigger by name."""
        self._left, self._lock = count, threading.Lock()

    def expect(self, more: int) -> None:
        """Raises the count. Call it only while something is still outstanding."""
        with self._lock:
            self._left += more

    def count(self) -> None:
        with self._lock:
            self._left -= 1
            if not self._left:
                with contextlib.suppress(InvalidStateError):
                    self.future.set_result(None)

    def refuse(self, error: Exception) -> None:
        with contextlib.suppress(InvalidStateError):
            self.future.set_exception(error)


class BoundSync(NamedTuple):
    """A trigger by name that counts only while the App's plan has this id."""

    plan_id: str
    waiter: Countdown


@dataclass(slots=True)
class Triggered:
    """The spec and the commit that a trigger by name is for. It lets a manual App apply no others."""

    app: App
    artifact: Artifact
    at: float = field(default_factory=time.monotonic)
    is_overtaken: bool = False
    """They changed before they were applied, so the trigger no longer counts."""


@dataclass(slots=True)
class AppItem:
    causes: Cause
    objects: set[ObjectId] = field(default_factory=set)
    """The live objects that have changed."""
    waiters: list[Countdown] = field(default_factory=list)
    bound: list[BoundSync] = field(default_factory=list)
    asked_at: float = field(default_factory=time.monotonic)
    triggered: Triggered | None = None

    @property
    def is_overtaken(self) -> bool:
        return self.triggered is not None and self.triggered.is_overtaken

    @property
    def priority(self) -> Priority:
        if self.causes & (Cause.DRIFT | Cause.WAKE):
            return Priority.DRIFT
        if self.bound or self.causes & (Cause.BY_NAME | Cause.DEPENDENCY):
            return Priority.NAMED
        return (
            Priority.COMMIT
            if self.causes & (Cause.COMMIT | Cause.INPUT | Cause.FETCHED | Cause.ASKED)
            else Priority.BACKGROUND
        )

    @property
    def is_about_live(self) -> bool:
        """Whether live objects may need a repair, which must not wait for a remote."""
        return bool(self.causes & (Cause.DRIFT | Cause.WAKE | Cause.HEALTH))

    def merge(self, later: Self) -> None:
        self.causes |= later.causes
        self.objects |= later.objects
        self.bound += later.bound
        self.asked_at = max(self.asked_at, later.asked_at)
        if later.triggered is not None and (self.triggered is None or self.triggered.at <= later.triggered.at):
            self.triggered = later.triggered
        if later.waiters:
            self.waiters = [waiter for waiter in (*self.waiters, *later.waiters) if not waiter.future.cancelled()]


class Sweep(NamedTuple):
    """A trigger for every App of a Source. Its `waiter` counts the Source once, and then each of those Apps."""

    waiter: Countdown
    asked_at: float


@dataclass(slots=True)
class SourceItem:
    priority: Priority = Priority.COMMIT
    fetch: bool = True
    """It is false where someone else has fetched, and only the Apps remain to be told."""
    inputs_after: float = field(default_factory=time.monotonic)
    """The inputs of a composed Source are fetched too, unless they were asked after this time."""
    then: dict[Key, AppItem] = field(default_factory=dict)
    """Put on the Apps' queue after the fetch."""
    sweeps: list[Sweep] = field(default_factory=list)
    afterwards: list[Callable[[], None]] = field(default_factory=list)
    """Called once the AppSets that read the Source have been expanded."""

    def merge(self, later: Self) -> None:
        self.priority = min(self.priority, later.priority)
        self.fetch |= later.fetch
        self.inputs_after = max(self.inputs_after, later.inputs_after)
        self.sweeps += later.sweeps
        self.afterwards += later.afterwards
        for app, item in later.then.items():
            if self.then.setdefault(app, item) is not item:
                self.then[app].merge(item)
