"""Keeps reconciles from waiting on remotes, and remembers what each remote last answered.

Inside `Fetches.deferring`, code that needs a remote hands the fetch to the daemon's Source workers and gets a
FetchPending. The App is queued again when the attempt has ended, and then finds the answer or the error here.
Anywhere else, as in a one-shot command, the fetch runs on the caller's thread.
"""

import contextlib
import contextvars
import re
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import structlog

from gitopsd.core.errors import GitopsdError, SourceError
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.git_url import origin_of_url
from gitopsd.kube.context import Context
from gitopsd.runtime.holds import Holds
from gitopsd.runtime.listeners import Signal

log = structlog.get_logger()

T = TypeVar("T")

SLOW_AFTER = 2.0
"""A fetch that has not ended after so many seconds may hang, and those who wait for it do what they can without it."""
_ASK_AGAIN_AFTER = 5.0

_Waiter = Key | threading.Event
_waiter: contextvars.ContextVar[_Waiter | None] = contextvars.ContextVar("waiter", default=None)


class FetchPending(Exception):
    """A remote has yet to answer. It is no GitopsdError, so that nothing takes it for a failure."""

    def __init__(self, what: str, *, is_slow: bool) -> None:
        self.message, self.is_slow = f"waiting for {what}", is_slow
        super().__init__(self.message)


class Server(NamedTuple):
    """Fetches with the same Server share a limit. Each namespace has its own, so that a tenant holds up no other."""

    namespace: str
    origin: str

    @classmethod
    def at(cls, namespace: str, url: str) -> "Server":
        return cls(namespace, origin_of_url(re.sub("^(oci|s3)://", "https://", url)) or "")


class Remote(NamedTuple):
    """Something to fetch."""

    key: Hashable
    """Those who ask with the same key share the fetch."""
    what: str
    """Names it in a status, so it holds no credentials."""
    server: Server
    timeout: float


@dataclass(eq=False)
class Fetch:
    """One attempt, from when it is handed to the Source workers until it has ended."""

    remote: Remote
    work: Callable[[], object]
    waiters: set[_Waiter] = field(default_factory=set)
    is_slow: bool = False

    def __str__(self) -> str:
        return self.remote.what


@dataclass
class _Answer(Generic[T]):
    value: T | None = None
    """What the last attempt that succeeded gave."""
    error: GitopsdError | None = None
    """Of the latest attempt."""
    failed_apps: set[Key] = field(default_factory=set)
    """The Apps that have failed with the error. They go on failing until the remote answers."""
    asked_at: float = -1
    ended_at: float = -1
    asking: threading.Lock = field(default_factory=threading.Lock)
    """Held while the remote is asked, and so never taken by a reconcile of the daemon."""
    reading: threading.Lock = field(default_factory=threading.Lock)

    def is_as_of(self, since: float) -> bool:
        """Whoever has waited for one timeout does not wait for a second."""
        has_timed_out = self.error is not None and self.error.reason is Reason.TIMEOUT
        return (self.ended_at if has_timed_out else self.asked_at) >= since

    def update(self, value: T, asked_at: float) -> None:
        self.value, self.error, self.failed_apps, self.asked_at = value, None, set(), asked_at


