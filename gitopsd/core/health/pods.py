"""The health of a Pod, and which workload's revision it belongs to."""

from gitopsd.core.health.images import image_written, is_about_another_image, runs_image
from gitopsd.core.health.status import (
    CURRENT,
    Doubt,
    Health,
    HealthStatus,
    PodTemplate,
    Trouble,
    condition,
    is_met,
    seconds_of,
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
_TIME_TO_REPLACE = 120
"""Seconds for a kubelet to pull an image and report the new container, once the old one has had its grace period."""


def is_meant_to_end(pod: Json) -> bool:
    return (dig(pod, "spec", "restartPolicy") or "Always") != "Always"


def pod_health(pod: Json) -> HealthStatus:
    """A Pod that restarts is healthy when it is ready. Any other is healthy only once it has succeeded."""
    phase, must_end = dig(pod, "status", "phase"), is_meant_to_end(pod)
    if phase == "Failed":
        return HealthStatus(Health.FAILED, _why_it_failed(pod))
    if phase == "Succeeded":
        return CURRENT
    if is_met(pod, "Ready") and not must_end:
        return _health_if_ready(pod)
    return HealthStatus(Health.IN_PROGRESS, "not finished" if must_end else "not ready", trouble=trouble_of(pod))


def _health_if_ready(pod: Json) -> HealthStatus:
    """A container that the kubelet goes on running, under whatever name, has the spec's image after all."""
    for name, container, status in _containers(pod):
        if (running := dig(status, "state", "running")) is not None and not runs_image(pod, container, status, running):
            grace = dig(pod, "spec", "terminationGracePeriodSeconds") or 0
            doubt = Doubt(image_written(pod) + grace + _TIME_TO_REPLACE, CURRENT)
            return HealthStatus(Health.IN_PROGRESS, f"{name} still reports another image", doubt=doubt)
    return CURRENT


def trouble_of(pod: Json) -> Trouble | None:
    """Says why the Pod cannot run, if it is stuck.

    A Pod that has ended or is being deleted has no trouble: its controller replaces it, or fails.
    """
    if pod["metadata"].get("deletionTimestamp") or dig(pod, "status", "phase") in ("Succeeded", "Failed"):
        return None
    if is_met(pod, "PodScheduled", "False") and condition(pod, "PodScheduled").get("reason") == "Unschedulable":
        created = seconds_of(pod["metadata"]["creationTimestamp"])
        return Trouble("Unschedulable", created, tried_at=created)
    for name, container, status in _containers(pod):
        reason, ended = dig(status, "state", "waiting", "reason"), dig(status, "lastState", "terminated") or {}
        if reason == "CrashLoopBackOff":
            if runs_image(pod, container, status, ended):
                # A container that could not even start has no start time, or the epoch.
                tried_at = seconds_of(ended.get("startedAt")) or seconds_of(ended.get("finishedAt"))
                detail = f" ({_exit_of(ended)})" if ended else ""
                return Trouble(f"{name}: {reason}{detail}", is_crash=True, tried_at=tried_at or image_written(pod))
        elif reason in _STUCK and not is_about_another_image(container, status):
            return Trouble(f"{name}: {reason}", tried_at=image_written(pod))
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


def _containers(pod: Json) -> list[tuple[str, Json, Json]]:
    """Returns each container's name as a message gives it, its spec and its status."""
    found = []
    for word, key in (("init container", "initContainer"), ("container", "container")):
        specs = {container["name"]: container for container in dig(pod, "spec", f"{key}s") or ()}
        for status in dig(pod, "status", f"{key}Statuses") or ():
            found.append((f"{word} {status['name']}", specs.get(status["name"], {}), status))
    return found


def _exit_of(ended: Json) -> str:
    return with_reason(f"exit code {ended.get('exitCode')}", ended)


def _why_it_failed(pod: Json) -> str:
    for name, _, status in _containers(pod):
        if dig(status, "state", "terminated", "exitCode"):
            return f"{name}: {_exit_of(status['state']['terminated'])}"
    return with_reason("it has failed", pod["status"])
