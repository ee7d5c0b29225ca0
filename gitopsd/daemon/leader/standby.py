"""Keeps a standby's cache warm, so that it can repair drift even if it takes over while the remotes are down.

It watches the stored state, and fetches what the leader records there: each Source's commit, and the charts and remote
bases of each App's revision. So it polls no remote, and it writes nothing to the cluster.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import structlog

from gitopsd.config.schema import API_VERSION
from gitopsd.core.errors import GitopsdError
from gitopsd.core.inventory import history
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.identity import Key
from gitopsd.core.render.inputs import InputKind
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.daemon.queue.fetch_queue import FetchQueue
from gitopsd.daemon.queue.timers import back_off
from gitopsd.daemon.queue.workqueue import PlainItem
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.context import Context
from gitopsd.runtime.fetches import Server
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import STATE_TIMEOUT, CurrentConfiguration, Role, Services
from gitopsd.source.empty import EmptyDriver
from gitopsd.state.watch import Subject

log = structlog.get_logger()

_TICK = 0.5
_LONGEST_PAUSE = 60.0
_CLEAN_THE_CACHE_EVERY = 3600.0


def keep_warm(
    settings: Settings, current: CurrentConfiguration, home: ClusterClient, is_standby: Callable[[], bool]
) -> None:
    """Runs until the daemon stops, and works whenever another one leads."""
    failures = 0
    while not home.ctx.cancelled.wait(back_off(failures, _LONGEST_PAUSE) if failures else _TICK):
        if not is_standby():
            continue
        term = replace(home, ctx=Context())
        try:
            services = Services(settings, current, term, Role(helpers=0, writes=False, is_daemon=True))
            failures, warmer = 0, _Warmer(services)
            try:
                warmer.start()
                while not home.ctx.cancelled.wait(_TICK) and is_standby():
                    warmer.tick()
            finally:
                warmer.close()
        except GitopsdError as error:
            failures += 1
            if failures == 1:
                log.warning("cannot keep the cache warm", reason=error.reason, message=error.message)
        except Exception:
            failures += 1
            log.exception("unexpected error", worker="standby")


class _Warmer:
    """Lasts for as long as the daemon stands by."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._queue: FetchQueue[Subject, PlainItem] = FetchQueue()
        self._configuration = services.configuration
        self._failures: Counter[Subject] = Counter()
        self._retry_at: dict[Subject, float] = {}
        self._cleaned_at = time.monotonic()
        self._lock = threading.Lock()

    def start(self) -> None:
        services = self._services
        services.listeners.state_changed.connect(lambda role, key: self._queue.put(Subject(role, key), PlainItem()))
        self._queue.put_all((Subject("source", key), PlainItem()) for key in self._configuration.sources)
        self._queue.put_all((Subject("inventory", key), PlainItem()) for key in services.inventories.apps())
        self._queue.start(self._process, self._server_of)

    def tick(self) -> None:
        """Follows the configuration, which may get here later than the state does, and repeats what has failed."""
        services, now = self._services, time.monotonic()
        before, self._configuration = self._configuration, services.configuration
        due = []
        if (after := self._configuration) is not before:
            services.sources.keep_only(after.sources)
            due += [
                Subject("source", key) for key, source in after.sources.items() if before.sources.get(key) != source
            ]
            due += [Subject("inventory", key) for key in after.apps.keys() - before.apps.keys()]
        with self._lock:
            due += [subject for subject, moment in self._retry_at.items() if moment <= now]
            for subject in due:
                self._retry_at.pop(subject, None)
        self._queue.put_all((subject, PlainItem()) for subject in due)
        if now - self._cleaned_at > _CLEAN_THE_CACHE_EVERY:
            self._cleaned_at = now
            services.sources.delete_unused_caches()

    def close(self) -> None:
        self._queue.close()
        self._services.home.ctx.cancelled.set()
        self._services.close()

    def _server_of(self, subject: Subject) -> Server:
        source = self._configuration.sources.get(subject.key) if subject.role == "source" else None
        return Server.at(subject.key.namespace, source.spec.remote if source else "")

    def _process(self, subject: Subject, _item: PlainItem) -> None:
        try:
            if subject.role == "source":
                self._fetch_commit(subject.key)
            elif subject.role == "inventory":
                self._fetch_inputs(subject.key)
            self._failures.pop(subject, None)
        except GitopsdError as error:
            with self._lock:
                self._failures[subject] += 1
                self._retry_at[subject] = time.monotonic() + back_off(self._failures[subject], _LONGEST_PAUSE)
            if self._failures[subject] == 1 and not self._services.home.ctx.cancelled.is_set():
                log.warning("cannot keep the cache warm", name=str(subject.key), message=error.message)

    def _fetch_commit(self, key: Key) -> None:
        services, configuration = self._services, self._services.configuration
        # Only the leader expands the AppSets, so a standby cannot tell which Sources their Apps need.
        if (source := (configuration.sources if configuration.app_sets else configuration.polled).get(key)) is None:
            return
        services.commits.reload(services.home.with_timeout(STATE_TIMEOUT), key)
        driver = services.sources.of(source).driver
        for commit in services.commits_of(source)[:1]:
            if driver.cached(commit) is None:
                driver.fetch_revision(commit)
            log.debug("commit cached", source=str(key), revision=commit)

    def _fetch_inputs(self, key: Key) -> None:
        services, configuration = self._services, self._services.configuration
        if key not in configuration.apps and not configuration.app_sets:
            return
        inventory = services.state_watch.current(services.home.with_timeout(STATE_TIMEOUT), key).inventory
        if not services.inventories.is_ours(key) or (revision := history.last_to_write(inventory.history)) is None:
            return
        for input_key, _ in revision.fetched:
            if input_key[0] in (InputKind.CHART, InputKind.GIT):
                app = configuration.apps.get(key) or _stand_in(inventory)
                ctx = services.home.ctx.with_timeout(app.spec.timeout)
                build = BuildRequest(app, EmptyDriver().fetch(), ctx, time.monotonic(), revision)
                services.inputs.digest_of(build, input_key)


def _stand_in(inventory: Inventory) -> App:
    """Returns a generated App, as far as a fetch needs it: its namespace, and the account that reads its Secrets."""
    spec: dict[str, object] = {"sourceRef": {"name": "generated"}}
    if inventory.access.account:
        spec["serviceAccountName"] = inventory.access.account
    return App.model_validate(
        {"apiVersion": API_VERSION, "kind": "App", "metadata": inventory.app._asdict(), "spec": spec}
    )
