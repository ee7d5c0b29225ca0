"""Reads a chart repository's login and certificates from Secrets, which have the keys that Flux uses."""

from collections.abc import Callable, Mapping
from typing import TypeVar
from urllib.parse import urlsplit

from gitopsd.core.errors import SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.source.cloud import registry_login
from gitopsd.source.http import Login, RepositoryClient, Tls
from gitopsd.source.logins import (
    DOCKER_CONFIG,
    docker_logins,
    has_docker_config,
    password_login,
    tls_from,
    tls_material,
    unusable,
)

T = TypeVar("T")
SecretReader = Callable[[str], Mapping[str, bytes]]
"""Gives the data of a Secret in the namespace of whoever asks for the chart, or raises GitopsdError."""


def with_access(
    request: ChartRequest, read_secret: SecretReader, timeout: float, work: Callable[[Login, RepositoryClient], T]
) -> T:
    """Does work on the request's repository, under one deadline, with the first login that is not refused."""
    credentials, certificates = (read_secret(name) if name else {} for name in (request.secret, request.cert_secret))
    settings, url = request.settings, urlsplit(request.repo)
    if settings.provider != "generic" and url.scheme == "oci" and not request.secret:
        if settings.insecure:
            raise SourceError("a cloud's login is sent only over TLS; drop `insecure`")
        logins = [registry_login(settings.provider, url.netloc, timeout)]
    else:
        logins = logins_for(request, credentials)
    client = RepositoryClient(request.repo, tls_for(request, credentials, certificates), timeout)

    def with_each_login() -> T:
        for login in logins[:-1]:
            try:
                return work(login, client)
            except SourceError as error:
                if error.reason != Reason.AUTHENTICATION_FAILED:
                    raise
        return work(logins[-1], client)

    return client.run(with_each_login)


def logins_for(request: ChartRequest, credentials: Mapping[str, bytes]) -> list[Login]:
    """Returns the logins to try, in order. There is at least one, which may be empty."""
    if not request.secret:
        return [Login()]
    if has_docker_config(credentials):
        # Helm ignores the paths in a Docker config, and so takes any login of the host. Only a registry takes tokens.
        found = docker_logins(request.secret, credentials, f"{request.repo}/{request.name}", or_any_path=True)
        if usable := [login for login in found if login.basic or request.repo.startswith("oci://")]:
            return usable
        raise unusable(request.secret, f"has no login for {urlsplit(request.repo).netloc.lower()}")
    if login := password_login(credentials):
        return [login]
    if credentials.keys() & {"username", "password"} or not tls_material(credentials):
        raise unusable(request.secret, f"needs the keys username and password, or {DOCKER_CONFIG}")
    return [Login()]


def tls_for(request: ChartRequest, credentials: Mapping[str, bytes], certificates: Mapping[str, bytes]) -> Tls:
    """The certificates come from `cert_secret` if the request names one, and otherwise from `secret`."""
    if request.cert_secret:
        return tls_from(request.cert_secret, certificates)
    return tls_from(request.secret, credentials) if tls_material(credentials) else Tls(None, None)
