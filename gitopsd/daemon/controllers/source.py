"""The workers that poll Sources. They are not the Apps' workers, so a slow remote delays no repair."""

import time
from collections import Counter
from collections.abc import Callable

import structlog

from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.source import NO_SOURCE
from gitopsd.daemon.controllers.app import AppController
from gitopsd.daemon.controllers.notifying import tell_of_fetch
from gitopsd.daemon.queue.requests import AppItem, Cause, SourceItem
from gitopsd.daemon.queue.timers import Timers, back_off
from gitopsd.daemon.queue.workqueue import Priority, WorkQueue
from gitopsd.report.metrics import Metrics
from gitopsd.report.notifying.notifications import Notifications
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceState

log = structlog.get_logger()

_WORKERS = 16
_TIDY_SECONDS = 3600.0


class SourceController:
    _services: Services

    def __init__(
        self,
        timers: Timers,
        passes: AppController,
        metrics: Metrics,
        notifications: Notifications,
        expand: Callable[[], None],
    ) -> None:
        """`expand` returns once the AppSets have been expanded at the commits of now."""
        self._expand, self._notifications = expand, notifications
        self._timers, self._app_controller, self._metrics = timers, passes, metrics
        self.queue: WorkQueue[Key, SourceItem] = WorkQueue("source", _WORKERS, self._run)
        self._announced: dict[Key, Artifact | None] = {}
        self._failures: Counter[Key] = Counter()
        self._errors: dict[Key, str] = {}
        self._tidied_at = time.monotonic()
        self.observers: list[Callable[[SourceState], None]] = []

    def start(self, services: Services) -> None:
        self._services = services
        self.queue.start()

    def reconfigure(self, before: Configuration, after: Configuration) -> None:
        for key in before.polled.keys() - after.polled.keys():
            self._timers.cancel(("poll", key))
            self._metrics.forget_source(key)
            for table in (self._announced, self._failures, self._errors):
                table.pop(key, None)
        for key, source in after.polled.items():
            if before.polled.get(key) != source:
                self._timers.every(("poll", key), source.spec.interval, lambda key=key: self._poll(key))  # type: ignore[misc]
                self._poll(key)

    def fetched(self, source_state: SourceState, moved: bool, seconds: float) -> None:
        """Hears of every fetch, those that a pass makes to learn another App's claims too."""
        key, error, artifact = source_state.source.key, source_state.error, source_state.artifact
        if source_state.source is NO_SOURCE:
            return
        if not source_state.source.spec.suspend:
            self._metrics.count_fetch(key, seconds, succeeded=error is None)
        tell_of_fetch(self._notifications, source_state)
        for observer in self.observers:
            observer(source_state)
        problem = error.message if error else ""
        if problem != self._errors.get(key, ""):
            self._errors[key] = problem
            if error is None:
                log.info("fetching works again", source=str(key))
            else:
                log.error("fetch failed", source=str(key), reason=error.reason, message=problem)
        if error is not None and key in self._services.configuration.unpolled and not self._failures[key]:
            self._timers.within(("refetch", key), 1, lambda: self._poll(key))  # No poll would ever clear the error.
        if moved and artifact is not None:
            log.info("new commit", source=str(key), revision=artifact.revision.id)
            self.queue.put(key, SourceItem(fetch=False))

    def _poll(self, key: Key) -> None:
        self.queue.put(key, SourceItem(Priority.COMMIT))

    def _run(self, key: Key, item: SourceItem) -> None:
        others: list[tuple[Key, AppItem]] = []
        try:
            others = self._tickets_after(key, fetch=item.fetch)
        finally:
            # Together, so that the pass which applies the commit is the one that a waiting caller hears of.
            self._app_controller.queue.put_all([*item.then.items(), *others])
            for call in item.afterwards:
                call()
        if time.monotonic() - self._tidied_at > _TIDY_SECONDS:
            self._tidied_at = time.monotonic()
            self._services.sources.delete_unused_caches()

    def _tickets_after(self, key: Key, *, fetch: bool) -> list[tuple[Key, AppItem]]:
        services = self._services
        source = services.configuration.all_sources.get(key)
        if source is None:
            return []
        source_state = services.sources.fetch(source) if fetch else services.sources.of(source)
        if fetch and source_state.error is not None:
            self._failures[key] += 1
            pause = back_off(self._failures[key], source.spec.interval)
            self._timers.within(("refetch", key), pause, lambda: self._poll(key))
        elif fetch:
            self._failures.pop(key, None)
        if any(key in expansion.commits for expansion in services.configuration.expansions.values()):
            self._expand()
        if key in self._announced and self._announced[key] is source_state.artifact:
            return []
        self._announced[key] = source_state.artifact
        apps = services.configuration.apps.values()
        return [(app.key, AppItem(Cause.COMMIT)) for app in apps if app.source_key == key] + [
            (app.key, AppItem(Cause.INPUT)) for app in apps if app.chart_source_key == key != app.source_key
        ]
