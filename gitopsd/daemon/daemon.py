"""The daemon: leads when it is elected, and answers the HTTP API either way."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

from gitopsd.config.loader import ConfigLoader
from gitopsd.core.errors import NotFoundError, StoppedError
from gitopsd.core.fleet.conditions import unusable_apps
from gitopsd.core.fleet.configuration import Expansion
from gitopsd.core.inventory.history import Pin, Revision
from gitopsd.core.objects.identity import Json, Key, ObjectId
from gitopsd.core.principal import Principal
from gitopsd.core.reason import Reason
from gitopsd.core.release.request import PlanSubject
from gitopsd.core.release.wait_condition import WaitCondition, WaitResult
from gitopsd.core.spec.receiver import ReceiverSpec
from gitopsd.core.spec.settings import Settings
from gitopsd.core.status import AppStatus, RemovedApp, failed_with
from gitopsd.core.syntax.push_event import Push
from gitopsd.daemon.config.custom_resources import CustomResourceProvider
from gitopsd.daemon.config.files import FileProvider
from gitopsd.daemon.config.provider import Provider
from gitopsd.daemon.config.store import ConfigStore
from gitopsd.daemon.fleet_state import DaemonState
from gitopsd.daemon.flux.provider import FluxProvider
from gitopsd.daemon.leader.leadership import Leadership
from gitopsd.daemon.leader.standby import keep_warm
from gitopsd.daemon.manager import Manager, not_ready
from gitopsd.daemon.queue.debounce import PushPacer
from gitopsd.daemon.status_cache import StatusCache
from gitopsd.daemon.triggers import covered_by
from gitopsd.report.metrics import Metrics
from gitopsd.runtime.services import connect
from gitopsd.state.lease import Trigger


class Daemon:
    """Implements `web.backend.Backend`, which documents the methods that the HTTP API calls."""

    def __init__(self, settings: Settings, loader: ConfigLoader) -> None:
        """Raises ConfigError."""
        self._settings, self._files = settings, FileProvider(loader)
        self._metrics = metrics = Metrics(self._own_statuses, self._queue_length)
        metrics.config_valid.set_function(lambda: not self._store.documents[self._files].invalid)
        metrics.leader.set_function(lambda: self._leadership.fence.is_open and self.readiness_problem() is None)
        self._home = connect(settings, metrics.count_request)
        providers: list[Provider] = [self._files]
        if settings.crds:
            providers.append(CustomResourceProvider(settings, self._home))
        self._flux = FluxProvider(settings, self._home) if settings.flux else None
        if self._flux is not None:
            providers.append(self._flux)
        self._store = store = ConfigStore(providers, settings.shard)
        self._leadership = Leadership(settings, self._home, lambda home: Manager(settings, store, home, metrics))
        self._election = self._leadership.election
        self._pushes = PushPacer(self._leadership.fetch)

    @property
    def app_count(self) -> int:
        return len(self._store.configuration.apps)

    def start(self, address: str = "") -> None:
        """Returns at once. `address` is where standbys reach this daemon's API."""
        self._store.start()
        self._pushes.start()
        self._leadership.start(address)
        if self._settings.leader_election:
            arguments = self._settings, self._store, self._home, self._is_standby
            threading.Thread(target=keep_warm, args=arguments, name="standby", daemon=True).start()

    def reload(self) -> None:
        self._files.reload_soon()

    def stop(self) -> None:
        self._leadership.wind_down()
        self._store.stop()
        self._pushes.close()
        self._leadership.stop()
        self._home.ctx.cancelled.set()

    def liveness_problem(self) -> str | None:
        manager = self._leadership.manager
        return self._election.stuck() or (manager.stuck_work() if manager else None)

    def readiness_problem(self) -> str | None:
        """A standby is ready: it takes triggers and passes questions on."""
        if self._leadership.is_stopping:
            return "stopping"
        if lapse := self._election.lapse():
            return f"cut off from the cluster: {lapse.reason}"
        if (manager := self._leadership.manager) is not None:
            problem, is_ready = manager.problem, manager.controllers is not None
        elif self._election.other_leader:
            problem, is_ready = self._store.unread, True
        else:
            problem, is_ready = self._store.unread or self._election.problem, False
        if problem is not None:
            return f"cannot start: {problem.reason}"
        return None if is_ready else "starting"

    def metrics(self) -> bytes:
        return self._metrics.text()

    def leader_address(self) -> str | None:
        return self._leadership.leader_address()

    def statuses(self, apps: Sequence[Key] | None = None, *, show_waits: bool = True) -> list[AppStatus]:
        manager, configuration = self._leadership.manager, self._store.configuration
        configured = configuration.apps
        if manager is None and self._election.other_leader:
            raise self._leadership.not_leading()
        keys = sorted(configured) if apps is None else [key for key in apps if key in configured]
        if manager is None:
            return [StatusCache().status_without_services(configured[key], self._election.problem) for key in keys]
        unusable = unusable_apps(configuration)
        wanted = sorted(unusable) if apps is None else [key for key in apps if key in unusable]
        known = [manager.status(configured[key], show_waits=show_waits) for key in keys]
        if lapse := self._election.lapse():
            known = [one if one.suspended else failed_with(replace(one, progressing=False), lapse) for one in known]
        return [*map(self._store.with_notes, known), *(unusable[key] for key in wanted)]

    def removed_apps(self) -> list[RemovedApp]:
        manager = self._leadership.manager
        if manager is None or manager.controllers is None:
            return []
        return manager.controllers.apps.finalizer.removed_apps()

    def expansions(self) -> list[Expansion]:
        return [expansion for _, expansion in sorted(self._store.configuration.expansions.items())]

    def apps_of_trigger(self, app: str | None, source: str | None) -> list[Key]:
        unread = self._store.unread
        try:
            return covered_by(Trigger(app, source), self._store.configuration)
        except NotFoundError:
            if unread is None:
                raise
            raise not_ready(unread) from None

    def trigger(self, principal: Principal, app: str | None, source: str | None) -> tuple[list[Key], "Future[None]"]:
        return self.apps_of_trigger(app, source), self._leadership.trigger(Trigger(app, source))

    def wait_for(
        self, apps: Sequence[Key], reconciled: "Future[None]", condition: WaitCondition, *, manual: bool
    ) -> "Future[list[WaitResult]]":
        return self._leadership.wait_for(apps, reconciled, condition, manual=manual)

    def handle_push(self, push: Push) -> list[Key]:
        configuration = self._store.configuration
        sources = [source for key, source in configuration.sources.items() if key not in configuration.unpolled]
        keys = sorted(source.key for source in sources if not source.spec.suspend and push.went_to(source.spec.url))
        self._pushes.pushed(keys)
        return keys

    def receiver_at(self, path: str) -> tuple[Key, ReceiverSpec, bytes] | None:
        if self._flux is None:
            return None
        if unread := self._flux.documents.unread:
            raise not_ready(unread)
        if why := self._flux.why_passive:
            raise StoppedError(why, reason=Reason.FLUX_IS_RUNNING)
        return self._flux.receivers.at(path)

    def request_reconciles(self, receiver: Key, spec: ReceiverSpec, payload: Json) -> list[str]:
        assert self._flux is not None
        return self._flux.receivers.request_reconciles(receiver, spec, payload)

    def plan(self, principal: Principal, app: Key, subject: PlanSubject) -> AppStatus:
        return self._leadership.leading().operations.plan(principal, app, subject)

    def sync_plan(self, principal: Principal, app: str, plan_id: str) -> tuple[list[Key], "Future[None]"]:
        keys = self.apps_of_trigger(app, None)
        return keys, self._leadership.leading().sync_plan(principal, keys[0], plan_id)

    def approve(self, principal: Principal, app: Key, digest: str | None, plan_id: str | None) -> list[ObjectId]:
        return self._leadership.leading().operations.approve(principal, app, digest, plan_id)

    def decline(self, principal: Principal, app: Key, names: Sequence[str], plan_id: str | None) -> list[ObjectId]:
        return self._leadership.leading().operations.decline(principal, app, names, plan_id)

    def rotate(self, principal: Principal, app: Key, name: str) -> ObjectId:
        return self._leader_of(app).operations.rotate(principal, app, name)

    def fleet_state(self) -> DaemonState:
        store = self._store
        invalid = [found.invalid for found in store.documents.values() if found.invalid]
        problems = [*(f"the last valid configuration stays in force: {why}" for why in invalid), store.unread]
        problems += [found.notice for found in store.documents.values() if found.notice]
        if (manager := self._leadership.manager) is None:
            if self._election.other_leader:
                raise self._leadership.not_leading()
            return DaemonState(store.configuration, problems, self._election.problem)
        problem = self._election.lapse() or manager.problem
        services = manager.controllers.services if manager.controllers and not problem else None
        return DaemonState(store.configuration, problems, problem, services, manager.status_cache, manager.row_cache)

    def history(self, app: Key) -> tuple[Sequence[Revision], Pin | None]:
        return self._leadership.leading().operations.history(app)

    def suspend(self, principal: Principal, app: Key, reason: str, seconds: float | None) -> AppStatus:
        return self._leader_of(app).operations.suspend(principal, app, reason, seconds)

    def resume(self, principal: Principal, app: Key, plan_id: str | None) -> AppStatus:
        return self._leader_of(app).operations.resume(principal, app, plan_id)

    def roll_back(self, principal: Principal, app: Key, to: int | None, plan_id: str | None) -> Revision:
        return self._leadership.leading().operations.roll_back(principal, app, to, plan_id)

    def _is_standby(self) -> bool:
        return self._leadership.manager is None and self._election.other_leader is not None

    def _leader_of(self, app: Key) -> Manager:
        """Raises NotFoundError for an unknown App, even while the Manager is starting."""
        manager = self._leadership.leading()
        self._store.configuration.app(app)
        return manager

    def _own_statuses(self) -> list[AppStatus]:
        """Only the leader has series for the Apps, so that a sum over all replicas is right."""
        manager = self._leadership.manager if self._leadership.fence.is_open else None
        if manager is None:
            return []
        configuration = self._store.configuration
        return [*map(manager.status, configuration.apps.values()), *unusable_apps(configuration).values()]

    def _queue_length(self) -> int:
        manager = self._leadership.manager
        return len(manager.queues.apps) if manager else 0
