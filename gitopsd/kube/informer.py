"""Shares subscriptions, so that a kind is listed once however many Apps use it."""

import contextlib
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import orjson
import structlog
import urllib3

from gitopsd.core.objects.identity import Json
from gitopsd.core.objects.resource import Resource
from gitopsd.kube.client import Reader
from gitopsd.kube.context import Context
from gitopsd.kube.errors import ApiError, status_from
from gitopsd.kube.transport import ApiRequest, Transport

log = structlog.get_logger()

T = TypeVar("T")
Name = tuple[str, str]

_LONGEST_PAUSE = 10.0
_LONGEST_PAUSE_WHEN_REFUSED = 300.0


@dataclass(frozen=True, slots=True)
class ListWatch:
    resource: Resource
    namespace: str = ""
    selector: str = ""


def version_of(obj: Json) -> int:
    text = obj["metadata"].get("resourceVersion", "")
    return int(text) if text.isdecimal() else 0


def _name(obj: Json) -> Name:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


class Informer(Generic[T]):
    def __init__(
        self,
        transport: Transport,
        list_watch: ListWatch,
        project: Callable[[Json], T],
        changed: Callable[[Name, T | None, T | None], None],
        interrupted: Callable[[ListWatch], None] | None = None,
    ) -> None:
        self.list_watch = list_watch
        self.current = False
        """False while the list may have fallen behind the cluster."""
        self._transport, self._project, self._changed = transport, project, changed
        self._interrupted = interrupted
        self._items: dict[Name, tuple[int, T]] = {}
        self._position, self._position_number = "", 0
        self._lock = threading.Lock()
        self._ctx = Context()
        self._response: urllib3.BaseHTTPResponse | None = None

    def get(self, name: Name) -> T | None:
        found = self._items.get(name)
        return None if found is None else found[1]

    def projection_of(self, obj: Json) -> T:
        """Our own write arrives twice, as a reply and as an event, and is projected once."""
        known = self._items.get(_name(obj))
        return known[1] if known is not None and known[0] == version_of(obj) > 0 else self._project(obj)

    def items(self) -> list[tuple[Name, T]]:
        with self._lock:
            return [(name, value) for name, (_, value) in self._items.items()]

    def has_reached(self, version: int) -> bool:
        return self._position_number >= version

    def note_write(self, obj: Json, value: T) -> None:
        """Takes in the reply to our own write, so that nobody acts on the older state while the watch catches up."""
        name, version = _name(obj), version_of(obj)
        with self._lock:
            if version > self._position_number and version > self._items.get(name, (0,))[0]:
                self._items[name] = (version, value)

    def list(self, ctx: Context) -> None:
        items: dict[Name, tuple[int, T]] = {}
        with self._lock:
            earlier = dict(self._items)
        for page in Reader(self._transport, ctx).pages(
            self.list_watch.resource, self.list_watch.namespace, self.list_watch.selector
        ):
            items.update((_name(obj), (version_of(obj), self._project(obj))) for obj in page["items"])
        with self._lock:
            # Our own write may have overtaken the list. An earlier one with a higher version was lost in a restore.
            written = ((name, item) for name, item in self._items.items() if item is not earlier.get(name))
            items.update((name, item) for name, item in written if item[0] > version_of(page) > 0)
            before, self._items = self._items, items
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
            began, last_pause, pause = time.monotonic(), pause, 0.0
            try:
                if not self.current:
                    self.list(self._ctx)
                for event in self._events(watch_timeout):
                    self._take(event)
            except Exception as error:  # Were this thread to end, the list would pass for current for good.
                was_current, self.current = self.current, False
                if was_current and self._interrupted is not None:
                    self._interrupted(self.list_watch)
                status = error.status if isinstance(error, ApiError) else 0
                if status in (403, 405):
                    # An API server that has just started refuses everything until it has read the roles.
                    pause = min(max(2 * last_pause, 1), _LONGEST_PAUSE_WHEN_REFUSED)
                if status != 410 and not failures and not self._ctx.cancelled.is_set():
                    log.warning("watch interrupted", kind=self.list_watch.resource.kind, error=str(error)[:300])
            failures = 0 if time.monotonic() - began > _LONGEST_PAUSE else failures + 1
            if failures > 1:
                pause = max(pause, min(0.1 * 2.0 ** min(failures, 10), _LONGEST_PAUSE) * random.uniform(0.5, 1))
            self._ctx.cancelled.wait(pause)

    def _events(self, watch_timeout: float) -> Iterator[Json]:
        """Ends when the server ends the watch.

        A kind that never changes gets no bookmarks, so the server is told to end it before it passes for a dead line.
        """
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": self._position}
        query["timeoutSeconds"] = str(max(int(watch_timeout * random.uniform(0.7, 0.85)), 1))
        if self.list_watch.selector:
            query["labelSelector"] = self.list_watch.selector
        request = ApiRequest(
            "watch", "GET", self.list_watch.resource.path(self.list_watch.namespace), query, attempts=1
        )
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
        name, version = _name(obj), version_of(obj)
        new = None if event["type"] == "DELETED" else self.projection_of(obj)
        with self._lock:
            known_version, old = self._items.get(name, (0, None))
            if version < known_version:
                self._advance(obj)
                return
            if new is None:
                self._items.pop(name, None)
            else:
                self._items[name] = (version, new)
            self._advance(obj)  # Last, as readers take no lock.
        if old != new:
            self._changed(name, old, new)

    def _advance(self, obj: Json) -> None:
        self._position, self._position_number = obj["metadata"].get("resourceVersion", ""), version_of(obj)


