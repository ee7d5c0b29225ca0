"""An App's overview: its row of the fleet, with its objects, its dependencies and what an operator has decided."""

import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import Field

from gitopsd.core.inventory import approvals, prune
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.app import App
from gitopsd.core.status import Action, AppStatus, ChangeSetEntry
from gitopsd.core.syntax.git_url import without_credentials
from gitopsd.core.text import counted, in_full, listed
from gitopsd.web.backend import FleetState
from gitopsd.web.models import (
    Destructive,
    Model,
    ObjectName,
    ObjectReport,
    app_name,
    destructive,
    object_name,
    object_report,
)
from gitopsd.web.views.attention import State, advice_for, state_of
from gitopsd.web.views.fleet import FleetRow, row_of, time_of
from gitopsd.web.views.object_fields import Strip, strip_of

_NodeState = State | Literal["missing", "elsewhere"]


class Origin(Model):
    url: Annotated[str, Field(description="Without credentials. Empty for an App that has only a chart.")]
    ref: str
    path: str
    chart: str


class Suspension(Model):
    by: Annotated[Literal["spec", "operator"], Field(description="`resume` ends only an operator's.")]
    reason: str
    since: str
    until: str


class Pin(Model):
    to: Annotated[int, Field(description="An id from the history.")]
    revision: str
    since: str
    automatic: bool


class Node(Model):
    id: Annotated[str, Field(description="NAMESPACE/NAME.")]
    name: str
    namespace: str
    state: Annotated[
        _NodeState, Field(description="`missing` is not configured; `elsewhere` belongs to another shard.")
    ]


class Edge(Model):
    app: str
    needs: str


class Graph(Model):
    """The App, all that it depends on, and all that depend on it."""

    nodes: list[Node]
    edges: list[Edge]


class HeldObject(ObjectName):
    group: str
    message: str
    takes: Annotated[str, Field(description="What else goes with it, in words.")]
    destructive: Destructive | None


class Held(Model):
    digest: Annotated[str, Field(description="For `approve?digest=`.")]
    objects: list[HeldObject]


class LastAction(Model):
    action: Action
    time: str


class OverviewObject(ObjectReport):
    group: str
    lastAction: Annotated[LastAction | None, Field(description="Its latest write since this daemon began to lead.")]
    generated: Annotated[bool, Field(description="It has random values, which `rotate` renews.")]


class Overview(FleetRow):
    origin: Origin | None
    error: Annotated[str, Field(description="Unshortened, with its line breaks. Empty unless the App has failed.")]
    advice: Annotated[
        str, Field(description="What to do next; commands are in backticks. Empty if there is nothing to do.")
    ]
    notes: list[str]
    suspension: Suspension | None
    pin: Pin | None
    graph: Graph
    held: Held | None
    stripped: Annotated[list[Strip], Field(description="Newest first.")]
    objects: list[OverviewObject]


def overview_of(fleet: FleetState, key: Key) -> Overview:
    stored, writes = fleet.inventory(key), fleet.last_writes(key)
    app = None if key in fleet.unusable else fleet.configuration.app(key)
    status = fleet.status(app) if app else fleet.unusable[key]
    objects: list[OverviewObject] = []
    for entry in status.objects:
        write = writes.get(entry.id)
        last = LastAction(action=write[0], time=time_of(write[1])) if write else None
        record = stored.records.get(entry.id)
        generated = record is not None and bool(record.generated) and not (record.stale or record.hook)
        objects.append({**object_report(entry), "group": entry.id.group, "lastAction": last, "generated": generated})
    return Overview(
        **row_of(fleet, status),
        origin=_origin(fleet, app) if app else None,
        error=_error_in_full(status),
        advice=advice_for(status),
        notes=list(status.notes),
        suspension=_suspension(app, stored),
        pin=_pin(stored),
        graph=_graph(fleet, key),
        held=_held(stored, status),
        stripped=[strip_of(strip) for strip in stored.strips],
        objects=objects,
    )


