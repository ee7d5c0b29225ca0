"""Callers who wait for a commit to be live, or for health. Each is looked at again when an App has had its turn."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from functools import partial

from gitopsd.core.errors import GitopsdError, NotFoundError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key
from gitopsd.core.release.wait_condition import Goal, Verdict, judge
from gitopsd.core.spec.app import App
from gitopsd.core.spec.source import NO_SOURCE
from gitopsd.daemon.queue.requests import SourceTicket
from gitopsd.daemon.queue.timers import Timers, back_off
from gitopsd.daemon.queue.workqueue import WorkQueue
from gitopsd.daemon.status_cache import Board
from gitopsd.runtime.services import Engine
from gitopsd.source.git.repository import Repository

_LONGEST_PAUSE_BETWEEN_FETCHES = 10.0


@dataclass(eq=False)
class Wait:
    apps: Sequence[Key]
    goal: Goal
    passes: "Future[None]"
    """Of its trigger. Nothing from before them is judged."""
    trigger_again: Callable[[], "Future[None]"] | None = None
    """For a trigger by name, which a manual App needs once more if the commit comes late."""
    is_by_name: bool = False
    future: "Future[list[Verdict]]" = field(default_factory=Future)
    fetches: int = 0
    descendants: dict[tuple[Key, str], bool] = field(default_factory=dict)


class Arrivals:
    _engine: Engine

    def __init__(self, board: Board, timers: Timers, fetch: Callable[[Key], None]) -> None:
        self._board, self._timers, self._fetch = board, timers, fetch
        # Not on the Apps' workers, since Git is asked about ancestry.
        self.queue: WorkQueue[Wait, SourceTicket] = WorkQueue("arrival", 1, lambda wait, _: self._look(wait))
        self._waits: dict[Wait, frozenset[Key]] = {}
        self._lock = threading.Lock()
        board.listeners.append(self._had_its_turn)

    def start(self, engine: Engine) -> None:
        self._engine = engine
        self.queue.start()

    def add(self, wait: Wait) -> None:
        with self._lock:
            self._waits[wait] = frozenset(wait.apps)
        wait.future.add_done_callback(lambda _: self._forget(wait))
        wait.passes.add_done_callback(lambda _: self._look_soon(wait))
        self._look_soon(wait)

    def _forget(self, wait: Wait) -> None:
        with self._lock:
            del self._waits[wait]
        self._timers.cancel(("awaited", id(wait)))
        wait.passes.cancel()

    def _had_its_turn(self, app: Key) -> None:
        with self._lock:
            concerned = [wait for wait, apps in self._waits.items() if app in apps]
        for wait in concerned:
            self._look_soon(wait)

    def _look_soon(self, wait: Wait) -> None:
        self.queue.put(wait, SourceTicket())

    def _look(self, wait: Wait) -> None:
        if wait.future.done():
            return
        with contextlib.suppress(InvalidStateError):
            try:
                if (verdicts := self._verdicts(wait)) is not None:
                    wait.future.set_result(verdicts)
            except Exception as error:
                wait.future.set_exception(error)

    def _verdicts(self, wait: Wait) -> list[Verdict] | None:
        configuration = self._engine.configuration
        apps = self._apps_of(wait, configuration)
        if configuration.app_sets and not (apps or wait.passes.done()):
            return None
        if wait.goal.revision:
            apps = self._within_reach(wait, apps)
        if not wait.passes.done():
            return None
        wait.passes.result()
        if self._engine.configuration is not configuration:
            self._look_soon(wait)
            return None
        verdicts = []
        for app in apps:
            if (verdict := self._verdict(wait, app)) is None:
                return None
            if verdict.miss == "OutOfSync" and app.spec.mode == "manual" and wait.trigger_again:
                wait.passes, wait.trigger_again = wait.trigger_again(), None
                wait.passes.add_done_callback(lambda _: self._look_soon(wait))
                return None
            verdicts.append(verdict)
        return verdicts

    def _apps_of(self, wait: Wait, configuration: Configuration) -> list[App]:
        """Generated Apps come and go with the commits that are waited for."""
        if wait.is_by_name or not configuration.app_sets:
            return [configuration.app_named(str(key)) for key in wait.apps]
        known = {key: configuration.apps[key] for key in wait.apps if key in configuration.apps}
        sources = {app.source_key for app in known.values()} or configuration.followed
        for key, app in configuration.apps.items():
            if app.provenance.app_set is not None and app.source_key in sources:
                known[key] = app
        with self._lock:
            if wait in self._waits:
                self._waits[wait] = frozenset(known)
        return [known[key] for key in sorted(known)]

    def _within_reach(self, wait: Wait, apps: list[App]) -> list[App]:
        """Those whose Source has the commit. While none has, all that follow Git, which is then fetched again."""
        engine = self._engine
        followed = {app.source_key: engine.configuration.followed[app.source_key] for app in apps}
        heads = {key: engine.sources.of(source).snapshot for key, source in followed.items() if source is not NO_SOURCE}
        if not heads:
            raise GitopsdError("none of these Apps follows a Git repository", reason="NoSource")
        having = {key for key, head in heads.items() if head and self._has_commit(wait, key, head.commit.hash)}
        if not having:
            pause = back_off(wait.fetches + 1, _LONGEST_PAUSE_BETWEEN_FETCHES)
            self._timers.within(("awaited", id(wait)), pause, partial(self._fetch_again, wait, list(heads)))
        return [app for app in apps if app.source_key in (having or heads)]

    def _fetch_again(self, wait: Wait, sources: list[Key]) -> None:
        if not wait.future.done():
            wait.fetches += 1
            for source in sources:
                self._fetch(source)
            self._look_soon(wait)

    def _verdict(self, wait: Wait, app: App) -> Verdict | None:
        engine = self._engine
        # In this order, the outcome is never older than the commit that it is taken to be about.
        latest, outcome = self._board.latest.get(app.key), self._board.summary(app, engine)
        pin = engine.inventories.cached(app.key).inventory.pin
        is_held = outcome.suspended or outcome.reason == "Frozen" or (pin is not None and pin.avoids is None)
        is_stuck = is_held or engine.sources.error_of(app.source_key) is not None
        has_commit = partial(self._has_commit, wait, app.source_key)
        verdict = judge(wait.goal, outcome, latest.commit if latest else "", has_commit, is_stuck=is_stuck)
        return verdict and verdict._replace(outcome=self._board.with_health_of_now(outcome, app, engine))

    def _has_commit(self, wait: Wait, source: Key, commit: str) -> bool:
        if commit.startswith(wait.goal.revision):
            return True
        if (source, commit) not in wait.descendants:
            if (followed := self._engine.configuration.followed.get(source)) is None:
                raise NotFoundError(f"the Source {source} is no longer configured")
            repository = self._engine.sources.of(followed).repository
            descends = isinstance(repository, Repository) and repository.is_ancestor(wait.goal.revision, commit)
            wait.descendants[source, commit] = descends
        return wait.descendants[source, commit]
