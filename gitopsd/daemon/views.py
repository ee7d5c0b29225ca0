"""The fleet's rows and an App's overview, put together from what is in memory."""

import operator
import time
from dataclasses import dataclass
from functools import cached_property

from gitopsd.core import graph
from gitopsd.core.attention import ATTENTION, advice_for, state_of
from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.conditions import unusable_apps
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.inventory import history, prune
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.render.artifact import RevisionInfo
from gitopsd.core.spec.app import App
from gitopsd.core.status import WRITES, Action, AppStatus, error_in_full
from gitopsd.core.syntax.git_url import without_credentials
from gitopsd.core.text import in_full, shorten, timestamp
from gitopsd.daemon.status_cache import Latest, StatusCache, with_unseen_objects
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceState


@dataclass(frozen=True)
class ViewContext:
    """What one reply is made from."""

    configuration: Configuration
    services: Services | GitopsdError | None

    @cached_property
    def unusable(self) -> dict[Key, AppStatus]:
        return unusable_apps(self.configuration)

    def stored(self, key: Key) -> Inventory:
        return (
            self.services.inventories.cached(key).inventory if isinstance(self.services, Services) else Inventory(key)
        )

    def source_state(self, app: App) -> SourceState | None:
        return self.services.sources.known(app.source_key) if isinstance(self.services, Services) else None

    def problems(self, *others: str | GitopsdError | None) -> list[str]:
        """An unusable App has a row instead."""
        documents = sorted(self.configuration.unusable.items())
        found = [str(problem) for problem in (*others, self.services) if problem and not isinstance(problem, Services)]
        found += [f"{kind} {key}: {problem}" for (kind, key), problem in documents if kind != "App"]
        return [in_full(problem) for problem in dict.fromkeys(found)]


class Views:
    def __init__(self, status_cache: StatusCache) -> None:
        self._status_cache = status_cache
        self._rows: dict[Key, tuple[tuple[object, ...], Json]] = {}

    def rows(self, scene: ViewContext) -> list[Json]:
        """A row is made anew only when something that it follows from was replaced."""
        known, rows, now = self._rows, {}, time.time()
        for key, app in scene.configuration.apps.items():
            stored, source_state = scene.stored(key), scene.source_state(app)
            source = (source_state.artifact, source_state.error) if source_state else (None, None)
            is_suspended = stored.suspension is not None and stored.suspension.holds_at(now)
            basis = (app, scene.services, self._status_cache.latest.get(key), stored, is_suspended, *source)
            if (entry := known.get(key)) is None or not all(map(operator.is_, entry[0], basis)):
                entry = (
                    basis,
                    self._row(scene, key, with_unseen_objects(self._status_cache.summary(app, scene.services), stored)),
                )
            rows[key] = entry
        self._rows = rows
        invalid = [
            self._row(scene, key, with_unseen_objects(one, scene.stored(key))) for key, one in scene.unusable.items()
        ]
        everything = [*(row for _, row in rows.values()), *invalid]
        return sorted(everything, key=lambda row: (-row["attention"], row["namespace"], row["name"]))

    def overview(self, scene: ViewContext, key: Key) -> Json:
        stored, writes = scene.stored(key), self._status_cache.writes.get(key, {})
        app = None if key in scene.unusable else scene.configuration.app(key)
        status = (
            self._status_cache.status(app, scene.services) if app else with_unseen_objects(scene.unusable[key], stored)
        )
        pin, objects = stored.pin, []
        for row in status.objects:
            write = writes.get(row.id)
            last = write and {"action": write[0].value, "time": _time(write[1])}
            objects.append(row.to_json() | {"group": row.id.group, "lastAction": last})
        return self._row(scene, key, status) | {
            "origin": app and _origin(scene, app),
            "error": error_in_full(status),
            "advice": advice_for(status),
            "notes": list(status.notes),
            "suspension": _suspension(app, stored),
            "pin": pin
            and {"to": pin.to.id, "revision": pin.to.commit, "since": _time(pin.since), "automatic": bool(pin.avoids)},
            "graph": self._graph(scene, key),
            "held": _held(stored, status),
            "stripped": [strip.to_json() for strip in stored.strips],
            "objects": objects,
        }

    def _row(self, scene: ViewContext, key: Key, status: AppStatus) -> Json:
        app, latest, state = scene.configuration.apps.get(key), self._status_cache.latest.get(key), state_of(status)
        source_state = scene.source_state(app) if app else None
        live = _live_commit(status, latest, scene.stored(key), source_state)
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
            "reconciledAt": _time(latest.at if latest else 0),
        }

    def _graph(self, scene: ViewContext, key: Key) -> Json:
        configuration = scene.configuration

        def state(node: Key) -> str:
            if (app := configuration.apps.get(node)) is not None:
                return state_of(self._status_cache.summary(app, scene.services)).value
            if node in scene.unusable:
                return state_of(scene.unusable[node]).value
            return "elsewhere" if node in configuration.other_shards else "missing"

        nodes, edges = graph.around(key, configuration.every_app)
        return {
            "nodes": [{"id": str(node), **node._asdict(), "state": state(node)} for node in nodes],
            "edges": [{"app": str(app), "needs": str(needed)} for app, needed in edges],
        }


def _live_commit(
    status: AppStatus, latest: Latest | None, stored: Inventory, source: SourceState | None
) -> RevisionInfo | None:
    """That of the last revision to reach the objects, or a later one that changed nothing for this App."""
    standing, wanted = history.last_to_write(stored.history), ""
    if status.ready and not status.pinned:
        wanted = status.revision
    elif standing and latest and latest.result.key.partition(".")[0] == standing.key:
        wanted = latest.commit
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


def _origin(scene: ViewContext, app: App) -> Json:
    spec, source = app.spec, scene.configuration.sources.get(app.source_key)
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
