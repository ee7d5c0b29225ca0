"""The clusters and identities that Apps work with. Each has watches of its own, so none shows another what it saw."""

import time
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
from gitopsd.kube.informer import InformerGroup, TakeHold
from gitopsd.kube.locks import KeyedLocks
from gitopsd.runtime.clusters.health.tracker import HealthTracker
from gitopsd.runtime.clusters.live_cache import Autoscalers, LiveCache
from gitopsd.runtime.clusters.references import References, data_of, read_data_object
from gitopsd.runtime.listeners import Listeners
from gitopsd.state.installation import cluster_uid

_TIME_TO_CONNECT = 10.0
_FAILURE_REMEMBERED = 2.0
_DEFAULT_KEYS = ("value", "value.yaml")
_REASONS = {ConfigError.reason: Reason.INVALID_KUBE_CONFIG, Reason.TIMEOUT: Reason.CLUSTER_UNREACHABLE}


@dataclass(frozen=True)
class WatchOptions:
    selector: str = ""
    """Selects the objects of the LiveCache."""
    watch_timeout: float | None = None
    """With None, kinds are listed once and not watched."""
    listeners: Listeners = field(default_factory=Listeners)
    take_hold: TakeHold = lambda *_: None


class ClusterCache:
    """The client and the caches for one identity on one cluster."""

    def __init__(self, client: ClusterClient, cluster_id: str, digest: Digester, options: WatchOptions) -> None:
        self._client = client
        self.id = cluster_id
        """Tells clusters apart. It is empty for the home cluster."""
        listeners, take_hold = options.listeners, options.take_hold
        self.health_informers = InformerGroup(client.transport, options.watch_timeout)
        """Those that a one-shot command starts to watch when it has to wait."""
        self._other_informers = InformerGroup(client.transport, options.watch_timeout)
        self.live = LiveCache(self.health_informers, digest, options.selector, listeners.object_changed, take_hold)
        self.health = HealthTracker(self.health_informers, self.live, listeners.health_changed, take_hold)
        self.autoscalers = Autoscalers(self._other_informers, listeners.autoscaler_changed, take_hold)
        self.references = References(self._other_informers, digest, listeners.reference_changed, take_hold)

    def client(self, ctx: Context) -> ClusterClient:
        return replace(self._client, ctx=ctx)

    def close(self) -> None:
        """Ends the watches. A reconcile that still uses this cache reads each object itself."""
        self.health_informers.close()
        self._other_informers.close()
        self.health.close()


class ClusterRegistry:
    """Opens a ClusterCache for each Access at its first use, and again whenever its kubeconfig changes."""

    def __init__(self, home: ClusterClient, home_uid: str, digest: Digester, options: WatchOptions) -> None:
        self._home, self._home_uid, self._digest, self._options = home, home_uid, digest, options
        self.own = ClusterCache(home, "", digest, options)
        self._open: dict[Access, tuple[str, ClusterCache]] = {OWN: ("", self.own)}
        """Each cache, with the digest of the Secret that it was opened from."""
        self._failures: dict[Access, tuple[float, str, GitopsdError]] = {}
        self._locks = KeyedLocks()
        self._is_closed = False

    def known(self, access: Access) -> ClusterCache | None:
        """Returns the cache if it is open. Does no I/O."""
        found = self._open.get(access)
        return found[1] if found else None

    def has_failed(self, access: Access) -> bool:
        """Whether opening the cache has failed, and never succeeded."""
        return access in self._failures and access not in self._open

    def all(self) -> list[ClusterCache]:
        return [cluster for _, cluster in list(self._open.values())]

    def hold(self, access: Access) -> None:
        """Keeps the cache from being closed, and also the watch of its kubeconfig's Secret."""
        if access.secret:
            self.own.references.hold(SECRETS, access.namespace)
        if access != OWN:
            self._options.take_hold(self._close, access)

    def of(self, access: Access, ctx: Context, *, afresh: bool = False) -> ClusterCache:
        """Raises GitopsdError. `afresh` reads the kubeconfig's Secret, and does not wait for its watch."""
        self.hold(access)
        version = ""
        if access.secret:
            home = self.own.client(ctx)
            digests = self.own.references.current(home, SECRETS, access.namespace, access.secret, watched=not afresh)
            version = digests.data
        if (found := self._open.get(access)) and found[0] == version:
            return found[1]
        with self._locks[access]:
            if (found := self._open.get(access)) and found[0] == version:
                return found[1]
            cluster = self._attempt(access, version)
            self._open[access] = (version, cluster)
        if found:
            found[1].close()
        if self._is_closed:  # A reconcile has outlasted the shutdown, and nobody else will end its watches.
            cluster.close()
        return cluster

    def close(self) -> None:
        self._is_closed = True
        for cluster in self.all():
            cluster.close()

    def _close(self, access: Access) -> None:
        self._failures.pop(access, None)
        if found := self._open.pop(access, None):
            found[1].close()

    def _attempt(self, access: Access, version: str) -> ClusterCache:
        """Remembers a failure for a moment, so that a cluster which is down costs its many Apps one wait in all."""
        until, failed_version, error = self._failures.get(access, (0, "", None))
        if error is None or failed_version != version or time.monotonic() > until:
            try:
                return self._connect(access)
            except GitopsdError as raised:
                if isinstance(raised, StoppedError) and raised.reason is not Reason.TIMEOUT:
                    raise  # This process is stopping, which says nothing of that cluster.
                error = raised.copy()  # The original's frames hold the connection.
                self._failures[access] = (time.monotonic() + _FAILURE_REMEMBERED, version, error)
        message = f"cannot use the cluster of {access.namespace}/{access.secret}: {error.message}"
        raise ClusterError(message, reason=_REASONS.get(error.reason, error.reason))

    def _connect(self, access: Access) -> ClusterCache:
        client, cluster = self._home, ""
        if access.secret:
            transport = client.transport.elsewhere(
                *self._kubeconfig(access), always_verifies=access.always_verifies_tls
            )
            client = ClusterClient(transport, Discovery(), client.ctx)
            # Where its UID may not be read, its address has to do.
            uid = cluster_uid(client.with_timeout(_TIME_TO_CONNECT)) or f"at {client.transport.host}"
            cluster = "" if uid == self._home_uid else uid
        if access.account:
            client = replace(client, transport=client.transport.impersonating(access.user))
        selector = f"{self._options.selector},{APP_NAMESPACE_LABEL}={access.namespace}"
        return ClusterCache(client, cluster, self._digest, replace(self._options, selector=selector.lstrip(",")))

    def _kubeconfig(self, access: Access) -> tuple[bytes, str]:
        """Returns the kubeconfig, and how an error should refer to it."""
        secret = read_data_object(self._home.with_timeout(_TIME_TO_CONNECT), "Secret", access.namespace, access.secret)
        if secret is None:
            raise ConfigError("there is no such Secret")
        data, keys = data_of(secret), (access.key,) if access.key else _DEFAULT_KEYS
        if (key := next((key for key in keys if key in data), None)) is None:
            raise ConfigError(f"the Secret has no key {' or '.join(keys)}")
        return data[key], f"the key {key}"
