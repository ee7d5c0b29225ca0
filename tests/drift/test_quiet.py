import pytest

from tests.drift.support import edit, on_objects, value_of
from tests.support import objects
from tests.support.waiting import eventually

MANIFESTS = [objects.config_map("settings"), objects.deployment("web"), objects.service("web"), objects.secret("key")]


def settle(gitops):
    """Until the history says that the revision is healthy, which is the last thing that a daemon stores."""
    daemon = gitops.daemon()
    eventually(lambda: daemon.app()["health"] == "Current", 60)
    daemon.stop()


@pytest.mark.parametrize("command", ["sync", "plan"])
def test_a_one_shot_with_nothing_changed_only_lists_and_builds_nothing(proxied, proxy, namespace, monkeypatch, command):
    proxied.repo.commit({"kustomization.yaml": {"resources": ["manifests.yaml"]}})
    proxied.deploy(*MANIFESTS).ok()
    proxy.clear()
    monkeypatch.setattr("gitopsd.build.builder.build", None)
    assert set(getattr(proxied, command)().ok().actions.values()) == {"unchanged"}
    assert on_objects(proxy, namespace) == []
    assert proxy.writes() == []


def test_our_own_writes_status_updates_commits_elsewhere_and_triggers_cost_no_request(proxied, proxy, namespace):
    proxied.app(path="web")
    proxied.repo.commit({"web/all.yaml": MANIFESTS})
    daemon = proxied.daemon()
    eventually(lambda: daemon.app()["health"] == "Current", 60)
    revision = proxied.repo.commit({"README.md": "unrelated"})
    assert daemon.sync().ok()["revision"] == revision
    requests = on_objects(proxy, namespace)
    assert [(request.is_dry_run, request.is_write) for request in requests] == [(True, False)] * 4 + [(False, True)] * 4


def test_a_commit_elsewhere_writes_no_inventory_and_a_restart_no_object(proxied, proxy, namespace):
    proxied.app(path="web")
    proxied.source(interval="200ms")
    proxied.repo.commit({"web/all.yaml": MANIFESTS})
    settle(proxied)
    proxy.clear()
    daemon = proxied.daemon()
    daemon.ready()
    daemon.ready(revision=proxied.repo.commit({"README.md": "unrelated"}))
    assert on_objects(proxy, namespace) == []
    assert [request.path for request in proxy.writes() if "gitopsd-source-" not in request.path] == []


def test_a_commit_costs_requests_only_for_the_object_that_it_changes(proxied, proxy, namespace):
    proxied.deploy(*MANIFESTS).ok()
    proxy.clear()
    proxied.deploy(objects.config_map("settings", {"key": "new"}), *MANIFESTS[1:]).ok()
    assert {request.path.rpartition("/")[2] for request in on_objects(proxy, namespace)} == {"settings"}


def test_the_interval_pass_asks_about_every_object_and_writes_nothing(proxied, proxy, namespace):
    proxied.app(interval="500ms")
    proxied.repo.commit({"all.yaml": MANIFESTS})
    settle(proxied)
    proxy.clear()
    daemon = proxied.daemon()
    eventually(lambda: (daemon.metric("gitopsd_reconcile_total") or 0) >= 3)
    assert len({request.path for request in on_objects(proxy, namespace) if request.is_dry_run}) == len(MANIFESTS)
    assert proxy.writes() == []


def test_each_kind_is_listed_and_watched_once_for_all_apps(proxied, proxy):
    proxied.remove("web")
    for name in "abcdef":
        proxied.app(name, path=name)
    proxied.repo.commit({f"{name}/all.yaml": objects.service_account(name) for name in "abcdef"})
    assert all(report.ok() for report in proxied.daemon().sync().values())
    eventually(lambda: proxy.open_watches >= 3)
    shared = [request for request in proxy.requests if request.path == "/api/v1/serviceaccounts"]
    assert [request.is_watch for request in shared] == [False, True]
    assert {request.query["labelSelector"] for request in shared} == {"gitopsd.dev/app"}
    assert proxy.open_watches == 3  # The other two are of the stored state.


def test_an_edit_made_while_nothing_ran_is_found_by_the_next_sync(gitops, cluster, namespace):
    gitops.deploy(*MANIFESTS).ok()
    edit(cluster, namespace)
    assert gitops.sync().ok().actions["ConfigMap/settings"] == "configured"
    assert value_of(cluster, namespace) == "value"


@pytest.mark.parametrize("policy", [{"mode": "allowlist"}, {"deny": ["deploy-*"]}])
def test_a_new_policy_takes_effect_whatever_is_cached(gitops, cluster, namespace, policy):
    gitops.deploy(objects.config_map("settings")).ok()
    cluster.patch("ConfigMap", "settings", namespace, {"data": {"extra": "1"}}, manager="deploy-script")
    gitops.sync().ok()
    daemon = gitops.daemon()
    assert [found["path"] for found in daemon.ready().row("settings")["reported"]] == [".data.extra"]
    gitops.app(fieldManagers=policy)
    eventually(lambda: cluster.get("ConfigMap", "settings", namespace)["data"] == {"key": "value"})
