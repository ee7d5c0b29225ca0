"""Which App wants which object. Moves, conflicts and renames all ask here."""

import contextlib
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from gitopsd.core.errors import BuildError, ClusterError, GitopsdError, ProgramError, SourceError
from gitopsd.core.objects.identity import Key, ObjectId, Owner
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.access import Access
from gitopsd.core.spec.app import App
from gitopsd.core.spec.source import Source
from gitopsd.kube.context import Context
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile import ungenerated
from gitopsd.runtime.clusters.registry import ClusterCache
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import view_of


@dataclass(frozen=True)
class Claim:
    app: App
    ids: Collection[ObjectId]
    """What it last applied, if there is a problem."""
    scaled: Collection[ObjectId] = ()
    problem: str = ""
    """Why it cannot be built."""
    artifact: Artifact | None = None


class SourceRevision(NamedTuple):
    """The commit that the asking App is at. Apps that follow the same commits are judged at that one too."""

    source: Source
    artifact: Artifact
    is_past: bool = False
    """The App is kept at it on purpose, while the others have moved on."""


class Claimant(NamedTuple):
    app: Key
    access: Access
    cluster: ClusterCache


class Claims:
    """The view of one pass. It builds only those other Apps whose inputs changed since they were applied."""

    def __init__(
        self, services: Services, ctx: Context, asker: Claimant, source_revision: SourceRevision | None, since: float
    ) -> None:
        """Sources that were last fetched before `since` are fetched again."""
        self._services, self._ctx, (self._asker, self._access, self._cluster) = services, ctx, asker
        self._source_revision, self._since = source_revision, since
        self._configuration, self._began = services.configuration, time.monotonic()
        self._nearby: list[App] | None = None
        self._wants: dict[Key, Claim] = {}
        self._rights: dict[tuple[Access, ObjectId], bool] = {}
        self._changed: dict[tuple[Key, str], bool] = {}
        self._lock = threading.Lock()

    @cached_property
    def _others(self) -> dict[Key, App]:
        every = {**self._configuration.other_shards, **self._configuration.apps}
        return {key: app for key, app in every.items() if key != self._asker}

    def objection_to_adopting(self, object_id: ObjectId, holder: Owner) -> str | None:
        refused = f"it belongs to the App {holder.app}"
        if holder.installation not in ("", self._services.installation.id):
            return f"{refused} of another gitopsd installation ({holder.installation}), so {self._asker} is refused"
        app = self._others.get(holder.app)
        if app is None and ("App", holder.app) in self._configuration.unusable:
            inventory = self._services.inventories.cached(holder.app).inventory
            if object_id in inventory.records:
                return f"{refused}, which is invalid for now, so {self._asker} is refused"
        if app is None and object_id in self._services.stored(holder.app).inventory.records:
            app_set = self._lagging_app_set(holder.app) or ungenerated.might_generate(self._configuration, holder.app)
            if app_set is not None:
                return f"{refused}, which the AppSet {app_set} may still generate, so {self._asker} is refused"
        if app is not None and app.provenance.app_set is not None and self._lagging_app_set(app.key):
            return f"{refused}, whose AppSet has yet to see the newest commit, so {self._asker} is refused for now"
        if app is None or not (self._may_claim(app) and self._could_apply(app, object_id)):
            return None
        wants = self._wants_of(app)
        if wants.problem:
            return f"{refused}, which cannot be built and may still want it, so {self._asker} is refused"
        return f"{refused}, which still wants it, so {self._asker} is refused" if object_id in wants.ids else None

    def scaled_by_another_app(self, object_id: ObjectId) -> bool:
        return any(object_id in wants.scaled for wants in self.of_others([object_id]))

    def claimants(self, ids: Iterable[ObjectId]) -> dict[ObjectId, Key]:
        asked = set(ids)
        pairs = ((found, wants.app) for wants in self.of_others(asked) for found in asked.intersection(wants.ids))
        return {found: app.key for found, app in pairs if self._could_apply(app, found)}

    def unbuildable_claimant(self, object_id: ObjectId, last_seen_in: str, leaving: Collection[Key]) -> Claim | None:
        """An App that cannot be built, and may have been given what was last seen in this commit."""
        broken = (wants for wants in self.of_others([object_id]) if wants.problem)
        broken = (wants for wants in broken if not (wants.app.key in leaving and wants.app.provenance.uid))
        found = next((wants for wants in broken if self._may_have_gained(wants, last_seen_in)), None)
        # Its error may quote what this App's account cannot read.
        return replace(found, problem="see its status") if found and self._access.account else found

    def failing_app_set(self) -> Key | None:
        """One that might have generated an App for what the asker no longer has."""
        source = self._source_revision.source if self._source_revision else None
        return ungenerated.failing(self._configuration, self._asker, source)

    def _lagging_app_set(self, app: Key) -> Key | None:
        source = self._source_revision.source if self._source_revision else None
        return ungenerated.lagging(self._services, self._configuration, app, source, self._since)

    def may_be_outdated(self) -> bool:
        """Whether the asker's commit may lack objects only because it is not the newest.

        Another process, such as a `sync` beside the daemon, can record objects from a commit that we have yet to fetch.
        """
        if self._lagging_app_set(self._asker):
            return True
        if self._source_revision is None or self._source_revision.is_past:
            return False
        source, artifact, _ = self._source_revision
        if self._services.configuration.all_sources.get(source.key) != source:
            return True
        source_state = self._services.sources.of(source)
        if changed_at := self._services.inventories.changed_by_others_at(self._asker):
            if source_state.error is None:
                self._services.sources.fetch(source, unless_asked_after=changed_at)
            if source_state.error is not None:
                return True
        return source_state.artifact is None or source_state.artifact.revision.id != artifact.revision.id

    def of_others(self, ids: Collection[ObjectId]) -> Iterator[Claim]:
        """Only of Apps that could apply one of these. The others are not even built, so they cannot cause a delay."""
        if self._nearby is None:
            self._nearby = list(filter(self._may_claim, self._others.values()))
        kinds = list({object_id._replace(name=""): object_id for object_id in ids}.values())
        apps = [app for app in self._nearby if any(self._could_apply(app, object_id) for object_id in kinds)]
        if any(app.key not in self._wants for app in apps):
            sources = {app.source_key: self._source_of(app) for app in apps}
            self._services.pool.each(self._artifact_of, list(sources.values()))
        return map(self._wants_of, apps)

    def _may_claim(self, app: App) -> bool:
        """A suspended or manual App applies what it wants later; one that observes, or is elsewhere, never does."""
        if app.spec.mode == "observe":
            return False
        if not app.access.secret:
            return not self._cluster.id
        if cluster := self._services.clusters.known(app.access):
            return cluster.id == self._cluster.id
        stored = self._services.stored(app.key)
        if stored.guard is not None and stored.inventory.access == app.access:
            return stored.inventory.target_cluster == self._cluster.id
        # A tenant's kubeconfig could lead to a server that never answers.
        if app.provenance.is_tenant and app.key.namespace != self._asker.namespace:
            return False
        with contextlib.suppress(ClusterError):
            return self._services.clusters.of(app.access, self._ctx).id == self._cluster.id
        return False

    def _could_apply(self, app: App, object_id: ObjectId) -> bool:
        """By RBAC, for the kind in that namespace. A tenant's word on who it is counts only on our own connection."""
        access, question = app.access, (app.access, object_id._replace(name=""))
        if not access.account or access == self._access:
            return True
        if access.secret and app.provenance.is_tenant and app.key.namespace != self._asker.namespace:
            return False
        if question not in self._rights:
            client = self._services.clusters.of(access, self._ctx).client(self._ctx)
            resource = client.discovery.in_group(client.reader, object_id.group, object_id.kind)
            try:
                allowed = resource and client.reader.may_patch(resource.group, resource.plural, object_id.namespace, "")
            except ApiError as error:
                if error.status != 403:
                    raise
                allowed = False
            self._rights[question] = bool(allowed)
        return self._rights[question]

    def _source_of(self, app: App) -> Source:
        return self._configuration.all_sources[app.source_key]

    def _shares_commits(self, source: Source) -> bool:
        if self._source_revision is None or self._source_revision.is_past:
            return False
        ours = self._source_revision.source
        return view_of(source) == view_of(ours) and (source.key == ours.key or not ours.spec.suspend)

    def _artifact_of(self, source: Source) -> Artifact | None:
        if self._source_revision is not None and self._shares_commits(source):
            return self._source_revision.artifact
        sources = self._services.sources
        source_state, since = sources.of(source), self._since
        if source.key in self._configuration.unpolled:
            since = max(since, self._began - source.spec.interval)
        # One that is known to fail is left to its own retries: it could keep this pass waiting for its whole timeout.
        if source_state.error is None and source_state.asked_at <= since:
            sources.fetch(source, unless_asked_after=since)
        return source_state.artifact

    def _wants_of(self, app: App) -> Claim:
        with self._lock:
            if app.key not in self._wants:
                self._wants[app.key] = self._find_out(app)
            return self._wants[app.key]

    def _find_out(self, app: App) -> Claim:
        inventory = self._services.stored(app.key).inventory
        applied = {object_id for object_id, record in inventory.records.items() if not record.stale}
        artifact = self._artifact_of(self._source_of(app))
        if artifact is None:
            return Claim(app, applied, problem="its Source has not been fetched")
        try:
            build_request = BuildRequest(app, artifact, self._ctx, self._since)
            if self._services.renders.is_recorded_in(inventory, build_request):
                return Claim(app, applied)
            desired = self._services.renders.desired(build_request, retry=False)
        except (BuildError, ProgramError, SourceError, ClusterError) as error:
            if isinstance(error, ClusterError) and app.access == self._access:
                raise
            return Claim(app, applied, problem=error.message, artifact=artifact)
        # A pinned App also wants what it had back then.
        ids = {
            *desired.objects,
            *(applied if inventory.pin else ()),
            *(entry.id for entry in (*desired.rejected, *desired.unresolved)),
        }
        # The scope of a kind that is not served is unknown, so it may turn out to be any of these.
        for entry in desired.unresolved:
            ids |= {entry.id._replace(namespace=""), entry.id._replace(namespace=app.spec.namespace)}
        return Claim(app, ids, desired.scaled)

    def _may_have_gained(self, wants: Claim, commit: str) -> bool:
        if (wants.app.key, commit) not in self._changed:
            self._changed[wants.app.key, commit] = self._changed_since(wants, commit)
        return self._changed[wants.app.key, commit]

    def _changed_since(self, wants: Claim, commit: str) -> bool:
        source = self._source_of(wants.app)
        shared = self._shares_commits(source)
        if self._source_revision is None and not wants.ids:
            return True  # A removed App may live on as this one, under a new name.
        if wants.artifact is None or (self._source_revision is not None and not shared):
            return False
        driver, renders = self._services.sources.of(source).driver, self._services.renders
        with contextlib.suppress(GitopsdError):
            before = driver.cached(commit) or (driver.fetch_revision(commit) if shared else None)
            return before is not None and renders.key_at(wants.app, before) != renders.key(wants.app, wants.artifact)
        return True
