"""The kinds of item that a receiver is sent. Their text comes from statuses, so it is already masked."""

import time
import uuid
from dataclasses import dataclass, field
from typing import Literal

from gitopsd.core.spec.app import App
from gitopsd.core.spec.notifier import Event
from gitopsd.core.status import ChangeSetEntry
from gitopsd.report.resource_event import ResourceEvent, Subject

State = Literal["pending", "success", "failure", "superseded"]

REPEAT_ALERTS_EVERY = 60.0
ALERT_LIFETIME = 300.0
"""An alert that is not repeated ends after this long. That outlasts a failover, and clears up after a lost daemon."""
_SEVERITIES = {"failed": "error", "drift": "warning", "fight": "warning", "pruneHeld": "warning"}


@dataclass(frozen=True)
class Notice:
    """Says that something has happened to an App."""

    event: Event
    app: App
    reason: str
    message: str
    commit: str = ""
    subject: str = ""
    author: str = ""
    objects: tuple[ChangeSetEntry, ...] = ()
    lasts: bool = False
    """It is the start of a condition, which an Alert follows to its end."""
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    time: float = field(default_factory=time.time)

    @property
    def severity(self) -> str:
        return _SEVERITIES.get(self.event, "info")

    def as_event(self) -> ResourceEvent:
        severity = "error" if self.severity == "error" else "info"
        return _about(self.app, severity, self.reason, self.message, self.commit, self.time)


@dataclass(frozen=True)
class Alert:
    """Says that a condition still holds, or that it has ended."""

    notice: Notice
    ends: float | None = None
    """It is None while the condition holds."""


@dataclass(frozen=True)
class CommitStatus:
    app: App
    commit: str
    state: State
    description: str

    def as_event(self) -> ResourceEvent:
        severity = "error" if self.state == "failure" else "info"
        return _about(self.app, severity, self.state.capitalize(), self.description, self.commit, time.time())


Item = Notice | Alert | CommitStatus | ResourceEvent


def _about(app: App, severity: str, reason: str, message: str, commit: str, moment: float) -> ResourceEvent:
    metadata = app.metadata
    subject = Subject(app.api_version, "App", app.key, app.provenance.uid, "", metadata.labels, metadata.annotations)
    return ResourceEvent(subject, severity, reason, message, {"revision": commit} if commit else {}, time=moment)


def rfc3339(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1000):03}Z"
