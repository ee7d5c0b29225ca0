"""What keeps an App from following its Source, and the approval of held deletions.

Suspensions, pins and approvals are stored in the inventory, so they outlast restarts and reloads. `select_target`
reads them.
"""

import time
from dataclasses import replace

import orjson

from gitopsd.core.errors import BuildError, ConflictError, GitopsdError, NotFoundError, SourceError
from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import Pin, Revision, Suspension
from gitopsd.core.inventory.prune import approval_digest, awaiting_approval
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.reason import Reason
from gitopsd.core.spec.app import App
from gitopsd.reconcile.claims import SourceRevision
from gitopsd.reconcile.state.inventory import REMOVAL_DELETING, REMOVAL_HELD, InventoryTransaction
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import Services


def suspend(services: Services, app: Key, reason: str, seconds: float | None) -> None:
    now = time.time()
    suspension = Suspension(since=now, reason=reason, until=now + seconds if seconds else 0)
    InventoryTransaction.read(services, app).save(suspension=suspension)


def resume(services: Services, app: App) -> None:
    """Ends a suspension and a pin."""
    _refuse_if_suspended_by_spec(app)
    InventoryTransaction.read(services, app.key).save(suspension=None, pin=None)


def roll_back(services: Services, app: App, to: int | None) -> Revision:
    """Pins the App to a revision: by default, the last one that went well before the deployed one."""
    txn = InventoryTransaction.read(services, app.key)
    stored, now = txn.stored, time.time()
    if app.spec.mode == "observe":
        raise GitopsdError(f"{app.key} only observes, so there is nothing to roll back", reason=Reason.CANNOT_ROLL_BACK)
    _refuse_if_suspended_by_spec(app)
    if to is None:
        target = history.previous(stored.history, stored.pin)
    elif (target := next((entry for entry in stored.history if entry.id == to), None)) is None:
        raise NotFoundError(f"the history of {app.key} has no revision {to}; see `gitopsd history {app.key}`")
    if target is None or not target.began:
        why = f"revision {to} was never applied" if target else "no earlier revision went well; name one with --to"
        raise GitopsdError(f"cannot roll {app.key} back: {why}", reason=Reason.CANNOT_ROLL_BACK)
    # The caller learns now if the commit can no longer be had.
    reference = orjson.loads(target.spec).get("sourceRef") or {}
    source_key = Key(reference.get("namespace") or app.key.namespace, reference.get("name", ""))
    try:
        if source := services.configuration.sources.get(source_key):
            services.sources.at(source, target.commit)
    except SourceError as error:
        raise GitopsdError(f"cannot roll {app.key} back: {error.message}", reason=Reason.CANNOT_ROLL_BACK) from None
    # A pin holds the App still just as a suspension does, and a suspended App could not go back.
    txn.save(pin=Pin(to=target, since=now), suspension=None)
    return target


def approve(services: Services, app: Key, digest: str | None = None) -> list[ObjectId]:
    """Approves what is held now, for a configured App or a removed one. A digest names what the caller was shown."""
    txn = InventoryTransaction.read(services, app)
    stored = txn.stored
    if digest is not None and (stored.removal or digest != approval_digest(stored, awaiting_approval(stored))):
        raise ConflictError("the held deletions are no longer those that were shown, so none was approved; look again")
    if stored.removal == REMOVAL_HELD and app not in services.configuration.apps:
        txn.save(removal=REMOVAL_DELETING)
        return sorted(object_id for object_id, record in txn.records.items() if not record.keep)
    held = sorted(object_id for object_id, record in txn.records.items() if record.held)
    for object_id in held:
        txn.records[object_id] = replace(txn.records[object_id], approved=True)
    txn.save()
    return held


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


def head_differs(services: Services, app: App, head: SourceRevision, refresh_after: float, revision: Revision) -> bool:
    """Whether the head has other files than this revision had, or one of that revision's inputs has changed."""
    if services.renders.content_digest(app, head.artifact) != revision.key:
        return True
    build = BuildRequest(app, head.artifact, services.home.ctx.with_timeout(app.spec.timeout), refresh_after)
    return services.inputs.changed(build, dict(revision.fetched))


def as_it_was(services: Services, app: App, head: SourceRevision, revision: Revision) -> tuple[App, SourceRevision]:
    """The App with the build fields of an earlier revision, and its Source at that revision's commit."""
    earlier = services.renders.earlier(app, revision)
    source = services.configuration.all_sources.get(earlier.source_key, head.source)
    if earlier.source_key != app.source_key and not source.admits(app):
        raise BuildError(f"revision {revision.id} came from a Source that this App may no longer use")
    return earlier, SourceRevision(source, services.sources.at(source, revision.commit), is_past=True)


def _refuse_if_suspended_by_spec(app: App) -> None:
    if app.spec.suspend:
        message = f"{app.key} is suspended by its spec; set `suspend: false` there"
        raise GitopsdError(message, reason=Reason.SUSPENDED_BY_SPEC)
