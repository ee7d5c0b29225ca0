"""One term of leadership: wires timers and watches to the queues, and the queues to the pipeline."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from functools import partial
from typing import Any

import structlog

from gitopsd.core.errors import GitopsdError, StoppedError
from gitopsd.core.fleet import shards
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.release.wait_condition import WaitCondition, WaitResult
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.core.status import AppStatus, RemovedApp
from gitopsd.daemon.config.custom_resources import Resources
from gitopsd.daemon.config.store import Expanding
from gitopsd.daemon.controllers.app import AppController
from gitopsd.daemon.controllers.source import SourceController
from gitopsd.daemon.controllers.status import StatusController
from gitopsd.daemon.operations import Operations, Triggering
from gitopsd.daemon.queue.requests import SourceItem
from gitopsd.daemon.queue.timers import Timers, back_off
from gitopsd.daemon.queue.workqueue import Priority, WorkQueue
from gitopsd.daemon.status_cache import StatusCache
from gitopsd.daemon.waiters import Wait, Waiters
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.report.events import Events
from gitopsd.report.metrics import Metrics
from gitopsd.report.notifying import notices
from gitopsd.report.notifying.notifications import Notifications
from gitopsd.runtime.listeners import Listeners
from gitopsd.runtime.services import Role, Services
from gitopsd.state.lease import Trigger

log = structlog.get_logger()

_NOTHING_CONFIGURED = Configuration({}, {})
# A standby is to take over within three seconds of a SIGTERM.
_GRACE_TO_FINISH = 0.8
_GRACE_TO_RECORD = 0.4
_STUCK_AFTER = 600.0
"""Beyond the work's own timeout."""


