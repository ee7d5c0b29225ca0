"""Answers callers who wait for a commit to be live, or for health. A wait is judged again whenever its Apps run."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from functools import partial

from gitopsd.core.errors import GitopsdError, NotFoundError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.release.wait_condition import WaitCondition, WaitResult, judge
from gitopsd.core.spec.app import App
from gitopsd.core.spec.source import NO_SOURCE
from gitopsd.daemon.queue.queues import Queues
from gitopsd.daemon.queue.timers import back_off
from gitopsd.daemon.queue.workqueue import PlainItem, WorkQueue
from gitopsd.daemon.status_cache import StatusCache
from gitopsd.runtime.services import Services
from gitopsd.source.driver import HasHistory

_LONGEST_PAUSE_BETWEEN_FETCHES = 10.0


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
            except Exception as error:
                wait.future.set_exception(error)

    def _verdicts(self, wait: Wait) -> list[WaitResult] | None:
        """Returns None while the caller has to wait on."""
        configuration = self._services.configuration
        apps = self._apps_of(wait, configuration)
        if configuration.app_sets and not (apps or wait.reconciled.done()):
            return None
        if wait.condition.revision:
            apps = self._within_reach(wait, apps)
        if not wait.reconciled.done():
            return None
        wait.reconciled.result()
        if self._services.configuration is not configuration:
            self._look_soon(wait)
            return None
        verdicts = []
        for app in apps:
            if (verdict := self._verdict(wait, app)) is None:
                return None
            if verdict.failure_reason == Reason.OUT_OF_SYNC and app.spec.mode == "manual" and wait.trigger_again:
                wait.reconciled, wait.trigger_again = wait.trigger_again(), None
                wait.reconciled.add_done_callback(lambda _: self._look_soon(wait))
                return None
            verdicts.append(verdict)
        return verdicts

    def _apps_of(self, wait: Wait, configuration: Configuration) -> list[App]:
        """Returns the Apps to wait for. Generated ones come and go with the commits that are waited for."""
        if wait.is_manual or not configuration.app_sets:
            return [configuration.app_named(str(key)) for key in wait.apps]
        known = {key: configuration.apps[key] for key in wait.apps if key in configuration.apps}
        sources = {app.source_key for app in known.values()} or configuration.all_sources
        for key, app in configuration.apps.items():
            if app.provenance.app_set is not None and app.source_key in sources:
                known[key] = app
        with self._lock:
            if wait in self._waits:
                self._waits[wait] = frozenset(known)
        return [known[key] for key in sorted(known)]

    def _within_reach(self, wait: Wait, apps: list[App]) -> list[App]:
        """Keeps the Apps whose Source has the commit. If none has, keeps all that follow Git and fetches again."""
        services = self._services
        sources = {app.source_key: services.configuration.all_sources[app.source_key] for app in apps}
        heads = {
            key: services.sources.of(source).artifact for key, source in sources.items() if source is not NO_SOURCE
        }
        if not heads:
            raise GitopsdError("none of these Apps follows a Git repository", reason=Reason.NO_SOURCE)
        having = {key for key, head in heads.items() if head and self._has_commit(wait, key, head.revision.id)}
        if not having:
            pause = back_off(wait.fetches + 1, _LONGEST_PAUSE_BETWEEN_FETCHES)
            self._queues.timers.within(("awaited", id(wait)), pause, partial(self._fetch_again, wait, list(heads)))
        return [app for app in apps if app.source_key in (having or heads)]

    def _fetch_again(self, wait: Wait, sources: list[Key]) -> None:
        if not wait.future.done():
            wait.fetches += 1
            for source in sources:
                self._queues.fetch_soon(source)
            self._look_soon(wait)

    def _verdict(self, wait: Wait, app: App) -> WaitResult | None:
        services = self._services
        # In this order, the status is never older than the commit that it is taken to be about.
        last, status = self._status_cache.last(app, services), self._status_cache.summary(app, services)
        pin = services.inventories.cached(app.key).inventory.pin
        is_held = status.suspended or status.reason is Reason.FROZEN or (pin is not None and pin.avoids is None)
        is_stuck = is_held or services.sources.error_of(app.source_key) is not None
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
