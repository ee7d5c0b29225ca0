"""Talks to a running daemon."""

import codecs
import os
import re
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from urllib.parse import quote, urlencode

import orjson
import urllib3

from gitopsd.core.errors import ConfigError, GitopsdError, NotFoundError
from gitopsd.core.objects.identity import Json
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.duration import format_duration

_CONNECT_SECONDS = 10
_REPLY_SECONDS = 60
_LONGEST_TOKEN = 8192
_FAILOVER = (Reason.STOPPED, Reason.LEADER_LOST, Reason.LEADER_UNREACHABLE)


def read_token(file: str | None) -> str | None:
    if file is None:
        origin, token = "GITOPSD_API_TOKEN", os.environ.get("GITOPSD_API_TOKEN", "").strip()
        if not token:
            return None
    else:
        try:
            with Path(file).expanduser().open("rb") as stream:
                data = stream.read(_LONGEST_TOKEN + 1)
        except OSError as error:
            raise ConfigError(f"cannot read the token file {file}: {error.strerror}") from None
        if len(data) > _LONGEST_TOKEN:
            raise ConfigError(f"the token file {file} is over the limit of {_LONGEST_TOKEN:,} bytes")
        encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        origin, token = file, data.decode(encoding, errors="replace").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise ConfigError(f"{origin} must hold one token: printable ASCII, with no spaces")
    return token


def app_named(apps: Sequence[Json], name: str) -> Json:
    """Takes NAME or NAMESPACE/NAME."""
    found = [app for app in apps if name in (app["name"], f"{app['namespace']}/{app['name']}")]
    if not found:
        raise NotFoundError(f"the daemon has no App named {name!r}")
    if len(found) > 1:
        choices = ", ".join(sorted(f"{app['namespace']}/{app['name']}" for app in found))
        raise NotFoundError(f"{name!r} names several Apps; say which: {choices}")
    return found[0]


class Client:
    def __init__(self, server: str, token: str | None) -> None:
        self._server = _base_url(server)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._pool = urllib3.PoolManager(maxsize=2)  # One to wait, and one to show progress.

    def apps(self) -> Json:
        return self._call("GET", "/apps", "apps")[1]

    def trigger(self, app: str | None, source: str | None) -> Json:
        return self._call("POST", "/sync?" + _query(app=app, source=source), "queued")[1]

    def sync(
        self, app: str | None, source: str | None, seconds: float, revision: str | None = None, *, healthy: bool = False
    ) -> tuple[bool, Json]:
        """Whether every App got there, and the report. A failover or a restart of the daemon is waited out."""
        goal = {"revision": revision, "healthy": "true" if healthy else None}
        deadline, passing = time.monotonic() + seconds, set(_FAILOVER)
        while True:
            query = _query(app=app, source=source, wait="true", timeout=format_duration(seconds), **goal)
            try:
                status, reply = self._call("POST", f"/sync?{query}", "apps", (200, 409), seconds + _REPLY_SECONDS)
                return status == 200, reply
            except GitopsdError as error:
                seconds = int(deadline - time.monotonic()) - 1
                if error.reason not in passing or seconds < 1:
                    raise
            passing.add(Reason.UNREACHABLE)  # It was there a moment ago, so the address is right.
            time.sleep(1)

    def approve(self, name: str) -> Json:
        return self._call("POST", f"{self._path_of(name)}/approve", "approved")[1]

    def history(self, name: str) -> Json:
        return self._call("GET", f"{self._path_of(name)}/history", "history")[1]

    def suspend(self, name: str, duration: str | None, reason: str | None) -> Json:
        query = _query(**{"for": duration, "reason": reason})
        return self._call("POST", f"{self._path_of(name)}/suspend?{query}", "objects")[1]

    def resume(self, name: str) -> Json:
        return self._call("POST", f"{self._path_of(name)}/resume", "objects")[1]

    def roll_back(self, name: str, to: int | None) -> Json:
        query = _query(to=None if to is None else str(to))
        return self._call("POST", f"{self._path_of(name)}/rollback?{query}", "to")[1]

    def _path_of(self, name: str) -> str:
        app = app_named(self.apps()["apps"], name)
        return f"/apps/{quote(app['namespace'], safe='')}/{quote(app['name'], safe='')}"

    def _call(
        self, method: str, path: str, expected: str, good: Collection[int] = (200, 202), seconds: float = _REPLY_SECONDS
    ) -> tuple[int, Json]:
        """`expected` names the list or object that a good reply holds."""
        try:
            # No retry, since an approval must not be given twice; no redirect, since the token would go along.
            response = self._pool.request(
                method,
                f"{self._server}/api/v1{path}",
                headers=self._headers,
                retries=False,
                redirect=False,
                timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=seconds),
            )
        except urllib3.exceptions.HTTPError as error:
            problem = (
                f"no answer from the daemon at {self._server}: {_cause(error)}; is it running, and --server right?"
            )
            raise GitopsdError(problem, reason=Reason.UNREACHABLE) from None
        try:
            reply = orjson.loads(response.data)
        except orjson.JSONDecodeError:
            reply = None
        if isinstance(reply, dict) and response.status in good and isinstance(reply.get(expected), list | dict):
            return response.status, reply
        raise self._refusal(response.status, reply)

    def _refusal(self, status: int, reply: object) -> GitopsdError:
        if not (isinstance(reply, dict) and status >= 400 and "message" in reply and "reason" in reply):
            return GitopsdError(
                f"{self._server} answered {status}, and not as gitopsd does", reason=Reason.UNEXPECTED_REPLY
            )
        message, reason = str(reply["message"]), Reason(reply["reason"])
        if status == 401:
            message = "the daemon refused the token" if self._headers else "the daemon needs a token"
            message += "; give it with --api-token-file or in GITOPSD_API_TOKEN"
        return {400: ConfigError, 404: NotFoundError}.get(status, GitopsdError)(message, reason=reason)


def _base_url(server: str) -> str:
    # The address is never quoted here, as it may hold a password.
    try:
        url = urllib3.util.parse_url(server if "://" in server else f"http://{server}")
    except ValueError:
        url = urllib3.util.Url()
    if url.scheme not in ("http", "https") or not url.host or url.auth or url.query or url.fragment:
        raise ConfigError("--server must look like http://HOST:PORT or https://HOST, with no credentials or query")
    return url.url.rstrip("/")


def _query(**options: str | None) -> str:
    return urlencode({name: value for name, value in options.items() if value is not None}, errors="replace")


def _cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error)
