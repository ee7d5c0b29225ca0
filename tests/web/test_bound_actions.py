from concurrent.futures import Future
from dataclasses import replace

import pytest

from gitopsd.core.release.request import PlanSubject
from gitopsd.core.status import PlanChangedError
from gitopsd.web.models import app_report
from gitopsd.web.server import WebServer
from tests.web.conftest import Client, SmallBackend

WEB = "/api/v1/apps/ops/web"
ACTIONS = ["/api/v1/sync?app=web&", *(f"{WEB}/{action}?" for action in ("resume", "rollback", "approve", "decline"))]


@pytest.fixture
def standby(call):
    standing_by = SmallBackend()
    standing_by.leader_address = lambda: call.server.address
    client = Client(WebServer(standing_by, "127.0.0.1:0", None))
    client.server.start()
    yield client
    client.server.stop()


def test_through_a_standby_each_action_does_its_plan_or_answers_with_the_new_one(standby, backend):
    backend.web = replace(backend.web, plan_id="new")
    assert standby("GET", f"{WEB}/plan").json["apps"][0]["planId"] == "new"
    for action in ACTIONS:
        reply = standby("POST", f"{action}plan=old")
        assert (reply.status, reply.json["reason"]) == (409, "PlanChanged")
        assert reply.json["apps"] == [app_report(backend.web)]
        assert standby("POST", f"{action}plan=").status == 400
    assert standby("POST", "/api/v1/sync?plan=new").status == 400
    assert backend.done == [] and backend.triggers.empty()
    assert [standby("POST", f"{action}plan=new").status for action in ACTIONS] == [202, 200, 200, 200, 200]
    assert backend.done == [(action, "new") for action in ("sync", "resume", "rollback", "approve", "decline")]


def test_a_sync_that_is_refused_after_it_was_queued_answers_with_the_new_plan(call, backend):
    refused = Future()
    refused.set_exception(PlanChangedError(replace(backend.web, plan_id="later")))
    backend.sync_plan = lambda *_: ([backend.web.app], refused)
    reply = call("POST", "/api/v1/sync?app=web&plan=first&wait=true")
    assert (reply.status, reply.json["reason"], reply.json["apps"][0]["planId"]) == (409, "PlanChanged", "later")


def test_a_plan_has_one_subject(call, backend):
    for query in ("rollback=0", "rollback=last", "rollback=1&resume=true", "revision=main&resume=true", "resume=maybe"):
        assert call("GET", f"{WEB}/plan?{query}").status == 400, query
    for query, subject in {
        "rollback=12": PlanSubject(rollback=12),
        "rollback=previous": PlanSubject(rollback="previous"),
        "resume=true": PlanSubject(resume=True),
    }.items():
        assert (call("GET", f"{WEB}/plan?{query}").status, backend.plans.get_nowait()) == (200, subject)


def test_an_object_that_is_left_empty_never_stands_for_all(call, backend):
    for query in ("decline?object=", "decline?object=Secret/a&object=", "rotate", "rotate?object=A/a&object=A/b"):
        assert call("POST", f"{WEB}/{query}").status == 400, query
    long = f"Widget.example.com/web/{'n' * 253}"
    assert call("POST", f"{WEB}/decline?object=Secret/a&object={long}").status == 200
    assert backend.done == [("decline", "Secret/a", long, None)]
