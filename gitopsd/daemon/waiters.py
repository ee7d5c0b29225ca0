"""Answers callers who wait for a commit to be live, or for health. A wait is judged again whenever its Apps run."""

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from functools import partial

from gitopsd.core.errors import GitopsdError, NotFoundError, OvertakenError
from gitopsd.core.fleet.configuration import Configuration, document_of
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.release.wait_condition import WaitCondition, WaitResult, judge
from gitopsd.core.spec.app import App
from gitopsd.daemon.queue.queues import Queues
from gitopsd.daemon.queue.requests import AppItem, Cause, Countdown
from gitopsd.daemon.queue.timers import back_off
from gitopsd.daemon.queue.workqueue import PlainItem, WorkQueue
from gitopsd.daemon.status_cache import StatusCache
from gitopsd.reconcile import children
from gitopsd.reconcile.resources import followed_kinds
from gitopsd.runtime.services import Services
from gitopsd.source.driver import HasHistory

_LONGEST_PAUSE_BETWEEN_FETCHES = 10.0
_PAUSE_FOR_RESOURCES = 0.5
_LONGEST_WAIT_FOR_RESOURCES = 30.0
"""A resource in a namespace that the daemon does not follow never reaches the configuration."""


@dataclass(eq=False)
class Wait:
    apps: Sequence[Key]
    condition: WaitCondition
    reconciled: "Future[None]"
    """Ends when the reconciles of the caller's trigger have. No status from before that is judged."""
    trigger_again: Callable[[], "Future[None]"] | None = None
    """Repeats a trigger by name, which a manual App needs once more if the commit comes late."""
    is_manual: bool = False
    future: "Future[list[WaitResult]]" = field(default_factory=Future)
    fetches: int = 0
    descendants: dict[tuple[Key, str], bool] = field(default_factory=dict)
    """Says, by Source and commit, whether that commit contains the awaited one."""
    configured_before: Collection[Key] | None = None
    """The Apps that there were when the wait began."""
    chart_reconciles: dict[Key, "Future[None]"] = field(default_factory=dict)
    """For each App whose chart's Source has the commit, a reconcile that began after that."""
    unread_since: float | None = None
    """Since when only the resources that these Apps deploy have been waited for."""

    def __post_init__(self) -> None:
        self.future.add_done_callback(lambda _: self.reconciled.cancel())


