"""The health of an App's objects, and of those that it names in healthChecks."""

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, NamedTuple

from gitopsd.core.health.rules import health_status_of
from gitopsd.core.health.status import Health, HealthStatus
from gitopsd.core.objects.identity import Json, Key, ObjectId, group_of
from gitopsd.core.objects.resource import Resource
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.spec.app import App
from gitopsd.core.spec.rollouts import HealthCheckExpr
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.runtime.clusters.health.cel import read_by, rule_for
from gitopsd.runtime.clusters.health.pods import PodTroubles
from gitopsd.runtime.clusters.health.watches import Check as Check
from gitopsd.runtime.clusters.health.watches import HealthWatches, Need
from gitopsd.runtime.clusters.live_cache import LiveCache

_ABSENCE_REMEMBERED = 5.0


class NamedKinds:
    def __init__(self) -> None:
        self._found: dict[tuple[str | None, str], Resource] = {}
        self._absent_until: dict[tuple[str | None, str], float] = {}

    def find(self, client: ClusterClient, api_version: str | None, kind: str) -> Resource | None:
        """None if it is not served, or its group does not answer."""
        key = (api_version, kind)
        if key not in self._found and time.monotonic() >= self._absent_until.get(key, 0):
            with contextlib.suppress(ApiError):
                discovery, reader = client.discovery, client.reader
                found = discovery.at_any_version(reader, api_version, kind) if api_version else _search(client, kind)
                if found is not None:
                    self._found[key] = found
            self._absent_until[key] = time.monotonic() + _ABSENCE_REMEMBERED
        return self._found.get(key)

    def forget(self, resource: Resource) -> None:
        self._found = {key: found for key, found in list(self._found.items()) if found != resource}


def _search(client: ClusterClient, kind: str) -> Resource | None:
    """In the server's order of groups, as kubectl does: the built-in ones come first."""
    for versions in client.discovery.groups(client.reader):
        for version in versions:
            with contextlib.suppress(ApiError):
                if found := client.discovery.resource(client.reader, version, kind):
                    return found
    return None


_STORAGE_CLASSES = Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)
_ABSENT = HealthStatus(Health.NOT_FOUND, "it does not exist")
_NOT_SERVED = HealthStatus(Health.NOT_FOUND, "the cluster does not serve this kind")


class Assessment(NamedTuple):
    health: Health
    message: str = ""
    is_watched: bool = True
    """If false, no event will tell of a change."""


def _binds_late(storage_class: Json) -> bool:
    return storage_class.get("volumeBindingMode") == "WaitForFirstConsumer"


def _reader(rule: HealthCheckExpr | None) -> Callable[[Json], HealthStatus]:
    return health_status_of if rule is None else partial(read_by, rule)


