"""The leader is replaced while the remotes are down. Each replica has a cache of its own."""

import re
import subprocess

import pytest

from tests.drift.support import edit, value_of
from tests.helm.servers import Index
from tests.support import objects
from tests.support.git_server import GitServer
from tests.support.waiting import eventually


@pytest.fixture
def server(gitops, monkeypatch):
    monkeypatch.setattr("gitopsd.daemon.controllers.source.FIRST_FETCH_IS_OVERDUE_AFTER", 0.3)
    with GitServer(gitops.repo.path) as found:
        gitops.source(url=found.url)
        yield found


def commit(gitops, value):
    manifests = [objects.config_map("settings", {"key": value}), objects.config_map("a"), objects.config_map("b")]
    return gitops.repo.commit({"web/all.yaml": manifests})


def is_cached(cache, revision):
    def has(path):
        return subprocess.run(["git", "-C", path, "cat-file", "-e", revision], capture_output=True).returncode == 0

    return any(has(path) and (path / "gitopsd-seal").exists() for path in cache.glob("git/*.git"))


def test_a_standby_fetches_what_the_leader_deploys_and_repairs_it_with_every_remote_down(
    gitops, server, cluster, namespace, make_repo, tools, tmp_path
):
    tools.need("helm", "kustomize")
    base = make_repo()
    base.commit({"kustomization.yaml": {"resources": ["a.yaml"]}, "a.yaml": objects.config_map("of-base")})
    with Index() as index, GitServer(base.path) as bases:
        index.publish("1.0.0")
        gitops.repo.commit({"based/kustomization.yaml": {"resources": [f"{bases.url}?ref=main"]}})
        gitops.apps["shop"] = {"defaultNamespace": namespace, "helm": {"chart": {"repo": index.url, "name": "shop"}}}
        gitops.app("based", path="based", kustomize={"allowRemote": ["*"]})
        gitops.app(path="web")
        commit(gitops, "first")
        leader = gitops.daemon(leader_election=True)
        leader.ready()
        standby = gitops.daemon(leader_election=True, cache_dir=tmp_path / "standby")
        eventually(lambda: is_cached(tmp_path / "standby", gitops.repo.head))
        revision = commit(gitops, "second")
        assert all(report["ready"] for report in leader.sync().values())
        eventually(lambda: is_cached(tmp_path / "standby", revision) and is_cached(tmp_path / "standby", base.head))
        eventually(lambda: list(tmp_path.glob("standby/charts/*/sha256-*")))
    server.stop()
    metrics = standby.request("GET", "/metrics")[1]
    assert set(re.findall(r'gitopsd_api_requests_total{.*verb="(\w+)"', metrics)) == {"get", "list", "watch"}

    leader.stop()
    eventually(lambda: standby.metric("gitopsd_leader") == 1)
    edit(cluster, namespace)
    for name in ("shop", "of-base"):
        cluster.delete("ConfigMap", name, namespace)
    eventually(lambda: value_of(cluster, namespace) == "second")
    eventually(lambda: all(cluster.get("ConfigMap", name, namespace) for name in ("shop", "of-base")))
    assert (standby.app()["reason"], standby.app()["revision"]) == ("FetchFailed", revision)


def test_drift_is_repaired_from_the_cache_while_the_first_fetch_hangs(gitops, server, cluster, namespace):
    revision = commit(gitops, "first")
    gitops.sync().ok()
    server.silent = True
    edit(cluster, namespace)
    api = gitops.daemon()
    eventually(lambda: value_of(cluster, namespace) == "first")
    report = eventually(lambda: api.app()["reason"] == "Progressing" and api.app())
    assert report["revision"] == revision and "waiting for the Source" in report["message"]


@pytest.mark.parametrize(("outage", "reason"), [("silent", "Progressing"), ("looping", "FetchFailed")])
def test_with_no_cache_the_last_revision_and_any_drift_are_reported(
    gitops, server, cluster, namespace, tmp_path, outage, reason
):
    revision = commit(gitops, "first")
    gitops.sync().ok()
    edit(cluster, namespace)
    server.silent, server.redirect_to = outage == "silent", server.origin
    api = gitops.daemon(cache_dir=tmp_path / "empty")
    eventually(lambda: "drift cannot be repaired (found in 1 object)" in api.app()["message"])
    cluster.delete("ConfigMap", "a", namespace)
    eventually(lambda: "drift cannot be repaired (found in 2 objects)" in api.app()["message"])
    report = api.app()
    assert (report["ready"], report["reason"], report["revision"]) == (False, reason, revision)
    assert report.actions == {"ConfigMap/settings": "skipped", "ConfigMap/a": "skipped", "ConfigMap/b": "unchanged"}
    assert report.row("b")["health"] == "Current" and f"revision 1 ({revision[:12]}) was" in report["notes"][0]

    if outage != "silent":
        assert api.sync()["reason"] == reason
        server.redirect_to = None
        api.ready()
        assert value_of(cluster, namespace) == "first" and cluster.get("ConfigMap", "a", namespace)


def test_a_rollback_needs_no_head(gitops, server, cluster, namespace):
    first = commit(gitops, "first")
    gitops.sync().ok()
    commit(gitops, "second")
    gitops.sync().ok()
    server.redirect_to = server.origin
    api = gitops.daemon()
    eventually(lambda: api.app()["reason"] == "FetchFailed")

    assert api.request("POST", f"/api/v1/apps/{api.app()['namespace']}/web/rollback")[0] == 200

    eventually(lambda: value_of(cluster, namespace) == "first")
    report = eventually(lambda: api.app()["revision"] == first and api.app())
    assert report["pinned"] and not report["ready"]
