"""The route that triggers a fetch and a reconcile, and can wait for the result."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from gitopsd.core.reason import Reason
from gitopsd.core.release.wait_condition import WaitCondition, WaitResult
from gitopsd.core.status import AppStatus
from gitopsd.core.syntax.git_url import is_hash
from gitopsd.core.text import listed
from gitopsd.web import models
from gitopsd.web.auth.authorization import Verb, allowed_to
from gitopsd.web.backend import Backend
from gitopsd.web.replies import bad_request, json_reply
from gitopsd.web.routes.parameters import PlanId, seconds_of, takes
from gitopsd.web.waiting import Lane, wait_for

_DEFAULT_TIMEOUT = "5m"


def sync_routes(backend: Backend, stopping: asyncio.Event, reports: Lane) -> APIRouter:
    router, plans = APIRouter(), Lane("sync", 4, stopping)

    @router.post(
        "/sync",
        dependencies=[allowed_to(Verb.SYNC), takes("app", "source", "wait", "timeout", "revision", "healthy", "plan")],
        responses={
            200: {"model": models.Report, "description": "Every App is ready"},
            202: {"model": models.Queued, "description": "Queued, without `wait`"},
            409: {
                "model": models.UnfinishedSync,
                "description": "An App is not ready, or `plan` has changed and nothing was done",
            },
            504: {"model": models.UnfinishedSync, "description": "The timeout passed; the work goes on"},
        },
    )
    async def sync(
        request: Request,
        app: Annotated[str | None, Query(description="Only this App: NAME or NAMESPACE/NAME")] = None,
        source: Annotated[str | None, Query(description="Only this Source's Apps")] = None,
        wait: Annotated[bool | None, Query(description="Reply once each App has had its pass")] = None,
        revision: Annotated[str, Query(description="Wait for this commit or a descendant; may be abbreviated")] = "",
        healthy: Annotated[bool, Query(description="Wait for health too")] = False,
        timeout: Annotated[str | None, Query(description=f"How long to wait; default {_DEFAULT_TIMEOUT}")] = None,
        plan: PlanId = None,
    ) -> Response:
        """Fetches, then reconciles."""
        if app and source:
            raise bad_request("give 'app' or 'source', not both")
        if plan and not app:
            raise bad_request("'plan' needs 'app'")
        digits = revision.rpartition("sha256:")[2]  # An artifact's digest may follow its tag or its URL.
        if revision and not is_hash(digits):
            raise bad_request("'revision' must be a commit's hash, of at least 4 digits, or an artifact's digest")
        condition = WaitCondition(digits.lower(), healthy) if revision or healthy else None
        if condition and wait is False:
            raise bad_request("'revision' and 'healthy' cannot go with wait=false")
        wait = wait or condition is not None
        if timeout and not wait:
            raise bad_request("'timeout' needs wait=true")
        timeout = timeout or _DEFAULT_TIMEOUT
        is_bare_number = set(timeout) <= set("0123456789.")
        seconds = seconds_of("timeout", f"{timeout}s" if is_bare_number else timeout)
        if plan and app:
            checked = plans.run(partial(backend.sync_plan, request.user, app, plan))
            keys, reconciled = await wait_for(checked, request, stopping)
        else:
            keys, reconciled = backend.trigger(request.user, app, source)
        if not wait:
            reconciled.cancel()
            return json_reply(models.Queued(queued=[models.app_name(key) for key in keys]), 202)

        def statuses(*, show_waits: bool = True) -> list[AppStatus]:
            covered = backend.apps_of_trigger(app, source) if app is None else keys
            return backend.statuses(covered, show_waits=show_waits)

        def verdict(results: Sequence[WaitResult]) -> Response:
            app_sets = [one for one in backend.expansions() if one.problem and not app and one.reads(source)]
            failures = _by_readiness([one.as_failure() for one in app_sets])
            return _verdict([*results, *failures], condition or WaitCondition())

        try:
            if condition:
                met = backend.wait_for(keys, reconciled, condition, manual=app is not None)
                results = await wait_for(asyncio.wrap_future(met), request, stopping, seconds)
                return await reports.answer(request, lambda: verdict(results))
            await wait_for(asyncio.wrap_future(reconciled), request, stopping, seconds)
        except TimeoutError:
            what = f"not {_in_words(condition)}" if condition else "the sync did not finish"
            message = f"{what} within {timeout}; the work goes on"
            if revision:
                message += "; if no App is at that commit, check that its Source's ref leads to it"
            return await reports.answer(request, lambda: _unfinished(504, Reason.TIMEOUT, message, statuses()))
        # If an App waits for a remote by now, that is for a later caller.
        return await reports.answer(request, lambda: verdict(_by_readiness(statuses(show_waits=False))))

    return router


def _by_readiness(statuses: Sequence[AppStatus]) -> list[WaitResult]:
    return [WaitResult(status, "" if status.ready else status.reason) for status in statuses]


def _in_words(condition: WaitCondition) -> str:
    state = "ready and healthy" if condition.healthy else "ready"
    return f"{state} at {condition.revision[:12]}" if condition.revision else state


def _verdict(results: Sequence[WaitResult], condition: WaitCondition) -> Response:
    statuses = [result.status for result in results]
    if unready := [f"{status.app} ({failure_reason})" for status, failure_reason in results if failure_reason]:
        return _unfinished(409, Reason.NOT_READY, f"not {_in_words(condition)}: {listed(unready)}", statuses)
    return json_reply(models.report(statuses))


def _unfinished(code: int, reason: Reason, message: str, statuses: Sequence[AppStatus]) -> Response:
    return json_reply(models.UnfinishedSync(reason=reason, message=message, **models.report(statuses)), code)