class HealthTracker:
    def __init__(
        self, home: ClusterClient, live: LiveCache, watch_timeout: float | None, changed: Callable[[Key], None]
    ) -> None:
        """`changed` is told, on a watch's thread, of an App whose health may have changed without Live knowing."""
        self._home, self._live, self._watch_timeout, self._changed = home, live, watch_timeout, changed
        self._troubles = PodTroubles(home, watch_timeout, changed)
        self._classes = HealthWatches(home, _binds_late, watch_timeout, changed)
        self._readings: dict[HealthCheckExpr | None, HealthWatches[HealthStatus]] = {}
        """Of what Live cannot tell: others' objects, and those with expressions."""
        self._kinds = NamedKinds()
        self._resources: dict[tuple[str, str], Resource] = {}
        self._named: dict[Key, tuple[App, frozenset[Check]]] = {}
        self._lock = threading.Lock()

    def named_by(self, app: App, client: ClusterClient) -> list[Check]:
        """Its healthChecks. One whose kind is not served has no version."""
        checks = []
        for named in app.spec.health_checks:
            resource = self._kinds.find(client, named.api_version, named.kind)
            group = resource.group if resource else group_of(named.api_version or "")
            namespace = "" if resource and not resource.namespaced else named.namespace or app.spec.namespace
            object_id = ObjectId(group, named.kind, namespace, named.name)
            checks.append(Check(resource.api_version if resource else "", object_id))
        before, self._named[app.key] = self._named.get(app.key), (app, frozenset(checks))
        if before is not None and (before[0] is not app or before[1] != frozenset(checks)):
            self._drop_unneeded(app.key)
        return checks

    def assess(self, app: App, check: Check, client: ClusterClient | None) -> Assessment:
        """With no target it does no I/O, and goes by what is already being watched. Raises GitopsdError."""
        need = Need(app.key, check)
        health_status, is_watched = self._read(app, need, client)
        if failure := self._troubles.failure(need, health_status, client):
            return Assessment(Health.FAILED, failure, is_watched)
        if health_status.storage_class:
            classes = self._classes.open(need, _STORAGE_CLASSES, "", client)
            # It is bound when a Pod uses it, which may be in a later wave, or never.
            if classes is not None and classes.get(("", health_status.storage_class)):
                return Assessment(Health.CURRENT, is_watched=is_watched)
        elif client is not None:
            self._classes.drop(need)
        return Assessment(health_status.health, health_status.message, is_watched)

    def follow(self, watch_timeout: float) -> None:
        """From now on, watch what so far was only listed."""
        self._watch_timeout = watch_timeout
        for interests in (*self._causes(), *self._readings.values()):
            interests.follow(watch_timeout)

    def keep_only(self, apps: Collection[Key]) -> None:
        """Closes the watches that none of these Apps needs any more."""
        for key in [key for key in list(self._named) if key not in apps]:
            self._named.pop(key, None)
        self._troubles.cancel_alarms(unless=apps.__contains__)
        for interests in (*self._causes(), *self._readings.values()):
            for need in interests.needs():
                if need.app not in apps:
                    interests.drop(need)
        self._drop_unneeded()

    def _read(self, app: App, need: Need, client: ClusterClient | None) -> tuple[HealthStatus, bool]:
        """The reading, and whether an event will tell of the next."""
        check = need.check
        if not check.api_version:
            return _NOT_SERVED, False
        rule, summary = rule_for(app, check.id), self._live.get(*check)
        # Live wakes only an object's owner.
        is_named = self._is_named(need)
        if rule is None and isinstance(summary, LiveObject) and (not is_named or _is_of(summary, app.key)):
            return summary.health_status, True
        kind = (check.api_version, check.id.kind)
        resource = client.discovery.resource(client.reader, *kind) if client else self._resources.get(kind)
        if resource is None:
            return (_NOT_SERVED if client else _ABSENT if summary is None else HealthStatus(Health.UNKNOWN)), False
        self._resources[kind], is_watched = resource, False
        if rule is not None or is_named:
            watch = self._interests_for(rule).open(need, resource, check.id.namespace, client, check.id.name)
            if watch is not None and watch.current:
                if watch.has_reached(self._live.last_write(check.id)):
                    return watch.get((check.id.namespace, check.id.name)) or _ABSENT, True
                is_watched = True
        if client is None:
            return HealthStatus(Health.UNKNOWN), is_watched
        live = client.reader.get(resource, check.id.namespace, check.id.name)
        if live is None and is_named and not is_watched:
            # Its version may have been withdrawn.
            self._kinds.forget(resource)
            client.discovery.forget(resource.api_version)
        return _ABSENT if live is None else _reader(rule)(live), is_watched

    def _interests_for(self, rule: HealthCheckExpr | None) -> HealthWatches[HealthStatus]:
        with self._lock:
            if rule not in self._readings:
                interests = HealthWatches(self._home, _reader(rule), self._watch_timeout, self._changed)
                self._readings = {**self._readings, rule: interests}
            return self._readings[rule]

    def _causes(self) -> tuple[HealthWatches[Any], ...]:
        return self._troubles.pods, self._troubles.replica_sets, self._classes

    def _is_named(self, need: Need) -> bool:
        found = self._named.get(need.app)
        return found is not None and need.check in found[1]

    def _drop_unneeded(self, only: Key | None = None) -> None:
        """For objects that nobody assesses any more, having left the App or its healthChecks."""
        for rule, interests in self._readings.items():
            for need in interests.needs():
                if only in (None, need.app) and (found := self._named.get(need.app)):
                    is_own = rule is not None and self._live.get(*need.check) is not None
                    if rule != rule_for(found[0], need.check.id) or not (is_own or self._is_named(need)):
                        interests.drop(need)
        for causes in self._causes():
            for need in causes.needs():
                if only in (None, need.app) and not self._is_named(need):
                    live = self._live.get(*need.check)
                    health_status = (
                        live.health_status if isinstance(live, LiveObject) and _is_of(live, need.app) else None
                    )
                    if health_status is None or not (health_status.template or health_status.storage_class):
                        causes.drop(need)


def _is_of(live: LiveObject, app: Key) -> bool:
    return live.owner is not None and live.owner.app == app


class Gate(NamedTuple):
    """What a pass found of some objects' health. Another pass is due when that changes."""

    checks: tuple[Check, ...]
    verdict: Health
    needs_polling: bool = False

    @classmethod
    def of(cls, found: dict[Check, Assessment]) -> "Gate":
        needs_polling = any(not why.is_watched and why.health is not Health.CURRENT for why in found.values())
        return cls(tuple(found), verdict(why.health for why in found.values()), needs_polling)

    def has_moved(self, health: HealthTracker, app: App, client: ClusterClient) -> bool:
        now = Gate.of({check: health.assess(app, check, client) for check in self.checks})
        return now.verdict is not self.verdict or (now.needs_polling and not self.needs_polling)


def verdict(health: Iterable[Health]) -> Health:
    found = set(health) - {Health.CURRENT}
    return Health.FAILED if Health.FAILED in found else Health.IN_PROGRESS if found else Health.CURRENT
