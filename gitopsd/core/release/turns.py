"""Gives each write its turn in a rollout, and says which refused objects are judged again at theirs.

An object's wave and kind give it its usual turn. It is moved forward if something earlier cannot exist without it. A
refused object is moved back, behind whatever `core.release.refusals` says may lift the refusal.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gitopsd.core.objects import kinds
from gitopsd.core.objects.hooks import HookPhase
from gitopsd.core.objects.identity import NAMESPACE, ObjectId, dig
from gitopsd.core.objects.workloads import needed_by_pods
from gitopsd.core.plan.object_plan import ObjectPlan, Write
from gitopsd.core.release.refusals import Refusal, Subject
from gitopsd.core.release.rollout import AFTER_HOOKS, FIRST_WAVE, RECHECK, RunHooks, WriteStage
from gitopsd.core.render.desired import Desired

_PHASES = list(HookPhase)
_PRE_SYNC, _SYNC = _PHASES.index(HookPhase.PRE_SYNC), _PHASES.index(HookPhase.SYNC)
_HOOKS = AFTER_HOOKS - 0.5


@dataclass(frozen=True)
class Schedule:
    moved: Mapping[ObjectId, WriteStage] = field(default_factory=dict)
    """The turns of the objects that are moved forward or deferred."""
    deferred: Mapping[ObjectId, ObjectId | None] = field(default_factory=dict)
    """The refused objects and hooks that are judged again, each with what it waits for, if that is known."""


def usual_turn(plan: ObjectPlan) -> WriteStage:
    """New Namespaces and CRDs that name no wave come before every wave, since anything may need them."""
    wave, stage = plan.desired.wave, plan.desired.stage
    if wave is None and stage == kinds.DEFINITIONS and plan.write is Write.CREATE:
        return WriteStage(FIRST_WAVE, stage)
    return WriteStage(wave or 0, stage)


def schedule(
    plans: Mapping[ObjectId, ObjectPlan],
    hooks: Iterable[tuple[Desired, RunHooks]],
    refusals: Collection[Refusal],
    unready: Iterable[Desired],
    *,
    has_begun: bool,
) -> Schedule:
    """`hooks` are the runs that are due. `unready` are the objects whose health their wave will wait for.

    `has_begun` says that earlier reconciles have taken steps of this rollout, which may have yet to take effect.
    """
    scheduler = _Scheduler(plans, hooks, refusals, unready)
    scheduler.advance_prerequisites()
    scheduler.defer_refused(has_begun=has_begun)
    return scheduler.result()


class _Place(NamedTuple):
    """Sorts writes and hooks alike, in the order of `next_step`."""

    phase: int
    wave: int
    stage: float


@dataclass
class _Step:
    subject: Subject
    place: _Place
    plan: ObjectPlan | None = None
    is_hook: bool = False

    @property
    def id(self) -> ObjectId:
        return self.subject.desired.id

    @property
    def creates(self) -> bool:
        return self.plan is not None and self.plan.write is Write.CREATE

    def advance_to(self, other: "_Step") -> None:
        """Moves this write ahead of the other step, unless it is there already."""
        phase, wave, stage = other.place
        if not self.is_hook:
            self.place = min(self.place, _Place(phase, wave, min(stage, self.subject.desired.stage)))


class _Scheduler:
    def __init__(
        self,
        plans: Mapping[ObjectId, ObjectPlan],
        hooks: Iterable[tuple[Desired, RunHooks]],
        refusals: Collection[Refusal],
        unready: Iterable[Desired],
    ) -> None:
        self._refusals = {refusal.subject.desired.id: refusal for refusal in refusals}
        self._steps = {
            object_id: _Step(Subject(plan.desired, exists=plan.live is not None), _place_of(usual_turn(plan)), plan)
            for object_id, plan in plans.items()
            if plan.write is not None or object_id in self._refusals
        }
        runs = [(_Place(_PHASES.index(group.phase), group.wave, _HOOKS), hook) for hook, group in hooks]
        for place, hook in sorted(runs, key=lambda run: run[0]):
            self._steps.setdefault(hook.id, _Step(Subject(hook), place, is_hook=True))
        self._unready = [_Step(Subject(item), _Place(_SYNC, item.wave or 0, item.stage)) for item in unready]
        self._definitions = {served: step for step in self._steps.values() for served in step.subject.defines}
        self._deferred: dict[ObjectId, ObjectId | None] = {}

    def result(self) -> Schedule:
        moved = {}
        for step in self._steps.values():
            if step.plan is not None and (step.id in self._deferred or step.place != _place_of(usual_turn(step.plan))):
                phase, wave, stage = step.place
                moved[step.id] = WriteStage(wave, int(stage), before_hooks=phase == _PRE_SYNC and wave != FIRST_WAVE)
        return Schedule(moved, self._deferred)

    def advance_prerequisites(self) -> None:
        """Only creations are moved. A hook that comes before a change to what exists is meant to see it unchanged."""
        for hook in [step for step in self._steps.values() if step.is_hook and step.place.phase <= _SYNC]:
            for needed in self._new(needed_by_pods(hook.subject.desired.body())):
                if needed.place > hook.place:
                    rights = self._rights_of(needed.id) if needed.id.kind == "ServiceAccount" else ()
                    for step in (needed, *rights):
                        step.advance_to(hook)
        for step in self._steps.values():
            for namespace in self._new([ObjectId(*NAMESPACE, "", step.id.namespace)]):
                namespace.advance_to(step)
            if (definition := self._definition_of(step)) is not None and definition.creates:
                definition.advance_to(step)

    def _definition_of(self, step: _Step) -> _Step | None:
        return self._definitions.get((step.subject.desired.api_version, step.id.kind))

    def _new(self, ids: Iterable[ObjectId]) -> list[_Step]:
        return [step for step in map(self._steps.get, ids) if step is not None and step.creates]

    def _rights_of(self, account: ObjectId) -> Iterator[_Step]:
        """Yields the new bindings of a ServiceAccount that name no wave, and their new roles."""
        for step in self._new(found for found in self._steps if found.group == kinds.RBAC):
            body, namespace = step.subject.desired.body(), step.id.namespace
            subjects = body["subjects"] if isinstance(body.get("subjects"), list) else []
            bound = [("", dig(one, "kind"), dig(one, "namespace") or namespace, dig(one, "name")) for one in subjects]
            if account in bound and step.subject.desired.wave is None:
                kind, name = str(dig(body, "roleRef", "kind")), str(dig(body, "roleRef", "name"))
                yield step
                yield from self._new([ObjectId(kinds.RBAC, kind, namespace if kind == "Role" else "", name)])

    def defer_refused(self, *, has_begun: bool) -> None:
        """A refused object can help another only once it is deferred itself, so two cannot vouch for each other."""
        waiting = [self._steps[object_id] for object_id in self._refusals if object_id in self._steps]
        while len(rest := [step for step in waiting if not self._defer(step)]) < len(waiting):
            waiting = rest
        for step in waiting:
            refusal = self._refusals[step.id]
            is_expected = refusal.api_status is None and refusal.expects_its_kind
            if is_expected or (has_begun and refusal.may_outlast_its_cause):
                self._defer_behind(step, None)

    def _defer(self, step: _Step) -> bool:
        refusal, definition = self._refusals[step.id], self._definition_of(step)
        if definition is not None and self._may_help(definition) and refusal.is_by_schema:
            definition.advance_to(step)
            if definition.place <= step.place:
                self._deferred[step.id] = definition.id
                return True
        others = [other for other in self._steps.values() if other is not step and self._may_help(other)]
        rules = [other for other in others if refusal.comes_from(other.subject)]
        for rule in rules:
            if rule.subject.desired.wave in (None, step.place.wave):
                rule.advance_to(step)
        # What the user has put in a later wave stays there, and cannot help.
        read = [*rules, *(other for other in others if other is definition or refusal.rests_on(other.subject))]
        if read := [other for other in read if other.place[:2] <= step.place[:2]]:
            last = max(read, key=lambda other: other.place)
            if not step.is_hook:
                step.place = max(step.place, _behind(last.place))
            self._deferred[step.id] = last.id
            return True
        awaited = [
            other
            for other in (*others, *self._unready)
            if other.place[:2] < step.place[:2] or (other.is_hook and other.place[:2] == step.place[:2])
            if refusal.may_pass_after(other.subject, is_hook=other.is_hook)
        ]
        if awaited:
            self._defer_behind(step, max(awaited, key=lambda other: other.place))
        return bool(awaited)

    def _defer_behind(self, step: _Step, awaited: _Step | None) -> None:
        """An object that needs nothing of its own wave is judged before any of that wave is written."""
        self._deferred[step.id] = awaited.id if awaited else None
        if not step.is_hook:
            is_alongside = awaited is not None and awaited.place[:2] == step.place[:2]
            lacks_kind = self._refusals[step.id].api_status is None
            step.place = step.place._replace(stage=AFTER_HOOKS if is_alongside or lacks_kind else RECHECK)

    def _may_help(self, step: _Step) -> bool:
        """A step that is refused itself changes nothing, and nor does a write that only changes who owns fields."""
        if step.id in self._refusals:
            return step.id in self._deferred
        plan = step.plan
        return plan is None or plan.write is not Write.UPDATE or bool(plan.entry.changes) or plan.entry.unverified


def _place_of(turn: WriteStage) -> _Place:
    return _Place(_PRE_SYNC if turn.wave == FIRST_WAVE else _SYNC, turn.wave, turn.stage)


def _behind(place: _Place) -> _Place:
    """Within a stage, deferred objects follow the others."""
    return place._replace(stage=AFTER_HOOKS) if place.stage == _HOOKS else place
