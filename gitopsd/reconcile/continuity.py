"""Keeps an App's history and pin in force when what they were stored beside has changed.

That can be the installation's key, the App's name, or files and inputs that make no difference to the manifests.
"""

import time
from dataclasses import replace

from gitopsd.core.errors import GitopsdError
from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import Pin, Revision, Suspension
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.digest import content_of
from gitopsd.core.objects.identity import JOB
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.release.digests import LOST, RevisionDigests, applied_digest, without_keyed_inputs
from gitopsd.core.release.request import Request
from gitopsd.core.spec.app import App
from gitopsd.core.status import failed_with
from gitopsd.reconcile import overrides
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.phases.load import read_live
from gitopsd.reconcile.result import ReconcileResult, waiting
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.runtime.fetches import FetchPending
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import STATE_TIMEOUT, Services
from gitopsd.runtime.sources import SourceRevision


def carry_over(services: Services, app: App, head: SourceRevision, request: Request) -> Inventory:
    """Returns the inventory by which to select the App's revision. A dry run changes it only in memory."""
    inventories = services.inventories
    stored = inventories.cached(app.key)
    if stored.refusal is not None or not inventories.is_ours(app.key):
        return stored.inventory
    inventory = stored.inventory
    if stored.guard is None and not stored.is_unsaved:
        inventory = _inherited(services, app, head, request, inventory)
    if inventory.key_id != services.installation.key_id:
        inventory = _rekeyed(services, app, head, inventory)
    if inventory is not stored.inventory:
        inventories.amend(stored.inventory, inventory)
    if not request.dry_run:
        inventories.flush(services.home.with_timeout(STATE_TIMEOUT), app.key)
    return inventories.cached(app.key).inventory


def _rekeyed(services: Services, app: App, head: SourceRevision, inventory: Inventory) -> Inventory:
    """Digests again, with today's key, the revisions that a build may be compared with.

    Their files and specs can be had again. What their ConfigMaps and Secrets held cannot, and is taken to be what the
    next build reads.
    """

    def rekeyed(entry: Revision, otherwise: str = "") -> Revision:
        try:
            then, at = overrides.as_it_was(services, app, head, entry)
            key: str = content_of(services.renders.key_at(then, at.artifact))
        except GitopsdError:
            key = otherwise
        return entry.but(key=key, fetched=without_keyed_inputs(entry.fetched), output="")

    latest, pin = history.deployed(inventory.history), inventory.pin
    entries = tuple(rekeyed(entry) if entry is latest else entry for entry in inventory.history)
    if pin is not None and pin.avoids is not None:
        # If the failed commit cannot be had, the head may well hold the same files.
        avoids = rekeyed(pin.avoids, services.renders.content_digest(app, head.artifact))
        entries = tuple(entry.but(key=avoids.key) if entry.id == avoids.id else entry for entry in entries)
        pin = pin.but(avoids=avoids)
    applied = applied_digest(services.digest, latest.digest, app.spec) if latest and latest.finished else ""
    runs = {
        object_id: replace(record, manifest=LOST, shape="")
        for object_id, record in inventory.records.items()
        if record.manifest and (object_id.group_kind == JOB or record.ending)
    }
    inventory = replace(inventory, records={**inventory.records, **runs}, key_id=services.installation.key_id)
    return replace(inventory, history=entries, pin=pin, applied=applied, render_key="")


def _inherited(services: Services, app: App, head: SourceRevision, request: Request, empty: Inventory) -> Inventory:
    """Returns the first inventory of an App, which may be a pinned or suspended one under a new name.

    An App that builds the same directory takes over the history and what was decided. One that only shares objects
    is suspended, since the earlier revisions are not its own.
    """
    now, configuration = time.time(), services.configuration
    held_still = {
        inventory.app: inventory
        for inventory in services.inventories.overridden()
        if inventory.pin or (inventory.suspension and inventory.suspension.holds_at(now))
        if inventory.app not in configuration.every_app
    }
    if not held_still or app.spec.mode == "observe":
        return empty
    ctx = services.home.ctx.with_timeout(app.spec.timeout)
    destination = Destination.open(services, app.key, app.access, ctx, request)
    build = BuildRequest(app, head.artifact, ctx, request.refresh_after)
    desired = services.renders.desired(build, retry=bool(request.refresh_after))
    for old in held_still.values():
        shared = (desired.objects[object_id] for object_id in old.records.keys() & desired.objects.keys())
        found = (read_live(destination, item.api_version, item.id) for item in shared)
        if not any(isinstance(live, LiveObject) and services.owner(old.app).owns(live.owner) for live in found):
            continue
        latest = history.deployed(old.history)
        then = (
            history.app_at(app, latest, services.digest) if latest and old.app.namespace == app.key.namespace else None
        )
        if then is not None and (then.source_key, then.spec.path) == (app.source_key, app.spec.path):
            return replace(empty, history=old.history, pin=old.pin, suspension=old.suspension, key_id=old.key_id)
        why = f"it would take over objects of the App {old.app}, which was {'pinned' if old.pin else 'suspended'}"
        return replace(empty, suspension=Suspension(since=now, reason=why))
    return empty


def follow_avoided(
    services: Services, app: App, head: SourceRevision, request: Request, pin: Pin, done: ReconcileResult
) -> ReconcileResult:
    """Under an automatic pin, notes that the head is still the failed revision, or reports that it cannot be built.

    What that revision renders may follow the cluster's state, so the stored digest of it has to keep up.
    """
    if (avoids := pin.avoids) is None:
        return done
    build = BuildRequest(app, head.artifact, services.home.ctx.with_timeout(app.spec.timeout), request.refresh_after)
    key = services.renders.key(app, head.artifact)
    try:
        desired = services.renders.desired(build, retry=False)
    except FetchPending as pending:
        return waiting(done, pending)
    except GitopsdError as error:
        if not services.renders.has_other_inputs(build, avoids) or done.status.failed:
            return done
        return replace(done, status=failed_with(done.status, error), requeue=replace(done.requeue, with_backoff=True))
    digests = RevisionDigests(
        services.digest, app.spec, "", key, content_of(key), desired.input_digests, output=desired.output
    )
    if not digests.describes(avoids):
        return replace(done, requeue=done.requeue.no_later_than(0))  # The head has changed since the selection.
    stored = services.inventories.cached(app.key).inventory
    entry = next((entry for entry in stored.history if entry.id == avoids.id), None)
    # A pin can be set while the head is a later revision, which is frozen. That one has not failed.
    if request.dry_run or stored.pin != pin or entry is None or entry.key != avoids.key:
        return done
    restated = digests.restated(avoids, head.id, services.inputs.chart_commit(build))
    if restated != avoids:
        entries = tuple(restated if old is entry else old for old in stored.history)
        txn = InventoryTransaction(services.inventories, services.home, stored)
        txn.save(history=entries, pin=pin.but(avoids=restated))
    return done
