"""How bytes reach an API server: its address, the credentials and the pool of TLS connections.

`Connection` is the only type that is used from outside; `runtime` creates it and `Transport` sends through it.
`kubeconfig` loads the settings with the kubernetes package, `credential_plugin` runs a kubeconfig's `exec`, and `oidc`
refreshes an `auth-provider`'s tokens, which `token_store` saves. `route` applies kubectl's rules for proxies and TLS,
and `exchange` is a faster way to send one request.
"""

import math
import socket
import threading
import time
from collections.abc import Mapping

import structlog
import urllib3

from gitopsd import __version__
from gitopsd.core.errors import ConfigError, GitopsdError
from gitopsd.core.masking import MASK
from gitopsd.kube.connection import exchange
from gitopsd.kube.connection.exchange import Reply
from gitopsd.kube.connection.kubeconfig import Loaded, load_foreign, load_own
from gitopsd.kube.connection.route import pool_for
from gitopsd.kube.errors import UnreachableError

log = structlog.get_logger()

_CONNECT_TIMEOUT = 10.0
_CREDENTIALS_RECHECKED_AFTER = 5.0
_SHORTEST_TOKEN = 8  # Masking a shorter token could garble unrelated text in a reply.
_SOCKET_OPTIONS = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1), (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]


class Connection:
    """One cluster's pool and credentials, shared by all threads. The kubeconfig is read at the first request."""

    def __init__(self, kubeconfig: str | None, context: str | None, pool_size: int) -> None:
        self._foreign: tuple[bytes, str, bool] | None = None
        self._kubeconfig, self._context, self._pool_size = kubeconfig, context, pool_size
        self._lock = threading.Lock()
        self.host = ""
        self.has_sent_audit_id = False
        """Whether any reply had an Audit-Id header. The API server always sets it, but a proxy may drop it."""
        self._recheck_at = -1.0  # Negative until the credentials are first read.
        self._certificate_expiry = math.inf
        self._reloads = 0
        self._login_failure: UnreachableError | None = None

    def elsewhere(self, kubeconfig: bytes, where: str, *, always_verifies: bool = False) -> "Connection":
        """Connects to the cluster of a kubeconfig from a Secret, which errors call `where`. Raises ConfigError."""
        other = Connection(None, None, self._pool_size)
        other._foreign = kubeconfig, where, always_verifies
        other.reload()
        return other

    def reload(self) -> None:
        """Reads the credentials again. Raises ConfigError if the kubeconfig has come to name another server."""
        failure_before, reloads_before = self._login_failure, self._reloads
        with self._lock:
            # Threads that waited for the lock share the outcome, or each would run the plugin in turn.
            if self._reloads != reloads_before:
                return
            if (failure := self._login_failure) is not None and failure is not failure_before:
                raise UnreachableError(failure.message, reason=failure.reason)
            try:
                loaded = load_foreign(*self._foreign) if self._foreign else load_own(self._kubeconfig, self._context)
            except UnreachableError as error:
                self._login_failure = error
                raise
            self._connect(loaded)
            self._reloads += 1

    def _connect(self, loaded: Loaded) -> None:
        """Starts a new pool. Requests and watches that are under way end on the old one."""
        configuration = loaded.configuration
        host = configuration.host.rstrip("/")
        if self.host and host != self.host:
            raise ConfigError(f"the kubeconfig now points at {host} instead of {self.host}; restart gitopsd")
        configuration.connection_pool_maxsize = self._pool_size
        configuration.socket_options = _SOCKET_OPTIONS
        try:
            address, pool = urllib3.util.parse_url(host), pool_for(configuration, loaded.proxy_url)
        except ValueError:
            raise ConfigError("the kubeconfig's server is not an http:// or https:// URL") from None
        through_plain_proxy = pool.proxy is not None and address.scheme == "http"
        self.host, self._context = host, loaded.context
        self._authority = address.netloc or ""
        self._prefix = host if through_plain_proxy else address.path or ""
        self._pool, self._loaded = pool, loaded
        self._read_credentials()

    def _read_credentials(self) -> None:
        headers = {"User-Agent": f"gitopsd/{__version__}", "Accept": "application/json"}
        # Like kubectl, send no token in the clear.
        if (token := self._loaded.configuration.api_key.get("BearerToken")) and self.host.startswith("https://"):
            headers["Authorization"] = token.strip()
        self._headers = headers
        self._certificate_expiry = self._loaded.plugin.certificate_expiry if self._loaded.plugin else math.inf
        self._recheck_at = time.monotonic() + _CREDENTIALS_RECHECKED_AFTER

    def send(self, method: str, target: str, body: bytes | None, headers: Mapping[str, str], timeout: float) -> Reply:
        """Sends one request and reads the whole reply, whatever its status."""
        headers = self._with_credentials(headers)
        target = self._prefix + target
        if exchange.can_use(self._pool):
            headers = {"Host": self._authority, **headers}
            return exchange.exchange(self._pool, method, target, body, headers, _timeouts(timeout))
        response = self._open(method, target, body, headers, timeout)
        merged = {name.lower(): value for name, value in response.headers.itermerged()}
        return Reply(response.status, merged, response.data)

    def stream(self, target: str, headers: Mapping[str, str], timeout: float) -> urllib3.BaseHTTPResponse:
        """Sends a GET and leaves the body unread, as a watch needs."""
        headers = self._with_credentials(headers)
        return self._open("GET", self._prefix + target, None, headers, timeout)

    def without_token(self, reply: bytes) -> bytes:
        """Masks our token in a reply, since a proxy's error page may quote the request's headers."""
        token = self._headers.get("Authorization", "").rpartition(" ")[2]
        return reply.replace(token.encode(), MASK.encode()) if len(token) >= _SHORTEST_TOKEN else reply

    def _with_credentials(self, headers: Mapping[str, str]) -> dict[str, str]:
        # An expired certificate fails the handshake, so every request has to wait for the new one.
        if self._recheck_at < 0 or time.time() >= self._certificate_expiry:
            self.reload()
        if time.monotonic() > self._recheck_at:
            self._renew()
        return {**self._headers, **headers}

    def _renew(self) -> None:
        """Renews credentials that are about to expire. Meanwhile, or if that fails, requests go on with the old."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            configuration = self._loaded.configuration
            certificate = configuration.cert_file
            if refresh := configuration.refresh_api_key_hook:
                refresh(configuration)
            if configuration.cert_file == certificate:
                self._read_credentials()
            else:
                self._connect(self._loaded)  # Each open connection is bound to the old certificate.
        except Exception as error:  # Each way to log in has its own errors, and they may quote a credential.
            said = error.message if isinstance(error, GitopsdError) else type(error).__name__
            log.warning("cannot renew the cluster's credentials", error=said)
            self._recheck_at = time.monotonic() + _CREDENTIALS_RECHECKED_AFTER
        finally:
            self._lock.release()

    def _open(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> urllib3.BaseHTTPResponse:
        return self._pool.urlopen(
            method,
            target,
            body=body,
            headers=headers,
            timeout=_timeouts(timeout),
            retries=False,
            redirect=False,
            assert_same_host=False,
            preload_content=False,
        )


def _timeouts(timeout: float) -> urllib3.Timeout:
    return urllib3.Timeout(connect=min(timeout, _CONNECT_TIMEOUT), read=timeout)
