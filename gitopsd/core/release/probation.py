"""Decides whether a revision that has turned healthy stays a good one to go back to.

A workload that exits after a few seconds is ready for a moment, and that alone must not vouch for its revision.
"""

from gitopsd.core.inventory.history import Revision
from gitopsd.core.text import shorten

PROBATION = 120.0
"""Seconds. The kubelet reports a crash loop only from the second exit on, so this covers about a minute of running."""


def judged(revision: Revision, failure: str, *, is_healthy: bool, now: float) -> Revision:
    """Returns the entry of the deployed revision, given its health now. `failure` names an object that it has broken.

    A failure during the probation discredits the revision, until it has been healthy for a whole probation.
    """
    if not revision.was_healthy:
        return revision
    is_on_probation = now < revision.healthy_since + PROBATION
    if not revision.has_relapsed:
        if failure and is_on_probation and revision.changed:
            message = shorten(f"it failed soon after turning healthy: {failure}")
            return revision.but(result="Failed", message=message, healthy_since=0, has_relapsed=True)
        return revision
    if not is_healthy:
        return revision.but(healthy_since=0)
    if not revision.healthy_since:
        return revision.but(healthy_since=now)
    return revision if is_on_probation else revision.but(result="Healthy", message="", has_relapsed=False)


def seconds_until_cleared(revision: Revision | None, now: float) -> float | None:
    """Says when a discredited revision that is healthy again will have proved itself."""
    if revision is None or not revision.has_relapsed:
        return None
    left = revision.healthy_since + PROBATION - now
    return left if left > 0 else None
