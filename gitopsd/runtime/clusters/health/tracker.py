"""Tells the health of an App's objects, and of the objects that it names in healthChecks."""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from gitopsd.core.health.rules import health_status_of
from gitopsd.core.health.status import Health, HealthStatus, Trouble
from gitopsd.core.objects.identity import Json, Key, ObjectId, group_of
from gitopsd.core.objects.resource import Resource
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.spec.app import App, HealthCheckExpr
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.kube.informer import InformerGroup, ListWatch, TakeHold
from gitopsd.runtime.clusters.health.cel import read_by, rule_for
from gitopsd.runtime.clusters.health.pods import PodTroubles
from gitopsd.runtime.clusters.health.watches import Check as Check
from gitopsd.runtime.clusters.health.watches import HealthWatches
from gitopsd.runtime.clusters.live_cache import UNKNOWN, LiveCache, app_of

_ABSENCE_REMEMBERED = 5.0


class NamedKinds:
    """Resolves the kinds in healthChecks, which may leave out the apiVersion."""

    def __init__(self) -> None:
        self._found: dict[tuple[str | None, str], Resource] = {}
        self._absent_until: dict[tuple[str | None, str], float] = {}

    def find(self, client: ClusterClient, api_version: str | None, kind: str) -> Resource | None:
        """Returns None if the kind is not served, or its group does not answer."""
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
    """Searches in the server's order of groups, as kubectl does: the built-in ones come first."""
    for versions in client.discovery.groups(client.reader):
        for version in versions:
            with contextlib.suppress(ApiError):
                if found := client.discovery.resource(client.reader, version, kind):
                    return found
    return None


_STORAGE_CLASSES = ListWatch(Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False))
_ABSENT = HealthStatus(Health.NOT_FOUND, "it does not exist")
_NOT_SERVED = HealthStatus(Health.NOT_FOUND, "the cluster does not serve this kind")


class Assessment(NamedTuple):
    health: Health
    message: str = ""
    is_watched: bool = True
    """If false, no event will tell of a change."""
    trouble: Trouble | None = None
    """Is set if the failure is that of a Pod which is still being tried."""
    is_final: bool = False
    """It is a Job or a Pod that has ended, so waiting changes nothing."""


def _binds_late(storage_class: Json) -> bool:
    return storage_class.get("volumeBindingMode") == "WaitForFirstConsumer"


def _reader(rule: HealthCheckExpr | None) -> Callable[[Json], HealthStatus]:
    return health_status_of if rule is None else partial(read_by, rule)


