"""Takes up the objects that Flux has deployed for a resource, so that those which leave Git are pruned."""

import time
from collections.abc import Container, Mapping
from dataclasses import replace

from gitopsd.core.inventory.inventory import Record
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import ObjectId, owner_of
from gitopsd.core.spec.app import App
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.state.inventory import InventoryTransaction


def not_taken_up(listed: Mapping[ObjectId, str], records: Mapping[ObjectId, Record]) -> dict[ObjectId, str]:
    """Returns those of Flux's objects that have never been given our labels, with their API versions."""

    def is_ours(record: Record | None) -> bool:
        return record is not None and (record.inherited or bool(record.uid and record.manifest and not record.skipped))

    return {object_id: version for object_id, version in listed.items() if not is_ours(records.get(object_id))}


def take_up(
    app: App,
    listed: Mapping[ObjectId, str],
    destination: Destination,
    txn: InventoryTransaction,
    desired: Container[ObjectId] = (),
) -> None:
    """Records as stale what Flux's inventory lists and the build lacks.

    Whoever may write the resource's status could list anything, so only the object's own labels vouch for it.
    """
    client, labels = destination.client, flux.owner_labels(app.resource_id).items()
    left = {found: version for found, version in not_taken_up(listed, txn.records).items() if found not in desired}

    def inherit(object_id: ObjectId) -> None:
        resource = client.discovery.at_any_version(client.reader, left[object_id], object_id.kind)
        if resource is None or resource.namespaced != bool(object_id.namespace):
            return
        live = client.reader.get_if_allowed(resource, object_id.namespace, object_id.name)
        if live and owner_of(live) is None and labels <= (live["metadata"].get("labels") or {}).items():
            uid = live["metadata"]["uid"]
            txn.records[object_id] = Record(resource.api_version, uid, left_at=time.time(), inherited=True)

    destination.each("read", inherit, list(left))
    if any(object_id in txn.records for object_id in left):
        txn.stored = replace(txn.stored, baseline=max(txn.stored.baseline, len(listed)))
