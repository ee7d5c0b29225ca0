"""What happens to an App's objects once the App is no longer configured."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from gitopsd.config.schema import API_VERSION
from gitopsd.core.errors import ClusterError
from gitopsd.core.helm import remediation
from gitopsd.core.inventory import approvals, history
from gitopsd.core.inventory.history import HelmRevision, Uninstallation
from gitopsd.core.inventory.inventory import Inventory, Record
from gitopsd.core.inventory.prune import PruneRules
from gitopsd.core.objects.helm import Operation
from gitopsd.core.objects.identity import NAMESPACE, Key, ObjectId, select_named
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.release.request import Request
from gitopsd.core.spec.app import App, PruneGuard
from gitopsd.core.spec.helm import Helm
from gitopsd.core.status import AppStatus, RemovedApp, WaysOut
from gitopsd.core.syntax.duration import format_duration
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.result import ReconcileResult
from gitopsd.reconcile.state.history import RevisionLog
from gitopsd.reconcile.state.inventory import REMOVAL_DELETING, REMOVAL_HELD, InventoryTransaction
from gitopsd.reconcile.steps.flux_inventory import not_taken_up, take_up
from gitopsd.reconcile.steps.helm_release import take_up_for_removal
from gitopsd.reconcile.steps.prune import Pruner
from gitopsd.reconcile.steps.uninstall import Outcome, Uninstaller
from gitopsd.runtime.clusters.live_cache import UNKNOWN
from gitopsd.runtime.services import Services

_TIMEOUT = 300.0


def deletes_on_removal(app: App) -> bool:
    return app.spec.deletion_policy == "Delete" and app.spec.mode != "observe" and not app.spec.suspend


def begin(services: Services, app: App, needs: tuple[Key, ...], *, held: bool) -> None:
    """Marks every object stale. That is stored, so the deletions go on after a restart, when the spec is lost."""
    txn = InventoryTransaction.read(services, app.key)
    take_up_from_flux(services, txn, app)
    mark_stale(txn, app)
    log = RevisionLog.of_latest(txn.stored.history)
    if is_release := _installed_release(txn.stored) is not None:
        log.note_release(uninstallation=remediation.uninstallation_of(app.spec, app.spec.release or Helm()))
    if txn.records or is_release:
        removal = REMOVAL_HELD if held else REMOVAL_DELETING
        txn.save(render_key="", applied="", removal=removal, needs=needs, history=log.entries)


def take_up_from_flux(services: Services, txn: InventoryTransaction, app: App) -> None:
    """Flux's resource may be deleted before we have applied any of its objects."""
    listed = not_taken_up(services.flux_inventory(app), txn.records)
    is_release = app.provenance.is_flux and app.spec.release is not None and not txn.stored.history
    # Like helm-controller, we uninstall only a release that the resource's status has seen.
    is_release = is_release and bool(services.flux_status(app.resource_id).get("history"))
    if listed or is_release:
        destination = Destination.open(
            services, app.key, app.access, services.home.ctx.with_timeout(_TIMEOUT), Request()
        )
        if not txn.records:
            txn.point_at(destination.cluster.id, app.access)
        if destination.cluster.id != txn.stored.target_cluster:
            return
        if is_release:
            take_up_for_removal(app, destination, txn)
        else:
            take_up(app, listed, destination, txn)


def _installed_release(inventory: Inventory) -> HelmRevision | None:
    """Returns the latest revision of an App that is a Helm release, unless that has been uninstalled."""
    latest = history.deployed(inventory.history)
    if latest is None or latest.release is None or inventory.moved:
        return None
    return None if latest.release.operation is Operation.UNINSTALL and latest.finished else latest.release


def mark_stale(txn: InventoryTransaction, app: App) -> None:
    """Changes the records, in memory, to those of an App that was removed with this spec."""
    now = time.time()
    txn.stored = replace(txn.stored, protected_kinds=tuple(app.spec.prune_guard.protected_kinds))
    for object_id, stored in txn.records.items():
        record = stored if stored.stale else approvals.without_hold(stored)  # That hold was about a write.
        is_own_namespace = app.spec.create_namespace and object_id == ObjectId(*NAMESPACE, "", app.spec.namespace)
        keep = record.keep or is_own_namespace or object_id.kind in app.spec.prune_guard.protected_kinds
        left_after = record.left_after or txn.stored.revision
        txn.records[object_id] = replace(
            record, left_at=record.left_at or now, left_after=left_after, keep=keep, held=False, live_digest=""
        )


def decline(services: Services, app: Key, names: Sequence[str]) -> list[ObjectId]:
    """Ends the hold on the named objects of a held removal, or on all. `carry_on` then leaves them running unmanaged.

    With the last of them it also lets go of the objects that were to be kept anyway, which ends the removal.
    """
    txn = InventoryTransaction.read(services, app)
    held = {object_id for object_id, record in txn.records.items() if not (record.keep or record.declined)}
    declined = {select_named(name, held, f"the objects that the removal of {app} deletes") for name in names} or held
    for object_id in list(txn.records) if declined == held else declined:
        txn.records[object_id] = replace(txn.records[object_id], declined=True, approved=False)
    txn.save()
    return sorted(declined)


def call_off(services: Services, app: Key) -> None:
    """Ends an earlier removal, for an App that came back and left again before any reconcile had ended it."""
    if services.inventories.cached(app).inventory.removal:
        InventoryTransaction.read(services, app).save(removal="")


