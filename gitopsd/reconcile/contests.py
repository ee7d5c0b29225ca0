"""Keeps score of repairs, and says when an object is to be left to a rival for a while."""

from dataclasses import replace

from gitopsd.core.plan.conflict_backoff import after_repair
from gitopsd.core.plan.object_plan import ObjectPlan
from gitopsd.core.render.desired import Desired
from gitopsd.core.status import Action, ChangeSetEntry
from gitopsd.core.text import listed
from gitopsd.runtime.app_cache import AppCache, Contest

_WHOLE_OBJECT = frozenset({"the whole object"})


def _paths(entry: ChangeSetEntry) -> frozenset[str]:
    if entry.action is Action.CREATED:
        return _WHOLE_OBJECT
    changed = {change.path for change in entry.changes} | {found.path for found in entry.stripped}
    return frozenset(changed or {"the ownership of its fields"})


def note_repair(app_cache: AppCache, plan: ObjectPlan, now: float) -> None:
    known = app_cache.contests.get(plan.desired.id)
    writes = 2 if plan.takeover else 1
    fight = after_repair(known.fight if known else None, plan.desired.digest, _paths(plan.entry), writes, now)
    app_cache.contests[plan.desired.id] = Contest(fight, plan.entry)


def paused(app_cache: AppCache, desired: Desired, now: float, *, gone: bool) -> tuple[ObjectPlan, float] | None:
    """The plan that leaves the object alone, and when to try again. A deletion is repaired unless it is the fight."""
    fight, repair = app_cache.contests.get(desired.id) or (None, None)
    if fight is None or repair is None or fight.manifest != desired.digest or now >= fight.resumes_at:
        return None
    if gone and fight.paths != _WHOLE_OBJECT and not any("gitopsd.dev/app" in path for path in fight.paths):
        return None
    rivals = sorted({*repair.drifted_by, *(found.manager for found in repair.stripped)} - {""})
    verb = "deleting" if fight.paths == _WHOLE_OBJECT else "resetting"
    message = (
        f"{listed(rivals) or 'another writer'} keeps {verb} {listed(sorted(fight.paths))}, so repairs are backing off; "
        "to leave it its say, use ignore or fieldManagers.allow"
    )
    plan = ObjectPlan(desired, replace(repair, drifted_by=tuple(rivals)))
    return plan.left_undone(message, drifted=True, contested=True), fight.resumes_at


def forget_those_over(app_cache: AppCache, now: float) -> None:
    app_cache.contests = {key: contest for key, contest in app_cache.contests.items() if not contest.fight.is_over(now)}
