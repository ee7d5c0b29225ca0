"""Everything that a daemon has only while it leads, after controller-runtime's Manager."""

import contextlib
import threading
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from functools import partial
from typing import Any

import structlog

from gitopsd.core.errors import ClusterError, GitopsdError, SourceError, StoppedError
from gitopsd.core.fleet.configuration import EMPTY
from gitopsd.core.objects.identity import Key
from gitopsd.core.principal import Principal
from gitopsd.core.reason import Reason
from gitopsd.core.release.wait_condition import WaitCondition, WaitResult
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.core.spec.source import Source
from gitopsd.core.status import AppStatus
from gitopsd.daemon import triggers
from gitopsd.daemon.config.provider import Provider
from gitopsd.daemon.config.store import ConfigChange, ConfigStore
from gitopsd.daemon.controllers.app import AppController
from gitopsd.daemon.controllers.finalizer import Absences
from gitopsd.daemon.controllers.followers import Followers
from gitopsd.daemon.controllers.reporting import Reporter, notifications_for
from gitopsd.daemon.controllers.source import SourceController
from gitopsd.daemon.controllers.state import StateController
from gitopsd.daemon.controllers.status import SinkController, StatusController
from gitopsd.daemon.flux.controller import FluxController
from gitopsd.daemon.flux.events.teller import FluxEvents
from gitopsd.daemon.flux.provider import FluxProvider
from gitopsd.daemon.operations import Operations
from gitopsd.daemon.queue.queues import Queues
from gitopsd.daemon.queue.timers import back_off
from gitopsd.daemon.queue.workqueue import PlainItem, WorkQueue
from gitopsd.daemon.status_cache import StatusCache
from gitopsd.daemon.waiters import Wait, Waiters
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.report.events import Events
from gitopsd.report.metrics import Metrics
from gitopsd.report.notifying import notices
from gitopsd.runtime.fetches import Fetch
from gitopsd.runtime.services import STATE_TIMEOUT, Role, Services
from gitopsd.state.lease import Trigger

log = structlog.get_logger()

# A standby is to take over within three seconds of a SIGTERM.
_GRACE_TO_FINISH = 0.8
_GRACE_TO_RECORD = 0.4
_STUCK_AFTER = 600.0
"""Work counts as stuck when it has run this much longer than its own timeout."""


def not_ready(problem: GitopsdError | None) -> StoppedError:
    return StoppedError(f"the daemon is not ready: {problem.message if problem else 'it is starting'}")


class Controllers:
    """The part of a Manager that needs the stored state."""

    def __init__(self, manager: "Manager", services: Services, metrics: Metrics) -> None:
        queues, status_cache, events = manager.queues, manager.status_cache, manager.events
        self.services, self._notifications = services, manager.notifications
        reporter = Reporter(services, metrics, events, manager.notifications)
        followers = Followers(services, status_cache)
        self.sources = SourceController(services, queues, reporter, followers, manager.store.refresh)
        self.apps = AppController(services, queues, status_cache, manager.absences, reporter, followers)
        self._statuses: dict[Provider, StatusController] = {
            provider: SinkController(services, provider.status_sink, status_cache, events)
            for provider in manager.store.documents
            if provider.status_sink is not None
        }
        for provider in manager.store.documents:
            if isinstance(provider, FluxProvider):
                reporter.other_tool = told = FluxEvents(provider, events, manager.notifications)
                flux = FluxController(services, provider, status_cache, queues, self.apps.finalizer, told)
                self._statuses[provider] = flux
                self.apps.admitting.connect(flux.admit)
                self.apps.finalizer.admitting.connect(flux.admit_removal)
                self.apps.predicates.resource_of = provider.resources.body_of
        self.state = StateController(services, queues, events)
        self._waiters = Waiters(services, queues, manager.waits, status_cache)
        self.operations = Operations(services, queues, status_cache, manager.store)

    def start(self) -> None:
        for controller in self._statuses.values():
            controller.start()
        self.state.start()
        self.sources.start()
        self.apps.start()
        self._waiters.start()

    def reconfigure(self, change: ConfigChange) -> None:
        before, after, documents = change
        if after is not before:
            self._notifications.reconfigure(after)
            self.services.drop_unconfigured(before)
            self.sources.reconfigure(before, after)
            self.apps.reconfigure(before, after)
        for provider, controller in self._statuses.items():
            controller.reconfigure(after, documents[provider].resources)


