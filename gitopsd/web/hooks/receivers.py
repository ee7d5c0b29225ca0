"""The route of Flux's Receivers. Its path is a credential, so the log names only the Receiver."""

import asyncio

import structlog
from fastapi import APIRouter, Request, Response

from gitopsd.core.errors import GitopsdError
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.spec.receiver import PATH_PREFIX, ReceiverSpec
from gitopsd.web import models
from gitopsd.web.backend import Backend
from gitopsd.web.hooks import receiver_types
from gitopsd.web.hooks.delivery import Delivery, Intake
from gitopsd.web.hooks.refusals import Refusals
from gitopsd.web.replies import HttpError, json_reply
from gitopsd.web.waiting import Lane

LARGEST_BODY = 3 * 2**20
"""This is Flux's limit."""

log = structlog.get_logger()


def receiver_routes(backend: Backend, intake: Intake, stopping: asyncio.Event) -> APIRouter:
    router, lane, refusals = APIRouter(), Lane("receiver", 4, stopping), Refusals()

    async def receiver_hook(request: Request, digest: str) -> Response:
        """A call to one of Flux's Receivers, at its status.webhookPath."""
        try:
            found = await lane.run(lambda: backend.receiver_at(PATH_PREFIX + digest))
        except GitopsdError as error:
            # The caller has proved nothing yet, so the cause is only for the log.
            refusals.warn(error)
            return json_reply(models.Error(reason=error.reason, message="not ready; see the daemon's log"), 503)
        if found is None:
            return refusals.reply(HttpError(404, Reason.NOT_FOUND, "no Receiver has this path"))
        key, spec, token = found
        try:
            if spec.suspend:
                raise HttpError(503, Reason.SUSPENDED, "the Receiver is suspended")
            async with intake.receive(request, LARGEST_BODY) as delivery:
                return await lane.run(lambda: handle(key, spec, token, delivery))
        except HttpError as refusal:
            return refusals.reply(refusal, receiver=str(key))

    def handle(key: Key, spec: ReceiverSpec, token: bytes, delivery: Delivery) -> Response:
        try:
            receiver_types.check(spec, token, delivery)
            has_filter = spec.resource_filter or any(target.filter for target in spec.resources)
            is_json = "application/json" in delivery.headers.get("content-type", "").lower()
            payload = delivery.payload() if has_filter and is_json else {}
        except HttpError as refusal:
            return refusals.reply(refusal, receiver=str(key))
        if problems := backend.request_reconciles(key, spec, payload):
            return refusals.reply(HttpError(500, Reason.INVALID, "; ".join(problems[:5])), receiver=str(key))
        log.info("webhook received", receiver=str(key))
        return json_reply(models.Delivered(message="the reconciles are requested", sources=[]))

    path = PATH_PREFIX + "{digest}"
    responses: dict[int | str, dict[str, object]] = {
        "4XX": {"model": models.Error, "description": "No Receiver has the path, or the proof, event or body is bad"},
        "5XX": {"model": models.Error, "description": "It is suspended, or a resource could not be annotated"},
    }
    router.add_api_route(path, receiver_hook, methods=["POST"], response_model=models.Delivered, responses=responses)
    # Flux takes any method, and scripts often send a bare GET.
    router.add_api_route(path, receiver_hook, methods=["GET", "PUT"], include_in_schema=False)
    return router
