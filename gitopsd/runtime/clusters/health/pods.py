"""Finds the Pod that keeps a workload from rolling out."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from gitopsd.core.health.pods import template_of, trouble_of
from gitopsd.core.health.status import HealthStatus, PodTemplate, Trouble
from gitopsd.core.objects.identity import JOB, Json, Key
from gitopsd.core.objects.resource import Resource
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.runtime.clusters.health.watches import HealthWatches, Need

SCHEDULING_GRACE = 15.0
"""As in kstatus. A new Pod is often unschedulable for a moment, such as until its volume is bound."""

_PODS = Resource("v1", "Pod", "pods", namespaced=True)
_REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets", namespaced=True)


class _TroubledPod(NamedTuple):
    template: PodTemplate
    trouble: Trouble


def _if_troubled(pod: Json) -> _TroubledPod | None:
    template, trouble = template_of(pod), trouble_of(pod)
    return _TroubledPod(template, trouble) if template and trouble else None


def _lineage(replica_set: Json) -> tuple[PodTemplate | None, PodTemplate]:
    return template_of(replica_set), PodTemplate(replica_set["metadata"]["uid"])


class PodTroubles:
    def __init__(self, home: ClusterClient, watch_timeout: float | None, changed: Callable[[Key], None]) -> None:
        self._changed = changed
        self.pods = HealthWatches(home, _if_troubled, watch_timeout, changed)
        self.replica_sets = HealthWatches(home, _lineage, watch_timeout, changed)
        self._alarms: dict[Key, tuple[float, threading.Timer]] = {}
        self._lock = threading.Lock()

    def failure(self, need: Need, health_status: HealthStatus, client: ClusterClient | None) -> str:
        """Empty if there is none, or if RBAC hides the Pods."""
        if health_status.template is None:
            if client is not None:
                self.pods.drop(need)
                self.replica_sets.drop(need)
            return (
                health_status.trouble.message
                if health_status.trouble and self._counts(need, health_status.trouble)
                else ""
            )
        workload = need.check.id
        pods = self.pods.open(need, _PODS, workload.namespace, client)
        troubled = sorted((name, pod) for (_, name), pod in pods.items() if pod) if pods else []
        templates = {health_status.template}
        if troubled and workload.kind == "Deployment":
            sets = self.replica_sets.open(need, _REPLICA_SETS, workload.namespace, client)
            templates = (
                {own for _, (parent, own) in sets.items() if parent == health_status.template} if sets else set()
            )
        for name, pod in troubled:
            # A Job's backoffLimit says how often it may crash.
            may_retry = pod.trouble.is_crash and workload.group_kind == JOB
            if pod.template in templates and not may_retry and self._counts(need, pod.trouble):
                return f"Pod {name}: {pod.trouble.message}"
        return ""

    def cancel_alarms(self, unless: Callable[[Key], bool]) -> None:
        with self._lock:
            for app in [app for app in self._alarms if not unless(app)]:
                self._alarms.pop(app)[1].cancel()

    def _counts(self, need: Need, trouble: Trouble) -> bool:
        now = time.time()
        if trouble.unscheduled_since is None or (due := trouble.unscheduled_since + SCHEDULING_GRACE) <= now:
            return True
        # No event marks the end of the grace.
        with self._lock:
            set_for, earlier = self._alarms.get(need.app, (0.0, None))
            if not now < set_for <= due:
                if earlier is not None and set_for > now:
                    earlier.cancel()
                alarm = threading.Timer(due - now + 0.05, self._changed, [need.app])
                alarm.daemon = True
                alarm.start()
                self._alarms[need.app] = (due, alarm)
        return False
