"""The workers that reconcile Apps, and what calls for a pass."""

import time
from collections import Counter
from dataclasses import replace
from functools import partial

import structlog

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.conditions import resource_uid
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.reason import Reason
from gitopsd.core.spec.access import Access
from gitopsd.core.spec.app import App
from gitopsd.daemon.controllers.finalizer import FinalizerController
from gitopsd.daemon.controllers.notifying import tell_of_pass
from gitopsd.daemon.controllers.predicates import Asking
from gitopsd.daemon.leader.shard_handover import ShardHandover
from gitopsd.daemon.queue.per_cluster import PerClusterQueue
from gitopsd.daemon.queue.requests import ONLY_LIVE, AppItem, Cause
from gitopsd.daemon.queue.timers import Timers, back_off
from gitopsd.daemon.status_cache import Latest, StatusCache
from gitopsd.reconcile.claims import SourceRevision
from gitopsd.reconcile.reconciler import reconcile
from gitopsd.reconcile.result import Event, ReconcileResult, failed, merge_statuses
from gitopsd.report.events import Events
from gitopsd.report.metrics import Metrics
from gitopsd.report.notifying.notifications import Notifications
from gitopsd.report.transition import StatusTransition, log_transition
from gitopsd.runtime.services import Services

log = structlog.get_logger()

_RETRY_CEILING_OF_A_REMOVAL = 60.0


