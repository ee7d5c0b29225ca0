"""Names a plan, so that an action can be bound to the plan that a person saw."""

from collections.abc import Iterable, Mapping

from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import SECRET, ObjectId
from gitopsd.core.plan.object_plan import ObjectPlan
from gitopsd.core.status import Action, AppStatus, ChangeSetEntry, Impact


def plan_id_of(digest: Digester, status: AppStatus, revision: str, plans: Mapping[ObjectId, ObjectPlan]) -> str:
    """Two plans have the same id if they deploy the same `revision` and do the same to every object.

    It leaves out what differs between two looks at one plan: health, messages, new random values, and the live fields
    that the plan does not touch. The digest is keyed, since it covers secret values.
    """
    acting = sorted(filter(_does_something, status.objects), key=lambda entry: entry.id)
    return digest([str(status.app), revision, [_effect(entry, plans.get(entry.id)) for entry in acting]])[:16]


def _does_something(entry: ChangeSetEntry) -> bool:
    if entry.action is Action.SKIPPED:
        return entry.drifted or entry.impact is not None
    return entry.action is not Action.UNCHANGED


def _effect(entry: ChangeSetEntry, plan: ObjectPlan | None) -> list[object]:
    impact = entry.impact or Impact()
    effect: list[object] = [
        list(entry.id),
        entry.action,
        entry.uid,
        _in_order((change.path, change.before) for change in entry.changes),
        _in_order((found.path, found.value) for found in entry.stripped),
        sorted(impact.fields),
        sorted(map(list, impact.objects)),
    ]
    if plan is None:
        return effect
    if not plan.desired.is_random:
        effect.append(plan.desired.digest)
    # The entry shows these values masked, so it would not tell one hand edit from another.
    if plan.live is not None and (plan.desired.sensitive or entry.id.group_kind == SECRET):
        effect.append(plan.live.live_digest)
    return effect


def _in_order(values: Iterable[tuple[str, object]]) -> list[tuple[str, object]]:
    return sorted(values, key=lambda pair: pair[0])
