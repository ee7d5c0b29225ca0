"""The first phase: reads what is known of the App from earlier reconciles."""

from dataclasses import dataclass, field, replace

from gitopsd.core.objects.digest import RenderKey
from gitopsd.core.release.request import Request, Scope
from gitopsd.core.status import WaysOut
from gitopsd.core.text import counted
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.result import Stopwatch
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.runtime.app_cache import AppCache
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.state.inventories import Inventories, Stored


@dataclass(frozen=True)
class AppState:
    txn: InventoryTransaction
    cache: AppCache
    damage: str
    """Why the stored records were set aside, if they were."""
    is_first: bool
    """No inventory was stored."""


@dataclass(frozen=True)
class Task:
    """What every later phase is about: one App at one revision, its cluster and its state. It holds no service."""

    build: BuildRequest
    request: Request
    destination: Destination
    state: AppState
    ways_out: WaysOut
    is_rollback: bool
    timer: Stopwatch = field(default_factory=Stopwatch)


def load_state(
    inventories: Inventories,
    home: ClusterClient,
    destination: Destination,
    cache: AppCache,
    request: Request,
    render_key: RenderKey,
    is_daemon: bool,
) -> AppState:
    """Raises StateError if the inventory is in a newer format, or if another shard may write for the App."""
    app, client = destination.owner.app, replace(home, ctx=destination.client.ctx)
    if not request.dry_run:
        inventories.require_ours(client, app)
    stored = inventories.cached(app)
    # A one-shot command has only just read it.
    if is_daemon and _needs_reloading(stored, request, render_key):
        stored = inventories.reload(client, app)
    txn, damage = InventoryTransaction(inventories, home, stored.usable()), stored.damage
    if txn.point_at(destination.cluster.id, destination.access):
        left = counted(len(stored.inventory.records), "object")
        damage = f"the App was on another cluster, and leaves {left} there"
    if cache.cluster is not destination.cluster:
        cache.cluster, cache.findings = destination.cluster, {}
    return AppState(txn, cache, damage, is_first=stored.guard is None)


def _needs_reloading(stored: Stored, request: Request, render_key: RenderKey) -> bool:
    """Another process may have changed the inventory. That matters most where something may be deleted."""
    if request.scope is Scope.EVERYTHING or request.manual or stored.refusal:
        return True
    if request.scope is Scope.DRIFT or stored.guard is None:
        return False
    inventory = stored.inventory
    return inventory.render_key != render_key or any(
        one.stale and not one.awaits_approval for one in inventory.records.values()
    )
