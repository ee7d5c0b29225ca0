"""What one object says of its own health.

No message holds a controller's free text, which may quote any value of the object: only counts, names and reason codes.
"""

import re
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
    is_crash: bool = False


class PodTemplate(NamedTuple):
    """One revision of one workload's Pods."""

    owner_uid: str
    revision: str = ""


class HealthStatus(NamedTuple):
    health: Health
    message: str = ""
    template: PodTemplate | None = None
    """Of a workload that waits for these Pods."""
    trouble: Trouble | None = None
    """Of a Pod. Unlike a failure, it can pass."""
    storage_class: str = ""
    """Of a claim that nothing has begun to bind."""


CURRENT = HealthStatus(Health.CURRENT)


def in_progress(message: str) -> HealthStatus:
    return HealthStatus(Health.IN_PROGRESS, message)


def condition(obj: Json, kind: str) -> Json:
    conditions = dig(obj, "status", "conditions")
    listed = conditions if isinstance(conditions, list) else ()
    return next((item for item in listed if isinstance(item, dict) and item.get("type") == kind), {})


def holds(obj: Json, kind: str, status: str = "True") -> bool:
    return condition(obj, kind).get("status") == status


def with_reason(text: str, found: Json) -> str:
    reason = found.get("reason")
    return f"{text}: {reason}" if isinstance(reason, str) and _REASON_CODE.fullmatch(reason) else text
