"""Encodes replies as JSON, and gives each kind of failure its HTTP status."""

import json
from collections.abc import Mapping

import orjson
from fastapi import Response

from gitopsd.core import errors
from gitopsd.core.errors import GitopsdError
from gitopsd.core.reason import Reason
from gitopsd.core.status import PlanChangedError
from gitopsd.web.models import ChangedPlan, Error, Model, report

HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

_STATUSES = {
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.StoppedError: 503,
    errors.SourceError: 502,
    errors.ClusterError: 502,
    errors.StateError: 502,
}


class HttpError(GitopsdError):
    """A request that the HTTP layer turns down by itself."""

    def __init__(self, status: int, reason: Reason, message: str) -> None:
        super().__init__(message, reason=reason)
        self.status = status


def bad_request(message: str) -> HttpError:
    return HttpError(400, Reason.BAD_REQUEST, message)


def encoded(body: Model) -> bytes:
    try:
        return orjson.dumps(body)
    except orjson.JSONEncodeError:
        # A manifest can hold what orjson refuses: an integer past 64 bits, half a surrogate pair, deep nesting.
        return json.dumps(body).encode()


def json_reply(body: Model, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encoded(body), status, {**HEADERS, **(headers or {})}, "application/json")


def error_reply(error: GitopsdError) -> Response:
    if isinstance(error, PlanChangedError):
        return json_reply(ChangedPlan(reason=error.reason, message=error.message, **report([error.plan])), 409)
    if isinstance(error, HttpError):
        status = error.status
    else:
        status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 422)
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return json_reply(Error(reason=error.reason, message=error.message), status, challenge)
