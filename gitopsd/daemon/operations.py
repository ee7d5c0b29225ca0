"""What an operator asks of the leader about one App. These run on the caller's thread."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import structlog

from gitopsd.core.errors import NotFoundError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.inventory.history import Pin, Revision
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.principal import Principal
from gitopsd.core.release.request import Request
from gitopsd.core.spec.app import App
from gitopsd.core.status import AppStatus
from gitopsd.daemon.controllers.app import AppController
from gitopsd.daemon.controllers.source import SourceController
from gitopsd.daemon.queue.requests import AppItem, Cause, Countdown, SourceItem
from gitopsd.daemon.queue.workqueue import Priority
from gitopsd.daemon.status_cache import StatusCache
from gitopsd.reconcile import overrides
from gitopsd.reconcile.claims import SourceRevision
from gitopsd.reconcile.reconciler import reconcile
from gitopsd.runtime.services import Services
from gitopsd.state.lease import Trigger


def concerned(configuration: Configuration, trigger: Trigger) -> tuple[set[Key], list[App]]:
    """The Sources to fetch and the Apps to reconcile. Raises NotFoundError."""
    if trigger.app is not None:
        app = configuration.app_named(trigger.app)
        return {app.source_key}, [app]
    named = trigger.source
    sources = set(configuration.polled) if named is None else {configuration.source_named(named).key}
    return sources, [app for app in configuration.apps.values() if app.source_key in sources]


class Triggering:
    def __init__(
        self, configuration: Callable[[], Configuration], fetching: SourceController, passes: AppController
    ) -> None:
        self._configuration, self._source_controller, self._app_controller = configuration, fetching, passes

    def tickets_for(self, trigger: Trigger) -> tuple[Countdown, dict[Key, SourceItem]]:
        """The countdown ends once each App has had its pass."""
        sources, apps = concerned(self._configuration(), trigger)
        countdown, cause = Countdown(len(apps) + 1), Cause.ASKED if trigger.app is None else Cause.BY_NAME
        items = {key: SourceItem(Priority.NAMED) for key in sources}
        for app in apps:
            items[app.source_key].then[app.key] = AppItem(cause, waiters=[countdown])
        if trigger.app is None and self._configuration().app_sets:
            countdown.expect(len(items))
            asked = {app.key for app in apps}
            for key, item in items.items():
                item.afterwards.append(partial(self._include_new_apps, key, trigger, asked, countdown))
        countdown.count()
        return countdown, items

    def _include_new_apps(self, fetched: Key, trigger: Trigger, asked: set[Key], countdown: Countdown) -> None:
        """A trigger also covers the Apps that its fetches made an AppSet generate."""
        try:
            new = [app for app in concerned(self._configuration(), trigger)[1] if app.key not in asked]
        except NotFoundError:
            new = []
        countdown.expect(len(new))
        asked.update(app.key for app in new)
        items = [(app, AppItem(Cause.ASKED, waiters=[countdown])) for app in new]
        self._app_controller.queue.put_all((app.key, item) for app, item in items if app.source_key == fetched)
        self._source_controller.queue.put_all(
            (app.source_key, SourceItem(Priority.NAMED, then={app.key: item}))
            for app, item in items
            if app.source_key != fetched
        )
        countdown.count()


log = structlog.get_logger()


class Operations:
    def __init__(
        self,
        configuration: Callable[[], Configuration],
        opened: Callable[[], Services],
        status_cache: StatusCache,
        passes: AppController,
    ) -> None:
        """`opened` raises StoppedError until the stored state has been read."""
        self._configuration, self._opened, self._status_cache, self._app_controller = (
            configuration,
            opened,
            status_cache,
            passes,
        )

    def plan(self, principal: Principal, app: Key, revision: str | None) -> AppStatus:
        configuration, services = self._configuration(), self._opened()
        planned = configuration.app_named(str(app))
        source = configuration.all_sources[planned.source_key]
        # Straight from the repository: what the daemon follows stays where it is, since a plan must set off no write.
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
        services = self._opened()
        self._configuration().refuse_if_elsewhere(app)
        if app not in self._configuration().apps and app not in services.inventories.apps():
            raise NotFoundError(f"no App named {str(app)!r} is configured")
        approved = overrides.approve(services, app, digest)
        log.info("deletions approved", app=str(app), count=len(approved), actor=principal.name)
        self._app_controller.ask(app, Cause.ASKED)
        return approved

    def history(self, app: Key) -> tuple[Sequence[Revision], Pin | None]:
        inventory = self._opened().inventories.cached(self._configuration().app(app).key).usable()
        return inventory.history, inventory.pin

    def suspend(self, principal: Principal, key: Key, reason: str, seconds: float | None) -> AppStatus:
        app = self._configuration().app(key)
        overrides.suspend(self._opened(), app.key, reason, seconds)
        log.info("suspended", app=str(key), message=reason, seconds=seconds, actor=principal.name)
        self._app_controller.ask(key, Cause.ASKED)
        return self._status_cache.status(app, self._opened())

    def resume(self, principal: Principal, key: Key) -> AppStatus:
        app = self._configuration().app(key)
        overrides.resume(self._opened(), app)
        log.info("resumed", app=str(key), actor=principal.name)
        self._app_controller.ask(key, Cause.ASKED)
        return self._status_cache.status(app, self._opened())

    def roll_back(self, principal: Principal, key: Key, to: int | None) -> Revision:
        target = overrides.roll_back(self._opened(), self._configuration().app(key), to)
        log.warning(
            "pinned by a rollback; Git is not followed",
            app=str(key),
            to=target.id,
            revision=target.commit,
            actor=principal.name,
        )
        self._app_controller.ask(key, Cause.ASKED)
        return target
