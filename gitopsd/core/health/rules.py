"""Decides whether an object has reached the state that its spec asks for.

Built-in kinds have a rule each, in the table at the end. Every other kind is read by its conditions.
"""

from collections.abc import Callable, Iterable

from gitopsd.core.health.pods import DEPLOYMENT_REVISION, pod_health
from gitopsd.core.health.status import (
    CURRENT,
    Doubt,
    Health,
    HealthStatus,
    PodTemplate,
    condition,
    in_progress,
    is_met,
    last_written,
    seconds_of,
    with_reason,
)
from gitopsd.core.objects.identity import CRD, JOB, Json, dig, group_kind_of

_WORST_FIRST = (Health.FAILED, Health.NOT_FOUND, Health.TERMINATING, Health.IN_PROGRESS, Health.UNKNOWN)
_UNOBSERVED = in_progress("its latest change has not taken effect")
_DAEMON_SET_REVISION = "deprecated.daemonset.template.generation"


def worst(healths: Iterable[Health]) -> Health:
    """Returns the health of a group of objects. That of an empty group is unknown."""
    present = set(healths)
    return next((health for health in _WORST_FIRST if health in present), Health.CURRENT if present else Health.UNKNOWN)


def health_of(obj: Json) -> Health:
    return health_status_of(obj).health


def health_status_of(obj: Json) -> HealthStatus:
    return overriding_status(obj) or _RULES.get(group_kind_of(obj), _by_conditions)(obj)


def overriding_status(obj: Json) -> HealthStatus | None:
    """Returns what overrides every rule: the object is being deleted, or its status is about an older generation."""
    if obj["metadata"].get("deletionTimestamp"):
        return HealthStatus(Health.TERMINATING, "it is being deleted")
    return _UNOBSERVED if _is_outdated(obj, obj.get("status")) else None


def has_rolled_over(obj: Json) -> bool:
    """Whether the object is healthy, and no Pod of an earlier template is left.

    A StatefulSet with a partition or OnDelete can be healthy and still keep some.
    """
    is_stateful_set = group_kind_of(obj) == ("apps", "StatefulSet")
    if is_stateful_set and _count(obj, "updatedReplicas") != _replicas_of(obj):
        return False
    return health_of(obj) is Health.CURRENT


def _is_outdated(obj: Json, report: object) -> bool:
    """Whether a status or condition says that it is about another generation of the object."""
    observed, generation = dig(report, "observedGeneration"), obj["metadata"].get("generation")
    return isinstance(observed, int) and isinstance(generation, int) and observed != generation


def _until_condition(obj: Json, kind: str) -> HealthStatus:
    """Counts the object as in progress until this condition is true."""
    return CURRENT if is_met(obj, kind) else in_progress(with_reason(f"not {kind.lower()}", condition(obj, kind)))


def _claim(obj: Json) -> HealthStatus:
    phase = dig(obj, "status", "phase")
    if phase == "Bound":
        return CURRENT
    if phase == "Lost":
        return HealthStatus(Health.FAILED, "its volume is lost")
    selected_node = dig(obj, "metadata", "annotations", "volume.kubernetes.io/selected-node")
    is_binding = dig(obj, "spec", "volumeName") or selected_node
    storage_class = "" if is_binding else dig(obj, "spec", "storageClassName") or ""
    return HealthStatus(Health.IN_PROGRESS, "not bound to a volume", storage_class=storage_class)


def _service(obj: Json) -> HealthStatus:
    is_waiting = dig(obj, "spec", "type") == "LoadBalancer" and not dig(obj, "spec", "clusterIP")
    return in_progress("it has no cluster IP") if is_waiting else CURRENT


def _definition(obj: Json) -> HealthStatus:
    if is_met(obj, "NamesAccepted", "False"):
        return HealthStatus(Health.FAILED, with_reason("its names are refused", condition(obj, "NamesAccepted")))
    health_status = _until_condition(obj, "Established")
    is_refused = is_met(obj, "Established", "False") and condition(obj, "Established").get("reason") != "Installing"
    return health_status._replace(health=Health.FAILED) if is_refused else health_status


def _by_conditions(obj: Json) -> HealthStatus:
    """Reads any kind by the conditions Stalled, Reconciling and Ready. An object with none of them is healthy."""
    if not dig(obj, "status", "conditions"):
        return CURRENT
    ready, stalled = condition(obj, "Ready"), condition(obj, "Stalled")
    is_outdated = _is_outdated(obj, ready) or (is_met(obj, "Stalled") and _is_outdated(obj, stalled))
    # A suspended resource of Flux's keeps its conditions, and says in its status that it has seen the suspension.
    if is_outdated and not (group_kind_of(obj)[0].endswith(".toolkit.fluxcd.io") and dig(obj, "spec", "suspend")):
        return _UNOBSERVED
    if is_met(obj, "Stalled"):
        return HealthStatus(Health.FAILED, with_reason("stalled", stalled))
    if is_met(obj, "Reconciling"):
        return in_progress(with_reason("reconciling", condition(obj, "Reconciling")))
    return _until_condition(obj, "Ready") if "status" in ready else CURRENT


def _replicas_of(obj: Json) -> int:
    return int(obj["spec"].get("replicas", 1))


def _count(obj: Json, counter: str) -> int:
    return dig(obj, "status", counter) or 0


