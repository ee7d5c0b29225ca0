"""Finds the Pod that keeps a workload from rolling out."""

import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from gitopsd.core.health.pods import template_of, trouble_of
from gitopsd.core.health.status import HealthStatus, PodTemplate, Trouble
from gitopsd.core.objects.identity import JOB, Json, Key, dig
from gitopsd.core.objects.resource import Resource
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.informer import Informer, InformerGroup, ListWatch
from gitopsd.runtime.clusters.health.watches import Check, HealthWatches

SCHEDULING_GRACE = 15.0
"""The same as in kstatus. A new Pod is often unschedulable for a moment, such as until its volume is bound."""

_PODS = Resource("v1", "Pod", "pods", namespaced=True)
_REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets", namespaced=True)


class _TroubledPod(NamedTuple):
    labels: frozenset[str]
    template: PodTemplate
    trouble: Trouble


class _ReplicaSet(NamedTuple):
    labels: frozenset[str]
    made_from: PodTemplate | None
    """The Deployment's template."""
    own: PodTemplate
    """What its Pods refer to."""


K = TypeVar("K", _TroubledPod, _ReplicaSet)


def _if_troubled(pod: Json) -> _TroubledPod | None:
    if (trouble := trouble_of(pod)) is None or (template := template_of(pod)) is None:
        return None
    return _TroubledPod(_labels_of(pod), template, trouble)


def _if_it_has_pods(replica_set: Json) -> _ReplicaSet | None:
    if not (dig(replica_set, "spec", "replicas") or dig(replica_set, "status", "replicas")):
        return None
    return _ReplicaSet(_labels_of(replica_set), template_of(replica_set), PodTemplate(replica_set["metadata"]["uid"]))


def _labels_of(obj: Json) -> frozenset[str]:
    return frozenset(sys.intern(f"{key}={value}") for key, value in (obj["metadata"].get("labels") or {}).items())


def _matches(found: _TroubledPod | _ReplicaSet, selector: str) -> bool:
    return not selector or found.labels.issuperset(selector.split(","))


def _selected(informer: Informer[K], namespace: str, selector: str) -> list[tuple[str, K]]:
    return [(name, one) for (where, name), one in informer.items() if where == namespace and _matches(one, selector)]


class PodTroubles:
    """Watches a workload's Pods for as long as it is rolling out, and keeps only those that are stuck."""

    def __init__(self, group: InformerGroup, changed: Callable[[Key], None]) -> None:
        self._changed = changed
        self.pods = HealthWatches(group, _if_troubled, changed, _matches)
        self.replica_sets = HealthWatches(group, _if_it_has_pods, changed, _matches)
        self._alarms: dict[Key, tuple[float, threading.Timer]] = {}
        self._lock = threading.Lock()

    def failure(
        self, app: Key, check: Check, health_status: HealthStatus, client: ClusterClient | None
    ) -> Trouble | None:
        """Says why the workload cannot roll out, by its latest attempt. It finds nothing if RBAC hides the Pods."""
        if health_status.template is None:
            if client is not None:
                self.pods.drop(app, check)
                self.replica_sets.drop(app, check)
            trouble = health_status.trouble
            return trouble if trouble and self._counts(app, trouble) else None
        workload, selector = check.id, health_status.selector
        pods = self.pods.open(app, check, ListWatch(_PODS, workload.namespace, selector), client)
        troubled = sorted(_selected(pods, workload.namespace, selector)) if pods else []
        templates = {health_status.template}
        if troubled and workload.kind == "Deployment":
            sets = self.replica_sets.open(app, check, ListWatch(_REPLICA_SETS, workload.namespace, selector), client)
            if sets is None:
                return None
            own_sets = _selected(sets, workload.namespace, selector)
            templates = {one.own for _, one in own_sets if one.made_from == health_status.template}
        for name, pod in sorted(troubled, key=lambda found: -found[1].trouble.tried_at):
            # A Job's backoffLimit says how often it may crash.
            may_retry = pod.trouble.is_crash and workload.group_kind == JOB
            if pod.template in templates and not may_retry and self._counts(app, pod.trouble):
                return pod.trouble._replace(message=f"Pod {name}: {pod.trouble.message}")
        return None

    def cancel_alarm(self, app: Key) -> None:
        with self._lock:
            if found := self._alarms.pop(app, None):
                found[1].cancel()

    def close(self) -> None:
        for app in list(self._alarms):
            self.cancel_alarm(app)

    def _counts(self, app: Key, trouble: Trouble) -> bool:
        """An unscheduled Pod counts as a failure only after the grace."""
        return trouble.unscheduled_since is None or self.has_come(app, trouble.unscheduled_since + SCHEDULING_GRACE)

    def has_come(self, app: Key, due: float) -> bool:
        """Whether this time has come. If not, an alarm wakes the App then."""
        now = time.time()
        if due <= now:
            return True
        with self._lock:
            set_for, earlier = self._alarms.get(app, (0.0, None))
            if not now < set_for <= due:
                if earlier is not None and set_for > now:
                    earlier.cancel()
                alarm = threading.Timer(due - now + 0.05, self._changed, [app])
                alarm.daemon = True
                alarm.start()
                self._alarms[app] = (due, alarm)
        return False
