"""Between the render and the diff: fits the inventory to the build, if it comes from another cluster or another key."""

import time
from dataclasses import replace

from gitopsd.core.inventory import moving
from gitopsd.core.inventory.history import deployed
from gitopsd.core.objects import kinds
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.release.digests import LOST
from gitopsd.core.release.target import begun
from gitopsd.core.render.desired import DesiredSet
from gitopsd.reconcile.changes import Rendered
from gitopsd.reconcile.phases.load import Task, read_live


def arrive(task: Task, rendered: Rendered) -> None:
    """Changes the transaction in memory."""
    txn, desired = task.state.txn, rendered.desired
    if desired is None:
        return
    if txn.stored.moved:
        _find_objects(task, desired)
    if (current := begun(txn.stored.history, rendered.digests)) is not None and not current.output:
        # A Job that is gone stays so only while its record has the digest of its manifest.
        for object_id, item in desired.objects.items():
            if (record := txn.records.get(object_id)) is not None and record.manifest == LOST:
                txn.records[object_id] = replace(record, manifest=item.digest)


def _find_objects(task: Task, desired: DesiredSet) -> None:
    """`moved` stays set if the App has to be installed, until that begins."""
    txn, destination = task.state.txn, task.destination
    versions = {object_id: record.api_version for object_id, record in txn.records.items()}
    versions |= {object_id: item.api_version for object_id, item in desired.objects.items()}
    destination.watch_kinds_of((api_version, object_id) for object_id, api_version in versions.items())
    uids: dict[ObjectId, str] = {}
    for object_id, api_version in versions.items():
        live = read_live(destination, api_version, object_id)
        if isinstance(live, LiveObject) and destination.owner.owns(live.owner) and not live.controller:
            uids[object_id] = live.uid
    # Namespaces and CRDs are often made ahead of a restore, and say nothing of what ran in the cluster.
    is_empty = all(kinds.stage_of(object_id) == kinds.DEFINITIONS for object_id in uids)
    txn.records.update(moving.arrived(txn.records, desired.objects, uids, is_empty=is_empty))

    entries, latest = txn.stored.history, deployed(txn.stored.history)
    if latest is None or not is_empty:
        txn.stored = replace(txn.stored, moved=False)
    else:
        again = moving.to_install(latest, has_hooks=bool(desired.hooks), now=time.time())
        entries = tuple(again if entry is latest else entry for entry in entries)
        txn.stored = replace(txn.stored, history=entries, applied="")
