import threading
from functools import partial

import pytest

from gitopsd.runtime.fetches import Fetches
from tests.pruning.support import app_of, having, maps, split, uids
from tests.support.git_server import GitServer
from tests.support.objects import config_map, manifest
from tests.support.waiting import eventually

VARIABLES = {"substituteFrom": [{"kind": "ConfigMap", "name": "variables"}]}


def variables(gitops, cluster, **data):
    cluster.apply(manifest("v1", "Namespace", gitops.state_namespace))
    cluster.apply(config_map("variables", data, namespace=gitops.state_namespace))


@pytest.mark.parametrize("in_a_daemon", [True, False], ids=["daemon", "command"])
def test_an_object_that_leaves_shared_files_costs_each_app_a_few_requests(
    proxied, proxy, cluster, monkeypatch, in_a_daemon
):
    names = [f"app{number}" for number in range(16)]
    variables(proxied, cluster, value="1")
    proxied.remove("web")
    for name in names:
        proxied.app(name, postBuild={**VARIABLES, "substitute": {"app": name}})
    proxied.repo.commit({f"{file}.yaml": config_map(f"${{app}}-{file}", {"key": "v${value}"}) for file in "abc"})
    monkeypatch.setattr(proxied, "settings", partial(proxied.settings, concurrency=4))
    sync = proxied.daemon().sync if in_a_daemon else proxied.sync
    assert all(report["ready"] for report in sync().values())

    proxied.repo.commit({"c.yaml": None})
    proxy.clear()
    assert {name for report in sync().values() for name in having(report, "pruned")} == {f"{name}-c" for name in names}
    assert len(proxy.requests) <= 12 * len(names)


def test_a_move_by_a_variable_keeps_the_object(gitops, cluster, namespace):
    split(gitops, "a", "b", postBuild=VARIABLES)
    variables(gitops, cluster, a="moved", b="other")
    files = {f"{name}/all.yaml": maps(name, f"{name}2", f"${{{name}}}") for name in "ab"}
    gitops.repo.commit(files | {"a/first.yaml": maps("first")})
    api = gitops.daemon()
    api.sync()
    gitops.repo.commit({"a/first.yaml": None})
    assert having(api.sync("a").ok(), "pruned") == {"first"}  # From here on, the claim of b is remembered.
    before = uids(cluster, namespace)

    variables(gitops, cluster, a="new", b="moved")
    api.sync("a")
    eventually(lambda: app_of(cluster, namespace, "moved") == "b", 60)
    assert uids(cluster, namespace)["moved"] == before["moved"]


def test_a_remembered_claim_does_not_outlast_a_commit(gitops, cluster, namespace):
    split(gitops, "a")
    gitops.app("b", path="b", suspend=True)
    gitops.repo.commit(
        {f"a/{name}.yaml": maps(name) for name in ("a", "a2", "first", "moved")} | {"b/b.yaml": maps("b")}
    )
    api = gitops.daemon()
    api.sync()
    gitops.repo.commit({"a/first.yaml": None})
    assert having(api.sync("a").ok(), "pruned") == {"first"}

    gitops.repo.commit({"a/moved.yaml": None, "b/moved.yaml": maps("moved")})
    assert "moving to" in api.sync("a").row("moved")["message"]
    gitops.repo.commit({"b/moved.yaml": None})
    api.sync("a")
    eventually(lambda: "moved" not in uids(cluster, namespace))


@pytest.fixture
def elsewhere(gitops, cluster, make_repo):
    """The App `far` has a repository and a namespace of its own."""
    other = make_repo()
    other.commit({"far.yaml": maps("far")})
    with GitServer(other.path) as server:
        server.repo = other
        gitops.source("other", url=server.url)
        gitops.app("far", sourceRef={"name": "other"}, defaultNamespace=cluster.new_namespace())
        yield server


def test_a_routine_deletion_fetches_no_source_of_another_namespace(gitops, elsewhere):
    gitops.repo.commit({f"{name}.yaml": maps(name) for name in "abc"})
    api = gitops.daemon()
    api.sync()
    elsewhere.requests.clear()
    gitops.repo.commit({"c.yaml": None})
    assert having(api.sync("web").ok(), "pruned") == {"c"}
    assert not elsewhere.requests


@pytest.mark.parametrize("kind", ["a Secret", "the last of a namespace"])
def test_a_deletion_that_could_lose_more_asks_every_source(gitops, cluster, namespace, elsewhere, kind):
    if kind == "a Secret":
        moved = manifest("v1", "Secret", "moved", namespace=namespace)
    else:
        moved = config_map("moved", namespace=cluster.new_namespace())
    gitops.repo.commit({"all.yaml": maps("a", "b"), "moved.yaml": moved})
    api = gitops.daemon()
    api.sync()

    def live():
        return cluster.get(moved["kind"], "moved", moved["metadata"]["namespace"])["metadata"]

    uid = live()["uid"]
    elsewhere.repo.commit({"moved.yaml": moved})
    gitops.repo.commit({"moved.yaml": None})
    api.sync("web")
    eventually(lambda: live()["labels"]["gitopsd.dev/app"] == "far", 60)
    assert live()["uid"] == uid


