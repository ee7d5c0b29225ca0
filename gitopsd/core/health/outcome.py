"""How a Job, or a Pod that is meant to end, has ended. The inventory keeps that, as the object may be removed."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from gitopsd.core.health.pods import is_meant_to_end, pod_health
from gitopsd.core.health.rules import job_health
from gitopsd.core.health.status import Health, HealthStatus, is_met, with_reason
from gitopsd.core.objects.identity import JOB, POD, Json, group_kind_of

# The Job controller gives its last Event the reason of the Job's condition Failed.
_FAILURES = (
    "BackoffLimitExceeded",
    "DeadlineExceeded",
    "PodFailurePolicy",
    "FailedIndexes",
    "MaxFailedIndexesExceeded",
)
_UNSEEN = "the Job was removed before anyone saw how it ended"
_ADVICE = "to run it again, trigger the App by name"


class Result(StrEnum):
    """The values are stored."""

    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNKNOWN = "unknown"
    """It was removed unseen, and the App cannot go on without knowing how it ended."""
    UNAWAITED = "unawaited"
    """It was removed unseen, and nothing was waiting for it."""


class Outcome(NamedTuple):
    """What is known of one run."""

    uid: str
    result: Result
    message: str = ""

    @property
    def has_ended(self) -> bool:
        return self.result is not Result.RUNNING

    @property
    def blocks(self) -> bool:
        """Whether the App cannot be healthy until the object has run again."""
        return self.result in (Result.FAILED, Result.UNKNOWN)

    def once_removed(self) -> HealthStatus:
        """Returns the health that stands in for the object's own."""
        match self.result:
            case Result.SUCCEEDED:
                return HealthStatus(Health.CURRENT, "the Job ran and was removed by its TTL")
            case Result.FAILED:
                return HealthStatus(Health.FAILED, f"{self.message}, and was removed; {_ADVICE}")
            case Result.UNKNOWN:
                return HealthStatus(Health.NOT_FOUND, f"{_UNSEEN}; {_ADVICE}")
            case Result.UNAWAITED:
                return HealthStatus(Health.UNKNOWN, _UNSEEN)
            case Result.RUNNING:
                return HealthStatus(Health.NOT_FOUND, "the Job was removed, and how it ended is not known yet")


def outcome_of(obj: Json) -> Outcome | None:
    """Returns None for an object that is not meant to end."""
    kind, metadata = group_kind_of(obj), obj["metadata"]
    if kind == JOB:
        has_ended = is_met(obj, "Complete") or is_met(obj, "Failed")
        found = job_health(obj) if has_ended else None
    elif kind == POD and is_meant_to_end(obj):
        # A Pod that is deleted while it runs is reported as failed.
        found = None if metadata.get("deletionTimestamp") else pod_health(obj)
    else:
        return None
    if found is None or found.health not in (Health.CURRENT, Health.FAILED):
        return Outcome(metadata.get("uid", ""), Result.RUNNING)
    result = Result.FAILED if found.health is Health.FAILED else Result.SUCCEEDED
    return Outcome(metadata.get("uid", ""), result, found.message)


def outcome_in_events(uid: str, events: Iterable[Json]) -> Outcome | None:
    """Reads how a Job ended from its Events, which outlive it."""
    for event in events:
        if event.get("reason") == "Completed":
            return Outcome(uid, Result.SUCCEEDED)
        if event.get("reason") in _FAILURES:
            return Outcome(uid, Result.FAILED, with_reason("it has failed", event))
    return None
