"""The first phase: reads what is known of the App from earlier reconciles."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.digest import RenderKey
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.plan.live_object import LiveObject, summarize
from gitopsd.core.release.request import Request, Scope
from gitopsd.core.status import WaysOut
from gitopsd.core.text import counted
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.result import Stopwatch
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.runtime.app_cache import AppCache
from gitopsd.runtime.clusters.live_cache import UNKNOWN
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.state.inventories import Inventories, Stored

_MOST_PROBES = 20


@dataclass(frozen=True)
class AppState:
    txn: InventoryTransaction
    cache: AppCache
    damage: str
    """Why the App may have objects that the records lack, if it may."""
    is_first: bool
    """Nothing that was deployed is on record."""


@dataclass(frozen=True)
class Task:
    """What every later phase is about: one App at one revision, its cluster and its state. It holds no service."""

    build: BuildRequest
    request: Request
    destination: Destination
    state: AppState
    ways_out: WaysOut
    is_rollback: bool
    flux_objects: Mapping[ObjectId, str]
    """What Flux has deployed for the App, with API versions."""
    handed_down: frozenset[str] = field(repr=False)
    """The secret values that a parent may have put into the App's spec."""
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
    inventory = stored.usable()
    txn, damage = InventoryTransaction(inventories, home, inventory), inventory.doubt
    is_renamed = inventory.target_cluster != destination.cluster.id and _has_recorded_object(destination, inventory)
    if txn.point_at(destination.cluster.id, destination.access, is_the_same=is_renamed):
        left = counted(len(inventory.records), "object")
        damage = f"the App was on another cluster, and leaves {left} there"
    elif is_renamed and not request.dry_run:
        txn.save()
    if cache.cluster is not destination.cluster:
        cache.cluster, cache.findings = destination.cluster, {}
    return AppState(txn, cache, damage, is_first=not (inventory.records or inventory.history))


def read_live(destination: Destination, api_version: str, object_id: ObjectId) -> LiveObject | None:
    """Asks the server only where no informer knows. None is also for an object that we may not read."""
    if (live := destination.live(api_version, object_id)) is not UNKNOWN:
        return live
    resource = destination.served(api_version, object_id.kind)
    found = resource and destination.client.reader.get_if_allowed(resource, object_id.namespace, object_id.name)
    return summarize(found, destination.digest) if found else None


def _has_recorded_object(destination: Destination, inventory: Inventory) -> bool:
    """Whether this is the cluster of the records after all. Its id changes with our rights and with its address."""
    recorded = ((object_id, record) for object_id, record in inventory.records.items() if record.uid)
    for object_id, record in islice(recorded, _MOST_PROBES):
        if (live := read_live(destination, record.api_version, object_id)) and live.uid == record.uid:
            return True
    return False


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
