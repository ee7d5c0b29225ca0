"""The ASGI application: the open routes, the API, and one form for every error."""

import asyncio
from http import HTTPStatus

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from starlette.exceptions import HTTPException

from gitopsd import __version__
from gitopsd.core.errors import GitopsdError
from gitopsd.core.reason import Reason
from gitopsd.web import schemas
from gitopsd.web.access import AccessGuard, Tokens
from gitopsd.web.api import api_routes
from gitopsd.web.backend import Backend
from gitopsd.web.forwarding import Forwarding
from gitopsd.web.hooks.routes import hook_routes
from gitopsd.web.hooks.secret_file import SecretFile
from gitopsd.web.page.routes import page_routes
from gitopsd.web.replies import HEADERS, HttpError, bad_request, error_reply, json_reply
from gitopsd.web.waiting import Lane, wait_for


def create_application(
    backend: Backend, tokens: Tokens | None, secrets: SecretFile | None, stopping: asyncio.Event
) -> FastAPI:
    application = FastAPI(
        title="gitopsd",
        version=__version__,
        docs_url=None,  # both pages load their scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,  # the redirect would be built from the Host header
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    application.add_middleware(Forwarding, backend=backend, stopping=stopping)
    application.add_middleware(AccessGuard, tokens=tokens)
    application.include_router(_open_routes(backend, stopping))
    application.include_router(api_routes(backend, stopping))
    application.include_router(hook_routes(backend, secrets, stopping))
    application.include_router(page_routes())
    for kind in (GitopsdError, RequestValidationError, HTTPException, Exception):
        application.add_exception_handler(kind, _explain)
    return application


def _open_routes(backend: Backend, stopping: asyncio.Event) -> APIRouter:
    router = APIRouter(default_response_class=PlainTextResponse)
    scrapes = Lane("metrics", 1)
    failure = {"description": "Why not", "content": {"application/json": {"schema": schemas.Error.model_json_schema()}}}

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
        text = await wait_for(scrapes.run(backend.metrics), request, stopping)
        return Response(text, headers=HEADERS, media_type="text/plain; version=0.0.4; charset=utf-8")

    return router


def _probe_reply(problem: str | None, reason: Reason) -> Response:
    if problem is None:
        return PlainTextResponse("ok\n", headers=HEADERS)
    return error_reply(HttpError(503, reason, problem))


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, GitopsdError):
        return error_reply(error)
    if isinstance(error, RequestValidationError):
        return error_reply(bad_request("; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())))
    if isinstance(error, HTTPException):
        reason = HTTPStatus(error.status_code).phrase.replace(" ", "")
        message = f"there is no route for {request.method} {request.scope['path'][:200]}; see /openapi.json"
        return json_reply({"reason": reason, "message": message}, error.status_code, error.headers)
    # A bug's text has not been masked. Starlette raises it again after this, and the server logs it.
    return error_reply(HttpError(500, Reason.INTERNAL_ERROR, "an unexpected error; see the daemon's log"))
