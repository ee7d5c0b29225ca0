"""What an operator can decide about an App. It is stored, so it outlasts restarts and reloads."""

import time

import orjson

from gitopsd.core.errors import GitopsdError, NotFoundError, SourceError
from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import Pin, Revision, Suspension
from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.app import App
from gitopsd.reconcile.ledger import Ledger
from gitopsd.runtime.services import Engine


def suspend(engine: Engine, app: Key, reason: str, seconds: float | None) -> Suspension:
    now = time.time()
    suspension = Suspension(since=now, reason=reason, until=now + seconds if seconds else 0)
    Ledger.read(engine, app).save(suspension=suspension)
    return suspension


def resume(engine: Engine, app: App) -> None:
    """Ends a suspension and a pin."""
    if app.spec.suspend:
        raise GitopsdError(f"{app.key} is suspended by its spec; set `suspend: false` there", reason="SuspendedBySpec")
    Ledger.read(engine, app.key).save(suspension=None, pin=None)


def roll_back(engine: Engine, app: App, to: int | None) -> Revision:
    """By default, to the last one before the deployed revision that went well."""
    ledger = Ledger.read(engine, app.key)
    stored, now = ledger.stored, time.time()
    if app.spec.mode == "observe":
        raise GitopsdError(f"{app.key} only observes, so there is nothing to roll back", reason="CannotRollBack")
    if app.spec.suspend:
        raise GitopsdError(f"{app.key} is suspended by its spec; set `suspend: false` there", reason="SuspendedBySpec")
    if to is None:
        target = history.previous(stored.history, stored.pin)
    elif (target := next((entry for entry in stored.history if entry.id == to), None)) is None:
        raise NotFoundError(f"the history of {app.key} has no revision {to}; see `gitopsd history {app.key}`")
    if target is None or not target.began:
        why = f"revision {to} was never applied" if target else "no earlier revision went well; name one with --to"
        raise GitopsdError(f"cannot roll {app.key} back: {why}", reason="CannotRollBack")
    try:
        reference = orjson.loads(target.spec).get("sourceRef") or {}
        key = Key(reference.get("namespace") or app.key.namespace, reference.get("name", ""))
        if source := engine.configuration.sources.get(key):
            engine.sources.at(source, target.commit)
    except SourceError as error:
        raise GitopsdError(f"cannot roll {app.key} back: {error.message}", reason="CannotRollBack") from None
    # A pin holds the App still just as a suspension does, and a suspended App could not go back.
    ledger.save(pin=Pin(to=target, since=now), suspension=None)
    return target


def pin(engine: Engine, app: Key, wanted: Pin) -> None:
    """Never over an operator's."""
    ledger = Ledger.read(engine, app)
    if ledger.stored.pin is None:
        ledger.save(pin=wanted)


def unpin(engine: Engine, app: Key) -> None:
    """Only an automatic one."""
    ledger = Ledger.read(engine, app)
    if ledger.stored.pin is not None and ledger.stored.pin.avoids is not None:
        ledger.save(pin=None)
