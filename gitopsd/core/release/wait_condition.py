"""Whether an App has got to where a waiting caller wants it."""

from collections.abc import Callable
from typing import NamedTuple

from gitopsd.core.health.status import Health
from gitopsd.core.status import AppOutcome, counts_for_health


class Goal(NamedTuple):
    revision: str = ""
    """A commit's hash in lower case, whole or abbreviated. Its descendants count too."""
    healthy: bool = False


class Verdict(NamedTuple):
    outcome: AppOutcome
    miss: str = ""
    """Why the App will not get there by itself. Empty if it is there."""


def judge(
    goal: Goal, outcome: AppOutcome, tried: str, has_commit: Callable[[str], bool], *, is_stuck: bool
) -> Verdict | None:
    """None while it is worth waiting.

    `tried` is the Source's commit at the App's latest pass. An App `is_stuck` if no new commit would reach it.
    """
    if outcome.ready and has_commit(outcome.revision):
        if not goal.healthy or outcome.health is Health.CURRENT or not any(map(counts_for_health, outcome.objects)):
            return Verdict(outcome)
        return Verdict(outcome, "Unhealthy") if outcome.health is Health.FAILED else None
    # What went wrong at an earlier commit says nothing: the awaited one may be the fix.
    if outcome.progressing or not (is_stuck or has_commit(tried)):
        return None
    return Verdict(outcome, outcome.reason)
