"""The values that the phases hand on: what was rendered, what is planned, and what has become of that plan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.history import HelmRevision
from gitopsd.core.objects.digest import LiveDigest, PolicyDigest
from gitopsd.core.objects.helm import Operation
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.objects.kinds import DEFINITIONS
from gitopsd.core.plan.object_plan import ObjectPlan, Write
from gitopsd.core.release.digests import RevisionDigests
from gitopsd.core.release.rollout import RunHooks, WriteStage
from gitopsd.core.release.target import Decision
from gitopsd.core.release.turns import Schedule, usual_turn
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.spec.app import AppSpec
from gitopsd.core.status import WRITES, Action, ChangeSetEntry, Impact
from gitopsd.reconcile.destination import Destination
from gitopsd.ssa.diff.context import DiffContext


@dataclass(frozen=True)
class Rendered:
    digests: RevisionDigests
    notes: tuple[str, ...] = ()
    desired: DesiredSet | None = None
    """None if the build failed, or if none was needed because nothing has changed."""
    unchanged: Mapping[ObjectId, ChangeSetEntry] = field(default_factory=dict)
    """Every object of the inventory, if no build was needed."""
    error: GitopsdError | None = None


@dataclass(frozen=True)
class HookPlan:
    """What a revision does about its hooks."""

    operation: Operation = Operation.UPGRADE
    """Which of Helm's hooks it has."""
    are_run: bool = False
    due: frozenset[RunHooks] = frozenset()
    entries: Mapping[ObjectId, ChangeSetEntry] = field(default_factory=dict)
    """The hooks that are refused and, in a dry run, those that would run."""
    may_pass_later: bool = False
    """One is refused for something that can change without a commit."""


@dataclass(frozen=True)
class ChangePlan:
    """The result of the diff."""

    rendered: Rendered
    decision: Decision
    destination: Destination
    unchanged: Mapping[ObjectId, ChangeSetEntry]
    """The objects that their stored digests prove unchanged."""
    plans: Mapping[ObjectId, ObjectPlan] = field(default_factory=dict)
    """A plan for each of the other objects."""
    context: DiffContext | None = None
    """What they were diffed with. An object that changes before its write is diffed again."""
    digests_before: Mapping[ObjectId, tuple[PolicyDigest, LiveDigest | None]] = field(default_factory=dict)
    """What each plan rests on. The live digest is None where no informer knew the object."""
    new_namespaces: frozenset[str] = frozenset()
    namespace_to_create: str = ""
    """The App's default namespace, if `createNamespace` asks for it and neither Git nor the cluster has it."""
    hooks: HookPlan = field(default_factory=HookPlan)
    notes: tuple[str, ...] = ()
    wake_at: float | None = None
    """When the first pause in a fight ends, by the monotonic clock."""
    error: GitopsdError | None = None
    newly_held: bool = False
    """The guard holds a write that it did not hold before."""
    schedule: Schedule = field(default_factory=Schedule)
    only_repairs: bool = False
    """The revision has been applied whole before, so whatever is to be written undoes drift."""
    guarded: Callable[[ObjectPlan], ObjectPlan] = lambda plan: plan
    """Puts a plan that was made again before the guard, since its write may have become one that loses data."""
    release: HelmRevision | None = None
    """What the revision is to Helm, if the App is a Helm release and was built."""
    is_overtaken: bool = False
    """Someone has made another revision of that release with helm, since this one began."""


class ChangeSet:
    """A plan while it is carried out. Only the steps of a rollout change it."""

    def __init__(self, plan: ChangePlan) -> None:
        self.plan = plan
        self.plans = dict(plan.plans)
        """Once an object is written, its plan is replaced by one that has no write left."""
        self.hook_entries = dict(plan.hooks.entries)
        self.written: set[ObjectId] = set()
        self.has_begun_writing = False
        self.is_outdated = False
        """A hook has overwritten an ordinary object, whose plan no longer holds."""
        self.was_hook_refused = plan.hooks.may_pass_later
        self.turns = dict(plan.schedule.moved)
        self._repairs = plan.only_repairs and any(one.write for one in plan.plans.values())

    @property
    def refused(self) -> tuple[ChangeSetEntry, ...]:
        """The manifests that failed before they could be diffed."""
        desired = self.plan.rendered.desired
        return () if desired is None else (*desired.rejected, *desired.unresolved)

    @property
    def failures(self) -> int:
        """Counts objects and invalid hooks. A hook that fails while it runs halts the rollout instead."""
        invalid_hooks = sum(entry.action is Action.FAILED for entry in self.plan.hooks.entries.values())
        return len(self.refused) + invalid_hooks + sum(plan.failed for plan in self.plans.values())

    def on_error(self, spec: AppSpec) -> Literal["stop", "continue"]:
        """An object that cannot be repaired is no reason to leave the others as they are."""
        return "continue" if self._repairs else spec.on_error

    def is_stopped(self, spec: AppSpec) -> bool:
        """Whether a failure means that nothing more may be written."""
        return self.on_error(spec) == "stop" and bool(self.failures)

    def despite_failures(self, spec: AppSpec) -> list[ObjectPlan]:
        """Returns the writes that go ahead although the rollout is stopped.

        Flux applies Namespaces and CRDs before it looks at the rest. Another App may need them in order to bring what
        this one lacks.
        """
        if spec.dialect != "flux" or not self.is_stopped(spec):
            return []
        definitions = [plan for plan in self.plans.values() if plan.desired.stage == DEFINITIONS]
        if any(plan.failed for plan in definitions):
            return []
        return [plan for plan in definitions if plan.write is not None and self.turn_of(plan).stage == DEFINITIONS]

    def turn_of(self, plan: ObjectPlan) -> WriteStage:
        return self.turns.get(plan.desired.id) or usual_turn(plan)

    def due_at(self, stage: WriteStage) -> list[ObjectPlan]:
        return [plan for plan in self.plans.values() if plan.write is not None and self.turn_of(plan) == stage]

    def stages_to_write(self) -> frozenset[WriteStage]:
        return frozenset(self.turn_of(plan) for plan in self.plans.values() if plan.write is not None)

    def entries(self) -> list[ChangeSetEntry]:
        """One for each desired object, in the order of the build."""
        entries = {**self.plan.unchanged, **{object_id: _entry_of(plan) for object_id, plan in self.plans.items()}}
        desired = self.plan.rendered.desired
        order = entries if desired is None else desired.objects
        return [entries[object_id] for object_id in order if object_id in entries]


def _entry_of(plan: ObjectPlan) -> ChangeSetEntry:
    # A plan that was made again has lost its impact, and one for a write that had already landed never had it.
    if (renewal := plan.desired.renewal) and renewal.fields and plan.entry.action in (*WRITES, Action.UNCHANGED):
        plan = replace(plan, entry=replace(plan.entry, impact=Impact(renewal.fields)))
    if plan.live is not None:
        return replace(plan.entry, health=plan.live.health, uid=plan.live.uid)
    return replace(plan.entry, health=Health.NOT_FOUND) if plan.write is Write.CREATE else plan.entry
