"""Whether an object has reached the state that its spec asks for, in kstatus's words."""

from collections.abc import Callable, Iterable

from gitopsd.core.health import workloads as workloads
from gitopsd.core.health.pods import read_pod
from gitopsd.core.health.status import CURRENT, Health, HealthStatus, holds, in_progress, with_reason
from gitopsd.core.health.status import condition as condition
from gitopsd.core.objects.identity import CRD, JOB, Json, dig, group_kind_of

_WORST_FIRST = (Health.FAILED, Health.NOT_FOUND, Health.TERMINATING, Health.IN_PROGRESS, Health.UNKNOWN)


def worst(healths: Iterable[Health]) -> Health:
    present = set(healths)
    return next((health for health in _WORST_FIRST if health in present), Health.CURRENT if present else Health.UNKNOWN)


def health_of(obj: Json) -> Health:
    return health_status_of(obj).health


def health_status_of(obj: Json) -> HealthStatus:
    return unsettled(obj) or _RULES.get(group_kind_of(obj), _by_conditions)(obj)


def unsettled(obj: Json) -> HealthStatus | None:
    """What overrides every rule."""
    if obj["metadata"].get("deletionTimestamp"):
        return HealthStatus(Health.TERMINATING, "it is being deleted")
    return workloads.UNOBSERVED if _is_stale(obj, obj.get("status")) else None


def has_rolled_over(obj: Json) -> bool:
    """No pod of an earlier template is left. A partition or OnDelete can be healthy and still keep some."""
    is_stateful_set = group_kind_of(obj) == ("apps", "StatefulSet")
    if is_stateful_set and workloads.count(obj, "updatedReplicas") != workloads.replicas_of(obj):
        return False
    return health_of(obj) is Health.CURRENT


def _is_stale(obj: Json, report: object) -> bool:
    input_digests, generation = dig(report, "observedGeneration"), obj["metadata"].get("generation")
    return isinstance(input_digests, int) and isinstance(generation, int) and input_digests != generation


def _awaiting(obj: Json, kind: str) -> HealthStatus:
    return CURRENT if holds(obj, kind) else in_progress(with_reason(f"not {kind.lower()}", condition(obj, kind)))


def _claim(obj: Json) -> HealthStatus:
    phase = dig(obj, "status", "phase")
    if phase == "Bound":
        return CURRENT
    if phase == "Lost":
        return HealthStatus(Health.FAILED, "its volume is lost")
    is_binding = dig(obj, "spec", "volumeName") or dig(
        obj, "metadata", "annotations", "volume.kubernetes.io/selected-node"
    )
    storage_class = "" if is_binding else dig(obj, "spec", "storageClassName") or ""
    return HealthStatus(Health.IN_PROGRESS, "not bound to a volume", storage_class=storage_class)


def _service(obj: Json) -> HealthStatus:
    is_waiting = dig(obj, "spec", "type") == "LoadBalancer" and not dig(obj, "spec", "clusterIP")
    return in_progress("it has no cluster IP") if is_waiting else CURRENT


def _definition(obj: Json) -> HealthStatus:
    if holds(obj, "NamesAccepted", "False"):
        return HealthStatus(Health.FAILED, with_reason("its names are refused", condition(obj, "NamesAccepted")))
    health_status = _awaiting(obj, "Established")
    is_refused = holds(obj, "Established", "False") and condition(obj, "Established").get("reason") != "Installing"
    return health_status._replace(health=Health.FAILED) if is_refused else health_status


def _by_conditions(obj: Json) -> HealthStatus:
    if not dig(obj, "status", "conditions"):
        return CURRENT
    ready, stalled = condition(obj, "Ready"), condition(obj, "Stalled")
    if _is_stale(obj, ready) or (holds(obj, "Stalled") and _is_stale(obj, stalled)):
        return workloads.UNOBSERVED
    if holds(obj, "Stalled"):
        return HealthStatus(Health.FAILED, with_reason("stalled", stalled))
    if holds(obj, "Reconciling"):
        return in_progress(with_reason("reconciling", condition(obj, "Reconciling")))
    return _awaiting(obj, "Ready") if "status" in ready else CURRENT


_RULES: dict[tuple[str, str], Callable[[Json], HealthStatus]] = {
    ("apps", "Deployment"): workloads.read_deployment,
    ("apps", "StatefulSet"): workloads.read_stateful_set,
    ("apps", "DaemonSet"): workloads.read_daemon_set,
    ("apps", "ReplicaSet"): workloads.read_replica_set,
    ("", "Pod"): read_pod,
    ("", "PersistentVolumeClaim"): _claim,
    ("", "Service"): _service,
    ("apiregistration.k8s.io", "APIService"): lambda obj: _awaiting(obj, "Available"),
    JOB: workloads.read_job,
    CRD: _definition,
}