def _deployment(obj: Json) -> HealthStatus:
    has_new_pods = _count(obj, "updatedReplicas") > 0
    is_refused = is_met(obj, "ReplicaFailure")
    # Until it has made new Pods, the revision and the condition can still be those of the template before.
    is_clearing = dig(obj, "spec", "strategy", "type") == "Recreate" and not (has_new_pods or is_refused)
    revision = dig(obj, "metadata", "annotations", DEPLOYMENT_REVISION) if has_new_pods else None
    wanted = _replicas_of(obj)
    shortfall = _short_of(obj, wanted, updated="updatedReplicas", available="availableReplicas") or _surplus(obj)
    health_status = _replica_status(obj, shortfall, revision)
    progressing = condition(obj, "Progressing")
    if progressing.get("reason") != "ProgressDeadlineExceeded" or is_clearing:
        return health_status
    message = f"ProgressDeadlineExceeded, with {shortfall}" if shortfall else "ProgressDeadlineExceeded"
    failed = health_status._replace(health=Health.FAILED, message=message)
    # Going back to an earlier template makes no new ReplicaSet, and the condition stays until some replica moves.
    written = last_written(obj, "f:spec", "f:template")
    if seconds_of(progressing.get("lastUpdateTime")) < written:
        doubt = Doubt(written + (obj["spec"].get("progressDeadlineSeconds") or 0), failed)
        return health_status._replace(health=Health.IN_PROGRESS, message=shortfall or _UNOBSERVED.message, doubt=doubt)
    return failed


def _stateful_set(obj: Json) -> HealthStatus:
    wanted, strategy = _replicas_of(obj), obj["spec"].get("updateStrategy") or {}
    held_back = wanted if strategy.get("type") == "OnDelete" else dig(strategy, "rollingUpdate", "partition") or 0
    shortfall = _short_of(obj, wanted, ready="readyReplicas") or _surplus(obj)
    shortfall = shortfall or _short_of(obj, wanted - held_back, updated="updatedReplicas")
    return _replica_status(obj, shortfall, dig(obj, "status", "updateRevision"))


def _daemon_set(obj: Json) -> HealthStatus:
    wanted = _count(obj, "desiredNumberScheduled")
    shortfall = _short_of(obj, wanted, updated="updatedNumberScheduled", available="numberAvailable")
    return _replica_status(obj, shortfall, dig(obj, "metadata", "annotations", _DAEMON_SET_REVISION))


def _replica_set(obj: Json) -> HealthStatus:
    return _replica_status(obj, _short_of(obj, _replicas_of(obj), available="availableReplicas") or _surplus(obj), "")


def job_health(obj: Json) -> HealthStatus:
    """A Job is healthy only once it has ended or is suspended.

    kstatus counts a running Job as current, but what comes after a migration needs it to have ended.
    """
    if is_met(obj, "Failed"):
        return HealthStatus(Health.FAILED, with_reason("it has failed", condition(obj, "Failed")))
    if is_met(obj, "Complete") or obj["spec"].get("suspend"):
        return CURRENT
    message = f"{_count(obj, 'succeeded')} of {obj['spec'].get('completions') or 1} completions"
    template = PodTemplate(obj["metadata"].get("uid", "")) if _count(obj, "active") else None
    return HealthStatus(Health.IN_PROGRESS, message, template, selector=_selector_of(obj))


def _selector_of(workload: Json) -> str:
    return ",".join(f"{key}={value}" for key, value in (dig(workload, "spec", "selector", "matchLabels") or {}).items())


def _short_of(obj: Json, wanted: int, **counters: str) -> str:
    """Describes the first of these status counters that is below `wanted`, if any."""
    found = ((word, _count(obj, counter)) for word, counter in counters.items())
    return next((f"{number} of {wanted} replicas {word}" for word, number in found if number < wanted), "")


def _surplus(obj: Json) -> str:
    """Describes the replicas beyond the wanted number, if any."""
    extra = _count(obj, "replicas") - _replicas_of(obj)
    return f"{extra} old {'replica' if extra == 1 else 'replicas'} still running" if extra > 0 else ""


def _replica_status(obj: Json, shortfall: str, revision: str | None) -> HealthStatus:
    """Returns the health of a workload that lacks `shortfall`. With no revision, its new Pods cannot be identified."""
    if dig(obj, "status", "observedGeneration") is None:
        return _UNOBSERVED
    if not shortfall:
        return CURRENT
    if is_met(obj, "ReplicaFailure"):
        shortfall = with_reason(shortfall, condition(obj, "ReplicaFailure"))
    template = None if revision is None else PodTemplate(obj["metadata"].get("uid", ""), revision)
    return HealthStatus(Health.IN_PROGRESS, shortfall, template, selector=_selector_of(obj))


_RULES: dict[tuple[str, str], Callable[[Json], HealthStatus]] = {
    ("apps", "Deployment"): _deployment,
    ("apps", "StatefulSet"): _stateful_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "ReplicaSet"): _replica_set,
    ("", "Pod"): pod_health,
    ("", "PersistentVolumeClaim"): _claim,
    ("", "Service"): _service,
    ("apiregistration.k8s.io", "APIService"): lambda obj: _until_condition(obj, "Available"),
    JOB: job_health,
    CRD: _definition,
}
