"""An App's inventory, while a reconcile or an operation changes it."""

from dataclasses import replace
from typing import Any

from gitopsd.core.inventory.inventory import Inventory, Record
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.spec.access import Access
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.runtime.services import STATE_TIMEOUT, Services
from gitopsd.state.inventories import Inventories

# The values of `Inventory.removal`, for an App that is no longer configured.
REMOVAL_HELD = "held"
REMOVAL_DELETING = "deleting"


class InventoryTransaction:
    """Changes to `records` stay in memory until `save`, which merges them with whatever others stored meanwhile."""

    def __init__(self, inventories: Inventories, home: ClusterClient, inventory: Inventory) -> None:
        self._inventories, self._home = inventories, home
        self._base = inventory
        self.stored = inventory
        """The inventory as this transaction last read or saved it."""
        self.records: dict[ObjectId, Record] = dict(inventory.records)
        self.raced = False
        """Someone else changed it meanwhile, so it may hold records that this transaction has not seen."""

    @classmethod
    def read(cls, services: Services, app: Key) -> "InventoryTransaction":
        """Begins from what the cluster has now, and not from the cache."""
        inventory = services.inventories.reload(services.home.with_timeout(STATE_TIMEOUT), app).usable()
        return cls(services.inventories, services.home, inventory)

    def afresh(self) -> "InventoryTransaction":
        """Another transaction on this inventory, for storing something without this one's unsaved changes."""
        return InventoryTransaction(self._inventories, self._home, self._inventories.cached(self.stored.app).inventory)

    def point_at(self, cluster: str, access: Access, *, is_the_same: bool = False) -> bool:
        """Returns whether that drops the records: those about one cluster must never lead to a deletion on another.

        `is_the_same` says that it is the cluster of the records, whatever its id.
        """
        has_moved = cluster != self.stored.target_cluster and bool(self.records) and not is_the_same
        if has_moved:
            self.records = {}
            self.stored = replace(self.stored, records={}, render_key="", applied="", baseline=0, moved=True)
        if (cluster, access) != (self.stored.target_cluster, self.stored.access):
            self.stored = replace(self.stored, target_cluster=cluster, access=access)
        return has_moved

    def save(self, **header: Any) -> None:
        """Takes new values for the inventory's other fields. Sends nothing if nothing has changed."""
        changed = replace(self.stored, records=dict(self.records), **header)
        if changed != self._base:
            # It has its own deadline, so that a reconcile which ran out of time still stores how far it got.
            saved = self._inventories.save(self._home.with_timeout(STATE_TIMEOUT), self._base, changed)
            self.stored = self._base = changed
            self.raced = self.raced or saved is not changed

    def stale(self) -> list[ObjectId]:
        """The objects that Git no longer has."""
        return [object_id for object_id, record in self.records.items() if record.stale]