class AppController:
    _services: Services
    _handovers: ShardHandover

    def __init__(
        self,
        workers: int,
        timers: Timers,
        status_cache: StatusCache,
        metrics: Metrics,
        events: Events,
        notifications: Notifications,
    ) -> None:
        self._notifications = notifications
        self._timers, self._status_cache, self._metrics, self._events = timers, status_cache, metrics, events
        self._lanes: dict[Key, Access] = {}
        self.queue = PerClusterQueue(workers, lambda key: self._lanes.get(key), self._run)
        self.removals = FinalizerController(timers, lambda key: self.ask(key, Cause.ASKED))
        self._failures: Counter[Key] = Counter()
        self._held: dict[Key, AppItem] = {}
        self._arriving: set[Key] = set()
        """From another shard."""

    def start(self, services: Services) -> None:
        self._services, self._handovers = services, ShardHandover(services, self._arriving)
        for key in services.inventories.apps():
            if services.inventories.cached(key).inventory.removal:
                self.ask(key, Cause.RETRY)
        self.queue.start()

    def ask(self, key: Key, cause: Cause) -> None:
        self.queue.put(key, AppItem(cause))

    def reconfigure(self, before: Configuration, after: Configuration) -> None:
        self._lanes |= {key: app.access._replace(account="") for key, app in after.apps.items()}
        self._lanes = {key: access for key, access in self._lanes.items() if access.secret}
        for key in before.apps.keys() - after.apps.keys():
            self._timers.cancel(("interval", key))
            self._timers.cancel(("chart", key))
            self._metrics.forget_app(key)
            self._status_cache.forget(key)
        for key in after.other_shards.keys() - before.other_shards.keys():
            self.ask(key, Cause.ASKED)
        for key in after.apps.keys() & before.other_shards.keys():
            self._arriving.add(key)
        for key, app in after.apps.items():
            old, latest = before.apps.get(key), self._status_cache.latest.get(key)
            if old is None or old.spec.interval != app.spec.interval:
                job = partial(self.ask, key, Cause.INTERVAL)
                self._timers.every(("interval", key), app.spec.interval, job, spread=True)
            if (chart := app.spec.chart) != (old and old.spec.chart):
                self._timers.cancel(("chart", key))
                if chart is not None and chart.repo is not None:
                    self._timers.every(("chart", key), chart.interval, partial(self.ask, key, Cause.RETRY))
            # What stands in an App's way may be another App, which has just changed.
            if (
                old != app
                or app.spec.depends_on
                or (
                    latest is not None
                    and (
                        latest.result.requeue.on_any_event
                        or latest.result.requeue.with_backoff
                        or latest.result.blocker
                    )
                )
            ):
                self.ask(key, Cause.ASKED)

    def object_changed(self, object_id: ObjectId, old: LiveObject | None, new: LiveObject | None) -> None:
        for key in {live.owner.app for live in (old, new) if live is not None and live.owner is not None}:
            if key not in self._services.configuration.other_shards:
                self.queue.put(key, AppItem(Cause.DRIFT, {object_id}))

    def inventory_changed(self, key: Key) -> None:
        configuration = self._services.configuration
        if key in configuration.other_shards:
            for dependent in configuration.dependents.get(key, ()):
                self.ask(dependent, Cause.DEPENDENCY)
        elif key in self._arriving:
            self.ask(key, Cause.RETRY)

    def health_changed(self, key: Key) -> None:
        self.ask(key, Cause.DRIFT)

    def autoscaler_changed(self, workload: ObjectId) -> None:
        for key in self._services.inventories.apps():
            if workload in self._services.inventories.cached(key).inventory.records:
                self.ask(key, Cause.WAKE)

    def reference_changed(self, object_id: ObjectId) -> None:
        for key in self._services.inputs.readers_of(object_id):
            self.ask(key, Cause.INPUT)

    def _run(self, key: Key, item: AppItem) -> None:
        app, began = self._services.configuration.apps.get(key), time.monotonic()
        if held := self._held.pop(key, None):
            item.waiters += held.waiters
        try:
            try:
                result = self._let_go(key) if app is None else self._reconcile(app, item, held)
            except GitopsdError as error:
                result = failed(key, error)
            except Exception:
                log.exception("unexpected error", app=str(key))
                result = failed(key, GitopsdError("a bug; see the log", reason=Reason.INTERNAL_ERROR))
            if result is not None and not self._services.home.ctx.cancelled.is_set():
                self._publish(key, app, result, item, time.monotonic() - began)
                self._follow_up(key, app, result, item)
        finally:
            self._answer(key, item, held)

    def _let_go(self, key: Key) -> ReconcileResult | None:
        """Of an App that was removed, or is another shard's now."""
        if key not in self._services.configuration.other_shards:
            return self.removals.run(self._services, key, self._handovers.take)
        self._handovers.release(key)
        return None

    def _answer(self, key: Key, item: AppItem, held: AppItem | None) -> None:
        """Callers wait for the end of a rollout, and a trigger by name for the dependencies."""
        configuration, latest = self._services.configuration, self._status_cache.latest.get(key)
        app = configuration.apps.get(key)
        if latest is not None and app is not None and latest.result.status.progressing and not app.spec.suspend:
            causes = (item.causes | held.causes if held else item.causes) & Cause.BY_NAME
            waiters = [waiter for waiter in item.waiters if not waiter.future.done()]
            self._held[key] = AppItem(causes if latest.result.blocker else Cause(0), waiters=waiters)
        else:
            for waiter in item.waiters:
                waiter.count()
        for dependent in configuration.dependents.get(key, ()):
            self.ask(dependent, Cause.DEPENDENCY)
        self._status_cache.announce(key)

    def _reconcile(self, app: App, item: AppItem, held: AppItem | None) -> ReconcileResult | None:
        """None where there is nothing to do or to report."""
        services = self._services
        if (obstacle := self._handovers.obstacle(app)) is not None:
            return obstacle
        source = services.configuration.all_sources.get(app.source_key)
        if app.spec.suspend or source is None:
            return None
        if (artifact := services.sources.of(source).artifact) is None:
            return None  # The fetch that succeeds will ask again.
        ask = Asking(services, self._status_cache).ask_for(app, artifact, item, held)
        return None if ask is None else reconcile(services, app, SourceRevision(source, artifact), *ask)

    def _publish(self, key: Key, app: App | None, result: ReconcileResult, item: AppItem, seconds: float) -> None:
        before = self._status_cache.latest.get(key)
        previous = before.result.status if before else None
        if app is None:
            previous = self.removals.note(result.status)
        elif key in self._services.configuration.apps:
            shown = result
            if previous is not None and (previous.progressing or item.causes == Cause.HEALTH):
                shown = replace(result, status=merge_statuses(previous, result.status))
            self._status_cache.note_writes(result.status, now := time.time())
            self._status_cache.latest[key] = Latest(app, shown, result.head or result.status.revision, now)
        transition = StatusTransition(result.status, previous, Event.PRUNE_HELD in result.events)
        log_transition(transition, str(app.source_key) if app else None)
        self._events.tell(
            transition, of_failures=True, is_at_home=key not in self._lanes, uid=resource_uid(app) if app else ""
        )
        if app is not None:
            tell_of_pass(self._notifications, self._services, app, result)
        if key in self._services.configuration.apps:
            rivals = [rival for entry in transition.newly_contested() for rival in entry.drifted_by or ("",)]
            self._metrics.count_pass(result.status, {**result.timings, "total": seconds}, rivals)

    def _follow_up(self, key: Key, app: App | None, result: ReconcileResult, item: AppItem) -> None:
        if result.requeue.to_check_health:
            self.health_changed(key)
        if result.requeue.after is not None:
            self._timers.within(("wake", key), max(result.requeue.after, 0) + 0.01, lambda: self.ask(key, Cause.WAKE))
        if result.requeue.with_backoff or (app is None and result.requeue.on_any_event):
            self._failures[key] += item.causes not in ONLY_LIVE or not self._failures[key]
            pause = back_off(self._failures[key], app.spec.retry_interval if app else _RETRY_CEILING_OF_A_REMOVAL)
            self._timers.within(("retry", key), pause, lambda: self.ask(key, Cause.RETRY))
        elif self._failures.pop(key, None):
            self._timers.cancel(("retry", key))