def test_a_deletion_that_waits_for_a_silent_source_holds_no_worker(gitops, cluster, namespace, elsewhere):
    gitops.app("far", sourceRef={"name": "other"})
    gitops.repo.commit({f"{name}.yaml": config_map(name, {"key": "git"}) for name in "abc"})
    api = gitops.daemon(concurrency=2)
    api.sync()
    elsewhere.silent = True
    gitops.repo.commit({"c.yaml": None})
    api.request("POST", "/api/v1/sync?app=web")
    eventually(lambda: "deletions are waiting for the Source" in api.app()["message"])

    cluster.patch("ConfigMap", "a", namespace, {"data": {"key": "edited"}}, manager="kubectl-edit")
    eventually(lambda: cluster.get("ConfigMap", "a", namespace)["data"] == {"key": "git"})
    assert "c" in uids(cluster, namespace)
    elsewhere.stop()
    eventually(lambda: "c" not in uids(cluster, namespace), 60)


def test_a_move_into_a_chart_of_a_twin_source_keeps_the_object(tools, gitops, cluster, namespace):
    tools.need("helm")
    split(gitops, "a")
    gitops.source("twin")
    gitops.app("b", sourceRef=None, helm={"chart": {"sourceRef": {"name": "twin"}, "path": "b"}})
    chart = {"b/Chart.yaml": {"apiVersion": "v2", "name": "b", "version": "1.0.0"}, "b/templates/b.yaml": maps("b")}
    gitops.repo.commit(chart | {"a/all.yaml": maps("a", "a2"), "a/moved.yaml": maps("moved")})
    api = gitops.daemon()
    api.sync()
    before = uids(cluster, namespace)

    gitops.repo.commit({"a/moved.yaml": None, "b/templates/moved.yaml": maps("moved")})
    api.sync("a")
    eventually(lambda: app_of(cluster, namespace, "moved") == "b", 60)
    assert uids(cluster, namespace) == before


@pytest.fixture
def remote_base(gitops, make_repo):
    """The App `a` has the object `moved`, and the App `b`, in another repository, has a remote base."""
    base, other = make_repo(), make_repo()
    base.commit({"kustomization.yaml": "resources: [all.yaml]", "all.yaml": maps("b")})
    with GitServer(base.path) as server:
        server.repo, server.user = base, other
        split(gitops, "a")
        gitops.source("other", url=other.url)
        gitops.app("b", sourceRef={"name": "other"}, kustomize={"allowRemote": ["*"]})
        gitops.repo.commit({"a/all.yaml": maps("a", "a2"), "a/moved.yaml": maps("moved")})
        yield server


@pytest.mark.parametrize("ref", ["a branch", "a commit that is slow to fetch"])
def test_a_move_into_a_remote_base_keeps_the_object(gitops, cluster, namespace, remote_base, monkeypatch, ref):
    def refer_to(name):
        remote_base.user.commit({"kustomization.yaml": {"resources": [f"{remote_base.url}?ref={name}"]}})

    refer_to("main" if ref == "a branch" else remote_base.repo.head)
    api = gitops.daemon()
    api.sync()
    before, answers = uids(cluster, namespace), threading.Event()
    commit = remote_base.repo.commit({"all.yaml": maps("b", "moved")})
    if ref != "a branch":
        refer_to(commit)
        remote_base.on_request = lambda: answers.wait(60)
    gitops.repo.commit({"a/moved.yaml": None})
    api.request("POST", "/api/v1/sync?app=a")
    if ref != "a branch":
        slow, note_slow = [], Fetches.note_slow
        monkeypatch.setattr(Fetches, "note_slow", lambda *arguments: (note_slow(*arguments), slow.append(1)))
        eventually(lambda: slow)
        assert api.request("POST", "/api/v1/sync?app=a&wait=true&timeout=1s")[0] == 504
        answers.set()
    api.sync("a")
    api.sync("b")
    eventually(lambda: app_of(cluster, namespace, "moved") == "b", 60)
    assert uids(cluster, namespace) == before


def test_a_move_by_a_variable_that_the_app_itself_deploys_keeps_the_object(proxied, proxy, cluster, namespace):
    def files(name):
        return {"a/variables.yaml": config_map("variables", {"name": name}, namespace=proxied.state_namespace)}

    split(proxied, "a")
    proxied.app("b", path="b", postBuild=VARIABLES, dependsOn=[{"name": "a"}])
    proxied.repo.commit(files("other") | {"a/moved.yaml": maps("moved"), "b/all.yaml": maps("b", "${name}")})
    api = proxied.daemon()
    api.ready("b")
    before = uids(cluster, namespace)["moved"]

    proxy.silence_watches()
    proxied.repo.commit(files("moved") | {"a/moved.yaml": None})
    assert "moving to" in api.sync("a").row("moved")["message"]
    assert uids(cluster, namespace)["moved"] == before


def test_later_commits_do_not_make_a_deletion_fetch_again(gitops, cluster, namespace, elsewhere):
    gitops.app("far", sourceRef={"name": "other"})
    gitops.source(interval="100ms")
    gitops.repo.commit({f"{name}.yaml": maps(name) for name in "abc"})
    api, answers = gitops.daemon(), threading.Event()
    api.sync()
    elsewhere.requests.clear()
    elsewhere.on_request = lambda: answers.wait(60)
    gitops.repo.commit({"c.yaml": None})
    eventually(lambda: "deletions are waiting" in api.app()["message"])
    asked_after = gitops.repo.commit({"README.md": "1"})
    eventually(lambda: api.app()["revision"] == asked_after)
    answers.set()
    eventually(lambda: "c" not in uids(cluster, namespace), 60)
    assert len(elsewhere.requests) == 1
