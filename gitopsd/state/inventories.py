"""Stores each App's inventory in ConfigMaps, and caches what was last read or written.

A small inventory lies in its head ConfigMap. A large one lies in parts, which are written first and never changed;
one guarded write of the head then switches to them, so an interrupted save leaves the previous inventory whole.
"""

import base64
import contextlib
import random
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from gitopsd.core.errors import ClusterError, StateError
from gitopsd.core.inventory.inventory import RELEASED, Inventory, rebase
from gitopsd.core.objects.identity import Json, Key, shard_title
from gitopsd.core.objects.resource import CONFIG_MAPS
from gitopsd.core.reason import Reason
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.kube.locks import KeyedLocks
from gitopsd.state import inventory_codec
from gitopsd.state.format import ROLE_LABEL, VERSION, check_version, stored_name, stored_object
from gitopsd.state.installation import Installation, create_namespace

PART_SIZE = 700_000
_CONTENT = "inventory.json.gz"
_HEAD_LABEL = "gitopsd.dev/inventory"
_GENERATION_LABEL = "gitopsd.dev/generation"
_ATTEMPTS = 12


@dataclass(frozen=True, slots=True)
class Stored:
    """An inventory, and the state of its head ConfigMap when it was read."""

    inventory: Inventory
    guard: Guard | None = None
    """It is None while nothing is stored."""
    generation: int = 0
    has_parts: bool = False
    damage: str = ""
    """Says why what is stored was set aside, and `inventory` is empty."""
    refusal: StateError | None = None
    """Set for an inventory in a newer format, which is neither used nor overwritten."""

    def usable(self) -> Inventory:
        if self.refusal is not None:
            raise self.refusal.copy()
        return self.inventory


