"""Starts a HelmRelease afresh after someone has run `helm uninstall`, which is how Flux's users ask for that."""

from gitopsd.core.errors import ClusterError
from gitopsd.core.helm.record import UNINSTALLED, UNINSTALLING
from gitopsd.core.inventory.history import deployed
from gitopsd.core.release.request import Request
from gitopsd.core.spec.app import App
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.runtime.services import Services
from gitopsd.state.helm_storage import HelmStorage


def forget_if_uninstalled(services: Services, app: App, request: Request) -> None:
    """Raises ClusterError while the uninstall is under way.

    For our own Apps, a lost record is drift, and is written again. Flux's mostly repair no drift, so that would leave
    a record with no objects.
    """
    if not app.provenance.is_flux or app.spec.mode != "sync" or request.dry_run:
        return
    inventory = services.inventories.cached(app.key).inventory
    latest = deployed(inventory.history)
    if latest is None or (release := latest.release) is None or not release.uid or release.only_deletes:
        return
    if inventory.pin is not None or inventory.suspension is not None:
        return
    destination = Destination.open(
        services, app.key, app.access, services.home.ctx.with_timeout(app.spec.timeout), request
    )
    if destination.cluster.id != inventory.target_cluster:
        return
    records = HelmStorage(destination.client, release.storage_namespace, release.name).summaries()
    if records and records[-1].status == UNINSTALLING:
        raise ClusterError(f"someone is uninstalling the Helm release {release.name}; it is installed again afterwards")
    if not records or records[-1].status == UNINSTALLED:
        txn = InventoryTransaction.read(services, app.key)
        txn.records = {object_id: record for object_id, record in txn.records.items() if record.stale}
        txn.save(render_key="", applied="", history=())
