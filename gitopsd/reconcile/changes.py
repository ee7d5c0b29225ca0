"""The values that the phases hand on: what was rendered, what is planned, and what has become of that plan."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.objects.digest import LiveDigest, PolicyDigest
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.objects.kinds import DEFINITIONS
from gitopsd.core.plan.object_plan import ObjectPlan, Write
from gitopsd.core.release.digests import RevisionDigests
from gitopsd.core.release.rollout import FIRST_WAVE, RunHooks, WriteStage
from gitopsd.core.release.target import Decision
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.spec.app import AppSpec
from gitopsd.core.status import Action, ChangeSetEntry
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

    installs: bool = False
    """To Helm's hooks it is a first install, and not an upgrade."""
    are_run: bool = False
    due: frozenset[RunHooks] = frozenset()
    entries: Mapping[ObjectId, ChangeSetEntry] = field(default_factory=dict)
    """The hooks that the server finds invalid and, in a dry run, those that would run."""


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


def stage_of(plan: ObjectPlan) -> WriteStage:
    """New Namespaces and CRDs that name no wave come before every wave, since anything may need them."""
    wave, stage = plan.desired.wave, plan.desired.stage
    if wave is None and stage == DEFINITIONS and plan.write is Write.CREATE:
        return WriteStage(FIRST_WAVE, stage)
    return WriteStage(wave or 0, stage)


class ChangeSet:
    """A plan while it is carried out. Only the steps of a rollout change it."""

    def __init__(self, plan: ChangePlan) -> None:
        self.plan = plan
        self.plans = dict(plan.plans)
        """Once an object is written, its plan is replaced by one that has no write left."""
        self.hook_entries = dict(plan.hooks.entries)
        self.written: set[ObjectId] = set()
        self.has_begun_writing = False
        self.was_hook_refused = False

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

    def is_stopped(self, spec: AppSpec) -> bool:
        """Whether a failure means that nothing more may be written."""
        return spec.on_error == "stop" and bool(self.failures)

    def stages_to_write(self) -> frozenset[WriteStage]:
        return frozenset(stage_of(plan) for plan in self.plans.values() if plan.write is not None)

    def entries(self) -> list[ChangeSetEntry]:
        """One for each desired object, in the order of the build."""
        entries = {**self.plan.unchanged, **{object_id: _entry_of(plan) for object_id, plan in self.plans.items()}}
        desired = self.plan.rendered.desired
        order = entries if desired is None else desired.objects
        return [entries[object_id] for object_id in order if object_id in entries]


def _entry_of(plan: ObjectPlan) -> ChangeSetEntry:
    if plan.live is not None:
        return replace(plan.entry, health=plan.live.health, uid=plan.live.uid)
    return replace(plan.entry, health=Health.NOT_FOUND) if plan.write is Write.CREATE else plan.entry
