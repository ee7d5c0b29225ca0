"""What leaves the manifests as they are is no new revision."""

import base64
import secrets

import yaml

from tests.pruning.support import having
from tests.rollouts.operating import act, commit, history, live_version, reaches, release
from tests.rollouts.steps import hook
from tests.support import objects
from tests.support.sops import ONLY_DATA, AgeKey
from tests.support.waiting import eventually

FROM_VARIABLES = {"substituteFrom": [{"kind": "ConfigMap", "name": "variables"}]}
CHART = """\
{{- $old := lookup "v1" "Secret" .Release.Namespace "login" }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data:
  kept: {{ dig "data" "kept" (randAlphaNum 20 | b64enc) $old }}
  file: {{ printf "host: %s\\npassword: %s\\n" .Values.host (randAlphaNum 20) | b64enc }}
"""


def set_variables(cluster, gitops, **data):
    cluster.apply(objects.namespace(gitops.state_namespace))
    cluster.apply(objects.config_map("variables", data, namespace=gitops.state_namespace))


def lose_the_key(cluster, gitops):
    cluster.delete("Secret", "gitopsd-installation", gitops.state_namespace)


def commented(*manifests):
    return {"manifests.yaml": f"# {secrets.token_hex(4)}\n{yaml.dump_all(manifests)}"}


def test_only_other_manifests_run_a_hook_again_or_enter_the_history(gitops, cluster, namespace):
    def hook_run():
        gitops.sync().ok()
        return cluster.get("Job", "migrate", namespace)["metadata"]["uid"]

    def files(variable):
        return commented(objects.config_map("settings", {"version": f"${{{variable}}}"}), hook(), once)

    def replace_the_key():
        key = base64.b64encode(secrets.token_bytes(32)).decode()
        cluster.patch("Secret", "gitopsd-installation", gitops.state_namespace, {"data": {"key": key}})

    once = objects.job("once")
    once["spec"]["ttlSecondsAfterFinished"] = 0
    gitops.app(postBuild=FROM_VARIABLES, selfHeal=False, wait=True)
    set_variables(cluster, gitops, OLD="1")
    gitops.repo.commit(files("OLD"))
    first = hook_run()
    eventually(lambda: cluster.get("Job", "once", namespace) is None)
    changes = {
        "an unused key": lambda: set_variables(cluster, gitops, OLD="1", NEW="1"),
        "another name for the variable": lambda: gitops.repo.commit(files("NEW")),
        "a lost key": lambda: lose_the_key(cluster, gitops),
        "the unused key gone": lambda: set_variables(cluster, gitops, NEW="1"),
        "a replaced key": replace_the_key,
        "an unused variable in the spec": lambda: gitops.app(postBuild=FROM_VARIABLES | {"substitute": {"A": "b"}}),
    }
    for name, change in changes.items():
        change()
        assert gitops.plan().ok().row("once")["action"] == "skipped", name
        assert hook_run() == first, name

    gitops.repo.commit(commented(objects.config_map("settings", {"version": "2"}), hook()))
    assert hook_run() != first
    api = gitops.daemon()
    api.ready()
    assert len(history(api)) == 2
    act(api, "rollback")  # The first commit reads a variable that is gone.
    reaches(api, "Pinned")
    assert live_version(cluster, gitops) == "1"


def test_a_charts_random_values_make_no_revision_and_hide_none(gitops, cluster, namespace, tools):
    def hook_run(**data):
        set_variables(cluster, gitops, **data)
        gitops.sync().ok()
        return cluster.get("Job", "migrate", namespace)["metadata"]["uid"]

    tools.need("helm")
    gitops.app(helm={"valuesFrom": [{"kind": "ConfigMap", "name": "variables", "valuesKey": "values"}]})
    chart = {"apiVersion": "v2", "name": "chart", "version": "1.0.0"}
    gitops.repo.commit({"Chart.yaml": chart, "templates/login.yaml": CHART, "templates/hook.yaml": hook()})
    first = hook_run(values="host: db1")
    login = cluster.get("Secret", "login", namespace)["data"]
    assert hook_run(values="{host: db1, unused: 1}", other="key") == first
    lose_the_key(cluster, gitops)
    assert hook_run(values="host: db1") == first
    assert cluster.get("Secret", "login", namespace)["data"] == login
    assert hook_run(values="host: db2") != first


def test_an_automatic_pin_ends_only_for_other_manifests(gitops, cluster, namespace):
    bad = [objects.config_map("settings", {"version": "2"}), objects.job("check", image="${IMAGE}")]
    gitops.app(postBuild=FROM_VARIABLES, autoRollback=True)
    set_variables(cluster, gitops, IMAGE="app:crash")
    commit(gitops, "1")
    api = gitops.daemon()
    api.sync().ok()
    gitops.repo.commit(commented(*bad))
    api.sync()
    reaches(api, "RolledBack")
    entries = history(api)

    set_variables(cluster, gitops, IMAGE="app:crash", UNUSED="1")
    assert api.sync()["reason"] == "RolledBack"
    gitops.repo.commit({"manifests.yaml": "kind: ["})
    report = api.sync()
    assert (report["reason"], report["pinned"]) == ("BuildFailed", True)
    gitops.repo.commit(commented(*bad))
    assert api.sync()["reason"] == "RolledBack"
    api.stop()
    lose_the_key(cluster, gitops)
    api = gitops.daemon()
    assert api.sync()["reason"] == "RolledBack"
    assert history(api) == entries

    set_variables(cluster, gitops, IMAGE="app:1")
    reaches(api, "Synced")
    assert live_version(cluster, gitops) == "2"


def test_a_renamed_app_keeps_its_pin_and_one_that_only_shares_its_objects_is_suspended(gitops, cluster, namespace):
    commit(gitops, "1")
    api = gitops.daemon()
    api.sync().ok()
    release(gitops, api, "2")
    act(api, "rollback")
    reaches(api, "Pinned")
    api.stop()

    gitops.app("shop")
    gitops.remove("web")
    assert gitops.plan()["pinned"]
    report = gitops.sync()
    assert (report["reason"], having(report, "configured")) == ("Pinned", {"settings"})

    gitops.repo.commit({"moved/all.yaml": objects.config_map("settings", {"version": "2"})})
    gitops.app("store", path="moved")
    gitops.remove("shop")
    report = gitops.sync()
    assert report["reason"] == "Suspended" and "shop, which was pinned" in report["message"]
    assert live_version(cluster, gitops) == "1"


def test_a_rotated_decryption_key_does_not_retry_a_failed_hook(gitops, cluster, namespace, tools, tmp_path):
    def failed_run(key):
        cluster.apply(objects.secret("keys", {"one.agekey": key.private}, namespace=gitops.state_namespace))
        gitops.repo.commit({"login.yaml": key.encrypt("login.yaml", yaml.dump(objects.secret("login")), *ONLY_DATA)})
        assert gitops.sync()["reason"] == "HookFailed"
        return cluster.get("Job", "migrate", namespace)["metadata"]["uid"]

    cluster.create(objects.namespace(gitops.state_namespace))
    gitops.app(decryption={"provider": "sops", "secretRef": {"name": "keys"}})
    gitops.repo.commit({"hook.yaml": hook(image="app:crash")})
    assert failed_run(AgeKey(tools, tmp_path)) == failed_run(AgeKey(tools, tmp_path))