class HealthTracker:
    def __init__(
        self, group: InformerGroup, live: LiveCache, changed: Callable[[Key], None], take_hold: TakeHold
    ) -> None:
        """`changed` is told, on a watch's thread, of an App whose health may have changed unseen by the LiveCache."""
        self._group, self._live, self._changed = group, live, changed
        self._take_hold = take_hold
        self._troubles = PodTroubles(group, changed)
        self._classes = HealthWatches(group, _binds_late, changed)
        self._causes: list[HealthWatches[Any]] = [self._troubles.pods, self._troubles.replica_sets, self._classes]
        """The watches that explain why an object is not healthy yet."""
        self._by_rule: weakref.WeakValueDictionary[HealthCheckExpr | None, HealthWatches[HealthStatus]]
        self._by_rule = weakref.WeakValueDictionary()
        """The watches for what the LiveCache cannot tell: others' objects, and objects judged by an expression."""
        self._by_app: dict[Key, dict[HealthCheckExpr | None, HealthWatches[HealthStatus]]] = {}
        """The same watches, by the Apps that keep them alive."""
        self._kinds = NamedKinds()
        self._resources: dict[tuple[str, str], Resource] = {}
        self._named: dict[Key, frozenset[Check]] = {}
        self._lock = threading.Lock()

    def named_by(self, app: App, client: ClusterClient) -> list[Check]:
        """Resolves the App's healthChecks. A check whose kind is not served has no version."""
        self._take_hold(self.forget, app.key)
        checks = []
        for named in app.spec.health_checks:
            resource = self._kinds.find(client, named.api_version, named.kind)
            group = resource.group if resource else group_of(named.api_version or "")
            namespace = "" if resource and not resource.namespaced else named.namespace or app.spec.namespace
            object_id = ObjectId(group, named.kind, namespace, named.name)
            checks.append(Check(resource.api_version if resource else "", object_id))
        self._named[app.key] = frozenset(checks)
        return checks

    def assess(self, app: App, check: Check, client: ClusterClient | None) -> Assessment:
        """With no client it does no I/O, and goes by what is already being watched. Raises GitopsdError."""
        origin = app.provenance
        if check.id == (origin.group, origin.kind, app.key.namespace, origin.name) and not app.access.secret:
            return Assessment(Health.CURRENT)  # A Kustomization that applies itself would wait for ever.
        health_status, is_watched = self._read(app, check, client)
        if (doubt := health_status.doubt) is not None and self._troubles.has_come(app.key, doubt.until):
            health_status = doubt.then
        if trouble := self._troubles.failure(app.key, check, health_status, client):
            return Assessment(Health.FAILED, trouble.message, is_watched, trouble)
        if health_status.storage_class:
            classes = self._classes.open(app.key, check, _STORAGE_CLASSES, client, health_status.storage_class)
            # Such a claim is bound when a Pod uses it, which may be in a later wave, or never.
            if classes is not None and classes.get(("", health_status.storage_class)):
                return Assessment(Health.CURRENT, is_watched=is_watched)
        elif client is not None:
            self._classes.drop(app.key, check)
        live = self._live.get(*check)
        is_final = isinstance(live, LiveObject) and live.outcome is not None and live.outcome.has_ended
        return Assessment(health_status.health, health_status.message, is_watched, is_final=is_final)

    def drop_unneeded(self, app: App, is_managed: Callable[[Check], bool]) -> None:
        """Gives up the App's watches for objects that it neither manages nor names, or that have rolled out."""
        self._take_hold(self.forget, app.key)  # The hold ends if the App moves to another cluster.
        for rule, watches in list(self._by_app.get(app.key, {}).items()):
            watches.keep_only(app.key, partial(self._needs_rule, app, is_managed, rule))
            if rule is not None and rule not in app.spec.health_check_exprs:
                self._by_app.get(app.key, {}).pop(rule, None)
        for causes in self._causes:
            causes.keep_only(app.key, partial(self._needs_cause, app.key, is_managed))

    def forget(self, app: Key) -> None:
        self._named.pop(app, None)
        self._troubles.cancel_alarm(app)
        by_rule = self._by_app.pop(app, {})
        for watches in (*self._causes, *by_rule.values()):
            watches.keep_only(app, lambda _: False)

    def close(self) -> None:
        self._troubles.close()

    def _read(self, app: App, check: Check, client: ClusterClient | None) -> tuple[HealthStatus, bool]:
        """Returns the object's own health, and whether an event will tell of its next change."""
        if not check.api_version:
            return _NOT_SERVED, False
        rule, summary = rule_for(app, check.id), self._live.get(*check)
        # The LiveCache wakes only an object's owner, so another App's object needs a watch of its own.
        is_named = self._is_named(app.key, check)
        if rule is None and isinstance(summary, LiveObject) and (not is_named or app_of(summary) == app.key):
            return summary.health_status, True
        kind = (check.api_version, check.id.kind)
        resource = client.discovery.resource(client.reader, *kind) if client else self._resources.get(kind)
        if resource is None:
            if client is not None:
                return _NOT_SERVED, False
            return _ABSENT if summary is None else HealthStatus(Health.UNKNOWN), False
        self._resources[kind] = resource
        is_watched = False
        if rule is not None or is_named:
            watches = self._watches_for(app.key, rule)
            watch = watches.open(app.key, check, ListWatch(resource, check.id.namespace), client, check.id.name)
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

    def _watches_for(self, app: Key, rule: HealthCheckExpr | None) -> HealthWatches[HealthStatus]:
        with self._lock:
            if (watches := self._by_rule.get(rule)) is None:
                watches = self._by_rule[rule] = HealthWatches(self._group, _reader(rule), self._changed)
            self._by_app.setdefault(app, {})[rule] = watches
            return watches

    def _is_named(self, app: Key, check: Check) -> bool:
        return check in self._named.get(app, ())

    def _needs_rule(
        self, app: App, is_managed: Callable[[Check], bool], rule: HealthCheckExpr | None, check: Check
    ) -> bool:
        if rule != rule_for(app, check.id):
            return False
        return self._is_named(app.key, check) or (rule is not None and is_managed(check))

    def _needs_cause(self, app: Key, is_managed: Callable[[Check], bool], check: Check) -> bool:
        """Tells whether the object may still be waiting for Pods, or for a volume."""
        if self._is_named(app, check):
            return True
        live = self._live.get(*check)
        if live is None or not is_managed(check):
            return False
        return live is UNKNOWN or bool(live.health_status.template or live.health_status.storage_class)


class HealthVerdict(NamedTuple):
    """The joint health that a reconcile found for some objects. Another reconcile is due when it changes."""

    checks: tuple[Check, ...]
    health: Health
    needs_polling: bool = False
    """An unhealthy object is not watched, so no event will tell of its recovery."""
    ended: tuple[int, int] = (0, 0)
    """How many have ended, and how many are absent. Each end is stored, since its object may soon be removed."""
    last_tried: float = 0
    """When the latest attempt of a stuck Pod was made. One that follows the rollout's start fails the rollout."""

    @classmethod
    def of(cls, found: dict[Check, Assessment]) -> "HealthVerdict":
        needs_polling = any(not why.is_watched and why.health is not Health.CURRENT for why in found.values())
        healths = [why.health for why in found.values()]
        ended = sum(why.is_final for why in found.values()), healths.count(Health.NOT_FOUND)
        last_tried = max((why.trouble.tried_at for why in found.values() if why.trouble), default=0)
        return cls(tuple(found), _joint(healths), needs_polling, ended, last_tried)

    def has_moved(self, health: HealthTracker, app: App, client: ClusterClient) -> bool:
        now = HealthVerdict.of({check: health.assess(app, check, client) for check in self.checks})
        differs = (now.health, now.ended, now.last_tried) != (self.health, self.ended, self.last_tried)
        return differs or (now.needs_polling and not self.needs_polling)


def _joint(health: Iterable[Health]) -> Health:
    found = set(health) - {Health.CURRENT}
    if Health.FAILED in found:
        return Health.FAILED
    return Health.IN_PROGRESS if found else Health.CURRENT
