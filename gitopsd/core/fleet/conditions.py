"""The status of a custom resource, by the kstatus conventions."""

from typing import Literal, NamedTuple

from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.health.status import condition
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.reason import Reason
from gitopsd.core.spec.common import Document
from gitopsd.core.status import AppStatus
from gitopsd.core.text import shorten


class ReadyCondition(NamedTuple):
    """What there is to say of one resource, apart from the format of its status."""

    state: Literal["Ready", "Reconciling", "Stalled", "Unready"]
    reason: Reason
    message: str = ""
    revision: str = ""
    health: str = ""


def ready_condition_of(status: AppStatus) -> ReadyCondition:
    found = ReadyCondition("Unready", status.reason, status.message, status.revision, status.health.value)
    if status.ready:
        return found._replace(state="Ready")
    if status.failed:
        return found._replace(state="Stalled")
    return found._replace(state="Reconciling") if status.progressing else found


def resource_uid(document: Document) -> str:
    """Returns "" unless the document is a custom resource itself. A generated App is not, though its AppSet may be."""
    return "" if document.provenance.app_set else document.provenance.uid


def unusable_apps(configuration: Configuration) -> dict[Key, AppStatus]:
    return {
        key: AppStatus(key, reason=Reason.INVALID, message=problem, failed=True)
        for (kind, key), problem in configuration.unusable.items()
        if kind == "App" and key not in configuration.every_app
    }


def ready_in(status: Json) -> Json:
    return condition({"status": status}, "Ready")


def status_for(ready: ReadyCondition, generation: int, before: Json, now: str) -> Json:
    """Returns the resource's new `status`, which equals `before` if nothing has changed."""
    states = {"Ready": str(ready.state == "Ready")}
    if ready.state in ("Reconciling", "Stalled"):
        states[ready.state] = "True"
    shared = {"reason": ready.reason, "message": shorten(ready.message), "observedGeneration": generation}
    conditions = []
    for kind, state in states.items():
        earlier = condition({"status": before}, kind)
        since = earlier.get("lastTransitionTime", now) if earlier.get("status") == state else now
        conditions.append({"type": kind, "status": state, **shared, "lastTransitionTime": since})
    facts = {name: value for name, value in (("revision", ready.revision), ("health", ready.health)) if value}
    return {"observedGeneration": generation, "conditions": conditions, **facts}
