"""Restores from memory any part of the stored state that is deleted, damaged or replaced by an older copy."""

from collections import Counter
from functools import partial

import structlog

from gitopsd.core.errors import GitopsdError
from gitopsd.core.objects.identity import Key
from gitopsd.core.objects.resource import CONFIG_MAPS, SECRETS, Resource
from gitopsd.daemon.queue.queues import Queues
from gitopsd.daemon.queue.requests import Cause
from gitopsd.daemon.queue.timers import back_off
from gitopsd.daemon.queue.workqueue import PlainItem, WorkQueue
from gitopsd.report.events import Events
from gitopsd.runtime.services import STATE_TIMEOUT, Services
from gitopsd.state import departures
from gitopsd.state.format import stored_name
from gitopsd.state.installation import NAME, InstallationKeeper
from gitopsd.state.watch import INSTALLATION, REMOVALS, Subject

log = structlog.get_logger()

_LONGEST_PAUSE = 2.0
"""While the state is missing, only this process has it."""


def report_restored(events: Events, resource: Resource, name: str, loss: str) -> None:
    log.warning("stored state restored from memory", object=f"{resource.kind}/{name}", loss=loss)
    events.about_state(resource, name, "StateRestored", f"{loss}, and was restored from the daemon's memory")


class StateController:
    """Looks at a stored object when the watch reports a change. The echo of our own write costs no request."""

    def __init__(self, services: Services, queues: Queues, events: Events) -> None:
        self._services, self._queues = services, queues
        self._queue: WorkQueue[Subject, PlainItem] = WorkQueue("state", 1)
        self._failures: Counter[Subject] = Counter()
        guard = services.state_watch.guard_of(NAME, SECRETS)
        self._installation = InstallationKeeper(services.settings.state_namespace, services.installation, guard)
        self._removals = departures.DeparturesKeeper(services.settings.state_namespace)
        services.listeners.state_changed.connect(self._look_at)
        services.listeners.state_restored.connect(partial(report_restored, events))

    def start(self) -> None:
        """Begins with whatever changed between the reading of the state and the start of the watch."""
        self._look_at(*INSTALLATION)
        self._look_at(*REMOVALS)
        for key in self._services.inventories.apps():
            self._look_at("inventory", key)
        self._queue.start(self._process)

    def close(self) -> None:
        self._queue.close()

    def _look_at(self, role: str, key: Key) -> None:
        self._queue.put(Subject(role, key), PlainItem())

    def _process(self, subject: Subject, _: PlainItem) -> None:
        try:
            self._check(subject)
            self._failures.pop(subject, None)
        except GitopsdError as error:
            if not (self._failures[subject] or self._services.home.ctx.cancelled.is_set()):
                log.warning("cannot check or restore the state yet", of=subject.role, error=error.message)
            self._failures[subject] += 1
            pause = back_off(self._failures[subject], _LONGEST_PAUSE)
            self._queues.timers.within(("state", subject), pause, partial(self._look_at, *subject))

    def _check(self, subject: Subject) -> None:
        services, key = self._services, subject.key
        home, watch = services.home.with_timeout(STATE_TIMEOUT), services.state_watch
        if subject == INSTALLATION:
            if loss := self._installation.check(home, watch.guard_of(NAME, SECRETS)):
                services.listeners.state_restored(SECRETS, NAME, loss)
        elif subject == REMOVALS:
            if loss := self._removals.check(home, watch.guard_of(departures.NAME)):
                services.listeners.state_restored(CONFIG_MAPS, departures.NAME, loss)
        elif subject.role == "source":
            if key in services.configuration.all_sources:
                services.commits.check(home, key, watch.guard_of(stored_name("source", key)))
        elif key in services.configuration.other_shards and watch.shows_a_backup_of(key):
            # A backup from before the App changed shards names this one, which must then release it again.
            watch.current(home, key)
            self._queues.apps.add(key, Cause.ASKED)
        elif services.inventories.check(home, key, watch.guard_of):
            self._queues.apps.add(key, Cause.ASKED)
