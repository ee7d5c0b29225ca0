"""The routes that the web page reads."""

import asyncio
import gzip
import hashlib
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from gitopsd import __version__
from gitopsd.core.objects.identity import Json, Key, ObjectId
from gitopsd.core.principal import ANONYMOUS, Principal
from gitopsd.web import view_schemas
from gitopsd.web.authorization import Verb, allowed_to
from gitopsd.web.backend import Backend
from gitopsd.web.parameters import takes
from gitopsd.web.replies import HEADERS, json_reply
from gitopsd.web.views.commit_search import search_commits
from gitopsd.web.views.fleet import fleet_problems, fleet_rows
from gitopsd.web.views.fleet import overview as overview_of
from gitopsd.web.views.object_fields import object_fields as fields_of
from gitopsd.web.waiting import Lane, wait_for

_WORTH_COMPRESSING = 1024
# FastAPI cannot have a query parameter beside a path parameter of the same name.
_OBJECT_NAMESPACE = {
    "name": "namespace",
    "in": "query",
    "description": "The object's; empty if it is cluster-scoped",
    "schema": {"type": "string", "default": ""},
}


def view_routes(backend: Backend, stopping: asyncio.Event, reports: Lane) -> APIRouter:
    router, inspections, searches = (
        APIRouter(dependencies=[allowed_to(Verb.GET)]),
        Lane("inspect", 4),
        Lane("search", 1),
    )

    @router.get("/session", dependencies=[takes()], response_model=view_schemas.Session)
    async def session(request: Request) -> Response:
        """What the caller may do."""
        principal: Principal = request.user
        access = "read" if principal.is_read_only else "full"
        return json_reply({"access": access, "tokenRequired": principal is not ANONYMOUS, "version": __version__})

    @router.get(
        "/fleet",
        dependencies=[takes()],
        response_model=view_schemas.Fleet,
        responses={304: {"description": "It is as it was when it had that ETag"}},
    )
    async def fleet(request: Request, if_none_match: Annotated[str, Header()] = "") -> Response:
        """One light row for each App."""
        encodings = request.headers.get("accept-encoding", "")
        work = reports.run(lambda: _polled(bytes(json_reply(_fleet(backend)).body), if_none_match, encodings))
        return await wait_for(work, request, stopping)

    @router.get("/commits", dependencies=[takes("search")], response_model=view_schemas.FoundCommits)
    async def commits(
        request: Request, search: Annotated[str, Query(description="The start of a hash, or words of a subject")]
    ) -> Response:
        """Which Apps have a commit live, be it under later ones."""
        return await wait_for(
            searches.run(lambda: json_reply(search_commits(backend.fleet_state(), search))), request, stopping
        )

    @router.get("/apps/{namespace}/{name}/overview", dependencies=[takes()], response_model=view_schemas.Overview)
    async def overview(request: Request, namespace: str, name: str) -> Response:
        """The App's row, with its objects, its error in full, its dependencies and its held deletions."""
        work = reports.run(lambda: json_reply(overview_of(backend.fleet_state(), Key(namespace, name))))
        return await wait_for(work, request, stopping)

    @router.get(
        "/apps/{namespace}/{name}/objects/{kind}/{object}",
        dependencies=[takes("namespace", "group", may_be_empty=True)],
        response_model=view_schemas.ObjectFields,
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
        work = inspections.run(lambda: json_reply(fields_of(backend.fleet_state(), Key(namespace, name), found)))
        return await wait_for(work, request, stopping)

    return router


def _fleet(backend: Backend) -> Json:
    fleet = backend.fleet_state()
    return {
        "apps": fleet_rows(fleet),
        "removed": [app.to_json() for app in backend.removed_apps()],
        "appSets": [expansion.to_json() for expansion in backend.expansions()],
        "problems": fleet_problems(fleet),
    }


def _polled(body: bytes, known: str, encodings: str) -> Response:
    # Weak, since one tag stands for the plain and the compressed form.
    tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
    headers = {**HEADERS, "ETag": f"W/{tag}", "Vary": "Accept-Encoding"}
    if tag in known:
        return Response(status_code=304, headers=headers)
    if len(body) >= _WORTH_COMPRESSING and _takes_gzip(encodings):
        body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=1), "gzip"
    return Response(body, headers=headers, media_type="application/json")


def _takes_gzip(encodings: str) -> bool:
    offers = (offer.replace(" ", "").partition(";q=") for offer in encodings.lower().split(","))
    return any(name == "gzip" and (not weight or weight.strip("0.")) for name, _, weight in offers)
