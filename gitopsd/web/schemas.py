"""The replies' shapes, for /openapi.json. Replies are not built from these; tests hold the two together."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from gitopsd.core.health.status import Health
from gitopsd.core.status import Action


class Shape(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Error(Shape):
    reason: str
    """A stable code for scripts."""
    message: str


class Change(Shape):
    """One field's change; null stands for an absent field."""

    path: str
    before: Any = Field(alias="from")
    after: Any = Field(alias="to")


class ForeignField(Shape):
    """A live field that Git does not declare."""

    manager: str
    """Empty where nobody owns the field."""
    path: str
    value: Any = None
    note: str = ""


class ObjectName(Shape):
    kind: str
    namespace: str
    """Empty for a cluster-scoped object."""
    name: str


class ObjectReport(ObjectName):
    api_version: str = Field(alias="apiVersion")
    action: Action
    health: Health
    message: str
    changes: list[Change]
    stripped: list[ForeignField]
    reported: list[ForeignField]
    """Foreign fields that were left in place."""
    drifted: bool = False
    """It differed from Git although its manifest had not changed."""
    contested: bool = False
    """Left alone for now because another writer keeps resetting it."""
    unverified: bool = False
    """The server could not judge it ahead of the write."""
    hook: str = ""
    """The phase that it runs in, if it is a hook."""


class AppName(Shape):
    name: str
    namespace: str


class AppReport(AppName):
    revision: str
    """The full commit hash; empty before the first fetch."""
    ready: bool
    health: Health
    reason: str
    message: str
    progressing: bool
    """It waits for something that is expected to come: health, a hook, another App."""
    pinned: bool
    """A rollback keeps it at an earlier revision."""
    suspended: bool
    notes: list[str]
    """Warnings that do not fail the App."""
    objects: list[ObjectReport]


class RemovedApp(AppName):
    """An App that is no longer configured, and whose objects were left running."""

    objects: int
    message: str


class AppSetReport(AppName):
    """How many Apps an AppSet generates, and what is wrong with it."""

    apps: int
    ready: bool
    message: str


class Report(Shape):
    apps: list[AppReport]


class Status(Report):
    removed: list[RemovedApp]
    app_sets: list[AppSetReport] = Field(default=[], alias="appSets")


class UnfinishedSync(Report, Error):
    """Why the sync did not succeed, with each App's latest outcome."""


class Queued(Shape):
    queued: list[AppName]


class SourceName(Shape):
    name: str
    namespace: str


class Delivered(Shape):
    message: str
    sources: list[SourceName]
    """Those that will be fetched."""


class Revision(Shape):
    id: int
    revision: str
    """The commit; empty for an App that has only a chart."""
    chart: str
    """The version of a chart from a repository."""
    subject: str
    author: str
    time: str
    """When its rollout began, in RFC 3339."""
    trigger: str
    result: Literal["Progressing", "Applied", "Healthy", "Failed"]
    message: str
    changed: int
    changes: list[str]
    """The first of the `changed` writes."""


class History(Shape):
    history: list[Revision]
    pinned_to: int | None = Field(alias="pinnedTo")


class RolledBack(Shape):
    to: Revision


class Approved(Shape):
    approved: list[ObjectName]
