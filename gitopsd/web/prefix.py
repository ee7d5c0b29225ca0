"""Serves everything under a path as well, for proxies that do not strip it."""

import re

from fastapi import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from gitopsd.core.errors import ConfigError
from gitopsd.web.replies import HEADERS

_TAKEN = ("api", "hooks", "healthz", "readyz", "metrics", "openapi.json", "static")


def parse_prefix(text: str) -> str:
    """Returns the prefix with a slash in front and none behind, or "" for the root."""
    if text in ("", "/"):
        return ""
    prefix = "/" + text.removeprefix("/").removesuffix("/")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)+", prefix, re.ASCII):
        raise ConfigError(f"--path-prefix {text!r} is not a plain path, like /gitopsd")
    if (first := prefix.split("/")[1]) in _TAKEN:
        raise ConfigError(f"--path-prefix cannot start with /{first}, which is one of the daemon's own routes")
    return prefix


class PathPrefix:
    """Strips the prefix ahead of the AccessGuard. The root still answers, for probes, scrapes and standbys."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app, self._prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, prefix, raw = self._app, self._prefix, scope.get("raw_path", b"")
        if raw == prefix.encode():
            query = scope["query_string"].decode("latin-1")
            location = f"{prefix}/?{query}" if query else f"{prefix}/"
            app = Response(status_code=307, headers={**HEADERS, "Location": location})
        elif raw.startswith(f"{prefix}/".encode()):
            scope = {**scope, "path": scope["path"][len(prefix) :], "raw_path": raw[len(prefix) :]}
        await app(scope, receive, send)