class Fetches:
    def __init__(self, holds: Holds, *, has_workers: bool = False) -> None:
        self._holds, self._has_workers = holds, has_workers
        self.requested = Signal[[Fetch]]()
        """Asks for a worker to `run` this."""
        self.news = Signal[[Key]]()
        """An attempt that this App waits for has ended, or has turned out to be slow."""
        self._outstanding: dict[Hashable, Fetch] = {}
        self._answers: dict[Hashable, _Answer[Any]] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def deferring(self, waiter: _Waiter) -> Iterator[None]:
        """Nothing waits for a remote inside this block, which the Pool's helpers inherit."""
        token = _waiter.set(waiter)
        try:
            yield
        finally:
            _waiter.reset(token)

    def waiting_outside(self, work: Callable[[], T], ctx: Context) -> T:
        """Runs work that holds a lock which a reconcile may need. It is begun again after each wait for a remote."""
        if not self._has_workers or _waiter.get() is not None:
            return work()
        while True:
            news = threading.Event()
            try:
                with self.deferring(news):
                    return work()
            except FetchPending:
                while not news.wait(min(ctx.remaining(), 1)):
                    pass

    def request(self, remote: Remote, work: Callable[[], object]) -> FetchPending | None:
        """Has `work` done. Returns None if it is done, or else what to raise if the caller cannot do without it."""
        if (waiter := _waiter.get()) is None:
            work()
            return None
        new = Fetch(remote, work)
        with self._lock:
            fetch = self._outstanding.setdefault(remote.key, new)
            fetch.waiters.add(waiter)
            pending = FetchPending(remote.what, is_slow=fetch.is_slow)
        if fetch is new:
            self.requested(fetch)
        return pending

    def run(self, fetch: Fetch) -> None:
        try:
            with self._holds.taking():
                self._holds.take(self._forget_unless_outstanding, fetch.remote.key)
                fetch.work()
        finally:
            with self._lock:
                del self._outstanding[fetch.remote.key]
            self._tell(fetch.waiters)

    def note_slow(self, fetch: Fetch) -> None:
        """Is to be called if the attempt has not ended after `SLOW_AFTER`."""
        with self._lock:
            fetch.is_slow, waiters = True, set(fetch.waiters)
        self._tell(waiters)

    def is_for_another(self, app: Key | None) -> bool:
        """Whether the caller reconciles one App, and builds this one only to learn its claims."""
        return isinstance(waiter := _waiter.get(), Key) and app not in (None, waiter)

    def answer(
        self,
        remote: Remote,
        ask: Callable[[], T],
        *,
        since: float = 0,
        app: Key | None = None,
        cached: Callable[[], T | None] = lambda: None,
    ) -> T:
        """Returns what `ask` gave at or after `since`, or raises its error. With no `since`, any earlier value serves.

        `cached` is tried first, on the caller's thread, and must not ask a remote. `app` is the App that is built. If
        that is for another's sake, a remote that is slow or fails counts as unchanged, if it has ever answered.
        """
        answer: _Answer[T] = self._answer_at(remote.key)
        with answer.reading:
            began = time.monotonic()
            if (answer.error is not None or answer.asked_at < since) and (value := cached()) is not None:
                answer.update(value, began)
        pending = None
        if not answer.is_as_of(since):
            pending = self.request(remote, partial(_ask, answer, ask, since))
        elif answer.value is None and not since and began - answer.ended_at > _ASK_AGAIN_AFTER:
            self.request(remote, partial(_ask, answer, ask, began))  # Nothing else may ever try it again.
        error, value, is_for_another = answer.error, answer.value, self.is_for_another(app)
        if pending is not None:
            pending.is_slow |= error is not None
            if not (is_for_another and pending.is_slow) or (value is None and error is None):
                raise pending
        if value is None:
            raise error.copy() if error else SourceError(f"{remote.what} has not been fetched yet")
        if error is not None and not is_for_another:
            if since and app is not None and _waiter.get() == app:
                answer.failed_apps.add(app)
            if since or app in answer.failed_apps:
                raise error.copy()
        return value

    def last_value(self, key: Hashable) -> Any:
        """Returns what the remote last gave, however old that is, or None."""
        return self._answer_at(key).value

    def forget(self, key: Hashable) -> None:
        self._answers.pop(key, None)

    def _tell(self, waiters: set[_Waiter]) -> None:
        for waiter in waiters:
            if isinstance(waiter, threading.Event):
                waiter.set()
            else:
                self.news(waiter)

    def _answer_at(self, key: Hashable) -> _Answer[Any]:
        self._holds.take(self._forget_unless_outstanding, key)
        return self._answers.get(key) or self._answers.setdefault(key, _Answer())

    def _forget_unless_outstanding(self, key: Hashable) -> None:
        if key not in self._outstanding:
            self.forget(key)


def _ask(answer: _Answer[T], ask: Callable[[], T], since: float) -> None:
    with answer.asking:
        if answer.is_as_of(since):
            return
        began = time.monotonic()
        try:
            answer.update(ask(), began)
            return
        except GitopsdError as raised:
            error = raised.copy()
        except Exception:
            # Without an answer, whoever waits would ask again at once, for ever.
            log.exception("unexpected error", worker="source")
            error = GitopsdError("a bug; see the log", reason=Reason.INTERNAL_ERROR)
        answer.error, answer.ended_at, answer.asked_at = error, time.monotonic(), began
