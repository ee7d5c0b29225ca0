"""Hands an App from one shard to another, so that the two never write for it at once.

The inventory names the shard that may write. That shard releases it; only one whose Lease has run out has it taken
away. Everything here runs on the worker that has the App's key, and so never beside one of its reconciles.
"""

import threading
import time
from dataclasses import dataclass

import structlog

from gitopsd.core.errors import GitopsdError
from gitopsd.core.inventory.inventory import CHALLENGED, RELEASED
from gitopsd.core.objects.identity import Key, shard_title
from gitopsd.core.reason import Reason
from gitopsd.core.release.dependencies import Blocker
from gitopsd.core.spec.app import App
from gitopsd.core.status import AppStatus
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.reconcile.result import ReconcileResult, Requeue
from gitopsd.runtime.services import STATE_TIMEOUT, Services
from gitopsd.state.lease import Lease, Leases

log = structlog.get_logger()

_LOOKS_PER_LEASE = 5


@dataclass
class _Observed:
    """Another shard's Lease, with times by our own monotonic clock."""

    lease: Lease
    unchanged_since: float
    read_at: float


class ShardHandover:
    def __init__(self, services: Services) -> None:
        self._services, self._inventories, self._shard = services, services.inventories, services.settings.shard
        self._pause = services.settings.lease_duration / _LOOKS_PER_LEASE
        self._observed: dict[str, _Observed] = {}
        self._lock = threading.Lock()
        self._taken_at: dict[Key, float] = {}
        self.awaited: set[Key] = set()
        """The Apps that are labelled for this shard, but whose inventory may still name another."""

    def forget(self, key: Key) -> None:
        self.awaited.discard(key)
        self._taken_at.pop(key, None)

    def release(self, key: Key) -> None:
        self.forget(key)
        home = self._services.home.with_timeout(STATE_TIMEOUT)
        while self._inventories.is_ours(key) and (stored := self._inventories.reload(home, key)).guard is not None:
            if stored.refusal or stored.damage or not self._inventories.is_ours(key):
                return
            if self._inventories.assign(home, stored, RELEASED):
                log.info("App released to another shard", app=str(key))

    def obstacle(self, app: App) -> ReconcileResult | None:
        """Returns the result to show while the App is awaited, and None once this shard may reconcile it."""
        if (holder := self.take(app.key)) is not None:
            message = f"waiting for {shard_title(holder)} to release it, or for that shard's Lease to run out"
            status = AppStatus(app.key, reason=Reason.HANDOVER_PENDING, message=message, progressing=True)
            return ReconcileResult(
                status, Requeue(self._pause, on_any_event=True), blocker=Blocker(status.reason, message, True)
            )
        if app.key in self._taken_at and not app.spec.suspend:
            self._catch_up(app)
        return None

    def take(self, key: Key) -> str | None:
        """Tries to make the App this shard's. Returns the other shard that still has it, if there is one."""
        home, inventories = self._services.home.with_timeout(STATE_TIMEOUT), self._inventories
        if key in self.awaited:
            inventories.reload(home, key)
        inventories.confirm(home, key)
        while not inventories.is_ours(key):
            self.awaited.add(key)
            stored = self._services.state_watch.current(home, key)
            holder = stored.inventory.holder
            if holder not in (RELEASED, self._shard):
                if (lapsed := self._lapsed_lease(home, holder)) is None:
                    return holder
                # Should it wake after the second look at its Lease, it finds the challenge and must write to go on.
                if (challenged := inventories.assign(home, stored, holder + CHALLENGED)) is None:
                    continue
                if not _is_same(self._leases(home, holder).read(), lapsed):
                    self._observed.pop(holder, None)
                    return holder
                stored = challenged
            if holder != self._shard and inventories.assign(home, stored, self._shard):
                self._taken_at[key] = time.monotonic()
                log.info("App taken over", app=str(key), was_released=holder == RELEASED)
        self.awaited.discard(key)
        return None

    def _catch_up(self, app: App) -> None:
        """The other shard may have deployed a commit that we have not seen, and we must not undo it."""
        services = self._services
        for key in (app.source_key, app.chart_source_key):
            if key is not None and (source := services.configuration.all_sources.get(key)) is not None:
                source_state = services.sources.of(source)
                if source.spec.suspend:
                    services.resume_from_stored_commit(source, self._taken_at[app.key])
                else:
                    services.sources.require(source, unless_asked_after=self._taken_at[app.key])
                if source_state.error is not None:
                    raise GitopsdError(source_state.error.message, reason=source_state.error.reason)
        del self._taken_at[app.key]

    def _lapsed_lease(self, home: ClusterClient, shard: str) -> Lease | None:
        """Returns the shard's Lease if it was given up, or if we have seen it unrenewed for its whole duration.

        A missing Lease is waited out too, since it may have been deleted under a holder that still writes.
        """
        with self._lock:
            seen, began = self._observed.get(shard), time.monotonic()
            if seen is None or began - seen.read_at >= self._pause / 2:
                lease = self._leases(home, shard).read()
                since = seen.unchanged_since if seen and _is_same(seen.lease, lease) else time.monotonic()
                seen = self._observed[shard] = _Observed(lease, since, began)
        was_given_up = seen.lease.guard is not None and not seen.lease.holder
        duration = seen.lease.seconds or self._services.settings.lease_duration
        return seen.lease if was_given_up or seen.read_at > seen.unchanged_since + duration else None

    def _leases(self, home: ClusterClient, shard: str) -> Leases:
        return Leases(home, self._services.settings.state_namespace, shard)


def _is_same(one: Lease, other: Lease) -> bool:
    return (one.holder, one.renewed) == (other.holder, other.renewed)
