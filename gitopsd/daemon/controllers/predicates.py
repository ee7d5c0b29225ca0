"""Decides from an App's last result what an item calls for: nothing, the repair of some objects, or a reconcile."""

import time
from collections.abc import Callable
from functools import partial

from gitopsd.core.fleet import shards
from gitopsd.core.inventory.records import live_digest_of
from gitopsd.core.objects.identity import Json, Key, ObjectId
from gitopsd.core.release import dependencies
from gitopsd.core.release.request import Request, Scope
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.app import App
from gitopsd.core.status import AppStatus
from gitopsd.daemon.controllers.followers import Followers
from gitopsd.daemon.controllers.parents import ParentWaits
from gitopsd.daemon.queue.requests import ASKS_NO_REMOTE, ONLY_LIVE, AppItem, Cause
from gitopsd.daemon.status_cache import LastResult, StatusCache
from gitopsd.reconcile.drift import Drift, is_large_and_at_rest
from gitopsd.runtime.clusters.live_cache import UNKNOWN
from gitopsd.runtime.services import Services

_MAY_BE_NOTHING = Cause.DRIFT | Cause.COMMIT | Cause.DEPENDENCY
"""These are often no news to the App: the echo of our own write, or a commit to other files."""


class Predicates:
    def __init__(
        self, services: Services, status_cache: StatusCache, followers: Followers, parents: ParentWaits
    ) -> None:
        self._services, self._status_cache, self._followers = services, status_cache, followers
        self._parents = parents
        self.resource_of: Callable[[App], Json | None] = lambda _: None
        """Gives the live resource of Flux's that an App was made from. `--flux` sets it."""

    def is_affected_by_reconfiguration(self, old: App | None, app: App) -> bool:
        """An App that waits or has failed counts too, since the App in its way may be the one that has changed."""
        if old != app or app.spec.depends_on:
            return True
        if (last := self._status_cache.last_results.get(app.key)) is None:
            return False
        requeue = last.result.requeue
        return requeue.on_any_event or requeue.with_backoff or last.result.blocker is not None

    def needs_reconcile(
        self, app: App, artifact: Artifact, item: AppItem, *, manual: bool
    ) -> tuple[Request, Drift | None] | None:
        """Returns what to reconcile with, or None if the last result still stands."""
        services = self._services
        status_of = partial(self._status_of_dependency, app, artifact)
        apps = services.configuration.every_app
        blocker = dependencies.blocker(app, artifact.revision.id, apps, status_of, self.resource_of)
        blocker = blocker or self._parents.blocker(app, artifact)
        causes, last = item.causes, self._status_cache.last(app, services)
        if item.bound:
            causes |= Cause.ASKED
        if causes in _MAY_BE_NOTHING and last is not None and self._still_stands(last, app, artifact, item.objects):
            if last.result.blocker not in (None, blocker):
                causes |= Cause.ASKED
            elif last.result.requeue.health_has_changed(services, app):
                item.causes = causes = Cause.HEALTH
            else:
                return None
        if Cause.INTERVAL in causes:
            scope = Scope.EVERYTHING
        elif causes in ONLY_LIVE and not (last and last.result.status.progressing):
            scope = Scope.DRIFT
        else:
            scope = Scope.CHANGES
        refresh_after = 0 if causes in ASKS_NO_REMOTE else item.asked_at
        drift = self._drift(last, app, artifact, item) if causes == Cause.DRIFT and not blocker else None
        return Request(scope, manual=manual, refresh_after=refresh_after, blocked_by=blocker), drift

    def _status_of_dependency(self, app: App, artifact: Artifact, key: Key) -> AppStatus | None:
        services = self._services
        if (needed := services.configuration.other_shards.get(key)) is None:
            return self._settled_status(key)
        content = services.renders.content_digest(needed, artifact) if needed.source_key == app.source_key else None
        return shards.status_from_afar(
            needed, services.stored(key).inventory, artifact.revision.id, content, time.time()
        )

    def _settled_status(self, key: Key) -> AppStatus | None:
        """Returns None while a reconcile is due that may change the status. Its end queues the dependents again."""
        app = self._services.configuration.apps[key]
        if not self._is_current(app):
            self._followers.stir(app)  # If its Source's commit has yet to be announced, that must queue it.
            if not self._is_current(app):
                return None
        return self._status_cache.summary(app, self._services, as_flux=app.provenance.is_flux)

    def _is_current(self, app: App) -> bool:
        source_state = self._services.sources.of(self._services.configuration.all_sources[app.source_key])
        if app.spec.suspend or self._services.sources.error_of(app.source_key, unless_held=app.provenance.is_flux):
            return True
        last, artifact = self._status_cache.last(app, self._services), source_state.artifact
        return last is not None and last.app == app and artifact is not None and last.commit == artifact.revision.id

    def _still_stands(self, last: LastResult, app: App, artifact: Artifact, objects: set[ObjectId]) -> bool:
        """Tells whether the last result holds at this commit, with these objects as they are now.

        If it does, the result is moved on to this commit.
        """
        result, commit = last.result, artifact.revision.id
        if last.app != app or result.requeue.on_any_event:
            return False
        key = self._services.renders.key(app, artifact)
        if result.render_key != key or (commit != last.commit and not last.holds_for(key)):
            return False
        if not (result.status.suspended or all(self._is_as_last_seen(app, found) for found in objects)):
            return False
        if commit != last.commit:
            self._status_cache.remember(last.moved_to(commit, time.time()))
        return True

    def _drift(self, last: LastResult | None, app: App, artifact: Artifact, item: AppItem) -> Drift | None:
        """Returns the edited objects of a large App, if repairing only those is enough."""
        if last is None or last.commit != artifact.revision.id or not is_large_and_at_rest(last.result):
            return None
        if not self._still_stands(last, app, artifact, set()):
            return None
        changed = frozenset(found for found in item.objects if not self._is_as_last_seen(app, found))
        return Drift(changed, last.result)

    def _is_as_last_seen(self, app: App, object_id: ObjectId) -> bool:
        services, cluster = self._services, self._services.clusters.known(app.access)
        record = services.inventories.cached(app.key).inventory.records.get(object_id)
        finding = services.app_caches[app.key].findings.get(object_id)
        known: str | None
        if finding is not None:
            version, known = finding.plan.desired.api_version, finding.live_digest
        elif record is not None and not record.hook:
            version, known = record.api_version, "" if record.stale else record.live_digest
        else:
            return True  # It is a hook, or a child to which a controller copied our labels.
        live = cluster.live.get(version, object_id) if cluster else UNKNOWN
        return live is not UNKNOWN and known == live_digest_of(live)
