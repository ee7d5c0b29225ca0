"""Deletes or orphans the objects of Apps that have left the configuration.

`Absences` notes which Apps have left, from the moment a daemon leads. The FinalizerController acts on an absence once
it has lasted for the removal grace, or at once for an App that was deleted as a custom resource. Whether too many have
left is decided in `core.fleet.departures`, over the Apps of all shards.
"""

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

import structlog

from gitopsd.core.fleet import departures
from gitopsd.core.fleet.conditions import resource_uid
from gitopsd.core.fleet.configuration import EMPTY, Configuration
from gitopsd.core.fleet.departures import Departure
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.inventory import RELEASED
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.release import dependencies
from gitopsd.core.spec.app import App
from gitopsd.core.status import AppStatus, RemovedApp
from gitopsd.core.text import listed
from gitopsd.daemon.config.store import ConfigChange
from gitopsd.daemon.controllers.shard_handover import ShardHandover
from gitopsd.daemon.queue.queues import Queues
from gitopsd.daemon.queue.requests import Cause
from gitopsd.reconcile import finalize
from gitopsd.reconcile.result import ReconcileResult, Requeue
from gitopsd.reconcile.state.inventory import REMOVAL_HELD
from gitopsd.runtime.listeners import Signal
from gitopsd.runtime.services import STATE_TIMEOUT, Services
from gitopsd.state.departures import add_departures

log = structlog.get_logger()


@dataclass
class _Absence:
    app: App
    needs: tuple[Key, ...]
    """The Apps that it depended on, whose objects are deleted after its own."""
    since: float | None = None
    """It is None while the configuration is invalid or empty, and so says nothing about the App."""
    among_too_many: bool = False
    is_deleted: bool = False
    """Its custom resource was deleted. Unlike a half-written file, that needs no grace and no guard."""


class Absences:
    def __init__(self, queues: Queues) -> None:
        self._queue = queues.apps
        self._absences: dict[Key, _Absence] = {}
        self._unusable: dict[Key, _Absence] = {}
        """The Apps whose document has become invalid. They are not removed, but may yet be."""
        self._departures: dict[Key, Departure] = {}
        """The Apps of all shards that have lately gone out of force, for the guard to count."""
        self._last_stored: Mapping[Key, Departure] = {}
        self._deleted: Collection[Key] = ()
        self._configuration = EMPTY
        self._had_files = self._was_in_doubt = False
        self.changed_at = 0.0
        self._lock, self._storing = threading.Lock(), threading.Lock()

    def __contains__(self, key: Key) -> bool:
        with self._lock:
            return key in self._absences or key in self._unusable

    def all(self) -> dict[Key, _Absence]:
        with self._lock:
            return dict(self._absences)

    def get(self, key: Key) -> _Absence | None:
        with self._lock:
            absence = self._absences.get(key)
            return replace(absence) if absence else None

    def remove(self, key: Key) -> None:
        with self._lock:
            self._absences.pop(key, None)

    def departed(self) -> dict[Key, Departure]:
        with self._lock:
            return dict(self._departures)

    def count_with_stored(self, add: Callable[[Mapping[Key, Departure], float], Mapping[Key, Departure]]) -> None:
        """Stores the departures, and judges them together with those that earlier leaders and other shards stored."""
        with self._storing:
            with self._lock:
                known = {
                    key: departure
                    for key, departure in self._departures.items()
                    if not departures.is_configured(key, self._configuration)
                }
            if known.items() <= self._last_stored.items():
                return
            stored = add(known, max(departure.at for departure in known.values()) - departures.WINDOW)
            with self._lock:
                self._departures = {**stored, **self._departures}
                self._judge()
            self._last_stored = {**stored, **known}

    def reconfigure(self, change: ConfigChange) -> None:
        """Notes the Apps that have left or come back. Invalid or emptied files start every grace anew."""
        before, after, documents = change.before, change.after, change.documents.values()
        deleted = {key: app for found in documents for key, app in found.resources.deleted.items()}
        doubted = {key for found in documents for key in found.resources.doubted}
        files = next((found.files for found in documents if found.files), EMPTY)
        has_files = bool(files.apps or files.sources or files.app_sets)
        is_in_doubt = (
            any(found.invalid for found in documents)
            or (self._had_files and not has_files)
            or not (after.every_app or after.sources or after.app_sets)
        )
        self._had_files |= has_files
        with self._lock:
            self.changed_at = now = time.monotonic()
            left = {
                key: _Absence(app, _needs(app, before)) for key, app in before.apps.items() if key not in after.apps
            }
            # A resource with a finalizer may have been deleted while no daemon led.
            terminating = {
                key: _Absence(app, tuple(app.dependency_keys))
                for key, app in deleted.items()
                if key not in self._deleted and app.provenance.is_flux
            }
            away, self._deleted = terminating | self._absences | self._unusable | left, deleted.keys()
            self._absences, self._unusable = {}, {}
            for key, absence in away.items():
                if key in after.every_app:
                    continue
                if ("App", key) in after.unusable:
                    self._unusable[key] = _Absence(absence.app, absence.needs)
                elif not resource_uid(absence.app):
                    self._absences[key] = absence
                elif key in deleted:
                    self._absences[key] = _Absence(
                        deleted[key], absence.needs, -math.inf, key in doubted, is_deleted=True
                    )
            self._note_departures(before, after)
            self._was_in_doubt = is_in_doubt
            self._judge()
            for absence in self._absences.values():
                if is_in_doubt and not absence.is_deleted:
                    absence.since = None
                elif absence.since is None:
                    absence.since = now
            for key in self._absences:
                self._queue.add(key, Cause.ASKED)

    def _note_departures(self, before: Configuration, after: Configuration) -> None:
        """A departure does not age while it is unknown whether the App is removed."""
        now, known = time.time(), {}
        for key, departure in self._departures.items():
            if key in after.every_app:
                continue
            if self._was_in_doubt or ("App", key) in self._configuration.unusable:
                known[key] = departure._replace(at=now)
            elif departure.at >= now - departures.WINDOW or key in self._absences:
                known[key] = departure
        if after is not before:
            known |= departures.between(before, after, now)
        self._departures, self._configuration = known, after

    def _judge(self) -> None:
        if self._absences and not self._was_in_doubt:
            for key in departures.too_many(self._departures, self._configuration) & self._absences.keys():
                self._absences[key].among_too_many = True


