"""Recreating an object whose immutable field changed."""

import pytest

from tests.applying.policies import await_refusal, policy
from tests.ownership.scene import container, rule, web
from tests.support import objects
from tests.support.admission import needs_policies


def job(name="once", **options):
    manifest = objects.job(name, **options)
    manifest["spec"]["suspend"] = True
    return manifest


def refusal(scene, manifest):
    """Why a change is refused. The live object must come through untouched."""
    before = scene.live(manifest)["metadata"]["uid"]
    scene.proxy.clear()
    [row] = scene.gitops.deploy(manifest)["objects"]
    assert (row["action"], scene.object_writes(), scene.live(manifest)["metadata"]["uid"]) == ("failed", [], before)
    return row["message"]


def test_a_job_is_recreated_only_with_force(scene):
    scene.deploy(job())
    message = refusal(scene, job(image="app:2"))
    assert "immutable" in message and "gitopsd.dev/force" in message
    scene.app(force=True)
    assert scene.converge().actions == {"Job/once": "recreated"}
    assert container(scene.live(job()))["image"] == "app:2"


def test_the_marker_forces_in_every_spelling(scene):
    markers = {
        "ours": {"annotations": {"gitopsd.dev/force": "enabled"}},
        "flux": {"labels": {"kustomize.toolkit.fluxcd.io/force": "Enabled"}},
        "argo": {"annotations": {"argocd.argoproj.io/sync-options": "Force=true, Replace=true"}},
        "hand": {},
    }
    scene.deploy(*(objects.config_map(name, immutable=True) for name in markers))
    scene.kubectl("annotate", "configmap/hand", "gitopsd.dev/force=ENABLED")
    report = scene.converge(*(objects.config_map(n, {"key": "new"}, immutable=True, **m) for n, m in markers.items()))
    assert set(report.actions.values()) == {"recreated"}


def test_a_new_selector_and_a_new_cluster_ip_recreate(scene):
    scene.app(force=True)
    scene.deploy(git := web(), service := objects.service("web"))
    git["spec"]["selector"]["matchLabels"] = git["spec"]["template"]["metadata"]["labels"] = {"name": "web"}
    service["spec"]["clusterIP"] = "None"
    assert set(scene.converge(git, service).actions.values()) == {"recreated"}


def test_a_typo_recreates_nothing(scene):
    scene.app(force=True)
    scene.deploy(service := objects.service("web"))
    service["spec"] |= {"clusterIP": "None", "sessionAffinity": "Typo"}
    assert "Typo" in refusal(scene, service)


def test_a_job_that_would_be_invalid_is_not_deleted(scene):
    scene.app(force=True)
    scene.deploy(job())
    assert "restartPolicy" in refusal(scene, job(restart_policy="Always"))


@pytest.mark.parametrize("change", [{"resources": {"requests": {"storage": "1Mi"}}}, {"volumeMode": "Block"}])
def test_a_claim_is_never_recreated(scene, change):
    scene.app(force=True, pruneGuard={"protectedKinds": []})
    scene.deploy(claim := objects.persistent_volume_claim("data", annotations={"gitopsd.dev/force": "enabled"}))
    claim["spec"] |= change
    assert "spec" in refusal(scene, claim)


def test_an_object_that_may_not_be_pruned_is_not_recreated(scene):
    scene.app(force=True)
    scene.deploy(job())
    scene.kubectl("annotate", "job/once", "gitopsd.dev/prune=disabled")
    assert "prune marker" in refusal(scene, job(image="app:2"))


def test_a_recreated_object_gets_gits_value_for_an_ignored_path_and_is_settled(scene):
    scene.app(force=True, ignore=rule("/spec/replicas"), sharedLists=rule("/spec/template/spec/tolerations"))
    scene.deploy(git := web(pod={"tolerations": [{"key": "a"}]}))
    git["spec"]["selector"]["matchLabels"] = git["spec"]["template"]["metadata"]["labels"] = {"name": "web"}
    assert scene.converge(git).actions == {"Deployment/web": "recreated"}
    assert scene.live(git)["spec"]["replicas"] == 0


@needs_policies
@pytest.mark.parametrize("reason", ["Invalid", "Forbidden"])
def test_a_policy_that_calls_a_field_immutable_recreates_unless_it_refuses_the_new_object(scene, reason):
    def settings(value):
        return objects.config_map("settings", {"key": value})

    name = scene.namespace
    scene.deploy(settings("old"))
    fixed = {"message": "field is immutable", "reason": reason, "operations": ["UPDATE"]}
    rules = [
        *policy(name, "configmaps", "object.data.key != 'bad'", name="-new", operations=["CREATE"]),
        *policy(name, "configmaps", "object.data == oldObject.data", **fixed),
    ]
    for manifest in rules:
        scene.cluster.create(manifest)
    await_refusal(scene.cluster, name, settings("new"))
    await_refusal(scene.cluster, name, objects.config_map("other", {"key": "bad"}))

    assert "gitopsd.dev/force" in refusal(scene, settings("new"))
    scene.app(force=True)
    assert "the new object is refused too" in refusal(scene, settings("bad"))
    assert scene.converge(settings("new")).actions == {"ConfigMap/settings": "recreated"}