def _origin(fleet: FleetState, app: App) -> Origin:
    origin = Origin(url="", ref="", path="", chart="")
    if (source := fleet.configuration.sources.get(app.source_key)) is not None:
        ref = source.spec.ref
        default = "latest" if source.spec.is_oci else "HEAD" if source.spec.is_git else ""
        followed = ref.commit or ref.digest or ref.name or ref.semver or ref.tag or ref.branch or default
        origin.update({"url": without_credentials(source.spec.url), "ref": followed, "path": app.spec.path})
    if (chart := app.spec.chart) is not None:
        place = f"{without_credentials(chart.repo).rstrip('/')}/{chart.name}" if chart.repo else chart.path
        if chart.source_ref is not None and place == ".":
            place = chart.source_ref.name
        origin["chart"] = f"{place} {chart.version}".rstrip()
    return origin


def _error_in_full(status: AppStatus) -> str:
    """Lists every object that failed, whereas the status's message names only the first."""
    if not status.failed:
        return ""
    failures = [f"{one.id}: {one.detail or one.message}" for one in status.objects if one.action is Action.FAILED]
    is_about_objects = failures and not status.detail and status.reason.is_about_objects
    return in_full("\n\n".join(failures if is_about_objects else [status.detail or status.message, *failures]))


def _suspension(app: App | None, stored: Inventory) -> Suspension | None:
    if app is not None and app.spec.suspend:
        return Suspension(by="spec", reason="", since="", until="")
    if (found := stored.suspension) is None or not found.holds_at(time.time()):
        return None
    return Suspension(by="operator", reason=found.reason, since=time_of(found.since), until=time_of(found.until))


def _pin(stored: Inventory) -> Pin | None:
    if (pin := stored.pin) is None:
        return None
    return Pin(to=pin.to.id, revision=pin.to.commit, since=time_of(pin.since), automatic=pin.avoids is not None)


def _held(stored: Inventory, status: AppStatus) -> Held | None:
    """Lists what the inventory holds rather than what the status says, since an approval goes by the inventory."""
    if not (held := approvals.awaiting_approval(stored)):
        return None
    known = {entry.id: entry for entry in status.objects if entry.action is Action.HELD}
    objects = []
    for one in held:
        record = stored.records[one]
        objects.append(_held_object(known.get(one) or ChangeSetEntry(one, "", Action.HELD, stale=record.stale)))
    objects.sort(key=lambda one: -one["destructive"]["gravity"] if one["destructive"] else 0)
    return Held(digest=approvals.approval_digest(stored, held), objects=objects)


def _held_object(entry: ChangeSetEntry) -> HeldObject:
    """Only a reconcile finds out what goes with a deletion. Until one has, that is said in general terms."""
    takes, impact = "", entry.impact
    if entry.stale and (impact is None or impact.unknown):
        takes = prune.goes_along_with(entry.id)
    elif entry.stale and impact and impact.objects:
        takes = f"{counted(len(impact.objects), 'object')}: {listed(impact.objects)}"
    name = object_name(entry.id)
    return HeldObject(group=entry.id.group, **name, message=entry.detail, takes=takes, destructive=destructive(entry))


def _graph(fleet: FleetState, key: Key) -> Graph:
    needs = {one: app.dependency_keys for one, app in fleet.configuration.every_app.items() if app.spec.depends_on}
    needed_by: dict[Key, list[Key]] = {}
    for one, dependencies in needs.items():
        for needed in dependencies:
            needed_by.setdefault(needed, []).append(one)
    nodes = _reachable(key, needs) | _reachable(key, needed_by)
    edges = {(one, needed) for one in nodes for needed in needs.get(one, ()) if needed in nodes}
    return Graph(
        nodes=[Node(id=str(one), **app_name(one), state=_node_state(fleet, one)) for one in sorted(nodes)],
        edges=[Edge(app=str(one), needs=str(needed)) for one, needed in sorted(edges)],
    )


def _reachable(start: Key, neighbours: Mapping[Key, Sequence[Key]]) -> set[Key]:
    seen, queue = {start}, [start]
    for key in queue:
        new = set(neighbours.get(key, ())) - seen
        seen |= new
        queue.extend(new)
    return seen


def _node_state(fleet: FleetState, key: Key) -> _NodeState:
    if (app := fleet.configuration.apps.get(key)) is not None:
        return state_of(fleet.summary(app))
    if key in fleet.unusable:
        return state_of(fleet.unusable[key])
    return "elsewhere" if key in fleet.configuration.other_shards else "missing"
