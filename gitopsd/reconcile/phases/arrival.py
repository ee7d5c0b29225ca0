"""Between the render and the diff: finds out what a new cluster has of an App whose inventory comes from another."""

import time
from dataclasses import replace

from gitopsd.core.inventory import moving
from gitopsd.core.inventory.history import deployed
from gitopsd.core.objects import kinds
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.reconcile.changes import Rendered
from gitopsd.reconcile.phases.load import Task, read_live


def arrive(task: Task, rendered: Rendered) -> None:
    """Changes the transaction in memory. `moved` stays set if the App has to be installed, until that begins."""
    txn, destination, desired = task.state.txn, task.destination, rendered.desired
    if desired is None or not txn.stored.moved:
        return
    versions = {object_id: record.api_version for object_id, record in txn.records.items()}
    versions |= {object_id: item.api_version for object_id, item in desired.objects.items()}
    destination.watch_kinds_of((api_version, object_id) for object_id, api_version in versions.items())
    uids: dict[ObjectId, str] = {}
    for object_id, api_version in versions.items():
        live = read_live(destination, api_version, object_id)
        if isinstance(live, LiveObject) and destination.owner.owns(live.owner) and not live.controller:
            uids[object_id] = live.uid
    txn.records.update(moving.arrived(txn.records, desired.objects, uids))

    entries, latest = txn.stored.history, deployed(txn.stored.history)
    # Namespaces and CRDs are often made ahead of a restore, and say nothing of what ran in the cluster.
    if latest is None or any(kinds.stage_of(object_id) != kinds.DEFINITIONS for object_id in uids):
        txn.stored = replace(txn.stored, moved=False)
    else:
        again = moving.to_install(latest, has_hooks=bool(desired.hooks), now=time.time())
        entries = tuple(again if entry is latest else entry for entry in entries)
        txn.stored = replace(txn.stored, history=entries, applied="")