class Manager:
    """Takes work on its queues at once. It starts the controllers when it has read the configuration and the state.

    While the cluster is down it keeps trying to, and `problem` says why it cannot.
    """

    def __init__(self, settings: Settings, store: ConfigStore, home: ClusterClient, metrics: Metrics) -> None:
        self._settings, self.store, self._home, self._metrics = settings, store, home, metrics
        self.queues = Queues(settings.app_workers)
        self.waits: WorkQueue[Wait, PlainItem] = WorkQueue("wait", 1)
        self.absences = Absences(self.queues)
        self.status_cache = StatusCache()
        self.row_cache: dict[Key, Any] = {}
        self.events = Events(home, settings.state_namespace)
        self.notifications = notifications_for(home, metrics, self.events)
        self.controllers: Controllers | None = None
        self.problem: GitopsdError | None = None
        self._awaited: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._bound: weakref.WeakSet[Future[None]] = weakref.WeakSet()
        """The syncs that name a plan. Waiting for one never repeats it, as that would apply a later commit."""
        self._opening_since: float | None = None
        self._has_ended = False
        self._lock = threading.Lock()
        """Keeps the controllers from starting during or after `end`."""
        self.queues.timers.start()
        threading.Thread(target=self._start_controllers, name="start", daemon=True).start()

    @property
    def operations(self) -> Operations:
        if self.controllers is None:
            raise not_ready(self.problem)
        return self.controllers.operations

    def end(self) -> None:
        """Gives the reconciles a moment to finish. Abandoning one is safe too, as it records before it acts."""
        with self._lock:
            self._has_ended = True
        self.queues.close()
        self.waits.close()
        if self.queues.apps.wait_until_idle(_GRACE_TO_FINISH):
            self.events.flush(_GRACE_TO_RECORD)
        self._home.ctx.cancelled.set()
        self.queues.apps.wait_until_idle(_GRACE_TO_RECORD)
        self.events.close()
        self.notifications.close(_GRACE_TO_RECORD)
        for future in list(self._awaited):
            with contextlib.suppress(InvalidStateError):
                future.set_exception(StoppedError("this daemon stopped leading before the pass; try again"))
        if self.controllers is not None:
            self.controllers.state.close()
            self.controllers.services.close()

    def stuck_work(self) -> str | None:
        apps, sources = self.store.configuration.apps, self.store.configuration.all_sources
        longest_fetch = max((source.spec.timeout for source in sources.values()), default=0)
        for key, seconds in self.queues.apps.running().items():
            if seconds > (apps[key].spec.timeout if key in apps else 0) + longest_fetch + _STUCK_AFTER:
                return f"the pass of {key} is stuck"
        limit = 2 * longest_fetch + _STUCK_AFTER
        if any(since and time.monotonic() - since > limit for since in (self._opening_since, self.store.busy_since)):
            return "the loading of the state or the configuration is stuck"
        for fetch, seconds in self.queues.sources.running().items():
            if seconds > limit + (2 * fetch.remote.timeout if isinstance(fetch, Fetch) else 0):
                return f"the fetch of {fetch} is stuck"
        return self.queues.timers.problem()

    def status(self, app: App, *, show_waits: bool = True) -> AppStatus:
        if self.controllers is None:
            return self.status_cache.status_without_services(app, self.problem)
        return self.status_cache.status(app, self.controllers.services, show_waits=show_waits)

    def trigger(self, trigger: Trigger) -> "Future[None]":
        reconciled = triggers.enqueue(trigger, self.store, self.queues)
        self._awaited.add(reconciled)
        return reconciled

    def sync_plan(self, principal: Principal, app: Key, plan_id: str) -> "Future[None]":
        reconciled = self.operations.sync(principal, app, plan_id)
        self._awaited.add(reconciled)
        self._bound.add(reconciled)
        return reconciled

    def wait_for(
        self, apps: Sequence[Key], reconciled: "Future[None]", condition: WaitCondition, *, manual: bool
    ) -> "Future[list[WaitResult]]":
        # Only a caller who names a commit has asked for one that may come after the trigger.
        repeats = manual and bool(condition.revision) and reconciled not in self._bound
        trigger_again = partial(self.trigger, Trigger(str(apps[0]))) if repeats else None
        wait = Wait(apps, condition, reconciled, trigger_again, manual)
        self._awaited.add(wait.future)
        self.waits.put(wait, PlainItem())
        return wait.future

    def _start_controllers(self) -> None:
        failures = 0
        while not self._has_ended:
            self._opening_since = time.monotonic()
            try:
                services = self._open(is_first_attempt=not failures)
                break
            except Exception as raised:
                # Even after a bug we try again: nothing else would, and the daemon would stay alive and idle.
                bug = GitopsdError("an unexpected error; see the log", reason=Reason.INTERNAL_ERROR)
                error = raised if isinstance(raised, GitopsdError) else bug
                if str(error) != str(self.problem):
                    log.error("cannot start yet", reason=error.reason, message=error.message, exc_info=error is bug)
                self.problem = error
                failures += 1
            finally:
                self._opening_since = None
            self._home.ctx.cancelled.wait(back_off(failures, 5))
        else:
            return
        with self.store.lock, self._lock:
            if not self._has_ended:
                controllers = Controllers(self, services, self._metrics)
                controllers.reconfigure(ConfigChange(EMPTY, self.store.configuration, self.store.documents))
                self.queues.timers.every("alerts", notices.REPEAT_ALERTS_EVERY, self.notifications.repeat_alerts)
                self.controllers, self.problem = controllers, None
                controllers.start()
            else:
                services.close()

    def _open(self, *, is_first_attempt: bool) -> Services:
        store = self.store
        with store.lock:
            if is_first_attempt:
                store.subscribe(self._reconfigure, self._artifact_of, self._home.ctx)
            else:
                store.refresh()  # What failed before may have been the expansion of the AppSets.
            store.lock.wait_for(lambda: not store.unread or store.unread.reason is not Reason.STARTING, STATE_TIMEOUT)
        if (unread := store.unread) is not None:
            raise ClusterError(unread.message, reason=unread.reason)
        role = Role(self._settings.daemon_helpers, is_daemon=True)
        return Services(self._settings, store, self._home, role)

    def _reconfigure(self, change: ConfigChange) -> None:
        if not self._has_ended:
            self.absences.reconfigure(change)
            if self.controllers is not None:
                self.controllers.reconfigure(change)

    def _artifact_of(self, source: Source) -> Artifact | None:
        """Gives the AppSets the commit that a Source stands at. No Source has one before the controllers start."""
        if self.controllers is None:
            return None
        source_state = self.controllers.services.sources.of(source)
        if source_state.artifact is None and source_state.error is not None:
            raise SourceError(source_state.error.message)
        return source_state.artifact
