"""Tells the log, the Events, the metrics and the Notifiers of the daemon's reconciles and fetches."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import structlog

from gitopsd.core.errors import StoppedError
from gitopsd.core.fleet.conditions import resource_uid
from gitopsd.core.inventory import history
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import RevisionInfo
from gitopsd.core.spec.app import App
from gitopsd.core.spec.common import Document
from gitopsd.core.spec.notifier import Notifier
from gitopsd.core.spec.source import Source
from gitopsd.core.spec.trust import with_inputs
from gitopsd.core.status import AppStatus
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.reconcile.result import Event, ReconcileResult
from gitopsd.report.events import Events
from gitopsd.report.metrics import Metrics
from gitopsd.report.notifying.credentials import Logins
from gitopsd.report.notifying.notifications import Notifications
from gitopsd.report.notifying.tracking import Reconciled
from gitopsd.report.resource_event import ResourceEvent, Subject
from gitopsd.report.transition import StatusTransition, log_transition
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceState
from gitopsd.source.git.git_program import Deadline
from gitopsd.source.memory_files import memory_file

log = structlog.get_logger()


class OtherTool(Protocol):
    """Sends the events of the Apps and Sources that come from another tool's resources, in that tool's form."""

    def is_silenced(self, document: Document) -> bool:
        """Whether nothing may be sent about the document, as its own tool still speaks for it."""

    def reconciled(self, transition: StatusTransition, seconds: float) -> Json | None:
        """Returns a reference to the App's resource, or None if the App is not this tool's."""


@dataclass
class Reporter:
    _services: Services
    _metrics: Metrics
    _events: Events
    _notifications: Notifications
    _fetch_errors: dict[Key, str] = field(default_factory=dict)
    other_tool: OtherTool | None = None

    def reconciled(
        self, app: App | None, result: ReconcileResult, previous: AppStatus | None, seconds: float, *, is_at_home: bool
    ) -> None:
        """`app` is None for an App that was removed."""
        transition = StatusTransition(result.status, previous, Event.PRUNE_HELD in result.events)
        log_transition(transition, str(app.source_key) if app else None)
        if app is None or not self._is_silenced(app):
            # One of our own Apps may have the name of another tool's resource.
            other_tool = self.other_tool if app is None or app.provenance.is_flux else None
            resource = other_tool.reconciled(transition, seconds) if other_tool else None
            uid = resource_uid(app) if app else ""
            self._events.tell(transition, of_failures=True, is_at_home=is_at_home, uid=uid, resource=resource)
            if app is not None:
                _notify(self._notifications, self._services, app, result)
        if result.status.app in self._services.configuration.apps:
            rivals = [rival for entry in transition.newly_contested() for rival in entry.drifted_by or ("",)]
            self._metrics.count_reconcile(result.status, {**result.timings, "total": seconds}, rivals)

    def fetched(self, source_state: SourceState, seconds: float) -> None:
        key, error = source_state.source.key, source_state.error
        if not source_state.source.spec.suspend:
            self._metrics.count_fetch(key, seconds, succeeded=error is None)
        if not isinstance(error, StoppedError) and not self._is_silenced(source_state.source):
            self._notifications.fetched(key, error)
        if error is None:
            if self._fetch_errors.pop(key, ""):
                log.info("fetching works again", source=str(key))
        elif error.message != self._fetch_errors.get(key, ""):
            self._fetch_errors[key] = error.message
            log.error("fetch failed", source=str(key), reason=error.reason, message=error.message)

    def forget_app(self, key: Key) -> None:
        self._metrics.forget_app(key)

    def forget_source(self, key: Key) -> None:
        self._metrics.forget_source(key)
        self._fetch_errors.pop(key, None)

    def _is_silenced(self, document: Document) -> bool:
        return self.other_tool is not None and self.other_tool.is_silenced(document)


def notifications_for(home: ClusterClient, metrics: Metrics, events: Events) -> Notifications:
    def warn(notifier: Notifier, problem: str) -> None:
        origin, reason = notifier.provenance, "NotificationDispatchFailed"
        if origin.is_flux:
            key = Key(notifier.key.namespace, origin.name)
            alert = Subject(f"{origin.group}/v1beta3", origin.kind, key, origin.uid, "", {}, {})
            events.record(ResourceEvent(alert, "error", reason, f"failed to send a notification: {problem}"))
        elif origin.uid:
            events.about("Notifier", notifier.key, origin.uid, reason, problem, is_warning=True)

    return Notifications(home, LOGINS, metrics.count_notification, warn)


def _github_app(secret: Mapping[str, bytes]) -> Callable[[float], str]:
    from gitopsd.source.git.github_app import Tokens

    tokens = Tokens(secret)
    return lambda seconds: tokens.current(Deadline(seconds))


def _has_commits(source: Source, sources: Mapping[Key, Source]) -> bool:
    """Whether its revisions are the commits of one Git repository, which they are if it copies from just that one."""
    specs = [sources[key].spec for key in with_inputs([source.key], sources) & sources.keys()] or [source.spec]
    return [spec.is_git for spec in specs if spec.url] == [True]


LOGINS = Logins(_github_app, memory_file)


def _notify(notifications: Notifications, services: Services, app: App, result: ReconcileResult) -> None:
    # These reasons say nothing of the App, and another leader would never follow them with a recovery.
    if result.status.reason in (StoppedError.reason, Reason.LEASE_LOST):
        return
    inventory, revision = services.inventories.cached(app.key).inventory, result.revision
    commits = [RevisionInfo(revision.commit, revision.subject, revision.author)] if revision else []
    source = services.configuration.all_sources.get(app.source_key)
    if source is not None and (artifact := services.sources.of(source).artifact) is not None:
        commits.append(artifact.revision)
    found = Reconciled(
        result.status,
        tuple(commits),
        revision,
        history.deployed(inventory.history),
        inventory.pin,
        turned_healthy=Event.BECAME_HEALTHY in result.events,
        newly_held=Event.PRUNE_HELD in result.events,
        blocked=result.blocker is not None,
        is_from_git=source is None or _has_commits(source, services.configuration.sources),
    )
    notifications.reconciled(found)
