"""What happens to an App's objects once the App is no longer configured."""

import time
from dataclasses import replace

from gitopsd.core.errors import ClusterError
from gitopsd.core.inventory.inventory import Inventory, Record
from gitopsd.core.inventory.prune import PruneRules
from gitopsd.core.objects.identity import NAMESPACE, Key, ObjectId
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.release.request import Request
from gitopsd.core.spec.app import App, PruneGuard
from gitopsd.core.status import AppStatus, Circumstances, RemovedApp, WaysOut, conclude
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.result import Event, ReconcileResult, Requeue, seconds_until
from gitopsd.reconcile.state.inventory import REMOVAL_DELETING, REMOVAL_HELD, InventoryTransaction
from gitopsd.reconcile.steps.prune import Pruner
from gitopsd.runtime.clusters.live_cache import UNKNOWN
from gitopsd.runtime.services import Services

_TIMEOUT = 300.0
# The App's own guard was worked into its records when the removal began.
_NO_GUARD = PruneGuard.model_validate({"maxPercent": 100, "protectedKinds": []})


def deletes_on_removal(app: App) -> bool:
    return app.spec.deletion_policy == "Delete" and app.spec.mode != "observe" and not app.spec.suspend


def begin(services: Services, app: App, needs: tuple[Key, ...], *, held: bool) -> None:
    """Marks every object stale. That is stored, so the deletions go on after a restart, when the spec is lost."""
    txn, now = InventoryTransaction.read(services, app.key), time.time()
    for object_id, record in txn.records.items():
        is_own_namespace = app.spec.create_namespace and object_id == ObjectId(*NAMESPACE, "", app.spec.namespace)
        keep = record.keep or is_own_namespace or object_id.kind in app.spec.prune_guard.protected_kinds
        left_after = record.left_after or txn.stored.revision
        txn.records[object_id] = replace(
            record, left_at=record.left_at or now, left_after=left_after, keep=keep, held=False, live_digest=""
        )
    if txn.records:
        txn.save(render_key="", applied="", removal=REMOVAL_HELD if held else REMOVAL_DELETING, needs=needs)


def call_off(services: Services, app: Key) -> None:
    """Ends an earlier removal, for an App that came back and left again before any reconcile had ended it."""
    if services.inventories.cached(app).inventory.removal:
        InventoryTransaction.read(services, app).save(removal="")


def carry_on(services: Services, app: Key, fetched_after: float) -> ReconcileResult:
    """Deletes what can go by now, and the inventory with the last of it. `fetched_after` is as for `Claims`."""
    txn = InventoryTransaction.read(services, app)
    if txn.stored.removal != REMOVAL_DELETING:
        return ReconcileResult(AppStatus(app))
    home, access = services.home.with_timeout(_TIMEOUT), txn.stored.access
    services.inventories.require_ours(home, app)
    destination = Destination.open(services, app, access, home.ctx, Request())
    if destination.cluster.id != txn.stored.target_cluster:
        secret = f"{access.namespace}/{access.secret}"
        raise ClusterError(f"the Secret {secret} now leads to another cluster; nothing is deleted")
    rules = PruneRules(destination.owner, True, _NO_GUARD, frozenset({services.settings.state_namespace}), 0)
    claims, ways_out = Claims(services, destination, None, fetched_after), WaysOut.of(app, is_daemon=True)
    try:
        pruned = Pruner(destination, txn, claims, rules, ways_out).prune(Request())
    finally:
        txn.save()
    if pruned.error is not None:
        raise pruned.error
    if not txn.records and not txn.raced:
        services.inventories.remove(home, app)
    status = AppStatus(app, objects=tuple(pruned.sorted_entries()))
    return ReconcileResult(
        conclude(status, Circumstances(blocked=pruned.blocked, ways_out=ways_out)),
        Requeue(seconds_until(pruned.wake_at), with_backoff=pruned.retry, on_any_event=pruned.waiting),
        (Event.PRUNE_HELD,) if pruned.newly_held else (),
    )


def left_behind(services: Services, app: Key, problem: str) -> RemovedApp | None:
    """Returns None if nothing of the App is known to be left, as after a rename."""
    inventory = services.inventories.cached(app).inventory
    if not (count := _count_left(services, inventory)):
        return None
    messages = {
        REMOVAL_HELD: f"too many Apps were removed at once; to delete its objects, run: gitopsd approve {app}",
        REMOVAL_DELETING: problem or "what is left is protected, marked, wanted by another App or still terminating",
    }
    return RemovedApp(app, count, messages.get(inventory.removal, "its objects were left running"))


def _count_left(services: Services, inventory: Inventory) -> int:
    owner, cluster = services.owner(inventory.app), services.clusters.known(inventory.access)

    def is_left(object_id: ObjectId, record: Record) -> bool:
        live = cluster.live.get(record.api_version, object_id) if cluster else UNKNOWN
        if live is UNKNOWN:
            return bool(record.uid)
        return isinstance(live, LiveObject) and owner.owns(live.owner)

    return sum(is_left(object_id, record) for object_id, record in inventory.records.items())
