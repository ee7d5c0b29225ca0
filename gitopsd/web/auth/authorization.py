"""Decides what a principal may do."""

from enum import StrEnum
from typing import Any

from fastapi import Depends, Request
from starlette.datastructures import QueryParams
from starlette.types import Scope

from gitopsd.core.objects.identity import Key
from gitopsd.core.principal import Principal
from gitopsd.core.reason import Reason
from gitopsd.web.replies import HttpError

_ONLY_READS = "this token only reads"


class Verb(StrEnum):
    GET = "get"
    SYNC = "sync"
    SUSPEND = "suspend"
    """It covers resuming too."""
    ROLLBACK = "rollback"
    APPROVE = "approve"
    """It covers declining too."""
    ROTATE = "rotate"


def authorize(principal: Principal, verb: Verb, app: Key | None) -> None:
    """Raises HttpError unless the principal may do this to the App. None stands for any App.

    A token's rights are the same for every App.
    """
    if principal.is_read_only and verb is not Verb.GET:
        raise HttpError(403, Reason.READ_ONLY, _ONLY_READS)


def allowed_to(verb: Verb) -> Any:
    """Returns a route's dependency that authorizes the caller for the App in the path, or for any if there is none."""

    async def check(request: Request) -> None:
        path = request.path_params
        authorize(request.user, verb, Key(path["namespace"], path["name"]) if "name" in path else None)

    return Depends(check)


def screen(principal: Principal, scope: Scope) -> None:
    """Refuses a reader's writes ahead of routing and forwarding, so that a route that forgets its verb is safe."""
    if not principal.is_read_only:
        return
    if scope["method"] != "GET":
        raise HttpError(403, Reason.READ_ONLY, _ONLY_READS)
    # That would fetch any ref, such as a stranger's pull request, and build it with the App's keys and rights.
    if "revision" in QueryParams(scope["query_string"]):
        raise HttpError(403, Reason.READ_ONLY, f"{_ONLY_READS}, and cannot have another revision built")
