"""What happens to an App's objects once the App is no longer configured."""

import time
from dataclasses import replace

from gitopsd.core.errors import ClusterError, ConflictError
from gitopsd.core.inventory import prune
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.inventory.prune import PruneRules
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.spec.app import App, PruneGuard
from gitopsd.core.status import AppStatus, Circumstances, RemovedApp, conclude
from gitopsd.reconcile.claims import Claimant, Claims
from gitopsd.reconcile.ledger import InventoryTransaction
from gitopsd.reconcile.prune.pruner import Pruning, Surroundings
from gitopsd.reconcile.result import ReconcileResult
from gitopsd.runtime.clusters.live_cache import UNKNOWN
from gitopsd.runtime.services import Services

HELD, DELETING = "held", "deleting"
_TIMEOUT = 300.0
# The App's own guard was worked into its records when the removal began.
_NO_GUARD = PruneGuard.model_validate({"maxPercent": 100, "protectedKinds": []})


def deletes_on_removal(app: App) -> bool:
    return app.spec.deletion_policy == "Delete" and app.spec.mode != "observe" and not app.spec.suspend


def begin(services: Services, app: App, needs: tuple[Key, ...], *, held: bool) -> None:
    """Stores the decision, so that the deletions go on after a restart, when the App's spec is lost."""
    txn, now = InventoryTransaction.read(services, app.key), time.time()
    for object_id, record in txn.records.items():
        is_own_namespace = app.spec.create_namespace and object_id == ("", "Namespace", "", app.spec.namespace)
        keep = record.keep or is_own_namespace or object_id.kind in app.spec.prune_guard.protected_kinds
        left_after = record.left_after or txn.stored.revision
        txn.records[object_id] = replace(
            record, left_at=record.left_at or now, left_after=left_after, keep=keep, held=False, live_digest=""
        )
    if txn.records:
        txn.save(render_key="", applied="", removal=HELD if held else DELETING, needs=needs)


def call_off(services: Services, app: Key) -> None:
    """For an App that came back, but never got as far as a pass that would have ended its earlier removal."""
    if services.inventories.cached(app).inventory.removal:
        InventoryTransaction.read(services, app).save(removal="")


def carry_on(services: Services, app: Key, since: float) -> ReconcileResult:
    """Other Apps' claims are judged at commits fetched after `since`."""
    txn, command = InventoryTransaction.read(services, app), f"gitopsd approve {app}"
    if txn.stored.removal != DELETING:
        return ReconcileResult(AppStatus(app))
    home, access = services.home.with_timeout(_TIMEOUT), txn.stored.access
    services.inventories.require_ours(home, app)
    cluster = services.clusters.of(access, home.ctx)
    if cluster.id != txn.stored.target_cluster:
        raise ClusterError(
            f"the Secret {access.namespace}/{access.secret} now leads to another cluster; nothing is deleted"
        )
    rules = PruneRules(
        services.owner(app), True, _NO_GUARD, frozenset({services.settings.state_namespace}), int(time.time())
    )
    claims = Claims(services, home.ctx, Claimant(app, access, cluster), None, since)
    pruning = Pruning(services, cluster.live, cluster.client(home.ctx), txn, claims, rules)
    try:
        pruning.decide(Surroundings(approve_command=command))
        pruning.carry_out(dry=False)
    finally:
        txn.save()
    if not txn.records and not txn.raced:
        services.inventories.remove(home, app)
    status = AppStatus(app, objects=tuple(pruning.entries[object_id] for object_id in sorted(pruning.entries)))
    return ReconcileResult(
        conclude(status, Circumstances(blocked=pruning.blocked, approve_command=command)),
        retry=pruning.retry,
        wake_in=pruning.expires_in(),
        waiting=pruning.waiting,
        newly_held=pruning.newly_held,
    )


def approve(services: Services, app: Key, digest: str | None = None) -> list[ObjectId]:
    """Covers what is held now, for a configured App or a removed one. A digest names what the caller was shown."""
    txn = InventoryTransaction.read(services, app)
    if digest is not None and (
        txn.stored.removal or digest != prune.approval_digest(txn.stored, prune.awaiting_approval(txn.stored))
    ):
        raise ConflictError("the held deletions are no longer those that were shown, so none was approved; look again")
    if txn.stored.removal == HELD and app not in services.configuration.apps:
        txn.save(removal=DELETING)
        return sorted(object_id for object_id, record in txn.records.items() if not record.keep)
    held = sorted(object_id for object_id, record in txn.records.items() if record.held)
    for object_id in held:
        txn.records[object_id] = replace(txn.records[object_id], approved=True)
    txn.save()
    return held


def left_behind(services: Services, app: Key, problem: str) -> RemovedApp | None:
    """None where nothing of the App is known to be left, as after a rename."""
    inventory = services.inventories.cached(app).inventory
    if not (count := _count_left(services, inventory)):
        return None
    message = {
        HELD: f"too many Apps were removed at once; to delete its objects, run: gitopsd approve {app}",
        DELETING: problem or "what is left is protected, marked, wanted by another App or still terminating",
    }.get(inventory.removal, "its objects were left running")
    return RemovedApp(app, count, message)


def _count_left(services: Services, inventory: Inventory) -> int:
    owner, count, cluster = services.owner(inventory.app), 0, services.clusters.known(inventory.access)
    for object_id, record in inventory.records.items():
        live = cluster.live.get(record.api_version, object_id) if cluster else UNKNOWN
        count += owner.owns(live.owner) if isinstance(live, LiveObject) else live is UNKNOWN and bool(record.uid)
    return count
