"""The models of the API's replies, and the functions that build them. The page's own models are in `views`.

A model is a TypedDict: mypy checks each reply against it, and Pydantic turns it into a schema for /openapi.json. A
reply thus costs no more than a plain dict, and can hold any value that a manifest can. The command line prints the
same models, so this module does not import FastAPI.

The names of models and fields are published, and so are the models' docstrings. Describe a field with `Field`:
for a docstring, Pydantic would parse this file during the first request, and `ast.parse` is not thread-safe.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict  # Before Python 3.12, Pydantic refuses the one from `typing`.

from gitopsd.core import status
from gitopsd.core.destruction import Loss, destruction_of
from gitopsd.core.fleet.configuration import Expansion
from gitopsd.core.health.status import Health
from gitopsd.core.inventory import history
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.status import Action, AppStatus, ChangeSetEntry
from gitopsd.core.text import timestamp

_Flag = Annotated[bool, Field(default=False)]
_Text = Annotated[str, Field(default="")]


class Model(TypedDict):
    """The base of all models."""


class Error(Model):
    reason: Annotated[str, Field(description="A stable code for scripts.")]
    message: str


Change = TypedDict("Change", {"path": str, "from": Any, "to": Any})
Change.__doc__ = "One field's change; null stands for an absent field."


class ForeignField(Model):
    """A live field that Git does not declare."""

    manager: Annotated[str, Field(description="Empty where nobody owns the field.")]
    path: str
    value: NotRequired[Any]
    note: NotRequired[_Text]


class ObjectName(Model):
    kind: str
    namespace: Annotated[str, Field(description="Empty for a cluster-scoped object.")]
    name: str


class Destructive(Model):
    """What a change destroys, whether it is done, planned or held."""

    kind: Loss
    message: Annotated[str, Field(description="Empty for a deletion that takes nothing else.")]
    gravity: Annotated[int, Field(description="3 reaches other objects, 2 loses data that Git lacks, 1 is the rest.")]
    takes: Annotated[list[ObjectName], Field(description="The first few other objects that go, or lose data.")]
    count: Annotated[int, Field(description="How many of those there are.")]


class ObjectReport(ObjectName):
    apiVersion: str
    action: Action
    health: Health
    message: str
    changes: list[Change]
    stripped: list[ForeignField]
    reported: Annotated[list[ForeignField], Field(description="Foreign fields that were left in place.")]
    drifted: NotRequired[
        Annotated[_Flag, Field(description="It differed from Git although its manifest had not changed.")]
    ]
    contested: NotRequired[
        Annotated[_Flag, Field(description="Left alone for now because another writer keeps resetting it.")]
    ]
    unverified: NotRequired[Annotated[_Flag, Field(description="The server could not judge it ahead of the write.")]]
    hook: NotRequired[Annotated[_Text, Field(description="The phase that it runs in, if it is a hook.")]]
    destructive: NotRequired[
        Annotated[Destructive | None, Field(description="If it cannot be undone. Null for a hold not yet judged.")]
    ]


class AppName(Model):
    name: str
    namespace: str


class AppReport(AppName):
    revision: Annotated[str, Field(description="The full commit hash; empty before the first fetch.")]
    ready: bool
    health: Health
    reason: str
    message: str
    progressing: Annotated[
        bool, Field(description="It waits for something that is expected to come: health, a hook, another App.")
    ]
    pinned: Annotated[bool, Field(description="A rollback keeps it at an earlier revision.")]
    suspended: bool
    notes: Annotated[list[str], Field(description="Warnings that do not fail the App.")]
    objects: list[ObjectReport]
    failed: NotRequired[Annotated[_Flag, Field(description="An error stopped the reconcile or the plan.")]]
    planId: NotRequired[Annotated[_Text, Field(description="Only in a plan. `plan=` binds an action to it.")]]
    heldBy: NotRequired[Annotated[_Text, Field(description="For a foreseen removal: the App whose hold it waits on.")]]


class RemovedApp(AppName):
    """An App that is no longer configured, and whose objects were left running."""

    objects: int
    message: str


class AppSetReport(AppName):
    """How many Apps an AppSet generates, and what is wrong with it."""

    apps: int
    ready: bool
    message: str


class Report(Model):
    apps: list[AppReport]


class Status(Report):
    removed: list[RemovedApp]
    problems: NotRequired[Annotated[list[str], Field(default=[], description="What is wrong, other than with an App.")]]
    appSets: NotRequired[Annotated[list[AppSetReport], Field(default=[])]]


class UnfinishedSync(Error, Report):
    """Why the sync did not succeed, with each App's latest outcome."""


