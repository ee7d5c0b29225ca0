"""The little that we keep of a live object."""

from dataclasses import dataclass
from functools import lru_cache

from gitopsd.core.fields.diff import content
from gitopsd.core.fields.markers import PruneMarker, markers_of
from gitopsd.core.health.rules import has_rolled_over, health_status_of
from gitopsd.core.health.status import CURRENT, Health, HealthStatus
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import FIELD_MANAGER, Json, Owner, dig, owner_of
from gitopsd.core.render import restarts


@dataclass(frozen=True, slots=True)
class LiveObject:
    uid: str
    live_digest: str
    owner: Owner | None
    health: Health
    rolled_over: bool = True
    prune_marker: PruneMarker = ""
    applied_by_us: bool = True
    controller: str = ""
    """The object that controls it through an ownerReference."""
    finalizers: tuple[str, ...] = ()
    """Only while it is terminating."""
    health_status: HealthStatus = CURRENT
    """The reasons for its health."""
    asks_for_restarts: bool = False
    """By a marker that did not come from Git."""


def digest_of_live(obj: Json, digest: Digester) -> str:
    """Covers content and ownership, but nothing that a status update or the clock can change."""
    body = content(obj)
    metadata = body["metadata"]
    ownership = []
    for entry in obj["metadata"].get("managedFields") or ():
        if entry.get("subresource") != "status":
            ownership.append({key: value for key, value in entry.items() if key != "time"})
        elif written := dig(entry, "fieldsV1", "f:metadata", "f:annotations"):
            # The Deployment controller writes its revision annotation through the status subresource.
            kept = {
                key: value for key, value in (metadata.get("annotations") or {}).items() if f"f:{key}" not in written
            }
            metadata["annotations"] = kept
    if not metadata.get("annotations"):
        metadata.pop("annotations", None)
    ownership.sort(
        key=lambda entry: (entry.get("manager", ""), entry.get("operation", ""), entry.get("subresource", ""))
    )
    return digest([obj["metadata"].get("uid"), "deletionTimestamp" in obj["metadata"], body, ownership])


def controller_of(obj: Json) -> Json | None:
    return next((owner for owner in obj["metadata"].get("ownerReferences") or () if owner.get("controller")), None)


def finalizers_of(obj: Json) -> tuple[str, ...]:
    in_spec = dig(obj, "spec", "finalizers") if obj["kind"] == "Namespace" else None
    return (*(obj["metadata"].get("finalizers") or ()), *(in_spec or ()))


@lru_cache(maxsize=16384)
def _shared(owner: Owner | None) -> Owner | None:
    return owner


def summarize(obj: Json, digest: Digester) -> LiveObject:
    health_status, controller = health_status_of(obj), controller_of(obj)
    health = health_status.health
    entries, markers = obj["metadata"].get("managedFields") or (), markers_of(obj)
    return LiveObject(
        uid=obj["metadata"].get("uid", ""),
        live_digest=digest_of_live(obj, digest),
        owner=_shared(owner_of(obj)),
        health=health,
        rolled_over=health is Health.CURRENT and has_rolled_over(obj),
        prune_marker=markers.prune,
        applied_by_us=any(entry.get("manager") == FIELD_MANAGER for entry in entries),
        controller=f"{controller['kind']}/{controller['name']}" if controller else "",
        finalizers=finalizers_of(obj) if health is Health.TERMINATING else (),
        health_status=health_status,
        asks_for_restarts=bool(markers.restart) and restarts.is_asked_by_hand(obj),
    )
