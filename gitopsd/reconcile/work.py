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
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.plan.object_plan import ObjectPlan
from gitopsd.core.release.dependencies import Blocker
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.render.inputs import InputDigests, InputKind, deciding
from gitopsd.core.spec.app import App
from gitopsd.core.status import ChangeSetEntry
from gitopsd.core.text import counted
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.reconcile.ledger import InventoryTransaction
from gitopsd.reconcile.result import ReconcileResult
from gitopsd.runtime.app_cache import AppCache
from gitopsd.runtime.clusters.registry import ClusterCache
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import Services
from gitopsd.state.inventories import Stored

# The fields of a spec that decide what is done with an object, given its manifest.
_POLICY = {"field_managers", "orphan_fields", "ignore", "shared_lists", "force"}

_NOT_WORTH_SHARING = 4
"""With many small Apps, handing so few objects to other threads costs more than it gains."""

Progress = Callable[[str, int, int], None]


class Drift(NamedTuple):
    """The only objects that have changed since a pass."""

    objects: frozenset[ObjectId]
    last: ReconcileResult


@dataclass(frozen=True)
class Request:
    dry: bool = False
    """Write nothing at all."""
    full: bool = False
    """Trust no cache."""
    manual: bool = False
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


def _may_lead_to_deletions(stored: Stored, render_key: str) -> bool:
    stale_objects = (record.stale and not record.held for record in stored.inventory.records.values())
    return stored.guard is not None and (stored.inventory.render_key != render_key or any(stale_objects))


@dataclass
class Work:
    services: Services
    app: App
    artifact: Artifact
    ask: Request
    cluster: ClusterCache
    client: ClusterClient
    txn: InventoryTransaction
    key: str
    app_cache: AppCache
    damage: str
    is_first: bool
    """No inventory was stored."""
    desired: DesiredSet | None = None
    """None while the inventory stands for the build."""
    entries: dict[ObjectId, ChangeSetEntry] = field(default_factory=dict)
    """Of the objects that are proven unchanged."""
    plans: dict[ObjectId, ObjectPlan] = field(default_factory=dict)
    """Of all others. A write that is carried out leaves its plan."""
    new_namespaces: set[str] = field(default_factory=set)
    input_digests: InputDigests = field(default_factory=dict)
    """Set by `rest_on`, with the two digests."""
    deployment_digest: str = ""
    """Names what the App deploys."""
    deployment_and_policy_digest: str = ""
    """Names what the App deploys, and how."""
    wrote: bool = False
    wake_at: float | None = None
    policy_digests: dict[ObjectId, str] = field(default_factory=dict)
    live_digests: dict[ObjectId, str] = field(default_factory=dict)
    """Each examined object's from before, where the watch knows it."""
    touched: set[ObjectId] = field(default_factory=set)
    hook_entries: dict[ObjectId, ChangeSetEntry] = field(default_factory=dict)
    invalid_hooks: int = 0
    hook_refused: bool = False
    lacks_a_watch: bool = False
    notes: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)

    @classmethod
    def begin(cls, services: Services, app: App, artifact: Artifact, ask: Request) -> "Work":
        home, key, access = (
            services.home.with_timeout(app.spec.timeout),
            services.renders.key(app, artifact),
            app.access,
        )
        if access.secret:
            services.inputs.note(app.key, (InputKind.DATA, "Secret", access.namespace, access.secret))
        cluster = services.clusters.of(access, home.ctx, afresh=bool(ask.since))
        if not ask.dry:
            services.inventories.require_ours(home, app.key)
        stored = services.inventories.cached(app.key)
        may_delete = not ask.only_drift and _may_lead_to_deletions(stored, key)
        if services.role.is_daemon and (ask.full or ask.manual or stored.refusal or may_delete):
            stored = services.inventories.reload(home, app.key)
        inventory, app_cache = stored.usable(), AppCache() if ask.dry else services.app_caches[app.key]
        if ask.repairs:
            app_cache.of_repairs = app_cache = app_cache.of_repairs or AppCache()
        txn, damage = InventoryTransaction(services, inventory), stored.damage
        if app_cache.cluster is not cluster:
            app_cache.cluster, app_cache.findings = cluster, {}
        if txn.point_at(cluster.id, access):
            damage = f"the App was on another cluster, and leaves {counted(len(inventory.records), 'object')} there"
        work = cls(
            services,
            app,
            artifact,
            ask,
            cluster,
            cluster.client(home.ctx),
            txn,
            key,
            app_cache,
            damage,
            not stored.guard,
        )
        work.rest_on(inventory)
        return work

    def rest_on(self, build: Inventory | DesiredSet) -> None:
        """The inventory stands for the build until there is one."""
        self.input_digests, self.notes = build.input_digests, list(build.notes)
        self.deployment_digest = self.services.digest(
            [self.content_digest + self.cluster.id, *deciding(self.input_digests)]
        )
        self.deployment_and_policy_digest = self.services.digest([self.deployment_digest, self._policy])

    @property
    def refused(self) -> tuple[ChangeSetEntry, ...]:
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
        return f"gitopsd approve {key}" if self.services.role.is_daemon else f"gitopsd sync {key} --approve-prune"

    @property
    def owner(self) -> Owner:
        return self.services.owner(self.app.key)

    @property
    def build_request(self) -> BuildRequest:
        return BuildRequest(self.app, self.artifact, self.client.ctx, self.ask.since, self.ask.past)

    def policy_digest(self, *, scaled: bool) -> str:
        """The digest of all that decides an object's fate besides its manifest and the live object."""
        return self._bases[scaled]

    @cached_property
    def _bases(self) -> list[str]:
        return [self.services.digest([__version__, self._policy, scaled]) for scaled in (False, True)]

    @cached_property
    def _policy(self) -> str:
        return self.app.spec.model_dump_json(include=_POLICY, exclude_defaults=True)

    @property
    def content_digest(self) -> str:
        return self.services.renders.content_digest(self.app, self.artifact)

    @contextlib.contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.timings[stage] = self.timings.get(stage, 0) + time.monotonic() - began

    def was_marked_since(self, desired: DesiredSet, object_id: ObjectId) -> bool:
        """Whether a workload has gained or lost the marker for restarts since that build."""
        live = self.cluster.live.get(desired.objects[object_id].api_version, object_id)
        asked = desired.asking_for_restarts.get(object_id)
        return asked is not None and isinstance(live, LiveObject) and live.asks_for_restarts != asked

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
            self.services.pool.each(with_progress, ids)
        else:
            for object_id in ids:
                with_progress(object_id)
