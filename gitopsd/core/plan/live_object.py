"""The summary of a live object that the caches keep, since whole objects would take too much memory."""

from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from gitopsd.core.fields.diff import content
from gitopsd.core.fields.markers import PruneMarker, markers_of
from gitopsd.core.health.outcome import Outcome, outcome_of
from gitopsd.core.health.rules import has_rolled_over, health_status_of
from gitopsd.core.health.status import CURRENT, Health, HealthStatus
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.hooks import wave_or_zero
from gitopsd.core.objects.identity import FIELD_MANAGER, Json, Owner, dig, owner_of
from gitopsd.core.render import restarts


@dataclass(frozen=True, slots=True)
class LiveObject:
    """What a reconcile needs to know of a live object without reading it."""

    uid: str
    live_digest: str
    """The result of `digest_of_live`. While it stays the same, the object has not drifted."""
    owner: Owner | None
    """The App that the object's labels name."""
    health: Health
    rolled_over: bool = True
    """Whether the object is healthy, and no Pod of an earlier template is left."""
    prune_marker: PruneMarker = ""
    applied_by_us: bool = True
    """Whether managedFields has an entry of ours. Labels alone can be copied from another object."""
    controller: str = ""
    """`Kind/name` of the object that controls this one through an ownerReference."""
    finalizers: tuple[str, ...] = ()
    deleted_at: float = 0
    """The deletionTimestamp, as a Unix time."""
    wave: int = 0
    health_status: HealthStatus = CURRENT
    """The health with the reasons for it."""
    asks_for_restarts: bool = False
    """Whether a marker that did not come from Git asks for a restart when the configuration changes."""
    outcome: Outcome | None = None
    """How far it has got, if it is a Job or a Pod that is meant to end."""


def digest_of_live(obj: Json, digest: Digester) -> str:
    """Returns a digest of the object's content and ownership, which no status update and no timestamp changes."""
    body = content(obj)
    metadata = body["metadata"]
    ownership = []
    for entry in obj["metadata"].get("managedFields") or ():
        if entry.get("subresource") != "status":
            ownership.append({key: value for key, value in entry.items() if key != "time"})
        elif written := dig(entry, "fieldsV1", "f:metadata", "f:annotations"):
            # The Deployment controller writes its revision annotation through the status subresource.
            annotations = metadata.get("annotations") or {}
            metadata["annotations"] = {key: value for key, value in annotations.items() if f"f:{key}" not in written}
    if not metadata.get("annotations"):
        metadata.pop("annotations", None)
    ownership.sort(key=lambda entry: [entry.get(name, "") for name in ("manager", "operation", "subresource")])
    return digest([obj["metadata"].get("uid"), "deletionTimestamp" in obj["metadata"], body, ownership])


def controller_of(obj: Json) -> Json | None:
    """Returns the ownerReference that is marked as the object's controller."""
    return next((owner for owner in obj["metadata"].get("ownerReferences") or () if owner.get("controller")), None)


def finalizers_of(obj: Json) -> tuple[str, ...]:
    in_spec = dig(obj, "spec", "finalizers") if obj["kind"] == "Namespace" else None
    return (*(obj["metadata"].get("finalizers") or ()), *(in_spec or ()))


@lru_cache(maxsize=16384)
def _interned(owner: Owner | None) -> Owner | None:
    """Returns the first equal value, so that all objects of an App share one in memory."""
    return owner


def summarize(obj: Json, digest: Digester) -> LiveObject:
    health_status, controller = health_status_of(obj), controller_of(obj)
    health = health_status.health
    entries, markers = obj["metadata"].get("managedFields") or (), markers_of(obj)
    deleted = obj["metadata"].get("deletionTimestamp")
    return LiveObject(
        uid=obj["metadata"].get("uid", ""),
        live_digest=digest_of_live(obj, digest),
        owner=_interned(owner_of(obj)),
        health=health,
        rolled_over=health is Health.CURRENT and has_rolled_over(obj),
        prune_marker=markers.prune,
        applied_by_us=any(entry.get("manager") == FIELD_MANAGER for entry in entries),
        controller=f"{controller['kind']}/{controller['name']}" if controller else "",
        finalizers=finalizers_of(obj),
        deleted_at=datetime.fromisoformat(deleted).timestamp() if deleted else 0,
        wave=wave_or_zero(obj),
        health_status=health_status,
        asks_for_restarts=bool(markers.restart) and restarts.is_asked_by_hand(obj),
        outcome=outcome_of(obj),
    )
