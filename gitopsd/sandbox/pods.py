"""The status that the stand-in kubelet gives a Pod. Nothing runs; an image's tag chooses what seems to happen.

| Tag             | The Pod                                                                      |
|-----------------|------------------------------------------------------------------------------|
| `broken`        | stays Pending with ImagePullBackOff                                          |
| `crash`         | is in CrashLoopBackOff, or has Failed if its restartPolicy is Never          |
| `hang`          | runs, but never turns ready and never finishes                               |
| `slow`          | is pulling its image for ever, so a status that it already has stays         |
| `unschedulable` | is given no node                                                             |
| any other       | turns ready, or has Succeeded if its restartPolicy is Never or OnFailure     |

The same word in the Pod's annotation `sandbox.gitopsd.dev/behaviour` overrides the tags, so `ok` ends a hang.

A changed image is reported as a real kubelet reports it: first the old containers under the new generation, and then
the new ones. A container whose new image cannot be pulled keeps the old image's name.
"""

from gitopsd.core.objects.identity import Json

BEHAVIOUR_ANNOTATION = "sandbox.gitopsd.dev/behaviour"
_FAULTS = ("unschedulable", "broken", "crash", "hang", "slow")
# One more than a Job's default backoffLimit, so that a Job which restarts its containers in place fails too.
_CRASHES = 7


def is_unschedulable(pod: Json) -> bool:
    return any(_behaviour(pod, container) == "unschedulable" for container in pod["spec"]["containers"])


def unschedulable_status() -> Json:
    message = "0/1 nodes are available: the Pod asked the sandbox not to schedule it."
    return {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}]}


def next_status(pod: Json, now: str) -> Json:
    """Returns what to report next. Once the status shows the spec, writing it again changes nothing."""
    generation, observed = pod["metadata"].get("generation"), pod["status"].get("observedGeneration")
    if observed not in (None, generation):
        return {"observedGeneration": generation}
    # Before Kubernetes 1.34 the server drops the field.
    is_kept = observed is not None or "containerStatuses" not in pod["status"]
    return _status_of(pod, now) | ({"observedGeneration": generation} if generation and is_kept else {})


def _status_of(pod: Json, now: str) -> Json:
    spec, since = pod["spec"], pod["metadata"]["creationTimestamp"]
    policy = spec["restartPolicy"]
    reported = [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]
    earlier = {status["name"]: status for status in reported}

    def status_of(container: Json, behaviour: str, finishes: bool) -> Json:
        before = earlier.get(container["name"], {})
        status = _container_status(container, behaviour, policy, now, finishes)
        has_run = "running" in before.get("state", {}) or bool(before.get("lastState"))
        if behaviour == "broken" and has_run:
            stopped = {"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now}}
            status |= {"image": before["image"], "lastState": before.get("lastState") or stopped}
        if behaviour == "slow" and before:
            return dict(before)
        return before if _without_times(before) == _without_times(status) else status

    inits, initialized = [], True
    for container in spec.get("initContainers", []):
        is_sidecar = container.get("restartPolicy") == "Always"
        behaviour = _behaviour(pod, container) if initialized else "blocked"
        inits.append(status_of(container, behaviour, finishes=not is_sidecar))
        initialized = behaviour == "ok"
    containers = []
    for container in spec["containers"]:
        behaviour = _behaviour(pod, container) if initialized else "blocked"
        containers.append(status_of(container, behaviour, finishes=policy != "Always"))
    ready = all(container["ready"] for container in containers)
    conditions = {"PodScheduled": True, "Initialized": initialized, "ContainersReady": ready, "Ready": ready}
    return {
        "phase": _phase(inits, containers),
        "startTime": since,
        "conditions": [
            {"type": name, "status": str(holds), "lastTransitionTime": since} for name, holds in conditions.items()
        ],
        "containerStatuses": containers,
        **({"initContainerStatuses": inits} if inits else {}),
    }


def _without_times(status: Json) -> tuple[object, ...]:
    """Returns what tells one state of a container from another."""
    state = status.get("state", {})
    return status.get("image"), status.get("ready"), list(state), state.get("waiting")


def _behaviour(pod: Json, container: Json) -> str:
    tag = container["image"].partition("@")[0].rpartition("/")[2].partition(":")[2]
    word = pod["metadata"].get("annotations", {}).get(BEHAVIOUR_ANNOTATION, tag)
    return word if word in _FAULTS else "ok"


def _container_status(container: Json, behaviour: str, policy: str, since: str, finishes: bool) -> Json:
    def exited(code: int) -> Json:
        reason = "Error" if code else "Completed"
        return {"terminated": {"exitCode": code, "reason": reason, "startedAt": since, "finishedAt": since}}

    status = {"name": container["name"], "image": container["image"], "imageID": "", "ready": False, "restartCount": 0}
    if behaviour == "blocked":
        return status | {"state": {"waiting": {"reason": "PodInitializing"}}}
    if behaviour == "slow":
        return status | {"state": {"waiting": {"reason": "ContainerCreating"}}}
    if behaviour == "broken":
        message = f'Back-off pulling image "{container["image"]}"'
        return status | {"state": {"waiting": {"reason": "ImagePullBackOff", "message": message}}}
    if behaviour == "crash" and policy == "Never":
        return status | {"state": exited(1)}
    if behaviour == "crash":
        waiting = {"reason": "CrashLoopBackOff", "message": f"back-off restarting failed container={container['name']}"}
        return status | {"state": {"waiting": waiting}, "lastState": exited(1), "restartCount": _CRASHES}
    if behaviour == "ok" and finishes:
        return status | {"state": exited(0)}
    return status | {"state": {"running": {"startedAt": since}}, "started": True, "ready": behaviour == "ok"}


def _phase(inits: list[Json], containers: list[Json]) -> str:
    def failed(statuses: list[Json]) -> bool:
        return any(status["state"].get("terminated", {}).get("exitCode") for status in statuses)

    if failed(inits):
        return "Failed"
    if all("terminated" in status["state"] for status in containers):
        return "Failed" if failed(containers) else "Succeeded"
    never_started = any("waiting" in status["state"] and not status.get("lastState") for status in containers)
    return "Pending" if never_started else "Running"
