"""What an operator can decide about an App. It is stored, so it outlasts restarts and reloads."""

import time

import orjson

from gitopsd.core.errors import GitopsdError, NotFoundError, SourceError
from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import Pin, Revision, Suspension
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.spec.app import App
from gitopsd.reconcile.ledger import InventoryTransaction
from gitopsd.runtime.services import Services


def suspend(services: Services, app: Key, reason: str, seconds: float | None) -> Suspension:
    now = time.time()
    suspension = Suspension(since=now, reason=reason, until=now + seconds if seconds else 0)
    InventoryTransaction.read(services, app).save(suspension=suspension)
    return suspension


def resume(services: Services, app: App) -> None:
    """Ends a suspension and a pin."""
    if app.spec.suspend:
        raise GitopsdError(
            f"{app.key} is suspended by its spec; set `suspend: false` there", reason=Reason.SUSPENDED_BY_SPEC
        )
    InventoryTransaction.read(services, app.key).save(suspension=None, pin=None)


def roll_back(services: Services, app: App, to: int | None) -> Revision:
    """By default, to the last one before the deployed revision that went well."""
    txn = InventoryTransaction.read(services, app.key)
    stored, now = txn.stored, time.time()
    if app.spec.mode == "observe":
        raise GitopsdError(f"{app.key} only observes, so there is nothing to roll back", reason=Reason.CANNOT_ROLL_BACK)
    if app.spec.suspend:
        raise GitopsdError(
            f"{app.key} is suspended by its spec; set `suspend: false` there", reason=Reason.SUSPENDED_BY_SPEC
        )
    if to is None:
        target = history.previous(stored.history, stored.pin)
    elif (target := next((entry for entry in stored.history if entry.id == to), None)) is None:
        raise NotFoundError(f"the history of {app.key} has no revision {to}; see `gitopsd history {app.key}`")
    if target is None or not target.began:
        why = f"revision {to} was never applied" if target else "no earlier revision went well; name one with --to"
        raise GitopsdError(f"cannot roll {app.key} back: {why}", reason=Reason.CANNOT_ROLL_BACK)
    try:
        reference = orjson.loads(target.spec).get("sourceRef") or {}
        key = Key(reference.get("namespace") or app.key.namespace, reference.get("name", ""))
        if source := services.configuration.sources.get(key):
            services.sources.at(source, target.commit)
    except SourceError as error:
        raise GitopsdError(f"cannot roll {app.key} back: {error.message}", reason=Reason.CANNOT_ROLL_BACK) from None
    # A pin holds the App still just as a suspension does, and a suspended App could not go back.
    txn.save(pin=Pin(to=target, since=now), suspension=None)
    return target


def pin(services: Services, app: Key, wanted: Pin) -> None:
    """Never over an operator's."""
    txn = InventoryTransaction.read(services, app)
    if txn.stored.pin is None:
        txn.save(pin=wanted)


def unpin(services: Services, app: Key) -> None:
    """Only an automatic one."""
    txn = InventoryTransaction.read(services, app)
    if txn.stored.pin is not None and txn.stored.pin.avoids is not None:
        txn.save(pin=None)
