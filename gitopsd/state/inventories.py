"""Stores each App's inventory in ConfigMaps, and caches what was last read or written.

A small inventory lies in its head ConfigMap. A large one lies in parts, which are written first and never changed;
one guarded write of the head then switches to them, so an interrupted save leaves the previous inventory whole.

In a daemon the cache outranks a stored inventory that was deleted, damaged or replaced by an older copy.
"""

import base64
import contextlib
import random
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gitopsd.core.errors import ClusterError, StateError
from gitopsd.core.inventory import history, moving
from gitopsd.core.inventory.inventory import RELEASED, Inventory, rebase
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import FIELD_MANAGER, Json, Key, dig, shard_title
from gitopsd.core.objects.resource import CONFIG_MAPS
from gitopsd.core.reason import Reason
from gitopsd.core.release.digests import first_name
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.kube.locks import KeyedLocks
from gitopsd.state import inventory_codec
from gitopsd.state.format import (
    INVENTORY_VERSION,
    ROLE_LABEL,
    Restored,
    check_version,
    is_news,
    role_of,
    stored_name,
    stored_object,
)
from gitopsd.state.installation import Installation, create_namespace

PART_SIZE = 700_000
_CONTENT = "inventory.json.gz"
_HEAD_LABEL = "gitopsd.dev/inventory"
_GENERATION_LABEL = "gitopsd.dev/generation"
_ATTEMPTS = 12
_LOST_KEY = "lost"


@dataclass(frozen=True, slots=True)
class Stored:
    """An inventory, and the state of its head ConfigMap when it was read."""

    inventory: Inventory
    guard: Guard | None = None
    """It is None while nothing is stored."""
    generation: int = 0
    parts: Mapping[str, Guard | None] = field(default_factory=dict)
    """The ConfigMaps that the head names."""
    damage: str = ""
    """Says why what is stored was set aside, and `inventory` is empty."""
    refusal: StateError | None = None
    """Set for an inventory in a newer format, which is neither used nor overwritten."""
    is_unsaved: bool = False
    """Whether `inventory` has yet to be written."""
    loss: str = ""
    """If that is because the stored one was lost, says how."""

    def usable(self) -> Inventory:
        if self.refusal is not None:
            raise self.refusal.copy()
        return self.inventory


class Keeping(NamedTuple):
    """Makes Inventories restore what is lost."""

    is_wanted: Callable[[Key], bool]
    """Whether the App is configured. The inventory of any other may be deleted, unless its removal is under way."""
    restored: Restored


