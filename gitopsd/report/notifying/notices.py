"""What is told. Its text comes from outcomes, so secret values are already masked."""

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
"""Of an alert that is not repeated: long enough for a failover, and an end if nobody is left to resolve it."""


@dataclass(frozen=True)
class Notice:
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
        return "error" if self.event == "failed" else "warning" if self.event in _WARNINGS else "info"


_WARNINGS = ("drift", "fight", "pruneHeld")


@dataclass(frozen=True)
class Alert:
    notice: Notice
    ends: float | None = None
    """None while it is true."""


@dataclass(frozen=True)
class CommitStatus:
    app: App
    commit: str
    state: State
    description: str


Item = Notice | Alert | CommitStatus


def rfc3339(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1000):03}Z"