class Manager:
    """Takes work at once, and keeps trying to read the stored state while the cluster is down."""

    def __init__(
        self,
        settings: Settings,
        configuration: Configuration,
        home: ClusterClient,
        metrics: Metrics,
        resources: Resources,
    ) -> None:
        self._settings, self._home, self._resources = settings, home, resources
        self._listing, self._had_files, self._files_are_valid = resources.listing, False, True
        self._wanted, self.configuration = (
            configuration,
            shards.split(resources.beside(configuration, self._listing), settings.shard),
        )
        self.services: Services | GitopsdError | None = None
        self.timers, self.status_cache = Timers(), StatusCache()
        self.row_cache: dict[Key, Any] = {}
        self._events = Events(home, settings.state_namespace)
        self._notifications = Notifications(home, metrics.count_notification)
        self._workers = max(settings.concurrency // 2, 1)
        self.passes = AppController(
            self._workers, self.timers, self.status_cache, metrics, self._events, self._notifications
        )
        self._expanding, self._composing = Expanding(), threading.RLock()
        self._source_controller = SourceController(
            self.timers, self.passes, metrics, self._notifications, self._take_configuration
        )
        self._triggering = Triggering(lambda: self.configuration, self._source_controller, self.passes)
        self.operations = Operations(lambda: self.configuration, self._opened, self.status_cache, self.passes)
        self._arrivals = Waiters(self.status_cache, self.timers, self.fetch)
        self._statuses = StatusController(resources, home, self.status_cache, self._events)
        self._chores: WorkQueue[Callable[[], None], SourceItem] = WorkQueue("chore", 1, lambda chore, _: chore())
        self._awaited: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._failures_to_open = 0
        self.timers.start()
        self._chores.start()
        self._do(self._open)

    def reconfigure(self, configuration: Configuration | None) -> None:
        """None: the files are invalid, and the last valid ones stay in force."""
        self._wanted, self._files_are_valid = configuration or self._wanted, configuration is not None
        self._do(self._take_configuration if configuration else self.passes.removals.stop_the_clocks)

    def recompose(self) -> None:
        """Something other than the files has changed."""
        self._do(self._take_configuration)

    def end(self) -> None:
        """A pass gets a moment to finish. Abandoning one is safe too, as it records before it acts."""
        self.timers.stop()
        for queue in (self._chores, self._arrivals.queue, self._source_controller.queue, self.passes.queue):
            queue.close()
        if self.passes.queue.wait_until_idle(_GRACE_TO_FINISH):
            self._events.flush(_GRACE_TO_RECORD)
        self._home.ctx.cancelled.set()
        self.passes.queue.wait_until_idle(_GRACE_TO_RECORD)
        self._events.close()
        self._notifications.close(_GRACE_TO_RECORD)
        for future in list(self._awaited):
            with contextlib.suppress(InvalidStateError):
                future.set_exception(StoppedError("this daemon stopped leading before the pass; try again"))
        if isinstance(self.services, Services):
            self.services.close()

    def stuck_work(self) -> str | None:
        apps, sources = self.configuration.apps, self.configuration.all_sources
        longest_fetch = max((source.spec.timeout for source in sources.values()), default=0)
        for key, seconds in self.passes.queue.running().items():
            if seconds > (apps[key].spec.timeout if key in apps else 0) + longest_fetch + _STUCK_AFTER:
                return f"the pass of {key} is stuck"
        limit = 2 * longest_fetch + _STUCK_AFTER
        if any(took > limit for took in self._chores.running().values()):
            return "the loading of the state or the configuration is stuck"
        stuck = [key for key, took in self._source_controller.queue.running().items() if took > limit]
        return f"the fetch of {stuck[0]} is stuck" if stuck else self.timers.problem()

    def status(self, app: App) -> AppStatus:
        return self.status_cache.status(app, self.services)

    def removed_apps(self) -> list[RemovedApp]:
        return self.passes.removals.listing(self.services) if isinstance(self.services, Services) else []

    def trigger(self, trigger: Trigger) -> "Future[None]":
        countdown, items = self._triggering.tickets_for(trigger)
        self._awaited.add(countdown.future)
        self._source_controller.queue.put_all(items.items())
        return countdown.future

    def arrival(
        self, apps: Sequence[Key], passes: "Future[None]", goal: WaitCondition, *, manual: bool
    ) -> "Future[list[WaitResult]]":
        wait = Wait(apps, goal, passes, partial(self.trigger, Trigger(str(apps[0]))) if manual else None, manual)
        self._awaited.add(wait.future)
        self._arrivals.add(wait)
        return wait.future

    def fetch(self, source: Key) -> None:
        self._source_controller.queue.put(source, SourceItem(Priority.NAMED))

    def _opened(self) -> Services:
        if not isinstance(self.services, Services):
            raise StoppedError(
                f"the daemon is not ready: {self.services.message if self.services else 'it is starting'}"
            )
        return self.services

    def _do(self, chore: Callable[[], None]) -> None:
        self._chores.put(chore, SourceItem())

    def _open(self) -> None:
        passes = self.passes
        listeners = Listeners(
            passes.object_changed,
            passes.autoscaler_changed,
            self._source_controller.fetched,
            passes.reference_changed,
            passes.health_changed,
            passes.inventory_changed,
        )
        role = Role(self._settings.concurrency - self._workers, is_daemon=True, listeners=listeners)
        try:
            self._resources.require_listed()
            self._take_configuration()
            services = Services(self._settings, self.configuration, self._home, role)
        except Exception as raised:
            # Whatever it was, try again: nothing else would, and the daemon would stay alive and idle.
            bug = GitopsdError("an unexpected error; see the log", reason=Reason.INTERNAL_ERROR)
            error = raised if isinstance(raised, GitopsdError) else bug
            if str(error) != str(self.services):
                log.error("cannot start yet", reason=error.reason, message=error.message, exc_info=error is bug)
            self.services, self._failures_to_open = error, self._failures_to_open + 1
            self.timers.within("open", back_off(self._failures_to_open, 5), lambda: self._do(self._open))
            return
        self.services = services
        if self._settings.crds:
            self._source_controller.observers.append(self._statuses.fetched)
            self._statuses.start(services)
        self._notifications.reconfigure(self.configuration)
        self.timers.every("alerts", notices.REPEAT_ALERTS_EVERY, self._notifications.repeat_alerts)
        self._source_controller.reconfigure(_NOTHING_CONFIGURED, self.configuration)
        self._source_controller.start(services)
        passes.reconfigure(_NOTHING_CONFIGURED, self.configuration)
        passes.start(services)
        self._arrivals.start(services)
        self.timers.every("tidy", 60, lambda: self._do(self._tidy))

    def _take_configuration(self) -> None:
        """Also on the threads that fetch, so that a commit's Apps exist before any pass is told of it."""
        with self._composing:
            self._put_in_force()

    def _put_in_force(self) -> None:
        before, after = self.configuration, self._composed()
        if after == before:
            if after.expansions != before.expansions:
                before = self.configuration = after
                if isinstance(self.services, Services):
                    self.services.configuration = after
            after = before
        if after is not before and isinstance(self.services, Services):
            self._notifications.reconfigure(after)
            self.services.reconfigure(after)
            self._source_controller.reconfigure(before, after)
            self.passes.reconfigure(before, after)
        self.configuration = after
        self._statuses.reconfigure(after, self._listing)
        has_files = bool(self._files.apps or self._files.sources or self._files.app_sets)
        are_sound = self._files_are_valid and (has_files or not self._had_files)
        self._had_files |= has_files
        self.passes.removals.reconfigure(before, after, self._listing.deleted, files_are_sound=are_sound)

    def _composed(self) -> Configuration:
        self._files, self._listing = self._wanted, self._resources.listing
        configuration = self._resources.beside(self._files, self._listing)
        configuration = self._expanding.expand(configuration, self.services)
        return shards.split(configuration, self._settings.shard)

    def _tidy(self) -> None:
        # A pass subscribes to a kind before it records any object of it.
        if not self.passes.queue.running():
            self._opened().close_unused_watches()
