"""Lists and watches, after client-go's informers.

An Informer caches one kind of object, and keeps only a projection of each to save memory. An InformerFactory shares
informers, so that a kind is listed once however many Apps use it. An InformerGroup ends many of them together.
"""

import contextlib
import random
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import orjson
import structlog
import urllib3

from gitopsd.core.objects.identity import Json
from gitopsd.core.objects.resource import Resource
from gitopsd.kube.client import Reader
from gitopsd.kube.context import Context
from gitopsd.kube.errors import ApiError, status_from
from gitopsd.kube.locks import KeyedLocks
from gitopsd.kube.transport import ApiRequest, Transport

log = structlog.get_logger()

T = TypeVar("T")
Name = tuple[str, str]
"""An object's namespace and name."""
Scope = tuple[str, str, str, str]
"""The apiVersion, kind, namespace and label selector of an informer. An empty namespace stands for the cluster."""
TakeHold = Callable[[Callable[[Any], None], Any], None]
"""Reports that something is in use. It takes the function that closes the thing, and that function's argument."""

_LONGEST_PAUSE = 10.0
_LONGEST_PAUSE_WHEN_REFUSED = 300.0
_REFUSAL_REMEMBERED = 300.0
_MOST_NARROW_WATCHES = 8


class ListWatch(NamedTuple):
    resource: Resource
    namespace: str = ""
    selector: str = ""

    @property
    def scope(self) -> Scope:
        return self.resource.api_version, self.resource.kind, self.namespace, self.selector

    def widenings(self) -> "list[ListWatch]":
        """Returns itself, then its whole namespace, then the whole cluster."""
        return list(dict.fromkeys([self, ListWatch(self.resource, self.namespace), ListWatch(self.resource)]))


def choose_watch(wanted: ListWatch, in_use: Collection[Scope]) -> ListWatch:
    """Returns the watch that is to serve `wanted`.

    A narrow watch brings fewer of other people's objects, but each costs a thread and a connection. So a kind gets
    only a few with a selector, and a few for a namespace. Beyond that, its users share a wider one.
    """
    candidates = wanted.widenings()
    if found := next((candidate for candidate in candidates if candidate.scope in in_use), None):
        return found
    have_selectors = [bool(scope[3]) for scope in in_use if scope[:2] == wanted.scope[:2]]
    for candidate in candidates[:-1]:
        if have_selectors.count(bool(candidate.selector)) < _MOST_NARROW_WATCHES:
            return candidate
    return candidates[-1]


def version_of(obj: Json) -> int:
    text = obj["metadata"].get("resourceVersion", "")
    return int(text) if text.isdecimal() else 0


def name_of(obj: Json) -> Name:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


