"""What the statuses of all kinds are made from, and the parts that they share."""

from dataclasses import dataclass

from gitopsd.core.fleet.conditions import ReadyCondition
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import Json
from gitopsd.core.reason import Reason
from gitopsd.core.spec.common import Document
from gitopsd.core.text import shorten
from gitopsd.daemon.flux.receivers import Receivers
from gitopsd.daemon.flux.resources import FluxResource, FluxResources
from gitopsd.daemon.status_cache import StatusCache
from gitopsd.runtime.services import Services

_REFUSALS = {Reason.FORBIDDEN: "AccessDenied", Reason.NO_SOURCE: "ArtifactFailed"}


@dataclass(frozen=True)
class Subject:
    """One resource whose status is to be written."""

    resource: FluxResource
    before: Json
    """The status that it has."""
    ready: ReadyCondition | None
    """It is None while nothing is known of this generation, and for a kind that has no document."""
    document: Document | None
    """It is None if the resource is refused, and `ready` then says why."""
    services: Services
    status_cache: StatusCache
    resources: FluxResources
    receivers: Receivers
    now: str

    @property
    def generation(self) -> int:
        return self.resource.declared.generation


def condition(kind: str, holds: bool | None, reason: str, message: str) -> Json:
    """`holds` is None for the status Unknown."""
    status = "Unknown" if holds is None else str(holds)
    return {"type": kind, "status": status, "reason": str(reason), "message": shorten(message)}


def with_conditions(subject: Subject, *conditions: Json, is_observed: bool = False) -> Json:
    """Returns the status with these conditions in place of all that it had.

    Flux moves `observedGeneration` on only once a resource is ready or stalled, which `is_observed` says.
    """
    earlier = {one.get("type"): one for one in subject.before.get("conditions") or ()}
    written = []
    for one in conditions:
        old = earlier.get(one["type"], {})
        since = old.get("lastTransitionTime", subject.now) if old.get("status") == one["status"] else subject.now
        written.append(one | {"observedGeneration": subject.generation, "lastTransitionTime": since})
    observed = {"observedGeneration": subject.generation} if is_observed else {}
    return subject.before | {"conditions": written} | observed


def refused(subject: Subject, ready: ReadyCondition) -> Json:
    """Returns the status of a resource that has no document. Only a missing source may come without an edit."""
    reason = _REFUSALS.get(ready.reason, ready.reason)
    failed = condition("Ready", False, reason, ready.message)
    if ready.reason is Reason.NO_SOURCE:
        return with_conditions(subject, failed)
    return with_conditions(subject, condition("Stalled", True, reason, ready.message), failed, is_observed=True)


def artifact_place(subject: Subject, file: str, server: str = "source-controller") -> Json:
    """Returns the `path` and `url` at which Flux would serve a source's artifact. We serve none.

    After a handback its controllers then find the file missing, as after any restart, and soon try again. With an
    empty URL they would give up until their next interval.
    """
    place, namespace = subject.resource.id, subject.services.settings.flux_namespace
    path = f"{place.kind.lower()}/{place.namespace}/{place.name}/{file}"
    return {"path": path, "url": f"http://{server}.{namespace}.svc.cluster.local./{path}"}


def inventory_entries(inventory: Inventory) -> list[Json]:
    """Lists an App's objects as `status.inventory` does.

    What has left Git is not listed, even while its deletion is held: after a handback Flux would delete it unasked.
    """
    records = inventory.records.items()
    kept = (
        (found, record)
        for found, record in records
        if (record.uid or record.skipped) and not (record.stale or record.hook)
    )
    entries = ({"id": flux.inventory_id(found), "v": record.api_version.rpartition("/")[2]} for found, record in kept)
    return sorted(entries, key=lambda entry: entry["id"])
