"""Who may use /api: whoever has a token or, where there is none, programs on this machine."""

import hashlib
import hmac
import ipaddress
import re
import stat
from pathlib import Path

import structlog
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from gitopsd.core.errors import ConfigError
from gitopsd.core.principal import ANONYMOUS, READ_TOKEN, TOKEN, Principal
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.yaml.reader import YamlError, decode_text
from gitopsd.web.authorization import screen
from gitopsd.web.replies import HttpError, error_reply

_LONGEST_FILE = 8192

log = structlog.get_logger()


class TokenFile:
    """Read on every request, so that rotating or removing the token takes effect at once."""

    def __init__(self, path: Path, title: str, *, is_optional: bool = False) -> None:
        """An optional one lets nobody in while it is missing or unusable, and stands in nobody else's way."""
        self._path, self._subject, self._is_optional = path, f"the {title} file {path}", is_optional
        self._problem: str | None = None
        if not is_optional or path.exists():
            self._read()
        else:
            log.info("there is no read-only token until its file exists", path=str(path))

    def current(self) -> str | None:
        try:
            token = None if self._is_optional and not self._path.exists() else self._read()
        except ConfigError as error:
            if error.message != self._problem:
                log.error("a token is refused until its file can be read", error=error.message)
            self._problem = error.message
            if self._is_optional:
                return None
            raise HttpError(
                503, Reason.TOKEN_UNAVAILABLE, "the daemon cannot read its API token; see its log"
            ) from None
        self._problem = None
        return token

    def _read(self) -> str:
        token = read_credential(self._path, self._subject)
        if not (token.isascii() and token.isprintable()):
            raise ConfigError(f"{self._subject} must hold one line of printable ASCII")
        return token


class Tokens:
    """At least one of the two is given. Raises ConfigError."""

    def __init__(self, full: Path | None, read: Path | None) -> None:
        self._full = TokenFile(full, "API token") if full else None
        self._read = TokenFile(read, "read token", is_optional=full is not None) if read else None
        if self._full and self._read and self._full.current() == self._read.current():
            raise ConfigError("the read token must differ from the API token")

    def check(self, headers: Headers) -> Principal:
        full, read = (file.current() if file else None for file in (self._full, self._read))
        # Origin is not compared with Host, which an ingress may have rewritten.
        if _is_from_another_site(headers):
            raise HttpError(403, Reason.FORBIDDEN, "requests that another site's page sent are refused")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise HttpError(401, Reason.UNAUTHORIZED, "send the API token as 'Authorization: Bearer TOKEN'")
        # If a rotation has made the two equal, readers must not gain by it.
        for expected, principal in ((read, READ_TOKEN), (full, TOKEN)):
            # Digests are all one size, so the time taken does not give away the token's length either.
            if expected is not None and hmac.compare_digest(_digest(given.strip()), _digest(expected)):
                return principal
        raise HttpError(401, Reason.UNAUTHORIZED, "the bearer token is wrong")


def read_credential(path: Path, subject: str) -> str:
    """The text of a small file, less the white space around it. Raises ConfigError, which never quotes it."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ConfigError(f"{subject} is not a regular file")
        if status.st_size > _LONGEST_FILE:
            raise ConfigError(f"{subject} is larger than the limit of {_LONGEST_FILE} bytes")
        text = decode_text(path.read_bytes()).strip()
    except OSError as error:
        raise ConfigError(f"cannot read {subject}: {error.strerror}") from None
    except YamlError:
        raise ConfigError(f"{subject} is not text") from None
    if not text:
        raise ConfigError(f"{subject} is empty")
    return text


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _is_from_another_site(headers: Headers) -> bool:
    """A cross-site GET carries no Origin, but browsers mark it with Sec-Fetch-Site."""
    return headers.get("sec-fetch-site") in ("cross-site", "same-site")


def _check_local(headers: Headers) -> Principal:
    """A browser reaches loopback too, on behalf of any page that it shows."""
    host = headers.get("host", "").lower()
    if not _is_loopback(host):
        raise HttpError(
            403, Reason.FORBIDDEN, "with no API token, the Host header must be localhost or a loopback address"
        )
    if _is_from_another_site(headers) or any(
        origin.lower() != f"http://{host}" for origin in headers.getlist("origin")
    ):
        raise HttpError(403, Reason.FORBIDDEN, "with no API token, requests from another Origin are refused")
    return ANONYMOUS


def _is_loopback(host: str) -> bool:
    """Any port passes, since a forwarded one differs from ours."""
    match = re.fullmatch(r"(?:\[([0-9a-f:]+)\]|([^:]+))(?::[0-9]{1,5})?", host)
    if not match:
        return False
    try:
        return match[2] == "localhost" or ipaddress.ip_address(match[1] or match[2]).is_loopback
    except ValueError:
        return False


class AccessGuard:
    """Sits in front of the router, so that no route under /api can forget the check."""

    def __init__(self, app: ASGIApp, tokens: Tokens | None) -> None:
        self._app = app
        self._check = tokens.check if tokens else _check_local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"].startswith("/api"):
            try:
                scope["user"] = self._check(Headers(scope=scope))
                screen(scope["user"], scope)
            except HttpError as refusal:
                await error_reply(refusal)(scope, receive, send)
                return
        await self._app(scope, receive, send)
