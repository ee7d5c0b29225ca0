"""The clusters and identities that Apps work with. Each has watches of its own, so none shows another what it saw."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from gitopsd.core.errors import ClusterError, ConfigError, GitopsdError, StoppedError
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import APP_NAMESPACE_LABEL
from gitopsd.core.objects.resource import SECRETS
from gitopsd.core.reason import Reason
from gitopsd.core.spec.access import OWN, Access
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.context import Context
from gitopsd.kube.discovery import Discovery
from gitopsd.runtime.clusters.health.tracker import HealthTracker
from gitopsd.runtime.clusters.live_cache import Autoscalers, LiveCache
from gitopsd.runtime.clusters.references import References, data_of, read_holder
from gitopsd.runtime.listeners import Listeners
from gitopsd.state.installation import cluster_uid

_TIME_TO_CONNECT = 10.0
_FAILURE_REMEMBERED = 2.0
_DEFAULT_KEYS = ("value", "value.yaml")


@dataclass(frozen=True)
class Watching:
    selector: str = ""
    watch_timeout: float | None = None
    """None: kinds are listed once, and not watched."""
    listeners: Listeners = field(default_factory=Listeners)


class ClusterCache:
    def __init__(self, client: ClusterClient, cluster_id: str, digest: Digester, watching: Watching) -> None:
        self._client, silence, listeners = client, watching.watch_timeout, watching.listeners
        self.id = cluster_id
        """Tells clusters apart. Empty for the home cluster."""
        self.live = LiveCache(client, digest, watching.selector, silence, listeners.object_changed)
        self.health = HealthTracker(client, self.live, silence, listeners.health_changed)
        self.autoscalers = Autoscalers(client, silence, listeners.autoscaler_changed)
        self.references = References(client, digest, silence, listeners.reference_changed)

    def client(self, ctx: Context) -> ClusterClient:
        return replace(self._client, ctx=ctx)

    def close(self) -> None:
        self.live.keep_only(set())
        self.health.keep_only(())
        self.autoscalers.close()
        self.references.keep_only(set())


class ClusterRegistry:
    def __init__(self, home: ClusterClient, home_uid: str, digest: Digester, watching: Watching) -> None:
        self._home, self._home_uid, self._digest, self._watching = home, home_uid, digest, watching
        self.own = ClusterCache(home, "", digest, watching)
        self._open: dict[Access, tuple[str, ClusterCache]] = {OWN: ("", self.own)}
        self._failures: dict[Access, tuple[float, str, GitopsdError]] = {}
        self._locks: defaultdict[Access, threading.Lock] = defaultdict(threading.Lock)

    def known(self, access: Access) -> ClusterCache | None:
        """Does no I/O."""
        return found[1] if (found := self._open.get(access)) else None

    def all(self) -> dict[Access, ClusterCache]:
        return {access: cluster for access, (_, cluster) in list(self._open.items())}

    def of(self, access: Access, ctx: Context, *, afresh: bool = False) -> ClusterCache:
        """Raises GitopsdError. `afresh` reads the kubeconfig's Secret, and does not wait for its watch."""
        version = ""
        if access.secret:
            home = self.own.client(ctx)
            version = self.own.references.current(
                home, SECRETS, access.namespace, access.secret, watched=not afresh
            ).data
        if (found := self._open.get(access)) and found[0] == version:
            return found[1]
        with self._locks[access]:
            if (found := self._open.get(access)) and found[0] == version:
                return found[1]
            cluster = self._attempt(access, version)
            self._open[access] = (version, cluster)
        if found:
            found[1].close()
        return cluster

    def follow_health(self, watch_timeout: float) -> None:
        for cluster in self.all().values():
            cluster.live.follow(watch_timeout)
            cluster.health.follow(watch_timeout)

    def keep_only(self, needed: Collection[Access]) -> None:
        for access in self._open.keys() - {OWN, *needed}:
            self._open.pop(access)[1].close()

    def _attempt(self, access: Access, version: str) -> ClusterCache:
        """A cluster that is down costs its many Apps one wait, not one each."""
        until, failed_version, error = self._failures.get(access, (0, "", None))
        if error is None or failed_version != version or time.monotonic() > until:
            try:
                return self._connect(access)
            except GitopsdError as raised:
                is_ours = isinstance(raised, StoppedError) and raised.reason is not Reason.TIMEOUT
                if is_ours:
                    raise
                error = raised
                self._failures[access] = (time.monotonic() + _FAILURE_REMEMBERED, version, error)
        reason = {ConfigError.reason: Reason.INVALID_KUBE_CONFIG, Reason.TIMEOUT: Reason.CLUSTER_UNREACHABLE}.get(
            error.reason, error.reason
        )
        raise ClusterError(
            f"cannot use the cluster of {access.namespace}/{access.secret}: {error.message}", reason=reason
        )

    def _connect(self, access: Access) -> ClusterCache:
        client, cluster, watching = self._home, "", self._watching
        if access.secret:
            client = ClusterClient(client.transport.elsewhere(*self._kubeconfig(access)), Discovery(), client.ctx)
            # Where its UID may not be read, its address has to do.
            uid = cluster_uid(client.with_timeout(_TIME_TO_CONNECT)) or f"at {client.transport.host}"
            cluster = "" if uid == self._home_uid else uid
        if access.account:
            client = replace(client, transport=client.transport.impersonating(access.user))
        selector = f"{watching.selector},{APP_NAMESPACE_LABEL}={access.namespace}"
        return ClusterCache(client, cluster, self._digest, replace(watching, selector=selector.lstrip(",")))

    def _kubeconfig(self, access: Access) -> tuple[bytes, str]:
        secret = read_holder(self._home.with_timeout(_TIME_TO_CONNECT), "Secret", access.namespace, access.secret)
        if secret is None:
            raise ConfigError("there is no such Secret")
        data, keys = data_of(secret), (access.key,) if access.key else _DEFAULT_KEYS
        if (key := next((key for key in keys if key in data), None)) is None:
            raise ConfigError(f"the Secret has no key {' or '.join(keys)}")
        return data[key], f"the key {key}"
