"""Health and `wait`, with the real controllers and the stand-in kubelet."""

import threading

import pytest

from gitopsd.runtime.clusters.health import pods
from gitopsd.sandbox.pods import BEHAVIOUR_ANNOTATION
from tests.support import objects
from tests.support.waiting import eventually


def end_the_hang(cluster, namespace):
    for pod in eventually(lambda: cluster.list("Pod", namespace)):
        patch = {"metadata": {"annotations": {BEHAVIOUR_ANNOTATION: "ok"}}}
        cluster.patch("Pod", pod["metadata"]["name"], namespace, patch)


def with_init_container(workload, image):
    workload["spec"]["template"]["spec"]["initContainers"] = [{"name": "prepare", "image": image}]
    return workload


def pod_watches():
    return [thread for thread in threading.enumerate() if thread.name in ("watch-pods", "watch-replicasets")]


def test_sync_waits_for_every_kind_of_workload(gitops, cluster, namespace):
    gitops.app(wait=True)
    workloads = [objects.deployment("a", replicas=2), objects.stateful_set("b"), objects.daemon_set("c")]
    report = gitops.deploy(*workloads, objects.job("d"), objects.pod("e"), objects.service("f")).ok()
    assert {row["health"] for row in report["objects"]} == {"Current"}
    assert cluster.get("Deployment", "a", namespace)["status"]["availableReplicas"] == 2
    assert cluster.get("Job", "d", namespace)["status"]["succeeded"] == 1


@pytest.mark.parametrize(
    ("manifest", "reason"),
    [
        (objects.deployment("web", image="app:broken"), "container app: ImagePullBackOff"),
        (objects.stateful_set("web", image="app:crash"), "container app: CrashLoopBackOff (exit code 1: Error)"),
        (with_init_container(objects.daemon_set("web"), "app:crash"), "init container prepare: CrashLoopBackOff"),
        (objects.job("web", image="app:broken"), "ImagePullBackOff"),
        (objects.job("web", image="app:crash"), "BackoffLimitExceeded"),
        (objects.pod("web", image="app:broken"), "ImagePullBackOff"),
    ],
)
def test_a_rollout_fails_with_its_own_reason_and_not_by_timeout(gitops, manifest, reason):
    gitops.app(wait=True, timeout="1h")
    report = gitops.deploy(manifest)
    assert (report["ready"], report["reason"], report["health"]) == (False, "HealthCheckFailed", "Failed")
    assert reason in report["message"]


def test_an_unschedulable_pod_fails_the_rollout_when_its_grace_ends(gitops, repo, monkeypatch):
    monkeypatch.setattr(pods, "SCHEDULING_GRACE", 3.0)
    gitops.app(wait=True, timeout="1h")
    repo.commit({"all.yaml": [objects.deployment("web", image="app:unschedulable")]})
    api = gitops.daemon()
    eventually(lambda: api.app()["reason"] == "HealthCheckFailed")
    assert api.app()["message"].endswith("Unschedulable")


@pytest.mark.parametrize("strategy", ["RollingUpdate", "Recreate", None])
def test_the_fix_does_not_fail_on_the_pods_of_the_broken_revision(gitops, strategy):
    def workload(image):
        if strategy is None:
            return objects.daemon_set("web", image=image)
        deployment = objects.deployment("web", image=image)
        deployment["spec"]["strategy"] = {"type": strategy}
        return deployment

    gitops.app(wait=True, timeout="1h")
    assert gitops.deploy(workload("app:crash"))["reason"] == "HealthCheckFailed"
    assert gitops.deploy(workload("app:2")).ok()["health"] == "Current"


def test_a_timeout_says_what_is_missing_and_prunes_nothing(gitops, cluster, namespace):
    gitops.deploy(objects.config_map("old"), objects.config_map("kept")).ok()
    manifests = [objects.config_map("kept"), objects.deployment("web", image="app:hang", replicas=2)]
    gitops.app(wait=True, timeout="5s")
    assert "gave up waiting for health after 5s" in gitops.deploy(*manifests)["message"]
    eventually(lambda: "(0 of 2 replicas available)" in gitops.sync()["message"])
    assert cluster.get("ConfigMap", "old", namespace)


def test_pruning_comes_after_health(gitops, repo, cluster, namespace):
    gitops.app(wait=True, timeout="1h")
    gitops.deploy(objects.config_map("old"), objects.config_map("kept")).ok()
    repo.commit({"manifests.yaml": [objects.config_map("kept"), objects.deployment("web", image="app:hang")]})
    api = gitops.daemon()
    eventually(lambda: api.app()["reason"] == "Progressing")
    assert cluster.get("ConfigMap", "old", namespace)
    end_the_hang(cluster, namespace)
    api.ready()
    eventually(lambda: cluster.get("ConfigMap", "old", namespace) is None)


def test_health_is_reported_without_wait_and_pods_are_watched_only_meanwhile(proxied, proxy, repo):
    repo.commit({"all.yaml": [objects.deployment("web", image="app:broken")]})
    api = proxied.daemon()
    eventually(lambda: api.app()["health"] == "Failed")
    assert "ImagePullBackOff" in api.app().ok()["message"]
    assert api.metric("gitopsd_app_healthy") == 0
    eventually(lambda: len(pod_watches()) == 2)

    repo.commit({"all.yaml": [objects.deployment("web")]})
    api.sync()
    eventually(lambda: api.metric("gitopsd_app_healthy") == 1)
    eventually(lambda: not pod_watches())
    proxy.clear()
    api.sync().ok()
    assert not [request for request in proxy.requests if request.path.endswith(("/pods", "/replicasets"))]


def test_waiting_holds_no_worker_and_a_new_commit_interrupts_it(gitops, repo, cluster, namespace):
    gitops.app(path="web", wait=True, timeout="1h")
    gitops.app("other", path="other")
    repo.commit({"web/all.yaml": [objects.deployment("web", image="app:hang")], "other/a.yaml": [objects.secret("a")]})
    api = gitops.daemon(concurrency=1)
    eventually(lambda: api.app()["reason"] == "Progressing")

    repo.commit({"other/b.yaml": [objects.config_map("b")]})
    api.sync("other").ok()
    assert cluster.get("ConfigMap", "b", namespace)
    assert api.app()["reason"] == "Progressing"

    fix = repo.commit({"web/all.yaml": [objects.deployment("web")]})
    api.request("POST", "/api/v1/sync")
    assert api.ready(revision=fix)["health"] == "Current"


def test_a_claim_that_waits_for_its_first_consumer_does_not_hold_up_the_wave_with_the_consumer(gitops, namespace):
    def claim(name, mode):
        wave = {"gitopsd.dev/wave": "-1"}
        fields = {"provisioner": "example.com/none", "volumeBindingMode": mode, "annotations": wave}
        storage_class = objects.manifest("storage.k8s.io/v1", "StorageClass", f"{namespace}-{name}", **fields)
        found = objects.persistent_volume_claim(name, annotations=wave)
        found["spec"]["storageClassName"] = f"{namespace}-{name}"
        return [storage_class, found]

    gitops.app(wait=True)
    manifests = [*claim("late", "WaitForFirstConsumer"), objects.deployment("web")]
    assert gitops.deploy(*manifests).ok().row("late")["health"] == "Current"
    gitops.app()
    row = gitops.deploy(*manifests, *claim("eager", "Immediate")).row("eager")
    assert (row["health"], row["message"]) == ("InProgress", "not bound to a volume")
