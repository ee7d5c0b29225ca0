"""What the views of the web page may read of the daemon. It implements `web.backend.FleetState`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gitopsd.core.errors import GitopsdError, StoppedError
from gitopsd.core.fleet.conditions import unusable_apps
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.spec.app import App
from gitopsd.core.status import Action, AppStatus, LastReconcile
from gitopsd.daemon.status_cache import StatusCache, with_unseen_objects
from gitopsd.reconcile.inspect import Inspection, Inspector
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceState


@dataclass(frozen=True)
class DaemonState:
    """One is made for each reply, so that the whole reply goes by one configuration."""

    configuration: Configuration
    services: Services | GitopsdError | None
    configuration_problems: Sequence[str | GitopsdError | None]
    status_cache: StatusCache = field(default_factory=StatusCache)
    row_cache: dict[Key, Any] = field(default_factory=dict)

    @cached_property
    def unusable(self) -> Mapping[Key, AppStatus]:
        statuses = unusable_apps(self.configuration)
        return {key: with_unseen_objects(status, self.inventory(key)) for key, status in statuses.items()}

    def problems(self) -> list[str]:
        found = [str(problem) for problem in self.configuration_problems if problem]
        if isinstance(self.services, GitopsdError):
            found.append(str(self.services))
        return found

    def inventory(self, app: Key) -> Inventory:
        if isinstance(self.services, Services):
            return self.services.inventories.cached(app).inventory
        return Inventory(app)

    def source_state(self, app: App) -> SourceState | None:
        return self.services.sources.known(app.source_key) if isinstance(self.services, Services) else None

    def status(self, app: App) -> AppStatus:
        return self.status_cache.status(app, self.services)

    def summary(self, app: App) -> AppStatus:
        return with_unseen_objects(self.status_cache.summary(app, self.services), self.inventory(app.key))

    def summary_inputs(self, app: App) -> tuple[object, ...]:
        stored, source_state = self.inventory(app.key), self.source_state(app)
        source = (source_state.artifact, source_state.error) if source_state else (None, None)
        is_suspended = stored.suspension is not None and stored.suspension.holds_at(time.time())
        return app, self.services, self.status_cache.latest.get(app.key), stored, is_suspended, *source

    def last_reconcile(self, app: Key) -> LastReconcile | None:
        if (latest := self.status_cache.latest.get(app)) is None:
            return None
        return LastReconcile(latest.at, latest.commit, latest.result.render_key.partition(".")[0])

    def last_writes(self, app: Key) -> Mapping[ObjectId, tuple[Action, float]]:
        return self.status_cache.writes.get(app, {})

    def inspect(self, app: App, object_id: ObjectId) -> Inspection:
        services = self.services
        if not isinstance(services, Services):
            raise StoppedError(f"the daemon is not ready: {services.message if services else 'it is starting'}")
        return Inspector(services, app, object_id).inspect()
