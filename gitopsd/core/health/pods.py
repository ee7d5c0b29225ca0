"""The health of a Pod, and which workload's revision it belongs to."""

from datetime import datetime

from gitopsd.core.health.status import (
    CURRENT,
    Health,
    HealthStatus,
    PodTemplate,
    Trouble,
    condition,
    is_met,
    with_reason,
)
from gitopsd.core.objects.identity import Json, dig

DEPLOYMENT_REVISION = "deployment.kubernetes.io/revision"
_REVISION_LABELS = {"StatefulSet": "controller-revision-hash", "DaemonSet": "pod-template-generation"}
# The reasons for which a waiting container is stuck. ErrImagePull is only one failed attempt: a back-off follows it.
_STUCK = (
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "CrashLoopBackOff",
    "CreateContainerConfigError",
)


def pod_health(pod: Json) -> HealthStatus:
    """A Pod that restarts is healthy when it is ready. Any other is healthy only once it has succeeded."""
    phase = dig(pod, "status", "phase")
    must_end = (dig(pod, "spec", "restartPolicy") or "Always") != "Always"
    if phase == "Failed":
        return HealthStatus(Health.FAILED, _why_it_failed(pod))
    if phase == "Succeeded" or (is_met(pod, "Ready") and not must_end):
        return CURRENT
    return HealthStatus(Health.IN_PROGRESS, "not finished" if must_end else "not ready", trouble=trouble_of(pod))


def trouble_of(pod: Json) -> Trouble | None:
    """Says why the Pod cannot run, if it is stuck.

    A Pod that has ended or is being deleted has no trouble: its controller replaces it, or fails.
    """
    if pod["metadata"].get("deletionTimestamp") or dig(pod, "status", "phase") in ("Succeeded", "Failed"):
        return None
    if is_met(pod, "PodScheduled", "False") and condition(pod, "PodScheduled").get("reason") == "Unschedulable":
        return Trouble("Unschedulable", datetime.fromisoformat(pod["metadata"]["creationTimestamp"]).timestamp())
    for name, status in _containers(pod):
        if (reason := dig(status, "state", "waiting", "reason")) in _STUCK:
            ended = dig(status, "lastState", "terminated")
            is_crash = reason == "CrashLoopBackOff"
            detail = f" ({_exit_of(ended)})" if ended and is_crash else ""
            return Trouble(f"{name}: {reason}{detail}", is_crash=is_crash)
    return None


def template_of(child: Json) -> PodTemplate | None:
    """Returns the workload and revision that a Pod or ReplicaSet belongs to.

    A Deployment's Pods belong to its ReplicaSets.
    """
    metadata = child["metadata"]
    owner = next((owner for owner in metadata.get("ownerReferences") or () if owner.get("controller")), None)
    if owner is None:
        return None
    if owner["kind"] == "Deployment":
        return PodTemplate(owner["uid"], dig(metadata, "annotations", DEPLOYMENT_REVISION) or "")
    return PodTemplate(owner["uid"], dig(metadata, "labels", _REVISION_LABELS.get(owner["kind"], "")) or "")


def _containers(pod: Json) -> list[tuple[str, Json]]:
    """Returns each container's status, with its name as a message gives it."""
    lists = {"init container": "initContainerStatuses", "container": "containerStatuses"}
    return [(f"{word} {item['name']}", item) for word, key in lists.items() for item in dig(pod, "status", key) or ()]


def _exit_of(ended: Json) -> str:
    return with_reason(f"exit code {ended.get('exitCode')}", ended)


def _why_it_failed(pod: Json) -> str:
    for name, status in _containers(pod):
        if dig(status, "state", "terminated", "exitCode"):
            return f"{name}: {_exit_of(status['state']['terminated'])}"
    return with_reason("it has failed", pod["status"])
