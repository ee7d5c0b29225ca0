"""The health of the built-in kinds that run Pods."""

from gitopsd.core.health.pods import DEPLOYMENT_REVISION
from gitopsd.core.health.status import (
    CURRENT,
    Health,
    HealthStatus,
    PodTemplate,
    condition,
    holds,
    in_progress,
    with_reason,
)
from gitopsd.core.objects.identity import Json, dig

UNOBSERVED = in_progress("its latest change has not taken effect")
_DAEMON_SET_REVISION = "deprecated.daemonset.template.generation"


def replicas_of(obj: Json) -> int:
    return int(obj["spec"].get("replicas", 1))


def count(obj: Json, counter: str) -> int:
    return dig(obj, "status", counter) or 0


def read_deployment(obj: Json) -> HealthStatus:
    has_new_pods, is_refused = count(obj, "updatedReplicas") > 0, holds(obj, "ReplicaFailure")
    # Until it has made new Pods, the revision and the condition can still be those of the template before.
    is_clearing = dig(obj, "spec", "strategy", "type") == "Recreate" and not (has_new_pods or is_refused)
    revision = dig(obj, "metadata", "annotations", DEPLOYMENT_REVISION) if has_new_pods else None
    wanted = replicas_of(obj)
    lack = _short_of(obj, wanted, updated="updatedReplicas", available="availableReplicas") or _surplus(obj)
    health_status = _awaiting(obj, lack, revision)
    if condition(obj, "Progressing").get("reason") == "ProgressDeadlineExceeded" and not is_clearing:
        message = f"ProgressDeadlineExceeded, with {lack}" if lack else "ProgressDeadlineExceeded"
        return health_status._replace(health=Health.FAILED, message=message)
    return health_status


def read_stateful_set(obj: Json) -> HealthStatus:
    wanted, strategy = replicas_of(obj), obj["spec"].get("updateStrategy") or {}
    held_back = wanted if strategy.get("type") == "OnDelete" else dig(strategy, "rollingUpdate", "partition") or 0
    lack = _short_of(obj, wanted, ready="readyReplicas") or _surplus(obj)
    lack = lack or _short_of(obj, wanted - held_back, updated="updatedReplicas")
    return _awaiting(obj, lack, dig(obj, "status", "updateRevision"))


def read_daemon_set(obj: Json) -> HealthStatus:
    wanted = count(obj, "desiredNumberScheduled")
    lack = _short_of(obj, wanted, updated="updatedNumberScheduled", available="numberAvailable")
    return _awaiting(obj, lack, dig(obj, "metadata", "annotations", _DAEMON_SET_REVISION))


def read_replica_set(obj: Json) -> HealthStatus:
    return _awaiting(obj, _short_of(obj, replicas_of(obj), available="availableReplicas") or _surplus(obj), "")


def read_job(obj: Json) -> HealthStatus:
    """kstatus counts a running Job as current. What comes after a migration needs it to have ended."""
    if holds(obj, "Failed"):
        return HealthStatus(Health.FAILED, with_reason("it has failed", condition(obj, "Failed")))
    if holds(obj, "Complete") or obj["spec"].get("suspend"):
        return CURRENT
    message = f"{count(obj, 'succeeded')} of {obj['spec'].get('completions') or 1} completions"
    template = PodTemplate(obj["metadata"].get("uid", "")) if count(obj, "active") else None
    return HealthStatus(Health.IN_PROGRESS, message, template)


def _short_of(obj: Json, wanted: int, **counters: str) -> str:
    found = ((word, count(obj, counter)) for word, counter in counters.items())
    return next((f"{number} of {wanted} replicas {word}" for word, number in found if number < wanted), "")


def _surplus(obj: Json) -> str:
    extra = count(obj, "replicas") - replicas_of(obj)
    return f"{extra} old {'replica' if extra == 1 else 'replicas'} still running" if extra > 0 else ""


def _awaiting(obj: Json, lack: str, revision: str | None) -> HealthStatus:
    """With no revision, nothing tells the new Pods from the old."""
    if dig(obj, "status", "observedGeneration") is None:
        return UNOBSERVED
    if not lack:
        return CURRENT
    if holds(obj, "ReplicaFailure"):
        lack = with_reason(lack, condition(obj, "ReplicaFailure"))
    template = None if revision is None else PodTemplate(obj["metadata"].get("uid", ""), revision)
    return HealthStatus(Health.IN_PROGRESS, lack, template)
