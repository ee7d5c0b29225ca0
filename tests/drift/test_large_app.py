import pytest

from gitopsd.reconcile import spot_repair, triage
from tests.support import objects
from tests.support.waiting import eventually


@pytest.fixture
def whole_passes(monkeypatch):
    """Counts them, and makes every App a large one."""
    monkeypatch.setattr(spot_repair, "FEWEST_OBJECTS", 0)
    calls, prove_all = [], triage.Triage.prove_all
    monkeypatch.setattr(triage.Triage, "prove_all", lambda self: calls.append(1) or prove_all(self))
    return calls


def data_of(cluster, namespace, name):
    return cluster.get("ConfigMap", name, namespace)["data"]


def test_an_edit_is_repaired_and_reported_without_a_whole_pass(whole_passes, gitops, repo, cluster, namespace):
    repo.commit({"all.yaml": [objects.config_map(name, {"level": "info"}) for name in "abc"]})
    api = gitops.daemon()
    api.sync().ok()
    whole_passes.clear()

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
    assert not whole_passes


def test_a_deletion_takes_a_whole_pass(whole_passes, gitops, repo, cluster, namespace):
    repo.commit({"all.yaml": [objects.config_map("a", {"level": "info"})]})
    gitops.daemon().sync().ok()
    whole_passes.clear()
    cluster.delete("ConfigMap", "a", namespace)
    eventually(lambda: data_of(cluster, namespace, "a") == {"level": "info"})
    assert whole_passes


@pytest.mark.usefixtures("whole_passes")
def test_the_apps_health_follows_an_edit_that_is_left_in_place(gitops, repo, cluster, namespace):
    repo.commit({"all.yaml": [objects.deployment("web")]})
    gitops.app(ignore=[{"target": {"kind": "Deployment"}, "paths": ["/spec/template/spec/containers/0/image"]}])
    api = gitops.daemon()
    eventually(lambda: api.app().ok()["health"] == "Current")
    cluster.kubectl("set", "image", "deployment/web", "*=app:broken", "-n", namespace)
    eventually(lambda: api.app()["health"] != "Current")