class Informer(Generic[T]):
    """`list` fills the cache once, and `follow` keeps it current on a thread of its own.

    `changed` is called with an object's old and new projection when they differ, and `interrupted` when the watch
    breaks. `index` gives each projection a key, by which `has_any` finds it. Nothing is kept of an object whose
    projection is None.
    """

    def __init__(
        self,
        transport: Transport,
        list_watch: ListWatch,
        project: Callable[[Json], T | None],
        changed: Callable[[Name, T | None, T | None], None],
        interrupted: Callable[[ListWatch], None] | None = None,
        index: Callable[[T], Hashable] = lambda _: None,
    ) -> None:
        self.list_watch = list_watch
        self.current = False
        """False while the list may have fallen behind the cluster."""
        self._transport, self._project, self._changed = transport, project, changed
        self._interrupted, self._index = interrupted, index
        self._items: dict[Name, tuple[int, T]] = {}
        """Each object's resourceVersion and projection."""
        self._counts: Counter[Hashable] = Counter()
        self._position, self._position_number = "", 0
        self._lock = threading.Lock()
        self._ctx = Context()
        self._response: urllib3.BaseHTTPResponse | None = None
        self._watch_headers: Mapping[str, str] = {}

    def get(self, name: Name) -> T | None:
        found = self._items.get(name)
        return None if found is None else found[1]

    def projection_of(self, obj: Json) -> T | None:
        """Our own write arrives twice, as a reply and as an event, and is projected once."""
        known = self._items.get(name_of(obj))
        return known[1] if known is not None and known[0] == version_of(obj) > 0 else self._project(obj)

    def items(self) -> list[tuple[Name, T]]:
        with self._lock:
            return [(name, value) for name, (_, value) in self._items.items()]

    def has_any(self, index_key: Hashable) -> bool:
        return index_key in self._counts

    def has_reached(self, version: int) -> bool:
        return self._position_number >= version

    def note_write(self, obj: Json, value: T) -> None:
        """Takes in the reply to our own write, so that nobody acts on the older state while the watch catches up."""
        name, version = name_of(obj), version_of(obj)
        with self._lock:
            if version > self._position_number and version > self._items.get(name, (0,))[0]:
                self._store(name, version, value)

    def list(self, ctx: Context) -> None:
        items: dict[Name, tuple[int, T]] = {}
        with self._lock:
            earlier = dict(self._items)
        for page in Reader(self._transport, ctx).pages(*self.list_watch):
            for obj in page["items"]:
                if (value := self._project(obj)) is not None:
                    items[name_of(obj)] = version_of(obj), value
        with self._lock:
            # Our own write may have overtaken the list. An earlier one with a higher version was lost in a restore.
            written = ((name, item) for name, item in self._items.items() if item is not earlier.get(name))
            items.update((name, item) for name, item in written if item[0] > version_of(page) > 0)
            before, self._items = self._items, items
            self._counts = Counter(self._index(value) for _, value in items.values())
            self._advance(page)
            self.current = True
            changes = [
                (name, before[name][1] if name in before else None, self.get(name))
                for name in before.keys() | items.keys()
            ]
        for name, old, new in changes:
            if old != new:
                self._changed(name, old, new)

    def follow(self, watch_timeout: float) -> None:
        name = f"watch-{self.list_watch.resource.plural}"
        threading.Thread(target=self._follow, args=(watch_timeout,), name=name, daemon=True).start()

    def close(self) -> None:
        self._ctx.cancelled.set()
        self.current = False
        if (response := self._response) is not None:
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                response.shutdown()

    def _follow(self, watch_timeout: float) -> None:
        failures, pause = 0, 0.0
        while not self._ctx.cancelled.is_set():
            began = time.monotonic()
            last_pause, pause = pause, 0.0
            try:
                if not self.current:
                    self.list(self._ctx)
                for event in self._events(watch_timeout):
                    self._take(event)
            except Exception as error:  # If this thread ended, the cache would count as current for ever.
                was_current, self.current = self.current, False
                if was_current and self._interrupted is not None:
                    self._interrupted(self.list_watch)
                status = error.status if isinstance(error, ApiError) else 0
                if status in (403, 405):
                    # An API server that has just started refuses everything until it has read the roles.
                    pause = min(max(2 * last_pause, 1), _LONGEST_PAUSE_WHEN_REFUSED)
                if status != 410 and not failures and not self._ctx.cancelled.is_set():
                    log.warning("watch interrupted", kind=self.list_watch.resource.kind, error=str(error)[:300])
            lasted_a_while = time.monotonic() - began > _LONGEST_PAUSE
            failures = 0 if lasted_a_while else failures + 1
            if failures > 1:
                pause = max(pause, min(0.1 * 2.0 ** min(failures, 10), _LONGEST_PAUSE) * random.uniform(0.5, 1))
            self._ctx.cancelled.wait(pause)

    def _events(self, watch_timeout: float) -> Iterator[Json]:
        """Yields the events of one watch request.

        A kind that never changes gets no bookmarks, so the server is asked to end the watch before we time out.
        """
        resource, namespace, selector = self.list_watch
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": self._position}
        query["timeoutSeconds"] = str(max(int(watch_timeout * random.uniform(0.7, 0.85)), 1))
        if selector:
            query["labelSelector"] = selector
        request = ApiRequest("watch", "GET", resource.path(namespace), query, headers=self._watch_headers, attempts=1)
        response = self._response = self._transport.stream(request, self._ctx, watch_timeout)
        try:
            unfinished = bytearray()
            while not self._ctx.cancelled.is_set() and (chunk := response.read1(1 << 16)):
                unfinished += chunk
                if b"\n" in chunk:
                    *lines, unfinished = unfinished.split(b"\n")
                    yield from (orjson.loads(line) for line in lines if line)
        finally:
            self._response = None
            response.close()
            response.release_conn()

    def _take(self, event: Json) -> None:
        obj = event["object"]
        if event["type"] == "ERROR":
            raise ApiError(status_from(obj.get("code", 500), obj))
        if event["type"] == "BOOKMARK":
            with self._lock:
                self._advance(obj)
            return
        self._take_change(obj, is_deleted=event["type"] == "DELETED")

    def _take_change(self, obj: Json, *, is_deleted: bool) -> None:
        name, version = name_of(obj), version_of(obj)
        new = None if is_deleted else self.projection_of(obj)
        with self._lock:
            known_version, old = self._items.get(name, (0, None))
            if version < known_version:
                self._advance(obj)
                return
            self._store(name, version, new)
            self._advance(obj)  # This comes last, because readers take no lock.
        if old != new:
            self._changed(name, old, new)

    def _store(self, name: Name, version: int, value: T | None) -> None:
        """Replaces an item, or with None removes it. The caller holds the lock."""
        old = self._items.get(name)
        if value is None:
            self._items.pop(name, None)
        else:
            self._items[name] = (version, value)
            self._counts[self._index(value)] += 1
        if old is not None:
            index_key = self._index(old[1])
            self._counts[index_key] -= 1
            if not self._counts[index_key]:
                del self._counts[index_key]

    def _advance(self, obj: Json) -> None:
        self._position, self._position_number = obj["metadata"].get("resourceVersion", ""), version_of(obj)


