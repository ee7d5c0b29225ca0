"""A standby forwards calls under /api to the leader, so that every replica gives the same answers."""

import asyncio
import contextlib
from collections.abc import Iterable, Mapping

from fastapi import Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gitopsd.core.errors import StoppedError
from gitopsd.core.reason import Reason
from gitopsd.web.backend import Backend
from gitopsd.web.replies import HEADERS, HttpError, error_reply
from gitopsd.web.waiting import wait_for

_FORWARDED = "x-gitopsd-forwarded"
_PASSED_ON = ("authorization", "accept-encoding", "if-none-match")
_PASSED_BACK = ("content-type", "content-encoding", "etag", "vary", "www-authenticate")
_CONNECT_TIMEOUT = 2.0
_LEADER_CHECK_SECONDS = 0.25
_LEADER_LOST = HttpError(503, Reason.LEADER_LOST, "the leader went away before it answered; try again")


class Forwarding:
    """ASGI middleware that sits behind the AccessGuard. If the leader cannot be reached, our own routes answer."""

    def __init__(self, app: ASGIApp, backend: Backend, stopping: asyncio.Event) -> None:
        self._app, self._backend, self._stopping = app, backend, stopping

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive) if scope["type"] == "http" else None
        if request is None or not _may_be_forwarded(request) or not self._concerns_a_leader(request):
            await self._app(scope, receive, send)
            return
        body = await request.body()
        try:
            reply = await wait_for(self._answer(request, body), request, self._stopping)
        except StoppedError as error:
            reply = error_reply(error)
        await reply(scope, receive, send)

    def _concerns_a_leader(self, request: Request) -> bool:
        """A trigger counts even while there is no leader, because it may have to wait for the next one."""
        return bool(self._backend.leader_address()) or request.scope["path"] == "/api/v1/sync"

    async def _answer(self, request: Request, body: bytes) -> ASGIApp:
        """Gets the reply, and starts over if the leader changes meanwhile.

        A frozen leader never answers and a standby never reconciles, so the attempt in flight could wait for ever.
        """
        while True:
            leader = self._backend.leader_address()
            attempt = asyncio.create_task(self._attempt(leader, request, body))
            try:
                while self._backend.leader_address() == leader and not attempt.done():
                    await asyncio.wait([attempt], timeout=_LEADER_CHECK_SECONDS)
                if attempt.done():
                    return attempt.result()
            finally:
                attempt.cancel()
            if not _may_be_repeated(request):
                return error_reply(_LEADER_LOST)

    async def _attempt(self, leader: str | None, request: Request, body: bytes) -> ASGIApp:
        reply = await _forward(leader, request, body) if leader else None
        return reply or await _recorded(self._app, request.scope, body)


def _may_be_forwarded(request: Request) -> bool:
    headers = request.headers
    # The API refuses every body but `{}`, and the standby can refuse one by itself.
    has_body = headers.get("content-length", "0") not in ("0", "2") or "transfer-encoding" in headers
    return request.scope["path"].startswith("/api") and _FORWARDED not in headers and not has_body


def _may_be_repeated(request: Request) -> bool:
    """Only reads and triggers are safe to send twice. A second rollback, for example, would go back two steps.

    A trigger that is bound to a plan is not: after the first had done the plan, the second would say that nothing was.
    """
    return request.method == "GET" or (request.scope["path"] == "/api/v1/sync" and "plan" not in request.query_params)


async def _recorded(app: ASGIApp, scope: Scope, body: bytes) -> ASGIApp:
    """Runs our own route and holds its reply back, so that the reply can still be dropped for a new leader's."""
    inbox: asyncio.Queue[Message] = asyncio.Queue()
    inbox.put_nowait({"type": "http.request", "body": body})
    messages: list[Message] = []

    async def record(message: Message) -> None:
        messages.append(message)

    async def play(_scope: Scope, _receive: Receive, send: Send) -> None:
        for message in messages:
            await send(message)

    await app(dict(scope), inbox.get, record)
    return play


async def _forward(leader: str, request: Request, body: bytes) -> Response | None:
    """Returns the leader's reply, or None if our own routes should answer instead."""
    from gitopsd.http_client import httpx  # Only a standby needs it.

    headers = {_FORWARDED: "1", "accept-encoding": "identity", **_among(request.headers, _PASSED_ON)}
    target = request.scope["raw_path"].partition(b"?")[0] + b"?" + request.scope["query_string"]
    timeout = httpx.Timeout(None, connect=_CONNECT_TIMEOUT)
    # The leader speaks plain HTTP. With `verify` on, each client would spend milliseconds on loading certificates.
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=timeout) as client:
        with contextlib.suppress(httpx.ConnectError, httpx.ConnectTimeout, httpx.InvalidURL):
            url = httpx.URL(f"http://{leader}").copy_with(raw_path=target)
            try:
                async with client.stream(request.method, url, headers=headers, content=body) as reply:
                    content = b"".join([chunk async for chunk in reply.aiter_raw()])
            except (httpx.ReadError, httpx.WriteError, httpx.ProtocolError):
                return None if _may_be_repeated(request) else error_reply(_LEADER_LOST)
            return Response(content, reply.status_code, HEADERS | _among(reply.headers, _PASSED_BACK))
    return None


def _among(headers: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """Picks the named headers. It leaves out values that are not ASCII, which httpx refuses."""
    return {name: headers[name] for name in names if name in headers and headers[name].isascii()}
