"""The values that describe an object's health, and helpers for reading its conditions.

No message holds a controller's free text, which may quote any value of the object: only counts, names and reason codes.
"""

import re
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from gitopsd.core.objects.identity import Json, dig


class Health(StrEnum):
    """kstatus's words."""

    CURRENT = "Current"
    IN_PROGRESS = "InProgress"
    FAILED = "Failed"
    TERMINATING = "Terminating"
    NOT_FOUND = "NotFound"
    UNKNOWN = "Unknown"


_REASON_CODE = re.compile(r"[A-Z][A-Za-z0-9]{0,63}")


class Trouble(NamedTuple):
    """Why a Pod cannot run."""

    message: str
    unscheduled_since: float | None = None
    """When the Pod was created, if the trouble is that it cannot be scheduled."""
    is_crash: bool = False
    """Whether a container is in CrashLoopBackOff."""
    tried_at: float = 0
    """When the attempt that failed was made, at the earliest. It says nothing of what was applied after that."""


class PodTemplate(NamedTuple):
    """Identifies one revision of one workload's Pods."""

    owner_uid: str
    revision: str = ""


class HealthStatus(NamedTuple):
    """An object's health, with the reason for it and what is needed to look further."""

    health: Health
    message: str = ""
    template: PodTemplate | None = None
    """For a workload that is in progress, the Pods that it waits for."""
    trouble: Trouble | None = None
    """For a Pod, why it cannot run. Unlike a failure, that can end by itself."""
    storage_class: str = ""
    """For a PersistentVolumeClaim that nothing has begun to bind, its storage class."""
    doubt: "Doubt | None" = None
    """Is set while the object's status may still be about an earlier spec, and nothing in it can tell."""
    selector: str = ""
    """With `template`, the workload's matchLabels as a label selector. All of its Pods match it."""


class Doubt(NamedTuple):
    """Says when a status that has not changed is to be believed after all, and what it then means."""

    until: float
    then: HealthStatus


CURRENT = HealthStatus(Health.CURRENT)


def in_progress(message: str) -> HealthStatus:
    return HealthStatus(Health.IN_PROGRESS, message)


def condition(obj: Json, kind: str) -> Json:
    """Returns the object's condition of this type, or an empty map."""
    conditions = dig(obj, "status", "conditions")
    listed = conditions if isinstance(conditions, list) else ()
    return next((item for item in listed if isinstance(item, dict) and item.get("type") == kind), {})


def is_met(obj: Json, kind: str, status: str = "True") -> bool:
    """Whether the object's condition of this type has this status."""
    return condition(obj, kind).get("status") == status


def seconds_of(timestamp: object) -> float:
    """Returns an RFC 3339 time in seconds since the epoch, or 0 for anything else."""
    try:
        return datetime.fromisoformat(str(timestamp)).timestamp()
    except ValueError:
        return 0


def last_written(obj: Json, *field: str) -> float:
    """Returns when a manager that owns a part of this field last changed the object. The field is no newer."""
    entries = obj["metadata"].get("managedFields") or ()
    times = [entry.get("time") for entry in entries if dig(entry, "fieldsV1", *field) is not None]
    return max(map(seconds_of, [obj["metadata"].get("creationTimestamp"), *times]))


def with_reason(text: str, found: Json) -> str:
    """Appends the `reason` of a condition or state to the text, provided that it is a code and not free text."""
    reason = found.get("reason")
    return f"{text}: {reason}" if isinstance(reason, str) and _REASON_CODE.fullmatch(reason) else text
