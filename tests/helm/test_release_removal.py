"""Removing an App that is a release."""

import pytest

from tests.helm.releases import chart_of, deploy, hook_job, records_in, rewrite_record, template, uids
from tests.pruning.support import head_name
from tests.support.objects import config_map
from tests.support.waiting import eventually

CHART = chart_of(
    config_map("facts"),
    hook_job("before", "pre-delete", image="app:{{ .Values.tag | default 1 }}"),
    hook_job("after", "post-delete"),
)


def start(gitops, **helm):
    deploy(gitops, CHART, helm=helm, deletionPolicy="Delete")
    daemon = gitops.daemon(removal_grace=0)
    daemon.ready()
    return daemon


def until_forgotten(gitops, cluster):
    eventually(lambda: cluster.get("ConfigMap", head_name(gitops, "web"), gitops.state_namespace) is None, 60)


def test_the_uninstall_goes_on_after_a_restart_and_can_keep_the_history(gitops, cluster, namespace, release):
    daemon = start(gitops, values={"tag": "hang"}, uninstall={"keepHistory": True})
    gitops.remove("web")
    [pod] = eventually(lambda: uids(cluster, "Pod", namespace))
    daemon.stop()
    assert cluster.get("ConfigMap", "facts", namespace) is not None
    gitops.daemon()
    cluster.patch("Pod", pod, namespace, {"metadata": {"annotations": {"sandbox.gitopsd.dev/behaviour": "ok"}}})
    until_forgotten(gitops, cluster)
    assert cluster.get("ConfigMap", "facts", namespace) is None
    assert (uids(cluster, "Job", namespace).keys(), release.history()) == ({"before", "after"}, [(1, "uninstalled")])


def test_a_failing_delete_hook_deletes_nothing_and_can_be_turned_off(gitops, cluster, namespace, release):
    daemon = start(gitops, values={"tag": "crash"})
    gitops.remove("web")
    eventually(lambda: "pre-delete hook" in daemon.removed()["web"]["message"])
    first = eventually(lambda: uids(cluster, "Job", namespace)["before"])
    eventually(lambda: uids(cluster, "Job", namespace)["before"] != first)
    assert cluster.get("ConfigMap", "facts", namespace) is not None and release.history() == [(1, "deployed")]

    deploy(gitops, helm={"values": {"tag": "crash"}, "uninstall": {"disableHooks": True}}, deletionPolicy="Delete")
    daemon.ready()
    assert release.descriptions()[-1] == "Upgrade complete"
    gitops.remove("web")
    until_forgotten(gitops, cluster)
    assert release.history() == [] and "after" not in uids(cluster, "Job", namespace)


def test_no_hook_starts_while_a_deletion_is_held_and_the_app_can_return_as_it_left(gitops, cluster, namespace, release):
    guarded = config_map("guarded", annotations={"argocd.argoproj.io/sync-options": "Prune=confirm"})
    gitops.repo.commit({"app/templates/more.yaml": template(guarded, hook_job("migrate", "pre-upgrade"))})
    daemon = start(gitops)
    before = uids(cluster, "ConfigMap", namespace)
    gitops.remove("web")
    eventually(lambda: "held" in daemon.removed()["web"]["message"])
    deploy(gitops, deletionPolicy="Delete")
    daemon.ready()
    assert (uids(cluster, "ConfigMap", namespace), uids(cluster, "Job", namespace)) == (before, {})
    assert release.history() == [(1, "deployed")]


def test_a_delete_hook_that_is_still_running_goes_when_the_app_returns(gitops, cluster, namespace):
    daemon = start(gitops, values={"tag": "hang"})
    gitops.remove("web")
    eventually(lambda: uids(cluster, "Job", namespace))
    deploy(gitops, helm={"values": {"tag": "hang"}})
    daemon.ready()
    assert not uids(cluster, "Job", namespace) and cluster.get("ConfigMap", "facts", namespace)


def test_hooks_that_someone_put_in_the_record_are_not_run(gitops, cluster, namespace, release):
    start(gitops)
    record = records_in(cluster, namespace)[1]
    record["hooks"][0]["manifest"] = record["hooks"][0]["manifest"].replace("app:", "other:")
    rewrite_record(cluster, namespace, record)
    gitops.remove("web")
    until_forgotten(gitops, cluster)
    assert (uids(cluster, "Job", namespace), release.history()) == ({}, [])


@pytest.mark.parametrize(("settings", "name"), [({"releaseName": "web"}, "web"), ({}, "renamed")])
def test_a_renamed_app_keeps_its_objects_and_runs_no_delete_hook(gitops, cluster, namespace, release, settings, name):
    daemon = start(gitops, **settings)
    before = uids(cluster, "ConfigMap", namespace)
    gitops.apps["renamed"] = gitops.apps.pop("web")
    gitops.save()
    until_forgotten(gitops, cluster)
    daemon.ready("renamed")
    assert (uids(cluster, "ConfigMap", namespace), uids(cluster, "Job", namespace)) == (before, {})
    assert {found: row["revision"] for found, row in release.listed().items()} == {name: "1"}


def test_an_orphaned_release_stays_for_helm(gitops, cluster, namespace, release):
    deploy(gitops, CHART)
    daemon = gitops.daemon(removal_grace=0)
    daemon.ready()
    gitops.remove("web")
    eventually(daemon.removed)
    assert (release.history(), uids(cluster, "Job", namespace)) == ([(1, "deployed")], {})


def test_a_failing_post_delete_hook_does_not_keep_the_release(gitops, cluster, namespace, release):
    failing = hook_job("after", "post-delete", image="app:crash")
    deploy(gitops, chart_of(config_map("facts"), failing), deletionPolicy="Delete")
    gitops.daemon(removal_grace=0).ready()
    gitops.remove("web")
    until_forgotten(gitops, cluster)
    assert release.history() == [] and "after" in uids(cluster, "Job", namespace)
