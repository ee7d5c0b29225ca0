"""What an operator asks of the leader about one App. Each operation runs on the caller's thread."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

import structlog

from gitopsd.core.errors import ConflictError
from gitopsd.core.inventory.history import Pin, Revision, with_renewals
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.principal import Principal
from gitopsd.core.release.request import PlanSubject, Request
from gitopsd.core.spec.app import App
from gitopsd.core.status import AppStatus, PlanChangedError
from gitopsd.core.text import listed
from gitopsd.daemon.config.store import ConfigStore
from gitopsd.daemon.queue.queues import Queues
from gitopsd.daemon.queue.requests import AppItem, BoundSync, Cause, Countdown, SourceItem
from gitopsd.daemon.queue.workqueue import Priority
from gitopsd.daemon.status_cache import StatusCache
from gitopsd.reconcile import overrides, removal, rotation
from gitopsd.reconcile.reconciler import reconcile
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceRevision

log = structlog.get_logger()


class Operations:
    def __init__(self, services: Services, queues: Queues, status_cache: StatusCache, store: ConfigStore) -> None:
        self._services, self._status_cache, self._store = services, status_cache, store
        self._queues, self._queue = queues, queues.apps

    def plan(self, principal: Principal, key: Key, subject: PlanSubject) -> AppStatus:
        if self._is_being_removed(key) and subject == PlanSubject():
            return removal.plan_of_removed(self._services, key)
        app = self._services.configuration.app_named(str(key))
        if subject.rollback is not None:
            to = None if subject.rollback == "previous" else subject.rollback
            return self._plan_rollback(app, overrides.pin_for_rollback(self._services, app, to))
        request = Request(names_revision=subject.resume or subject.revision is not None, as_if_resumed=True)
        return self._dry_run(app, self._head(app, subject.revision), request)

    def sync(self, principal: Principal, key: Key, plan_id: str) -> "Future[None]":
        """The reconcile checks the plan once more, since things can change while it waits in the queue."""
        app = self._services.configuration.app(key)
        _require(self._dry_run(app, self._head(app), Request()), plan_id)
        log.info("sync of a plan", app=str(key), plan=plan_id, actor=principal.name)
        countdown = Countdown(1)
        item = AppItem(Cause.ASKED, bound=[BoundSync(plan_id, countdown)])
        self._queues.sources.put(app.source_key, SourceItem(Priority.NAMED, then={key: item}))
        return countdown.future

    def approve(self, principal: Principal, key: Key, digest: str | None, plan_id: str | None) -> list[ObjectId]:
        services = self._services
        if self._is_being_removed(key):
            self._store.read_afresh(services.sources, key)
        if (app := self._app_unless_removed(key)) is None:
            approved = self._approve_removal(key, digest, plan_id)
        else:
            plan = self._confirm(app, Request(as_if_resumed=True), plan_id, decides_holds=True)
            try:
                approved = overrides.approve(services, plan, digest, was_shown=plan_id is not None)
            except ConflictError:
                self._queue.add(key, Cause.ASKED)  # That brings the holds up to date, for the caller's next look.
                raise
        log.info("deletions approved", app=str(key), count=len(approved), actor=principal.name)
        self._queue.add(key, Cause.ASKED)
        return approved

    def decline(self, principal: Principal, key: Key, names: Sequence[str], plan_id: str | None) -> list[ObjectId]:
        app, shown = self._app_unless_removed(key), None
        if app is not None and plan_id is not None:
            shown = self._confirm(app, Request(as_if_resumed=True), plan_id, decides_holds=True).held()
        elif plan_id is not None:
            _require(removal.plan_of_removed(self._services, key), plan_id)
        declined = overrides.decline(self._services, key, names, shown)
        log.info("holds declined", app=str(key), objects=listed(declined), actor=principal.name)
        self._queue.add(key, Cause.ASKED)
        return declined

    def rotate(self, principal: Principal, app: Key, name: str) -> ObjectId:
        object_id = rotation.request(self._services, self._services.configuration.app(app), name)
        log.info("rotation requested", app=str(app), object=str(object_id), actor=principal.name)
        self._queue.add(app, Cause.ASKED)
        return object_id

    def history(self, app: Key) -> tuple[Sequence[Revision], Pin | None]:
        inventory = self._services.inventories.cached(self._services.configuration.app(app).key).usable()
        return with_renewals(inventory.history), inventory.pin

    def suspend(self, principal: Principal, key: Key, reason: str, seconds: float | None) -> AppStatus:
        app = self._services.configuration.app(key)
        overrides.suspend(self._services, app.key, reason, seconds)
        log.info("suspended", app=str(key), message=reason, seconds=seconds, actor=principal.name)
        self._queue.add(key, Cause.ASKED)
        return self._status_cache.status(app, self._services)

    def resume(self, principal: Principal, key: Key, plan_id: str | None) -> AppStatus:
        app = self._services.configuration.app(key)
        if plan_id is not None:
            self._confirm(app, Request(names_revision=True), plan_id)
        overrides.resume(self._services, app)
        log.info("resumed", app=str(key), actor=principal.name)
        self._queue.add(key, Cause.ASKED)
        return self._status_cache.status(app, self._services)

    def roll_back(self, principal: Principal, key: Key, to: int | None, plan_id: str | None) -> Revision:
        app = self._services.configuration.app(key)
        pin = overrides.pin_for_rollback(self._services, app, to)
        if plan_id is not None:
            _require(self._plan_rollback(app, pin), plan_id)
        overrides.roll_back(self._services, key, pin)
        log.warning(
            "pinned by a rollback; Git is not followed",
            app=str(key),
            to=pin.to.id,
            revision=pin.to.commit,
            actor=principal.name,
        )
        self._queue.add(key, Cause.ASKED)
        return pin.to

    def _app_unless_removed(self, key: Key) -> App | None:
        """A removed App has only its inventory."""
        configuration = self._services.configuration
        configuration.refuse_if_elsewhere(key)
        if key not in configuration.apps and key in self._services.inventories.apps():
            return None
        return configuration.app(key)

    def _is_being_removed(self, key: Key) -> bool:
        services = self._services
        return key not in services.configuration.every_app and bool(services.inventories.cached(key).inventory.removal)

    def _approve_removal(self, key: Key, digest: str | None, plan_id: str | None) -> list[ObjectId]:
        services = self._services
        if not self._is_being_removed(key):
            return overrides.approve_removal(services, key, digest)
        removal.refuse_unless_gone(services, key)
        plan = removal.plan_of_removed(services, key)
        if plan_id is not None:
            _require(plan, plan_id)
        held = plan.held()
        return [object_id for object_id in overrides.approve_removal(services, key, digest) if object_id in held]

    def _confirm(self, app: App, request: Request, plan_id: str | None, *, decides_holds: bool = False) -> AppStatus:
        """Plans the newest commit. If the action goes ahead, the Source is moved there, so that it acts on no other."""
        head = self._head(app)
        plan = self._dry_run(app, head, request)
        if plan_id is not None:
            _require(plan, plan_id)
        if decides_holds:
            overrides.require_decidable(self._services, app, head, plan, was_shown=plan_id is not None)
        artifact = self._services.sources.of(head.source).artifact
        is_behind = artifact is None or artifact.revision.id != head.id
        if is_behind and (error := self._services.sources.fetch(head.source).error):
            raise error.copy()
        return plan

    def _plan_rollback(self, app: App, pin: Pin) -> AppStatus:
        """It needs no newer commit than the Source has, so it works while Git is down."""
        source = self._services.configuration.all_sources[app.source_key]
        artifact = self._services.sources.of(source).artifact
        head = self._head(app) if artifact is None else SourceRevision(source, artifact)
        return self._dry_run(app, head, Request(as_if_pinned=pin))

    def _head(self, app: App, revision: str | None = None) -> SourceRevision:
        """Asks the driver directly, so that the Source stays where it is: a plan must set off no write."""
        sources, source = self._services.sources, self._services.configuration.all_sources[app.source_key]
        if revision is not None:
            return SourceRevision(source, sources.of(source).driver.fetch_revision(revision))
        if source.spec.suspend:
            return SourceRevision(source, sources.current(source))
        return SourceRevision(source, sources.of(source).driver.fetch())

    def _dry_run(self, app: App, head: SourceRevision, request: Request) -> AppStatus:
        request = replace(request, dry_run=True, manual=True, refresh_after=time.monotonic())
        return reconcile(self._services, app, head, request).status


def _require(plan: AppStatus, plan_id: str) -> None:
    if plan.plan_id != plan_id:
        raise PlanChangedError(plan)
