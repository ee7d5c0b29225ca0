"""Continuing a release that helm, Flux or the `template` lifecycle has deployed."""

import pytest
import yaml

from tests.helm.releases import Helm, chart_of, deploy, hook_job, records_in, rewrite_record, uids, value_of
from tests.state.test_backup_page import run_section
from tests.support import objects
from tests.support.objects import config_map, deployment
from tests.support.waiting import eventually

HOOKS = hook_job("set-up", "pre-install"), hook_job("migrate", "pre-upgrade")
LOGIN = objects.manifest("v1", "Secret", "login", stringData={"password": "{{ randAlphaNum 20 }}"})


def shop():
    """Its Pods would restart if the revision changed."""
    workload = deployment("shop")
    workload["spec"]["template"]["metadata"]["annotations"] = {"revision": "{{ .Release.Revision }}"}
    return workload


def running(cluster, namespace):
    return cluster.get("Deployment", "shop", namespace)["spec"]["template"], uids(cluster, "Job", namespace)


@pytest.mark.parametrize("method", ["--server-side=false", "--server-side=true"])
def test_a_release_of_helms_is_continued_at_its_revision(gitops, cluster, namespace, release, method):
    gitops.repo.commit(chart_of(shop(), LOGIN, *HOOKS, config_map("dropped")))
    for colour in ("red", "blue"):
        release.upgrade(gitops.repo.path / "app", method, f"--set=colour={colour}")
    before = running(cluster, namespace), value_of(cluster, "login", namespace), records_in(cluster, namespace)

    deploy(gitops, helm={"values": {"colour": "blue"}})
    assert not any(row["hook"] for row in gitops.plan()["objects"] if "hook" in row)
    gitops.sync().ok()
    gitops.sync("web").ok()
    assert (
        running(cluster, namespace),
        value_of(cluster, "login", namespace),
        records_in(cluster, namespace),
    ) == before

    gitops.repo.commit(chart_of(shop(), LOGIN, *HOOKS, version="2.0.0"))
    assert gitops.sync().ok().actions["ConfigMap/dropped"] == "pruned"
    template, jobs = running(cluster, namespace)
    assert template["metadata"]["annotations"] == {"revision": "3"}
    assert [name for name in jobs if jobs[name] != before[0][1][name]] == ["migrate"]
    assert release.history() == [(1, "superseded"), (2, "superseded"), (3, "deployed")]


def test_random_names_stay_as_helm_gave_them(gitops, cluster, namespace, release):
    name = "seed-{{ randAlpha 6 | lower }}"
    gitops.repo.commit(chart_of(objects.job(name), objects.secret(name)))
    release.upgrade(gitops.repo.path / "app")
    before = uids(cluster, "Job", namespace), uids(cluster, "Secret", namespace)
    deploy(gitops)
    gitops.sync().ok()
    assert (uids(cluster, "Job", namespace), uids(cluster, "Secret", namespace)) == before


def test_a_release_that_helm_rolled_back_is_continued_as_it_was_rendered(gitops, cluster, namespace, release):
    gitops.repo.commit(chart_of(shop(), *HOOKS))
    for colour in ("red", "green", "blue"):
        release.upgrade(gitops.repo.path / "app", f"--set=colour={colour}")
    release.run("rollback", "web", "2")
    before = running(cluster, namespace)
    deploy(gitops, helm={"values": {"colour": "green"}})
    gitops.sync().ok()
    assert (running(cluster, namespace), release.history()[-1]) == (before, (4, "deployed"))


def test_a_release_with_the_version_and_labels_that_flux_gives_it_runs_no_hook(gitops, cluster, namespace, release):
    gitops.repo.commit(chart_of(shop(), *HOOKS))
    release.upgrade(gitops.repo.path / "app")
    record = records_in(cluster, namespace)[1]
    record["chart"]["metadata"]["version"] = "1.0.0+0123456789ab"
    workload = yaml.safe_load(record["manifest"])
    workload["metadata"]["labels"] = {"helm.toolkit.fluxcd.io/name": "web", "helm.toolkit.fluxcd.io/namespace": "flux"}
    rewrite_record(cluster, namespace, record | {"manifest": yaml.safe_dump(workload)})
    before = running(cluster, namespace)
    deploy(gitops)
    gitops.sync().ok()
    assert running(cluster, namespace) == before
    assert (release.history(), release.listed()["web"]["chart"]) == ([(1, "superseded"), (2, "deployed")], "shop-1.0.0")


