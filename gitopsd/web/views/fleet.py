"""The fleet: one light row for each App. The page polls it, so rows are kept between replies."""

import operator
from typing import Annotated

from pydantic import Field

from gitopsd.core.health.status import Health
from gitopsd.core.inventory import history
from gitopsd.core.render.artifact import RevisionInfo
from gitopsd.core.status import WRITES, Action, AppStatus
from gitopsd.core.text import in_full, shorten, timestamp
from gitopsd.runtime.sources import SourceState
from gitopsd.web.backend import Backend, FleetState
from gitopsd.web.models import AppName, AppSetReport, Model, RemovedApp, app_name, app_set_report, removed_app
from gitopsd.web.views.attention import ATTENTION, State, state_of

_STATE = "`blocked` waits for a dependency or a sync window; `pending` has not had its first pass."
_COMMIT = "The commit that is live. Null before the first, and for an App that has only a chart."


class Commit(Model):
    hash: str
    subject: str
    author: str
    time: Annotated[str, Field(description="When it was committed.")]


class Counts(Model):
    objects: int
    drifted: int
    contested: int
    held: int


class FleetRow(AppName):
    labels: dict[str, str]
    state: Annotated[State, Field(description=_STATE)]
    attention: Annotated[int, Field(description="Higher comes first. 0 is ready; from 5 up, somebody has to act.")]
    ready: bool
    health: Health
    reason: str
    message: str
    suspended: bool
    pinned: bool
    progressing: bool
    mode: Annotated[str, Field(description="The spec's; empty if the App is invalid.")]
    source: AppName | None
    commit: Annotated[Commit | None, Field(description=_COMMIT)]
    newest: Annotated[Commit | None, Field(description="The Source's newest commit, unless that is the live one.")]
    counts: Counts
    reconciledAt: str


class Fleet(Model):
    apps: Annotated[list[FleetRow], Field(description="By attention, then by namespace and name.")]
    removed: list[RemovedApp]
    appSets: list[AppSetReport]
    problems: Annotated[
        list[str], Field(description="What is wrong with the configuration, or keeps the daemon from starting.")
    ]


def problems_of(fleet: FleetState) -> list[str]:
    # An unusable App shows its problem in its row.
    documents = sorted(fleet.configuration.unusable.items())
    problems = fleet.problems() + [f"{kind} {key}: {problem}" for (kind, key), problem in documents if kind != "App"]
    return [in_full(problem) for problem in dict.fromkeys(problems)]


def fleet_of(backend: Backend) -> Fleet:
    fleet = backend.fleet_state()
    return Fleet(
        apps=fleet_rows(fleet),
        removed=[removed_app(app) for app in backend.removed_apps()],
        appSets=[app_set_report(expansion) for expansion in backend.expansions()],
        problems=problems_of(fleet),
    )


def fleet_rows(fleet: FleetState) -> list[FleetRow]:
    """Reuses each App's cached row unless something that it follows from was replaced.

    Two threads may share the cache, so each access to it is a single operation on the dict.
    """
    cache, apps = fleet.row_cache, fleet.configuration.apps
    rows = [row_of(fleet, status) for status in fleet.unusable.values()]
    for key, app in apps.items():
        inputs = fleet.summary_inputs(app)
        cached = cache.get(key)
        if cached is None or not all(map(operator.is_, cached[0], inputs)):
            cached = cache[key] = (inputs, row_of(fleet, fleet.summary(app)))
        rows.append(cached[1])
    for key in set(cache) - apps.keys():
        cache.pop(key, None)
    return sorted(rows, key=lambda row: (-row["attention"], row["namespace"], row["name"]))


def row_of(fleet: FleetState, status: AppStatus) -> FleetRow:
    key, entries, state = status.app, status.objects, state_of(status)
    app, last = fleet.configuration.apps.get(key), fleet.last_reconcile(key)
    source = fleet.source_state(app) if app else None
    live = _live_commit(fleet, status, source)
    newest = source.artifact.revision if source and source.artifact else live
    return FleetRow(
        namespace=key.namespace,
        name=key.name,
        labels=dict(app.metadata.labels) if app else {},
        state=state,
        attention=ATTENTION[state],
        ready=status.ready,
        health=status.health,
        reason=status.reason,
        message=status.message,
        suspended=status.suspended,
        pinned=status.pinned,
        progressing=status.progressing,
        mode=app.spec.mode if app else "",
        source=app_name(app.source_key) if app and app.spec.source_ref else None,
        commit=commit_of(live) if live.id else None,
        newest=None if newest.id in ("", live.id) else commit_of(newest),
        counts=Counts(
            objects=sum(entry.action is not Action.PRUNED and not entry.hook for entry in entries),
            drifted=sum(entry.drifted and entry.action not in WRITES for entry in entries),
            contested=sum(entry.contested for entry in entries),
            held=sum(entry.action is Action.HELD for entry in entries),
        ),
        reconciledAt=time_of(last.time) if last else "",
    )


def _live_commit(fleet: FleetState, status: AppStatus, source: SourceState | None) -> RevisionInfo:
    """Returns the commit of the last revision to reach the objects, or a later one that changed nothing for the App.

    Its id is empty if there is none.
    """
    deployed, last = history.last_to_write(fleet.inventory(status.app).history), fleet.last_reconcile(status.app)
    wanted = ""
    if status.ready and not status.pinned:
        wanted = status.revision
    elif deployed and last and last.render_key == deployed.key:
        wanted = last.source_revision
    if deployed and not wanted:
        wanted = deployed.commit
    if source and (found := next((commit for commit in source.recent if commit.id == wanted), None)):
        return found
    if deployed is None:
        return RevisionInfo(wanted)
    return RevisionInfo(deployed.commit, deployed.subject, deployed.author, deployed.committed)


def commit_of(commit: RevisionInfo) -> Commit:
    subject, author = shorten(commit.subject, 200), shorten(commit.author, 200)
    return Commit(hash=commit.id, subject=subject, author=author, time=time_of(commit.time))


def time_of(moment: float) -> str:
    return timestamp(moment) if moment else ""
