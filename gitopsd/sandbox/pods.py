"""The status that the stand-in kubelet gives a Pod. Nothing runs; an image's tag chooses what seems to happen.

| Tag             | The Pod                                                                      |
|-----------------|------------------------------------------------------------------------------|
| `broken`        | stays Pending with ImagePullBackOff                                          |
| `crash`         | is in CrashLoopBackOff, or has Failed if its restartPolicy is Never          |
| `hang`          | runs, but never turns ready and never finishes                               |
| `unschedulable` | is given no node                                                             |
| any other       | turns ready, or has Succeeded if its restartPolicy is Never or OnFailure     |

The same word in the Pod's annotation `sandbox.gitopsd.dev/behaviour` overrides the tags, so `ok` ends a hang.
"""

from gitopsd.core.objects.identity import Json

BEHAVIOUR_ANNOTATION = "sandbox.gitopsd.dev/behaviour"
_FAULTS = ("unschedulable", "broken", "crash", "hang")
# One more than a Job's default backoffLimit, so that a Job which restarts its containers in place fails too.
_CRASHES = 7


def is_unschedulable(pod: Json) -> bool:
    return any(_behaviour(pod, container) == "unschedulable" for container in pod["spec"]["containers"])


def unschedulable_status() -> Json:
    message = "0/1 nodes are available: the Pod asked the sandbox not to schedule it."
    return {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}]}


def status_of(pod: Json) -> Json:
    """Computes a Pod's status from its spec and metadata alone, so writing it twice changes nothing."""
    spec, since = pod["spec"], pod["metadata"]["creationTimestamp"]
    policy = spec["restartPolicy"]
    inits, initialized = [], True
    for container in spec.get("initContainers", []):
        is_sidecar = container.get("restartPolicy") == "Always"
        behaviour = _behaviour(pod, container) if initialized else "blocked"
        inits.append(_container_status(container, behaviour, policy, since, finishes=not is_sidecar))
        initialized = behaviour == "ok"
    containers = []
    for container in spec["containers"]:
        behaviour = _behaviour(pod, container) if initialized else "blocked"
        containers.append(_container_status(container, behaviour, policy, since, finishes=policy != "Always"))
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
    never_started = any("waiting" in status["state"] and not status["restartCount"] for status in containers)
    return "Pending" if never_started else "Running"
