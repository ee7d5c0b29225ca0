"""A pinned or failed revision never comes back by itself, and no finished Job or hook runs again.

At each quiet period an App is found to stand somewhere. Until something happens that may move it, every write to its
objects must be from the release that it stands at.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from tests.model.oracle.judge import Judge
from tests.model.releases import BROKEN_IMAGE, HOLDERS, RELEASED_APPS, version_of

_FAILURES = ("RolledBack", "HookFailed", "HealthCheckFailed")
_NEEDED = {"shop": (*(f"Secret/{name}" for name in HOLDERS), "ConfigMap/stamp"), "operator": ()}


class Decision(NamedTuple):
    """What people have asked of an App."""

    pin: int | None = None
    is_suspended: bool = False


class Standing(NamedTuple):
    how: str
    """`following`, `pinned` or `suspended`; `rolled back` from a failed head, or `failed` and left at it."""
    version: int | None = None

    def objection(self, version, starts_a_job):
        if self.how == "suspended":
            return "though the App is suspended"
        if self.how == "rolled back" and version == self.version:
            return "which has failed"
        if self.how in ("following", "pinned") and version != self.version:
            return f"though the App is {self.how} at release {self.version}"
        return "and so ran a second time" if starts_a_job else None


@dataclass
class Course:
    possible: set = field(default_factory=lambda: {Decision()})
    """The decisions that may be in force. There are several after a request whose answer was lost."""
    standing: Standing | None = None
    """None once something has happened that may move the App."""
    epoch: int = 0
    """Counts those happenings."""
    has_been_healthy: bool = True
    """Whether the stored history surely has a revision to roll back to."""
    was_restored: bool = False


class Revisions(Judge):
    SITUATIONS = (
        "a pin outlasted an episode",
        "a failure outlasted an episode",
        "a suspension outlasted an episode",
        "a pin outlasted a restore",
        "a failure outlasted a restore",
        "a pinned or failed App was repaired",
    )

    def __init__(self, tree, seen):
        super().__init__(tree, seen)
        self._courses = {app: Course() for app in RELEASED_APPS}
        self._flawed, self._harm = set(), []

    def is_settled(self, app):
        return self._courses[app].standing is not None

    def disturb(self, app):
        """Comes before the commit or request itself, as the daemon may act on that at once."""
        self._courses[app].standing = None
        self._courses[app].epoch += 1

    def committed(self, tree):
        for app, course in self._courses.items():
            is_held_still = course.standing is not None and course.standing.how in ("pinned", "suspended")
            if tree.releases[app] != self.head.releases[app] and not is_held_still:
                self.disturb(app)
            if tree.releases[app].flaw:
                self._flawed.add(tree.releases[app].version)
        super().committed(tree)

    def decided(self, app, outcome, *, is_certain):
        course = self._courses[app]
        course.possible = set(map(outcome, course.possible)) | (set() if is_certain else course.possible)

    def backed_up(self):
        return {
            app: (set(course.possible), course.standing and course.epoch, course.has_been_healthy)
            for app, course in self._courses.items()
        }

    def restored(self, memory, without, view):
        for app, course in self._courses.items():
            course.possible, epoch, course.has_been_healthy = memory[app]
            course.was_restored = True
            if app == without:
                course.possible, course.has_been_healthy = {Decision()}, False
            if app == without or epoch != course.epoch:
                self.disturb(app)

    def written(self, app, obj, *, is_new):
        standing, version = self._courses[app].standing, version_of(obj)
        if standing is None or version is None:
            return
        if objection := standing.objection(version, is_new and obj["kind"] == "Job"):
            name = f"{obj['kind']}/{obj['metadata']['name']}"
            self._harm.append(f"came back: {name} was written from release {version} of {app}, {objection}")
        self.seen["a pinned or failed App was repaired"] += standing.how in ("pinned", "rolled back")

    def harm(self, view):
        return list(self._harm)

    def differences(self, view):
        for app, course in self._courses.items():
            if not self._fitting(app, view):
                report, version = view.reports[app], version_of(view.released.get(f"Deployment/{app}"))
                wanted = " or ".join(sorted(str(self._expected(app, decision)) for decision in course.possible))
                yield (
                    f"wrong release: {app} should be {wanted}, but is at {version}, lacks {self._missing(app, view)}, "
                    f"and says {report['reason']}: {report['message']}"
                )

    def found(self, app, view):
        """Where the App stands, or None if the evidence allows several answers."""
        found = {self._standing(app, decision, view) for decision in self._fitting(app, view)}
        return found.pop() if len(found) == 1 else None

    def conclude(self, view):
        names = {"pinned": "a pin", "rolled back": "a failure", "suspended": "a suspension"}
        for app, course in self._courses.items():
            if name := course.standing and names.get(course.standing.how):
                self.seen[f"{name} outlasted an episode"] += 1
                self.seen[f"{name} outlasted a restore"] += course.was_restored
            course.standing, course.possible = self.found(app, view), self._fitting(app, view)
            course.has_been_healthy |= course.standing is not None and course.standing.how == "following"
            course.was_restored = False
        super().conclude(view)

    def _expected(self, app, decision):
        release = self.head.releases[app]
        if decision.is_suspended:
            return Standing("suspended")
        if decision.pin is not None:
            return Standing("pinned", decision.pin)
        return Standing("failed" if release.flaw else "following", release.version)

    def _standing(self, app, decision, view):
        standing = self._expected(app, decision)
        version = version_of(view.released.get(f"Deployment/{app}"))
        is_elsewhere = standing.how == "failed" and version not in (standing.version, None)
        return standing._replace(how="rolled back") if is_elsewhere else standing

    def _fitting(self, app, view):
        return {decision for decision in self._courses[app].possible if self._fits(app, decision, view)}

    def _fits(self, app, decision, view):
        report, expected = view.reports[app], self._expected(app, decision)
        version = version_of(view.released.get(f"Deployment/{app}"))
        if decision.is_suspended or report["suspended"]:
            return decision.is_suspended and report["suspended"] and (decision.pin is None or report["pinned"])
        if report["progressing"]:
            return False
        if expected.how == "failed":
            if report["reason"] == "RolledBack":
                return version not in self._flawed and not self._missing(app, view)
            must_roll_back = self.head.releases[app].flaw == BROKEN_IMAGE and self._courses[app].has_been_healthy
            return report["reason"] in _FAILURES and not must_roll_back
        is_well = report["ready"] or view.held(app) or (self.head.troubles and report["reason"] == "PruneWaiting")
        is_there = version == expected.version and not self._missing(app, view)
        return bool(is_well) and is_there and report["pinned"] == (expected.how == "pinned")

    def _missing(self, app, view):
        return [name for name in (f"Deployment/{app}", *_NEEDED[app]) if name not in view.released]
