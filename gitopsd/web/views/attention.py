"""Sums an App's status up in one word, ranks how urgently it needs a person, and says what to do next."""

from typing import Literal

from gitopsd.core.health.status import Health
from gitopsd.core.reason import Reason
from gitopsd.core.status import AppStatus

State = Literal[
    "failed", "held", "unhealthy", "drifted", "blocked", "pinned", "suspended", "progressing", "pending", "ready"
]

ATTENTION: dict[State, int] = {
    "ready": 0,
    "pending": 1,
    "progressing": 1,
    "suspended": 2,
    "pinned": 3,
    "blocked": 4,
    "drifted": 5,
    "unhealthy": 6,
    "held": 7,
    "failed": 8,
}
"""The page lists higher ranks first. From 5 up, an App does not recover unless somebody acts."""


def state_of(status: AppStatus) -> State:
    if status.suspended:
        return "suspended"
    if status.failed or status.reason is Reason.ROLLED_BACK:
        return "failed"
    if status.reason is Reason.PRUNE_HELD:
        return "held"
    if status.health is Health.FAILED or status.reason is Reason.UNHEALTHY:
        return "unhealthy"
    if status.reason in (Reason.CONTESTED, Reason.OUT_OF_SYNC):
        return "drifted"
    if status.reason in (Reason.DEPENDENCY_NOT_READY, Reason.FROZEN, Reason.HANDOVER_PENDING, Reason.PRUNE_WAITING):
        return "blocked"
    if status.progressing:
        return "progressing"
    if status.pinned:
        return "pinned"
    if not status.ready:
        return "pending"
    return "progressing" if status.health is Health.IN_PROGRESS else "ready"


def advice_for(status: AppStatus) -> str:
    reason = Reason.UNHEALTHY if status.reason is Reason.SYNCED and status.health is Health.FAILED else status.reason
    advice = Reason.FAILED.advice if reason.advice is None else reason.advice
    return str(advice).replace("{app}", str(status.app))
