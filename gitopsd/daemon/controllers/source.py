"""Polls the Sources, and queues the Apps that a new commit concerns.

A commit starts here. Each Source's timer calls `_poll`, which puts it on the queue. A worker runs `_process`, which
fetches, has the AppSets expanded, and puts the Apps that it concerns on the Apps' queue. It goes on in `app.py`.
These workers are not the Apps', so a slow remote delays no repair. They also fetch whatever a reconcile lacks, such as
a chart or an earlier commit: see `runtime/fetches.py`.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

import structlog

from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.source import NO_SOURCE
from gitopsd.daemon.controllers.followers import Followers
from gitopsd.daemon.controllers.reporting import Reporter
from gitopsd.daemon.queue.queues import Queues
from gitopsd.daemon.queue.requests import AppItem, Cause, Countdown, SourceItem, Sweep, Triggered
from gitopsd.daemon.queue.timers import back_off
from gitopsd.daemon.queue.workqueue import Priority
from gitopsd.runtime.fetches import SLOW_AFTER, Fetch, Server
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceState

log = structlog.get_logger()

_CLEAN_THE_CACHE_EVERY = 3600.0
_HEAD_START = 1.0
"""A trigger for all Apps lets those that a commit concerns go first, for at most so many seconds."""
_FEW_APPS = 50
"""So few others would hardly be in their way."""
FIRST_FETCH_IS_OVERDUE_AFTER = 5.0


class SourceController:
    def __init__(
        self, services: Services, queues: Queues, reporter: Reporter, followers: Followers, expand: Callable[[], None]
    ) -> None:
        """`expand` returns once the AppSets have been expanded at the commits that their Sources stand at."""
        self._services, self._queues, self._reporter, self._expand = services, queues, reporter, expand
        self._followers = followers
        self._announced: dict[Key, Artifact | None] = {}
        """The artifact that each Source's Apps were last queued for."""
        self._copiers: dict[Key, list[Key]] = {}
        """For each Source, those that are composed from it."""
        self._passed_on: dict[Key, tuple[Artifact | None, str]] = {}
        """The artifact and the error that each Source's copiers were last queued for."""
        self._failures: Counter[Key] = Counter()
        self._cleaned_at = time.monotonic()
        services.sources.fetched.connect(self._fetched)
        services.fetches.requested.connect(self._requested)

    def start(self) -> None:
        self._queues.sources.start(self._process, self._server_of)

    def reconfigure(self, before: Configuration, after: Configuration) -> None:
        timers = self._queues.timers
        for key in (before.polled.keys() - after.polled.keys()) | (before.unpolled - after.all_sources.keys()):
            timers.cancel(("poll", key))
            timers.cancel(("refetch", key))
            self._reporter.forget_source(key)
            self._announced.pop(key, None)
            self._passed_on.pop(key, None)
            self._followers.forget(key)
            self._failures.pop(key, None)
        new, copiers = [], defaultdict[Key, list[Key]](list)
        for key, source in after.polled.items():
            for input_key in source.input_keys:
                copiers[input_key].append(key)
        self._copiers = copiers
        for key, source in after.polled.items():
            if before.polled.get(key) != source:
                if source.spec.remote:
                    timers.every(("poll", key), source.spec.interval, partial(self._poll, key))
                else:
                    timers.cancel(("poll", key))  # Its inputs are polled, and it hears of their changes.
                self._poll(key)
                new.append(key)
            elif any(before.sources.get(one) != after.sources.get(one) for one in source.input_keys):
                self._poll(key)
        if new:
            timers.within(("overdue", time.monotonic()), FIRST_FETCH_IS_OVERDUE_AFTER, partial(self._note_overdue, new))

    def _note_overdue(self, sources: list[Key]) -> None:
        """Queues the Apps of each of these Sources that has yet to answer for the first time."""
        configuration = self._services.configuration
        for key in configuration.polled.keys() & sources:
            source_state = self._services.sources.of(configuration.polled[key])
            if source_state.artifact is None and not source_state.asked_at:
                source_state.is_overdue = True
                self._queues.apps.put_all((app, AppItem(Cause.RETRY)) for app in configuration.followers.get(key, ()))

    def _poll(self, key: Key) -> None:
        self._queues.sources.put(key, SourceItem(inputs_after=0))

    def _requested(self, fetch: Fetch) -> None:
        self._queues.timers.within(("slow", id(fetch)), SLOW_AFTER, partial(self._services.fetches.note_slow, fetch))
        self._queues.sources.put(fetch, SourceItem(Priority.NAMED))

    def _server_of(self, key: Key | Fetch) -> Server | None:
        if isinstance(key, Fetch):
            return key.remote.server
        source = self._services.configuration.all_sources.get(key)
        return None if source is None else self._services.sources.server_of(source)

    def _process(self, key: Key | Fetch, item: SourceItem) -> None:
        if isinstance(key, Fetch):
            self._services.fetches.run(key)
            self._queues.timers.cancel(("slow", id(key)))
            return
        concerned: list[tuple[Key, AppItem]] = []
        try:
            if (source_state := self._fetch(key, item)) is not None:
                fetched = source_state.artifact
                # A commit's generated Apps must exist before any reconcile hears of it.
                if any(key in expansion.commits for expansion in self._services.configuration.expansions.values()):
                    self._expand()
                self._bind_triggers(item, fetched)
                concerned = self._apps_to_tell(key, source_state)
        finally:
            # The triggered Apps are queued together with those that the commit concerns. Each then gets one reconcile,
            # and that is the one which its caller waits for.
            first = [*item.then.items(), *concerned]
            if item.sweeps:
                self._sweep(key, item.sweeps, first)
            else:
                self._queues.apps.put_all(first)
            for call in item.afterwards:
                call()
        if time.monotonic() - self._cleaned_at > _CLEAN_THE_CACHE_EVERY:
            self._cleaned_at = time.monotonic()
            self._services.sources.delete_unused_caches()

    def _fetch(self, key: Key, item: SourceItem) -> SourceState | None:
        """Returns None for a Source that is no longer configured."""
        if (source := self._services.configuration.all_sources.get(key)) is None:
            return None
        if not item.fetch:
            return self._services.sources.of(source)
        source_state = self._services.sources.fetch(source, inputs_after=item.inputs_after)
        if source_state.error is None:
            self._failures.pop(key, None)
        else:
            self._failures[key] += 1
            self._retry(key, back_off(self._failures[key], source.spec.interval))
        return source_state

    def _bind_triggers(self, item: SourceItem, fetched: Artifact | None) -> None:
        for key, asked in item.then.items():
            app = self._services.configuration.apps.get(key)
            if Cause.BY_NAME in asked.causes and app is not None and fetched is not None:
                asked.triggered = Triggered(app, fetched)

    def _apps_to_tell(self, key: Key, source_state: SourceState) -> list[tuple[Key, AppItem]]:
        artifact = source_state.artifact
        if key in self._announced and self._announced[key] is artifact:
            return []
        self._announced[key] = artifact
        concerned = self._followers.announce(key, source_state.driver, artifact)
        chart_users = self._followers.chart_users(key, artifact)
        items = [(app, AppItem(Cause.COMMIT)) for app in concerned]
        return items + [(app, AppItem(Cause.INPUT)) for app in chart_users]

    def _sweep(self, key: Key, sweeps: list[Sweep], first: list[tuple[Key, AppItem]]) -> None:
        """Queues `first`, and every App of the Source. A worker on each of the others would slow those down."""
        queue, timers = self._queues.apps, self._queues.timers
        apps, ahead = self._services.configuration.followers.get(key, []), {app for app, _ in first}
        for sweep in sweeps:
            sweep.waiter.expect(len(apps))
            sweep.waiter.count()

        def asked(*, is_ahead: bool) -> list[tuple[Key, AppItem]]:
            waiters, asked_at = [sweep.waiter for sweep in sweeps], sweeps[-1].asked_at
            chosen = [app for app in apps if (app in ahead) is is_ahead]
            return [(app, AppItem(Cause.ASKED, waiters=waiters.copy(), asked_at=asked_at)) for app in chosen]

        if not first or len(apps) - len(ahead) <= _FEW_APPS:
            queue.put_all([*first, *asked(is_ahead=True), *asked(is_ahead=False)])
            return
        head_start = Countdown(len(first))
        for _, item in first:
            item.waiters.append(head_start)
        head_start.future.add_done_callback(lambda _: queue.put_all(asked(is_ahead=False)))
        timers.within(("sweep", id(head_start)), _HEAD_START, head_start.future.cancel)
        queue.put_all([*first, *asked(is_ahead=True)])

    def _retry(self, key: Key, seconds: float) -> None:
        self._queues.timers.within(("refetch", key), seconds, partial(self._poll, key))

    def _fetched(self, source_state: SourceState, moved: bool, seconds: float) -> None:
        """Hears of every fetch, including those that a reconcile asks for to learn another App's claims."""
        if source_state.source is NO_SOURCE:
            return
        key = source_state.source.key
        self._reporter.fetched(source_state, seconds)
        if source_state.error is not None and key in self._services.configuration.unpolled and not self._failures[key]:
            self._retry(key, 1)  # No poll would ever clear the error.
        outcome = source_state.artifact, source_state.error.message if source_state.error else ""
        if self._passed_on.get(key) != outcome:
            self._passed_on[key] = outcome
            self._queues.sources.put_all((one, SourceItem(inputs_after=0)) for one in self._copiers.get(key, ()))
        if moved and source_state.artifact is not None:
            log.info("new commit", source=str(key), revision=source_state.artifact.revision.id)
            # If a reconcile asked for this fetch, nothing else would queue the Source's Apps.
            self._queues.sources.put(key, SourceItem(fetch=False, inputs_after=0))
