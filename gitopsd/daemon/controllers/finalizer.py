"""Apps that left the configuration. One is acted on only after it has stayed away for a while, or was deleted."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import structlog

from gitopsd.core.fleet.conditions import resource_uid
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.prune import is_too_many
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.release import dependencies
from gitopsd.core.spec.app import App, PruneGuard
from gitopsd.core.status import AppStatus, RemovedApp
from gitopsd.core.text import listed
from gitopsd.daemon.queue.timers import Timers
from gitopsd.reconcile import finalize
from gitopsd.reconcile.result import ReconcileResult, Requeue
from gitopsd.reconcile.state.inventory import REMOVAL_DELETING
from gitopsd.runtime.services import Services

log = structlog.get_logger()


@dataclass
class _Absence:
    app: App
    needs: tuple[Key, ...]
    since: float | None = None
    """None while the configuration is invalid or empty, and so says nothing about the App."""
    among_too_many: bool = False
    is_deleted: bool = False
    """As a custom resource, which nobody does by halves."""


class FinalizerController:
    def __init__(self, timers: Timers, look_at: Callable[[Key], None]) -> None:
        self._timers, self._look_at = timers, look_at
        self._absences: dict[Key, _Absence] = {}
        self._unusable: dict[Key, _Absence] = {}
        """Not removed, but they may yet be."""
        self._statuses: dict[Key, AppStatus] = {}
        self._finished: set[Key] = set()
        """Those of which nothing more will be deleted."""
        self._changed_at = 0.0
        self._lock = threading.Lock()

    def reconfigure(
        self, before: Configuration, after: Configuration, deleted: Mapping[Key, App], *, files_are_sound: bool
    ) -> None:
        """`deleted` has the Apps that were deleted as resources. Files that are invalid or emptied are not sound."""
        with self._lock:
            self._changed_at = now = time.monotonic()
            left = {
                key: _Absence(app, _needs(app, before)) for key, app in before.apps.items() if key not in after.apps
            }
            away, self._absences, self._unusable = self._absences | self._unusable | left, {}, {}
            for key, absence in away.items():
                if key in after.every_app:
                    continue
                if ("App", key) in after.unusable:
                    self._unusable[key] = _Absence(absence.app, absence.needs)
                elif not resource_uid(absence.app):
                    self._absences[key] = absence
                elif key in deleted:
                    self._absences[key] = _Absence(deleted[key], absence.needs, -math.inf, is_deleted=True)
            self._finished -= after.apps.keys()
            guarded = [absence for absence in self._absences.values() if not absence.is_deleted]
            staying = sum(not resource_uid(app) for app in after.apps.values())
            is_in_doubt = not (files_are_sound and (after.every_app or after.sources or after.app_sets))
            too_many = not is_in_doubt and is_too_many(len(guarded), len(guarded) + staying, PruneGuard())
            for absence in guarded:
                absence.among_too_many |= too_many
                absence.since = None if is_in_doubt else absence.since or now
            for key in self._absences:
                self._look_at(key)

    def stop_the_clocks(self) -> None:
        with self._lock:
            for absence in self._absences.values():
                absence.since = absence.since if absence.is_deleted else None

    def run(self, services: Services, key: Key, take: Callable[[Key], str | None]) -> ReconcileResult | None:
        """`take` makes the App this shard's, or names the shard that has it."""
        with self._lock:
            absence = self._absences.get(key)
            since = absence.since if absence else None
        if absence is not None:
            if since is None:
                return None
            if (left := since + services.settings.removal_grace - time.monotonic()) > 0:
                self._timers.within(("removal", key), left + 0.01, partial(self._look_at, key))
                return None
            if take(key) is None:
                self._begin(services, absence)
            with self._lock:
                self._absences.pop(key, None)
        if ("App", key) in services.configuration.unusable:
            return None
        inventory = services.inventories.cached(key).inventory
        if inventory.removal != REMOVAL_DELETING or not services.inventories.is_ours(key):
            return None
        if dependents := self._dependents_to_go_first(services, key):
            message = f"its objects are deleted after those of {listed(dependents)}, which depended on it"
            return ReconcileResult(
                AppStatus(key, reason=Reason.PRUNE_WAITING, message=message), Requeue(on_any_event=True)
            )
        result = finalize.carry_on(services, key, self._changed_at)
        is_terminating = any(entry.health is Health.TERMINATING for entry in result.status.objects)
        if not (result.requeue.with_backoff or is_terminating or key in self._finished):
            self._finished.add(key)
            for needed in inventory.needs:
                self._look_at(needed)
        return result

    def _dependents_to_go_first(self, services: Services, key: Key) -> list[Key]:
        with self._lock:
            absences = list(self._absences.values())
        found = {one.app.key for one in absences if key in one.needs and finalize.deletes_on_removal(one.app)}
        for other in filter(services.inventories.is_ours, services.inventories.apps()):
            inventory = services.inventories.cached(other).inventory
            if inventory.removal and key in inventory.needs and other not in services.configuration.every_app:
                found.add(other)
        return sorted(found - self._finished)

    def note(self, status: AppStatus) -> AppStatus | None:
        """Returns the one before."""
        previous, self._statuses[status.app] = self._statuses.get(status.app), status
        return previous

    def listing(self, services: Services) -> list[RemovedApp]:
        gone = sorted(
            key
            for key in filter(services.inventories.is_ours, services.inventories.apps())
            if key not in services.configuration.every_app
        )
        gone = [key for key in gone if ("App", key) not in services.configuration.unusable]
        found = (finalize.left_behind(services, key, self._statuses.get(key, AppStatus(key)).message) for key in gone)
        return [app for app in found if app is not None]

    def _begin(self, services: Services, absence: _Absence) -> None:
        key, deletes = absence.app.key, finalize.deletes_on_removal(absence.app)
        if deletes:
            finalize.begin(services, absence.app, absence.needs, held=absence.among_too_many)
        else:
            finalize.call_off(services, key)
        if deletes and absence.among_too_many:
            log.warning("App removed, with too many others", app=str(key), to_delete=f"gitopsd approve {key}")
        else:
            log.info("App removed", app=str(key), objects="are deleted" if deletes else "are left running")


def _needs(app: App, configuration: Configuration) -> tuple[Key, ...]:
    """In a cycle, no App could go first."""
    mistake = dependencies.mistake(app, configuration.every_app) if app.spec.depends_on else None
    return () if mistake else tuple(app.dependency_keys)