def carry_on(services: Services, app: Key, fetched_after: float) -> ReconcileResult:
    """Deletes what can go by now, and the inventory with the last of it. `fetched_after` is as for `Claims`.

    A held removal deletes nothing, and only lets go of the objects that are declined, gone or another App's.
    """
    txn = InventoryTransaction.read(services, app)
    if not txn.stored.removal:
        return ReconcileResult(AppStatus(app))
    home = services.home.with_timeout(_TIMEOUT)
    services.inventories.require_ours(home, app)
    destination, deletes = _destination(services, txn), txn.stored.removal == REMOVAL_DELETING
    claims = Claims(services, destination, None, fetched_after)
    pruner = partial(_pruner, services, txn, destination, claims, deletes=deletes)
    release = _installed_release(txn.stored) if deletes else None
    # Another App may have taken the release over, as after a rename.
    uninstalls = release is not None and not claims.namesakes_of_release(release.name, release.storage_namespace)
    try:
        outcome = _uninstall(txn, destination, claims, pruner) if uninstalls else Outcome(pruner().prune(Request()))
    finally:
        txn.save()
    done = outcome.result(AppStatus(app), WaysOut.of(app, is_daemon=True))
    if not txn.records and not txn.raced and (outcome.is_done or not uninstalls):
        services.inventories.remove(home, app)
    return done


def _uninstall(
    txn: InventoryTransaction, destination: Destination, claims: Claims, pruner: Callable[[], Pruner]
) -> Outcome:
    """It enters the history only with its first hook or its end. Until then, the App can return as it left."""
    log = before = RevisionLog.of_latest(txn.stored.history)
    if log.release.operation is not Operation.UNINSTALL:
        log = RevisionLog.of_latest(remediation.with_deletion(log.entries, Operation.UNINSTALL, "removal", time.time()))
    try:
        return Uninstaller(_stand_in(txn.stored, log.release), destination, txn, claims, log, pruner).run(Request())
    finally:
        destination.cluster.health.forget(txn.stored.app)
        before.note_release(uninstallation=log.release.uninstallation)
        txn.stored = replace(txn.stored, history=(log if log.begun.hooks or log.begun.finished else before).entries)


def _stand_in(inventory: Inventory, release: HelmRevision) -> App:
    """Returns an App with all that the delete hooks need of the spec, which is gone."""
    spec = {
        "sourceRef": {"name": "removed"},
        "timeout": format_duration((release.uninstallation or Uninstallation()).timeout),
        "pruneGuard": {"protectedKinds": inventory.protected_kinds},
    }
    return App.model_validate(
        {"apiVersion": API_VERSION, "kind": "App", "metadata": inventory.app._asdict(), "spec": spec}
    )


def dry_run(services: Services, txn: InventoryTransaction, claims: Callable[[Destination], Claims]) -> AppStatus:
    """What the removal would do with these records. The transaction is changed, and must not be saved."""
    app, destination = txn.stored.app, _destination(services, txn)
    pruned = _pruner(services, txn, destination, claims(destination), deletes=True).prune(Request(dry_run=True))
    notes = (
        ("its Helm release is uninstalled, with the chart's delete hooks",) if _installed_release(txn.stored) else ()
    )
    return Outcome(pruned, notes=notes).result(AppStatus(app), WaysOut.of(app, is_daemon=True)).status


def _destination(services: Services, txn: InventoryTransaction) -> Destination:
    app, access = txn.stored.app, txn.stored.access
    destination = Destination.open(services, app, access, services.home.ctx.with_timeout(_TIMEOUT), Request())
    if destination.cluster.id != txn.stored.target_cluster:
        secret = f"{access.namespace}/{access.secret}"
        raise ClusterError(f"the Secret {secret} now leads to another cluster; nothing is deleted")
    return destination


def _pruner(
    services: Services, txn: InventoryTransaction, destination: Destination, claims: Claims, *, deletes: bool
) -> Pruner:
    # The App's objects of a protected kind are marked to be kept, so the guard holds only those that own one.
    guard = PruneGuard.model_validate({"maxPercent": 100, "protectedKinds": txn.stored.protected_kinds})
    rules = PruneRules(destination.owner, deletes, guard, frozenset({services.settings.state_namespace}), 0)
    if (release := _installed_release(txn.stored)) and release.uninstallation:
        rules = replace(rules, propagation=release.uninstallation.propagation)
    return Pruner(destination, txn, claims, rules, WaysOut.of(txn.stored.app, is_daemon=True))


def why_held(app: Key) -> str:
    ways_out = WaysOut.of(app, is_daemon=True)
    advice = f"to delete its objects, run: {ways_out.approve}; to leave them running, run: {ways_out.decline}"
    return f"too many Apps, or too many of an AppSet's objects, were removed together; {advice}"


def left_behind(services: Services, app: Key, problem: str) -> RemovedApp | None:
    """Returns None if nothing of the App is known to be left, as after a rename."""
    inventory = services.inventories.cached(app).inventory
    is_uninstalling = inventory.removal == REMOVAL_DELETING and _installed_release(inventory) and problem
    if not ((count := _count_left(services, inventory)) or is_uninstalling):
        return None
    messages = {
        REMOVAL_HELD: why_held(app),
        REMOVAL_DELETING: problem or "what is left is protected, marked, wanted by another App or still terminating",
    }
    return RemovedApp(app, count, messages.get(inventory.removal, "its objects were left running"))


def _count_left(services: Services, inventory: Inventory) -> int:
    owner, cluster = services.owner(inventory.app), services.clusters.known(inventory.access)

    def is_left(object_id: ObjectId, record: Record) -> bool:
        if record.stale and record.declined and inventory.removal:
            return False
        live = cluster.live.get(record.api_version, object_id) if cluster else UNKNOWN
        if live is UNKNOWN:
            return bool(record.uid)
        return isinstance(live, LiveObject) and owner.owns(live.owner)

    return sum(is_left(object_id, record) for object_id, record in inventory.records.items())
