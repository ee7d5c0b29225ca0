"""Says which other App wants an object. Moves, renames and conflicts between Apps are all decided from this."""

import contextlib
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from gitopsd.core.errors import BuildError, ClusterError, GitopsdError, ProgramError, SourceError
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.identity import SECRET, Key, ObjectId, Owner
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.access import Access
from gitopsd.core.spec.app import App, AppSpec
from gitopsd.core.spec.source import Source
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.destination import Destination
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import origin_of, view_of
from gitopsd.ssa.diff.context import DiffContext


class SourceRevision(NamedTuple):
    """A Source at one of its revisions."""

    source: Source
    artifact: Artifact
    is_past: bool = False
    """The App is kept at it on purpose, while the other Apps of the Source have moved on."""

    @property
    def id(self) -> str:
        return self.artifact.revision.id


@dataclass(frozen=True)
class Claim:
    """The objects that one App wants."""

    app: App
    ids: Collection[ObjectId]
    """If the App cannot be built, these are the objects that it last applied."""
    scaled: Collection[ObjectId] = ()
    """The targets of its autoscalers."""
    problem: str = ""
    """Why it cannot be built."""
    artifact: Artifact | None = None


class Claims:
    """The claims of the other Apps, as one reconcile sees them.

    An App is built for this only if its inputs have changed since it was applied. Apps that follow the same commits as
    ours are judged at our commit, so that a move within one commit is seen whole.
    """

    def __init__(
        self, services: Services, destination: Destination, at: SourceRevision | None, fetched_after: float
    ) -> None:
        """`at` is None for an App that was removed. Sources not fetched since `fetched_after` are fetched again."""
        self._services, self._configuration = services, services.configuration
        self._app, self._access = destination.owner.app, destination.access
        self._cluster_id, self._ctx = destination.cluster.id, destination.client.ctx
        self._at, self._source = at, at.source if at else None
        self._fetched_after, self._began = fetched_after, time.monotonic()
        self._on_our_cluster: list[App] | None = None
        self._claims: dict[Key, Claim] = {}
        self._rights: dict[tuple[Access, ObjectId], bool] = {}
        self._changed: dict[tuple[Key, str], bool] = {}
        self._lock = threading.Lock()

    def diff_context(self, destination: Destination, spec: AppSpec, secrets: frozenset[str]) -> DiffContext:
        """What the diff of an object is given. It asks here before it adopts an object or sets its replicas."""
        reader, owner, digest = destination.client.reader, destination.owner, destination.digest
        return DiffContext(reader, spec, owner, digest, secrets, self._objection_to_adopting, self._is_scaled_by_others)

    def claimants(self, ids: Iterable[ObjectId]) -> dict[ObjectId, Key]:
        """For those of these objects that another App wants, that App."""
        asked = set(ids)
        pairs = ((found, claim.app) for claim in self.of_others(asked) for found in asked.intersection(claim.ids))
        return {found: app.key for found, app in pairs if self._could_apply(app, found)}

    def unbuildable_claimant(self, object_id: ObjectId, last_seen_in: str, leaving: Collection[Key]) -> Claim | None:
        """An App that cannot be built, and whose files have changed since the object was last seen in a commit.

        Custom resources among `leaving` are being deleted themselves, and do not count.
        """
        for claim in self.of_others([object_id]):
            is_leaving = claim.app.key in leaving and claim.app.provenance.uid
            if claim.problem and not is_leaving and self._may_have_gained(claim, last_seen_in):
                # Its error may quote what this App's account cannot read.
                return replace(claim, problem="see its status") if self._access.account else claim
        return None

    def namesakes_of_release(self, name: str, storage_namespace: str) -> dict[Key, str]:
        """The other Apps that are this Helm release, each with the UID of the last record that it knows."""
        found = {}
        for key, app in self._configuration.every_app.items():
            settings = app.spec.release
            if settings is None or key == self._app or settings.release_name_for(key.name) != name:
                continue
            is_same_place = (settings.storage_namespace or app.spec.namespace) == storage_namespace
            if (
                is_same_place
                and self._may_claim(app)
                and self._could_apply(app, ObjectId(*SECRET, storage_namespace, ""))
            ):
                releases = (entry.release for entry in self._services.stored(key).inventory.history)
                found[key] = next((release.uid for release in releases if release and release.uid), "")
        return found

    def failing_app_set(self) -> Key | None:
        """An AppSet whose Apps are not all known, and that uses our commits. One of those Apps may want our objects."""
        sources = self._configuration.sources
        for key, expansion in self._configuration.expansions.items():
            if expansion.is_complete or not expansion.bears_on(self._app):
                continue
            used = {*expansion.commits, *expansion.deploys_from} & sources.keys()
            if any(self._source is None or origin_of(sources[one]) == origin_of(self._source) for one in used):
                return key
        return None

    def may_be_outdated(self) -> bool:
        """Whether our commit may lack objects only because it is not the newest.

        Another process, such as a `sync` beside the daemon, can record objects from a commit that we have yet to fetch.
        """
        services, at = self._services, self._at
        if self._lagging_app_set(self._app):
            return True
        if at is None or at.is_past:
            return False
        if services.configuration.all_sources.get(at.source.key) != at.source:
            return True
        state = services.sources.of(at.source)
        if changed_at := services.inventories.changed_by_others_at(self._app):
            if state.error is None:
                services.sources.fetch(at.source, unless_asked_after=changed_at)
            if state.error is not None:
                return True
        return state.artifact is None or state.artifact.revision.id != at.id

    def of_others(self, ids: Collection[ObjectId]) -> Iterator[Claim]:
        """The claims of the Apps that could apply one of these objects. The rest are not built, and cause no delay."""
        if self._on_our_cluster is None:
            others = (app for key, app in self._configuration.every_app.items() if key != self._app)
            self._on_our_cluster = list(filter(self._may_claim, others))
        one_of_each_kind = {object_id._replace(name=""): object_id for object_id in ids}.values()
        apps = [app for app in self._on_our_cluster if any(self._could_apply(app, one) for one in one_of_each_kind)]
        if any(app.key not in self._claims for app in apps):
            sources = {app.source_key: self._source_of(app) for app in apps}
            self._services.pool.each(self._artifact_of, list(sources.values()))
        return map(self._claim_of, apps)

    def last_commit_as_applied(self, build: BuildRequest, inventory: Inventory) -> str:
        """The newest commit that still had what the inventory lists. Other Apps' changes are looked for after it.

        The inventory names the first commit with those files, and unrelated ones may have followed it.
        """
        services = self._services
        source = services.configuration.all_sources.get(build.app.source_key)
        if source is not None and inventory.render_key:
            for commit in services.commits_of(source):
                if commit == inventory.revision:
                    break
                if commit == build.artifact.revision.id:
                    continue
                with contextlib.suppress(GitopsdError):
                    if services.renders.key_at(build.app, services.sources.at(source, commit)) == inventory.render_key:
                        return commit
        return inventory.revision

    def _objection_to_adopting(self, object_id: ObjectId, holder: Owner) -> str | None:
        """Why the object may not be taken from the App that its labels name."""
        services, configuration = self._services, self._configuration
        belongs, refused = f"it belongs to the App {holder.app}", f"so {self._app} is refused"
        if holder.installation not in ("", services.installation.id):
            return f"{belongs} of another gitopsd installation ({holder.installation}), {refused}"
        app = None if holder.app == self._app else configuration.every_app.get(holder.app)
        if app is None:
            is_invalid = ("App", holder.app) in configuration.unusable
            if is_invalid and object_id in services.inventories.cached(holder.app).inventory.records:
                return f"{belongs}, which is invalid for now, {refused}"
            was_its = object_id in services.stored(holder.app).inventory.records
            if was_its and (app_set := self._lagging_app_set(holder.app) or self._incomplete_app_set(holder.app)):
                return f"{belongs}, which the AppSet {app_set} may still generate, {refused}"
            return None
        if app.provenance.app_set is not None and self._lagging_app_set(app.key):
            return f"{belongs}, whose AppSet has yet to see the newest commit, {refused} for now"
        if not (self._may_claim(app) and self._could_apply(app, object_id)):
            return None
        claim = self._claim_of(app)
        if claim.problem:
            return f"{belongs}, which cannot be built and may still want it, {refused}"
        return f"{belongs}, which still wants it, {refused}" if object_id in claim.ids else None

    def _is_scaled_by_others(self, object_id: ObjectId) -> bool:
        return any(object_id in claim.scaled for claim in self.of_others([object_id]))

    def _incomplete_app_set(self, app: Key) -> Key | None:
        expansions = self._configuration.expansions.items()
        return next((key for key, one in expansions if not one.is_complete and one.bears_on(app)), None)

    def _lagging_app_set(self, app: Key) -> Key | None:
        """An AppSet that may generate this App, and that was expanded at another commit than the newest."""
        if not self._services.role.is_daemon:
            return None  # Without a daemon, each Source is fetched once, and before any reconcile.
        for key, expansion in self._configuration.expansions.items():
            commits = expansion.commits.items()
            if expansion.bears_on(app) and not all(self._is_newest(source, commit) for source, commit in commits):
                return key
        return None

    def _is_newest(self, key: Key, commit: str | None) -> bool:
        sources, source, ours = self._services.sources, self._configuration.sources[key], self._source
        if self._services.configuration.sources.get(key) != source:
            return False
        state = sources.of(source)
        if source is not ours and state.error is None and state.asked_at <= self._fetched_after:
            sources.fetch(source, unless_asked_after=self._fetched_after)
        # If its own fetch fails, ours can still tell where the same commits stand.
        is_alike = ours is not None and view_of(ours) == view_of(source) and not source.spec.suspend
        if state.error is not None and ours is not None and is_alike and not ours.spec.suspend:
            state = sources.of(ours)
        return (state.artifact.revision.id if state.artifact else None) == commit

    def _may_claim(self, app: App) -> bool:
        """A suspended or manual App applies what it wants later. One that observes, or is elsewhere, never does."""
        if app.spec.mode == "observe":
            return False
        if not app.access.secret:
            return not self._cluster_id
        if cluster := self._services.clusters.known(app.access):
            return cluster.id == self._cluster_id
        stored = self._services.stored(app.key)
        if stored.guard is not None and stored.inventory.access == app.access:
            return stored.inventory.target_cluster == self._cluster_id
        # A tenant's kubeconfig could lead to a server that never answers.
        if self._is_another_tenants(app):
            return False
        with contextlib.suppress(ClusterError):
            return self._services.clusters.of(app.access, self._ctx).id == self._cluster_id
        return False

    def _is_another_tenants(self, app: App) -> bool:
        return app.provenance.is_tenant and app.key.namespace != self._app.namespace

    def _could_apply(self, app: App, object_id: ObjectId) -> bool:
        """Whether RBAC lets the App patch this kind in this namespace."""
        access = app.access
        if not access.account or access == self._access:
            return True
        # The server behind a tenant's kubeconfig could grant it anything.
        if access.secret and self._is_another_tenants(app):
            return False
        right = access, object_id._replace(name="")
        if right not in self._rights:
            client = self._services.clusters.of(access, self._ctx).client(self._ctx)
            resource = client.discovery.in_group(client.reader, object_id.group, object_id.kind)
            try:
                allowed = resource and client.reader.may_patch(resource.group, resource.plural, object_id.namespace, "")
            except ApiError as error:
                if error.status != 403:
                    raise
                allowed = False
            self._rights[right] = bool(allowed)
        return self._rights[right]

    def _source_of(self, app: App) -> Source:
        return self._configuration.all_sources[app.source_key]

    def _shares_our_commit(self, source: Source) -> bool:
        if self._at is None or self._at.is_past:
            return False
        ours = self._at.source
        return view_of(source) == view_of(ours) and (source.key == ours.key or not ours.spec.suspend)

    def _artifact_of(self, source: Source) -> Artifact | None:
        if self._at is not None and self._shares_our_commit(source):
            return self._at.artifact
        state, fetched_after = self._services.sources.of(source), self._fetched_after
        if source.key in self._configuration.unpolled:
            fetched_after = max(fetched_after, self._began - source.spec.interval)
        # A Source that is known to fail is left to its own retries: it could keep us waiting for its whole timeout.
        if state.error is None and state.asked_at <= fetched_after:
            self._services.sources.fetch(source, unless_asked_after=fetched_after)
        return state.artifact

    def _claim_of(self, app: App) -> Claim:
        with self._lock:
            if app.key not in self._claims:
                self._claims[app.key] = self._find_claim(app)
            return self._claims[app.key]

    def _find_claim(self, app: App) -> Claim:
        inventory = self._services.stored(app.key).inventory
        applied = {object_id for object_id, record in inventory.records.items() if not record.stale}
        artifact = self._artifact_of(self._source_of(app))
        if artifact is None:
            return Claim(app, applied, problem="its Source has not been fetched")
        try:
            build = BuildRequest(app, artifact, self._ctx, self._fetched_after)
            if self._services.renders.is_recorded_in(inventory, build):
                return Claim(app, applied)
            desired = self._services.renders.desired(build, retry=False)
        except (BuildError, ProgramError, SourceError, ClusterError) as error:
            if isinstance(error, ClusterError) and app.access == self._access:
                raise
            return Claim(app, applied, problem=error.message, artifact=artifact)
        ids = {*desired.objects, *desired.hooks, *(entry.id for entry in (*desired.rejected, *desired.unresolved))}
        if inventory.pin is not None:
            ids |= applied  # A pinned App also wants what it had back then.
        # The scope of a kind that is not served is unknown, so the object may turn out to be any of these.
        unserved = (object_id for object_id, item in desired.objects.items() if item.resource is None)
        for found in (*unserved, *(entry.id for entry in desired.unresolved)):
            ids |= {found._replace(namespace=""), found._replace(namespace=app.spec.namespace)}
        return Claim(app, ids, desired.scaled)

    def _may_have_gained(self, claim: Claim, commit: str) -> bool:
        if (claim.app.key, commit) not in self._changed:
            self._changed[claim.app.key, commit] = self._has_changed_since(claim, commit)
        return self._changed[claim.app.key, commit]

    def _has_changed_since(self, claim: Claim, commit: str) -> bool:
        source = self._source_of(claim.app)
        is_shared = self._shares_our_commit(source)
        if self._at is None and not claim.ids:
            return True  # A removed App may live on as this one, under a new name.
        if claim.artifact is None or (self._at is not None and not is_shared):
            return False
        driver, renders = self._services.sources.of(source).driver, self._services.renders
        with contextlib.suppress(GitopsdError):
            before = driver.cached(commit) or (driver.fetch_revision(commit) if is_shared else None)
            return before is not None and renders.key_at(claim.app, before) != renders.key(claim.app, claim.artifact)
        return True
