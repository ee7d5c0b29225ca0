"""Reaches the registry of a Source, with the logins, certificates and proxy that its Secrets hold at the time."""

import ssl
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from gitopsd.core.errors import SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.spec.source import Source
from gitopsd.core.syntax.oci import host_of, is_nearby
from gitopsd.source import cloud
from gitopsd.source.http import Login, RepositoryClient, Tls
from gitopsd.source.logins import (
    DOCKER_CONFIG,
    ReadSecret,
    docker_logins,
    has_docker_config,
    password_login,
    proxy_from,
    tls_from,
    unusable,
)
from gitopsd.source.oci.client import Registry, Session

T = TypeVar("T")
_Secret = Mapping[str, bytes]


class ClusterReader(NamedTuple):
    """Each takes a namespace, a name and a timeout, gives None for what does not exist, and raises ClusterError."""

    secret: ReadSecret
    pull_secrets: Callable[[str, str, float], Sequence[str] | None]
    """Gives the names in a ServiceAccount's imagePullSecrets."""


class RegistryAccess:
    """Between fetches it keeps only what the registry accepted last, so that a quiet poll is not turned away first."""

    def __init__(self, source: Source, cluster: ClusterReader) -> None:
        self._spec, self._provenance, self._namespace = source.spec, source.provenance, source.metadata.namespace
        self._cluster = cluster
        self._accepted: tuple[Login, Session] | None = None

    def run(self, work: Callable[[Registry], T]) -> T:
        """Runs `work` with each login until one is not refused, all within the Source's timeout."""
        spec, began = self._spec, time.monotonic()
        secrets = self._login_secrets()
        # A cloud's login is worth more than one registry, and never goes over a connection that was not verified.
        is_cloud = spec.provider != "generic" and not secrets
        logins = [self._cloud_login()] if is_cloud else self._logins_in(secrets)
        tls, proxy = self._tls(spec.insecure and not is_cloud), self._proxy()
        plain_http = not is_cloud and (spec.insecure or (self._provenance.is_flux and is_nearby(host_of(spec.url))))
        accepted, self._accepted = self._accepted, None
        if accepted and accepted[0] in logins:
            logins.sort(key=lambda login: login != accepted[0])

        def attempt(login: Login) -> T:
            client = RepositoryClient(spec.url, tls, max(spec.timeout - (time.monotonic() - began), 0), proxy)
            session = accepted[1] if accepted and accepted[0] == login else None
            registry = Registry(spec.url, login, client, plain_http=plain_http, session=session)
            result = client.run(lambda: work(registry))
            self._accepted = login, registry.session
            return result

        for login in logins:
            try:
                return attempt(login)
            except SourceError as error:
                if error.reason != Reason.AUTHENTICATION_FAILED:
                    raise
                if secrets and login == Login():
                    raise unusable(" or ".join(secrets), f"has no login for it, and {error.message}") from None
                refusal = error
        raise refusal

    def _login_secrets(self) -> dict[str, _Secret]:
        names = [self._spec.secret_ref.name] if self._spec.secret_ref else []
        if account := self._spec.service_account_name:
            if (listed := self._cluster.pull_secrets(self._namespace, account, self._spec.timeout)) is None:
                message = f"the ServiceAccount {self._namespace}/{account} does not exist"
                raise SourceError(message, reason=Reason.AUTHENTICATION_FAILED)
            names += listed
        return {name: self._secret(name) for name in names}

    def _logins_in(self, secrets: Mapping[str, _Secret]) -> list[Login]:
        """As in Flux, a registry for which the Secrets have no login is asked without one."""
        logins: list[Login] = []
        for name, data in secrets.items():
            if has_docker_config(data):
                logins += docker_logins(name, data, self._spec.url)
            elif login := password_login(data):
                logins.append(login)
            elif not self._provenance.is_flux:
                raise unusable(name, f"needs the keys username and password, or {DOCKER_CONFIG}")
        return list(dict.fromkeys(logins)) or [Login()]

    def _cloud_login(self) -> Login:
        spec = self._spec
        if self._provenance.is_tenant:
            cause = "a tenant's Source may not use gitopsd's own identity"
        elif spec.service_account_name:
            cause = "the ServiceAccount has no imagePullSecrets, and its own cloud identity cannot be used"
        else:
            return cloud.registry_login(spec.provider, host_of(spec.url), spec.timeout)
        raise SourceError(f"provider {spec.provider}: {cause}", reason=Reason.AUTHENTICATION_FAILED)

    def _tls(self, is_insecure: bool) -> Tls:
        if reference := self._spec.cert_secret_ref:
            return tls_from(reference.name, self._secret(reference.name))
        if not is_insecure:
            return Tls(None, None)
        unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
        return Tls(unchecked, unchecked)

    def _proxy(self) -> str:
        reference = self._spec.proxy_secret_ref
        return proxy_from(reference.name, self._secret(reference.name)) if reference else ""

    def _secret(self, name: str) -> _Secret:
        if (data := self._cluster.secret(self._namespace, name, self._spec.timeout)) is None:
            raise unusable(f"{self._namespace}/{name}", "does not exist")
        return data
