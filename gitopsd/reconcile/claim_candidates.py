"""Rules out the Apps that could never have one of our objects, so that they are neither built nor waited for."""

import contextlib
from collections.abc import Collection, Iterable

from gitopsd.core.errors import ClusterError
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.spec.access import Access
from gitopsd.core.spec.app import App
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.destination import Destination
from gitopsd.runtime.services import Services


class Candidates:
    """One is made for each reconcile, and remembers what RBAC has answered."""

    def __init__(self, services: Services, destination: Destination) -> None:
        self._services, self._app, self._access = services, destination.owner.app, destination.access
        self._cluster_id, self._ctx = destination.cluster.id, destination.client.ctx
        self._rights: dict[tuple[Access, ObjectId], bool] = {}

    def may_claim(self, app: App) -> bool:
        """A suspended or manual App applies what it wants later. One that observes, or is elsewhere, never does."""
        if app.spec.mode == "observe":
            return False
        if not app.access.secret:
            return not self._cluster_id
        if cluster := self._services.clusters.known(app.access):
            return cluster.id == self._cluster_id
        stored = self._services.stored(app.key)
        if stored.guard is not None and stored.inventory.access == app.access:
            return stored.inventory.target_cluster == self._cluster_id
        # A tenant's kubeconfig could lead to a server that never answers.
        if self._is_another_tenants(app) or self._services.clusters.has_failed(app.access):
            return False
        with contextlib.suppress(ClusterError):
            return self._services.clusters.of(app.access, self._ctx).id == self._cluster_id
        return False

    def could_apply(self, app: App, object_id: ObjectId) -> bool:
        """Whether RBAC lets the App patch this kind in this namespace."""
        access = app.access
        if not access.account or access == self._access:
            return True
        # The server behind a tenant's kubeconfig could grant it anything.
        if access.secret and self._is_another_tenants(app):
            return False
        right = access, object_id._replace(name="")
        if right not in self._rights:
            client = self._services.clusters.of(access, self._ctx).client(self._ctx)
            resource = client.discovery.in_group(client.reader, object_id.group, object_id.kind)
            try:
                allowed = resource and client.reader.may_patch(resource.group, resource.plural, object_id.namespace, "")
            except ApiError as error:
                if error.status != 403:
                    raise
                allowed = False
            self._rights[right] = bool(allowed)
        return self._rights[right]

    def could_apply_any(self, app: App, ids: Iterable[ObjectId]) -> bool:
        return any(self.could_apply(app, object_id) for object_id in ids)

    def could_gain(self, ids: Collection[ObjectId], app: App, *, only_if_there: bool) -> bool:
        """Whether a commit that we have yet to fetch could give the App one of these objects.

        With `only_if_there`, an App that has been deployed counts only for the namespaces that it is in already.
        """
        if app.key == self._app or not self.may_claim(app):
            return False
        if namespace := app.spec.target_namespace:
            ids = [object_id for object_id in ids if object_id.namespace in ("", namespace)]
        elif only_if_there and (records := self._services.stored(app.key).inventory.records):
            namespaces = {app.spec.namespace, *(object_id.namespace for object_id in records)}
            ids = [object_id for object_id in ids if object_id.namespace in namespaces]
        return self.could_apply_any(app, ids)

    def _is_another_tenants(self, app: App) -> bool:
        return app.provenance.is_tenant and app.key.namespace != self._app.namespace
