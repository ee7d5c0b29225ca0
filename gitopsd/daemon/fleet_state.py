"""What the views of the web page may read of the daemon. It implements `web.backend.FleetState`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.conditions import unusable_apps
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.digest import content_of
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.spec.app import App
from gitopsd.core.status import Action, AppStatus, LastReconcile
from gitopsd.daemon.manager import not_ready
from gitopsd.daemon.status_cache import LastResult, StatusCache, with_unseen_objects
from gitopsd.reconcile.inspect import Inspection, Inspector
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceState


@dataclass(frozen=True)
class DaemonState:
    """One is made for each reply, so that the whole reply goes by one configuration."""

    configuration: Configuration
    configuration_problems: Sequence[str | GitopsdError | None]
    problem: GitopsdError | None
    """Says why the daemon cannot work."""
    services: Services | None = None
    """It is None while the daemon is starting, or has a `problem`."""
    status_cache: StatusCache = field(default_factory=StatusCache)
    row_cache: dict[Key, Any] = field(default_factory=dict)

    @cached_property
    def unusable(self) -> Mapping[Key, AppStatus]:
        statuses = unusable_apps(self.configuration)
        return {key: with_unseen_objects(status, self.inventory(key)) for key, status in statuses.items()}

    def problems(self) -> list[str]:
        return [str(problem) for problem in (*self.configuration_problems, self.problem) if problem]

    def inventory(self, app: Key) -> Inventory:
        if self.services:
            return self.services.inventories.cached(app).inventory
        return Inventory(app)

    def source_state(self, app: App) -> SourceState | None:
        return self.services.sources.known(app.source_key) if self.services else None

    def status(self, app: App) -> AppStatus:
        if self.services is None:
            return self.status_cache.status_without_services(app, self.problem)
        return self.status_cache.status(app, self.services)

    def summary(self, app: App) -> AppStatus:
        if self.services is None:
            return self.status(app)
        return with_unseen_objects(self.status_cache.summary(app, self.services), self.inventory(app.key))

    def summary_inputs(self, app: App) -> tuple[object, ...]:
        stored, source_state = self.inventory(app.key), self.source_state(app)
        source = (source_state.artifact, source_state.error) if source_state else (None, None)
        is_suspended = stored.suspension is not None and stored.suspension.holds_at(time.time())
        return (
            app,
            self.services or self.problem,
            self._last(app.key),
            stored,
            is_suspended,
            *source,
        )

    def last_reconcile(self, app: Key) -> LastReconcile | None:
        if (last := self._last(app)) is None:
            return None
        return LastReconcile(last.at, last.commit, content_of(last.result.render_key))

    def last_writes(self, app: Key) -> Mapping[ObjectId, tuple[Action, float]]:
        return self.status_cache.writes.get(app, {})

    def inspect(self, app: App, object_id: ObjectId) -> Inspection:
        if self.services is None:
            raise not_ready(self.problem)
        return Inspector(self.services, app, object_id).inspect()

    def _last(self, key: Key) -> LastResult | None:
        if self.services is None or (app := self.configuration.apps.get(key)) is None:
            return self.status_cache.last_results.get(key)
        return self.status_cache.last(app, self.services)
