"""Takes some Apps through their rollouts with no daemon, in the order of their dependencies."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.objects.identity import CRD, NAMESPACE, Key
from gitopsd.core.reason import Reason
from gitopsd.core.release import dependencies
from gitopsd.core.release.dependencies import Blocker
from gitopsd.core.release.request import Request
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.app import App
from gitopsd.core.spec.source import Source
from gitopsd.core.status import WRITES, AppStatus
from gitopsd.reconcile.reconciler import reconcile
from gitopsd.reconcile.result import ReconcileResult, failed, merge_statuses, suspended
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceRevision

_LONGEST_SLEEP = 1.0  # A signal that reaches another thread does not end the wait.


class Runner:
    """Constructing one fetches each Source once, so that all Apps are reconciled at the same commits."""

    def __init__(
        self,
        services: Services,
        apps: Sequence[App],
        artifact_of: Callable[[Source], Artifact],
        request: Request,
        tell: Callable[[ReconcileResult, AppStatus | None], None],
    ) -> None:
        """`tell` is given each reconcile's result, and the App's status before it."""
        self._services, self._apps, self._request, self._tell = services, apps, request, tell
        self._heads: dict[Key, SourceRevision | GitopsdError] = {}
        self._results: dict[Key, ReconcileResult] = {}
        self._wake_at: dict[Key, float] = {}
        configured = services.configuration.apps
        needed = {key for app in apps for key in app.dependency_keys if key in configured and not request.dry_run}
        self._other_dependencies = [configured[key] for key in needed - {app.key for app in apps}]

        def fetch(key: Key) -> None:
            source = services.configuration.all_sources[key]
            try:
                self._heads[key] = SourceRevision(source, artifact_of(source))
            except GitopsdError as error:
                self._heads[key] = error

        services.pool.each(
            fetch, list({app.source_key for app in (*apps, *self._other_dependencies) if not app.spec.suspend})
        )

    def once(self) -> list[AppStatus]:
        """Reconciles each App once, as a plan does."""
        self._reconcile(self._apps)
        return self._statuses()

    def to_completion(self, changed: threading.Event) -> list[AppStatus]:
        """Goes on until no rollout waits any more. The informers set `changed` when one may be able to go on."""
        self._services.pool.each(self._check_dependency, self._other_dependencies)
        self._reconcile(self._apps)
        if any(_defines_something(result.status) for result in self._results.values()):
            self._reconcile([app for app in self._apps if _failed_before_writing(self._results[app.key])])
        while waiting := [app for app in self._apps if self._results[app.key].status.progressing]:
            self._services.follow_health()
            changed.clear()
            if due := list(filter(self._is_due, waiting)):
                self._reconcile(due)
                continue
            if self._request.progress is not None:
                self._request.progress("Waiting for Apps", len(self._apps) - len(waiting), len(self._apps))
            wake_at = min(self._wake_at[app.key] for app in waiting)
            changed.wait(min(wake_at - time.monotonic(), _LONGEST_SLEEP))
        return self._statuses()

    def _statuses(self) -> list[AppStatus]:
        return [self._results[app.key].status for app in self._apps]

    def _is_due(self, app: App) -> bool:
        result = self._results[app.key]
        if result.blocker is not None:
            return self._blocker(app) != result.blocker
        return time.monotonic() >= self._wake_at[app.key] or result.requeue.health_has_changed(self._services, app)

    def _blocker(self, app: App) -> Blocker | None:
        head, apps = self._heads.get(app.source_key), self._services.configuration.apps
        if self._request.dry_run or not isinstance(head, SourceRevision):
            return dependencies.mistake(app, apps) if app.spec.depends_on else None
        results = self._results
        return dependencies.blocker(app, head.id, apps, lambda key: results[key].status if key in results else None)

    def _check_dependency(self, app: App) -> None:
        """A dependency that was not asked for is left alone, and must be in sync already."""
        status = self._result(app, Request(dry_run=True)).status
        is_behind = any(entry.action in WRITES and not entry.drifted for entry in status.objects)
        is_unhealthy = (app.spec.waits or app.spec.health_checks) and status.health is not Health.CURRENT
        if status.ready and (is_behind or is_unhealthy):
            status = replace(status, ready=False, reason=Reason.OUT_OF_SYNC if is_behind else Reason.UNHEALTHY)
        self._results[app.key] = ReconcileResult(status)

    def _reconcile(self, apps: Sequence[App]) -> None:
        progress, done = self._request.progress, iter(range(1, len(apps) + 1))
        shared = self._request if len(self._apps) == 1 else replace(self._request, progress=None)

        def one(app: App) -> None:
            before = self._results.get(app.key)
            # Only the first reconcile of a rollout counts as the trigger, or each would restart its timeout.
            goes_on = before is not None and before.status.progressing and before.blocker is None
            request = replace(shared, blocked_by=self._blocker(app), manual=shared.manual and not goes_on)
            result = self._result(app, request)
            self._tell(result, before.status if before else None)
            # No watch tells a command that a terminating object has gone.
            pause = _LONGEST_SLEEP if result.requeue.on_any_event else result.requeue.after
            self._wake_at[app.key] = math.inf if pause is None else time.monotonic() + pause
            if before is not None:
                result = replace(result, status=merge_statuses(before.status, result.status))
            self._results[app.key] = result
            if progress is not None and len(apps) > 1:
                progress("Apps", next(done), len(apps))

        # The home cluster first, so that one which does not answer keeps no thread from it.
        self._services.pool.each(one, sorted(apps, key=lambda app: app.spec.kube_config is not None))

    def _result(self, app: App, request: Request) -> ReconcileResult:
        if app.spec.suspend:
            return suspended(app)
        head = self._heads[app.source_key]
        if isinstance(head, GitopsdError):
            return failed(app.key, head)
        return reconcile(self._services, app, head, request)


def _defines_something(status: AppStatus) -> bool:
    """Whether it wrote a CRD or a Namespace, for lack of which another App of this run may have failed."""
    return any(entry.action in WRITES and entry.id.group_kind in (CRD, NAMESPACE) for entry in status.objects)


def _failed_before_writing(result: ReconcileResult) -> bool:
    status = result.status
    has_written = any(entry.action in WRITES for entry in status.objects)
    return status.failed and result.requeue.with_backoff and bool(status.objects) and not has_written
