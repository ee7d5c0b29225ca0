"""The routes under /api/v1."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.security import HTTPBearer

from gitopsd.core.errors import NotFoundError
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.principal import Principal
from gitopsd.core.reason import Reason
from gitopsd.core.release.wait_condition import WaitCondition, WaitResult
from gitopsd.core.status import AppStatus
from gitopsd.core.syntax.git_url import is_hash
from gitopsd.web import schemas
from gitopsd.web.authorization import Verb, allowed_to
from gitopsd.web.backend import Backend
from gitopsd.web.controls import control_routes
from gitopsd.web.parameters import takes, timeout_seconds
from gitopsd.web.replies import bad_request, json_reply
from gitopsd.web.routes.views import view_routes
from gitopsd.web.waiting import Lane, wait_for

_DEFAULT_TIMEOUT = "5m"


def api_routes(backend: Backend, stopping: asyncio.Event) -> APIRouter:
    router = APIRouter(
        prefix="/api/v1",
        # This only describes the scheme; AccessGuard enforces it.
        dependencies=[Depends(HTTPBearer(scheme_name="bearer", auto_error=False))],
        responses={
            401: {"model": schemas.Error, "description": "The token is missing or wrong"},
            403: {"model": schemas.Error, "description": "The token only reads, or another site sent the request"},
            "4XX": {"model": schemas.Error, "description": "Bad options, or an unknown name"},
            "5XX": {"model": schemas.Error, "description": "Git or the cluster failed, or the daemon is stopping"},
        },
    )
    # Serialising holds the interpreter's lock, so more threads would only take turns from the event loop.
    reports, plans, actions = Lane("report", 1), Lane("plan", 4), Lane("action", 4)

    async def reply_from(lane: Lane, request: Request, reply: Callable[[], Response]) -> Response:
        return await wait_for(lane.run(reply), request, stopping)

    @router.post(
        "/sync",
        dependencies=[takes("app", "source", "wait", "timeout", "revision", "healthy")],
        responses={
            200: {"model": schemas.Report, "description": "Every App is ready"},
            202: {"model": schemas.Queued, "description": "Queued, without `wait`"},
            409: {"model": schemas.UnfinishedSync, "description": "An App is not ready"},
            504: {"model": schemas.UnfinishedSync, "description": "The timeout passed; the work goes on"},
        },
    )
    async def sync(
        request: Request,
        principal: Annotated[Principal, allowed_to(Verb.SYNC)],
        app: Annotated[str | None, Query(description="Only this App: NAME or NAMESPACE/NAME")] = None,
        source: Annotated[str | None, Query(description="Only this Source's Apps")] = None,
        wait: Annotated[bool | None, Query(description="Reply once each App has had its pass")] = None,
        revision: Annotated[str, Query(description="Wait for this commit or a descendant; may be abbreviated")] = "",
        healthy: Annotated[bool, Query(description="Wait for health too")] = False,
        timeout: Annotated[str | None, Query(description=f"How long to wait; default {_DEFAULT_TIMEOUT}")] = None,
    ) -> Response:
        """Fetches, then reconciles."""
        if app and source:
            raise bad_request("give 'app' or 'source', not both")
        if revision and not is_hash(revision):
            raise bad_request("'revision' must be a commit's hash, of at least 4 digits")
        goal = WaitCondition(revision.lower(), healthy) if revision or healthy else None
        if goal and wait is False:
            raise bad_request("'revision' and 'healthy' cannot go with wait=false")
        wait = wait or goal is not None
        if timeout and not wait:
            raise bad_request("'timeout' needs wait=true")
        timeout = timeout or _DEFAULT_TIMEOUT
        seconds = timeout_seconds(timeout)
        keys, passes = backend.trigger(principal, app, source)
        if not wait:
            passes.cancel()
            return json_reply({"queued": [{"name": key.name, "namespace": key.namespace} for key in keys]}, 202)

        def statuses() -> list[AppStatus]:
            return backend.statuses(backend.apps_of_trigger(app, source) if app is None else keys)

        def judged(verdicts: Sequence[WaitResult]) -> Response:
            failing = [one for one in backend.expansions() if one.problem and not app and one.reads(source)]
            return _verdict([*verdicts, *_by_readiness([one.as_failure() for one in failing])], goal or WaitCondition())

        try:
            if goal:
                arrival = backend.wait_for(keys, passes, goal, manual=app is not None)
                verdicts = await wait_for(asyncio.wrap_future(arrival), request, stopping, seconds)
                return await reply_from(reports, request, lambda: judged(verdicts))
            await wait_for(asyncio.wrap_future(passes), request, stopping, seconds)
        except TimeoutError:
            what = f"not {_words(goal)}" if goal else "the sync did not finish"
            late = {"reason": Reason.TIMEOUT, "message": f"{what} within {timeout}; the work goes on"}
            if goal and goal.revision:
                late["message"] += "; if no App is at that commit, check that its Source's ref leads to it"
            return await reply_from(reports, request, lambda: json_reply(late | _report(statuses()), 504))
        return await reply_from(reports, request, lambda: judged(_by_readiness(statuses())))

    @router.get("/apps", dependencies=[allowed_to(Verb.GET), takes()], response_model=schemas.Status)
    async def list_apps(request: Request) -> Response:
        """Every App's latest outcome."""

        def reply() -> Response:
            removed = [app.to_json() for app in backend.removed_apps()]
            app_sets = [expansion.to_json() for expansion in backend.expansions()]
            optional = {"appSets": app_sets} if app_sets else {}
            return json_reply(_report(backend.statuses()) | {"removed": removed} | optional)

        return await reply_from(reports, request, reply)

    @router.get(
        "/apps/{namespace}/{name}", dependencies=[allowed_to(Verb.GET), takes()], response_model=schemas.AppReport
    )
    async def get_app(request: Request, namespace: str, name: str) -> Response:
        """One App's latest outcome."""

        def reply() -> Response:
            key = Key(namespace, name)
            statuses = backend.statuses([key])
            if not statuses:
                raise NotFoundError(f"no App named {str(key)!r} is configured")
            return json_reply(statuses[0].to_json())

        return await reply_from(reports, request, reply)

    @router.get("/apps/{namespace}/{name}/plan", dependencies=[takes("revision")], response_model=schemas.Report)
    async def plan(
        request: Request,
        principal: Annotated[Principal, allowed_to(Verb.GET)],
        namespace: str,
        name: str,
        revision: Annotated[str | None, Query(description="A branch, tag or commit; default: the Source's")] = None,
    ) -> Response:
        """What a sync would do. Writes nothing."""
        if revision and revision.startswith("-"):
            raise bad_request("a revision cannot start with '-'")
        key = Key(namespace, name)
        return await reply_from(plans, request, lambda: json_reply(_report([backend.plan(principal, key, revision)])))

    @router.post(
        "/apps/{namespace}/{name}/approve",
        dependencies=[takes("digest")],
        response_model=schemas.Approved,
        responses={409: {"model": schemas.Error, "description": "Other deletions are held by now; none was approved"}},
    )
    async def approve(
        request: Request,
        principal: Annotated[Principal, allowed_to(Verb.APPROVE)],
        namespace: str,
        name: str,
        digest: Annotated[
            str | None, Query(description="From the overview: approve only if exactly those are held")
        ] = None,
    ) -> Response:
        """Approves the deletions that are held right now, and queues a pass."""

        def reply() -> Response:
            ids = backend.approve(principal, Key(namespace, name), digest)
            return json_reply({"approved": [{"kind": i.kind, "namespace": i.namespace, "name": i.name} for i in ids]})

        return await reply_from(actions, request, reply)

    router.include_router(control_routes(backend, stopping, actions))
    router.include_router(view_routes(backend, stopping, reports))
    return router


def _report(statuses: Sequence[AppStatus]) -> Json:
    return {"apps": [status.to_json() for status in statuses]}


def _by_readiness(statuses: Sequence[AppStatus]) -> list[WaitResult]:
    return [WaitResult(status, "" if status.ready else status.reason) for status in statuses]


def _words(goal: WaitCondition) -> str:
    return ("ready and healthy" if goal.healthy else "ready") + (f" at {goal.revision[:12]}" if goal.revision else "")


def _verdict(verdicts: Sequence[WaitResult], goal: WaitCondition) -> Response:
    statuses = [verdict.status for verdict in verdicts]
    unready = [f"{status.app} ({failure_reason})" for status, failure_reason in verdicts if failure_reason]
    if not unready:
        return json_reply(_report(statuses))
    more = f" and {len(unready) - 5} more" if len(unready) > 5 else ""
    problem = {"reason": Reason.NOT_READY, "message": f"not {_words(goal)}: {', '.join(unready[:5])}{more}"}
    return json_reply(problem | _report(statuses), 409)