class FinalizerController:
    def __init__(self, services: Services, queues: Queues, absences: Absences, handover: ShardHandover) -> None:
        self._services, self._queues, self._absences, self._handover = services, queues, absences, handover
        self._statuses: dict[Key, AppStatus] = {}
        self.admitting = Signal[[Key]]()
        """Called before objects are deleted. A listener that raises a GitopsdError puts that off."""
        self._finished: set[Key] = set()
        """The removed Apps of which nothing more will be deleted."""

    def reconfigure(self, after: Configuration) -> None:
        for key in after.apps.keys() & self._finished.copy():
            self.forget(key)

    def is_pending(self, key: Key) -> bool:
        """Tells whether the App's removal has yet to begin, or has objects left."""
        inventories = self._services.inventories
        return key in self._absences or (bool(inventories.cached(key).inventory.removal) and inventories.is_ours(key))

    def is_settled(self, key: Key) -> bool:
        """Tells whether a removed App's objects are gone, or nothing more happens to them without a person."""
        is_held = self._services.inventories.cached(key).inventory.removal == REMOVAL_HELD
        return key not in self._absences and (is_held or key in self._finished or not self.is_pending(key))

    def status_of(self, key: Key) -> AppStatus | None:
        return self._statuses.get(key)

    def forget(self, key: Key) -> None:
        self._statuses.pop(key, None)
        self._finished.discard(key)

    def finalize(self, key: Key) -> ReconcileResult | None:
        """Takes a removed App as far as it can go. Returns None where there is nothing to report."""
        services = self._services
        if (absence := self._absences.get(key)) is not None:
            if absence.since is None:
                return None
            if (left := absence.since + services.settings.removal_grace - time.monotonic()) > 0:
                self._queues.timers.within(("removal", key), left + 0.01, partial(self._look_at, key))
                return None
            if not absence.is_deleted and finalize.deletes_on_removal(absence.app):
                home, namespace = services.home.with_timeout(STATE_TIMEOUT), services.settings.state_namespace
                self._absences.count_with_stored(partial(add_departures, home, namespace))
            if (judged := self._absences.get(key)) is None or judged.since != absence.since:
                return None  # The configuration has changed meanwhile, which has queued the App again.
            if self._handover.take(key) is None:
                self._begin(judged)
            self._absences.remove(key)
        if ("App", key) in services.configuration.unusable:
            return None
        inventory = services.inventories.cached(key).inventory
        if not inventory.removal or not services.inventories.is_ours(key):
            return None
        if inventory.removal == REMOVAL_HELD:
            # There is work only after a decline, or when nothing is left to approve, as after a rename.
            is_declined = any(record.declined for record in inventory.records.values())
            if not is_declined and finalize.left_behind(services, key, "") is not None:
                return None
        elif dependents := self._dependents_to_go_first(key):
            message = f"its objects are deleted after those of {listed(dependents)}, which depended on it"
            status = AppStatus(key, reason=Reason.PRUNE_WAITING, message=message)
            return ReconcileResult(status, Requeue(on_any_event=True))
        self.admitting(key)
        result = finalize.carry_on(services, key, self._absences.changed_at)
        if inventory.removal == REMOVAL_HELD:
            return result if result.requeue.with_backoff else None
        is_terminating = any(entry.health is Health.TERMINATING for entry in result.status.objects)
        has_hooks_left = result.status.progressing or result.status.reason is Reason.HOOK_FAILED
        if not (result.requeue.with_backoff or is_terminating or has_hooks_left or key in self._finished):
            self._finished.add(key)
            for needed in inventory.needs:
                self._look_at(needed)
        return result

    def _look_at(self, key: Key) -> None:
        self._queues.apps.add(key, Cause.ASKED)

    def _dependents_to_go_first(self, key: Key) -> list[Key]:
        services, absences = self._services, self._absences.all().values()
        found = {one.app.key for one in absences if key in one.needs and finalize.deletes_on_removal(one.app)}
        for other in filter(services.inventories.is_ours, services.inventories.apps()):
            inventory = services.inventories.cached(other).inventory
            if inventory.removal and key in inventory.needs and other not in services.configuration.every_app:
                found.add(other)
        return sorted(found - self._finished)

    def swap_status(self, status: AppStatus) -> AppStatus | None:
        """Remembers a removed App's status, and returns the one that it had before."""
        previous = self._statuses.get(status.app)
        self._statuses[status.app] = status
        return previous

    def removed_apps(self) -> list[RemovedApp]:
        """Lists the removed Apps that still have objects, also those that left on their way between two shards."""
        services, configuration = self._services, self._services.configuration
        inventories = services.inventories
        gone = sorted(key for key in inventories.apps() if key not in configuration.every_app)
        gone = [key for key in gone if inventories.is_ours(key) or inventories.cached(key).inventory.holder == RELEASED]
        gone = [key for key in gone if ("App", key) not in configuration.unusable]
        found = (finalize.left_behind(services, key, self._statuses.get(key, AppStatus(key)).message) for key in gone)
        return [app for app in found if app is not None]

    def _begin(self, absence: _Absence) -> None:
        services = self._services
        key, deletes = absence.app.key, finalize.deletes_on_removal(absence.app)
        is_held = deletes and (
            absence.among_too_many
            or departures.takes_most_objects(
                absence.app, self._absences.departed(), services.configuration, services.latest
            )
        )
        if deletes:
            finalize.begin(services, absence.app, absence.needs, held=is_held)
        else:
            finalize.call_off(services, key)
        if is_held:
            advice = {"to_delete": f"gitopsd approve {key}", "to_keep": f"gitopsd decline {key}"}
            log.warning("App removed, with too many others", app=str(key), **advice)
        else:
            log.info("App removed", app=str(key), objects="are deleted" if deletes else "are left running")


def _needs(app: App, configuration: Configuration) -> tuple[Key, ...]:
    """Returns the App's dependencies, or none if they are mistaken: in a cycle, no App could go first."""
    mistake = dependencies.mistake(app, configuration.every_app) if app.spec.depends_on else None
    return () if mistake else tuple(app.dependency_keys)
