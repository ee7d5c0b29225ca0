"""Gives an App's objects back to the tool that had them, and leaves the App suspended with nothing on record."""

import time

from gitopsd.core.errors import ClusterError, ConflictError
from gitopsd.core.inventory.history import Suspension
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.release.request import Request
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.removal import plan_of_removed, pruned_in
from gitopsd.reconcile.state.inventory import REMOVAL_HELD, InventoryTransaction
from gitopsd.runtime.services import Services
from gitopsd.ssa.delete import ChangedError
from gitopsd.ssa.handback import hand_back

HANDED_BACK = "its objects were handed back"
_TIMEOUT = 600.0
_ROUNDS = 5


def suspend(services: Services, app: Key) -> None:
    """Comes first, or a daemon would take each object again as drift."""
    txn = InventoryTransaction.read(services, app)
    # A removal stays on record for as long as an object exists that it keeps.
    if txn.stored.removal == REMOVAL_HELD or (txn.stored.removal and pruned_in(plan_of_removed(services, app))):
        raise ConflictError(f"the objects of {app} are being deleted; end that first, with: gitopsd decline {app}")
    txn.save(suspension=Suspension(since=time.time(), reason=HANDED_BACK))


def give_objects(services: Services, app: Key) -> list[ObjectId]:
    """Returns the objects that were given. It repeats until none is ours, since a reconcile may have been running."""
    given: set[ObjectId] = set()
    for _ in range(_ROUNDS):
        txn = InventoryTransaction.read(services, app)
        if not (found := _give(services, txn)):
            txn.records.clear()
            # The other tool's revisions follow, so a later takeover starts afresh.
            txn.save(render_key="", applied="", revision="", baseline=0, released=0, history=(), pin=None)
            return sorted(given)
        given |= found
    raise ConflictError(f"a daemon keeps applying the objects of {app}; stop it, and run this again")


def _give(services: Services, txn: InventoryTransaction) -> set[ObjectId]:
    app, given = txn.stored.app, set[ObjectId]()
    if not txn.records:
        return given
    destination = Destination.open(
        services, app, txn.stored.access, services.home.ctx.with_timeout(_TIMEOUT), Request()
    )
    if destination.cluster.id != txn.stored.target_cluster:
        raise ClusterError(f"the kubeconfig of {app} now leads to another cluster than the one with its objects")
    client = destination.client

    def give(object_id: ObjectId) -> None:
        record = txn.records[object_id]
        resource = client.discovery.at_any_version(client.reader, record.api_version, object_id.kind)
        try:
            if resource and hand_back(client, resource, object_id, destination.owner, sensitive=record.sensitive):
                given.add(object_id)
        except (ChangedError, ValueError):
            raise ConflictError(f"{object_id} keeps changing, or its managedFields cannot be read") from None

    destination.each("hand back", give, list(txn.records))
    return given
