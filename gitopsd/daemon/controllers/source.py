"""The workers that poll Sources. They are not the Apps' workers, so a slow remote delays no repair."""

import time
from collections import Counter
from collections.abc import Callable

import structlog

from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key
from gitopsd.core.render.artifact import Snapshot
from gitopsd.core.spec.source import NO_SOURCE
from gitopsd.daemon.controllers.app import Passes
from gitopsd.daemon.controllers.notifying import tell_of_fetch
from gitopsd.daemon.queue.requests import AppTicket, Cause, SourceTicket
from gitopsd.daemon.queue.timers import Timers, back_off
from gitopsd.daemon.queue.workqueue import Urgency, WorkQueue
from gitopsd.report.metrics import Metrics
from gitopsd.report.notifying.notifications import Notifications
from gitopsd.runtime.services import Engine
from gitopsd.runtime.sources import Followed

log = structlog.get_logger()

_WORKERS = 16
_TIDY_SECONDS = 3600.0


class Fetching:
    _engine: Engine

    def __init__(
        self, timers: Timers, passes: Passes, metrics: Metrics, notifications: Notifications, expand: Callable[[], None]
    ) -> None:
        """`expand` returns once the AppSets have been expanded at the commits of now."""
        self._expand, self._notifications = expand, notifications
        self._timers, self._passes, self._metrics = timers, passes, metrics
        self.queue: WorkQueue[Key, SourceTicket] = WorkQueue("source", _WORKERS, self._run)
        self._announced: dict[Key, Snapshot | None] = {}
        self._failures: Counter[Key] = Counter()
        self._errors: dict[Key, str] = {}
        self._tidied_at = time.monotonic()
        self.observers: list[Callable[[Followed], None]] = []

    def start(self, engine: Engine) -> None:
        self._engine = engine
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

    def fetched(self, followed: Followed, moved: bool, seconds: float) -> None:
        """Hears of every fetch, those that a pass makes to learn another App's claims too."""
        key, error, snapshot = followed.source.key, followed.error, followed.snapshot
        if followed.source is NO_SOURCE:
            return
        if not followed.source.spec.suspend:
            self._metrics.count_fetch(key, seconds, succeeded=error is None)
        tell_of_fetch(self._notifications, followed)
        for observer in self.observers:
            observer(followed)
        problem = error.message if error else ""
        if problem != self._errors.get(key, ""):
            self._errors[key] = problem
            if error is None:
                log.info("fetching works again", source=str(key))
            else:
                log.error("fetch failed", source=str(key), reason=error.reason, message=problem)
        if error is not None and key in self._engine.configuration.unpolled and not self._failures[key]:
            self._timers.within(("refetch", key), 1, lambda: self._poll(key))  # No poll would ever clear the error.
        if moved and snapshot is not None:
            log.info("new commit", source=str(key), revision=snapshot.commit.hash)
            self.queue.put(key, SourceTicket(fetch=False))

    def _poll(self, key: Key) -> None:
        self.queue.put(key, SourceTicket(Urgency.COMMIT))

    def _run(self, key: Key, ticket: SourceTicket) -> None:
        others: list[tuple[Key, AppTicket]] = []
        try:
            others = self._tickets_after(key, fetch=ticket.fetch)
        finally:
            # Together, so that the pass which applies the commit is the one that a waiting caller hears of.
            self._passes.queue.put_all([*ticket.then.items(), *others])
            for call in ticket.afterwards:
                call()
        if time.monotonic() - self._tidied_at > _TIDY_SECONDS:
            self._tidied_at = time.monotonic()
            self._engine.sources.delete_unused_caches()

    def _tickets_after(self, key: Key, *, fetch: bool) -> list[tuple[Key, AppTicket]]:
        engine = self._engine
        source = engine.configuration.followed.get(key)
        if source is None:
            return []
        followed = engine.sources.fetch(source) if fetch else engine.sources.of(source)
        if fetch and followed.error is not None:
            self._failures[key] += 1
            pause = back_off(self._failures[key], source.spec.interval)
            self._timers.within(("refetch", key), pause, lambda: self._poll(key))
        elif fetch:
            self._failures.pop(key, None)
        if any(key in expansion.commits for expansion in engine.configuration.expansions.values()):
            self._expand()
        if key in self._announced and self._announced[key] is followed.snapshot:
            return []
        self._announced[key] = followed.snapshot
        apps = engine.configuration.apps.values()
        return [(app.key, AppTicket(Cause.COMMIT)) for app in apps if app.source_key == key] + [
            (app.key, AppTicket(Cause.INPUT)) for app in apps if app.chart_source_key == key != app.source_key
        ]
