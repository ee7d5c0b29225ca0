"""The routes for an App's history, and for what an operator decides about it."""

import asyncio
from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.principal import Principal
from gitopsd.core.syntax.duration import parse_duration
from gitopsd.web import schemas
from gitopsd.web.authorization import Verb, allowed_to
from gitopsd.web.backend import Backend
from gitopsd.web.parameters import takes
from gitopsd.web.replies import bad_request, json_reply
from gitopsd.web.waiting import Lane, wait_for


def control_routes(backend: Backend, stopping: asyncio.Event, lane: Lane) -> APIRouter:
    router = APIRouter(prefix="/apps/{namespace}/{name}")

    async def reply(request: Request, body: Callable[[], Json]) -> Response:
        return await wait_for(lane.run(lambda: json_reply(body())), request, stopping)

    @router.get("/history", dependencies=[allowed_to(Verb.GET), takes()], response_model=schemas.History)
    async def history(request: Request, namespace: str, name: str) -> Response:
        """The App's latest revisions, newest first."""

        def body() -> Json:
            entries, pin = backend.history(Key(namespace, name))
            return {"history": [entry.to_json() for entry in entries], "pinnedTo": pin and pin.to.id}

        return await reply(request, body)

    @router.post("/suspend", dependencies=[takes("for", "reason")], response_model=schemas.AppReport)
    async def suspend(
        request: Request,
        principal: Annotated[Principal, allowed_to(Verb.SUSPEND)],
        namespace: str,
        name: str,
        duration: Annotated[str | None, Query(alias="for", description="Like 2h; default: until resumed")] = None,
        reason: Annotated[str, Query(description="Shown in the App's status")] = "",
    ) -> Response:
        """Stops applying, repairing and pruning."""
        try:
            seconds = None if duration is None else parse_duration(duration)
        except ValueError as error:
            raise bad_request(f"for: {error}") from None
        if seconds == 0:
            raise bad_request("for: the duration must be longer than zero")
        return await reply(request, lambda: backend.suspend(principal, Key(namespace, name), reason, seconds).to_json())

    @router.post("/resume", dependencies=[takes()], response_model=schemas.AppReport)
    async def resume(
        request: Request, principal: Annotated[Principal, allowed_to(Verb.SUSPEND)], namespace: str, name: str
    ) -> Response:
        """Ends a suspension and a rollback's pin, and queues a pass."""
        return await reply(request, lambda: backend.resume(principal, Key(namespace, name)).to_json())

    @router.post("/rollback", dependencies=[takes("to")], response_model=schemas.RolledBack)
    async def rollback(
        request: Request,
        principal: Annotated[Principal, allowed_to(Verb.ROLLBACK)],
        namespace: str,
        name: str,
        to: Annotated[int | None, Query(ge=1, description="An id from the history; default: the last good one")] = None,
    ) -> Response:
        """Pins the App to an earlier revision until it is resumed, and queues a pass."""
        return await reply(request, lambda: {"to": backend.roll_back(principal, Key(namespace, name), to).to_json()})

    return router
