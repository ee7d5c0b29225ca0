"""The daemon: leads when it is elected, and answers the HTTP API either way."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

from gitopsd.config.provider import ConfigProvider
from gitopsd.core.errors import GitopsdError, NotFoundError, StoppedError
from gitopsd.core.fleet import shards
from gitopsd.core.fleet.conditions import unusable_apps
from gitopsd.core.fleet.configuration import Configuration, Expansion
from gitopsd.core.inventory.history import Pin, Revision
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.principal import Principal
from gitopsd.core.release.wait_condition import WaitCondition, WaitResult
from gitopsd.core.spec.settings import Settings
from gitopsd.core.status import AppStatus, RemovedApp, failed_with
from gitopsd.core.syntax.push_event import Push
from gitopsd.daemon.config.custom_resources import Resources
from gitopsd.daemon.config.files import Reloading
from gitopsd.daemon.fleet_state import DaemonState
from gitopsd.daemon.leader.leadership import Leadership
from gitopsd.daemon.manager import Manager
from gitopsd.daemon.operations import concerned
from gitopsd.daemon.queue.debounce import PushPacer
from gitopsd.daemon.status_cache import StatusCache
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.report.metrics import Metrics
from gitopsd.runtime.services import connect
from gitopsd.state.lease import Trigger


class Daemon:
    """What the HTTP API calls is described in web.backend."""

    def __init__(self, settings: Settings, provider: ConfigProvider) -> None:
        """Raises ConfigError."""
        self._settings, self._reloading = settings, Reloading(provider, self._loaded)
        self._metrics = Metrics(self._own_statuses, self._queue_length)
        self._metrics.config_valid.set(1)
        self._metrics.leader.set_function(lambda: self._leadership.fence.is_open and self.readiness_problem() is None)
        self._home = connect(settings, self._metrics.count_request)
        self._resources = Resources(settings, self._home, self._resources_changed)
        self._leadership = Leadership(settings, self._home, self._begin_term)
        self._election = self._leadership.election
        self._pushes = PushPacer(self._leadership.fetch)

    @property
    def app_count(self) -> int:
        return len(self._configuration().apps)

    def start(self, address: str = "") -> None:
        """Returns at once. `address` is where standbys reach this daemon's API."""
        self._reloading.start()
        self._resources.start()
        self._pushes.start()
        self._leadership.start(address)

    def reload(self) -> None:
        self._reloading.ask()

    def stop(self) -> None:
        self._leadership.wind_down()
        self._reloading.stop()
        self._resources.stop()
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
        manager = self._leadership.manager
        state = (
            manager.services
            if manager
            else self._resources.problem or self._election.other_leader or self._election.problem
        )
        if isinstance(state, GitopsdError):
            return f"cannot start: {state.reason}"
        return "starting" if state is None else None

    def metrics(self) -> bytes:
        return self._metrics.text()

    def leader_address(self) -> str | None:
        return self._leadership.leader_address()

    def statuses(self, apps: Sequence[Key] | None = None) -> list[AppStatus]:
        manager, configured = self._leadership.manager, self._configuration().apps
        if manager is None and self._election.other_leader:
            raise self._leadership.not_leading()
        keys = sorted(configured) if apps is None else [key for key in apps if key in configured]
        if manager is None:
            return [StatusCache().status(configured[key], self._election.problem) for key in keys]
        unusable = unusable_apps(manager.configuration)
        wanted = sorted(unusable) if apps is None else [key for key in apps if key in unusable]
        known = [manager.status(configured[key]) for key in keys]
        if lapse := self._election.lapse():
            known = [one if one.suspended else failed_with(replace(one, progressing=False), lapse) for one in known]
        return [*known, *(unusable[key] for key in wanted)]

    def removed_apps(self) -> list[RemovedApp]:
        return manager.removed_apps() if (manager := self._leadership.manager) else []

    def expansions(self) -> list[Expansion]:
        return [expansion for _, expansion in sorted(self._configuration().expansions.items())]

    def apps_of_trigger(self, app: str | None, source: str | None) -> list[Key]:
        try:
            return sorted(found.key for found in concerned(self._configuration(), Trigger(app, source))[1])
        except NotFoundError:
            if (problem := self._resources.problem) is None:
                raise
            raise StoppedError(f"the daemon is not ready: {problem.message}") from None

    def trigger(self, principal: Principal, app: str | None, source: str | None) -> tuple[list[Key], "Future[None]"]:
        return self.apps_of_trigger(app, source), self._leadership.trigger(Trigger(app, source))

    def wait_for(
        self, apps: Sequence[Key], reconciled: "Future[None]", condition: WaitCondition, *, manual: bool
    ) -> "Future[list[WaitResult]]":
        return self._leadership.arrival(apps, reconciled, condition, manual=manual)

    def handle_push(self, push: Push) -> list[Key]:
        configuration = self._configuration()
        sources = [source for key, source in configuration.sources.items() if key not in configuration.unpolled]
        keys = sorted(source.key for source in sources if not source.spec.suspend and push.went_to(source.spec.url))
        self._pushes.pushed(keys)
        return keys

    def plan(self, principal: Principal, app: Key, revision: str | None) -> AppStatus:
        return self._leadership.leading().operations.plan(principal, app, revision)

    def approve(self, principal: Principal, app: Key, digest: str | None) -> list[ObjectId]:
        return self._leadership.leading().operations.approve(principal, app, digest)

    def fleet_state(self) -> DaemonState:
        invalid = self._reloading.problem and f"the last valid configuration stays in force: {self._reloading.problem}"
        problems = (invalid, self._resources.problem)
        if (manager := self._leadership.manager) is not None:
            services = self._election.lapse() or manager.services
            return DaemonState(manager.configuration, services, problems, manager.status_cache, manager.row_cache)
        if self._election.other_leader:
            raise self._leadership.not_leading()
        return DaemonState(self._configuration(), self._election.problem, problems)

    def history(self, app: Key) -> tuple[Sequence[Revision], Pin | None]:
        return self._leadership.leading().operations.history(app)

    def suspend(self, principal: Principal, app: Key, reason: str, seconds: float | None) -> AppStatus:
        return self._leadership.leading().operations.suspend(principal, app, reason, seconds)

    def resume(self, principal: Principal, app: Key) -> AppStatus:
        return self._leadership.leading().operations.resume(principal, app)

    def roll_back(self, principal: Principal, app: Key, to: int | None) -> Revision:
        return self._leadership.leading().operations.roll_back(principal, app, to)

    def _configuration(self) -> Configuration:
        if manager := self._leadership.manager:
            return manager.configuration
        configuration = self._resources.beside(self._reloading.configuration, self._resources.listing)
        return shards.split(configuration, self._settings.shard)

    def _own_statuses(self) -> list[AppStatus]:
        """Only the leader has series for the Apps, so that a sum over all replicas is right."""
        manager = self._leadership.manager if self._leadership.fence.is_open else None
        if manager is None:
            return []
        configuration = manager.configuration
        return [*map(manager.status, configuration.apps.values()), *unusable_apps(configuration).values()]

    def _queue_length(self) -> int:
        return len(manager.passes.queue) if (manager := self._leadership.manager) else 0

    def _loaded(self, configuration: Configuration | None) -> None:
        self._metrics.config_valid.set(configuration is not None)
        self._leadership.tell_the_term(lambda manager: manager.reconfigure(configuration))

    def _resources_changed(self) -> None:
        self._leadership.tell_the_term(Manager.recompose)

    def _begin_term(self, home: ClusterClient) -> Manager:
        return Manager(self._settings, self._reloading.configuration, home, self._metrics, self._resources)
