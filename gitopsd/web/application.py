"""Puts the ASGI application together from its middleware and routes, and gives every error one form."""

import asyncio
from http import HTTPStatus

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from gitopsd import __version__
from gitopsd.core.errors import GitopsdError
from gitopsd.core.reason import Reason
from gitopsd.web.auth.authentication import AccessGuard, Tokens
from gitopsd.web.auth.credentials import SecretFile
from gitopsd.web.backend import Backend
from gitopsd.web.forwarding import Forwarding
from gitopsd.web.hooks.delivery import Intake
from gitopsd.web.hooks.receivers import receiver_routes
from gitopsd.web.hooks.routes import hook_routes
from gitopsd.web.models import Error
from gitopsd.web.page.routes import page_routes
from gitopsd.web.replies import HttpError, bad_request, error_reply, json_reply
from gitopsd.web.routes.apps import app_routes
from gitopsd.web.routes.probes import probe_routes
from gitopsd.web.routes.sync import sync_routes
from gitopsd.web.routes.views import view_routes
from gitopsd.web.waiting import Lane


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
    application.include_router(probe_routes(backend, stopping))
    application.include_router(_api_routes(backend, stopping))
    intake = Intake(stopping)
    application.include_router(hook_routes(backend, secrets, intake, stopping))
    application.include_router(receiver_routes(backend, intake, stopping))
    application.include_router(page_routes())
    for kind in (GitopsdError, RequestValidationError, HTTPException, Exception):
        application.add_exception_handler(kind, _explain)
    return application


def _api_routes(backend: Backend, stopping: asyncio.Event) -> APIRouter:
    router = APIRouter(
        prefix="/api/v1",
        # This only describes the scheme; AccessGuard enforces it.
        dependencies=[Depends(HTTPBearer(scheme_name="bearer", auto_error=False))],
        responses={
            401: {"model": Error, "description": "The token is missing or wrong"},
            403: {"model": Error, "description": "The token only reads, or another site sent the request"},
            "4XX": {"model": Error, "description": "Bad options, or an unknown name"},
            "5XX": {"model": Error, "description": "Git or the cluster failed, or the daemon is stopping"},
        },
    )
    # Serialising holds the interpreter's lock, so more threads would only take turns from the event loop.
    reports = Lane("report", 1, stopping)
    for routes in (sync_routes, app_routes, view_routes):
        router.include_router(routes(backend, stopping, reports))
    return router


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, GitopsdError):
        return error_reply(error)
    if isinstance(error, RequestValidationError):
        return error_reply(bad_request("; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())))
    if isinstance(error, HTTPException):
        reason = HTTPStatus(error.status_code).phrase.replace(" ", "")
        message = f"there is no route for {request.method} {request.scope['path'][:200]}; see /openapi.json"
        return json_reply(Error(reason=reason, message=message), error.status_code, error.headers)
    # A bug's text has not been masked. Starlette raises it again after this, and the server logs it.
    return error_reply(HttpError(500, Reason.INTERNAL_ERROR, "an unexpected error; see the daemon's log"))