def test_what_the_chart_has_dropped_since_helms_last_revision_is_pruned(gitops, cluster, namespace, release):
    staying = [config_map(f"staying-{number}") for number in range(4)]
    kept = config_map("kept", annotations={"helm.sh/resource-policy": "keep"})
    gitops.repo.commit(chart_of(*staying, kept, config_map("dropped"), objects.persistent_volume_claim("data"), *HOOKS))
    release.upgrade(gitops.repo.path / "app")
    # The record claims an object that is not the release's.
    cluster.create(config_map("bystander", namespace=namespace))
    record = records_in(cluster, namespace)[1]
    rewrite_record(cluster, namespace, record | {"manifest": f"{record['manifest']}---\n{config_map('bystander')}\n"})

    deploy(gitops, chart_of(*staying, *HOOKS, version="2.0.0"))
    actions = gitops.sync().actions
    assert [actions[name] for name in ("ConfigMap/dropped", "ConfigMap/kept")] == ["pruned", "skipped"]
    assert actions["PersistentVolumeClaim/data"] == "held"
    assert {"kept", "bystander"} <= uids(cluster, "ConfigMap", namespace).keys()
    assert uids(cluster, "Job", namespace).keys() == {"set-up", "migrate"}
    assert release.history() == [(1, "superseded"), (2, "deployed")]


def test_a_lost_inventory_is_no_upgrade(gitops, cluster, namespace, release):
    gitops.repo.commit(chart_of(shop(), *HOOKS))
    for colour in ("red", "blue"):
        deploy(gitops, helm={"values": {"colour": colour}})
        gitops.sync().ok()
    before = running(cluster, namespace), release.history()
    for stored in cluster.list("ConfigMap", gitops.state_namespace):
        cluster.delete("ConfigMap", stored["metadata"]["name"], gitops.state_namespace)
    gitops.sync().ok()
    assert (running(cluster, namespace), release.history()) == before


def test_an_app_that_changes_its_lifecycle_gets_a_record_and_runs_no_hook(gitops, cluster, namespace, release):
    gitops.repo.commit(chart_of(shop(), LOGIN, *HOOKS))
    gitops.app(path="app")
    gitops.sync().ok()
    before = running(cluster, namespace), value_of(cluster, "login", namespace)
    deploy(gitops)
    gitops.sync().ok()
    assert (running(cluster, namespace), value_of(cluster, "login", namespace)) == before
    assert release.history() == [(1, "deployed")]


def test_a_change_that_comes_with_the_new_lifecycle_runs_the_upgrade_hooks(gitops, cluster, namespace):
    gitops.repo.commit(chart_of(deployment("shop"), *HOOKS))
    gitops.app(path="app")
    gitops.sync().ok()
    set_up = uids(cluster, "Job", namespace)["set-up"]
    deploy(gitops, chart_of(deployment("shop", image="app:2"), *HOOKS))
    gitops.sync().ok()
    jobs = uids(cluster, "Job", namespace)
    assert jobs.keys() == {"set-up", "migrate"} and jobs["set-up"] == set_up


def test_a_pinned_release_that_is_restored_into_an_empty_cluster_is_installed(
    gitops, cluster, fresh_cluster, namespace, helm, home
):
    gitops.repo.commit(chart_of(shop(), config_map("facts", {"colour": "{{ .Values.colour }}"}), *HOOKS))
    for colour in ("red", "green", "blue"):
        deploy(gitops, helm={"values": {"colour": colour}}, createNamespace=True)
        gitops.sync().ok()
    daemon = gitops.daemon()
    daemon.ready()
    assert daemon.request("POST", f"{daemon.path_of()}/rollback")[0] == 200
    eventually(lambda: daemon.app().ok()["reason"] == "Pinned")
    daemon.stop()
    run_section("Back up", cluster, gitops)
    run_section("Restore into a new cluster", fresh_cluster, gitops)

    gitops.kubeconfig = fresh_cluster.kubeconfig
    for _ in range(2):
        assert gitops.sync().ok()["reason"] == "Pinned"
    assert fresh_cluster.get("ConfigMap", "facts", namespace)["data"] == {"colour": "green"}
    assert uids(fresh_cluster, "Job", namespace).keys() == {"set-up"}
    assert Helm(helm, fresh_cluster.kubeconfig, namespace, home).history() == [(1, "deployed")]