class Inventories:
    def __init__(
        self,
        namespace: str,
        installation: Installation,
        shard: str | None = None,
        shard_of: Callable[[Key], str] = lambda _: "",
    ) -> None:
        """A daemon writes only the inventories of its `shard`. A command has none, and gives new ones to `shard_of`."""
        self._shard, self._shard_of = shard, shard_of
        self._lapses_at_load = 0
        self._lapses_at_read: dict[Key, int] = {}
        """How often the Lease had lapsed when each inventory was last known to be ours."""
        self._namespace, self._installation = namespace, installation
        self._known: dict[Key, Stored] = {}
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
                self._known[app] = self._read(home, app, head)
            elif refusal := _refusal_of(head):  # A newer format need not name its App as ours does.
                self._refused[head["metadata"]["name"]] = refusal
        parts = home.reader.items(CONFIG_MAPS, self._namespace, f"{ROLE_LABEL}=inventory-part", metadata_only=True)
        self._littered = {part["metadata"]["labels"].get(_HEAD_LABEL, "") for part in parts}

    def apps(self) -> list[Key]:
        return list(self._known)

    def cached(self, app: Key) -> Stored:
        return self._known.get(app) or Stored(self._empty(app), refusal=self._refused.get(stored_name("app", app)))

    def changed_by_others_at(self, app: Key) -> float | None:
        """Returns when a write that is not known to be ours was last noticed, by the monotonic clock."""
        return self._changed_by_others.get(app)

    def reload(self, home: ClusterClient, app: Key) -> Stored:
        with self._locks[app]:
            return self._reload(home, app)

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
                written = self._known[app] = self._write(home, stored, replace(stored.inventory, shard=shard))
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
                lost = stored.guard is None or bool(stored.damage)
                result = changed if lost or stored.inventory is base else rebase(base, changed, stored.inventory)
                if self._shard not in (None, result.shard):
                    result = replace(result, shard=self._shard or "")
                try:
                    self._known[base.app] = self._write(home, stored, result)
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
            if stored.guard is not None and stored.refusal is None and self.is_ours(app):
                home.writer.delete(CONFIG_MAPS, self._namespace, stored_name("app", app), stored.guard)
                self._sweep(home, app, stored.generation + 1, [])
                del self._known[app]

    def forget(self, app: Key) -> None:
        """Drops what is remembered of an App that is not configured, once it has no inventory either."""
        if app not in self._known:
            self._lapses_at_read.pop(app, None)
            self._changed_by_others.pop(app, None)

    def _empty(self, app: Key) -> Inventory:
        shard = self._shard_of(app) if self._shard is None else self._shard
        return Inventory(app, cluster=self._installation.cluster, installation=self._installation.id, shard=shard)

    def _reload(self, home: ClusterClient, app: Key) -> Stored:
        head = home.reader.get(CONFIG_MAPS, self._namespace, stored_name("app", app))
        if head is None:
            self._known.pop(app, None)
            self._refused.pop(stored_name("app", app), None)
        elif Guard.of(head) != self.cached(app).guard:
            self._changed_by_others[app] = time.monotonic()
            self._known[app] = self._read(home, app, head)
        return self.cached(app)

    def _read(self, home: ClusterClient, app: Key, head: Json) -> Stored:
        data = head.get("data") or {}
        generation = int(data["generation"]) if data.get("generation", "").isdecimal() else 0
        empty = Stored(self._empty(app), Guard.of(head), generation, has_parts=bool(data.get("parts")))
        try:
            check_version(data.get("format"), head)
            holders = [home.reader.get(CONFIG_MAPS, self._namespace, name) for name in data.get("parts", "").split()]
            if None in holders:
                newer = home.reader.get(CONFIG_MAPS, self._namespace, head["metadata"]["name"])
                if newer is not None and Guard.of(newer) != Guard.of(head):
                    return self._read(home, app, newer)
            chunks = (((holder or {}).get("binaryData") or {}).get(_CONTENT, "") for holder in holders or [head])
            inventory = inventory_codec.decode(b"".join(map(base64.b64decode, chunks)))
        except StateError as refusal:
            return replace(empty, refusal=refusal)
        except ValueError:
            return replace(empty, damage="the inventory was damaged")
        clusters = {inventory.cluster, self._installation.cluster} - {""}
        if inventory.app != app or len(clusters) > 1:
            return replace(empty, damage="the inventory was written for another App or cluster")
        return replace(empty, inventory=inventory)

    def _write(self, home: ClusterClient, stored: Stored, inventory: Inventory) -> Stored:
        app, generation = inventory.app, stored.generation + 1
        name, content = stored_name("app", app), inventory_codec.encode(inventory)
        parts = self._write_parts(home, app, generation, content) if len(content) > PART_SIZE else []
        data = {"format": str(VERSION), "app": str(app), "generation": str(generation), "parts": " ".join(parts)}
        inline = {_CONTENT: base64.b64encode(b"" if parts else content).decode()}
        head = stored_object("ConfigMap", self._namespace, name, "inventory", data=data, binaryData=inline)
        if stored.guard is None:
            written = home.writer.create(CONFIG_MAPS, head)
        else:
            head["data"][_CONTENT] = None  # Damage may have put it there, where it would clash with binaryData.
            written = home.writer.merge(CONFIG_MAPS, head, stored.guard)
        if stored.has_parts or _label_for(app) in self._littered:
            self._sweep(home, app, generation, parts)
        return Stored(inventory, Guard.of(written), generation, bool(parts))

    def _write_parts(self, home: ClusterClient, app: Key, generation: int, content: bytes) -> list[str]:
        self._littered.add(_label_for(app))
        prefix = f"{stored_name('app', app)}-{secrets.token_hex(4)}"
        names = []
        for offset in range(0, len(content), PART_SIZE):
            names.append(f"{prefix}-{offset // PART_SIZE}")
            chunk = {_CONTENT: base64.b64encode(content[offset : offset + PART_SIZE]).decode()}
            part = stored_object("ConfigMap", self._namespace, names[-1], "inventory-part", binaryData=chunk)
            part["metadata"]["labels"] |= {_HEAD_LABEL: _label_for(app), _GENERATION_LABEL: str(generation)}
            home.writer.create(CONFIG_MAPS, part)
        return names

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


def _unwritable(cause: str) -> StateError:
    return StateError(f"cannot store the inventory: {cause}", reason=Reason.STATE_UNWRITABLE)


def _refusal_of(head: Json) -> StateError | None:
    try:
        with contextlib.suppress(ValueError):
            check_version((head.get("data") or {}).get("format"), head)
    except StateError as refusal:
        return refusal
    return None


def _label_for(app: Key) -> str:
    return stored_name("app", app).rpartition("-")[2]
