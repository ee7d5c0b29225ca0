"""What an operator asks of the leader about one App. These run on the caller's thread."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import structlog

from gitopsd.core.errors import NotFoundError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.inventory.history import Pin, Revision
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.spec.app import App
from gitopsd.core.status import AppOutcome
from gitopsd.daemon.controllers.app import Passes
from gitopsd.daemon.controllers.source import Fetching
from gitopsd.daemon.queue.requests import AppTicket, Cause, Countdown, SourceTicket
from gitopsd.daemon.queue.workqueue import Urgency
from gitopsd.daemon.status_cache import Board
from gitopsd.reconcile import overrides
from gitopsd.reconcile.claims import Standpoint
from gitopsd.reconcile.prune import finalize
from gitopsd.reconcile.steering import steer
from gitopsd.reconcile.work import Ask
from gitopsd.runtime.services import Engine
from gitopsd.state.lease import Trigger


def concerned(configuration: Configuration, trigger: Trigger) -> tuple[set[Key], list[App]]:
    """The Sources to fetch and the Apps to reconcile. Raises NotFoundError."""
    if trigger.app is not None:
        app = configuration.app_named(trigger.app)
        return {app.source_key}, [app]
    named = trigger.source
    sources = set(configuration.polled) if named is None else {configuration.source_named(named).key}
    return sources, [app for app in configuration.apps.values() if app.source_key in sources]


class Triggering:
    def __init__(self, configuration: Callable[[], Configuration], fetching: Fetching, passes: Passes) -> None:
        self._configuration, self._fetching, self._passes = configuration, fetching, passes

    def tickets_for(self, trigger: Trigger) -> tuple[Countdown, dict[Key, SourceTicket]]:
        """The countdown ends once each App has had its pass."""
        sources, apps = concerned(self._configuration(), trigger)
        countdown, cause = Countdown(len(apps) + 1), Cause.ASKED if trigger.app is None else Cause.BY_NAME
        tickets = {key: SourceTicket(Urgency.NAMED) for key in sources}
        for app in apps:
            tickets[app.source_key].then[app.key] = AppTicket(cause, waiters=[countdown])
        if trigger.app is None and self._configuration().app_sets:
            countdown.expect(len(tickets))
            asked = {app.key for app in apps}
            for key, ticket in tickets.items():
                ticket.afterwards.append(partial(self._include_new_apps, key, trigger, asked, countdown))
        countdown.count()
        return countdown, tickets

    def _include_new_apps(self, fetched: Key, trigger: Trigger, asked: set[Key], countdown: Countdown) -> None:
        """A trigger also covers the Apps that its fetches made an AppSet generate."""
        try:
            new = [app for app in concerned(self._configuration(), trigger)[1] if app.key not in asked]
        except NotFoundError:
            new = []
        countdown.expect(len(new))
        asked.update(app.key for app in new)
        tickets = [(app, AppTicket(Cause.ASKED, waiters=[countdown])) for app in new]
        self._passes.queue.put_all((app.key, ticket) for app, ticket in tickets if app.source_key == fetched)
        self._fetching.queue.put_all(
            (app.source_key, SourceTicket(Urgency.NAMED, then={app.key: ticket}))
            for app, ticket in tickets
            if app.source_key != fetched
        )
        countdown.count()


log = structlog.get_logger()


class Operations:
    def __init__(
        self, configuration: Callable[[], Configuration], opened: Callable[[], Engine], board: Board, passes: Passes
    ) -> None:
        """`opened` raises StoppedError until the stored state has been read."""
        self._configuration, self._opened, self._board, self._passes = configuration, opened, board, passes

    def plan(self, app: Key, revision: str | None) -> AppOutcome:
        configuration, engine = self._configuration(), self._opened()
        planned = configuration.app_named(str(app))
        source = configuration.followed[planned.source_key]
        # Straight from the repository: what the daemon follows stays where it is, since a plan must set off no write.
        followed = engine.sources.of(source)
        if revision is not None:
            snapshot = followed.repository.fetch_revision(revision)
        else:
            snapshot = engine.sources.current(source) if source.spec.suspend else followed.repository.fetch()
        # Resuming ends a pin along with the suspension, so neither has a say in what it would do.
        suspension = engine.inventories.cached(planned.key).inventory.suspension
        is_paused = suspension is not None and suspension.holds_at(time.time())
        ask = Ask(dry=True, by_name=True, since=time.monotonic(), unsteered=revision is not None or is_paused)
        return steer(engine, planned, Standpoint(source, snapshot), ask).outcome

    def approve(self, app: Key, digest: str | None) -> list[ObjectId]:
        engine = self._opened()
        self._configuration().refuse_if_elsewhere(app)
        if app not in self._configuration().apps and app not in engine.inventories.apps():
            raise NotFoundError(f"no App named {str(app)!r} is configured")
        approved = finalize.approve(engine, app, digest)
        log.info("deletions approved", app=str(app), count=len(approved))
        self._passes.ask(app, Cause.ASKED)
        return approved

    def history(self, app: Key) -> tuple[Sequence[Revision], Pin | None]:
        inventory = self._opened().inventories.cached(self._configuration().app(app).key).usable()
        return inventory.history, inventory.pin

    def suspend(self, key: Key, reason: str, seconds: float | None) -> AppOutcome:
        app = self._configuration().app(key)
        overrides.suspend(self._opened(), app.key, reason, seconds)
        log.info("suspended", app=str(key), message=reason, seconds=seconds)
        self._passes.ask(key, Cause.ASKED)
        return self._board.outcome(app, self._opened())

    def resume(self, key: Key) -> AppOutcome:
        app = self._configuration().app(key)
        overrides.resume(self._opened(), app)
        log.info("resumed", app=str(key))
        self._passes.ask(key, Cause.ASKED)
        return self._board.outcome(app, self._opened())

    def roll_back(self, key: Key, to: int | None) -> Revision:
        target = overrides.roll_back(self._opened(), self._configuration().app(key), to)
        log.warning("pinned by a rollback; Git is not followed", app=str(key), to=target.id, revision=target.commit)
        self._passes.ask(key, Cause.ASKED)
        return target
