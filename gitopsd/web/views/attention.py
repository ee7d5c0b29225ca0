"""One word for how an App stands, and how urgently it needs a person."""

from enum import StrEnum

from gitopsd.core.health.status import Health
from gitopsd.core.reason import Reason
from gitopsd.core.status import AppStatus


class State(StrEnum):
    READY = "ready"
    PENDING = "pending"
    PROGRESSING = "progressing"
    SUSPENDED = "suspended"
    PINNED = "pinned"
    BLOCKED = "blocked"
    DRIFTED = "drifted"
    UNHEALTHY = "unhealthy"
    HELD = "held"
    FAILED = "failed"


ATTENTION = {
    State.READY: 0,
    State.PENDING: 1,
    State.PROGRESSING: 1,
    State.SUSPENDED: 2,
    State.PINNED: 3,
    State.BLOCKED: 4,
    State.DRIFTED: 5,
    State.UNHEALTHY: 6,
    State.HELD: 7,
    State.FAILED: 8,
}
"""From 5 up, it will not mend itself."""

_BY_REASON = {
    Reason.CONTESTED: State.DRIFTED,
    Reason.OUT_OF_SYNC: State.DRIFTED,
    Reason.DEPENDENCY_NOT_READY: State.BLOCKED,
    Reason.FROZEN: State.BLOCKED,
    Reason.HANDOVER_PENDING: State.BLOCKED,
    Reason.PRUNE_WAITING: State.BLOCKED,
}


def state_of(status: AppStatus) -> State:
    if status.suspended:
        return State.SUSPENDED
    if status.failed or status.reason is Reason.ROLLED_BACK:
        return State.FAILED
    if status.reason is Reason.PRUNE_HELD:
        return State.HELD
    if status.health is Health.FAILED or status.reason is Reason.UNHEALTHY:
        return State.UNHEALTHY
    if status.reason in _BY_REASON:
        return _BY_REASON[status.reason]
    if status.progressing:
        return State.PROGRESSING
    if status.pinned:
        return State.PINNED
    if not status.ready:
        return State.PENDING
    return State.PROGRESSING if status.health is Health.IN_PROGRESS else State.READY


def advice_for(status: AppStatus) -> str:
    reason = Reason.UNHEALTHY if status.reason is Reason.SYNCED and status.health is Health.FAILED else status.reason
    advice = Reason.FAILED.advice if reason.advice is None else reason.advice
    return str(advice).replace("{app}", str(status.app))
