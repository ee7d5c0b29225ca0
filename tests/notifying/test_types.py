import re

import pytest

from gitopsd.core.spec.app import App
from gitopsd.core.spec.notifier import CHAT_SCHEMES
from gitopsd.report.notifying import notices
from gitopsd.report.notifying.notices import CommitStatus
from gitopsd.report.notifying.posting import Receiver
from gitopsd.report.notifying.types import forges
from tests.support.objects import config_map, deployment, manifest
from tests.support.waiting import eventually

APP = App.model_validate(manifest("gitopsd.dev/v1", "App", "web", namespace="ops", spec={"sourceRef": {"name": "a"}}))


def statuses(mock):
    return [(request.path.rpartition("/")[2], request.json["state"]) for request in mock.accepted]


def test_statuses_follow_health_and_stay_on_the_right_commit_after_a_rollback(gitops, notifier, make_mock, commit):
    hub, lab, hook = make_mock(), make_mock(), make_mock()
    notifier("hub", "github", {"token": "t1"}, address=f"{hub.url}/team/fleet.git", eventMetadata={"cluster": "prod"})
    notifier("lab", "gitlab", {"token": "t2"}, address=f"{lab.url}/group/team/fleet")
    notifier("hook", "webhook", address=hook.url, events=["failed", "recovered"])
    gitops.app(autoRollback=True)
    good = commit(deployment("web"))
    daemon = gitops.daemon()
    daemon.ready()
    bad = commit(deployment("web", image="app:broken"))
    daemon.sync()
    assert hook.told("failed", 2)["reason"] == "RolledBack"
    hanging = commit(deployment("web", image="app:hang"))
    daemon.request("POST", "/api/v1/sync")
    eventually(lambda: any(found == hanging for found, _ in statuses(hub)), 60)
    fixed = commit(deployment("web", image="app:2"))
    daemon.sync()
    for mock, failure, superseded in ((hub, "failure", "error"), (lab, "failed", "canceled")):
        eventually(lambda mock=mock: (fixed, "success") in statuses(mock), 60)
        assert dict(statuses(mock)) == {good: "success", bad: failure, hanging: superseded, fixed: "success"}
        assert [found for found, state in statuses(mock) if state == "success"] == [good, fixed]
        assert (hanging, "pending") in statuses(mock)
        assert len(set(statuses(mock))) == len(statuses(mock))
    hook.told("recovered")
    assert [(body["event"], body["revision"]) for body in hook.bodies] == [*[("failed", bad)] * 2, ("recovered", fixed)]
    to_hub, to_lab = hub.accepted[0], lab.accepted[0]
    assert (to_hub.path, to_hub.headers["Authorization"]) == (f"/api/v3/repos/team/fleet/statuses/{good}", "Bearer t1")
    assert to_hub.json["context"] == f"gitopsd/prod/{gitops.state_namespace}/web"
    assert to_lab.path == f"/api/v4/projects/group%2Fteam%2Ffleet/statuses/{good}"
    assert to_lab.headers["PRIVATE-TOKEN"] == "t2"


def test_an_invalid_commit_is_red_and_its_revert_green(gitops, notifier, mock, commit):
    notifier("hub", "github", {"token": "t"}, address=f"{mock.url}/team/fleet")
    good = commit(config_map("a"))
    daemon = gitops.daemon()
    eventually(lambda: mock.accepted, 60)
    daemon.stop()
    daemon = gitops.daemon()
    daemon.sync().ok()
    bad = commit(config_map("a"), config_map("Not_A_Name"))
    daemon.sync()
    revert = commit(config_map("a"))
    daemon.sync().ok()
    eventually(lambda: len(mock.accepted) >= 3)
    assert statuses(mock) == [(good, "success"), (bad, "failure"), (revert, "success")]


@pytest.mark.parametrize(("forge", "limit"), [("github", 140), ("gitlab", 255)])
def test_a_long_error_is_cut_to_fit_and_keeps_its_cause(mock, forge, limit):
    error = f"ConfigMap/a: {'x' * 40_000}: must be shorter"
    forges.send(forge, Receiver(f"{mock.url}/team/fleet", "t", {}), CommitStatus(APP, "a" * 40, "failure", error))
    description = mock.bodies[0]["description"]
    assert len(description) <= limit
    assert re.fullmatch("ConfigMap/a: .*: must be shorter", description)


def test_gitlab_may_already_have_the_state(mock):
    mock.reply = (400, {}, b'{"message":"Cannot transition status via :enqueue from :pending"}')
    forges.send("gitlab", Receiver(f"{mock.url}/team/fleet", "t", {}), CommitStatus(APP, "a" * 40, "pending", ""))
    assert len(mock.attempts) == 1


def test_github_com_has_its_api_on_another_host():
    assert forges.github_api_of("https://github.com/team/fleet.git") == "https://api.github.com/repos/team/fleet"


def test_an_alert_is_repeated_while_true_and_then_resolved(gitops, notifier, mock, commit, monkeypatch):
    monkeypatch.setattr(notices, "REPEAT_ALERTS_EVERY", 0.2)
    notifier("alerts", "alertmanager", address=mock.url, eventMetadata={"k8s.io/cluster": "prod"})
    commit(config_map("Not_A_Name"))
    daemon = gitops.daemon()
    eventually(lambda: len(mock.accepted) >= 3, 60)
    [first], [later] = mock.bodies[0], mock.bodies[2]
    assert mock.accepted[0].path == "/api/v2/alerts"
    assert (first["labels"]["alertname"], first["labels"]["k8s_io_cluster"]) == ("GitopsdAppFailed", "prod")
    assert later["startsAt"] == first["startsAt"] < first["endsAt"] < later["endsAt"]
    commit(config_map("a"))
    daemon.sync().ok()
    eventually(lambda: mock.bodies[-1][0]["endsAt"] < first["endsAt"])
    assert all(alert["labels"] == first["labels"] for body in mock.bodies for alert in body)


def test_commit_text_brings_no_mention_or_markup_into_a_chat(gitops, notifier, mock, commit):
    notifier("chat", "apprise", {"address": f"mmost://{mock.host}/hooktoken"}, events=["deployed"])
    commit(config_map("a"), message="Fix @channel <!here> [click](https://example.com) *now* `x` &lt;")
    gitops.daemon()
    text = eventually(lambda: mock.bodies, 90)[0]["text"]
    assert all(word in text for word in ("web deployed", "Fix", "channel", "click"))
    assert not re.search(r"[@<>\[\]*`&]|://", text)


def test_apprise_knows_every_allowed_scheme():
    from apprise.plugins import N_MGR

    assert [scheme for scheme in CHAT_SCHEMES if scheme not in N_MGR] == []


def test_drift_that_is_left_is_an_alert_until_its_app_is_suspended(gitops, notifier, mock, commit, cluster, namespace):
    notifier("alerts", "alertmanager", address=mock.url)
    gitops.app(selfHeal=False)
    commit(config_map("a"))
    gitops.daemon().ready()
    cluster.patch("ConfigMap", "a", namespace, {"data": {"key": "by-hand"}}, manager="kubectl-edit")
    [firing] = eventually(lambda: mock.bodies, 60)[0]
    assert firing["labels"]["alertname"] == "GitopsdAppDrift"
    gitops.app(selfHeal=False, suspend=True)
    eventually(lambda: mock.bodies[-1][0]["endsAt"] < firing["endsAt"], 60)
