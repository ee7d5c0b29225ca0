"""What becomes of an inventory whose App turns up in another cluster, as after a restore.

The history and people's decisions stay. The records lose all that they knew of live objects. Until a build shows that
Git still has an object, it counts as a stray, so nothing is deleted on the word of another cluster's inventory. Only a
deletion that was held or approved there goes on.
"""

from collections.abc import Container, Mapping
from dataclasses import replace

from gitopsd.core.inventory.history import Revision
from gitopsd.core.inventory.inventory import Inventory, Record
from gitopsd.core.objects.identity import ObjectId


def moved(inventory: Inventory) -> Inventory:
    records = {}
    for object_id, record in inventory.records.items():
        uid = record.uid if record.ending else ""  # How a Job ended is tied to its UID.
        records[object_id] = replace(record, uid=uid, live_digest="", stray=record.stray or not _is_decided(record))
    return replace(inventory, records=records, render_key="", moved=True)


def _is_decided(record: Record) -> bool:
    return bool(record.hook) or (record.stale and (record.held or record.approved))


def arrived(
    records: Mapping[ObjectId, Record], desired: Container[ObjectId], uids: Mapping[ObjectId, str], *, is_empty: bool
) -> dict[ObjectId, Record]:
    """Ties the records to the App's objects in the new cluster, whose UIDs are in `uids`.

    A Job that had ended is not run again, except that an empty cluster needs those that succeeded.
    """
    tied = {}
    for object_id, record in records.items():
        stays_ended = record.ending is not None and (record.ending.blocks or not is_empty)
        uid = uids.get(object_id, record.uid if stays_ended else "")
        tied[object_id] = replace(record, uid=uid, stray=record.stray and object_id not in desired)
    return tied


def to_install(revision: Revision, *, has_hooks: bool, now: float) -> Revision:
    """Returns the entry of a revision that is to be rolled out in a cluster which has nothing of it.

    Its hooks have never run there, and run as for a first install. One that failed stays failed.
    """
    failed = {name: run for name, run in revision.hooks.items() if run.state == "failed"}
    installs = revision.installs if failed else True
    return revision.but(installs=installs, has_hooks=has_hooks, hooks=failed, finished=False, waiting_since=now)