class Inventories:
    def __init__(
        self,
        namespace: str,
        installation: Installation,
        shard: str | None = None,
        shard_of: Callable[[Key], str] = lambda _: "",
        keeping: Keeping | None = None,
    ) -> None:
        """A daemon writes only the inventories of its `shard`. A command has none, and gives new ones to `shard_of`."""
        self._shard, self._shard_of, self._keeping = shard, shard_of, keeping
        self._lapses_at_load = 0
        self._lapses_at_read: dict[Key, int] = {}
        """How often the Lease had lapsed when each inventory was last known to be ours."""
        self._namespace, self._installation = namespace, installation
        self._known: dict[Key, Stored] = {}
        self._overridden: set[Key] = set()
        """The Apps whose last known inventory had a pin or a suspension."""
        self._refused: dict[str, StateError] = {}
        self._changed_by_others: dict[Key, float] = {}
        self._littered: set[str] = set()
        """The head labels of inventories that may have unused parts."""
        self._locks = KeyedLocks()

    def load_all(self, home: ClusterClient) -> None:
        self._lapses_at_load = home.ctx.fence.lapses
        for head in home.reader.items(CONFIG_MAPS, self._namespace, f"{ROLE_LABEL}=inventory"):
            namespace, _, name = (head.get("data") or {}).get("app", "").partition("/")
            if stored_name("app", app := Key(namespace, name)) == head["metadata"]["name"]:
                self._remember(self._read(home, app, head))
            elif refusal := _refusal_of(head):  # A newer format need not name its App as ours does.
                self._refused[head["metadata"]["name"]] = refusal
        parts = home.reader.items(CONFIG_MAPS, self._namespace, f"{ROLE_LABEL}=inventory-part", metadata_only=True)
        self._littered = {part["metadata"]["labels"].get(_HEAD_LABEL, "") for part in parts}

    def apps(self) -> list[Key]:
        return list(self._known)

    def overridden(self) -> list[Inventory]:
        """Returns the inventories that have a pin or a suspension, without a look at the others."""
        return [stored.inventory for app in self._overridden.copy() if (stored := self._known.get(app))]

    def cached(self, app: Key) -> Stored:
        if (known := self._known.get(app)) is not None:
            return known
        return Stored(self._empty(app), refusal=self._refused.get(stored_name("app", app)) if self._refused else None)

    def changed_by_others_at(self, app: Key) -> float | None:
        """Returns when a write that is not known to be ours was last noticed, by the monotonic clock."""
        return self._changed_by_others.get(app)

    def reload(self, home: ClusterClient, app: Key) -> Stored:
        with self._locks[app]:
            return self._reload(home, app)

    def app_with_part(self, name: str) -> Key | None:
        return next((app for app, stored in self._known.copy().items() if name in stored.parts), None)

    def check(self, home: ClusterClient, app: Key, seen: Callable[[str], Guard | None]) -> bool:
        """Reads the inventory if a watch shows news of it, and stores it again if it was lost.

        `seen` gives each ConfigMap's version in the watch. Returns whether a backup has taken the inventory's place.
        """
        with self._locks[app]:
            before = stored = self.cached(app)
            if not self.is_ours(app) or not (app in self._known or self._is_kept(before)):
                return False
            head = seen(stored_name("app", app))
            # Parts are written before their head, so a watch that has reached the head has seen them.
            has_other_parts = head == before.guard and any(seen(name) != at for name, at in before.parts.items())
            if has_other_parts or is_news(head, before.guard):
                stored = self._reload(home, app, even_if_unchanged=has_other_parts)
        if stored.loss:
            self.flush(home, app)
        return stored.inventory is not before.inventory and bool(stored.inventory.doubt)

    def amend(self, base: Inventory, changed: Inventory) -> None:
        """Changes the inventory in memory, unless it is no longer `base`. The next write or `flush` stores it."""
        with self._locks[base.app]:
            if (stored := self.cached(base.app)).inventory == base:
                self._remember(replace(stored, inventory=changed, is_unsaved=True))

    def flush(self, home: ClusterClient, app: Key) -> None:
        if (stored := self.cached(app)).is_unsaved:
            self.save(home, stored.inventory, stored.inventory)

    def is_ours(self, app: Key) -> bool:
        """Tells whether this shard may write, as last read. An unstored inventory goes to whoever stores it first."""
        return self._shard in (None, self.cached(app).inventory.holder)

    def confirm(self, home: ClusterClient, app: Key) -> None:
        """Makes `is_ours` hold for as long as the context does. It costs a request only after the Lease has lapsed."""
        lapses = home.ctx.fence.lapses
        if self._lapses_at_read.get(app, self._lapses_at_load) != lapses:
            self.reload(home, app)
        while self._shard is not None and self.is_ours(app) and self.cached(app).inventory.shard != self._shard:
            self.assign(home, self.cached(app), self._shard)  # This answers another shard's challenge.
        self._lapses_at_read[app] = lapses

    def require_ours(self, home: ClusterClient, app: Key) -> None:
        self.confirm(home, app)
        self._refuse_unless_ours(app)

    def assign(self, home: ClusterClient, stored: Stored, shard: str) -> Stored | None:
        """Names the shard that may write. If the inventory has changed, it is read again and None is returned."""
        app = stored.inventory.app
        with self._locks[app]:
            try:
                written = self._remember(self._write(home, stored, replace(stored.inventory, shard=shard)))
            except ApiError as error:
                if error.status not in (404, 409):
                    raise _unwritable(error.message) from None
                self._reload(home, app)
                return None
        return written

    def _refuse_unless_ours(self, app: Key) -> None:
        if not self.is_ours(app):
            holder = self.cached(app).inventory.holder
            where = "is between two shards" if holder == RELEASED else f"is held by {shard_title(holder)}"
            raise StateError(
                f"the App {app} {where}, so nothing is written for it here", reason=Reason.HANDOVER_PENDING
            )

    def save(self, home: ClusterClient, base: Inventory, changed: Inventory) -> Inventory:
        """Stores the changes from `base` to `changed` on top of whatever is stored now, and returns the result."""
        with self._locks[base.app]:
            stored = self.cached(base.app)
            for attempt in range(_ATTEMPTS):
                if stored.refusal is not None:
                    raise stored.refusal.copy()
                self._refuse_unless_ours(base.app)
                if changed is base and not stored.is_unsaved:
                    return stored.inventory
                lost = (stored.guard is None or bool(stored.damage)) and not stored.is_unsaved
                result = changed if lost or stored.inventory is base else rebase(base, changed, stored.inventory)
                if self._shard not in (None, result.shard):
                    result = replace(result, shard=self._shard or "")
                try:
                    self._remember(self._write(home, stored, result))
                    return result
                except ApiError as error:
                    if error.api_status.lacks_namespace(self._namespace):
                        create_namespace(home, self._namespace)
                    elif error.status != 409 and (error.status != 404 or stored.guard is None):
                        raise _unwritable(error.message) from None
                home.ctx.pause(random.uniform(0, 0.02 * attempt))
                stored = self._reload(home, base.app)
        raise _unwritable("another process keeps changing it")

    def remove(self, home: ClusterClient, app: Key) -> None:
        """Raises ApiError if the inventory changed since it was read."""
        with self._locks[app]:
            stored = self.cached(app)
            if app in self._known and stored.refusal is None and self.is_ours(app):
                if stored.guard is not None:
                    home.writer.delete(CONFIG_MAPS, self._namespace, stored_name("app", app), stored.guard)
                self._sweep(home, app, stored.generation + 1, [])
                del self._known[app]

    def forget(self, app: Key) -> None:
        """Drops what is remembered of an App that is not configured, once it has no inventory either."""
        if app not in self._known:
            self._lapses_at_read.pop(app, None)
            self._changed_by_others.pop(app, None)
            self._overridden.discard(app)

    def _remember(self, stored: Stored) -> Stored:
        inventory = stored.inventory
        self._known[inventory.app] = stored
        if inventory.pin or inventory.suspension:
            self._overridden.add(inventory.app)
        else:
            self._overridden.discard(inventory.app)
        return stored

    def _empty(self, app: Key) -> Inventory:
        shard = self._shard_of(app) if self._shard is None else self._shard
        ours = self._installation
        return Inventory(app, cluster=ours.cluster, installation=ours.id, key_id=ours.key_id, shard=shard)

    def _reload(self, home: ClusterClient, app: Key, *, even_if_unchanged: bool = False) -> Stored:
        head, known = home.reader.get(CONFIG_MAPS, self._namespace, stored_name("app", app)), self.cached(app)
        if head is not None and Guard.of(head) == known.guard and not even_if_unchanged:
            return known
        found = Stored(self._empty(app)) if head is None else self._read(home, app, head)
        if loss := self._loss(known, found, head):
            inventory = known.inventory
            if head is not None and not (found.damage or found.inventory.doubt) and role_of(head):
                # Another process found no inventory and began one, with objects that we may not know.
                inventory = replace(inventory, doubt="the inventory was missing")
            generation, loss = max(known.generation, found.generation), known.loss or loss
            self._remember(Stored(inventory, found.guard, generation, is_unsaved=True, loss=loss))
            if known.parts or found.parts:
                self._littered.add(_label_for(app))
        elif head is None:
            self._known.pop(app, None)
            self._refused.pop(stored_name("app", app), None)
        else:
            self._changed_by_others[app] = time.monotonic()
            self._remember(found)
        return self.cached(app)

    def _is_kept(self, stored: Stored) -> bool:
        inventory = stored.inventory
        return self._keeping is not None and (self._keeping.is_wanted(inventory.app) or bool(inventory.removal))

    def _loss(self, known: Stored, found: Stored, head: Json | None) -> str:
        """Says what has happened to the stored inventory, if the one in memory is to take its place."""
        if not known.generation or known.damage or known.refusal or found.refusal:
            return ""
        if not (self._is_kept(known) and self.is_ours(known.inventory.app)):
            return ""
        if head is None:
            return "deleted"
        # A backup with another key is from before this installation, and may know what we never did.
        if not found.damage and found.generation < known.generation:
            is_ours = found.inventory.key_id in (known.inventory.key_id, self._installation.key_id)
            return "replaced by an older copy" if is_ours else ""
        return "damaged" if found.damage or not role_of(head) else ""

    def _read(self, home: ClusterClient, app: Key, head: Json) -> Stored:
        data = head.get("data") or {}
        generation = int(data["generation"]) if data.get("generation", "").isdecimal() else 0
        names = data.get("parts", "").split()
        empty = Stored(self._empty(app), Guard.of(head), generation, dict.fromkeys(names))
        try:
            check_version(data.get("format"), head, INVENTORY_VERSION)
            holders = [home.reader.get(CONFIG_MAPS, self._namespace, name) for name in names]
            if None in holders:
                newer = home.reader.get(CONFIG_MAPS, self._namespace, head["metadata"]["name"])
                if newer is not None and Guard.of(newer) != Guard.of(head):
                    return self._read(home, app, newer)
            chunks = (((holder or {}).get("binaryData") or {}).get(_CONTENT, "") for holder in holders or [head])
            inventory = inventory_codec.decode(b"".join(map(base64.b64decode, chunks)))
        except StateError as refusal:
            return replace(empty, refusal=refusal)
        except ValueError:
            return _set_aside(empty, "the inventory was damaged")
        if inventory.app != app:
            return _set_aside(empty, "the inventory was written for another App")
        parts = {name: Guard.of(holder) if holder else None for name, holder in zip(names, holders, strict=True)}
        return replace(empty, inventory=self._taken_in(inventory, head), parts=parts)

    def _taken_in(self, inventory: Inventory, head: Json) -> Inventory:
        """Returns what a stored inventory means here. It may come from a backup, even one of another cluster."""
        ours = self._installation
        # Where kube-system may not be read, a ConfigMap that was made anew is the only sign of another cluster.
        is_foreign = inventory.cluster != ours.cluster if inventory.cluster and ours.cluster else _is_recreated(head)
        if is_foreign or is_from_backup(head):
            inventory = replace(inventory, doubt="the inventory was restored from a backup")
        if is_foreign and not inventory.target_cluster:
            inventory = moving.moved(inventory)
        key_id = inventory.key_id
        if not key_id:  # Format 1 does not name the key, but a revision's name shows whether it was ours.
            latest, digest = history.deployed(inventory.history), Digester(ours.key)
            name = latest and first_name(digest, latest.key, inventory.target_cluster, latest.fetched)
            key_id = ours.key_id if latest is None or latest.digest == name else _LOST_KEY
        return replace(inventory, cluster=ours.cluster or inventory.cluster, installation=ours.id, key_id=key_id)

    def _write(self, home: ClusterClient, stored: Stored, inventory: Inventory) -> Stored:
        app, generation = inventory.app, stored.generation + 1
        name, content = stored_name("app", app), inventory_codec.encode(inventory)
        parts = self._write_parts(home, app, generation, content) if len(content) > PART_SIZE else {}
        data = {
            "format": str(INVENTORY_VERSION),
            "app": str(app),
            "generation": str(generation),
            "parts": " ".join(parts),
            "installation": f"{self._namespace}/{self._installation.id}",
            "uid": stored.guard.uid if stored.guard else "",
        }
        inline = {_CONTENT: base64.b64encode(b"" if parts else content).decode()}
        head = stored_object("ConfigMap", self._namespace, name, "inventory", data=data, binaryData=inline)
        if stored.guard is None:
            written = home.writer.create(CONFIG_MAPS, head)
        else:
            head["data"][_CONTENT] = None  # Damage may have put it there, where it would clash with binaryData.
            written = home.writer.merge(CONFIG_MAPS, head, stored.guard)
        if stored.parts or _label_for(app) in self._littered:
            self._sweep(home, app, generation, list(parts))
        if stored.loss and self._keeping is not None:
            self._keeping.restored(CONFIG_MAPS, name, f"the inventory of the App {app} was {stored.loss}")
        return Stored(inventory, Guard.of(written), generation, parts)

    def _write_parts(self, home: ClusterClient, app: Key, generation: int, content: bytes) -> dict[str, Guard | None]:
        self._littered.add(_label_for(app))
        prefix = f"{stored_name('app', app)}-{secrets.token_hex(4)}"
        parts: dict[str, Guard | None] = {}
        for offset in range(0, len(content), PART_SIZE):
            name = f"{prefix}-{offset // PART_SIZE}"
            chunk = {_CONTENT: base64.b64encode(content[offset : offset + PART_SIZE]).decode()}
            part = stored_object("ConfigMap", self._namespace, name, "inventory-part", binaryData=chunk)
            part["metadata"]["labels"] |= {_HEAD_LABEL: _label_for(app), _GENERATION_LABEL: str(generation)}
            parts[name] = Guard.of(home.writer.create(CONFIG_MAPS, part))
        return parts

    def _sweep(self, home: ClusterClient, app: Key, generation: int, in_use: list[str]) -> None:
        """Deletes unused parts up to our generation. Later ones may belong to another writer's save in progress."""
        with contextlib.suppress(ClusterError):
            selector = f"{_HEAD_LABEL}={_label_for(app)}"
            for part in list(home.reader.items(CONFIG_MAPS, self._namespace, selector, metadata_only=True)):
                metadata = part["metadata"]
                written_for = metadata["labels"].get(_GENERATION_LABEL, "")
                if metadata["name"] not in in_use and written_for.isdecimal() and int(written_for) <= generation:
                    home.writer.delete(CONFIG_MAPS, self._namespace, metadata["name"], Guard.of(part))
            self._littered.discard(_label_for(app))