_REFUSAL_REMEMBERED = 300.0
_Key = tuple[str, str, str]


class InformerFactory(Generic[T]):
    """The subscriptions of one target with one selector and projection. With no silence limit, they only list."""

    def __init__(
        self,
        transport: Transport,
        selector: str,
        project: Callable[[Json], T],
        changed: Callable[[Resource, Name, T | None, T | None], None],
        watch_timeout: float | None,
        interrupted: Callable[[ListWatch], None] | None = None,
    ) -> None:
        self._transport, self._selector, self._project = transport, selector, project
        self._changed, self._watch_timeout, self._interrupted = changed, watch_timeout, interrupted
        self._open: dict[_Key, Informer[T]] = {}
        self._refused_until: dict[_Key, float] = {}
        self._locks: defaultdict[_Key, threading.Lock] = defaultdict(threading.Lock)

    def covering(self, resource: Resource, namespace: str, ctx: Context) -> Informer[T] | None:
        """Cluster-wide where RBAC allows that, else for the namespace. None where neither can be listed."""
        found = self._subscribe(resource, "", ctx)
        return self._subscribe(resource, namespace, ctx) if found is None and namespace else found

    def within(self, resource: Resource, namespace: str, ctx: Context) -> Informer[T] | None:
        """For just this namespace, or with "" for all."""
        return self._subscribe(resource, namespace, ctx)

    def existing(self, api_version: str, kind: str, namespace: str) -> Informer[T] | None:
        return self._open.get((api_version, kind, "")) or self._open.get((api_version, kind, namespace))

    def all(self) -> list[Informer[T]]:
        return list(self._open.values())

    def follow(self, watch_timeout: float) -> None:
        """From now on, watch what so far was only listed. Not while another thread subscribes."""
        if self._watch_timeout is None:
            self._watch_timeout = watch_timeout
            for informer in self.all():
                informer.follow(watch_timeout)

    def keep_only(self, kinds: set[tuple[str, str]]) -> None:
        """Closes every subscription whose (apiVersion, kind) is not listed."""
        for key in list(self._open):
            if key[:2] not in kinds and (closed := self._open.pop(key, None)):
                closed.close()

    def close(self, resource: Resource, namespace: str) -> None:
        if closed := self._open.pop((resource.api_version, resource.kind, namespace), None):
            closed.close()

    def _subscribe(self, resource: Resource, namespace: str, ctx: Context) -> Informer[T] | None:
        key = (resource.api_version, resource.kind, namespace)
        if found := self._open.get(key):
            return found
        with self._locks[key]:
            if key in self._open or time.monotonic() < self._refused_until.get(key, 0):
                return self._open.get(key)
            list_watch = ListWatch(resource, namespace, self._selector)
            changed = partial(self._changed, resource)
            informer = Informer(self._transport, list_watch, self._project, changed, self._interrupted)
            try:
                informer.list(ctx)
            except ApiError as error:
                if error.status not in (403, 405):
                    raise
                self._refused_until[key] = time.monotonic() + _REFUSAL_REMEMBERED
                return None
            if self._watch_timeout is not None:
                informer.follow(self._watch_timeout)
            self._open[key] = informer
            if ctx.cancelled.is_set():  # The others were closed while it was listed, and nobody would close this one.
                self.close(resource, namespace)
            return informer
