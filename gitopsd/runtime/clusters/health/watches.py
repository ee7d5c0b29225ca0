"""Subscriptions that stay open only while the health of some App's object depends on them."""

import threading
from collections.abc import Callable
from typing import Generic, NamedTuple

from gitopsd.core.objects.identity import Json, Key, ObjectId
from gitopsd.core.objects.resource import Resource
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.kube.informer import Informer, InformerFactory, ListWatch, Name, T


class Check(NamedTuple):
    api_version: str
    id: ObjectId


class Need(NamedTuple):
    app: Key
    check: Check


class HealthWatches(Generic[T]):
    def __init__(
        self,
        home: ClusterClient,
        project: Callable[[Json], T],
        watch_timeout: float | None,
        changed: Callable[[Key], None],
    ) -> None:
        self._changed = changed
        self._informers = InformerFactory(home.transport, "", project, self._announce, watch_timeout, self._wake)
        self._list_watches: dict[Need, ListWatch] = {}
        self._needs: dict[ListWatch, dict[Need, str]] = {}
        self._lock = threading.Lock()

    def open(
        self, need: Need, resource: Resource, namespace: str, client: ClusterClient | None, name: str = ""
    ) -> Informer[T] | None:
        """The App is told of changes to the object of that name, or to any. None if the kind cannot be listed.

        With no target, it only finds what is open.
        """
        if client is None:
            return self._informers.existing(resource.api_version, resource.kind, namespace)
        list_watch = ListWatch(resource, namespace)
        if self._list_watches.get(need) != list_watch:
            self.drop(need)
        with self._lock:
            self._list_watches[need] = list_watch
            self._needs.setdefault(list_watch, {})[need] = name
        try:
            return self._informers.within(resource, namespace, client.ctx)
        except ApiError:
            return None

    def drop(self, need: Need) -> None:
        with self._lock:
            if (list_watch := self._list_watches.pop(need, None)) is not None:
                del self._needs[list_watch][need]
                if not self._needs[list_watch]:
                    del self._needs[list_watch]
                    self._informers.close(list_watch.resource, list_watch.namespace)

    def needs(self) -> list[Need]:
        with self._lock:
            return list(self._list_watches)

    def follow(self, watch_timeout: float) -> None:
        self._informers.follow(watch_timeout)

    def _announce(self, resource: Resource, name: Name, _old: T | None, _new: T | None) -> None:
        self._wake(ListWatch(resource, name[0]), name[1])

    def _wake(self, list_watch: ListWatch, name: str = "") -> None:
        with self._lock:
            needs = self._needs.get(list_watch, {})
            apps = {need.app for need, wanted in needs.items() if not (name and wanted) or name == wanted}
        for app in apps:
            self._changed(app)
