"""JSON replies, and the status that each failure gets."""

import json
from collections.abc import Mapping

import orjson
from fastapi import Response

from gitopsd.core.errors import (
    ClusterError,
    ConflictError,
    GitopsdError,
    NotFoundError,
    SourceError,
    StateError,
    StoppedError,
)
from gitopsd.core.objects.identity import Json
from gitopsd.core.reason import Reason

HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

_STATUSES = {
    NotFoundError: 404,
    ConflictError: 409,
    StoppedError: 503,
    SourceError: 502,
    ClusterError: 502,
    StateError: 502,
}


class HttpError(GitopsdError):
    """A request that the HTTP layer turns down by itself."""

    def __init__(self, status: int, reason: Reason, message: str) -> None:
        super().__init__(message, reason=reason)
        self.status = status


def bad_request(message: str) -> HttpError:
    return HttpError(400, Reason.BAD_REQUEST, message)


def json_reply(body: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    try:
        content = orjson.dumps(body)
    except orjson.JSONEncodeError:
        # A manifest can hold what orjson refuses: an integer past 64 bits, half a surrogate pair, deep nesting.
        content = json.dumps(body).encode()
    return Response(content, status, {**HEADERS, **(headers or {})}, "application/json")


def error_reply(error: GitopsdError) -> Response:
    if isinstance(error, HttpError):
        status = error.status
    else:
        status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 422)
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return json_reply({"reason": error.reason, "message": error.message}, status, challenge)
