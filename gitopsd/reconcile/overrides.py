"""What keeps an App from following its Source, and the decisions that end its holds.

Suspensions, pins and approvals are stored in the inventory, so they outlast restarts and reloads. `select_target`
reads them.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

from gitopsd.core.destruction import destruction_of
from gitopsd.core.errors import BuildError, ConflictError, GitopsdError, NotFoundError, SourceError
from gitopsd.core.inventory import approvals, history
from gitopsd.core.inventory.history import Pin, Revision, Suspension
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.identity import Key, ObjectId, select_named
from gitopsd.core.reason import Reason
from gitopsd.core.spec.app import App
from gitopsd.core.status import Action, AppStatus
from gitopsd.core.text import listed
from gitopsd.reconcile import finalize
from gitopsd.reconcile.state.inventory import REMOVAL_DELETING, REMOVAL_HELD, InventoryTransaction
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceRevision


def suspend(services: Services, app: Key, reason: str, seconds: float | None) -> None:
    now = time.time()
    suspension = Suspension(since=now, reason=reason, until=now + seconds if seconds else 0)
    InventoryTransaction.read(services, app).save(suspension=suspension)


def resume(services: Services, app: App) -> None:
    """Ends a suspension and a pin."""
    _refuse_if_suspended_by_spec(app)
    InventoryTransaction.read(services, app.key).save(suspension=None, pin=None)


def pin_for_rollback(services: Services, app: App, to: int | None) -> Pin:
    """The pin to a revision: by default, the last one that went well before the deployed one. It stores nothing."""
    stored = InventoryTransaction.read(services, app.key).stored
    if app.spec.mode == "observe":
        raise GitopsdError(f"{app.key} only observes, so there is nothing to roll back", reason=Reason.CANNOT_ROLL_BACK)
    _refuse_if_suspended_by_spec(app)
    if to is None:
        target = history.previous(stored.history, stored.pin)
    elif (target := next((entry for entry in stored.history if entry.id == to), None)) is None:
        raise NotFoundError(f"the history of {app.key} has no revision {to}; see `gitopsd history {app.key}`")
    if target is None or not target.began or target.only_deletes:
        why = "no earlier revision went well; name one with --to"
        if target is not None:
            why = f"revision {to} only deleted objects" if target.began else f"revision {to} was never applied"
        raise GitopsdError(f"cannot roll {app.key} back: {why}", reason=Reason.CANNOT_ROLL_BACK)
    # The caller learns now if the commit can no longer be had.
    try:
        reference = history.spec_of(target, services.digest).source_ref
        if reference and (source := services.configuration.sources.get(app.key_of(reference))):
            services.sources.at(source, target.built_from)
    except (BuildError, SourceError) as error:
        raise GitopsdError(f"cannot roll {app.key} back: {error.message}", reason=Reason.CANNOT_ROLL_BACK) from None
    return Pin(to=target, since=time.time())


def roll_back(services: Services, app: Key, pin: Pin) -> None:
    # A pin holds the App still just as a suspension does, and a suspended App could not go back.
    InventoryTransaction.read(services, app).save(pin=pin, suspension=None)


def approve_removal(services: Services, app: Key, digest: str | None) -> list[ObjectId]:
    """Approves what is held for an App that is no longer configured."""
    txn = InventoryTransaction.read(services, app)
    _require_digest(txn.stored, digest)
    if txn.stored.removal == REMOVAL_HELD:
        txn.save(removal=REMOVAL_DELETING)
        return sorted(object_id for object_id, record in txn.records.items() if not record.keep)
    held = approvals.awaiting_approval(txn.stored)
    for object_id in held:
        txn.records[object_id] = replace(txn.records[object_id], approved=True)
    txn.save()
    return held


def approve(services: Services, plan: AppStatus, digest: str | None, *, was_shown: bool) -> list[ObjectId]:
    """Approves the stored holds that the newest commit still calls for, as `plan` shows.

    If the caller `was_shown` that plan, they approve the losses that it names, and else those that the holds named.
    """
    txn = InventoryTransaction.read(services, plan.app)
    _require_digest(txn.stored, digest)
    stored = {object_id for object_id, record in txn.records.items() if record.held and not record.declined}
    if stored and plan.failed:
        message = f"nothing was approved, as it is unknown what Git has now: {plan.message}"
        raise ConflictError(message)
    approved = []
    for entry in plan.objects:
        record = txn.records[entry.id] if entry.id in stored else None
        if record is not None and entry.stale == record.stale and (found := destruction_of(entry)):
            named = record.named | approvals.names_in(entry.impact)
            if named != record.named and not was_shown:
                raise ConflictError(
                    f"nothing was approved, as more would be lost than the hold of {entry.id} had named: "
                    f"it {found.message}; look again, with: gitopsd diff {plan.app}"
                )
            txn.records[entry.id] = replace(record, approved=True, named=named)
            approved.append(entry.id)
        elif record is not None and entry.action is Action.HELD and not (entry.stale or record.stale):
            # It loses nothing itself, but shares a value with a Secret that is held.
            txn.records[entry.id] = replace(record, approved=True)
            approved.append(entry.id)
    txn.save()
    return sorted(approved)


def decline(services: Services, app: Key, names: Sequence[str], shown: set[ObjectId] | None) -> list[ObjectId]:
    """Ends the holds on these objects, or on all that were `shown`. The next reconcile releases the stale ones."""
    txn = InventoryTransaction.read(services, app)
    if txn.stored.removal == REMOVAL_HELD and app not in services.configuration.apps:
        return finalize.decline(services, app, names)
    held = [found for found, record in txn.records.items() if record.held and (shown is None or found in shown)]
    declined = sorted({select_named(name, held, f"the objects that {app} holds") for name in names} or held)
    for object_id in declined:
        txn.records[object_id] = replace(txn.records[object_id], declined=True, approved=False)
    txn.save()
    return declined


def require_decidable(services: Services, app: App, head: SourceRevision, plan: AppStatus, *, was_shown: bool) -> None:
    """Refuses a decision that would not be carried out now, and so might outlive its reasons.

    A plan also foresees the holds of a commit that is not synced yet, and a manual App acts on no hold until it is.
    """
    stored = InventoryTransaction.read(services, app.key).stored
    held = {object_id for object_id, record in stored.records.items() if record.held}
    deployed = history.deployed(stored.history)
    is_manual = app.spec.mode == "manual" and stored.pin is None
    if was_shown and (foreseen := sorted(plan.held() - held)):
        why = f"{listed(foreseen)} will be held only once that commit is synced"
    elif held and is_manual and deployed is not None and head_differs(services, app, head, 0, deployed):
        why = f"{app.key} is manual and has a revision waiting"
    else:
        return
    raise ConflictError(f"nothing was done, as {why}; first run: gitopsd trigger {app.key}")


def _require_digest(stored: Inventory, digest: str | None) -> None:
    """A digest names the holds that the caller was shown."""
    if digest is None:
        return
    if stored.removal or digest != approvals.approval_digest(stored, approvals.awaiting_approval(stored)):
        raise ConflictError("the held deletions are no longer those that were shown, so none was approved; look again")


def pin_automatically(services: Services, app: Key, pin: Pin) -> None:
    """An automatic rollback never replaces a pin that a person set."""
    txn = InventoryTransaction.read(services, app)
    if txn.stored.pin is None:
        txn.save(pin=pin)


def end_automatic_pin(services: Services, app: Key) -> None:
    """A pin that a person has set meanwhile stays."""
    txn = InventoryTransaction.read(services, app)
    if txn.stored.pin is not None and txn.stored.pin.avoids is not None:
        txn.save(pin=None)


def head_differs(
    services: Services, app: App, head: SourceRevision, refresh_after: float, revision: Revision
) -> bool | None:
    """Whether the head would deploy something else than this revision did. None if it cannot be built."""
    build = BuildRequest(app, head.artifact, services.home.ctx.with_timeout(app.spec.timeout), refresh_after)
    if not services.renders.has_other_inputs(build, revision):
        return False
    try:
        return services.renders.desired(build, retry=bool(refresh_after)).output != revision.output
    except GitopsdError:
        return None


def as_it_was(services: Services, app: App, head: SourceRevision, revision: Revision) -> tuple[App, SourceRevision]:
    """The App with the build fields of an earlier revision, and its Source at that revision's commit."""
    earlier = services.renders.earlier(app, revision)
    source = services.configuration.all_sources.get(earlier.source_key, head.source)
    if earlier.source_key != app.source_key and not source.admits(app):
        raise BuildError(f"revision {revision.id} came from a Source that this App may no longer use")
    return earlier, SourceRevision(source, services.sources.at(source, revision.built_from), is_past=True)


def _refuse_if_suspended_by_spec(app: App) -> None:
    if app.spec.suspend:
        message = f"{app.key} is suspended by its spec; set `suspend: false` there"
        raise GitopsdError(message, reason=Reason.SUSPENDED_BY_SPEC)
