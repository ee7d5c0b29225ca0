"""The fleet's rows and an App's overview, put together from what is in memory."""

import operator
import time

from gitopsd.core.inventory import history, prune
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.render.artifact import RevisionInfo
from gitopsd.core.spec.app import App
from gitopsd.core.status import WRITES, Action, AppStatus, LastReconcile, error_in_full
from gitopsd.core.syntax.git_url import without_credentials
from gitopsd.core.text import in_full, shorten, timestamp
from gitopsd.runtime.sources import SourceState
from gitopsd.web.backend import FleetState
from gitopsd.web.views import graph
from gitopsd.web.views.attention import ATTENTION, advice_for, state_of


def fleet_problems(fleet: FleetState) -> list[str]:
    """An unusable App has a row instead."""
    documents = sorted(fleet.configuration.unusable.items())
    found = fleet.problems() + [f"{kind} {key}: {problem}" for (kind, key), problem in documents if kind != "App"]
    return [in_full(problem) for problem in dict.fromkeys(found)]


def fleet_rows(fleet: FleetState) -> list[Json]:
    """A row is made anew only when something that it follows from was replaced."""
    cache, apps = fleet.row_cache, fleet.configuration.apps
    rows = [_row(fleet, key, status) for key, status in fleet.unusable.items()]
    for key, app in apps.items():
        inputs = fleet.summary_inputs(app)
        cached = cache.get(key)
        if cached is None or not all(map(operator.is_, cached[0], inputs)):
            cached = cache[key] = (inputs, _row(fleet, key, fleet.summary(app)))
        rows.append(cached[1])
    for key in cache.keys() - apps.keys():
        cache.pop(key, None)
    return sorted(rows, key=lambda row: (-row["attention"], row["namespace"], row["name"]))


def overview(fleet: FleetState, key: Key) -> Json:
    stored, writes = fleet.inventory(key), fleet.last_writes(key)
    app = None if key in fleet.unusable else fleet.configuration.app(key)
    status = fleet.status(app) if app else fleet.unusable[key]
    pin, objects = stored.pin, []
    for row in status.objects:
        write = writes.get(row.id)
        last = write and {"action": write[0].value, "time": _time(write[1])}
        objects.append(row.to_json() | {"group": row.id.group, "lastAction": last})
    return _row(fleet, key, status) | {
        "origin": app and _origin(fleet, app),
        "error": error_in_full(status),
        "advice": advice_for(status),
        "notes": list(status.notes),
        "suspension": _suspension(app, stored),
        "pin": pin
        and {"to": pin.to.id, "revision": pin.to.commit, "since": _time(pin.since), "automatic": bool(pin.avoids)},
        "graph": _graph(fleet, key),
        "held": _held(stored, status),
        "stripped": [strip.to_json() for strip in stored.strips],
        "objects": objects,
    }


def _row(fleet: FleetState, key: Key, status: AppStatus) -> Json:
    app, latest, state = fleet.configuration.apps.get(key), fleet.last_reconcile(key), state_of(status)
    source_state = fleet.source_state(app) if app else None
    live = _live_commit(status, latest, fleet.inventory(key), source_state)
    newest = source_state.artifact.revision if source_state and source_state.artifact else None
    rows = status.objects
    return {
        **key._asdict(),
        "labels": dict(app.metadata.labels) if app else {},
        "state": state.value,
        "attention": ATTENTION[state],
        "ready": status.ready,
        "health": status.health.value,
        "reason": status.reason,
        "message": status.message,
        "suspended": status.suspended,
        "pinned": status.pinned,
        "progressing": status.progressing,
        "mode": app.spec.mode if app else "",
        "source": app.source_key._asdict() if app and app.spec.source_ref else None,
        "commit": commit_json(live),
        "newest": None if live and newest and live.id == newest.id else commit_json(newest),
        "counts": {
            "objects": sum(row.action is not Action.PRUNED and not row.hook for row in rows),
            "drifted": sum(row.drifted and row.action not in WRITES for row in rows),
            "contested": sum(row.contested for row in rows),
            "held": sum(row.action is Action.HELD for row in rows),
        },
        "reconciledAt": _time(latest.time if latest else 0),
    }


def _graph(fleet: FleetState, key: Key) -> Json:
    configuration = fleet.configuration

    def state(node: Key) -> str:
        if (app := configuration.apps.get(node)) is not None:
            return state_of(fleet.summary(app)).value
        if node in fleet.unusable:
            return state_of(fleet.unusable[node]).value
        return "elsewhere" if node in configuration.other_shards else "missing"

    nodes, edges = graph.around(key, configuration.every_app)
    return {
        "nodes": [{"id": str(node), **node._asdict(), "state": state(node)} for node in nodes],
        "edges": [{"app": str(app), "needs": str(needed)} for app, needed in edges],
    }


def _live_commit(
    status: AppStatus, latest: LastReconcile | None, stored: Inventory, source: SourceState | None
) -> RevisionInfo | None:
    """That of the last revision to reach the objects, or a later one that changed nothing for this App."""
    standing, wanted = history.last_to_write(stored.history), ""
    if status.ready and not status.pinned:
        wanted = status.revision
    elif standing and latest and latest.render_key == standing.key:
        wanted = latest.source_revision
    if standing is not None and wanted in ("", standing.commit):
        wanted = standing.commit
    if found := next((commit for commit in (source.recent if source else ()) if commit.id == wanted), None):
        return found
    if standing is None:
        return RevisionInfo(wanted)
    return RevisionInfo(standing.commit, standing.subject, standing.author, standing.committed)


def commit_json(commit: RevisionInfo | None) -> Json | None:
    if commit is None or not commit.id:
        return None
    subject, author = shorten(commit.subject, 200), shorten(commit.author, 200)
    return {"hash": commit.id, "subject": subject, "author": author, "time": _time(commit.time)}


def _time(moment: float) -> str:
    return timestamp(moment) if moment else ""


def _origin(fleet: FleetState, app: App) -> Json:
    spec, source = app.spec, fleet.configuration.sources.get(app.source_key)
    ref, chart = "", ""
    if source is not None:
        wanted = source.spec.ref
        ref = wanted.commit or wanted.name or wanted.semver or wanted.tag or wanted.branch or "HEAD"
    if spec.chart is not None:
        place = f"{without_credentials(spec.chart.repo).rstrip('/')}/{spec.chart.name}" if spec.chart.repo else ""
        chart = f"{place or spec.chart.path} {spec.chart.version}".rstrip()
    url = without_credentials(source.spec.url) if source else ""
    return {"url": url, "ref": ref, "path": spec.path if source else "", "chart": chart}


def _suspension(app: App | None, stored: Inventory) -> Json | None:
    if app is not None and app.spec.suspend:
        return {"by": "spec", "reason": "", "since": "", "until": ""}
    if (found := stored.suspension) is None or not found.holds_at(time.time()):
        return None
    return {"by": "operator", "reason": found.reason, "since": _time(found.since), "until": _time(found.until)}


def _held(stored: Inventory, status: AppStatus) -> Json | None:
    """From the inventory, since that is what an approval goes by."""
    if not (held := prune.awaiting_approval(stored)):
        return None
    said = {row.id: row.message.partition("; to delete it")[0] for row in status.objects if row.action is Action.HELD}
    objects = [{**one._asdict(), "message": said.get(one, ""), "takes": prune.goes_along_with(one)} for one in held]
    return {"digest": prune.approval_digest(stored, held), "objects": objects}
