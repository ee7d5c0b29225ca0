"""What happens to an App's objects once the App is no longer configured."""

import time
from dataclasses import replace

from gitopsd.core.errors import ClusterError, ConflictError
from gitopsd.core.inventory import prune
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.inventory.prune import Rules
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.plan.live_object import Sighting
from gitopsd.core.spec.app import App, PruneGuard
from gitopsd.core.status import AppOutcome, Circumstances, RemovedApp, conclude
from gitopsd.reconcile.claims import Asker, Claims
from gitopsd.reconcile.ledger import Ledger
from gitopsd.reconcile.prune.pruner import Pruning, Surroundings
from gitopsd.reconcile.result import Result
from gitopsd.runtime.clusters.live_cache import UNKNOWN
from gitopsd.runtime.services import Engine

HELD, DELETING = "held", "deleting"
_TIMEOUT = 300.0
# The App's own guard was worked into its records when the removal began.
_NO_GUARD = PruneGuard.model_validate({"maxPercent": 100, "protectedKinds": []})


def deletes_on_removal(app: App) -> bool:
    return app.spec.deletion_policy == "Delete" and app.spec.mode != "observe" and not app.spec.suspend


def begin(engine: Engine, app: App, needs: tuple[Key, ...], *, held: bool) -> None:
    """Stores the decision, so that the deletions go on after a restart, when the App's spec is lost."""
    ledger, now = Ledger.read(engine, app.key), time.time()
    for object_id, record in ledger.records.items():
        is_own_namespace = app.spec.create_namespace and object_id == ("", "Namespace", "", app.spec.namespace)
        keep = record.keep or is_own_namespace or object_id.kind in app.spec.prune_guard.protected_kinds
        left_after = record.left_after or ledger.stored.revision
        ledger.records[object_id] = replace(
            record, left_at=record.left_at or now, left_after=left_after, keep=keep, held=False, live=""
        )
    if ledger.records:
        ledger.save(build_key="", applied="", removal=HELD if held else DELETING, needs=needs)


def call_off(engine: Engine, app: Key) -> None:
    """For an App that came back, but never got as far as a pass that would have ended its earlier removal."""
    if engine.inventories.cached(app).inventory.removal:
        Ledger.read(engine, app).save(removal="")


def carry_on(engine: Engine, app: Key, since: float) -> Result:
    """Other Apps' claims are judged at commits fetched after `since`."""
    ledger, command = Ledger.read(engine, app), f"gitopsd approve {app}"
    if ledger.stored.removal != DELETING:
        return Result(AppOutcome(app))
    home, access = engine.home.lasting(_TIMEOUT), ledger.stored.access
    engine.inventories.require_ours(home, app)
    site = engine.sites.of(access, home.permit)
    if site.cluster != ledger.stored.target:
        raise ClusterError(
            f"the Secret {access.namespace}/{access.secret} now leads to another cluster; nothing is deleted"
        )
    rules = Rules(engine.owner(app), True, _NO_GUARD, frozenset({engine.settings.state_namespace}), int(time.time()))
    claims = Claims(engine, home.permit, Asker(app, access, site), None, since)
    pruning = Pruning(engine, site.live, site.target(home.permit), ledger, claims, rules)
    try:
        pruning.decide(Surroundings(approve_command=command))
        pruning.carry_out(dry=False)
    finally:
        ledger.save()
    if not ledger.records and not ledger.raced:
        engine.inventories.remove(home, app)
    outcome = AppOutcome(app, objects=tuple(pruning.rows[object_id] for object_id in sorted(pruning.rows)))
    return Result(
        conclude(outcome, Circumstances(blocked=pruning.blocked, approve_command=command)),
        retry=pruning.retry,
        wake_in=pruning.expires_in(),
        waiting=pruning.waiting,
        newly_held=pruning.newly_held,
    )


def approve(engine: Engine, app: Key, digest: str | None = None) -> list[ObjectId]:
    """Covers what is held now, for a configured App or a removed one. A digest names what the caller was shown."""
    ledger = Ledger.read(engine, app)
    if digest is not None and (
        ledger.stored.removal or digest != prune.approval_digest(ledger.stored, prune.awaiting_approval(ledger.stored))
    ):
        raise ConflictError("the held deletions are no longer those that were shown, so none was approved; look again")
    if ledger.stored.removal == HELD and app not in engine.configuration.apps:
        ledger.save(removal=DELETING)
        return sorted(object_id for object_id, record in ledger.records.items() if not record.keep)
    held = sorted(object_id for object_id, record in ledger.records.items() if record.held)
    for object_id in held:
        ledger.records[object_id] = replace(ledger.records[object_id], approved=True)
    ledger.save()
    return held


def left_behind(engine: Engine, app: Key, problem: str) -> RemovedApp | None:
    """None where nothing of the App is known to be left, as after a rename."""
    inventory = engine.inventories.cached(app).inventory
    if not (count := _count_left(engine, inventory)):
        return None
    message = {
        HELD: f"too many Apps were removed at once; to delete its objects, run: gitopsd approve {app}",
        DELETING: problem or "what is left is protected, marked, wanted by another App or still terminating",
    }.get(inventory.removal, "its objects were left running")
    return RemovedApp(app, count, message)


def _count_left(engine: Engine, inventory: Inventory) -> int:
    owner, count, site = engine.owner(inventory.app), 0, engine.sites.known(inventory.access)
    for object_id, record in inventory.records.items():
        seen = site.live.peek(record.api_version, object_id) if site else UNKNOWN
        count += owner.owns(seen.owner) if isinstance(seen, Sighting) else seen is UNKNOWN and bool(record.uid)
    return count
