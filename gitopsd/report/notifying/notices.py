"""The three kinds of item that a receiver is sent. Their text comes from statuses, so it is already masked."""

import time
import uuid
from dataclasses import dataclass, field
from typing import Literal

from gitopsd.core.spec.app import App
from gitopsd.core.spec.notifier import Event
from gitopsd.core.status import ChangeSetEntry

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


Item = Notice | Alert | CommitStatus


def rfc3339(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1000):03}Z"