class ChangedPlan(Error, Report):
    """The action was bound to a plan and would now do something else, so nothing was done. It has the new plan."""


class Queued(Model):
    queued: list[AppName]


class SourceName(Model):
    name: str
    namespace: str


class Delivered(Model):
    message: str
    sources: Annotated[list[SourceName], Field(description="Those that will be fetched.")]


class Revision(Model):
    id: int
    revision: Annotated[str, Field(description="The commit; empty for an App that has only a chart.")]
    chart: Annotated[str, Field(description="The version of a chart from a repository.")]
    subject: str
    author: str
    time: Annotated[str, Field(description="When its rollout began, in RFC 3339.")]
    trigger: str
    result: Literal["Progressing", "Applied", "Healthy", "Failed"]
    message: str
    changed: int
    changes: Annotated[list[str], Field(description="The first of the `changed` writes.")]


class History(Model):
    history: list[Revision]
    pinnedTo: int | None


class RolledBack(Model):
    to: Revision


class Approved(Model):
    approved: list[ObjectName]


class Declined(Model):
    declined: list[ObjectName]


class Rotated(Model):
    rotated: ObjectName


def app_name(key: Key) -> AppName:
    return AppName(name=key.name, namespace=key.namespace)


def object_name(object_id: ObjectId) -> ObjectName:
    return ObjectName(kind=object_id.kind, namespace=object_id.namespace, name=object_id.name)


def report(statuses: Iterable[AppStatus]) -> Report:
    return Report(apps=[app_report(one) for one in statuses])


def app_report(app: AppStatus) -> AppReport:
    result = AppReport(
        name=app.app.name,
        namespace=app.app.namespace,
        revision=app.revision,
        ready=app.ready,
        health=app.health,
        reason=app.reason,
        message=app.message,
        suspended=app.suspended,
        progressing=app.progressing,
        pinned=app.pinned,
        notes=list(app.notes),
        objects=[object_report(entry) for entry in app.objects],
    )
    if app.failed:
        result["failed"] = True
    if app.plan_id:
        result["planId"] = app.plan_id
    if app.held_by:
        result["heldBy"] = str(app.held_by)
    return result


def object_report(entry: ChangeSetEntry) -> ObjectReport:
    result: ObjectReport = {
        "apiVersion": entry.api_version,
        "kind": entry.id.kind,
        "namespace": entry.id.namespace,
        "name": entry.id.name,
        "action": entry.action,
        "health": entry.health,
        "message": entry.message,
        "changes": [{"path": change.path, "from": change.before, "to": change.after} for change in entry.changes],
        "stripped": [_foreign_field(field) for field in entry.stripped],
        "reported": [_foreign_field(field) for field in entry.reported],
    }
    for flag in ("drifted", "contested", "unverified", "hook"):
        if value := getattr(entry, flag):
            result[flag] = value
    if (found := destructive(entry)) or entry.action is Action.HELD:
        result["destructive"] = found
    return result


def destructive(entry: ChangeSetEntry) -> Destructive | None:
    if (found := destruction_of(entry)) is None:
        return None
    takes = [object_name(other) for other in found.takes]
    return Destructive(kind=found.loss, message=found.message, gravity=found.gravity, takes=takes, count=found.count)


def _foreign_field(field: status.ForeignField) -> ForeignField:
    result = ForeignField(manager=field.manager, path=field.path)
    if field.value is not None:
        result["value"] = field.value
    if field.note:
        result["note"] = field.note
    return result


def removed_app(removed: status.RemovedApp) -> RemovedApp:
    return RemovedApp(**app_name(removed.app), objects=removed.objects, message=removed.message)


def app_set_report(expansion: Expansion) -> AppSetReport:
    message = expansion.problem or ("its Sources have not been fetched yet" if expansion.is_pending else "")
    return AppSetReport(**app_name(expansion.app_set), apps=expansion.apps, ready=not message, message=message)


def revision(entry: history.Revision) -> Revision:
    return Revision(
        id=entry.id,
        revision=entry.commit,
        time=timestamp(entry.time),
        chart=next((answer.partition("@")[0] for input_key, answer in entry.fetched if input_key[0] == "chart"), ""),
        subject=entry.subject,
        author=entry.author,
        trigger=entry.trigger,
        result=entry.result,
        message=entry.message,
        changed=entry.changed,
        changes=list(entry.changes),
    )
