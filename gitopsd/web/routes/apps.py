"""The routes under /apps: the Apps' statuses, and what an operator can ask of one App."""

import asyncio
import re
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from gitopsd.core.errors import NotFoundError
from gitopsd.core.release.request import PlanSubject
from gitopsd.web import models
from gitopsd.web.auth.authorization import Verb, allowed_to
from gitopsd.web.backend import Backend
from gitopsd.web.replies import bad_request
from gitopsd.web.routes.parameters import APP, AppKey, PlanId, seconds_of, takes
from gitopsd.web.views.fleet import problems_of
from gitopsd.web.waiting import Lane

_Revision = Annotated[str | None, Query(description="A branch, tag or commit; default: the Source's")]
_Digest = Annotated[str | None, Query(description="From the overview: approve only if exactly those are held")]
_Duration = Annotated[str | None, Query(alias="for", description="Like 2h; default: until resumed")]
_Reason = Annotated[str, Query(description="Shown in the App's status")]
_HistoryId = Annotated[int | None, Query(ge=1, description="An id from the history; default: the last good one")]
_Rollback = Annotated[str | None, Query(description="Plan a rollback: to an id from the history, or `previous`")]
_Resume = Annotated[bool, Query(description="Plan resuming, which also ends a rollback's pin")]
_Object = Annotated[str, Query(description="KIND/NAME, or in full KIND.GROUP/NAMESPACE/NAME")]
_Objects = Annotated[list[str] | None, Query(alias="object", description="KIND/NAME; default: all that are held")]

_REFUSED: dict[int | str, dict[str, Any]] = {
    409: {"model": models.ChangedPlan, "description": "It would now do something other than `plan`; nothing was done"}
}


def _subject(revision: str | None, rollback: str | None, resume: bool) -> PlanSubject:
    if sum(map(bool, (revision, rollback, resume))) > 1:
        raise bad_request("give only one of 'revision', 'rollback' and 'resume'")
    if revision and revision.startswith("-"):
        raise bad_request("a revision cannot start with '-'")
    if rollback is None:
        return PlanSubject(revision, resume=resume)
    if rollback == "previous":
        return PlanSubject(rollback="previous")
    if not re.fullmatch("[1-9][0-9]*", rollback):
        raise bad_request("'rollback' must be an id from the history, or 'previous'")
    return PlanSubject(rollback=int(rollback))


def app_routes(backend: Backend, stopping: asyncio.Event, reports: Lane) -> APIRouter:
    router = APIRouter()
    plans, actions = Lane("plan", 4, stopping), Lane("action", 4, stopping)
    # These wait for Git and the cluster as a plan does, and must not keep anyone from suspending an App.
    planning_actions = Lane("decision", 4, stopping)

    @router.get("/apps", dependencies=[allowed_to(Verb.GET), takes()], response_model=models.Status)
    async def list_apps(request: Request) -> Response:
        """Every App's latest outcome."""

        def reply() -> models.Status:
            removed = [models.removed_app(app) for app in backend.removed_apps()]
            status = models.Status(apps=list(map(models.app_report, backend.statuses())), removed=removed)
            if problems := problems_of(backend.fleet_state()):
                status["problems"] = problems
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

    @router.get(
        f"{APP}/plan",
        dependencies=[allowed_to(Verb.GET), takes("revision", "rollback", "resume")],
        response_model=models.Report,
    )
    async def plan(
        request: Request, key: AppKey, revision: _Revision = None, rollback: _Rollback = None, resume: _Resume = False
    ) -> Response:
        """What a sync, resuming or a rollback would do. Writes nothing."""
        subject = _subject(revision, rollback, resume)
        return await plans.answer(request, lambda: models.report([backend.plan(request.user, key, subject)]))

    @router.post(
        f"{APP}/approve",
        dependencies=[allowed_to(Verb.APPROVE), takes("digest", "plan")],
        response_model=models.Approved,
        responses={
            409: {"model": models.ChangedPlan | models.Error, "description": "Things have changed; none was approved"}
        },
    )
    async def approve(request: Request, key: AppKey, digest: _Digest = None, plan: PlanId = None) -> Response:
        """Fetches, approves the changes that are held right now, and queues a reconcile."""

        def reply() -> models.Approved:
            ids = backend.approve(request.user, key, digest, plan)
            return models.Approved(approved=[models.object_name(object_id) for object_id in ids])

        return await planning_actions.answer(request, reply)

    @router.post(
        f"{APP}/decline",
        dependencies=[allowed_to(Verb.APPROVE), takes("object", "plan", repeated="object")],
        response_model=models.Declined,
        responses=_REFUSED,
    )
    async def decline(request: Request, key: AppKey, names: _Objects = None, plan: PlanId = None) -> Response:
        """Ends holds by leaving the objects as they are. One that has left Git is then no longer managed."""

        def reply() -> models.Declined:
            ids = backend.decline(request.user, key, names or [], plan)
            return models.Declined(declined=[models.object_name(object_id) for object_id in ids])

        return await (planning_actions if plan else actions).answer(request, reply)

    @router.post(
        f"{APP}/rotate", dependencies=[allowed_to(Verb.ROTATE), takes("object")], response_model=models.Rotated
    )
    async def rotate(request: Request, key: AppKey, object: _Object) -> Response:
        """Asks for new random values in one object, and queues a reconcile."""
        return await actions.answer(
            request, lambda: models.Rotated(rotated=models.object_name(backend.rotate(request.user, key, object)))
        )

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

    @router.post(
        f"{APP}/resume",
        dependencies=[allowed_to(Verb.SUSPEND), takes("plan")],
        response_model=models.AppReport,
        responses=_REFUSED,
    )
    async def resume(request: Request, key: AppKey, plan: PlanId = None) -> Response:
        """Ends a suspension and a rollback's pin, and queues a reconcile."""
        lane = planning_actions if plan else actions
        return await lane.answer(request, lambda: models.app_report(backend.resume(request.user, key, plan)))

    @router.post(
        f"{APP}/rollback",
        dependencies=[allowed_to(Verb.ROLLBACK), takes("to", "plan")],
        response_model=models.RolledBack,
        responses=_REFUSED,
    )
    async def rollback(request: Request, key: AppKey, to: _HistoryId = None, plan: PlanId = None) -> Response:
        """Pins the App to an earlier revision until it is resumed, and queues a reconcile."""

        def reply() -> models.RolledBack:
            return models.RolledBack(to=models.revision(backend.roll_back(request.user, key, to, plan)))

        return await (planning_actions if plan else actions).answer(request, reply)

    return router
