"""A revision is judged by what it deployed, and not by what was there before or by a moment of readiness."""

from gitopsd.core.health import pods
from gitopsd.core.release import probation
from gitopsd.reconcile.steps import wait
from gitopsd.sandbox.pods import BEHAVIOUR_ANNOTATION
from tests.rollouts.operating import act, commit, history, reaches, release
from tests.rollouts.steps import waiting_for
from tests.support import objects
from tests.support.waiting import eventually


def behave(cluster, namespace, behaviour):
    [pod] = eventually(lambda: len(found := cluster.list("Pod", namespace)) == 1 and found, 60)
    patch = {"metadata": {"annotations": {BEHAVIOUR_ANNOTATION: behaviour}}}
    cluster.patch("Pod", pod["metadata"]["name"], namespace, patch)


def results(api):
    return [entry["result"] for entry in history(api)]


def test_a_pods_old_container_neither_vouches_for_a_new_image_nor_fails_it(gitops, cluster, namespace):
    def is_observed(image):
        pod = cluster.get("Pod", "web", namespace)
        is_applied = pod["spec"]["containers"][0]["image"] == image
        return is_applied and pod["status"]["observedGeneration"] == pod["metadata"]["generation"]

    def change_to(image):
        revision = commit(gitops, image, objects.pod("web", image=image))
        api.request("POST", "/api/v1/sync")
        eventually(lambda: is_observed(image) and api.app()["revision"] == revision, 60)

    gitops.app(wait=True, timeout="1h")
    commit(gitops, "1", objects.pod("web"))
    api = gitops.daemon()
    api.ready()
    change_to("app:slow")
    assert gitops.plan()["health"] == "InProgress"
    for stuck, reason in (("app:broken", "ImagePullBackOff"), ("app:crash", "CrashLoopBackOff")):
        change_to(stuck)
        assert reason in reaches(api, "HealthCheckFailed")["message"]
        change_to("fix:slow")
        assert gitops.plan()["health"] == "InProgress"
    assert results(api) == ["Progressing", "Failed", "Failed", "Failed", "Failed", "Healthy"]
    release(gitops, api, "2", objects.pod("web", image="app:2"))


def test_a_pod_that_keeps_reporting_another_name_turns_healthy_in_the_end(gitops, monkeypatch):
    def pod(image):
        manifest = objects.pod("web", image=image)
        manifest["spec"]["terminationGracePeriodSeconds"] = 1
        return manifest

    monkeypatch.setattr(pods, "_TIME_TO_REPLACE", 1)
    gitops.app(wait=True, timeout="1h")
    gitops.deploy(pod("app:1")).ok()
    gitops.deploy(pod("app:slow")).ok()


def test_a_fix_in_the_settings_is_not_failed_by_the_crash_loop_before_it(gitops, cluster, namespace, monkeypatch):
    gitops.app(wait=True, timeout="1h")
    commit(gitops, "1", objects.deployment("web", image="app:crash"))
    api = gitops.daemon()
    reaches(api, "HealthCheckFailed")
    monkeypatch.setattr(wait, "_CLOCK_TOLERANCE", 0)
    commit(gitops, "2", objects.deployment("web", image="app:crash"))
    api.request("POST", "/api/v1/sync")
    waiting_for(api, "CrashLoopBackOff")
    behave(cluster, namespace, "ok")
    api.ready()
    assert results(api) == ["Healthy", "Failed"]


def test_a_revision_that_fails_soon_after_turning_healthy_is_no_target_of_a_rollback(gitops, cluster, namespace):
    gitops.app(wait=True)
    good = commit(gitops, "1", objects.deployment("web"))
    api = gitops.daemon()
    api.sync().ok()
    release(gitops, api, "2", objects.deployment("web", image="app:2"))
    behave(cluster, namespace, "crash")
    eventually(lambda: "soon after turning healthy" in history(api)[0]["message"], 60)
    behave(cluster, namespace, "ok")
    api.ready()
    release(gitops, api, "3", objects.deployment("web", image="app:3"))
    assert results(api) == ["Healthy", "Failed", "Healthy"]
    assert act(api, "rollback")["to"]["revision"] == good


def test_an_automatic_rollback_follows_a_failure_only_during_the_probation(gitops, cluster, namespace, monkeypatch):
    gitops.app(autoRollback=True)
    good = commit(gitops, "1", objects.deployment("web"))
    api = gitops.daemon()
    api.sync().ok()
    release(gitops, api, "2", objects.deployment("web", image="app:2"))
    behave(cluster, namespace, "crash")
    report = reaches(api, "RolledBack")
    assert report["revision"] == good and "soon after turning healthy" in report["message"]

    monkeypatch.setattr(probation, "PROBATION", 0)
    release(gitops, api, "3", objects.deployment("web", image="app:3"))
    behave(cluster, namespace, "crash")
    reaches(api, "HealthCheckFailed")
    assert not api.sync()["pinned"]
    assert results(api) == ["Healthy", "Healthy", "Failed", "Healthy"]