class InformerGroup:
    """Owns the factories that use one connection, and ends them together. With no `watch_timeout` they only list."""

    def __init__(self, transport: Transport, watch_timeout: float | None) -> None:
        self.transport: Transport | None = transport
        """None once the group is closed, so that the connections do not wait for the garbage collector."""
        self.watch_timeout = watch_timeout
        self.factories: weakref.WeakSet[InformerFactory[Any]] = weakref.WeakSet()
        self.lock = threading.Lock()

    def follow(self, watch_timeout: float) -> None:
        """From here on, watches what was only listed so far."""
        with self.lock:
            if self.watch_timeout is None:
                self.watch_timeout = watch_timeout
                for factory in self.factories:
                    for informer in factory.all():
                        informer.follow(watch_timeout)

    def close(self) -> None:
        """No informer opens after this."""
        with self.lock:
            self.transport = None
            for factory in self.factories:
                factory.close_all()


@dataclass(eq=False)
class InformerFactory(Generic[T]):
    """Opens at most one informer for each scope. All have the same projection and callbacks."""

    group: InformerGroup
    selector: str
    """Applies to every informer that is not asked for with a selector of its own."""
    project: Callable[[Json], T | None]
    changed: Callable[[Resource, Name, T | None, T | None], None]
    interrupted: Callable[[ListWatch], None] | None = None
    index: Callable[[T], Hashable] = lambda _: None
    take_hold: TakeHold = lambda *_: None
    """Told of each scope that is asked for. Without it, informers stay open until `close` or the group's end."""
    new_informer: Callable[..., Informer[T]] = Informer

    def __post_init__(self) -> None:
        self._open: dict[Scope, Informer[T]] = {}
        self._refused_until: dict[Scope, float] = {}
        self._locks = KeyedLocks()

    def covering(self, resource: Resource, namespace: str, ctx: Context) -> Informer[T] | None:
        """Returns a cluster-wide informer where RBAC allows one, and otherwise one for the namespace, or None."""
        found = self.within(resource, "", ctx)
        return self.within(resource, namespace, ctx) if found is None and namespace else found

    def narrowest(self, resource: Resource, namespace: str, ctx: Context) -> Informer[T] | None:
        """Like `covering`, but for others' objects: it is cluster-wide only once many namespaces are asked for."""
        if choose_watch(ListWatch(resource, namespace), self._open.copy()).namespace:
            return self.within(resource, namespace, ctx)
        return self.covering(resource, namespace, ctx)

    def within(self, resource: Resource, namespace: str, ctx: Context, selector: str = "") -> Informer[T] | None:
        """Returns the informer of exactly this scope, listing it first if need be. None if that is forbidden."""
        scope = ListWatch(resource, namespace, selector).scope
        self.take_hold(self.close, scope)
        if found := self._open.get(scope):
            return found
        with self._locks[scope]:
            if scope not in self._open and time.monotonic() >= self._refused_until.get(scope, 0):
                self._list(scope, ListWatch(resource, namespace, selector or self.selector), ctx)
                self.take_hold(self.close, scope)  # The first hold may have run out during a slow list.
            return self._open.get(scope)

    def hold(self, api_version: str, kind: str, namespace: str) -> None:
        """Takes a hold on whichever informer `covering` or `narrowest` would return, without opening it."""
        self.take_hold(self.close, (api_version, kind, "", ""))
        self.take_hold(self.close, (api_version, kind, namespace, ""))

    def existing(self, api_version: str, kind: str, namespace: str) -> Informer[T] | None:
        return self.at((api_version, kind, "", "")) or self.at((api_version, kind, namespace, ""))

    def at(self, scope: Scope) -> Informer[T] | None:
        return self._open.get(scope)

    def all(self) -> list[Informer[T]]:
        return list(self._open.values())

    def close(self, scope: Scope) -> None:
        if informer := self._open.pop(scope, None):
            informer.close()
        for refused, until in list(self._refused_until.items()):
            if until < time.monotonic():
                self._refused_until.pop(refused, None)

    def close_all(self) -> None:
        for scope in list(self._open):
            self.close(scope)

    def _list(self, scope: Scope, list_watch: ListWatch, ctx: Context) -> None:
        if (transport := self.group.transport) is None:
            return
        changed = partial(self.changed, list_watch.resource)
        informer = self.new_informer(transport, list_watch, self.project, changed, self.interrupted, self.index)
        try:
            informer.list(ctx)
        except ApiError as error:
            if error.status not in (403, 405):
                raise
            self._refused_until[scope] = time.monotonic() + _REFUSAL_REMEMBERED
            return
        with self.group.lock:
            if self.group.transport is not None:  # It may have been closed during the list.
                self.group.factories.add(self)
                self._open[scope] = informer
                if self.group.watch_timeout is not None:
                    informer.follow(self.group.watch_timeout)
