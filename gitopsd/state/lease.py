"""The Lease that says which daemon may write, and carries triggers from the others to it."""

import contextlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from gitopsd.core.objects.identity import Json
from gitopsd.core.objects.resource import Resource
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.state.format import stored_object
from gitopsd.state.installation import create_namespace

NAME = "gitopsd"
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases", namespaced=True)
_ADDRESS = "gitopsd.dev/address"
_TRIGGERS = "gitopsd.dev/triggers"
_MOST_TRIGGERS = 500


class Trigger(NamedTuple):
    """Asks for a fetch and a reconcile of one App, of the Apps of one Source, or with neither of all."""

    app: str | None = None
    source: str | None = None


@dataclass(frozen=True)
class Lease:
    holder: str = ""
    address: str = ""
    renewed: str = ""
    seconds: int = 0
    transitions: int = 0
    triggers: tuple[Trigger, ...] = ()
    guard: Guard | None = None
    """It is None while the Lease does not exist."""

    def looks_held(self) -> bool:
        """Goes by this machine's clock, which is good enough for advice and not for taking over."""
        with contextlib.suppress(ValueError):
            age = datetime.now(UTC) - datetime.fromisoformat(self.renewed)
            return bool(self.holder) and age.total_seconds() < self.seconds
        return False


@dataclass(frozen=True)
class Leases:
    """Reads and writes one shard's Lease. A write raises ApiError with 404 or 409 if it has changed meanwhile."""

    home: ClusterClient
    namespace: str
    shard: str = ""

    @property
    def name(self) -> str:
        return f"{NAME}-shard-{self.shard}" if self.shard else NAME

    def read(self) -> Lease:
        stored = self.home.reader.get(LEASES, self.namespace, self.name)
        return Lease() if stored is None else _decoded(stored)

    def hold(self, lease: Lease, holder: str, address: str, seconds: int) -> Lease:
        """Takes or renews the Lease, and clears its triggers."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: Json = {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": now}
        if lease.holder != holder or lease.guard is None:
            transitions = lease.transitions if lease.guard is None else lease.transitions + 1
            spec |= {"acquireTime": now, "leaseTransitions": transitions}
        return self._write(lease, spec, {_ADDRESS: address, _TRIGGERS: "[]"})

    def release(self, lease: Lease, triggers: list[Trigger]) -> None:
        self._write(lease, {"holderIdentity": ""}, {_ADDRESS: "", _TRIGGERS: _encoded([*lease.triggers, *triggers])})

    def leave_triggers(self, lease: Lease, triggers: list[Trigger]) -> Lease:
        return self._write(lease, {}, {_TRIGGERS: _encoded([*lease.triggers, *triggers])})

    def _write(self, lease: Lease, spec: Json, annotations: Json) -> Lease:
        body = stored_object("Lease", self.namespace, self.name, "leader", spec=spec)
        body["apiVersion"] = LEASES.api_version
        body["metadata"]["annotations"] = annotations
        if lease.guard is not None:
            return _decoded(self.home.writer.merge(LEASES, body, lease.guard))
        try:
            return _decoded(self.home.writer.create(LEASES, body))
        except ApiError as error:
            if not error.api_status.lacks_namespace(self.namespace):
                raise
        create_namespace(self.home, self.namespace)
        return _decoded(self.home.writer.create(LEASES, body))


def _encoded(triggers: list[Trigger]) -> str:
    every = list(dict.fromkeys(triggers))
    if len(every) > _MOST_TRIGGERS:
        every = [Trigger(), *[trigger for trigger in every if trigger.app][:_MOST_TRIGGERS]]
    return json.dumps([trigger._asdict() for trigger in every])


def _decoded(stored: Json) -> Lease:
    spec, annotations = stored.get("spec") or {}, stored["metadata"].get("annotations") or {}
    triggers: tuple[Trigger, ...] = ()
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        triggers = tuple(
            Trigger(*(str(entry[name]) if entry.get(name) else None for name in Trigger._fields))
            for entry in json.loads(annotations.get(_TRIGGERS, "[]"))
        )
    return Lease(
        spec.get("holderIdentity") or "",
        annotations.get(_ADDRESS, ""),
        spec.get("renewTime") or "",
        spec.get("leaseDurationSeconds") or 0,
        spec.get("leaseTransitions") or 0,
        triggers,
        Guard.of(stored),
    )
