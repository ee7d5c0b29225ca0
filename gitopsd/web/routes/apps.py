"""The routes under /apps: the Apps' statuses, and what an operator can ask of one App."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from gitopsd.core.errors import NotFoundError
from gitopsd.core.release.request import PlanSubject
from gitopsd.web import models
from gitopsd.web.auth.authorization import Verb, allowed_to
from gitopsd.web.backend import Backend
from gitopsd.web.replies import bad_request
from gitopsd.web.routes.parameters import APP, AppKey, seconds_of, takes
from gitopsd.web.waiting import Lane

_Revision = Annotated[str | None, Query(description="A branch, tag or commit; default: the Source's")]
_Digest = Annotated[str | None, Query(description="From the overview: approve only if exactly those are held")]
_Duration = Annotated[str | None, Query(alias="for", description="Like 2h; default: until resumed")]
_Reason = Annotated[str, Query(description="Shown in the App's status")]
_HistoryId = Annotated[int | None, Query(ge=1, description="An id from the history; default: the last good one")]


def app_routes(backend: Backend, stopping: asyncio.Event, reports: Lane) -> APIRouter:
    router = APIRouter()
    plans, actions = Lane("plan", 4, stopping), Lane("action", 4, stopping)

    @router.get("/apps", dependencies=[allowed_to(Verb.GET), takes()], response_model=models.Status)
    async def list_apps(request: Request) -> Response:
        """Every App's latest outcome."""

        def reply() -> models.Status:
            removed = [models.removed_app(app) for app in backend.removed_apps()]
            status = models.Status(apps=list(map(models.app_report, backend.statuses())), removed=removed)
            if expansions := backend.expansions():
                status["appSets"] = [models.app_set_report(expansion) for expansion in expansions]
            return status

        return await reports.answer(request, reply)

    @router.get(APP, dependencies=[allowed_to(Verb.GET), takes()], response_model=models.AppReport)
    async def get_app(request: Request, key: AppKey) -> Response:
        """One App's latest outcome."""

        def reply() -> models.AppReport:
            if not (statuses := backend.statuses([key])):
                raise NotFoundError(f"no App named {str(key)!r} is configured")
            return models.app_report(statuses[0])

        return await reports.answer(request, reply)

    @router.get(f"{APP}/plan", dependencies=[allowed_to(Verb.GET), takes("revision")], response_model=models.Report)
    async def plan(request: Request, key: AppKey, revision: _Revision = None) -> Response:
        """What a sync would do. Writes nothing."""
        if revision and revision.startswith("-"):
            raise bad_request("a revision cannot start with '-'")
        return await plans.answer(
            request, lambda: models.report([backend.plan(request.user, key, PlanSubject(revision))])
        )

    @router.post(
        f"{APP}/approve",
        dependencies=[allowed_to(Verb.APPROVE), takes("digest")],
        response_model=models.Approved,
        responses={409: {"model": models.Error, "description": "Other deletions are held by now; none was approved"}},
    )
    async def approve(request: Request, key: AppKey, digest: _Digest = None) -> Response:
        """Approves the deletions that are held right now, and queues a reconcile."""

        def reply() -> models.Approved:
            ids = backend.approve(request.user, key, digest, None)
            return models.Approved(approved=[models.object_name(object_id) for object_id in ids])

        return await actions.answer(request, reply)

    @router.get(f"{APP}/history", dependencies=[allowed_to(Verb.GET), takes()], response_model=models.History)
    async def history(request: Request, key: AppKey) -> Response:
        """The App's latest revisions, newest first."""

        def reply() -> models.History:
            entries, pin = backend.history(key)
            return models.History(history=list(map(models.revision, entries)), pinnedTo=pin.to.id if pin else None)

        return await actions.answer(request, reply)

    @router.post(
        f"{APP}/suspend",
        dependencies=[allowed_to(Verb.SUSPEND), takes("for", "reason")],
        response_model=models.AppReport,
    )
    async def suspend(request: Request, key: AppKey, duration: _Duration = None, reason: _Reason = "") -> Response:
        """Stops applying, repairing and pruning."""
        seconds = None if duration is None else seconds_of("for", duration)
        return await actions.answer(
            request, lambda: models.app_report(backend.suspend(request.user, key, reason, seconds))
        )

    @router.post(f"{APP}/resume", dependencies=[allowed_to(Verb.SUSPEND), takes()], response_model=models.AppReport)
    async def resume(request: Request, key: AppKey) -> Response:
        """Ends a suspension and a rollback's pin, and queues a reconcile."""
        return await actions.answer(request, lambda: models.app_report(backend.resume(request.user, key, None)))

    @router.post(
        f"{APP}/rollback", dependencies=[allowed_to(Verb.ROLLBACK), takes("to")], response_model=models.RolledBack
    )
    async def rollback(request: Request, key: AppKey, to: _HistoryId = None) -> Response:
        """Pins the App to an earlier revision until it is resumed, and queues a reconcile."""

        def reply() -> models.RolledBack:
            return models.RolledBack(to=models.revision(backend.roll_back(request.user, key, to, None)))

        return await actions.answer(request, reply)

    return router
