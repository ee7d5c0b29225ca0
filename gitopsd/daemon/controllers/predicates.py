"""What a ticket calls for, given the App's latest result: no pass, a repair of some objects, or a whole pass."""

import time
from dataclasses import replace
from functools import partial

from gitopsd.core.fleet import shards
from gitopsd.core.inventory.records import live_digest_of
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.release import dependencies
from gitopsd.core.release.request import Request, Scope
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.app import App
from gitopsd.core.status import AppStatus
from gitopsd.daemon.queue.requests import ONLY_LIVE, AppItem, Cause
from gitopsd.daemon.status_cache import Latest, StatusCache
from gitopsd.reconcile.drift import Drift, is_large_and_at_rest
from gitopsd.runtime.clusters.live_cache import UNKNOWN
from gitopsd.runtime.services import Services

_MAY_BE_NOTHING = Cause.DRIFT | Cause.COMMIT | Cause.DEPENDENCY


class Asking:
    def __init__(self, services: Services, status_cache: StatusCache) -> None:
        self._services, self._status_cache = services, status_cache

    def ask_for(
        self, app: App, artifact: Artifact, item: AppItem, held: AppItem | None
    ) -> tuple[Request, Drift | None] | None:
        """None if the latest result still stands. `held` is what earlier passes of a rollout left unanswered."""
        services = self._services
        status_of = partial(self._outcome_of_dependency, app, artifact)
        blocker = dependencies.blocker(app, artifact.revision.id, services.configuration.every_app, status_of)
        causes, latest = item.causes, self._status_cache.latest.get(app.key)
        if causes in _MAY_BE_NOTHING and latest is not None and self._still_stands(latest, app, artifact, item.objects):
            if latest.result.blocker not in (None, blocker):
                causes |= Cause.ASKED
            elif latest.result.requeue.health_has_changed(services, app):
                item.causes = causes = Cause.HEALTH
            else:
                return None
        if Cause.INTERVAL in causes:
            scope = Scope.EVERYTHING
        elif causes in ONLY_LIVE and not (latest and latest.result.status.progressing):
            scope = Scope.DRIFT
        else:
            scope = Scope.CHANGES
        request = Request(
            scope,
            manual=Cause.BY_NAME in causes or (held is not None and Cause.BY_NAME in held.causes),
            refresh_after=0 if causes in ONLY_LIVE | Cause.INPUT else item.asked_at,
            blocked_by=blocker,
        )
        return request, self._drift(latest, app, artifact, item) if causes == Cause.DRIFT and not blocker else None

    def _outcome_of_dependency(self, app: App, artifact: Artifact, key: Key) -> AppStatus | None:
        services = self._services
        if (needed := services.configuration.other_shards.get(key)) is None:
            return self._settled_outcome(key)
        content = services.renders.content_digest(needed, artifact) if needed.source_key == app.source_key else None
        return shards.status_from_afar(
            needed, services.stored(key).inventory, artifact.revision.id, content, time.time()
        )

    def _settled_outcome(self, key: Key) -> AppStatus | None:
        """None while a pass is queued or running that may change it. Its end calls for the dependents' passes."""
        app, latest = self._services.configuration.apps[key], self._status_cache.latest.get(key)
        source_state = self._services.sources.of(self._services.configuration.all_sources[app.source_key])
        if not (app.spec.suspend or source_state.error):
            if latest is None or latest.app != app or source_state.artifact is None:
                return None
            if latest.commit != source_state.artifact.revision.id:
                return None
        return self._status_cache.summary(app, self._services)

    def _still_stands(self, latest: Latest, app: App, artifact: Artifact, objects: set[ObjectId]) -> bool:
        """Whether the latest result holds at this commit, with these objects as they are now."""
        result, commit = latest.result, artifact.revision.id
        if (
            latest.app != app
            or result.requeue.on_any_event
            or result.render_key != self._services.renders.key(app, artifact)
        ):
            return False
        if commit != latest.commit and (
            result.is_overridden or result.blocker or app.chart_source_key == app.source_key
        ):
            return False
        if not (result.status.suspended or all(self._is_as_last_seen(app, found) for found in objects)):
            return False
        if commit != latest.commit:
            moved_on = replace(result, status=replace(result.status, revision=commit))
            self._status_cache.latest[app.key] = Latest(app, moved_on, commit, time.time())
        return True

    def _drift(self, latest: Latest | None, app: App, artifact: Artifact, item: AppItem) -> Drift | None:
        if latest is None or latest.commit != artifact.revision.id or not is_large_and_at_rest(latest.result):
            return None
        if not self._still_stands(latest, app, artifact, set()):
            return None
        changed = frozenset(found for found in item.objects if not self._is_as_last_seen(app, found))
        return Drift(changed, latest.result)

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
            return True  # A hook, or a child to which a controller copied our labels.
        live = cluster.live.get(version, object_id) if cluster else UNKNOWN
        return live is not UNKNOWN and known == live_digest_of(live)
