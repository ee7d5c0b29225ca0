"""Keeps up with what others do to the stored state: other shards, commands, and people."""

from collections.abc import Callable
from typing import NamedTuple

from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.objects.resource import CONFIG_MAPS, SECRETS, Resource
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.informer import InformerFactory, InformerGroup, Name
from gitopsd.kube.transport import Transport
from gitopsd.state import departures
from gitopsd.state.format import ROLE_LABEL, role_of, stored_name
from gitopsd.state.inventories import Inventories, Stored, is_from_backup


class Subject(NamedTuple):
    """What a stored object is about."""

    role: str
    """`inventory`, `source`, `removals` or `installation`."""
    key: Key


INSTALLATION = Subject("installation", Key("", ""))
REMOVALS = Subject("removals", Key("", ""))


class _Seen(NamedTuple):
    role: str
    key: Key
    guard: Guard
    is_from_backup: bool


class StateWatch:
    """Lists the stored ConfigMaps at its first use, and in a daemon watches them from then on."""

    def __init__(
        self,
        transport: Transport,
        namespace: str,
        inventories: Inventories,
        watch_timeout: float | None,
        changed: Callable[[str, Key], None],
    ) -> None:
        """`changed` is called with the fields of a Subject."""
        self._namespace, self._inventories, self._changed = namespace, inventories, changed
        self._objects = InformerFactory(InformerGroup(transport, watch_timeout), ROLE_LABEL, _seen, self._announce)

    def open(self, home: ClusterClient) -> None:
        """Announces every later change to a stored ConfigMap or Secret, where RBAC allows a watch."""
        for resource in (CONFIG_MAPS, SECRETS):
            self._objects.within(resource, self._namespace, home.ctx)

    def current(self, home: ClusterClient, app: Key) -> Stored:
        """Reads the inventory only if it has changed or the watch is down. Later changes are announced."""
        objects, stored = self._objects.within(CONFIG_MAPS, self._namespace, home.ctx), self._inventories.cached(app)
        if objects is not None and objects.current and self.guard_of(stored_name("app", app)) == stored.guard:
            return stored
        return self._inventories.reload(home, app)

    def guard_of(self, name: str, resource: Resource = CONFIG_MAPS) -> Guard | None:
        """Returns the object's version as far as the watch has got, or None if it has seen no such object."""
        objects = self._objects.existing(resource.api_version, resource.kind, self._namespace)
        seen = objects.get((self._namespace, name)) if objects else None
        return seen.guard if seen else None

    def shows_a_backup_of(self, app: Key) -> bool:
        objects = self._objects.existing(CONFIG_MAPS.api_version, CONFIG_MAPS.kind, self._namespace)
        seen = objects.get((self._namespace, stored_name("app", app))) if objects else None
        return seen is not None and seen.is_from_backup

    def close(self) -> None:
        self._objects.group.close()

    def _announce(self, resource: Resource, name: Name, old: _Seen | None, new: _Seen | None) -> None:
        if resource == SECRETS:
            self._changed(*INSTALLATION)
        elif name[1] == departures.NAME:
            self._changed(*REMOVALS)
        elif old is not None and old.role == "inventory-part":
            if (app := self._inventories.app_with_part(name[1])) is not None:
                self._changed("inventory", app)
        else:
            # Damage may have taken the App's or the Source's name out of the object.
            for role, key in {seen[:2] for seen in (old, new) if seen is not None and seen.key.name}:
                self._changed(role, key)


def _seen(stored: Json) -> _Seen:
    role, data = role_of(stored), stored.get("data") or {}
    namespace, _, name = data.get("source" if role == "source" else "app", "").partition("/")
    return _Seen(role, Key(namespace, name), Guard.of(stored), is_from_backup(stored))
