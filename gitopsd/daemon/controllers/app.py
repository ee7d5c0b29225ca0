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
from gitopsd.core.plan.live_object import Sighting
from gitopsd.core.spec.access import Access
from gitopsd.core.spec.app import App
from gitopsd.daemon.controllers.finalizer import Removals
from gitopsd.daemon.controllers.notifying import tell_of_pass
from gitopsd.daemon.controllers.predicates import Asking
from gitopsd.daemon.leader.shard_handover import Handovers
from gitopsd.daemon.queue.per_cluster import Lanes
from gitopsd.daemon.queue.requests import ONLY_LIVE, AppTicket, Cause
from gitopsd.daemon.queue.timers import Timers, back_off
from gitopsd.daemon.status_cache import Board, Latest
from gitopsd.reconcile.claims import Standpoint
from gitopsd.reconcile.result import Result, failed_by_key, merge_statuses
from gitopsd.reconcile.steering import steer
from gitopsd.report.events import Events
from gitopsd.report.metrics import Metrics
from gitopsd.report.news import News, log_news
from gitopsd.report.notifying.notifications import Notifications
from gitopsd.runtime.services import Engine

log = structlog.get_logger()

_RETRY_CEILING_OF_A_REMOVAL = 60.0


class Passes:
    _engine: Engine
    _handovers: Handovers

    def __init__(
        self, workers: int, timers: Timers, board: Board, metrics: Metrics, events: Events, notifications: Notifications
    ) -> None:
        self._notifications = notifications
        self._timers, self._board, self._metrics, self._events = timers, board, metrics, events
        self._lanes: dict[Key, Access] = {}
        self.queue = Lanes(workers, lambda key: self._lanes.get(key), self._run)
        self.removals = Removals(timers, lambda key: self.ask(key, Cause.ASKED))
        self._failures: Counter[Key] = Counter()
        self._held: dict[Key, AppTicket] = {}
        self._arriving: set[Key] = set()
        """From another shard."""

    def start(self, engine: Engine) -> None:
        self._engine, self._handovers = engine, Handovers(engine, self._arriving)
        for key in engine.inventories.apps():
            if engine.inventories.cached(key).inventory.removal:
                self.ask(key, Cause.RETRY)
        self.queue.start()

    def ask(self, key: Key, cause: Cause) -> None:
        self.queue.put(key, AppTicket(cause))

    def reconfigure(self, before: Configuration, after: Configuration) -> None:
        self._lanes |= {key: app.access._replace(account="") for key, app in after.apps.items()}
        self._lanes = {key: access for key, access in self._lanes.items() if access.secret}
        for key in before.apps.keys() - after.apps.keys():
            self._timers.cancel(("interval", key))
            self._timers.cancel(("chart", key))
            self._metrics.forget_app(key)
            self._board.forget(key)
        for key in after.elsewhere.keys() - before.elsewhere.keys():
            self.ask(key, Cause.ASKED)
        for key in after.apps.keys() & before.elsewhere.keys():
            self._arriving.add(key)
        for key, app in after.apps.items():
            old, latest = before.apps.get(key), self._board.latest.get(key)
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
                or (latest is not None and (latest.result.waiting or latest.result.retry or latest.result.blocker))
            ):
                self.ask(key, Cause.ASKED)

    def object_changed(self, object_id: ObjectId, old: Sighting | None, new: Sighting | None) -> None:
        for key in {seen.owner.app for seen in (old, new) if seen is not None and seen.owner is not None}:
            if key not in self._engine.configuration.elsewhere:
                self.queue.put(key, AppTicket(Cause.DRIFT, {object_id}))

    def inventory_changed(self, key: Key) -> None:
        configuration = self._engine.configuration
        if key in configuration.elsewhere:
            for dependent in configuration.dependents.get(key, ()):
                self.ask(dependent, Cause.DEPENDENCY)
        elif key in self._arriving:
            self.ask(key, Cause.RETRY)

    def health_changed(self, key: Key) -> None:
        self.ask(key, Cause.DRIFT)

    def autoscaler_changed(self, workload: ObjectId) -> None:
        for key in self._engine.inventories.apps():
            if workload in self._engine.inventories.cached(key).inventory.records:
                self.ask(key, Cause.WAKE)

    def reference_changed(self, object_id: ObjectId) -> None:
        for key in self._engine.inputs.readers_of(object_id):
            self.ask(key, Cause.INPUT)

    def _run(self, key: Key, ticket: AppTicket) -> None:
        app, began = self._engine.configuration.apps.get(key), time.monotonic()
        if held := self._held.pop(key, None):
            ticket.waiters += held.waiters
        try:
            try:
                result = self._let_go(key) if app is None else self._reconcile(app, ticket, held)
            except GitopsdError as error:
                result = failed_by_key(key, error)
            except Exception:
                log.exception("unexpected error", app=str(key))
                result = failed_by_key(key, GitopsdError("a bug; see the log", reason="InternalError"))
            if result is not None and not self._engine.home.permit.revoked.is_set():
                self._publish(key, app, result, ticket, time.monotonic() - began)
                self._follow_up(key, app, result, ticket)
        finally:
            self._answer(key, ticket, held)

    def _let_go(self, key: Key) -> Result | None:
        """Of an App that was removed, or is another shard's now."""
        if key not in self._engine.configuration.elsewhere:
            return self.removals.run(self._engine, key, self._handovers.take)
        self._handovers.release(key)
        return None

    def _answer(self, key: Key, ticket: AppTicket, held: AppTicket | None) -> None:
        """Callers wait for the end of a rollout, and a trigger by name for the dependencies."""
        configuration, latest = self._engine.configuration, self._board.latest.get(key)
        app = configuration.apps.get(key)
        if latest is not None and app is not None and latest.result.outcome.progressing and not app.spec.suspend:
            causes = (ticket.causes | held.causes if held else ticket.causes) & Cause.BY_NAME
            waiters = [waiter for waiter in ticket.waiters if not waiter.future.done()]
            self._held[key] = AppTicket(causes if latest.result.blocker else Cause(0), waiters=waiters)
        else:
            for waiter in ticket.waiters:
                waiter.count()
        for dependent in configuration.dependents.get(key, ()):
            self.ask(dependent, Cause.DEPENDENCY)
        self._board.announce(key)

    def _reconcile(self, app: App, ticket: AppTicket, held: AppTicket | None) -> Result | None:
        """None where there is nothing to do or to report."""
        engine = self._engine
        if (obstacle := self._handovers.obstacle(app)) is not None:
            return obstacle
        source = engine.configuration.followed.get(app.source_key)
        if app.spec.suspend or source is None:
            return None
        if (snapshot := engine.sources.of(source).snapshot) is None:
            return None  # The fetch that succeeds will ask again.
        ask = Asking(engine, self._board).ask_for(app, snapshot, ticket, held)
        return None if ask is None else steer(engine, app, Standpoint(source, snapshot), ask)

    def _publish(self, key: Key, app: App | None, result: Result, ticket: AppTicket, seconds: float) -> None:
        before = self._board.latest.get(key)
        previous = before.result.outcome if before else None
        if app is None:
            previous = self.removals.note(result.outcome)
        elif key in self._engine.configuration.apps:
            shown = result
            if previous is not None and (previous.progressing or ticket.causes == Cause.HEALTH):
                shown = replace(result, outcome=merge_statuses(previous, result.outcome))
            self._board.note_writes(result.outcome, now := time.time())
            self._board.latest[key] = Latest(app, shown, result.commit or result.outcome.revision, now)
        news = News(result.outcome, previous, result.newly_held)
        log_news(news, str(app.source_key) if app else None)
        self._events.tell(
            news, of_failures=True, is_at_home=key not in self._lanes, uid=resource_uid(app) if app else ""
        )
        if app is not None:
            tell_of_pass(self._notifications, self._engine, app, result)
        if key in self._engine.configuration.apps:
            rivals = [rival for row in news.newly_contested() for rival in row.drifted_by or ("",)]
            self._metrics.count_pass(result.outcome, {**result.timings, "total": seconds}, rivals)

    def _follow_up(self, key: Key, app: App | None, result: Result, ticket: AppTicket) -> None:
        if result.is_partial:
            self.health_changed(key)
        if result.wake_in is not None:
            self._timers.within(("wake", key), max(result.wake_in, 0) + 0.01, lambda: self.ask(key, Cause.WAKE))
        if result.retry or (app is None and result.waiting):
            self._failures[key] += ticket.causes not in ONLY_LIVE or not self._failures[key]
            pause = back_off(self._failures[key], app.spec.retry_interval if app else _RETRY_CEILING_OF_A_REMOVAL)
            self._timers.within(("retry", key), pause, lambda: self.ask(key, Cause.RETRY))
        elif self._failures.pop(key, None):
            self._timers.cancel(("retry", key))
