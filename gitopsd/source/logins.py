"""Reads logins, certificates and proxies from the data of Secrets, which have the keys that Flux uses.

Each function takes the Secret's name for its errors, which are SourceErrors and quote no value.
"""

import base64
import json
import ssl
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote, urlsplit

from gitopsd import http_client
from gitopsd.core.errors import SourceError
from gitopsd.core.reason import Reason
from gitopsd.source.http import Login, Tls, is_token
from gitopsd.source.memory_files import memory_file

DOCKER_CONFIG = ".dockerconfigjson"
_OLDER_DOCKER_CONFIG = ".dockercfg"
_DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")
# Docker writes the version of the API after a host, as in https://index.docker.io/v1/.
_WHOLE_HOST = ("", "v1", "v2")
_OLDER_NAMES = {"ca.crt": "caFile", "tls.crt": "certFile", "tls.key": "keyFile"}
ReadSecret = Callable[[str, str, float], Mapping[str, bytes] | None]
"""Takes a namespace, a name and a timeout. Gives None for a Secret that does not exist, or raises ClusterError."""


def password_login(data: Mapping[str, bytes]) -> Login | None:
    """Returns the login under the keys username and password, if there are both."""
    if "username" not in data or "password" not in data:
        return None
    # `echo` and editors leave a line break at the end.
    return Login(_basic(data["username"].strip(), data["password"].rstrip(b"\r\n")))


def has_docker_config(data: Mapping[str, bytes]) -> bool:
    return DOCKER_CONFIG in data or _OLDER_DOCKER_CONFIG in data


def docker_logins(secret: str, data: Mapping[str, bytes], url: str, *, or_any_path: bool = False) -> list[Login]:
    """Returns a Docker config's logins for the URL's host whose path leads to the URL's, longest path first.

    With `or_any_path`, the host's first login is taken if no path fits.
    """
    address = urlsplit(url)
    host, wanted = address.netloc.lower(), f"{address.path}/".lstrip("/")
    names = _DOCKER_HUB if host in _DOCKER_HUB else (host,)
    of_host: list[tuple[str, Any]] = []
    try:
        is_newer = DOCKER_CONFIG in data
        entries = json.loads(data[DOCKER_CONFIG])["auths"] if is_newer else json.loads(data[_OLDER_DOCKER_CONFIG])
        for place, entry in entries.items():
            name, _, path = place.split("://")[-1].rstrip("/").partition("/")
            # Docker leaves an empty entry where a credential helper has the login.
            if entry and any(_covers(name.lower(), one) for one in names):
                of_host.append(("" if path in _WHOLE_HOST else f"{path}/", entry))
        fitting = [(path, entry) for path, entry in of_host if wanted.startswith(path)]
        fitting.sort(key=lambda item: -len(item[0]))
        logins = [_docker_login(entry) for _, entry in fitting or of_host[: int(or_any_path)]]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise unusable(secret, f"has a {DOCKER_CONFIG} that cannot be read") from None
    return [login for login in dict.fromkeys(logins) if login != Login()]


def tls_material(data: Mapping[str, bytes]) -> dict[str, bytes]:
    """Returns whichever of ca.crt, tls.crt and tls.key the Secret has, under those names or Flux's older ones."""
    return {key: found for key, older in _OLDER_NAMES.items() if (found := data.get(key) or data.get(older))}


def tls_from(secret: str, data: Mapping[str, bytes]) -> Tls:
    """Its CA is trusted besides the system's."""
    material = tls_material(data)
    if not material or ("tls.crt" in material) != ("tls.key" in material):
        raise unusable(secret, "needs the key ca.crt, the keys tls.crt and tls.key, or all three")
    home, elsewhere = ssl.create_default_context(), ssl.create_default_context()
    try:
        if "ca.crt" in material:
            for context in (home, elsewhere):
                context.load_verify_locations(cadata=material["ca.crt"].decode("ascii", errors="ignore"))
    except (ssl.SSLError, ValueError):
        raise unusable(secret, "has no PEM certificate in ca.crt") from None
    if "tls.crt" in material:
        try:
            with memory_file(material["tls.crt"] + b"\n" + material["tls.key"]) as pair:
                home.load_cert_chain(pair, password="")
        except ssl.SSLError:
            raise unusable(secret, "has no matching, unencrypted PEM pair in tls.crt and tls.key") from None
        except OSError as error:
            raise SourceError(f"cannot write a temporary file: {error.strerror}") from None
    return Tls(home, elsewhere)


def proxy_from(secret: str, data: Mapping[str, bytes]) -> str:
    """Returns the URL under the key address, with the login under username and password in it."""
    try:
        address = data.get("address", b"").decode().strip()
        origin = http_client.origin_of(address)
    except ValueError:
        raise unusable(secret, "needs the key address, with a proxy's http:// or https:// URL") from None
    if not data.get("username"):
        return address
    username, password = (quote(data.get(key, b"").rstrip(b"\r\n"), safe="") for key in ("username", "password"))
    return f"{origin.scheme}://{username}:{password}@{origin.host}:{origin.port}"


def unusable(secret: str, cause: str) -> SourceError:
    return SourceError(f"the Secret {secret} {cause}", reason=Reason.AUTHENTICATION_FAILED)


def _covers(pattern: str, host: str) -> bool:
    """As in Kubernetes, a `*` stands for all or part of one label of the name, and the port must be the same."""
    if "*" not in pattern:
        return pattern == host
    (globs, port), (name, wanted) = pattern.partition(":")[::2], host.partition(":")[::2]
    return port == wanted and globs.count(".") == name.count(".") and fnmatchcase(name, globs)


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
