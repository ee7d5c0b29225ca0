"""Keeps up with the inventories that other shards write. Nothing is watched until one is asked for."""

from collections.abc import Callable
from typing import NamedTuple

from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.objects.resource import CONFIG_MAPS, Resource
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.informer import InformerFactory, InformerGroup, Name
from gitopsd.kube.transport import Transport
from gitopsd.state.format import ROLE_LABEL, stored_name
from gitopsd.state.inventories import Inventories, Stored


class _Head(NamedTuple):
    app: Key
    guard: Guard


class InventoryWatch:
    def __init__(
        self,
        transport: Transport,
        namespace: str,
        inventories: Inventories,
        watch_timeout: float | None,
        changed: Callable[[Key], None],
    ) -> None:
        self._namespace, self._inventories, self._changed = namespace, inventories, changed
        group = InformerGroup(transport, watch_timeout)
        self._heads = InformerFactory(group, f"{ROLE_LABEL}=inventory", _head_of, self._announce)

    def current(self, home: ClusterClient, app: Key) -> Stored:
        """Reads the inventory only if it has changed or the watch is down. Later changes are announced."""
        heads, stored = self._heads.within(CONFIG_MAPS, self._namespace, home.ctx), self._inventories.cached(app)
        if heads is not None and heads.current:
            head = heads.get((self._namespace, stored_name("app", app)))
            if (head.guard if head else None) == stored.guard:
                return stored
        return self._inventories.reload(home, app)

    def close(self) -> None:
        self._heads.group.close()

    def _announce(self, _resource: Resource, _name: Name, old: _Head | None, new: _Head | None) -> None:
        if head := new or old:
            self._changed(head.app)


def _head_of(stored: Json) -> _Head:
    namespace, _, name = (stored.get("data") or {}).get("app", "").partition("/")
    return _Head(Key(namespace, name), Guard.of(stored))
