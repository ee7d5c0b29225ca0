"""The command line's client for the HTTP API of a running daemon."""

import codecs
import contextlib
import os
import re
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from urllib.parse import quote, urlencode, urlsplit

import orjson

from gitopsd import http_client
from gitopsd.core.errors import ConfigError, GitopsdError, NotFoundError
from gitopsd.core.objects.identity import Json
from gitopsd.core.reason import Reason
from gitopsd.core.syntax import proxy_variables
from gitopsd.core.syntax.duration import format_duration

_CONNECT_SECONDS = 10
_REPLY_SECONDS = 60
_PLAN_SECONDS = 600
"""A plan fetches, builds and dry-runs, and so does an action that checks one."""
_LONGEST_TOKEN = 8192
_FAILOVER = (Reason.STOPPED, Reason.LEADER_LOST, Reason.LEADER_UNREACHABLE)


def read_token(file: str | None) -> str | None:
    """Reads the API token from `file`, or with no file from GITOPSD_API_TOKEN."""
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


def _names(app: Json) -> tuple[str, str]:
    return app["name"], f"{app['namespace']}/{app['name']}"


def app_named(apps: Sequence[Json], name: str) -> Json:
    """Finds one App by NAME or NAMESPACE/NAME."""
    found = [app for app in apps if name in _names(app)]
    if not found:
        raise NotFoundError(f"the daemon has no App named {name!r}")
    if len(found) > 1:
        choices = ", ".join(sorted(f"{app['namespace']}/{app['name']}" for app in found))
        raise NotFoundError(f"{name!r} names several Apps; say which: {choices}")
    return found[0]


class PlanChanged(GitopsdError):
    """The daemon refused an action that was bound to a plan. `reply` has the new plan."""

    reason = Reason.PLAN_CHANGED

    def __init__(self, reply: Json) -> None:
        super().__init__(str(reply.get("message")))
        self.reply = reply