def _set_aside(empty: Stored, damage: str) -> Stored:
    return replace(empty, inventory=replace(empty.inventory, doubt=damage), damage=damage)


def is_from_backup(head: Json) -> bool:
    """Whether an inventory's ConfigMap was put there by a restore, and gitopsd has not written it since."""
    return _is_recreated(head) or _is_written_by_others(head)


def _is_recreated(head: Json) -> bool:
    return dig(head, "data", "uid") not in (None, "", head["metadata"]["uid"])


def _is_written_by_others(head: Json) -> bool:
    """Whether the last to set the head's generation was not gitopsd, which changes it with every write."""
    entries = head["metadata"].get("managedFields") or ()
    owners = {one.get("manager") for one in entries if dig(one, "fieldsV1", "f:data", "f:generation") is not None}
    return bool(owners) and FIELD_MANAGER not in owners


def _unwritable(cause: str) -> StateError:
    return StateError(f"cannot store the inventory: {cause}", reason=Reason.STATE_UNWRITABLE)


def _refusal_of(head: Json) -> StateError | None:
    try:
        with contextlib.suppress(ValueError):
            check_version((head.get("data") or {}).get("format"), head, INVENTORY_VERSION)
    except StateError as refusal:
        return refusal
    return None


def _label_for(app: Key) -> str:
    return stored_name("app", app).rpartition("-")[2]
