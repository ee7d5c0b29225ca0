"""Counts each object's repairs, and pauses them while another writer keeps undoing them."""

from dataclasses import replace

from gitopsd.core.objects.identity import APP_LABEL
from gitopsd.core.plan.conflict_backoff import after_repair
from gitopsd.core.plan.object_plan import ObjectPlan
from gitopsd.core.render.desired import Desired
from gitopsd.core.status import Action, ChangeSetEntry
from gitopsd.core.text import listed
from gitopsd.runtime.app_cache import AppCache

_WHOLE_OBJECT = frozenset({"the whole object"})


def note_repair(cache: AppCache, plan: ObjectPlan, now: float) -> None:
    known, _ = cache.fights.get(plan.desired.id, (None, None))
    writes = 2 if plan.transfer else 1
    fight = after_repair(known, plan.desired.digest, _paths_of(plan.entry), writes, now)
    cache.fights[plan.desired.id] = fight, plan.entry


def pause_for(cache: AppCache, desired: Desired, now: float, *, is_gone: bool) -> tuple[ObjectPlan, float] | None:
    """If the object's fight is paused: the plan that leaves it alone, and when to try again."""
    fight, repair = cache.fights[desired.id]
    if fight.manifest != desired.digest or now >= fight.resumes_at:
        return None
    # A deletion is repaired at once, unless the fight is about deleting the object or removing our labels.
    if is_gone and fight.paths != _WHOLE_OBJECT and not any(APP_LABEL in path for path in fight.paths):
        return None
    writers = sorted({*repair.drifted_by, *(found.manager for found in repair.stripped)} - {""})
    verb = "deleting" if fight.paths == _WHOLE_OBJECT else "resetting"
    message = (
        f"{listed(writers) or 'another writer'} keeps {verb} {listed(sorted(fight.paths))}, "
        "so repairs are backing off; to leave it its say, use ignore or fieldManagers.allow"
    )
    plan = ObjectPlan(desired, replace(repair, drifted_by=tuple(writers)))
    return plan.left_undone(message, drifted=True, contested=True), fight.resumes_at


def forget_those_over(cache: AppCache, now: float) -> None:
    cache.fights = {key: (fight, repair) for key, (fight, repair) in cache.fights.items() if not fight.is_over(now)}


def _paths_of(repair: ChangeSetEntry) -> frozenset[str]:
    if repair.action is Action.CREATED:
        return _WHOLE_OBJECT
    changed = {change.path for change in repair.changes} | {found.path for found in repair.stripped}
    return frozenset(changed or {"the ownership of its fields"})
