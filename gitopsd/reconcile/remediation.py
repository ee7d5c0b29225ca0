"""Acts on the failure of a Helm release's install or upgrade, as `core.helm.remediation` decides."""

import time
from dataclasses import replace
from functools import partial

from gitopsd.core.helm import remediation
from gitopsd.core.inventory import approvals, history
from gitopsd.core.inventory.history import Pin
from gitopsd.core.inventory.prune import PruneRules
from gitopsd.core.objects.helm import Operation
from gitopsd.core.objects.identity import SECRET
from gitopsd.core.release.request import Request
from gitopsd.core.spec.app import App
from gitopsd.core.status import AppStatus, WaysOut
from gitopsd.reconcile import finalize, result
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.result import Event, ReconcileResult
from gitopsd.reconcile.state.history import RevisionLog
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.reconcile.steps.prune import Pruner
from gitopsd.reconcile.steps.uninstall import Uninstaller
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceRevision

_POLL = 1.0


def respond(
    services: Services, app: App, head: SourceRevision, done: ReconcileResult, began: float
) -> ReconcileResult | None:
    """Pins the App so that the next reconcile remediates, or says when to retry. None if neither is called for.

    `began` is when the reconcile that gave `done` did.
    """
    settings, entries = app.spec.release, services.inventories.cached(app.key).inventory.history
    undo, retry_at = remediation.response_to_failure(settings, entries)
    failed = history.deployed(entries)
    if settings is None or failed is None or failed.release is None or not (undo or retry_at):
        return None
    if done.revision != failed and Event.ROLLOUT_FAILED not in done.events:
        return None  # A newer revision is waiting, which may be the fix.
    if undo is None and retry_at <= began:
        return None  # Something has kept it from its retry, and would do so again.
    if undo is None:
        return result.to_be_retried(
            done, retry_at, is_awaited=not remediation.retries_for_ever(settings, failed.release)
        )

    txn, now = InventoryTransaction.read(services, app.key), time.time()
    if txn.stored.pin is not None or history.deployed(txn.stored.history) != failed:
        return None  # A person or another process has acted meanwhile.
    # The head may by now be a later commit, which is frozen or cannot be built. That is no reason to end the pin.
    avoids = failed.but(key=services.renders.content_digest(app, head.artifact))
    pin = partial(Pin, since=now, avoids=avoids, is_remediation=True, retry_at=retry_at)
    if undo is Operation.ROLLBACK:
        txn.save(pin=pin(to=remediation.last_deployed(entries)))
        return result.about_to_roll_back(done)

    log = RevisionLog.of_latest(remediation.with_deletion(txn.stored.history, undo, "remediation", now))
    log.note_release(uninstallation=remediation.uninstallation_of(app.spec, settings))
    if undo is Operation.UNINSTALL:
        finalize.mark_stale(txn, app)
        for object_id, record in txn.records.items():
            # The volumes stay for the next try, and may hold a database that has stored the password.
            if record.generated and object_id.group_kind == SECRET:
                txn.records[object_id] = replace(record, keep=True)
    else:
        for object_id, record in txn.records.items():
            if record.provisional and not record.stale:
                txn.records[object_id] = replace(approvals.without_hold(record), left_at=now, live_digest="")
            elif record.stale and not record.provisional:
                # The upgrade failed before it could prune these, and the earlier revision may still need them.
                txn.records[object_id] = replace(approvals.without_hold(record), left_at=0, live_digest="")
    txn.save(pin=pin(to=log.begun), history=log.entries, render_key="", applied="")
    return result.about_to_roll_back(done)


def delete(services: Services, app: App, head: SourceRevision, request: Request, rules: PruneRules) -> ReconcileResult:
    """Reconciles an App that is pinned to an uninstall or a clean-up. Raises GitopsdError."""
    ctx = services.home.ctx.with_timeout(app.spec.timeout)
    if not request.dry_run:
        services.inventories.require_ours(services.home, app.key)
    txn = InventoryTransaction.read(services, app.key)
    destination = Destination.open(services, app.key, app.access, ctx, request)
    status, ways_out = AppStatus(app.key, head.id), WaysOut.of(app.key, is_daemon=services.role.is_daemon)
    if txn.stored.moved or destination.cluster.id != txn.stored.target_cluster or app.spec.mode == "observe":
        return ReconcileResult(replace(status, ready=True))  # The failed release is in another cluster.

    claims = Claims(services, destination, head._replace(is_past=True), 0)
    log = RevisionLog.of_latest(txn.stored.history)
    if log.release.operation is Operation.UNINSTALL and log.release.uninstallation:
        rules = replace(rules, propagation=log.release.uninstallation.propagation)
    pruner = partial(Pruner, destination, txn, claims, replace(rules, enabled=True), ways_out)
    try:
        outcome = Uninstaller(app, destination, txn, claims, log, pruner).run(request)
    finally:
        if not request.dry_run:
            txn.save(history=log.entries)
    done = outcome.result(status, ways_out)
    if outcome.pruned.terminating:
        message = f"waiting for the deletion of {outcome.pruned.terminating}"
        waiting = replace(done.status, ready=False, progressing=True, message=message)
        done = replace(done, status=waiting, requeue=done.requeue.no_later_than(_POLL))
    return replace(done, revision=log.begun)


def awaiting_retry(services: Services, app: App, done: ReconcileResult, pin: Pin) -> ReconcileResult:
    """Under a remediation that has ended, says when the revision that failed is tried again."""
    settings, failed = app.spec.release, pin.avoids.release if pin.avoids else None
    entries = services.inventories.cached(app.key).inventory.history
    if settings is None or failed is None or not pin.awaits_retry(entries) or app.spec.mode == "manual":
        return done
    return result.to_be_retried(done, pin.retry_at, is_awaited=not remediation.retries_for_ever(settings, failed))
