"""An App's inventory, as a pass changes it."""

from dataclasses import replace
from typing import Any

from gitopsd.core.inventory.inventory import Inventory, Record
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.spec.access import Access
from gitopsd.runtime.services import STATE_TIMEOUT, Services


class InventoryTransaction:
    def __init__(self, services: Services, inventory: Inventory) -> None:
        self._services = services
        self.stored = self._base = inventory
        """As this pass last read or saved it."""
        self.records: dict[ObjectId, Record] = dict(inventory.records)
        self.raced = False
        """Someone else changed it meanwhile, so it may hold entries that this pass has not seen."""

    @classmethod
    def read(cls, services: Services, app: Key) -> "InventoryTransaction":
        return cls(services, services.inventories.reload(services.home.with_timeout(STATE_TIMEOUT), app).usable())

    def point_at(self, cluster: str, access: Access) -> bool:
        """Whether that sets records aside: those about one cluster must never lead to a deletion on another."""
        has_moved = cluster != self.stored.target_cluster and bool(self.records)
        if has_moved:
            self.records, self.stored = {}, replace(self.stored, records={}, render_key="", applied="", baseline=0)
        if (cluster, access) != (self.stored.target_cluster, self.stored.access):
            self.stored = replace(self.stored, target_cluster=cluster, access=access)
        return has_moved

    def save(self, **header: Any) -> None:
        changed = replace(self.stored, records=dict(self.records), **header)
        if changed != self._base:
            # Its own deadline: a pass that ran out of time still stores how far it got.
            saved = self._services.inventories.save(
                self._services.home.with_timeout(STATE_TIMEOUT), self._base, changed
            )
            self.stored = self._base = changed
            self.raced = self.raced or saved is not changed

    def stale(self) -> list[ObjectId]:
        return [object_id for object_id, record in self.records.items() if record.stale]
