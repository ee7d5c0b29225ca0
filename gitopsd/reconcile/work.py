"""One pass over one App: how it was asked for, and what it has found so far."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from gitopsd import __version__
from gitopsd.core.inventory.history import Revision
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.identity import NAMESPACE, ObjectId, Owner
from gitopsd.core.plan.live_object import Sighting
from gitopsd.core.plan.object_plan import ObjectPlan
from gitopsd.core.release.dependencies import Blocker
from gitopsd.core.render.artifact import Snapshot
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.render.inputs import Observed, Topic, deciding
from gitopsd.core.spec.app import App
from gitopsd.core.status import ObjectOutcome
from gitopsd.core.text import counted
from gitopsd.kube.cluster_client import Target
from gitopsd.reconcile.ledger import Ledger
from gitopsd.reconcile.result import Result
from gitopsd.runtime.app_cache import Memory
from gitopsd.runtime.clusters.registry import Site
from gitopsd.runtime.render.inputs import Occasion
from gitopsd.runtime.services import Engine
from gitopsd.state.inventories import Stored

# The fields of a spec that decide what is done with an object, given its manifest.
_POLICY = {"field_managers", "orphan_fields", "ignore", "shared_lists", "force"}

_NOT_WORTH_SHARING = 4
"""With many small Apps, handing so few objects to other threads costs more than it gains."""

Progress = Callable[[str, int, int], None]


class Drift(NamedTuple):
    """The only objects that have changed since a pass."""

    objects: frozenset[ObjectId]
    last: Result


@dataclass(frozen=True)
class Ask:
    dry: bool = False
    """Write nothing at all."""
    full: bool = False
    """Trust no cache."""
    by_name: bool = False
    only_drift: bool = False
    """Nothing but a live object has changed since the last pass."""
    drift: Drift | None = None
    approve: bool = False
    since: float = 0
    """What remotes said before then is asked again."""
    progress: Progress | None = None
    blocker: Blocker | None = None
    """A dependency that holds a new revision back."""
    unsteered: bool = False
    """For the plan of a named revision or of resuming, which no pin or suspension replaces."""
    repairs: bool = False
    """Only undo drift from an earlier revision: store nothing, run no hook, delete nothing."""
    frozen: str = ""
    past: Revision | None = None
    """The revision that the App is kept at."""
    trigger: str = ""
    """For the history, where it is not plain from what changed."""


def _may_lead_to_deletions(stored: Stored, build_key: str) -> bool:
    departures = (record.departed and not record.held for record in stored.inventory.records.values())
    return stored.guard is not None and (stored.inventory.build_key != build_key or any(departures))


@dataclass
class Work:
    engine: Engine
    app: App
    snapshot: Snapshot
    ask: Ask
    site: Site
    target: Target
    ledger: Ledger
    key: str
    memory: Memory
    damage: str
    is_first: bool
    """No inventory was stored."""
    desired: DesiredSet | None = None
    """None while the inventory stands for the build."""
    rows: dict[ObjectId, ObjectOutcome] = field(default_factory=dict)
    """Of the objects that are proven unchanged."""
    plans: dict[ObjectId, ObjectPlan] = field(default_factory=dict)
    """Of all others. A write that is carried out leaves its plan."""
    new_namespaces: set[str] = field(default_factory=set)
    observed: Observed = field(default_factory=dict)
    """Set by `rest_on`, with the two digests."""
    deployed_digest: str = ""
    """Names what the App deploys."""
    revision_digest: str = ""
    """Names what the App deploys, and how."""
    wrote: bool = False
    wake_at: float | None = None
    bases: dict[ObjectId, str] = field(default_factory=dict)
    fingerprints: dict[ObjectId, str] = field(default_factory=dict)
    """Each examined object's from before, where the watch knows it."""
    touched: set[ObjectId] = field(default_factory=set)
    hook_rows: dict[ObjectId, ObjectOutcome] = field(default_factory=dict)
    invalid_hooks: int = 0
    hook_refused: bool = False
    lacks_a_watch: bool = False
    notes: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)

    @classmethod
    def begin(cls, engine: Engine, app: App, snapshot: Snapshot, ask: Ask) -> "Work":
        home, key, access = engine.home.lasting(app.spec.timeout), engine.builds.key(app, snapshot), app.access
        if access.secret:
            engine.inputs.note(app.key, (Topic.DATA, "Secret", access.namespace, access.secret))
        site = engine.sites.of(access, home.permit, afresh=bool(ask.since))
        if not ask.dry:
            engine.inventories.require_ours(home, app.key)
        stored = engine.inventories.cached(app.key)
        may_delete = not ask.only_drift and _may_lead_to_deletions(stored, key)
        if engine.role.watches and (ask.full or ask.by_name or stored.refusal or may_delete):
            stored = engine.inventories.reload(home, app.key)
        inventory, memory = stored.usable(), Memory() if ask.dry else engine.memories[app.key]
        if ask.repairs:
            memory.of_repairs = memory = memory.of_repairs or Memory()
        ledger, damage = Ledger(engine, inventory), stored.damage
        if memory.site is not site:
            memory.site, memory.findings = site, {}
        if ledger.point_at(site.cluster, access):
            damage = f"the App was on another cluster, and leaves {counted(len(inventory.records), 'object')} there"
        work = cls(
            engine, app, snapshot, ask, site, site.target(home.permit), ledger, key, memory, damage, not stored.guard
        )
        work.rest_on(inventory)
        return work

    def rest_on(self, build: Inventory | DesiredSet) -> None:
        """The inventory stands for the build until there is one."""
        self.observed, self.notes = build.observed, list(build.notes)
        self.deployed_digest = self.engine.digest([self.content_key + self.site.cluster, *deciding(self.observed)])
        self.revision_digest = self.engine.digest([self.deployed_digest, self._policy])

    @property
    def refused(self) -> tuple[ObjectOutcome, ...]:
        return () if self.desired is None else (*self.desired.rejected, *self.desired.unresolved)

    @property
    def failures(self) -> int:
        return len(self.refused) + self.invalid_hooks + sum(plan.failed for plan in self.plans.values())

    @property
    def creates_namespace(self) -> bool:
        name = self.app.spec.namespace
        return name in self.new_namespaces and ObjectId(*NAMESPACE, "", name) not in self.plans

    @property
    def approve_command(self) -> str:
        key = self.app.key
        return f"gitopsd approve {key}" if self.engine.role.watches else f"gitopsd sync {key} --approve-prune"

    @property
    def owner(self) -> Owner:
        return self.engine.owner(self.app.key)

    @property
    def occasion(self) -> Occasion:
        return Occasion(self.app, self.snapshot, self.target.permit, self.ask.since, self.ask.past)

    def basis(self, *, scaled: bool) -> str:
        """The digest of all that decides an object's fate besides its manifest and the live object."""
        return self._bases[scaled]

    @cached_property
    def _bases(self) -> list[str]:
        return [self.engine.digest([__version__, self._policy, scaled]) for scaled in (False, True)]

    @cached_property
    def _policy(self) -> str:
        return self.app.spec.model_dump_json(include=_POLICY, exclude_defaults=True)

    @property
    def content_key(self) -> str:
        return self.engine.builds.content_key(self.app, self.snapshot)

    @contextlib.contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.timings[stage] = self.timings.get(stage, 0) + time.monotonic() - began

    def was_marked_since(self, desired: DesiredSet, object_id: ObjectId) -> bool:
        """Whether a workload has gained or lost the marker for restarts since that build."""
        seen = self.site.live.peek(desired.objects[object_id].api_version, object_id)
        asked = desired.asking_for_restarts.get(object_id)
        return asked is not None and isinstance(seen, Sighting) and seen.asks_for_restarts != asked

    def wake(self, at: float) -> None:
        self.wake_at = at if self.wake_at is None else min(self.wake_at, at)

    def wake_in(self) -> float | None:
        return None if self.wake_at is None else max(self.wake_at - time.monotonic(), 0)

    def each(self, label: str, work: Callable[[ObjectId], object], ids: list[ObjectId]) -> None:
        progress, done = self.ask.progress, iter(range(1, len(ids) + 1))

        def with_progress(object_id: ObjectId) -> None:
            work(object_id)
            if progress is not None:
                progress(f"{label} {self.app.key.name}", next(done), len(ids))

        if len(ids) > _NOT_WORTH_SHARING:
            self.engine.fanout.each(with_progress, ids)
        else:
            for object_id in ids:
                with_progress(object_id)
