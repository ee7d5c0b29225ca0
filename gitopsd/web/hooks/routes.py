"""The routes under /hooks."""

import asyncio
from collections.abc import Sequence

import structlog
from fastapi import APIRouter, Request, Response
from starlette.datastructures import Headers

from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.git_url import without_credentials
from gitopsd.web import models
from gitopsd.web.auth.credentials import SecretFile
from gitopsd.web.backend import Backend
from gitopsd.web.hooks.delivery import Delivery, Intake
from gitopsd.web.hooks.forges import FORGES, Forge
from gitopsd.web.hooks.refusals import Refusals
from gitopsd.web.replies import HttpError, bad_request, json_reply
from gitopsd.web.waiting import Lane

log = structlog.get_logger()


def hook_routes(backend: Backend, secrets: SecretFile | None, intake: Intake, stopping: asyncio.Event) -> APIRouter:
    router = APIRouter(
        prefix="/hooks",
        responses={
            200: {"model": models.Delivered, "description": "Not a push, or no Source follows the repository"},
            202: {"model": models.Delivered, "description": "These Sources will be fetched"},
            "4XX": {"model": models.Error, "description": "Webhooks are off, or the proof or the body is bad"},
            "5XX": {"model": models.Error, "description": "The secret is unreadable, or the daemon busy or stopping"},
        },
    )
    lane = Lane("hook", 4, stopping)
    for forge in FORGES:
        router.add_api_route(
            f"/{forge.name}",
            _Hook(forge, backend, secrets, intake, lane).answer,
            methods=["POST"],
            name=f"{forge.name}_hook",
            description=f"A push webhook from {forge.title}, proved by {' or '.join(forge.proof_headers)}.",
            openapi_extra={"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}},
        )
    return router


class _Hook:
    """The route of one forge."""

    def __init__(self, forge: Forge, backend: Backend, secrets: SecretFile | None, intake: Intake, lane: Lane) -> None:
        self._forge, self._backend, self._secrets, self._intake, self._lane = forge, backend, secrets, intake, lane
        self._refusals = Refusals()

    async def answer(self, request: Request) -> Response:
        if self._secrets is None:
            raise HttpError(404, Reason.NOT_FOUND, "webhooks are off; start the daemon with --webhook-secret-file")
        try:
            return await self._accept(request, self._secrets)
        except HttpError as refusal:
            return self._refuse(refusal)

    async def _accept(self, request: Request, secrets: SecretFile) -> Response:
        forge = self._forge
        event = _first(request.headers, forge.event_headers)
        if not _first(request.headers, forge.proof_headers):
            if event == forge.unsigned_ping:
                return _reply("reachable; this test was not signed, so the secret was not checked")
            missing = " or ".join(forge.proof_headers)
            raise HttpError(401, Reason.UNAUTHORIZED, f"there is no {missing} header; give the webhook its secret")
        async with self._intake.receive(request) as delivery:
            # A hang-up does not call this off: a forge that has tired of waiting may never send this push again.
            return await self._lane.run(lambda: self._handle(event, delivery, secrets))

    def _handle(self, event: str, delivery: Delivery, secrets: SecretFile) -> Response:
        try:
            return self._check_and_queue(event, delivery, secrets)
        except HttpError as refusal:
            # If it were raised through a future, it would keep the body in memory until the next garbage collection.
            return self._refuse(refusal)

    def _check_and_queue(self, event: str, delivery: Delivery, secrets: SecretFile) -> Response:
        forge = self._forge
        if not any(forge.is_authentic(delivery, secret) for secret in secrets.current()):
            raise HttpError(401, Reason.UNAUTHORIZED, "the signature or token is wrong, or has expired")
        if not event:
            raise bad_request(f"there is no {' or '.join(forge.event_headers)} header")
        push = forge.push_in(event, delivery)
        if push is None:
            log.debug("webhook ignored", forge=forge.name, kind=event[:64])
            return _reply("not a push, so there is nothing to do")
        sources = self._backend.handle_push(push)
        repository = (without_credentials(push.urls[0]) if push.urls else push.data_center_name)[:200]
        log.info("push received", forge=forge.name, repository=repository, sources=[str(key) for key in sources])
        return _reply("fetching" if sources else "no active Source follows this repository", sources)

    def _refuse(self, refusal: HttpError) -> Response:
        return self._refusals.reply(refusal, forge=self._forge.name)


def _first(headers: Headers, names: Sequence[str]) -> str:
    return next(filter(None, map(headers.get, names)), "")


def _reply(message: str, sources: Sequence[Key] = ()) -> Response:
    names = [models.SourceName(name=key.name, namespace=key.namespace) for key in sources]
    return json_reply(models.Delivered(message=message, sources=names), 202 if sources else 200)
