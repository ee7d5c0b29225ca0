import pytest

from gitopsd.reconcile import drift, reconciler
from tests.support import objects
from tests.support.waiting import eventually


@pytest.fixture
def whole_reconciles(monkeypatch):
    """Counts them, and makes every App a large one."""
    monkeypatch.setattr(drift, "FEWEST_OBJECTS", 0)
    calls, render = [], reconciler.render
    monkeypatch.setattr(reconciler, "render", lambda *arguments: calls.append(1) or render(*arguments))
    return calls


def data_of(cluster, namespace, name):
    return cluster.get("ConfigMap", name, namespace)["data"]


def test_an_edit_is_repaired_and_reported_without_a_whole_reconcile(whole_reconciles, gitops, repo, cluster, namespace):
    repo.commit({"all.yaml": [objects.config_map(name, {"level": "info"}) for name in "abc"]})
    api = gitops.daemon()
    api.sync().ok()
    whole_reconciles.clear()

    for name in "ab":
        cluster.patch("ConfigMap", name, namespace, {"data": {"level": "debug", "extra": "x"}}, manager="kubectl-edit")
        eventually(lambda name=name: api.app().row(name)["stripped"])
        assert data_of(cluster, namespace, name) == {"level": "info"}

    assert api.app().ok().actions == {
        "ConfigMap/a": "unchanged",
        "ConfigMap/b": "configured",
        "ConfigMap/c": "unchanged",
    }
    eventually(lambda: api.metric("gitopsd_fields_stripped_total") == 2)
    assert api.metric("gitopsd_objects_total", action="created") == 3
    assert not whole_reconciles


def test_a_deleted_object_is_restored_alone_and_can_still_be_pruned(whole_reconciles, gitops, repo, cluster, namespace):
    repo.commit({f"{name}.yaml": [objects.config_map(name, {"level": "info"})] for name in "abc"})
    api = gitops.daemon()
    api.sync().ok()
    whole_reconciles.clear()

    cluster.delete("ConfigMap", "a", namespace)
    eventually(lambda: api.app().row("a")["message"] == "it was deleted outside Git")
    assert data_of(cluster, namespace, "a") == {"level": "info"}
    assert api.app().ok().actions == {"ConfigMap/a": "created", "ConfigMap/b": "unchanged", "ConfigMap/c": "unchanged"}
    assert not whole_reconciles

    repo.commit({"a.yaml": None})
    assert api.sync().ok().row("a")["action"] == "pruned"


@pytest.mark.usefixtures("whole_reconciles")
def test_the_apps_health_follows_a_workload_that_is_restored(gitops, repo, cluster, namespace):
    repo.commit({"all.yaml": [objects.deployment("web")]})
    api = gitops.daemon()
    eventually(lambda: api.app().ok()["health"] == "Current")
    uid = cluster.get("Deployment", "web", namespace)["metadata"]["uid"]
    cluster.delete("Deployment", "web", namespace)
    eventually(lambda: cluster.get("Deployment", "web", namespace)["metadata"]["uid"] != uid)
    eventually(lambda: api.app().ok()["health"] == "Current")


def test_a_deleted_job_takes_a_whole_reconcile(whole_reconciles, gitops, repo, cluster, namespace):
    repo.commit({"all.yaml": [objects.job("once")]})
    api = gitops.daemon()
    eventually(lambda: api.app().ok()["health"] == "Current")
    whole_reconciles.clear()
    cluster.delete("Job", "once", namespace)
    eventually(lambda: whole_reconciles)


@pytest.mark.usefixtures("whole_reconciles")
def test_the_apps_health_follows_an_edit_that_is_left_in_place(gitops, repo, cluster, namespace):
    repo.commit({"all.yaml": [objects.deployment("web")]})
    gitops.app(ignore=[{"target": {"kind": "Deployment"}, "paths": ["/spec/template/spec/containers/0/image"]}])
    api = gitops.daemon()
    eventually(lambda: api.app().ok()["health"] == "Current")
    cluster.kubectl("set", "image", "deployment/web", "*=app:broken", "-n", namespace)
    eventually(lambda: api.app()["health"] != "Current")
