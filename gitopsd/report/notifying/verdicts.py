"""Decides which commit status each of an App's commits has earned.

A status judges the commit's rollout, so once that has been healthy, a later failure does not change it.
"""

from gitopsd.core.health.status import Health
from gitopsd.core.spec.app import App
from gitopsd.core.syntax.git_url import is_full_hash
from gitopsd.report.notifying.notices import CommitStatus, State
from gitopsd.report.notifying.tracking import Reconciled

_HEALTHY = "live and healthy"


class Verdicts:
    def __init__(self) -> None:
        self._commit = ""
        self._state: State | None = None

    def reconciled(self, app: App, found: Reconciled) -> list[CommitStatus]:
        if found.status.suspended or app.spec.source_ref is None or not found.is_from_git:
            return []
        statuses = []
        for commit, state, description in self._earned(found):
            if (commit, state) == (self._commit, self._state) or not is_full_hash(commit):
                continue
            if self._state == "pending" and commit != self._commit:
                statuses.append(CommitStatus(app, self._commit, "superseded", "replaced before it was healthy"))
            self._commit, self._state = commit, state
            statuses.append(CommitStatus(app, commit, state, description))
        return statuses

    def _earned(self, found: Reconciled) -> list[tuple[str, State, str]]:
        status, revision, deployed = found.status, found.revision, found.deployed
        if found.pin is not None:
            # The commit that it went back to keeps the status of its own rollout.
            if bad := found.pin.avoids:
                return [(bad.commit, "failure", f"rolled back: {bad.message}")]
            is_open = self._state == "pending" and self._commit != found.pin.to.commit
            return [(self._commit, "superseded", "rolled back before it was healthy")] if is_open else []
        if found.turned_healthy:
            return [(found.commit, "success", _HEALTHY)]
        if revision is not None and revision.was_healthy:
            # A revert of what never went live is no new revision, and neither is the end of a temporary fault.
            is_mended = self._state == "failure" and status.ready and status.health is Health.CURRENT
            return [(status.revision, "success", _HEALTHY)] if is_mended else []
        if found.has_failed:
            was_healthy = deployed is not None and deployed.was_healthy and deployed.commit == found.commit
            return [] if was_healthy else [(found.commit, "failure", f"{found.reason}: {status.message}")]
        if revision is None or (self._commit, self._state) == (revision.commit, "failure"):
            return []
        return [(revision.commit, "pending", "applied, and not healthy yet")]
