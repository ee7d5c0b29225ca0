"""Takes some Apps through their rollouts with no daemon, in the order of their dependencies."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.objects.identity import CRD, NAMESPACE, Key
from gitopsd.core.release import dependencies
from gitopsd.core.release.dependencies import Blocker
from gitopsd.core.render.artifact import Snapshot
from gitopsd.core.spec.app import App
from gitopsd.core.spec.source import Source
from gitopsd.core.status import WRITES, AppOutcome
from gitopsd.reconcile.claims import Standpoint
from gitopsd.reconcile.result import Result, failed, health_has_moved, merge_statuses, suspended
from gitopsd.reconcile.steering import steer
from gitopsd.reconcile.work import Ask
from gitopsd.runtime.services import Engine

_LONGEST_SLEEP = 1.0  # A signal that reaches another thread does not end the wait.


class Run:
    def __init__(
        self,
        engine: Engine,
        apps: Sequence[App],
        snapshot_of: Callable[[Source], Snapshot],
        ask: Ask,
        tell: Callable[[Result, AppOutcome | None], None],
    ) -> None:
        """`tell` hears of each pass, and of the outcome before it."""
        self._engine, self._apps, self._ask, self._tell = engine, apps, ask, tell
        self._standpoints: dict[Key, Standpoint | GitopsdError] = {}
        self._results: dict[Key, Result] = {}
        self._wake_at: dict[Key, float] = {}
        configured = engine.configuration.apps
        needed = {key for app in apps for key in app.dependency_keys if key in configured and not ask.dry}
        self._bystanders = [configured[key] for key in needed - {app.key for app in apps}]

        def fetch(key: Key) -> None:
            source = engine.configuration.followed[key]
            try:
                self._standpoints[key] = Standpoint(source, snapshot_of(source))
            except GitopsdError as error:
                self._standpoints[key] = error

        engine.fanout.each(fetch, list({app.source_key for app in (*apps, *self._bystanders) if not app.spec.suspend}))

    def once(self) -> list[AppOutcome]:
        self._reconcile(self._apps)
        return self._outcomes()

    def to_the_end(self, changed: threading.Event) -> list[AppOutcome]:
        self._engine.fanout.each(self._look_at, self._bystanders)
        self._reconcile(self._apps)
        if any(_defines_something(result.outcome) for result in self._results.values()):
            self._reconcile([app for app in self._apps if _failed_before_writing(self._results[app.key])])
        while waiting := [app for app in self._apps if self._results[app.key].outcome.progressing]:
            self._engine.follow_health()
            changed.clear()
            if due := list(filter(self._is_due, waiting)):
                self._reconcile(due)
                continue
            if self._ask.progress is not None:
                self._ask.progress("Waiting for Apps", len(self._apps) - len(waiting), len(self._apps))
            wake_at = min(self._wake_at[app.key] for app in waiting)
            changed.wait(min(wake_at - time.monotonic(), _LONGEST_SLEEP))
        return self._outcomes()

    def _outcomes(self) -> list[AppOutcome]:
        return [self._results[app.key].outcome for app in self._apps]

    def _is_due(self, app: App) -> bool:
        result = self._results[app.key]
        if result.blocker is not None:
            return self._blocker(app) != result.blocker
        return time.monotonic() >= self._wake_at[app.key] or health_has_moved(self._engine, app, result)

    def _blocker(self, app: App) -> Blocker | None:
        standpoint = self._standpoints.get(app.source_key)
        if self._ask.dry or not isinstance(standpoint, Standpoint):
            return dependencies.mistake(app, self._engine.configuration.apps) if app.spec.depends_on else None
        results, commit = self._results, standpoint.snapshot.commit.hash
        return dependencies.blocker(
            app, commit, self._engine.configuration.apps, lambda key: results[key].outcome if key in results else None
        )

    def _look_at(self, app: App) -> None:
        """A dependency that was not asked for is left alone, and must be in sync already."""
        outcome = self._result(app, Ask(dry=True)).outcome
        is_behind = any(row.action in WRITES and not row.drifted for row in outcome.objects)
        is_unhealthy = (app.spec.waits or app.spec.health_checks) and outcome.health is not Health.CURRENT
        if outcome.ready and (is_behind or is_unhealthy):
            outcome = replace(outcome, ready=False, reason="OutOfSync" if is_behind else "Unhealthy")
        self._results[app.key] = Result(outcome)

    def _reconcile(self, apps: Sequence[App]) -> None:
        progress, done = self._ask.progress, iter(range(1, len(apps) + 1))
        first_ask = self._ask if len(self._apps) == 1 else replace(self._ask, progress=None)

        def one(app: App) -> None:
            before = self._results.get(app.key)
            goes_on = before is not None and before.outcome.progressing and before.blocker is None
            ask = replace(first_ask, blocker=self._blocker(app), by_name=first_ask.by_name and not goes_on)
            result = self._result(app, ask)
            self._tell(result, before.outcome if before else None)
            self._wake_at[app.key] = time.monotonic() + (math.inf if result.wake_in is None else result.wake_in)
            self._results[app.key] = (
                replace(result, outcome=merge_statuses(before.outcome, result.outcome)) if before else result
            )
            if progress is not None and len(apps) > 1:
                progress("Apps", next(done), len(apps))

        # The home cluster first, so that one which does not answer keeps no thread from it.
        self._engine.fanout.each(one, sorted(apps, key=lambda app: app.spec.kube_config is not None))

    def _result(self, app: App, ask: Ask) -> Result:
        if app.spec.suspend:
            return suspended(app)
        standpoint = self._standpoints[app.source_key]
        if isinstance(standpoint, GitopsdError):
            return failed(app, standpoint)
        return steer(self._engine, app, standpoint, ask)


def _defines_something(outcome: AppOutcome) -> bool:
    """Another App of the same run may have needed it."""
    return any(row.action in WRITES and row.id.group_kind in (CRD, NAMESPACE) for row in outcome.objects)


def _failed_before_writing(result: Result) -> bool:
    rows = result.outcome.objects
    return result.outcome.failed and result.retry and bool(rows) and not any(row.action in WRITES for row in rows)
