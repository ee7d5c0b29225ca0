"""The cluster that an App deploys to, as one reconcile reaches it."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from gitopsd.core.masking import Mask
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Key, ObjectId, Owner
from gitopsd.core.objects.resource import Resource
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.release.request import ProgressCallback, Request
from gitopsd.core.spec.access import Access
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.context import Context
from gitopsd.kube.errors import ApiError
from gitopsd.runtime.clusters.live_cache import UNKNOWN, Unknown
from gitopsd.runtime.clusters.registry import ClusterCache
from gitopsd.runtime.pool import Pool
from gitopsd.runtime.services import Services

_NOT_WORTH_SHARING = 4
"""With many small Apps, handing so few objects to other threads costs more than it gains."""

_Kind = tuple[str, str]


@dataclass(frozen=True)
class Destination:
    """Requests go out as the App's account, under the reconcile's deadline. Cached reads come from shared informers."""

    owner: Owner
    access: Access
    cluster: ClusterCache
    client: ClusterClient
    digest: Digester
    pool: Pool
    progress: ProgressCallback | None = None
    unwatched: set[_Kind] = field(default_factory=set)
    """Kinds whose list failed for a reason that may pass. Only another reconcile would start their watch."""
    _served: dict[_Kind, Resource | None] = field(default_factory=dict)

    @classmethod
    def open(cls, services: Services, app: Key, access: Access, ctx: Context, request: Request) -> "Destination":
        """Raises GitopsdError if the App's cluster cannot be used."""
        cluster = services.clusters.of(access, ctx, afresh=bool(request.refresh_after))
        owner, client = services.owner(app), cluster.client(ctx)
        return cls(owner, access, cluster, client, services.digest, services.pool, request.progress)

    def masking(self, secrets: frozenset[str]) -> "Destination":
        """The same destination, with these values masked in the server's warnings."""
        return replace(self, client=replace(self.client, redact=Mask(secrets=secrets).text)) if secrets else self

    def live(self, api_version: str, object_id: ObjectId) -> LiveObject | Unknown | None:
        """Sends no request. None stands for an object that is absent or lacks our labels."""
        return self.cluster.live.get(api_version, object_id)

    def served(self, api_version: str, kind: str) -> Resource | None:
        """Asks once for each kind, so that all objects of it get the same answer."""
        if (api_version, kind) not in self._served:
            self._served[api_version, kind] = self.served_now(api_version, kind)
        return self._served[api_version, kind]

    def served_now(self, api_version: str, kind: str) -> Resource | None:
        """None if the cluster does not serve the kind, or its API group does not answer."""
        with contextlib.suppress(ApiError):
            return self.client.discovery.resource(self.client.reader, api_version, kind)
        return None

    def watch(self, resource: Resource, namespace: str) -> None:
        if not self.cluster.live.subscribe(self.client, resource, namespace):
            self.unwatched.add((resource.api_version, resource.kind))

    def watch_kinds_of(self, objects: Iterable[tuple[str, ObjectId]]) -> None:
        """Lists and watches the kinds of these objects, unless that is done already. Takes API versions and ids."""
        namespaces: dict[_Kind, set[str]] = {}
        scopes = {(api_version, found.kind, found.namespace): found for api_version, found in objects}
        for (api_version, kind, namespace), object_id in scopes.items():
            self.cluster.live.hold(api_version, kind, namespace)
            if self.live(api_version, object_id) is UNKNOWN:
                namespaces.setdefault((api_version, kind), set()).add(namespace)

        def watch(kind: _Kind) -> None:
            if resource := self.served(*kind):
                for namespace in namespaces[kind]:
                    self.watch(resource, namespace)

        self.pool.each(watch, list(namespaces))

    def has_autoscaler(self, object_id: ObjectId, resource: Resource | None) -> bool:
        """Whether a HorizontalPodAutoscaler in the cluster targets the object."""
        is_scalable = resource is not None and resource.scalable and resource.namespaced
        return is_scalable and self.cluster.autoscalers.scale(self.client, object_id)

    def each(self, label: str, work: Callable[[ObjectId], object], ids: list[ObjectId]) -> None:
        """Works on these objects concurrently, and reports the progress under the label."""
        counter = iter(range(1, len(ids) + 1))

        def with_progress(object_id: ObjectId) -> None:
            work(object_id)
            if self.progress is not None:
                self.progress(f"{label} {self.owner.app.name}", next(counter), len(ids))

        if len(ids) > _NOT_WORTH_SHARING:
            self.pool.each_within(lambda: self.client.transport.limit, with_progress, ids)
        else:
            for object_id in ids:
                with_progress(object_id)
