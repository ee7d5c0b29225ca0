"""Finds out who calls /api: the holder of a token or, where there is no token, a program on this machine."""

import hashlib
import hmac
import ipaddress
import re
from pathlib import Path

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from gitopsd.core.errors import ConfigError
from gitopsd.core.principal import ANONYMOUS, READ_TOKEN, TOKEN, Principal
from gitopsd.core.reason import Reason
from gitopsd.web.auth.authorization import screen
from gitopsd.web.auth.credentials import TokenFile
from gitopsd.web.replies import HttpError, error_reply


class Tokens:
    """The full token and the read token, of which at least one is given. The constructor raises ConfigError."""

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
            if expected is not None and is_same_secret(given.strip().encode(), expected.encode()):
                return principal
        raise HttpError(401, Reason.UNAUTHORIZED, "the bearer token is wrong")


def is_same_secret(given: bytes, expected: bytes) -> bool:
    """Compares digests, which are all one size, so that the time taken does not even give away the secret's length."""
    return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(expected).digest())


def _is_from_another_site(headers: Headers) -> bool:
    """A cross-site GET carries no Origin, but browsers mark it with Sec-Fetch-Site."""
    return headers.get("sec-fetch-site") in ("cross-site", "same-site")


def _check_local(headers: Headers) -> Principal:
    """Admits local programs. A browser reaches loopback too, on behalf of any page, so other sites are refused."""
    host = headers.get("host", "").lower()
    if not _is_loopback(host):
        message = "with no API token, the Host header must be localhost or a loopback address"
        raise HttpError(403, Reason.FORBIDDEN, message)
    has_other_origin = any(origin.lower() != f"http://{host}" for origin in headers.getlist("origin"))
    if has_other_origin or _is_from_another_site(headers):
        raise HttpError(403, Reason.FORBIDDEN, "with no API token, requests from another Origin are refused")
    return ANONYMOUS


def _is_loopback(host: str) -> bool:
    """Any port is accepted, since a forwarded one differs from ours."""
    match = re.fullmatch(r"(?:\[([0-9a-f:]+)\]|([^:]+))(?::[0-9]{1,5})?", host)
    if not match:
        return False
    try:
        return match[2] == "localhost" or ipaddress.ip_address(match[1] or match[2]).is_loopback
    except ValueError:
        return False


class AccessGuard:
    """Sets `request.user` to the principal. It sits in front of the router, so that no route under /api can skip it."""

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
