"""Apps whose resources another App deploys from the same repository."""

import pytest

from tests.fleets import test_resources
from tests.support.objects import config_map
from tests.support.waiting import eventually

cluster, fleet = test_resources.cluster, test_resources.fleet


@pytest.fixture
def family(fleet, repo):
    """The App `root` deploys the App `a`."""
    files = {"a/kept.yaml": config_map("kept"), "a/moved.yaml": config_map("moved"), "root/own.yaml": config_map("own")}
    repo.commit({"root/a.yaml": fleet.app_document("a"), **files})
    fleet.source()
    fleet.app("root")
    api = fleet.start()
    fleet.reaches("Synced", "root")
    fleet.reaches("Synced", "a")
    return api


def uid_of(fleet, name):
    return fleet.cluster.get("ConfigMap", name, fleet.namespace)["metadata"]["uid"]


def owner_of(fleet, name):
    live = fleet.cluster.get("ConfigMap", name, fleet.namespace)
    return live and live["metadata"]["labels"]["gitopsd.dev/app"]


def test_an_object_keeps_its_uid_when_it_moves_to_a_child_that_the_commit_adds_or_changes(fleet, family, repo):
    def move(name, old, new, child):
        before = uid_of(fleet, name)
        document = fleet.app_document(child, path=new)
        repo.commit({old: None, f"{new}/{name}.yaml": config_map(name), f"root/{child}.yaml": document})
        family.sync()
        eventually(lambda: owner_of(fleet, name) == child)
        assert uid_of(fleet, name) == before

    move("moved", "a/moved.yaml", "b", "b")
    repo.commit({"a/more.yaml": config_map("more")})
    family.sync()
    move("more", "a/more.yaml", "elsewhere", "b")
    move("own", "root/own.yaml", "c", "c")


def test_an_object_keeps_its_uid_when_it_moves_to_the_first_child_of_an_app(fleet, family, repo):
    before = uid_of(fleet, "own")
    repo.commit({"root/own.yaml": None, "b/own.yaml": config_map("own"), "a/b.yaml": fleet.app_document("b")})
    family.sync()
    eventually(lambda: owner_of(fleet, "own") == "b")
    assert uid_of(fleet, "own") == before


@pytest.mark.parametrize(
    "spec", [{"suspend": True}, {"mode": "manual"}, {"timeout": "3s", "dependsOn": [{"name": "x"}]}]
)
def test_a_deletion_does_not_wait_for_a_parent_that_will_not_apply(fleet, family, repo, spec):
    fleet.app("x", suspend=True, path="a", mode="observe")
    fleet.app("root", **spec)
    eventually(
        lambda: (
            (live := fleet.cluster.get("App", "root", fleet.namespace))["status"]["observedGeneration"]
            == live["metadata"]["generation"]
        )
    )
    repo.commit({"a/moved.yaml": None, "b/new.yaml": config_map("new"), "root/b.yaml": fleet.app_document("b")})
    family.request("POST", "/api/v1/sync")
    eventually(lambda: not fleet.has("moved"))
    assert not fleet.has("new")


def test_a_wait_for_a_commit_judges_the_children_that_it_adds_changes_and_removes(fleet, family, repo):
    def answer(files):
        status, body = family.request("POST", f"/api/v1/sync?revision={repo.commit(files)}&timeout=60s")
        return status, {app["name"]: app["reason"] for app in body["apps"]}

    fine = {"root": "Synced", "a": "Synced"}
    added = {"root/b.yaml": fleet.app_document("b"), "b/all.yaml": "a: [:"}
    assert answer(added) == (409, {**fine, "b": "BuildFailed"})
    assert answer({"root/b.yaml": None, "b/all.yaml": None}) == (200, fine)
    changed = {"root/a.yaml": fleet.app_document("a", path="broken"), "broken/all.yaml": "a: [:"}
    assert answer(changed) == (409, {**fine, "a": "BuildFailed"})
