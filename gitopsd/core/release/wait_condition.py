"""Whether an App has got to where a waiting caller wants it."""

from collections.abc import Callable
from typing import NamedTuple

from gitopsd.core.health.status import Health
from gitopsd.core.reason import Reason
from gitopsd.core.status import AppStatus, counts_for_health


class WaitCondition(NamedTuple):
    revision: str = ""
    """A commit's hash in lower case, whole or abbreviated. Its descendants count too."""
    healthy: bool = False


class WaitResult(NamedTuple):
    status: AppStatus
    failure_reason: str = ""
    """Why the App will not get there by itself. Empty if it is there."""


def judge(
    goal: WaitCondition, status: AppStatus, tried: str, has_commit: Callable[[str], bool], *, is_stuck: bool
) -> WaitResult | None:
    """None while it is worth waiting.

    `tried` is the Source's commit at the App's latest reconcile. An App `is_stuck` if no new commit would reach it.
    """
    if status.ready and has_commit(status.revision):
        if not goal.healthy or status.health is Health.CURRENT or not any(map(counts_for_health, status.objects)):
            return WaitResult(status)
        return WaitResult(status, Reason.UNHEALTHY) if status.health is Health.FAILED else None
    # What went wrong at an earlier commit says nothing: the awaited one may be the fix.
    if status.progressing or not (is_stuck or has_commit(tried)):
        return None
    return WaitResult(status, status.reason)
