"""An action that names a plan does that, or nothing."""

import threading

from tests.rollouts.operating import act, commit, live_version, reaches, release
from tests.support import objects


def plan_id(api, query=""):
    status, body = api.request("GET", f"{api.path_of()}/plan{query}")
    assert status == 200, body
    return body["apps"][0]["planId"]


def sync(api, plan):
    return api.request("POST", f"/api/v1/sync?app=web&wait=true&plan={plan}")


def edit(cluster, gitops, kind, name, data):
    cluster.patch(kind, name, gitops.namespace, data, manager="kubectl-edit")


def test_sync_applies_the_plan_that_was_shown_or_nothing(gitops, cluster):
    gitops.app(mode="manual")
    commit(gitops, "a", objects.config_map("other"), objects.secret("login", {"password": "first"}))
    api = gitops.daemon()
    api.sync("web").ok()
    commit(gitops, "b", objects.config_map("other"), objects.secret("login", {"password": "second"}))
    shown = plan_id(api)
    assert gitops.plan("web")["planId"] == shown

    # Neither a deletion nor a masked value gets through under the old id.
    for others in (
        [objects.secret("login", {"password": "second"})],
        [objects.config_map("other"), objects.secret("login", {"password": "third"})],
    ):
        commit(gitops, "b", *others)
        status, body = sync(api, shown)
        assert (status, body["reason"], body["apps"][0]["planId"]) == (409, "PlanChanged", plan_id(api))
    assert live_version(cluster, gitops) == "a"

    shown = plan_id(api)
    gitops.repo.commit({"README.md": "Nothing that is deployed"})
    assert sync(api, shown)[0] == 200
    assert live_version(cluster, gitops) == "b"


def test_a_commit_that_lands_while_a_sync_is_queued_is_not_applied(proxied, proxy, cluster):
    proxied.app(mode="manual")
    commit(proxied, "a")
    api = proxied.daemon()
    api.sync("web").ok()
    commit(proxied, "b")
    shown, once = plan_id(api), threading.Lock()

    def land_during_the_first_check(request):
        if "dryRun" in request.query and once.acquire(blocking=False):
            commit(proxied, "c")

    proxy.before = land_during_the_first_check
    status, body = sync(api, shown)
    assert (status, body["reason"], once.locked()) == (409, "PlanChanged", True)
    assert api.sync()["reason"] == "OutOfSync"
    assert live_version(cluster, proxied) == "a"


def test_resume_rollback_and_approve_are_bound_to_what_they_would_do(gitops, cluster):
    claim = objects.persistent_volume_claim("data")
    commit(gitops, "a")
    api = gitops.daemon()
    api.sync().ok()
    release(gitops, api, "b", claim)

    back = plan_id(api, "?rollback=1")
    assert live_version(cluster, gitops) == "b"
    assert act(api, f"rollback?to=1&plan={plan_id(api)}", 409)["reason"] == "PlanChanged"
    act(api, f"rollback?plan={back}")
    reaches(api, "PruneHeld")
    assert act(api, f"approve?plan={back}", 409)["reason"] == "PlanChanged"
    assert len(act(api, f"approve?plan={plan_id(api)}")["approved"]) == 1
    reaches(api, "Pinned")

    act(api, "suspend")
    commit(gitops, "c")
    edit(cluster, gitops, "ConfigMap", "settings", {"data": {"version": "hotfix"}})
    shown = plan_id(api, "?resume=true")
    edit(cluster, gitops, "ConfigMap", "settings", {"data": {"version": "another hotfix"}})
    assert act(api, f"resume?plan={shown}", 409)["reason"] == "PlanChanged"
    assert api.app()["suspended"]
    act(api, f"resume?plan={plan_id(api, '?resume=true')}")
    reaches(api, "Synced")
    assert live_version(cluster, gitops) == "c"


def test_a_hold_that_is_only_foreseen_cannot_be_approved_ahead(gitops, cluster):
    commit(gitops, "a", objects.persistent_volume_claim("data"))
    api = gitops.daemon()
    api.sync().ok()
    commit(gitops, "b")
    assert "gitopsd trigger" in act(api, f"approve?plan={plan_id(api)}", 409)["message"]
    assert live_version(cluster, gitops) == "a"
