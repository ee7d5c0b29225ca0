"""The routes that the web page reads."""

import asyncio
import gzip
import hashlib
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Request, Response

from gitopsd import __version__
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.principal import ANONYMOUS, Principal
from gitopsd.web.auth.authorization import Verb, allowed_to
from gitopsd.web.backend import Backend
from gitopsd.web.models import Model
from gitopsd.web.replies import HEADERS, encoded, json_reply
from gitopsd.web.routes.parameters import APP, AppKey, takes
from gitopsd.web.views.commit_search import FoundCommits, search_commits
from gitopsd.web.views.fleet import Fleet, fleet_of
from gitopsd.web.views.object_fields import ObjectFields, fields_of
from gitopsd.web.views.overview import Overview, overview_of
from gitopsd.web.waiting import Lane

_WORTH_COMPRESSING = 1024
# FastAPI cannot have a query parameter beside a path parameter of the same name.
_OBJECT_NAMESPACE = {
    "name": "namespace",
    "in": "query",
    "description": "The object's; empty if it is cluster-scoped",
    "schema": {"type": "string", "default": ""},
}


class Session(Model):
    access: Literal["full", "read"]
    tokenRequired: bool
    version: str


def view_routes(backend: Backend, stopping: asyncio.Event, reports: Lane) -> APIRouter:
    router = APIRouter(dependencies=[allowed_to(Verb.GET)])
    inspections, searches = Lane("inspect", 4, stopping), Lane("search", 1, stopping)

    @router.get("/session", dependencies=[takes()], response_model=Session)
    async def session(request: Request) -> Response:
        """What the caller may do."""
        principal: Principal = request.user
        access: Literal["full", "read"] = "read" if principal.is_read_only else "full"
        return json_reply(Session(access=access, tokenRequired=principal is not ANONYMOUS, version=__version__))

    @router.get(
        "/fleet",
        dependencies=[takes()],
        response_model=Fleet,
        responses={304: {"description": "It is as it was when it had that ETag"}},
    )
    async def fleet(request: Request, if_none_match: Annotated[str, Header()] = "") -> Response:
        """One light row for each App."""
        encodings = request.headers.get("accept-encoding", "")
        return await reports.answer(request, lambda: _polled(encoded(fleet_of(backend)), if_none_match, encodings))

    @router.get("/commits", dependencies=[takes("search")], response_model=FoundCommits)
    async def commits(
        request: Request, search: Annotated[str, Query(description="The start of a hash, or words of a subject")]
    ) -> Response:
        """Which Apps have a commit live, be it under later ones."""
        return await searches.answer(request, lambda: search_commits(backend.fleet_state(), search))

    @router.get(f"{APP}/overview", dependencies=[takes()], response_model=Overview)
    async def overview(request: Request, key: AppKey) -> Response:
        """The App's row, with its objects, its error in full, its dependencies and its held deletions."""
        return await reports.answer(request, lambda: overview_of(backend.fleet_state(), key))

    @router.get(
        APP + "/objects/{kind}/{object}",
        dependencies=[takes("namespace", "group", may_be_empty=True)],
        response_model=ObjectFields,
        openapi_extra={"parameters": [_OBJECT_NAMESPACE]},
    )
    async def object_fields(
        request: Request,
        namespace: str,
        name: str,
        kind: str,
        object: str,
        group: Annotated[str, Query(description="The object's API group; empty for the core group")] = "",
    ) -> Response:
        """One of the App's live objects, with each field's managers and what the policy does with it."""
        found = ObjectId(group, kind, request.query_params.get("namespace", ""), object)
        return await inspections.answer(request, lambda: fields_of(backend.fleet_state(), Key(namespace, name), found))

    return router


def _polled(body: bytes, known: str, encodings: str) -> Response:
    """Replies 304 if the caller has this body already, and otherwise compresses it where that pays."""
    # The tag is weak, since it stands for the plain and the compressed form.
    tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
    headers = {**HEADERS, "ETag": f"W/{tag}", "Vary": "Accept-Encoding"}
    if tag in known:
        return Response(status_code=304, headers=headers)
    if len(body) >= _WORTH_COMPRESSING and _takes_gzip(encodings):
        body = gzip.compress(body, compresslevel=1)
        headers["Content-Encoding"] = "gzip"
    return Response(body, headers=headers, media_type="application/json")


def _takes_gzip(encodings: str) -> bool:
    offers = (offer.replace(" ", "").partition(";q=") for offer in encodings.lower().split(","))
    return any(name == "gzip" and (not weight or weight.strip("0.")) for name, _, weight in offers)
