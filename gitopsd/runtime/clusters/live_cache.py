"""What is known of a cluster's objects without asking for each."""

import threading
from collections.abc import Callable
from enum import Enum

from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Json, Key, ObjectId, group_kind_of
from gitopsd.core.objects.resource import AUTOSCALERS, Resource
from gitopsd.core.objects.workloads import scaled_by
from gitopsd.core.plan.live_object import LiveObject, summarize
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.kube.informer import InformerFactory, Name, version_of


class Unknown(Enum):
    UNKNOWN = "unknown"


UNKNOWN = Unknown.UNKNOWN
Changed = Callable[[ObjectId, LiveObject | None, LiveObject | None], None]


class LiveCache:
    """The objects that carry our labels. None stands for one that is absent or lacks them."""

    def __init__(
        self, client: ClusterClient, digest: Digester, selector: str, watch_timeout: float | None, changed: Changed
    ) -> None:
        """With no silence limit, each kind is listed once and not watched."""
        self._digest, self._changed = digest, changed
        self._apps_seen: set[Key] = set()
        self._last_writes: dict[tuple[str, str, str], int] = {}
        self._lock = threading.Lock()
        self._objects = InformerFactory(client.transport, selector, self._project, self._announce, watch_timeout)

    def subscribe(self, client: ClusterClient, resource: Resource, namespace: str) -> bool:
        """False if it is worth another try. The kind stays unknown till then, and reading its objects may say why."""
        try:
            self._objects.covering(resource, namespace, client.ctx)
        except ApiError as error:
            if error.status == 404:
                client.discovery.forget(resource.api_version)
            return not (error.status == 410 or error.api_status.is_transient)
        return True

    def get(self, api_version: str, object_id: ObjectId) -> LiveObject | Unknown | None:
        informer = self._objects.existing(api_version, object_id.kind, object_id.namespace)
        if informer is None or not informer.current:
            return UNKNOWN
        return informer.get((object_id.namespace, object_id.name))

    def note(self, obj: Json) -> LiveObject:
        """Takes in the reply to our own write."""
        namespace = obj["metadata"].get("namespace", "")
        informer = self._objects.existing(obj["apiVersion"], obj["kind"], namespace)
        live = summarize(obj, self._digest) if informer is None else informer.projection_of(obj)
        if informer is not None and live.owner is not None:
            name = obj["metadata"]["name"]
            before = informer.get((namespace, name))
            informer.note_write(obj, live)
            # The watch will find nothing new in this write, so the App that lost the object hears of it here.
            if before is not None and before.owner != live.owner:
                self._changed(ObjectId(*group_kind_of(obj), namespace, name), before, None)
        scope = (*group_kind_of(obj), namespace)
        with self._lock:
            self._last_writes[scope] = max(version_of(obj), self._last_writes.get(scope, 0))
        return live

    def last_write(self, object_id: ObjectId) -> int:
        """The resourceVersion that a watch of this kind and namespace must reach to have seen our writes."""
        return self._last_writes.get((*object_id.group_kind, object_id.namespace), 0)

    def has_seen_objects_of(self, app: Key) -> bool:
        return app in self._apps_seen

    def follow(self, watch_timeout: float) -> None:
        self._objects.follow(watch_timeout)

    def keep_only(self, kinds: set[tuple[str, str]]) -> None:
        self._objects.keep_only(kinds)

    def _project(self, obj: Json) -> LiveObject:
        live = summarize(obj, self._digest)
        if live.owner is not None:
            self._apps_seen.add(live.owner.app)
        return live

    def _announce(self, resource: Resource, name: Name, old: LiveObject | None, new: LiveObject | None) -> None:
        self._changed(ObjectId(resource.group, resource.kind, *name), old, new)


class Autoscalers:
    """The targets of every HorizontalPodAutoscaler, whoever made it."""

    def __init__(self, client: ClusterClient, watch_timeout: float | None, changed: Callable[[ObjectId], None]) -> None:
        self._changed = changed
        self._targets: dict[str, set[ObjectId]] = {}
        self._autoscalers = InformerFactory(client.transport, "", scaled_by, self._announce, watch_timeout)

    def scale(self, client: ClusterClient, workload: ObjectId) -> bool:
        """False where RBAC hides the autoscalers. Raises ApiError if they cannot be listed for another reason."""
        informer = self._autoscalers.covering(AUTOSCALERS, workload.namespace, client.ctx)
        if informer is None:
            return False
        scope, targets = informer.list_watch.namespace, self._targets
        if scope not in targets:
            targets[scope] = {scaled for _, scaled in informer.items()}
        return workload in targets[scope]

    def close(self) -> None:
        self._autoscalers.keep_only(set())

    def _announce(self, _resource: Resource, _name: Name, old: ObjectId | None, new: ObjectId | None) -> None:
        self._targets = {}
        for workload in filter(None, (old, new)):
            self._changed(workload)
