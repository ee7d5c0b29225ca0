"""Says how an App stands from its inventory and its live objects alone, for when no commit is at hand to build."""

from gitopsd.core.health.status import Health
from gitopsd.core.inventory.inventory import ANY_DIGEST, Inventory, Record
from gitopsd.core.inventory.records import live_digest_of
from gitopsd.core.objects.identity import JOB, ObjectId
from gitopsd.core.status import Action, AppStatus, ChangeSetEntry, Circumstances, conclude
from gitopsd.reconcile.destination import Destination
from gitopsd.runtime.clusters.live_cache import UNKNOWN


def last_known_status(destination: Destination, inventory: Inventory, key_id: str) -> AppStatus:
    """An object has drifted if it is gone, or is not as it was last verified. What Git would make of that is unknown.

    `key_id` names today's key. Digests that were made with another one show nothing.
    """
    records = {found: one for found, one in inventory.records.items() if one.uid and not (one.stale or one.hook)}
    if destination.cluster.id != inventory.target_cluster:
        records = {}
    destination.watch_kinds_of((record.api_version, object_id) for object_id, record in records.items())
    is_comparable = inventory.key_id == key_id
    entries = (_entry(destination, found, record, is_comparable) for found, record in sorted(records.items()))
    return conclude(AppStatus(inventory.app, objects=tuple(entries)), Circumstances())


def _entry(destination: Destination, object_id: ObjectId, record: Record, is_comparable: bool) -> ChangeSetEntry:
    live = destination.live(record.api_version, object_id)
    if live is UNKNOWN:
        return ChangeSetEntry(object_id, record.api_version, Action.UNCHANGED)
    health, drift = live.health if live else Health.NOT_FOUND, ""
    if live is None and (record.outcome is not None or object_id.group_kind == JOB):
        health = Health.UNKNOWN  # Such an object is often removed once it has ended.
    elif record.live_digest != ANY_DIGEST and not record.skipped:
        if live is None:
            drift = "it was deleted, or has lost its labels"
        elif is_comparable and record.live_digest not in ("", live_digest_of(live)):
            drift = "it has changed since it was last compared with Git"
    action = Action.SKIPPED if drift else Action.UNCHANGED
    return ChangeSetEntry(object_id, record.api_version, action, health, drift, drifted=bool(drift))
