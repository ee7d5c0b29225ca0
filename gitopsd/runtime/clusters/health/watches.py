"""Informers that stay open only while the health of some App's object depends on them."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Generic, NamedTuple

from gitopsd.core.objects.identity import Json, Key, ObjectId
from gitopsd.core.objects.resource import Resource
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.kube.informer import Informer, InformerFactory, InformerGroup, ListWatch, Name, Scope, T, choose_watch
from gitopsd.kube.named_informer import NamedInformer


class Check(NamedTuple):
    """An object whose health is asked for, with the version to read it in."""

    api_version: str
    id: ObjectId


class _Use(NamedTuple):
    """What one check needs, and the watch that serves it, which may be wider."""

    wanted: ListWatch
    name: str
    served_by: ListWatch

    @property
    def place(self) -> Name:
        return self.wanted.namespace, self.name


class HealthWatches(Generic[T]):
    """Counts which App's checks use each informer, closes it with the last, and wakes those Apps on a change.

    With `matches`, each check wants the objects of a label selector, and `matches` tells whether a projection is one
    of them. Without it, each wants one object by its name, and nothing is kept of any other.
    """

    def __init__(
        self,
        group: InformerGroup,
        project: Callable[[Json], T | None],
        changed: Callable[[Key], None],
        matches: Callable[[T, str], bool] | None = None,
    ) -> None:
        self._changed, self._matches = changed, matches
        new_informer = NamedInformer if matches is None else Informer
        self._informers = InformerFactory(
            group, "", project, self._announce, self._interrupted, new_informer=new_informer
        )
        self._uses: dict[Key, dict[Check, _Use]] = {}
        self._users: dict[tuple[Resource, Name], dict[tuple[Key, Check], _Use]] = {}
        """The same uses, by the kind, namespace and name that they want."""
        self._counts: Counter[Scope] = Counter()
        """The number of uses of each informer."""
        self._lock = threading.Lock()

    def open(
        self, app: Key, check: Check, wanted: ListWatch, client: ClusterClient | None, name: str = ""
    ) -> Informer[T] | None:
        """Returns an informer that has what is wanted, and maybe more. None if the kind cannot be listed.

        With no client, it only finds an informer that is open.
        """
        if client is None:
            found = (self._informers.at(candidate.scope) for candidate in wanted.widenings())
            return next((one for one in found if one is not None and _has(one, (wanted.namespace, name))), None)
        use = self._use(app, check, wanted, name)
        informer = self._informer_for(use, client)
        if informer is None and wanted.namespace and not use.served_by.namespace:
            # RBAC may forbid the cluster and allow the namespace.
            use = self._use(app, check, wanted, name, ListWatch(wanted.resource, wanted.namespace))
            informer = self._informer_for(use, client)
        return informer

    def drop(self, app: Key, check: Check) -> None:
        with self._lock:
            if (use := self._uses.get(app, {}).pop(check, None)) is not None:
                if not self._uses[app]:
                    del self._uses[app]
                del self._users[use.wanted.resource, use.place][app, check]
                self._counts[use.served_by.scope] -= 1
                self._close_if_unused(use)

    def keep_only(self, app: Key, is_needed: Callable[[Check], bool]) -> None:
        for check in list(self._uses.get(app, ())):
            if not is_needed(check):
                self.drop(app, check)

    def _use(self, app: Key, check: Check, wanted: ListWatch, name: str, served_by: ListWatch | None = None) -> _Use:
        """Registers the check's need, in place of any other that it had."""
        known = self._uses.get(app, {}).get(check)
        if known is not None and known == (wanted, name, served_by or known.served_by):
            return known
        self.drop(app, check)
        with self._lock:
            use = _Use(wanted, name, served_by or choose_watch(wanted, self._counts))
            self._uses.setdefault(app, {})[check] = use
            self._users.setdefault((wanted.resource, use.place), {})[app, check] = use
            self._counts[use.served_by.scope] += 1
        return use

    def _informer_for(self, use: _Use, client: ClusterClient) -> Informer[T] | None:
        resource, namespace, selector = use.served_by
        try:
            informer = self._informers.within(resource, namespace, client.ctx, selector)
            if isinstance(informer, NamedInformer) and not informer.knows(use.place):
                informer.read(use.place, client.ctx)
        except ApiError:
            return None
        finally:
            with self._lock:
                self._close_if_unused(use)  # The check may have been dropped during the request.
        return informer

    def _close_if_unused(self, use: _Use) -> None:
        scope, users = use.served_by.scope, self._users.get((use.wanted.resource, use.place), {})
        if not users:
            self._users.pop((use.wanted.resource, use.place), None)
        informer = self._informers.at(scope)
        if isinstance(informer, NamedInformer) and all(other.served_by != use.served_by for other in users.values()):
            informer.forget(use.place)
        if not self._counts[scope]:
            del self._counts[scope]
            self._informers.close(scope)

    def _announce(self, resource: Resource, name: Name, old: T | None, new: T | None) -> None:
        matches = self._matches
        with self._lock:
            users = list(self._users.get((resource, name if matches is None else (name[0], "")), {}).items())
        if matches is not None:
            states = [state for state in (old, new) if state is not None]
            users = [(user, use) for user, use in users if any(matches(one, use.wanted.selector) for one in states)]
        for app in {app for (app, _), _ in users}:
            self._changed(app)

    def _interrupted(self, list_watch: ListWatch) -> None:
        with self._lock:
            uses = self._uses.items()
            apps = [app for app, own in uses if any(use.served_by == list_watch for use in own.values())]
        for app in apps:
            self._changed(app)


def _has(informer: Informer[T], name: Name) -> bool:
    return not isinstance(informer, NamedInformer) or informer.knows(name)
