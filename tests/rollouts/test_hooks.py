import pytest

from gitopsd.reconcile.steps.hooks import HookRunner
from tests.drift.support import edit, value_of
from tests.helm.charts import chart
from tests.pruning.support import Cut
from tests.rollouts.steps import hook, let_finish, waiting_for, writes
from tests.support import objects
from tests.support.waiting import eventually

POLICY = "argocd.argoproj.io/hook-delete-policy"


def settings(value="value"):
    return objects.config_map("settings", {"key": value})


def test_hooks_run_in_their_phases_and_plan_lists_them(proxied, proxy, namespace):
    proxied.deploy(objects.config_map("old")).ok()
    hooks = [hook("after", "PostSync"), hook("during", "Sync"), hook("before"), hook("never", "SyncFail")]
    proxied.repo.commit({"manifests.yaml": [*hooks, settings(), hook("earliest", **{"gitopsd.dev/wave": "-1"})]})
    proxy.clear()
    planned = {row["name"]: row.get("hook") for row in proxied.plan().ok()["objects"] if "hook" in row}
    assert planned == {"earliest": "PreSync", "before": "PreSync", "during": "Sync", "after": "PostSync"}
    assert proxied.sync().ok().actions["Job/before"] == "created"
    assert writes(proxy, namespace) == ["earliest", "before", "settings", "during", "-old", "after"]


def test_a_hook_runs_once_for_each_changed_build_and_for_nothing_else(proxied, proxy, cluster, namespace):
    proxied.app(path="web", interval="1s")
    proxied.repo.commit({"web/all.yaml": [hook(), settings()]})
    proxied.sync().ok()
    proxy.clear()
    cluster.delete("Job", "migrate", namespace)
    proxied.sync("web").ok()
    daemon = proxied.daemon()
    daemon.ready()
    edit(cluster, namespace)
    proxied.repo.commit({"README.md": "unrelated"})
    daemon.sync("web").ok()
    passes = daemon.metric("gitopsd_reconcile_total")
    eventually(lambda: daemon.metric("gitopsd_reconcile_total") > passes + 1)
    assert writes(proxy, namespace) == ["settings"]

    for value in ("second", "third"):
        proxied.repo.commit({"web/all.yaml": [hook(), settings(value)]})
        daemon.sync().ok()
    assert writes(proxy, namespace) == ["settings", "migrate", "settings", "-migrate", "migrate", "settings"]


def test_a_running_hook_is_not_started_again_after_a_restart(proxied, proxy, cluster, namespace):
    proxied.repo.commit({"all.yaml": [hook(image="app:hang"), settings()]})
    daemon = proxied.daemon()
    waiting_for(daemon, "PreSync hook")
    daemon.stop()
    daemon = proxied.daemon()
    waiting_for(daemon, "PreSync hook")
    let_finish(cluster, namespace, "migrate")
    daemon.ready()
    assert writes(proxy, namespace) == ["migrate", "settings"]


def test_a_crash_right_after_a_generated_hook_is_created_makes_no_second_one(proxied, proxy, cluster, namespace):
    generated = hook()
    generated["metadata"]["generateName"] = generated["metadata"].pop("name") + "-"
    proxied.repo.commit({"manifests.yaml": [generated, settings()]})
    with Cut(proxy, lambda request: "/jobs/" in request.path, lands=True):
        proxied.sync()
    proxied.sync().ok()
    [first] = cluster.list("Job", namespace)
    assert first["metadata"]["name"].startswith("migrate-")

    proxied.deploy(generated, settings("second")).ok()
    [second] = cluster.list("Job", namespace)
    assert second["metadata"]["name"] != first["metadata"]["name"]
    proxied.deploy(settings("second")).ok()
    assert cluster.list("Job", namespace) == []


