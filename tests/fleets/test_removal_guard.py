"""Removing many Apps is held on every shard, and a held removal can be planned, approved or declined."""

import subprocess

import pytest

from gitopsd.daemon.config import files
from gitopsd.oneshot import commands
from gitopsd.web.models import app_report
from tests.fleets.test_app_sets import configure, directories
from tests.support.installation import Report
from tests.support.objects import config_map, manifest, persistent_volume_claim
from tests.support.repo import write_files
from tests.support.waiting import eventually

SHARDS = {"red": "abcde", "blue": "fghij"}


def held(api):
    return {name for name, app in api.removed().items() if "gitopsd approve" in app["message"]}


def planned(gitops, *wanted, **options):
    """Unlike `gitops.plan`, this is about all Apps if none is named."""
    statuses = commands.plan(gitops.settings(), gitops.loader().load(), wanted, **options)
    return [Report(app_report(status)) for status in statuses]


@pytest.fixture
def sharded(gitops):
    """Ten Apps of one AppSet, five on each of two shards. Calling it starts a shard."""
    git = {"sourceRef": {"name": "fleet"}, "directories": [{"path": "apps/*/*"}]}
    spec = {"sourceRef": {"name": "fleet"}, "path": "{{.path.path}}", "defaultNamespace": gitops.namespace}
    metadata = {"name": "{{.path.basename}}", "labels": {"gitopsd.dev/shard": "{{index .path.segments 1}}"}}
    template = {"metadata": metadata, "spec": spec | {"deletionPolicy": "Delete"}}
    documents = [
        manifest("gitopsd.dev/v1", "Source", "fleet", spec=gitops.sources["fleet"]),
        manifest("gitopsd.dev/v1", "AppSet", "all", spec={"generators": [{"git": git}], "template": template}),
    ]
    write_files(gitops.directory, {gitops.config.name: documents})
    places = {f"apps/{shard}/{name}/map.yaml": config_map(name) for shard in SHARDS for name in SHARDS[shard]}
    gitops.repo.commit(places | {"README": "The fleet.\n"})

    def start(shard):
        api = gitops.daemon(shard=shard, removal_grace=0.1)
        assert all(report.ok() for report in api.sync().values())
        return api

    return start


def test_emptying_an_app_set_is_held_on_every_shard(gitops, sharded, uids):
    daemons = {shard: sharded(shard) for shard in SHARDS}
    gitops.repo.commit({"apps": None})
    for shard, api in daemons.items():
        api.sync()
        eventually(lambda api=api, shard=shard: held(api) == set(SHARDS[shard]), 60)
    assert len(uids()) == 10


def test_a_shard_that_restarts_still_counts_what_another_has_just_removed(gitops, sharded, uids):
    red = sharded("red")
    gitops.repo.commit({"apps/red": None})
    red.sync()
    eventually(lambda: not uids(), 60)
    blue = sharded("blue")
    gitops.repo.commit({"apps/blue": None})
    blue.sync()
    eventually(lambda: held(blue) == set(SHARDS["blue"]), 60)
    assert uids().keys() == set(SHARDS["blue"])


def test_a_held_removal_is_planned_and_then_approved_or_declined(gitops, uids, cluster, monkeypatch):
    monkeypatch.setattr(files, "_POLL", 3600)
    gitops.remove("web")
    configure(gitops, deletionPolicy="Delete")
    more = {"apps/a/more.yaml": [config_map("a2"), config_map("a3"), persistent_volume_claim("data")]}
    gitops.repo.commit(directories(*"abcdefg") | more)
    api = gitops.daemon(removal_grace=0.1)
    api.sync()

    def act(action, app):
        return api.request("POST", f"{api.path_of(app)}/{action}")

    def plan():
        status, body = api.request("GET", f"{api.path_of('a')}/plan")
        assert status == 200, body
        return Report(body["apps"][0])

    gitops.repo.commit({f"apps/{name}": None for name in "abcdef"})
    foreseen = {report["name"]: report for report in planned(gitops)}
    assert foreseen["b"]["reason"] == "PruneHeld"
    assert planned(gitops, "b") == [foreseen["b"]]
    api.sync()
    eventually(lambda: held(api) == set("abcdef"), 60)
    shown = plan()
    assert shown.actions == foreseen["a"].actions
    assert shown.actions == {f"ConfigMap/{name}": "held" for name in ("a", "a2", "a3")} | {
        "PersistentVolumeClaim/data": "skipped"
    }

    diff = subprocess.run([*gitops.program, "diff", "a", "--server", api.url], capture_output=True, text=True)
    assert f"gitopsd approve {gitops.state_namespace}/a --plan {shown['planId']}" in diff.stdout, diff.stderr

    assert act("decline?object=ConfigMap/a2", "a")[0] == 200
    status, body = act(f"approve?plan={shown['planId']}", "a")
    assert (status, body["reason"]) == (409, "PlanChanged")
    status, body = act(f"approve?plan={plan()['planId']}", "a")
    assert [found["name"] for found in body["approved"]] == ["a", "a3"]
    eventually(lambda: not uids().keys() & {"a", "a2", "a3"}, 60)

    assert act("decline", "b")[0] == 200
    eventually(lambda: api.request("GET", f"{api.path_of('b')}/plan")[0] == 404, 60)
    assert "b" not in api.removed()

    # Neither the commit nor the file has been noticed when the approval comes.
    before = uids()
    gitops.repo.commit(directories("c"))
    assert act("approve", "c")[1]["approved"] == []
    gitops.app("d", path="elsewhere", suspend=True)
    configure(gitops, deletionPolicy="Delete")
    assert act("approve", "d")[1]["approved"] == []

    valid = gitops.config.read_text()
    gitops.config.write_text("kind: [\n")
    assert "invalid" in act("approve", "e")[1]["message"]
    gitops.config.write_text(valid)
    gitops.repo.path.rename(gitops.repo.path.with_name("away"))
    assert "cannot be fetched" in act("approve", "e")[1]["message"]
    assert held(api) == set("ef")
    assert uids() == before
    assert before.keys() == set("cdefg")
    assert all(cluster.get("ConfigMap", name, gitops.namespace) for name in ("a2", "b")), "declined, and unmanaged"


def test_renaming_every_app_leaves_nothing_to_approve(gitops, uids, cluster):
    gitops.remove("web")
    configure(gitops, deletionPolicy="Delete")
    gitops.repo.commit(directories(*"abcdef"))
    api = gitops.daemon(removal_grace=0.1)
    api.sync()
    before = uids()
    configure(gitops, name="new-{{.path.basename}}", deletionPolicy="Delete")

    def inventories():
        found = cluster.list("ConfigMap", gitops.state_namespace, "gitopsd.dev/state=inventory")
        return {one["data"]["app"].partition("/")[2] for one in found}

    eventually(lambda: inventories() == {f"new-{name}" for name in "abcdef"}, 60)
    assert (uids(), api.removed()) == (before, {})


def test_a_few_apps_are_held_if_they_have_most_of_their_app_sets_objects(gitops, sharded, uids):
    def many(app):
        return {f"apps/red/{app}/more.yaml": [config_map(f"{app}-{number}") for number in range(7)]}

    gitops.repo.commit({"apps/blue": None} | many("a") | many("b"))
    red = sharded("red")
    gitops.repo.commit({"apps/red/a": None, "apps/red/b": None})
    assert {plan["name"] for plan in planned(gitops) if plan["reason"] == "PruneHeld"} == {"a", "b"}
    red.sync()
    eventually(lambda: held(red) == {"a", "b"}, 60)
    assert len(uids()) == 19
