"""Charts that helm installs are installed in both lifecycles, and `template` says where it differs."""

import json

import pytest

from tests.helm.charts import chart
from tests.helm.releases import chart_of, hook, hook_job, template, uids, when
from tests.support import objects
from tests.support.objects import config_map, deployment, job, service_account

both = pytest.mark.parametrize("lifecycle", ["template", "release"])


def sync(gitops, files, lifecycle, **spec):
    gitops.repo.commit(files)
    gitops.app(path="app", helm={"lifecycle": lifecycle}, **spec)
    return gitops.sync()


@both
@pytest.mark.parametrize(
    "spec",
    [{}, {"commonMetadata": {"labels": {"team": "a"}}, "images": [{"name": "app", "newTag": "2"}]}],
    ids=["as is", "patched"],
)
def test_a_sloppy_chart_is_installed_and_upgraded(gitops, cluster, namespace, lifecycle, spec):
    definition, other = objects.crd("Widget", f"{namespace}.example.com"), f"{namespace}-other"
    aliases = [{"name": "db", "version": "1.0.0", "alias": alias} for alias in ("first", "second")]

    def files(size):
        return chart_of(
            service_account("twice"),
            service_account("twice"),
            config_map("settings", {"for": "pods", "size": size}),
            config_map("settings", {"for": "hooks"}, **hook("pre-install,pre-upgrade")),
            job("load"),
            hook_job("load", "post-install"),
            config_map("prepare", {"for": "install"}, **hook("pre-install")),
            config_map("prepare", {"for": "upgrade"}, **hook("pre-upgrade")),
            config_map("odd", **hook("pre-install", "", "whenever")),
            objects.namespace(other, **hook("pre-install", -1)),
            config_map("elsewhere", namespace=other),
            files=chart("charts/db", "db", files={"crds/widget.yaml": template(definition)}),
            dependencies=aliases,
        )

    def data(name):
        return cluster.get("ConfigMap", name, namespace)["data"]

    sync(gitops, files("1"), lifecycle, **spec).ok()
    assert (data("settings"), data("prepare")) == ({"for": "pods", "size": "1"}, {"for": "install"})
    assert cluster.get("ConfigMap", "elsewhere", other) and len(uids(cluster, "Job", namespace)) == 2
    settings = uids(cluster, "ConfigMap", namespace)["settings"]

    sync(gitops, files("2"), lifecycle, **spec).ok()
    assert (data("settings"), data("prepare")) == ({"for": "pods", "size": "2"}, {"for": "upgrade"})
    assert uids(cluster, "ConfigMap", namespace)["settings"] == settings
    assert set(gitops.sync("web").ok().actions.values()) <= {"unchanged", "skipped"}


@both
def test_an_unchanged_object_gets_its_manifest_back_after_a_hook_of_its_name(gitops, cluster, namespace, lifecycle):
    twins = config_map("settings", {"for": "pods"}), config_map("settings", {"for": "hooks"}, **hook("pre-upgrade"))
    for size in "12":
        sync(gitops, chart_of(*twins, config_map("size", {"size": size})), lifecycle, selfHeal=False).ok()
    settings = cluster.get("ConfigMap", "settings", namespace)
    assert settings["data"] == {"for": "pods"} and "helm.sh/hook" not in json.dumps(settings["metadata"])


def test_a_release_starts_no_hook_until_the_one_before_has_ended(gitops, cluster, namespace):
    equals = hook_job("a-first", "pre-install", image="app:hang"), hook_job("b-second", "pre-install")
    report = sync(gitops, chart_of(config_map("facts"), *equals), "release", timeout="3s")
    assert report["reason"] == "HookFailed" and uids(cluster, "Job", namespace).keys() == {"a-first"}


@pytest.mark.parametrize(("disabled", "expected"), [("install", "upgrade"), ("upgrade", "install")])
def test_hooks_can_be_turned_off_for_one_operation(gitops, cluster, namespace, disabled, expected):
    gitops.repo.commit(
        chart_of(service_account("shop"), *(config_map(name, **hook(f"pre-{name}")) for name in (disabled, expected)))
    )
    for size in (1, 2):
        gitops.app(
            path="app", helm={"lifecycle": "release", "values": {"size": size}, disabled: {"disableHooks": True}}
        )
        gitops.sync().ok()
    assert uids(cluster, "ConfigMap", namespace).keys() & {disabled, expected} == {expected}


NEEDS_ITS_HOOK = chart_of(deployment("shop", image="app:hang"), hook_job("seed", "post-install"))


def test_a_release_runs_its_post_install_hook_without_waiting_for_health(gitops, cluster, namespace):
    sync(gitops, NEEDS_ITS_HOOK, "release").ok()
    assert "seed" in uids(cluster, "Job", namespace)


def test_a_release_that_waits_runs_no_post_install_hook_before_it_is_healthy(gitops, cluster, namespace):
    assert sync(gitops, NEEDS_ITS_HOOK, "release", wait=True, timeout="3s")["reason"] == "HealthCheckFailed"
    assert not uids(cluster, "Job", namespace)


def test_the_timeout_of_a_template_names_the_waiting_hook_and_the_lifecycle(gitops, namespace):
    message = sync(gitops, NEEDS_ITS_HOOK, "template", timeout="3s")["message"]
    assert f"Job/{namespace}/seed" in message and "lifecycle: release" in message


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"templates/migrate.yaml": when(".Release.IsUpgrade", job("migrate"))}, ".Release.IsUpgrade"),
        ({"templates/migrate.yaml": template(job("migrate-{{ .Release.Revision }}"))}, ".Release.Revision"),
        ({"templates/unhook.yaml": template(hook_job("unhook", "pre-delete"))}, "Job/unhook (pre-delete)"),
    ],
)
def test_a_template_notes_what_only_a_release_would_do(gitops, files, cause):
    files = chart_of(config_map("facts"), files=files)
    [note] = sync(gitops, files, "template").ok()["notes"]
    assert cause in note and "lifecycle: release" in note
    assert sync(gitops, {}, "release").ok()["notes"] == []
