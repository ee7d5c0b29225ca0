"""What an operator asks of the leader about one App. Each operation runs on the caller's thread."""

import time
from collections.abc import Sequence

import structlog

from gitopsd.core.inventory.history import Pin, Revision
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.principal import Principal
from gitopsd.core.release.request import Request
from gitopsd.core.status import AppStatus
from gitopsd.daemon.queue.per_cluster import PerClusterQueue
from gitopsd.daemon.queue.requests import Cause
from gitopsd.daemon.status_cache import StatusCache
from gitopsd.reconcile import overrides
from gitopsd.reconcile.claims import SourceRevision
from gitopsd.reconcile.reconciler import reconcile
from gitopsd.runtime.services import Services

log = structlog.get_logger()


class Operations:
    def __init__(self, services: Services, queue: PerClusterQueue, status_cache: StatusCache) -> None:
        self._services, self._queue, self._status_cache = services, queue, status_cache

    def plan(self, principal: Principal, app: Key, revision: str | None) -> AppStatus:
        configuration, services = self._services.configuration, self._services
        planned = configuration.app_named(str(app))
        source = configuration.all_sources[planned.source_key]
        # The driver is asked directly, so that the Source stays where it is: a plan must set off no write.
        source_state = services.sources.of(source)
        if revision is not None:
            artifact = source_state.driver.fetch_revision(revision)
        else:
            artifact = services.sources.current(source) if source.spec.suspend else source_state.driver.fetch()
        request = Request(
            dry_run=True,
            manual=True,
            refresh_after=time.monotonic(),
            names_revision=revision is not None,
            as_if_resumed=True,
        )
        return reconcile(services, planned, SourceRevision(source, artifact), request).status

    def approve(self, principal: Principal, app: Key, digest: str | None) -> list[ObjectId]:
        services = self._services
        services.configuration.refuse_if_elsewhere(app)
        if app not in services.inventories.apps():  # A removed App has only its inventory.
            services.configuration.app(app)
        approved = overrides.approve(services, app, digest)
        log.info("deletions approved", app=str(app), count=len(approved), actor=principal.name)
        self._queue.add(app, Cause.ASKED)
        return approved

    def history(self, app: Key) -> tuple[Sequence[Revision], Pin | None]:
        inventory = self._services.inventories.cached(self._services.configuration.app(app).key).usable()
        return inventory.history, inventory.pin

    def suspend(self, principal: Principal, key: Key, reason: str, seconds: float | None) -> AppStatus:
        app = self._services.configuration.app(key)
        overrides.suspend(self._services, app.key, reason, seconds)
        log.info("suspended", app=str(key), message=reason, seconds=seconds, actor=principal.name)
        self._queue.add(key, Cause.ASKED)
        return self._status_cache.status(app, self._services)

    def resume(self, principal: Principal, key: Key) -> AppStatus:
        app = self._services.configuration.app(key)
        overrides.resume(self._services, app)
        log.info("resumed", app=str(key), actor=principal.name)
        self._queue.add(key, Cause.ASKED)
        return self._status_cache.status(app, self._services)

    def roll_back(self, principal: Principal, key: Key, to: int | None) -> Revision:
        target = overrides.roll_back(self._services, self._services.configuration.app(key), to)
        log.warning(
            "pinned by a rollback; Git is not followed",
            app=str(key),
            to=target.id,
            revision=target.commit,
            actor=principal.name,
        )
        self._queue.add(key, Cause.ASKED)
        return target
