"""Reconciles Apps as they come off the queue.

Items come from the SourceController after a commit, from watches, from timers and from operations. A worker runs
`_process`. In it, `_reconcile` asks the Predicates for a Request and hands that to `gitopsd.reconcile`; `_publish`
reports the result; and `_requeue` sets the timer of the next attempt. A reconcile that lacks a remote's answer gives
its worker back, and its item is postponed until the Source workers have that answer.
"""

import threading
import time
from collections import Counter
from dataclasses import replace
from functools import partial

import structlog

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.reason import Reason
from gitopsd.core.spec.app import App
from gitopsd.core.status import AppStatus, PlanChangedError
from gitopsd.daemon.controllers.finalizer import Absences, FinalizerController
from gitopsd.daemon.controllers.followers import Followers
from gitopsd.daemon.controllers.overtaking import trigger_holds
from gitopsd.daemon.controllers.parents import ParentWaits
from gitopsd.daemon.controllers.postponed import Postponed
from gitopsd.daemon.controllers.predicates import Predicates
from gitopsd.daemon.controllers.reporting import Reporter
from gitopsd.daemon.controllers.shard_handover import ShardHandover
from gitopsd.daemon.queue.queues import Queues
from gitopsd.daemon.queue.rate_limit import RateLimit
from gitopsd.daemon.queue.requests import ONLY_LIVE, AppItem, Cause
from gitopsd.daemon.queue.timers import back_off
from gitopsd.daemon.status_cache import LastResult, StatusCache
from gitopsd.reconcile.reconciler import reconcile, reconcile_without_head
from gitopsd.reconcile.result import Event, ReconcileResult, failed, merge_statuses, still_failing, waiting
from gitopsd.runtime.fetches import FetchPending
from gitopsd.runtime.listeners import Signal
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceRevision

log = structlog.get_logger()

_RETRY_CEILING_OF_A_REMOVAL = 60.0