@pytest.mark.parametrize("image", ["app:crash", "app:hang"], ids=["fails", "times out"])
def test_a_failed_pre_sync_hook_blocks_the_apply_until_a_trigger_by_name(proxied, proxy, cluster, namespace, image):
    proxied.app(timeout="5m" if "crash" in image else "4s")
    proxied.repo.commit({"all.yaml": [hook(image=image), hook("alarm", "SyncFail"), settings()]})
    daemon = proxied.daemon()
    eventually(lambda: "trigger the App by name" in daemon.app()["message"], 60)
    assert daemon.sync()["reason"] == "HookFailed"
    assert cluster.get("Job", "migrate", namespace)
    assert writes(proxy, namespace) == ["migrate", "alarm"]
    daemon.request("POST", "/api/v1/sync?app=web")
    eventually(lambda: writes(proxy, namespace)[2:4] == ["-migrate", "migrate"])
    assert value_of(cluster, namespace) is None

    proxied.app()
    proxied.repo.commit({"all.yaml": [hook(), settings()]})
    daemon.sync().ok()
    assert value_of(cluster, namespace) == "value"


def test_a_hook_that_fails_just_after_it_was_looked_at_is_recorded_as_failed(gitops, cluster, namespace, monkeypatch):
    wait = HookRunner._await

    def late(runner, *arguments):
        live = runner._destination.cluster.live
        eventually(lambda: live.note(cluster.get("Job", "migrate", namespace)).health == "Failed", 60)
        return wait(runner, *arguments)

    monkeypatch.setattr(HookRunner, "_await", late)
    report = gitops.deploy(hook(image="app:crash", **{POLICY: "HookFailed"}), settings())
    assert report["reason"] == "HookFailed" and "trigger the App by name" in report["message"]
    eventually(lambda: cluster.get("Job", "migrate", namespace) is None)


def test_delete_policies_are_carried_out_after_the_phase(proxied, proxy, cluster, namespace):
    account = objects.service_account("runner", annotations={"gitopsd.dev/hook": "PreSync", POLICY: "HookSucceeded"})
    row = proxied.deploy(hook(**{POLICY: "HookSucceeded"}), account, settings()).ok().row("migrate")
    assert (row["action"], row["health"], row["message"]) == ("created", "Current", "")
    assert writes(proxy, namespace) == ["runner", "migrate", "-migrate", "-runner", "settings"]
    proxied.deploy(hook(image="app:crash", **{POLICY: "HookFailed"}), settings("second"))
    daemon = proxied.daemon()
    eventually(lambda: "trigger the App by name" in daemon.app()["message"] and not cluster.list("Job", namespace), 60)


def test_an_invalid_hook_stops_everything_before_the_first_write(proxied, proxy, namespace):
    report = proxied.deploy(hook(), settings(), hook("after", "PostSync", image=""))
    assert report["reason"] == "ValidationFailed"
    assert "Job/" in report["message"]
    assert writes(proxy, namespace) == []


def test_a_hook_never_replaces_an_object_that_is_not_its_own(gitops, cluster, namespace):
    uid = cluster.create(objects.job("migrate", namespace=namespace))["metadata"]["uid"]
    assert "is not this App's" in gitops.deploy(hook(), settings())["message"]
    assert cluster.get("Job", "migrate", namespace)["metadata"]["uid"] == uid


def test_a_hook_finds_the_namespace_that_the_same_commit_brings(gitops, cluster, namespace):
    gitops.app(defaultNamespace=f"{namespace}-new")
    gitops.deploy(hook(), objects.namespace(f"{namespace}-new"), settings()).ok()
    assert cluster.get("Job", "migrate", f"{namespace}-new")


def test_helm_hooks_tell_an_install_from_an_upgrade_and_go_by_weight(proxied, proxy, namespace, tools):
    def helm_hook(name, events, weight="0"):
        return objects.config_map(name, annotations={"helm.sh/hook": events, "helm.sh/hook-weight": weight})

    tools.need("helm")
    hooks = [
        helm_hook("a-install", "pre-install", "5"),
        helm_hook("b-both", "pre-install, pre-upgrade", "-5"),
        helm_hook("upgraded", "post-upgrade"),
        helm_hook("test", "test"),
    ]
    proxied.repo.commit(chart(files={"templates/hooks.yaml": hooks}))
    proxied.app(path="app")
    proxied.sync().ok()
    assert writes(proxy, namespace) == ["b-both", "a-install", "shop"]
    proxy.clear()
    proxied.app(path="app", helm={"values": {"a": 1}})
    proxied.sync().ok()
    assert writes(proxy, namespace) == ["-b-both", "b-both", "shop", "upgraded"]
