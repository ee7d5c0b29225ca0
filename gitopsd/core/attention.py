"""One word for how an App stands, and how urgently it needs a person."""

from enum import StrEnum

from gitopsd.core.health.status import Health
from gitopsd.core.status import AppOutcome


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
    "Contested": State.DRIFTED,
    "OutOfSync": State.DRIFTED,
    "DependencyNotReady": State.BLOCKED,
    "Frozen": State.BLOCKED,
    "HandoverPending": State.BLOCKED,
    "PruneWaiting": State.BLOCKED,
}


def state_of(outcome: AppOutcome) -> State:
    if outcome.suspended:
        return State.SUSPENDED
    if outcome.failed or outcome.reason == "RolledBack":
        return State.FAILED
    if outcome.reason == "PruneHeld":
        return State.HELD
    if outcome.health is Health.FAILED or outcome.reason == "Unhealthy":
        return State.UNHEALTHY
    if outcome.reason in _BY_REASON:
        return _BY_REASON[outcome.reason]
    if outcome.progressing:
        return State.PROGRESSING
    if outcome.pinned:
        return State.PINNED
    if not outcome.ready:
        return State.PENDING
    return State.PROGRESSING if outcome.health is Health.IN_PROGRESS else State.READY