class AppController:
    def __init__(
        self,
        services: Services,
        queues: Queues,
        status_cache: StatusCache,
        absences: Absences,
        reporter: Reporter,
        followers: Followers,
    ) -> None:
        self._services, self._status_cache, self._reporter = services, status_cache, reporter
        self._queue, self._timers = queues.apps, queues.timers
        self._followers, self._parents = followers, ParentWaits(services, queues)
        self.predicates = Predicates(services, status_cache, followers, self._parents)
        self._handover = ShardHandover(services)
        self.finalizer = FinalizerController(services, queues, absences, self._handover)
        self._failures: Counter[Key] = Counter()
        self._input_rate = RateLimit()
        self._unanswered: dict[Key, AppItem] = {}
        """The callers who wait for the end of an App's rollout, which takes several reconciles."""
        self._postponed = Postponed(queues, status_cache)
        self.admitting = Signal[[App]]()
        """Called before each reconcile. A listener that raises a GitopsdError fails it, with nothing done."""
        self._assigning = threading.Lock()
        services.fetches.news.connect(partial(self._queue.add, cause=Cause.FETCHED))
        listeners = services.listeners
        listeners.object_changed.connect(self._object_changed)
        listeners.health_changed.connect(partial(self._queue.add, cause=Cause.DRIFT))
        listeners.object_offered.connect(partial(self._queue.add, cause=Cause.ASKED))
        listeners.autoscaler_changed.connect(self._autoscaler_changed)
        listeners.reference_changed.connect(self._reference_changed)
        listeners.inventory_changed.connect(self._inventory_changed)

    def start(self) -> None:
        inventories = self._services.inventories
        for key in inventories.apps():
            self._services.hold_inventory(key)
            if inventories.cached(key).inventory.removal:
                self._queue.add(key, Cause.RETRY)
        self._queue.start(self._process)

    def reconfigure(self, before: Configuration, after: Configuration) -> None:
        with self._assigning:
            # A removed App stays with its cluster's workers until it is finalized.
            for key, app in {**before.apps, **after.apps}.items():
                self._queue.assign(key, app.access._replace(account="") if app.access.secret else None)
        for key in before.apps.keys() - after.apps.keys():
            self._timers.cancel(("interval", key))
            self._timers.cancel(("chart", key))
            self._reporter.forget_app(key)
            self._status_cache.forget(key)
        self.finalizer.reconfigure(after)
        for key in {*before.apps, *self._queue.remote_apps()} - after.every_app.keys():
            self._forget_if_finished(key)
        for key in after.other_shards.keys() - before.other_shards.keys():
            self._queue.add(key, Cause.ASKED)
        self._handover.awaited.update(after.apps.keys() & before.other_shards.keys())
        for key, app in after.apps.items():
            old = before.apps.get(key)
            self._set_timers(old, app)
            if self.predicates.is_affected_by_reconfiguration(old, app):
                self._queue.add(key, Cause.ASKED)

    def _set_timers(self, old: App | None, app: App) -> None:
        key, chart = app.key, app.spec.chart
        if old is None or old.spec.interval != app.spec.interval:
            job = partial(self._queue.add, key, Cause.INTERVAL)
            self._timers.every(("interval", key), app.spec.interval, job, spread=True)
        if chart != (old.spec.chart if old else None):
            self._timers.cancel(("chart", key))
            if chart is not None and chart.repo is not None:
                self._timers.every(("chart", key), chart.interval, partial(self._queue.add, key, Cause.RETRY))

    def _process(self, key: Key, item: AppItem) -> None:
        app, began = self._services.configuration.apps.get(key), time.monotonic()
        if Cause.INPUT in item.causes:
            self._input_rate.count(key, began)
        if app is not None:
            self._followers.stir(app)
        item = self._postponed.resume(key, item)
        if unanswered := self._unanswered.pop(key, None):
            item.waiters += unanswered.waiters
            item.bound[:0] = unanswered.bound
        # A trigger by name holds for as long as the App waits for its dependencies.
        manual = Cause.BY_NAME in item.causes or (unanswered is not None and Cause.BY_NAME in unanswered.causes)
        result = self._attempt(key, app, item, manual=manual)
        try:
            # A wait in which nothing was repaired is no reconcile to report.
            is_news = result is not None and (result.pending is None or (app is not None and item.is_about_live))
            if result is not None and is_news and not self._services.home.ctx.cancelled.is_set():
                with self._status_cache.publishing:
                    self._publish(key, app, result, item, time.monotonic() - began)
                self._requeue(key, app, result, item)
            is_retrying_removal = app is None and result is not None and (result.requeue.with_backoff or result.pending)
            if key not in self._services.configuration.apps and not is_retrying_removal:
                self._forget_if_finished(key)
        finally:
            if result is not None and result.pending is not None:
                self._postponed.add(key, item, result.pending, manual=manual)
            else:
                self._postponed.finish(key)
                self._answer_waiters(key, item, manual=manual)
            if app is not None:
                self._followers.settle(app)
            for dependent in self._services.configuration.dependents.get(key, ()):
                self._queue.add(dependent, Cause.DEPENDENCY)
            self._parents.reconciled(key)
            self._status_cache.processed(key)

    def _attempt(self, key: Key, app: App | None, item: AppItem, *, manual: bool) -> ReconcileResult | None:
        services, wake = self._services, partial(self._queue.add, key, Cause.FETCHED)
        try:
            with services.fetches.deferring(key), services.build_memory.deferring(key, wake):
                return self._release_or_finalize(key) if app is None else self._reconcile(app, item, manual=manual)
        except FetchPending as pending:
            return waiting(ReconcileResult(AppStatus(key)), pending)
        except GitopsdError as error:
            return failed(key, error)
        except Exception:
            log.exception("unexpected error", app=str(key))
            return failed(key, GitopsdError("a bug; see the log", reason=Reason.INTERNAL_ERROR))

    def _reconcile(self, app: App, item: AppItem, *, manual: bool) -> ReconcileResult | None:
        """Returns None where there is nothing to do or to report."""
        services = self._services
        if (obstacle := self._handover.obstacle(app)) is not None:
            return obstacle
        source = services.configuration.all_sources.get(app.source_key)
        if app.spec.suspend or source is None:
            return None
        source_state = services.sources.of(source)
        if (artifact := source_state.artifact) is None:
            # The first fetch that succeeds queues the App again.
            if source_state.error is None and not source_state.is_overdue:
                return None
            with services.reconciling(app.key, app):
                self.admitting(app)
                return reconcile_without_head(services, app, source_state)
        manual = manual and trigger_holds(services, app, artifact, item)
        if (needed := self.predicates.needs_reconcile(app, artifact, item, manual=manual)) is None:
            return None
        request, drift = replace(needed[0], repairs_while_waiting=item.is_about_live), needed[1]
        head = SourceRevision(source, artifact)
        with services.reconciling(app.key, app):
            self.admitting(app)
            while item.bound:
                result = reconcile(services, app, head, replace(request, manual=True, plan_id=item.bound[0].plan_id))
                if Event.PLAN_CHANGED not in result.events:
                    return result
                log.warning("sync refused, as its plan has changed", app=str(app.key), plan=item.bound[0].plan_id)
                item.bound.pop(0).waiter.refuse(PlanChangedError(result.status))
            return reconcile(services, app, head, request, drift)

    def _release_or_finalize(self, key: Key) -> ReconcileResult | None:
        """Handles an App that has gone to another shard, or was removed."""
        with self._services.reconciling(key, None):
            if key not in self._services.configuration.other_shards:
                return self.finalizer.finalize(key)
            self._handover.release(key)
            return None

    def _publish(self, key: Key, app: App | None, result: ReconcileResult, item: AppItem, seconds: float) -> None:
        last = self._status_cache.last_results.get(key)
        previous = last.result.status if last else None
        if result.pending is not None and last is not None and last.app == app:
            result = still_failing(result, last.result)
        if app is None:
            previous = self.finalizer.swap_status(result.status)
        elif key in self._services.configuration.apps:
            shown, now = result, time.time()
            # An answer that the last reconcile could do without must not hide what that one wrote.
            is_late_answer = Cause.FETCHED in item.causes and item.causes in ONLY_LIVE | Cause.FETCHED
            if previous is not None and (previous.progressing or item.causes == Cause.HEALTH or is_late_answer):
                shown = replace(result, status=merge_statuses(previous, result.status))
            self._status_cache.note_writes(result.status, now)
            self._status_cache.remember(LastResult(app, shown, result.head or result.status.revision, now))
        self._reporter.reconciled(app, result, previous, seconds, is_at_home=self._queue.is_at_home(key))

    def _requeue(self, key: Key, app: App | None, result: ReconcileResult, item: AppItem) -> None:
        if result.requeue.to_check_health:
            self._queue.add(key, Cause.DRIFT)  # The repair did not look at the App's health.
        if result.requeue.after is not None:
            pause = max(result.requeue.after, 0) + 0.01
            self._timers.within(("wake", key), pause, partial(self._queue.add, key, Cause.WAKE))
        if result.requeue.with_backoff or (app is None and result.requeue.on_any_event):
            # A stream of watch events must not lengthen the pause.
            if item.causes not in ONLY_LIVE or key not in self._failures:
                self._failures[key] += 1
            pause = back_off(self._failures[key], app.spec.retry_interval if app else _RETRY_CEILING_OF_A_REMOVAL)
            self._timers.within(("retry", key), pause, partial(self._queue.add, key, Cause.RETRY))
        elif result.pending is None and self._failures.pop(key, 0):
            self._timers.cancel(("retry", key))

    def _answer_waiters(self, key: Key, item: AppItem, *, manual: bool) -> None:
        """Answers the callers of triggers, unless the App is in the middle of a rollout."""
        app, last = self._services.configuration.apps.get(key), self._status_cache.last_results.get(key)
        # The reconcile went by the first plan that held. A sync that names another one gets a reconcile of its own.
        bound = [one for one in item.bound if one.plan_id == item.bound[0].plan_id]
        if others := [one for one in item.bound if one not in bound]:
            self._queue.put_all([(key, AppItem(Cause.ASKED, bound=others))])
        waiters = [waiter for waiter in item.waiters if not waiter.future.done()]
        is_under_way = last is not None and app is not None and last.result.status.progressing and not app.spec.suspend
        if is_under_way and last is not None and last.result.blocker:
            # The dependencies go on to later commits, so the trigger is for the one at which they let the App through.
            causes = Cause.BY_NAME if manual and not item.is_overtaken else Cause(0)
            self._unanswered[key] = AppItem(causes, waiters=waiters, bound=bound)
        elif is_under_way:
            self._unanswered[key] = AppItem(Cause(0), waiters=[*waiters, *(one.waiter for one in bound)])
        else:
            for waiter in (*waiters, *(one.waiter for one in bound)):
                waiter.count()

    def _forget_if_finished(self, key: Key) -> None:
        """Drops the last traces of an App that is not ours, once nothing more is to be done for it."""
        with self._assigning:
            if key in self._services.configuration.apps or self.finalizer.is_pending(key):
                return
            self._queue.assign(key, None)
        self._handover.forget(key)
        self._parents.forget(key)
        self.finalizer.forget(key)
        self._failures.pop(key, None)
        self._input_rate.forget(key)
        self._timers.cancel(("input", key))
        self._timers.cancel(("wake", key))
        self._timers.cancel(("retry", key))
        if unanswered := self._unanswered.pop(key, None):
            for waiter in (*unanswered.waiters, *(one.waiter for one in unanswered.bound)):
                waiter.count()

    # The watches call the rest, on their own threads.

    def _object_changed(self, object_id: ObjectId, old: LiveObject | None, new: LiveObject | None) -> None:
        for key in {live.owner.app for live in (old, new) if live is not None and live.owner is not None}:
            if key not in self._services.configuration.other_shards:
                self._queue.put_all([(key, AppItem(Cause.DRIFT, {object_id}))])

    def _autoscaler_changed(self, workload: ObjectId) -> None:
        for key in self._services.inventories.apps():
            if workload in self._services.inventories.cached(key).inventory.records:
                self._queue.add(key, Cause.WAKE)

    def _reference_changed(self, object_id: ObjectId) -> None:
        for key in self._services.inputs.readers_of(object_id):
            if delay := self._input_rate.delay(key, time.monotonic()):
                self._timers.within(("input", key), delay, partial(self._queue.add, key, Cause.INPUT))
            else:
                self._queue.add(key, Cause.INPUT)

    def _inventory_changed(self, key: Key) -> None:
        configuration = self._services.configuration
        if key in configuration.other_shards:
            for dependent in configuration.dependents.get(key, ()):
                self._queue.add(dependent, Cause.DEPENDENCY)
        elif key in self._handover.awaited:
            self._queue.add(key, Cause.RETRY)
