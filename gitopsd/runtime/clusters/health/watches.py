"""Informers that stay open only while the health of some App's object depends on them."""

import threading
from collections.abc import Callable
from typing import Generic, NamedTuple

from gitopsd.core.objects.identity import Json, Key, ObjectId
from gitopsd.core.objects.resource import Resource
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.kube.informer import Informer, InformerFactory, InformerGroup, ListWatch, Name, T


class Check(NamedTuple):
    """An object whose health is asked for, with the version to read it in."""

    api_version: str
    id: ObjectId


class HealthWatches(Generic[T]):
    """Counts which App's checks use each informer, closes it with the last, and wakes those Apps on a change."""

    def __init__(self, group: InformerGroup, project: Callable[[Json], T], changed: Callable[[Key], None]) -> None:
        self._changed = changed
        self._informers = InformerFactory(group, "", project, self._announce, self._wake)
        self._checks: dict[Key, dict[Check, ListWatch]] = {}
        self._users: dict[ListWatch, dict[tuple[Key, Check], str]] = {}
        """For each informer, the checks that use it and the name that each waits for."""
        self._lock = threading.Lock()

    def open(
        self, app: Key, check: Check, list_watch: ListWatch, client: ClusterClient | None, name: str = ""
    ) -> Informer[T] | None:
        """Returns None if the kind cannot be listed. With no client, it only finds an informer that is open.

        The App is woken by changes to the object of this name, or with no name to any object.
        """
        if client is None:
            return self._informers.existing(*list_watch.scope)
        if self._checks.get(app, {}).get(check) != list_watch:
            self.drop(app, check)
        with self._lock:
            self._checks.setdefault(app, {})[check] = list_watch
            self._users.setdefault(list_watch, {})[app, check] = name
        try:
            return self._informers.within(list_watch.resource, list_watch.namespace, client.ctx)
        except ApiError:
            return None
        finally:
            with self._lock:
                self._close_if_unused(list_watch)  # The check may have been dropped during the list.

    def drop(self, app: Key, check: Check) -> None:
        with self._lock:
            if (list_watch := self._checks.get(app, {}).pop(check, None)) is not None:
                if not self._checks[app]:
                    del self._checks[app]
                del self._users[list_watch][app, check]
                self._close_if_unused(list_watch)

    def keep_only(self, app: Key, is_needed: Callable[[Check], bool]) -> None:
        for check in list(self._checks.get(app, ())):
            if not is_needed(check):
                self.drop(app, check)

    def _close_if_unused(self, list_watch: ListWatch) -> None:
        if not self._users.get(list_watch):
            self._users.pop(list_watch, None)
            self._informers.close(list_watch.scope)

    def _announce(self, resource: Resource, name: Name, _old: T | None, _new: T | None) -> None:
        self._wake(ListWatch(resource, name[0]), name[1])

    def _wake(self, list_watch: ListWatch, name: str = "") -> None:
        with self._lock:
            users = self._users.get(list_watch, {})
            apps = {app for (app, _), wanted in users.items() if not name or wanted in ("", name)}
        for app in apps:
            self._changed(app)
