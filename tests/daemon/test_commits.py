import pytest

from gitopsd.daemon.controllers import source
from gitopsd.daemon.controllers.app import AppController
from gitopsd.daemon.queue.requests import Cause
from tests.drift.support import value_of
from tests.pruning.support import split
from tests.support.objects import config_map
from tests.support.waiting import eventually


@pytest.fixture
def visits(monkeypatch):
    """The name of each App that comes off the queue for anything but an event of its objects."""
    names, process = [], AppController._process

    def noting(self, key, item):
        if item.causes is not Cause.DRIFT:
            names.append(key.name)
        process(self, key, item)

    monkeypatch.setattr(AppController, "_process", noting)
    return names


def files(*names, value="1"):
    return {f"{name}/all.yaml": config_map(name, {"key": value}) for name in names}


def started(gitops):
    api = gitops.daemon()
    for name in gitops.apps:
        api.ready(name)
    api.sync()
    return api


def test_a_commit_wakes_only_the_apps_whose_files_it_touched(gitops, repo, cluster, namespace, visits):
    split(gitops, "a", "b", "c")
    gitops.source(interval="100ms")
    repo.commit(files("a", "b", "c"))
    api = started(gitops)

    def commit(changes):
        revision = repo.commit(changes)
        for name in "abc":
            api.ready(name, revision)

    commit(files("a", value="2"))  # An App that is still being reconciled hears of any commit.
    visits.clear()
    commit({"README.md": "unrelated"})
    commit({"b/more.yaml": config_map("more")})
    assert value_of(cluster, namespace, "a") == "2" and cluster.get("ConfigMap", "more", namespace)
    assert set(visits) - {"a"} == {"b"}


def test_an_app_follows_past_a_dependency_that_the_commit_left_alone(gitops, repo, cluster, namespace):
    split(gitops, "a")
    gitops.app("b", path="b", dependsOn=[{"name": "a"}])
    gitops.source(interval="100ms")
    repo.commit(files("a", "b"))
    api = started(gitops)
    api.ready("b", repo.commit(files("b", value="2")))
    assert value_of(cluster, namespace, "b") == "2"


def test_a_wait_for_a_commit_ends_though_it_touches_no_app(gitops, repo):
    repo.commit(files("a"))
    api = gitops.daemon()
    api.ready()
    commit = repo.commit({"README.md": "unrelated"})
    status, body = api.request("POST", f"/api/v1/sync?revision={commit}&timeout=1m")
    assert (status, body["apps"][0]["revision"]) == (200, commit)


def test_a_trigger_reaches_every_app_and_the_changed_one_first(gitops, repo, visits, monkeypatch):
    monkeypatch.setattr(source, "_FEW_APPS", 0)
    monkeypatch.setattr(source, "_HEAD_START", 600)
    split(gitops, "a", "b", "c")
    repo.commit(files("a", "b", "c"))
    api = started(gitops)
    api.sync("c")  # By its end, the others have come to rest.
    reconciles = api.metric("gitopsd_reconcile_total", name="a")
    visits.clear()

    commit = repo.commit(files("c", value="2"))
    reports = api.sync()
    assert {name: (report["revision"], *report.actions.values()) for name, report in reports.items()} == {
        "a": (commit, "unchanged"),
        "b": (commit, "unchanged"),
        "c": (commit, "configured"),
    }
    assert api.metric("gitopsd_reconcile_total", name="a") > reconciles
    assert visits[0] == "c"


def test_a_commit_wakes_only_the_apps_whose_chart_it_touched(tools, gitops, repo, cluster, namespace, visits):
    tools.need("helm")
    gitops.remove("web")
    for name in "ab":
        gitops.app(name, sourceRef=None, helm={"chart": {"sourceRef": {"name": "fleet"}, "path": name}})
        repo.commit({f"{name}/Chart.yaml": {"apiVersion": "v2", "name": name, "version": "1.0.0"}})
        repo.commit({f"{name}/templates/all.yaml": config_map(name, {"key": "1"})})
    gitops.source(interval="100ms")
    started(gitops)
    for value in "23":
        visits.clear()
        repo.commit({"a/templates/all.yaml": config_map("a", {"key": value})})
        eventually(lambda value=value: value_of(cluster, namespace, "a") == value)
    assert set(visits) == {"a"}
