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
from gitopsd.core.render.artifact import Snapshot
from gitopsd.core.spec.access import Access
from gitopsd.core.spec.app import App
from gitopsd.core.spec.source import Source
from gitopsd.kube.context import Permit
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile import ungenerated
from gitopsd.runtime.clusters.registry import Site
from gitopsd.runtime.render.inputs import Occasion
from gitopsd.runtime.services import Engine
from gitopsd.runtime.sources import view_of


@dataclass(frozen=True)
class Wants:
    app: App
    ids: Collection[ObjectId]
    """What it last applied, if there is a problem."""
    scaled: Collection[ObjectId] = ()
    problem: str = ""
    """Why it cannot be built."""
    snapshot: Snapshot | None = None


class Standpoint(NamedTuple):
    """The commit that the asking App is at. Apps that follow the same commits are judged at that one too."""

    source: Source
    snapshot: Snapshot
    is_past: bool = False
    """The App is kept at it on purpose, while the others have moved on."""


class Asker(NamedTuple):
    app: Key
    access: Access
    site: Site


class Claims:
    """The view of one pass. It builds only those other Apps whose inputs changed since they were applied."""

    def __init__(
        self, engine: Engine, permit: Permit, asker: Asker, standpoint: Standpoint | None, since: float
    ) -> None:
        """Sources that were last fetched before `since` are fetched again."""
        self._engine, self._permit, (self._asker, self._access, self._site) = engine, permit, asker
        self._standpoint, self._since = standpoint, since
        self._configuration, self._began = engine.configuration, time.monotonic()
        self._nearby: list[App] | None = None
        self._wants: dict[Key, Wants] = {}
        self._rights: dict[tuple[Access, ObjectId], bool] = {}
        self._changed: dict[tuple[Key, str], bool] = {}
        self._lock = threading.Lock()

    @cached_property
    def _others(self) -> dict[Key, App]:
        every = {**self._configuration.elsewhere, **self._configuration.apps}
        return {key: app for key, app in every.items() if key != self._asker}

    def objection_to_adopting(self, object_id: ObjectId, holder: Owner) -> str | None:
        refused = f"it belongs to the App {holder.app}"
        if holder.installation not in ("", self._engine.installation.id):
            return f"{refused} of another gitopsd installation ({holder.installation}), so {self._asker} is refused"
        app = self._others.get(holder.app)
        if app is None and ("App", holder.app) in self._configuration.unusable:
            inventory = self._engine.inventories.cached(holder.app).inventory
            if object_id in inventory.records:
                return f"{refused}, which is invalid for now, so {self._asker} is refused"
        if app is None and object_id in self._engine.stored(holder.app).inventory.records:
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

    def doubter(self, object_id: ObjectId, last_seen_in: str, leaving: Collection[Key]) -> Wants | None:
        """An App that cannot be built, and may have been given what was last seen in this commit."""
        broken = (wants for wants in self.of_others([object_id]) if wants.problem)
        broken = (wants for wants in broken if not (wants.app.key in leaving and wants.app.provenance.uid))
        found = next((wants for wants in broken if self._may_have_gained(wants, last_seen_in)), None)
        # Its error may quote what this App's account cannot read.
        return replace(found, problem="see its status") if found and self._access.account else found

    def failing_app_set(self) -> Key | None:
        """One that might have generated an App for what the asker no longer has."""
        source = self._standpoint.source if self._standpoint else None
        return ungenerated.failing(self._configuration, self._asker, source)

    def _lagging_app_set(self, app: Key) -> Key | None:
        source = self._standpoint.source if self._standpoint else None
        return ungenerated.lagging(self._engine, self._configuration, app, source, self._since)

    def may_be_outdated(self) -> bool:
        """Whether the asker's commit may lack objects only because it is not the newest.

        Another process, such as a `sync` beside the daemon, can record objects from a commit that we have yet to fetch.
        """
        if self._lagging_app_set(self._asker):
            return True
        if self._standpoint is None or self._standpoint.is_past:
            return False
        source, snapshot, _ = self._standpoint
        if self._engine.configuration.followed.get(source.key) != source:
            return True
        followed = self._engine.sources.of(source)
        if changed_at := self._engine.inventories.changed_by_others_at(self._asker):
            if followed.error is None:
                self._engine.sources.fetch(source, unless_asked_after=changed_at)
            if followed.error is not None:
                return True
        return followed.snapshot is None or followed.snapshot.commit.hash != snapshot.commit.hash

    def of_others(self, ids: Collection[ObjectId]) -> Iterator[Wants]:
        """Only of Apps that could apply one of these. The others are not even built, so they cannot cause a delay."""
        if self._nearby is None:
            self._nearby = list(filter(self._may_claim, self._others.values()))
        kinds = list({object_id._replace(name=""): object_id for object_id in ids}.values())
        apps = [app for app in self._nearby if any(self._could_apply(app, object_id) for object_id in kinds)]
        if any(app.key not in self._wants for app in apps):
            sources = {app.source_key: self._source_of(app) for app in apps}
            self._engine.fanout.each(self._snapshot_of, list(sources.values()))
        return map(self._wants_of, apps)

    def _may_claim(self, app: App) -> bool:
        """A suspended or manual App applies what it wants later; one that observes, or is elsewhere, never does."""
        if app.spec.mode == "observe":
            return False
        if not app.access.secret:
            return not self._site.cluster
        if site := self._engine.sites.known(app.access):
            return site.cluster == self._site.cluster
        stored = self._engine.stored(app.key)
        if stored.guard is not None and stored.inventory.access == app.access:
            return stored.inventory.target == self._site.cluster
        # A tenant's kubeconfig could lead to a server that never answers.
        if app.provenance.is_tenant and app.key.namespace != self._asker.namespace:
            return False
        with contextlib.suppress(ClusterError):
            return self._engine.sites.of(app.access, self._permit).cluster == self._site.cluster
        return False

    def _could_apply(self, app: App, object_id: ObjectId) -> bool:
        """By RBAC, for the kind in that namespace. A tenant's word on who it is counts only on our own connection."""
        access, question = app.access, (app.access, object_id._replace(name=""))
        if not access.account or access == self._access:
            return True
        if access.secret and app.provenance.is_tenant and app.key.namespace != self._asker.namespace:
            return False
        if question not in self._rights:
            target = self._engine.sites.of(access, self._permit).target(self._permit)
            resource = target.discovery.in_group(target.reader, object_id.group, object_id.kind)
            try:
                allowed = resource and target.reader.may_patch(resource.group, resource.plural, object_id.namespace, "")
            except ApiError as error:
                if error.status != 403:
                    raise
                allowed = False
            self._rights[question] = bool(allowed)
        return self._rights[question]

    def _source_of(self, app: App) -> Source:
        return self._configuration.followed[app.source_key]

    def _shares_commits(self, source: Source) -> bool:
        if self._standpoint is None or self._standpoint.is_past:
            return False
        ours = self._standpoint.source
        return view_of(source) == view_of(ours) and (source.key == ours.key or not ours.spec.suspend)

    def _snapshot_of(self, source: Source) -> Snapshot | None:
        if self._standpoint is not None and self._shares_commits(source):
            return self._standpoint.snapshot
        sources = self._engine.sources
        followed, since = sources.of(source), self._since
        if source.key in self._configuration.unpolled:
            since = max(since, self._began - source.spec.interval)
        # One that is known to fail is left to its own retries: it could keep this pass waiting for its whole timeout.
        if followed.error is None and followed.asked_at <= since:
            sources.fetch(source, unless_asked_after=since)
        return followed.snapshot

    def _wants_of(self, app: App) -> Wants:
        with self._lock:
            if app.key not in self._wants:
                self._wants[app.key] = self._find_out(app)
            return self._wants[app.key]

    def _find_out(self, app: App) -> Wants:
        inventory = self._engine.stored(app.key).inventory
        applied = {object_id for object_id, record in inventory.records.items() if not record.departed}
        snapshot = self._snapshot_of(self._source_of(app))
        if snapshot is None:
            return Wants(app, applied, problem="its Source has not been fetched")
        try:
            occasion = Occasion(app, snapshot, self._permit, self._since)
            if self._engine.builds.is_recorded_in(inventory, occasion):
                return Wants(app, applied)
            desired = self._engine.builds.desired(occasion, retry=False)
        except (BuildError, ProgramError, SourceError, ClusterError) as error:
            if isinstance(error, ClusterError) and app.access == self._access:
                raise
            return Wants(app, applied, problem=error.message, snapshot=snapshot)
        # A pinned App also wants what it had back then.
        ids = {
            *desired.objects,
            *(applied if inventory.pin else ()),
            *(row.id for row in (*desired.rejected, *desired.unresolved)),
        }
        # The scope of a kind that is not served is unknown, so it may turn out to be any of these.
        for row in desired.unresolved:
            ids |= {row.id._replace(namespace=""), row.id._replace(namespace=app.spec.namespace)}
        return Wants(app, ids, desired.scaled)

    def _may_have_gained(self, wants: Wants, commit: str) -> bool:
        if (wants.app.key, commit) not in self._changed:
            self._changed[wants.app.key, commit] = self._changed_since(wants, commit)
        return self._changed[wants.app.key, commit]

    def _changed_since(self, wants: Wants, commit: str) -> bool:
        source = self._source_of(wants.app)
        shared = self._shares_commits(source)
        if self._standpoint is None and not wants.ids:
            return True  # A removed App may live on as this one, under a new name.
        if wants.snapshot is None or (self._standpoint is not None and not shared):
            return False
        repository, builds = self._engine.sources.of(source).repository, self._engine.builds
        with contextlib.suppress(GitopsdError):
            before = repository.snapshot(commit) or (repository.fetch_revision(commit) if shared else None)
            return before is not None and builds.key_at(wants.app, before) != builds.key(wants.app, wants.snapshot)
        return True
