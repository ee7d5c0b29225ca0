"""The routes that need no token: the two probes and the metrics."""

import asyncio

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import TypeAdapter

from gitopsd.core.reason import Reason
from gitopsd.web import models
from gitopsd.web.backend import Backend
from gitopsd.web.replies import HEADERS, HttpError, error_reply
from gitopsd.web.waiting import Lane

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def probe_routes(backend: Backend, stopping: asyncio.Event) -> APIRouter:
    router = APIRouter(default_response_class=PlainTextResponse)
    scrapes = Lane("metrics", 1, stopping)
    schema = TypeAdapter(models.Error).json_schema()
    failure = {"description": "Why not", "content": {"application/json": {"schema": schema}}}

    @router.head("/healthz", include_in_schema=False)
    @router.get("/healthz", responses={503: failure})
    async def liveness() -> Response:
        """Whether the process should be left running."""
        return _probe_reply(backend.liveness_problem(), Reason.NOT_LIVE)

    @router.head("/readyz", include_in_schema=False)
    @router.get("/readyz", responses={503: failure})
    async def readiness() -> Response:
        """Whether the daemon can take requests."""
        return _probe_reply(backend.readiness_problem(), Reason.NOT_READY)

    @router.get("/metrics")
    async def metrics(request: Request) -> Response:
        """Metrics in the Prometheus text format."""
        return await scrapes.answer(request, lambda: Response(backend.metrics(), 200, HEADERS, _METRICS_TYPE))

    return router


def _probe_reply(problem: str | None, reason: Reason) -> Response:
    if problem is None:
        return PlainTextResponse("ok\n", headers=HEADERS)
    return error_reply(HttpError(503, reason, problem))
