"""Watches Flux's own controllers: whether they run, which their Leases tell, and the flags that they were given."""

import threading
import time
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from gitopsd.core.errors import ClusterError
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.objects.resource import DEPLOYMENTS, NAMESPACES
from gitopsd.core.spec.settings import Settings
from gitopsd.core.text import listed
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.informer import Informer, ListWatch
from gitopsd.state.lease import LEASES

_TIMEOUT = 60.0
_CLOCK_SKEW = 60.0
"""A Lease that we have not seen renewed counts as over this long after its own times say so."""


class _Lease(NamedTuple):
    renewed: float
    seconds: float
    """For how long it is held from then. It is 0 once the holder has given it up."""


def _is_flux_lease(name: str) -> bool:
    """A sharded controller adds a hash to the name."""
    return name.startswith(tuple(f"{controller}-leader-election" for controller in flux.CONTROLLERS))


def _lease(obj: Json) -> _Lease | None:
    if not _is_flux_lease(obj["metadata"]["name"]):
        return None
    spec = obj.get("spec") or {}
    renewed = spec.get("renewTime") or spec.get("acquireTime") or obj["metadata"]["creationTimestamp"]
    seconds = spec.get("leaseDurationSeconds", 0) if spec.get("holderIdentity") else 0
    return _Lease(datetime.fromisoformat(renewed).timestamp(), seconds)


class _Deployment(NamedTuple):
    arguments: tuple[str, ...]
    has_replicas: bool


def _deployment(obj: Json) -> _Deployment | None:
    if obj["metadata"]["name"] not in flux.CONTROLLERS:
        return None
    return _Deployment(flux.arguments_of(obj), obj["spec"].get("replicas") != 0)


class FluxControllers:
    """`changed` is called when a controller's flags change, and when one takes or gives up its Lease."""

    def __init__(self, settings: Settings, home: ClusterClient, changed: Callable[[], None]) -> None:
        self._home, self._watch_timeout, self._changed = home, settings.watch_timeout, changed
        self._namespace = settings.flux_namespace
        # In any other namespace, a tenant could make a Deployment that lifts its own lockdown.
        deployments = ListWatch(DEPLOYMENTS, self._namespace, f"{flux.PART_OF}=flux")
        self._deployments = Informer(home.transport, deployments, _deployment, lambda *_: changed())
        self._namespaces: set[str] = set()
        self._leases: dict[str, Informer[_Lease]] = {}
        self._held_until: dict[Key, float] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def follow(self) -> None:
        """Watches Leases only in Flux's namespaces, as the nodes' never rest. Raises GitopsdError."""
        home = self._home.with_timeout(_TIMEOUT)
        if not self._namespaces:
            leases = [lease["metadata"] for lease in home.reader.items(LEASES, "", metadata_only=True)]
            found = {one["namespace"] for one in leases if _is_flux_lease(one["name"])} - {self._namespace}
            if found and home.reader.get(NAMESPACES, "", self._namespace) is None:
                places = listed(sorted(found))
                raise ClusterError(f"Flux is not in {self._namespace}, but in {places}; give --flux-namespace")
            # A tenant can make such a Lease, but cannot give its namespace the label.
            labelled = home.reader.items(NAMESPACES, "", f"{flux.PART_OF}=flux") if found else ()
            found &= {namespace["metadata"]["name"] for namespace in labelled}
            self._deployments.list(home.ctx)
            self._deployments.follow(self._watch_timeout)
            self._namespaces = {self._namespace, *found}
        for namespace in self._namespaces - self._leases.keys():
            informer = Informer(home.transport, ListWatch(LEASES, namespace), _lease, self._lease_changed)
            informer.list(home.ctx)
            self._leases[namespace] = informer
            informer.follow(self._watch_timeout)
        if self._is_closed:
            self.close()

    def close(self) -> None:
        self._is_closed = True
        self._deployments.close()
        for informer in list(self._leases.values()):
            informer.close()

    def arguments(self) -> dict[str, tuple[str, ...]]:
        """Returns the arguments of each controller that has a Deployment."""
        return {name: deployment.arguments for (_, name), deployment in sorted(self._deployments.items())}

    @property
    def are_meant_to_run(self) -> bool:
        """Whether any Deployment asks for a Pod, though none may be running just now."""
        return any(deployment.has_replicas for _, deployment in self._deployments.items())

    @property
    def is_current(self) -> bool:
        """While a watch is broken, a controller could take its Lease unseen."""
        return all(informer.current for informer in list(self._leases.values()))

    def has_run_since(self, moment: float) -> bool:
        return any(lease.renewed > moment for informer in list(self._leases.values()) for _, lease in informer.items())

    def held_leases(self) -> dict[Key, float]:
        """Returns each Lease that is held, with the seconds after which it ends unless it is renewed."""
        now = time.monotonic()
        with self._lock:
            left = {key: until - now for key, until in self._held_until.items()}
        # While a watch is broken, the renewals go unseen.
        unseen = {key: 1.0 for key in left if key.namespace in self._leases and not self._leases[key.namespace].current}
        held = {key: seconds for key, seconds in left.items() if seconds > 0} | unseen
        with self._lock:
            for key in left.keys() - held.keys():
                if self._held_until.get(key, now) < now:
                    del self._held_until[key]
        return held

    def _lease_changed(self, place: tuple[str, str], old: _Lease | None, new: _Lease | None) -> None:
        key, seconds = Key(*place), new.seconds if new else 0
        if new is not None and seconds and (old is None or new.renewed <= old.renewed):
            seconds = min(seconds, new.renewed + new.seconds + _CLOCK_SKEW - time.time())
        with self._lock:
            was_held = self._held_until.pop(key, None) is not None
            if seconds > 0:
                self._held_until[key] = time.monotonic() + seconds
        if was_held != (seconds > 0) or (old is not None and new is not None and old.seconds != new.seconds):
            self._changed()
