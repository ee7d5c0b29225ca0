"""Caches of a cluster's live objects, which save a request for each object in each reconcile."""

import threading
from collections.abc import Callable
from enum import Enum
from functools import partial

from gitopsd.core.health.outcome import Outcome
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Json, Key, ObjectId, group_kind_of, group_of
from gitopsd.core.objects.resource import AUTOSCALERS, Resource
from gitopsd.core.objects.workloads import scaled_by
from gitopsd.core.plan.live_object import LiveObject, summarize
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.kube.informer import InformerFactory, InformerGroup, Name, TakeHold, version_of


class Unknown(Enum):
    UNKNOWN = "unknown"


UNKNOWN = Unknown.UNKNOWN
"""The cache's answer for a kind that is not listed, or whose watch is broken."""
Changed = Callable[[ObjectId, LiveObject | None, LiveObject | None], None]
_ENDINGS_KEPT = 4096


class LiveCache:
    """Summaries of the objects that carry our labels."""

    def __init__(
        self, group: InformerGroup, digest: Digester, selector: str, changed: Changed, take_hold: TakeHold
    ) -> None:
        self._digest, self._changed, self._take_hold = digest, changed, take_hold
        self._last_writes: dict[tuple[str, str, str], int] = {}
        """The highest resourceVersion that we wrote, by group, kind and namespace."""
        self._endings: dict[str, Outcome] = {}
        """How the latest runs ended, by UID. A Job may be removed before a reconcile has looked at it."""
        self._lock = threading.Lock()
        project = partial(summarize, digest=digest)
        self._objects = InformerFactory(group, selector, project, self._announce, index=app_of, take_hold=take_hold)

    def hold(self, api_version: str, kind: str, namespace: str) -> None:
        """Keeps the watch of these objects from being closed. Call it before `get`, if later changes matter."""
        self._objects.hold(api_version, kind, namespace)
        self._take_hold(self._forget_writes, (group_of(api_version), kind, namespace))

    def subscribe(self, client: ClusterClient, resource: Resource, namespace: str) -> bool:
        """Lists and watches a kind, unless that is done already. Returns False if it failed and is worth a retry.

        After a failure the kind stays UNKNOWN, and reading its objects one by one may tell why.
        """
        try:
            self._objects.covering(resource, namespace, client.ctx)
        except ApiError as error:
            if error.status == 404:
                client.discovery.forget(resource.api_version)
            return not (error.status == 410 or error.api_status.is_transient)
        return True

    def get(self, api_version: str, object_id: ObjectId) -> LiveObject | Unknown | None:
        """Returns None for an object that is absent or lacks our labels."""
        informer = self._objects.existing(api_version, object_id.kind, object_id.namespace)
        if informer is None or not informer.current:
            return UNKNOWN
        return informer.get((object_id.namespace, object_id.name))

    def outcome(self, object_id: ObjectId, api_version: str, uid: str) -> Outcome | None:
        """Returns the last that the watch saw of this run of a Job or Pod, even if the object is gone."""
        live = self.get(api_version, object_id)
        present = live.outcome if isinstance(live, LiveObject) and live.uid == uid else None
        return self._endings.get(uid, present)

    def note(self, obj: Json) -> LiveObject:
        """Takes in the reply to our own write."""
        namespace = obj["metadata"].get("namespace", "")
        informer = self._objects.existing(obj["apiVersion"], obj["kind"], namespace)
        live = (informer and informer.projection_of(obj)) or summarize(obj, self._digest)
        if informer is not None and live.owner is not None:
            name = obj["metadata"]["name"]
            before = informer.get((namespace, name))
            informer.note_write(obj, live)
            # The watch will find nothing new in this write, so the App that lost the object hears of it here.
            if before is not None and before.owner != live.owner:
                self._changed(ObjectId(*group_kind_of(obj), namespace, name), before, None)
        scope = (*group_kind_of(obj), namespace)
        self._take_hold(self._forget_writes, scope)
        with self._lock:
            self._last_writes[scope] = max(version_of(obj), self._last_writes.get(scope, 0))
        return live

    def last_write(self, object_id: ObjectId) -> int:
        """Returns the resourceVersion that a watch of this kind and namespace must reach to have seen our writes."""
        return self._last_writes.get((*object_id.group_kind, object_id.namespace), 0)

    def has_seen_objects_of(self, app: Key) -> bool:
        return any(informer.has_any(app) for informer in self._objects.all())

    def _forget_writes(self, scope: tuple[str, str, str]) -> None:
        self._last_writes.pop(scope, None)

    def _announce(self, resource: Resource, name: Name, old: LiveObject | None, new: LiveObject | None) -> None:
        if new is not None and new.applied_by_us and new.outcome is not None and new.outcome.has_ended:
            with self._lock:
                self._endings[new.uid] = new.outcome
                if len(self._endings) > _ENDINGS_KEPT:
                    del self._endings[next(iter(self._endings))]
        self._changed(ObjectId(resource.group, resource.kind, *name), old, new)


def app_of(live: LiveObject) -> Key | None:
    return live.owner.app if live.owner else None


class Autoscalers:
    """Knows the targets of the HorizontalPodAutoscalers beside our workloads, whoever made them."""

    def __init__(self, group: InformerGroup, changed: Callable[[ObjectId], None], take_hold: TakeHold) -> None:
        self._changed = changed
        self._scalable_kinds: set[str] = set()
        self._autoscalers = InformerFactory(
            group, "", scaled_by, self._announce, index=lambda target: target, take_hold=take_hold
        )

    def hold(self, kind: str, namespace: str) -> None:
        """Keeps the watch from being closed, if `scale` was ever asked about a workload of this kind."""
        if kind in self._scalable_kinds:
            self._autoscalers.hold(AUTOSCALERS.api_version, AUTOSCALERS.kind, namespace)

    def scale(self, client: ClusterClient, workload: ObjectId) -> bool:
        """Tells whether an autoscaler targets the workload. It is False where RBAC hides the autoscalers.

        Raises ApiError if they cannot be listed for another reason.
        """
        self._scalable_kinds.add(workload.kind)
        informer = self._autoscalers.narrowest(AUTOSCALERS, workload.namespace, client.ctx)
        return informer is not None and informer.has_any(workload)

    def _announce(self, _resource: Resource, _name: Name, old: ObjectId | None, new: ObjectId | None) -> None:
        for workload in filter(None, (old, new)):
            self._changed(workload)