class Waiters:
    """Judges waits on a worker of its own, since it asks Git about ancestry."""

    def __init__(
        self, services: Services, queues: Queues, waits: WorkQueue[Wait, PlainItem], status_cache: StatusCache
    ) -> None:
        self._services, self._queues, self._queue, self._status_cache = services, queues, waits, status_cache
        self._waits: dict[Wait, frozenset[Key]] = {}
        self._lock = threading.Lock()
        status_cache.processed.connect(self._app_processed)
        status_cache.head_moved.connect(self._head_moved)

    def start(self) -> None:
        self._queue.start(self._look)

    def _register(self, wait: Wait) -> None:
        with self._lock:
            self._waits[wait] = frozenset(wait.apps)
        wait.future.add_done_callback(lambda _: self._forget(wait))
        wait.reconciled.add_done_callback(lambda _: self._look_soon(wait))

    def _forget(self, wait: Wait) -> None:
        with self._lock:
            del self._waits[wait]
        self._queues.timers.cancel(("awaited", id(wait)))
        self._queues.timers.cancel(("resources", id(wait)))

    def _app_processed(self, app: Key) -> None:
        with self._lock:
            concerned = [wait for wait, apps in self._waits.items() if app in apps]
        for wait in concerned:
            self._look_soon(wait)

    def _head_moved(self, _source: Key) -> None:
        with self._lock:
            waits = list(self._waits)
        for wait in waits:
            self._look_soon(wait)

    def _look_soon(self, wait: Wait) -> None:
        self._queue.put(wait, PlainItem())

    def _look(self, wait: Wait, _item: PlainItem) -> None:
        if wait.future.done():
            return
        if wait not in self._waits:
            self._register(wait)
        with contextlib.suppress(InvalidStateError):
            try:
                if (verdicts := self._verdicts(wait)) is not None:
                    wait.future.set_result(verdicts)
                elif followed_kinds(self._services) and not wait.is_manual:
                    # No signal tells of a resource that was deleted, or that turned out to be invalid.
                    look = partial(self._look_soon, wait)
                    self._queues.timers.within(("resources", id(wait)), _PAUSE_FOR_RESOURCES, look)
            except Exception as error:
                wait.future.set_exception(error)

    def _verdicts(self, wait: Wait) -> list[WaitResult] | None:
        """Returns None while the caller has to wait on."""
        configuration = self._services.configuration
        apps = self._apps_of(wait, configuration)
        if configuration.app_sets and not (apps or wait.reconciled.done()):
            return None
        having: set[Key] = set()
        if wait.condition.revision:
            apps, having = self._within_reach(wait, apps)
        if not wait.reconciled.done():
            return None
        try:
            wait.reconciled.result()
        except OvertakenError as error:
            # A trigger that came before the awaited commit was not for that one, and is repeated below.
            if not wait.trigger_again or self._has_commit(wait, apps[0].source_key, error.commit):
                raise
        if self._services.configuration is not configuration:
            self._look_soon(wait)
            return None
        if not self._have_built_charts(wait, apps, having):
            return None
        verdicts = []
        for app in apps:
            by_chart = app.chart_source_key in having and app.source_key not in having
            if (verdict := self._verdict(wait, app, by_chart=by_chart)) is None:
                return None
            if verdict.failure_reason == Reason.OUT_OF_SYNC and app.spec.mode == "manual" and wait.trigger_again:
                wait.reconciled, wait.trigger_again = wait.trigger_again(), None
                wait.reconciled.add_done_callback(lambda _: self._look_soon(wait))
                return None
            verdicts.append(verdict)
        return None if self._awaits_children(wait, apps, configuration) else verdicts

    def _apps_of(self, wait: Wait, configuration: Configuration) -> list[App]:
        """Returns the Apps to wait for. Generated ones and children come and go with the commits."""
        if wait.is_manual:
            return [configuration.app_named(str(key)) for key in wait.apps]
        if wait.configured_before is None:
            wait.configured_before = configuration.apps.keys()
        if configuration.app_sets or self._services.settings.crds or self._services.settings.flux:
            known = {key: configuration.apps[key] for key in wait.apps if key in configuration.apps}
        else:
            known = {key: configuration.app_named(str(key)) for key in wait.apps}
        followed = {app.source_key for app in known.values()}
        for source in followed or configuration.all_sources:
            for key in configuration.followers.get(source, ()):
                origin = configuration.apps[key].provenance
                if origin.app_set is not None or (origin.uid and source in followed):
                    known[key] = configuration.apps[key]
            if wait.condition.revision:
                known |= {key: configuration.apps[key] for key in configuration.chart_users.get(source, ())}
        known |= _new_children(configuration, known, wait.configured_before)
        with self._lock:
            if wait in self._waits:
                self._waits[wait] = frozenset(known)
        return [known[key] for key in sorted(known)]

    def _within_reach(self, wait: Wait, apps: list[App]) -> tuple[list[App], set[Key]]:
        """Returns the Apps that take their files or their chart from a Source with the commit, and those Sources.

        If none has it, this keeps all Apps that follow Git, and fetches again.
        """
        services, configured = self._services, self._services.configuration.sources
        used = {key for app in apps for key in (app.source_key, app.chart_source_key) if key and key in configured}
        heads = {key: services.sources.of(configured[key]).artifact for key in used}
        if not heads:
            raise GitopsdError("none of these Apps follows a Git repository", reason=Reason.NO_SOURCE)
        having = {key for key, head in heads.items() if head and self._has_commit(wait, key, head.revision.id)}
        if not having:
            pause = back_off(wait.fetches + 1, _LONGEST_PAUSE_BETWEEN_FETCHES)
            self._queues.timers.within(("awaited", id(wait)), pause, partial(self._fetch_again, wait, list(heads)))
        reach = having or heads

        def may_have_it(app: App) -> bool:
            is_new = wait.configured_before is not None and app.key not in wait.configured_before
            is_unfetched = app.source_key in heads and heads[app.source_key] is None
            return (is_new and is_unfetched) or app.source_key in reach or app.chart_source_key in reach

        return list(filter(may_have_it, apps)), having

    def _have_built_charts(self, wait: Wait, apps: list[App], having: set[Key]) -> bool:
        """No status names the commit of a chart's Source, so each such App is reconciled once that has the commit."""
        users = [app.key for app in apps if app.chart_source_key in having and app.chart_source_key != app.source_key]
        for key in users:
            if key not in wait.chart_reconciles:
                countdown = Countdown(1)
                wait.chart_reconciles[key] = countdown.future
                countdown.future.add_done_callback(lambda _: self._look_soon(wait))
                self._queues.apps.put_all([(key, AppItem(Cause.INPUT, waiters=[countdown]))])
        return all(wait.chart_reconciles[key].done() for key in users)

    def _awaits_children(self, wait: Wait, apps: list[App], configuration: Configuration) -> bool:
        """Whether one of the Apps has changed a resource, or is about to prune one, and the configuration lags."""
        services = self._services
        if wait.is_manual or not followed_kinds(services):
            return False

        def lags(app: App) -> bool:
            last = self._status_cache.last(app, services)
            if last is not None and last.result.status.ready and app.key in configuration.children:
                requeue = last.result.requeue
                if requeue.on_any_event and requeue.with_backoff:
                    return True  # A deletion was put off.
            return children.has_unread_children(services, configuration, app)

        if not any(map(lags, apps)):
            return False
        wait.unread_since = wait.unread_since or time.monotonic()
        return time.monotonic() - wait.unread_since < _LONGEST_WAIT_FOR_RESOURCES

    def _fetch_again(self, wait: Wait, sources: list[Key]) -> None:
        if not wait.future.done():
            wait.fetches += 1
            for source in sources:
                self._queues.fetch_soon(source)
            self._look_soon(wait)

    def _verdict(self, wait: Wait, app: App, *, by_chart: bool) -> WaitResult | None:
        """`by_chart` says that only the Source of the App's chart has the commit."""
        services = self._services
        # In this order, the status is never older than the commit that it is taken to be about.
        last, status = self._status_cache.last(app, services), self._status_cache.summary(app, services)
        pin = services.inventories.cached(app.key).inventory.pin
        is_held = status.suspended or status.reason is Reason.FROZEN or (pin is not None and pin.avoids is None)
        is_stuck = is_held or any(
            key and services.sources.error_of(key) for key in (app.source_key, app.chart_source_key)
        )
        if not is_stuck and (last is None or last.app != app):
            return None  # The commit may have changed its spec, which has yet to be reconciled.
        if by_chart:
            verdict = judge(wait.condition, status, "", lambda _: pin is None, is_stuck=True)
        else:
            has_commit = partial(self._has_commit, wait, app.source_key)
            verdict = judge(wait.condition, status, last.commit if last else "", has_commit, is_stuck=is_stuck)
        if verdict is None:
            return None
        return verdict._replace(status=self._status_cache.with_health_of_now(status, app, services))

    def _has_commit(self, wait: Wait, source: Key, commit: str) -> bool:
        if commit.startswith(wait.condition.revision):
            return True
        if (source, commit) not in wait.descendants:
            if (configured := self._services.configuration.all_sources.get(source)) is None:
                raise NotFoundError(f"the Source {source} is no longer configured")
            driver = self._services.sources.of(configured).driver
            descends = isinstance(driver, HasHistory) and driver.is_ancestor(wait.condition.revision, commit)
            wait.descendants[source, commit] = descends
        return wait.descendants[source, commit]


def _new_children(configuration: Configuration, apps: Collection[Key], before: Collection[Key]) -> dict[Key, App]:
    """The Apps that these have come to deploy, and that those deploy. One may come with a Source of its own."""
    found: dict[Key, App] = {}
    parents = [key for key in configuration.children if key in apps]
    while parents:
        for child in configuration.children.get(parents.pop(), ()):
            kind, key = document_of(child)
            if kind == "App" and key in configuration.apps and key not in before and key not in found:
                found[key] = configuration.apps[key]
                parents.append(key)
    return found
