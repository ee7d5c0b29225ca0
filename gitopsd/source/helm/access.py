"""Reads a chart repository's login and certificates from Secrets, which have the keys that Flux uses."""

import base64
import json
import ssl
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import urlsplit

from gitopsd.core.errors import SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.source.cloud import registry_login
from gitopsd.source.http import Login, RepositoryClient, Tls, is_token
from gitopsd.source.memory_files import memory_file

T = TypeVar("T")
SecretReader = Callable[[str], Mapping[str, bytes]]
"""Gives the data of a Secret in the namespace of whoever asks for the chart, or raises GitopsdError."""

_DOCKER_CONFIG = ".dockerconfigjson"
_DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")
# Docker writes the version of the API after a host, as in https://index.docker.io/v1/.
_WHOLE_HOST = ("", "v1", "v2")
_OLDER_NAMES = {"ca.crt": "caFile", "tls.crt": "certFile", "tls.key": "keyFile"}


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
    if _DOCKER_CONFIG in credentials:
        return _docker_logins(request, credentials[_DOCKER_CONFIG])
    if "username" in credentials and "password" in credentials:
        # `echo` and editors leave a line break at the end.
        return [Login(_basic(credentials["username"].strip(), credentials["password"].rstrip(b"\r\n")))]
    if credentials.keys() & {"username", "password"} or not _tls_material(credentials):
        raise _unusable(request.secret, f"needs the keys username and password, or {_DOCKER_CONFIG}")
    return [Login()]


def tls_for(request: ChartRequest, credentials: Mapping[str, bytes], certificates: Mapping[str, bytes]) -> Tls:
    """The certificates come from `cert_secret` if the request names one, and otherwise from `secret`."""
    name = request.cert_secret or request.secret
    material = _tls_material(certificates if request.cert_secret else credentials)
    if not material and not request.cert_secret:
        return Tls(None, None)
    if not material or ("tls.crt" in material) != ("tls.key" in material):
        raise _unusable(name, "needs the key ca.crt, the keys tls.crt and tls.key, or all three")
    home, elsewhere = ssl.create_default_context(), ssl.create_default_context()
    try:
        if "ca.crt" in material:
            for context in (home, elsewhere):
                context.load_verify_locations(cadata=material["ca.crt"].decode("ascii", errors="ignore"))
    except (ssl.SSLError, ValueError):
        raise _unusable(name, "has no PEM certificate in ca.crt") from None
    if "tls.crt" in material:
        try:
            with memory_file(material["tls.crt"] + b"\n" + material["tls.key"]) as pair:
                home.load_cert_chain(pair, password="")
        except ssl.SSLError:
            raise _unusable(name, "has no matching, unencrypted PEM pair in tls.crt and tls.key") from None
        except OSError as error:
            raise SourceError(f"cannot write a temporary file: {error.strerror}") from None
    return Tls(home, elsewhere)


def _tls_material(data: Mapping[str, bytes]) -> dict[str, bytes]:
    """Returns whichever of ca.crt, tls.crt and tls.key the Secret has, under those names or Flux's older ones."""
    return {key: found for key, older in _OLDER_NAMES.items() if (found := data.get(key) or data.get(older))}


def _docker_logins(request: ChartRequest, text: bytes) -> list[Login]:
    """Returns the host's logins whose path leads to the chart, longest path first.

    Helm ignores the paths, and so takes any login of the host. If no path fits, the first one is therefore used.
    """
    url = urlsplit(request.repo)
    host, wanted = url.netloc.lower(), f"{url.path}/{request.name}/".lstrip("/")
    names = _DOCKER_HUB if host in _DOCKER_HUB else (host,)
    of_host: list[tuple[str, Any]] = []
    try:
        for address, entry in json.loads(text)["auths"].items():
            name, _, path = address.split("://")[-1].rstrip("/").partition("/")
            # Docker leaves an empty entry where a credential helper has the login.
            if name.lower() in names and entry:
                of_host.append(("" if path in _WHOLE_HOST else f"{path}/", entry))
        fitting = [(path, entry) for path, entry in of_host if wanted.startswith(path)]
        fitting.sort(key=lambda item: -len(item[0]))
        logins = [_docker_login(entry) for _, entry in fitting or of_host[:1]]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _unusable(request.secret, f"has a {_DOCKER_CONFIG} that cannot be read") from None
    # Only a registry takes tokens.
    usable = [login for login in logins if login.basic or (url.scheme == "oci" and login != Login())]
    if not usable:
        raise _unusable(request.secret, f"has no login for {host}")
    return list(dict.fromkeys(usable))


def _docker_login(entry: Mapping[str, Any]) -> Login:
    basic = ""
    if entry.get("auth"):
        username, _, password = base64.b64decode(entry["auth"]).partition(b":")
        basic = _basic(username, password)
    elif "username" in entry and "password" in entry:
        basic = _basic(entry["username"].encode(), entry["password"].encode())
    identity_token, registry_token = (entry.get(key) or "" for key in ("identitytoken", "registrytoken"))
    if not all(is_token(token) for token in (identity_token, registry_token) if token):
        raise ValueError("not a token")
    return Login(basic, identity_token, registry_token)


def _basic(username: bytes, password: bytes) -> str:
    return "Basic " + base64.b64encode(username + b":" + password).decode()


def _unusable(secret: str, cause: str) -> SourceError:
    return SourceError(f"the Secret {secret} {cause}", reason=Reason.AUTHENTICATION_FAILED)