class Client:
    """Calls the daemon's HTTP API.

    Only `sync` ever repeats a request, since an approval must not be given twice. No redirect is followed, since the
    token would go along. A daemon refuses a parameter that it does not know, so an older one never ignores a `plan`.
    """

    def __init__(self, server: str, token: str | None) -> None:
        self._server = _base_url(server)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = http_client.Client()

    def apps(self) -> Json:
        return self._call("GET", "/apps", "apps")[1]

    def find(self, name: str, *, or_removed: bool = False) -> Json:
        """Returns an App's report. A removed App can still have holds, but its report lists no objects."""
        reply = self.apps()
        with contextlib.suppress(NotFoundError):
            if or_removed and not any(name in _names(app) for app in reply["apps"]):
                return {**app_named(reply.get("removed", []), name), "objects": []}
        return app_named(reply["apps"], name)

    def trigger(self, app: str | None, source: str | None, plan: str | None = None) -> Json:
        """Queues reconciles, and does not wait for them."""
        return self._call(
            "POST",
            "/sync?" + _query(app=app, source=source, plan=plan),
            "queued",
            seconds=_PLAN_SECONDS if plan else _REPLY_SECONDS,
        )[1]

    def sync(
        self,
        app: str | None,
        source: str | None,
        seconds: float,
        revision: str | None = None,
        *,
        healthy: bool = False,
        plan: str | None = None,
    ) -> tuple[bool, Json]:
        """Queues reconciles and waits for them, even through a failover or a restart of the daemon.

        Returns whether every App reached the goal, and the daemon's report. A sync that is bound to a plan is asked
        for only once: if the first had done the plan, the second would say that nothing was done.
        """
        goal = {"revision": revision, "healthy": "true" if healthy else None, "plan": plan}
        deadline = time.monotonic() + seconds
        transient = set(_FAILOVER if plan is None else ())
        while True:
            query = _query(app=app, source=source, wait="true", timeout=format_duration(seconds), **goal)
            try:
                patience = seconds + (_PLAN_SECONDS if plan else _REPLY_SECONDS)
                status, reply = self._call("POST", f"/sync?{query}", "apps", (200, 409), patience)
                return status == 200, reply
            except GitopsdError as error:
                seconds = int(deadline - time.monotonic()) - 1
                if error.reason not in transient or seconds < 1:
                    raise
            transient.add(Reason.UNREACHABLE)  # It was there a moment ago, so the address is right.
            time.sleep(1)

    def plan(self, app: Json, *, resume: bool, rollback: str | None) -> Json:
        query = _query(resume="true" if resume else None, rollback=rollback)
        return self._call("GET", f"{_path(app)}/plan?{query}", "apps", seconds=_PLAN_SECONDS)[1]

    def approve(self, app: Json, plan: str | None) -> Json:
        return self._act(app, "approve", "approved", plan=plan)

    def decline(self, app: Json, objects: Sequence[str], plan: str | None) -> Json:
        return self._act(app, "decline", "declined", object=objects, plan=plan)

    def rotate(self, name: str, target: str) -> Json:
        return self._act(self.find(name), "rotate", "rotated", object=target)

    def history(self, name: str) -> Json:
        return self._call("GET", f"{_path(self.find(name))}/history", "history")[1]

    def suspend(self, name: str, duration: str | None, reason: str | None) -> Json:
        return self._act(self.find(name), "suspend", "objects", **{"for": duration, "reason": reason})

    def resume(self, name: str, plan: str | None = None) -> Json:
        return self._act(self.find(name), "resume", "objects", plan=plan)

    def roll_back(self, name: str, to: int | None, plan: str | None = None) -> Json:
        return self._act(self.find(name), "rollback", "to", to=None if to is None else str(to), plan=plan)

    def _act(self, app: Json, action: str, expected: str, /, **options: str | Sequence[str] | None) -> Json:
        path = f"{_path(app)}/{action}?{_query(**options)}"
        return self._call("POST", path, expected, seconds=_PLAN_SECONDS)[1]

    def _call(
        self,
        method: str,
        path: str,
        expected: str,
        success: Collection[int] = (200, 202),
        seconds: float = _REPLY_SECONDS,
    ) -> tuple[int, Json]:
        """`expected` is the key of a list or object that every successful reply has, and another server's would not."""
        timeout = http_client.httpx.Timeout(seconds, connect=_CONNECT_SECONDS)
        try:
            response = self._http.request(method, f"{self._server}/api/v1{path}", self._headers, timeout=timeout)
        except http_client.TransferError as error:
            cause = error.strerror or error
            problem = f"no answer from the daemon at {self._server}: {cause}; is it running, and --server right?"
            if proxy_variables.proxy_for(self._server, os.environ):
                problem += " To go around the proxy, add it to NO_PROXY"
            raise GitopsdError(problem, reason=Reason.UNREACHABLE) from None
        try:
            reply = orjson.loads(response.body)
        except orjson.JSONDecodeError:
            reply = None
        if isinstance(reply, dict) and reply.get("reason") == Reason.PLAN_CHANGED and reply.get("apps"):
            raise PlanChanged(reply)
        if isinstance(reply, dict) and response.status in success and isinstance(reply.get(expected), list | dict):
            return response.status, reply
        raise self._error_from(response.status, reply)

    def _error_from(self, status: int, reply: object) -> GitopsdError:
        if not (isinstance(reply, dict) and status >= 400 and "message" in reply and "reason" in reply):
            message = f"{self._server} answered {status}, and not as gitopsd does"
            return GitopsdError(message, reason=Reason.UNEXPECTED_REPLY)
        message, reason = str(reply["message"]), Reason(reply["reason"])
        if status == 401:
            message = "the daemon refused the token" if self._headers else "the daemon needs a token"
            message += "; give it with --api-token-file or in GITOPSD_API_TOKEN"
        return {400: ConfigError, 404: NotFoundError}.get(status, GitopsdError)(message, reason=reason)


def _path(app: Json) -> str:
    return f"/apps/{quote(app['namespace'], safe='')}/{quote(app['name'], safe='')}"


def _base_url(server: str) -> str:
    # The address is never quoted here, as it may hold a password.
    url = server if "://" in server else f"http://{server}"
    with contextlib.suppress(ValueError):
        http_client.origin_of(url)
        parts = urlsplit(url)
        if not ("@" in parts.netloc or parts.query or parts.fragment):
            return http_client.shown_url(url).rstrip("/")
    raise ConfigError("--server must look like http://HOST:PORT or https://HOST, with no credentials or query")


def _query(**options: str | Sequence[str] | None) -> str:
    given = {name: value for name, value in options.items() if value is not None}
    return urlencode(given, doseq=True, errors="replace")
