"""What a ticket calls for, given the App's latest result: no pass, a repair of some objects, or a whole pass."""

import time
from dataclasses import replace
from functools import partial

from gitopsd.core.fleet import shards
from gitopsd.core.inventory.records import fingerprint_of
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.release import dependencies
from gitopsd.core.render.artifact import Snapshot
from gitopsd.core.spec.app import App
from gitopsd.core.status import AppOutcome
from gitopsd.daemon.queue.requests import ONLY_LIVE, AppTicket, Cause
from gitopsd.daemon.status_cache import Board, Latest
from gitopsd.reconcile import spot_repair
from gitopsd.reconcile.result import health_has_moved
from gitopsd.reconcile.work import Ask, Drift
from gitopsd.runtime.clusters.live_cache import UNKNOWN
from gitopsd.runtime.services import Engine

_MAY_BE_NOTHING = Cause.DRIFT | Cause.COMMIT | Cause.DEPENDENCY


class Asking:
    def __init__(self, engine: Engine, board: Board) -> None:
        self._engine, self._board = engine, board

    def ask_for(self, app: App, snapshot: Snapshot, ticket: AppTicket, held: AppTicket | None) -> Ask | None:
        """None if the latest result still stands. `held` is what earlier passes of a rollout left unanswered."""
        engine = self._engine
        outcome_of = partial(self._outcome_of_dependency, app, snapshot)
        blocker = dependencies.blocker(app, snapshot.commit.hash, engine.configuration.every_app, outcome_of)
        causes, latest = ticket.causes, self._board.latest.get(app.key)
        if (
            causes in _MAY_BE_NOTHING
            and latest is not None
            and self._still_stands(latest, app, snapshot, ticket.objects)
        ):
            if latest.result.blocker not in (None, blocker):
                causes |= Cause.ASKED
            elif health_has_moved(engine, app, latest.result):
                ticket.causes = causes = Cause.HEALTH
            else:
                return None
        return Ask(
            full=Cause.INTERVAL in causes,
            by_name=Cause.BY_NAME in causes or (held is not None and Cause.BY_NAME in held.causes),
            only_drift=causes in ONLY_LIVE and not (latest and latest.result.outcome.progressing),
            drift=self._drift(latest, app, snapshot, ticket) if causes == Cause.DRIFT and not blocker else None,
            since=0 if causes in ONLY_LIVE | Cause.INPUT else ticket.asked_at,
            blocker=blocker,
        )

    def _outcome_of_dependency(self, app: App, snapshot: Snapshot, key: Key) -> AppOutcome | None:
        engine = self._engine
        if (needed := engine.configuration.elsewhere.get(key)) is None:
            return self._settled_outcome(key)
        content = engine.builds.content_key(needed, snapshot) if needed.source_key == app.source_key else None
        return shards.outcome_from_afar(
            needed, engine.stored(key).inventory, snapshot.commit.hash, content, time.time()
        )

    def _settled_outcome(self, key: Key) -> AppOutcome | None:
        """None while a pass is queued or running that may change it. Its end calls for the dependents' passes."""
        app, latest = self._engine.configuration.apps[key], self._board.latest.get(key)
        followed = self._engine.sources.of(self._engine.configuration.followed[app.source_key])
        if not (app.spec.suspend or followed.error):
            if latest is None or latest.app != app or followed.snapshot is None:
                return None
            if latest.commit != followed.snapshot.commit.hash:
                return None
        return self._board.summary(app, self._engine)

    def _still_stands(self, latest: Latest, app: App, snapshot: Snapshot, objects: set[ObjectId]) -> bool:
        """Whether the latest result holds at this commit, with these objects as they are now."""
        result, commit = latest.result, snapshot.commit.hash
        if latest.app != app or result.waiting or result.key != self._engine.builds.key(app, snapshot):
            return False
        if commit != latest.commit and (result.steered or result.blocker or app.chart_source_key == app.source_key):
            return False
        if not (result.outcome.suspended or all(self._is_as_last_seen(app, found) for found in objects)):
            return False
        if commit != latest.commit:
            moved_on = replace(result, outcome=replace(result.outcome, revision=commit))
            self._board.latest[app.key] = Latest(app, moved_on, commit, time.time())
        return True

    def _drift(self, latest: Latest | None, app: App, snapshot: Snapshot, ticket: AppTicket) -> Drift | None:
        if latest is None or latest.commit != snapshot.commit.hash or not spot_repair.is_worth_trying(latest.result):
            return None
        if not self._still_stands(latest, app, snapshot, set()):
            return None
        changed = frozenset(found for found in ticket.objects if not self._is_as_last_seen(app, found))
        return Drift(changed, latest.result)

    def _is_as_last_seen(self, app: App, object_id: ObjectId) -> bool:
        engine, site = self._engine, self._engine.sites.known(app.access)
        record = engine.inventories.cached(app.key).inventory.records.get(object_id)
        finding = engine.memories[app.key].findings.get(object_id)
        if finding is not None:
            version, known = finding.plan.desired.api_version, finding.fingerprint
        elif record is not None and not record.hook:
            version, known = record.api_version, "" if record.departed else record.live
        else:
            return True  # A hook, or a child to which a controller copied our labels.
        seen = site.live.peek(version, object_id) if site else UNKNOWN
        return seen is not UNKNOWN and known == fingerprint_of(seen)
