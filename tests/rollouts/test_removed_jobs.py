"""How a Job or Pod ended still counts once it is gone."""

from dataclasses import replace

import pytest

from gitopsd.reconcile.steps import outcomes
from gitopsd.sandbox.pods import BEHAVIOUR_ANNOTATION
from tests.fleets.test_shards import Shard
from tests.rollouts.operating import history, reaches
from tests.rollouts.steps import in_wave, waiting_for
from tests.support import objects
from tests.support.waiting import eventually


def expiring(name, image="app:1", **rest):
    job = objects.job(name, image=image, **rest)
    job["spec"]["ttlSecondsAfterFinished"] = 0
    return job


def runs(cluster, namespace, name):
    """How many Jobs of this name have started a Pod."""
    started = (event for event in cluster.list("Event", namespace) if event["reason"] == "SuccessfulCreate")
    return len({event["involvedObject"]["uid"] for event in started if event["involvedObject"]["name"] == name})


def gone(cluster, namespace):
    eventually(lambda: not cluster.list("Job", namespace), 60)


def end(cluster, namespace, name, behaviour):
    [pod] = eventually(lambda: cluster.list("Pod", namespace, f"app={name}"), 60)
    patch = {"metadata": {"annotations": {BEHAVIOUR_ANNOTATION: behaviour}}}
    cluster.patch("Pod", pod["metadata"]["name"], namespace, patch)


def forget_events(cluster, namespace, name):
    """Stands in for the hour after which the server drops them."""
    reasons = ("Completed", "BackoffLimitExceeded")

    def last_events():
        events = cluster.list("Event", namespace)
        return [one for one in events if one["involvedObject"]["name"] == name and one["reason"] in reasons]

    for event in eventually(last_events, 60):
        cluster.delete("Event", event["metadata"]["name"], namespace)


def test_a_failed_job_blocks_dependents_after_its_ttl_until_a_trigger_or_a_new_revision(gitops, cluster, namespace):
    gitops.app(path="migrate", wait=True)
    gitops.app("shop", path="shop", dependsOn=[{"name": "web"}])
    gitops.repo.commit({"migrate/a.yaml": expiring("migrate", "app:crash"), "shop/a.yaml": objects.config_map("shop")})
    api = gitops.daemon()
    eventually(lambda: "BackoffLimitExceeded, and was removed" in reaches(api, "HealthCheckFailed")["message"], 60)
    api.stop()
    gone(cluster, namespace)
    forget_events(cluster, namespace, "migrate")
    reasons = {name: report["reason"] for name, report in gitops.sync().items()}
    assert reasons == {"web": "HealthCheckFailed", "shop": "DependencyNotReady"}
    assert gitops.sync("shop")["reason"] == "DependencyNotReady"
    assert gitops.plan("web").actions == {"Job/migrate": "created"}

    api = gitops.daemon()
    assert api.sync()["web"]["reason"] == "HealthCheckFailed"
    assert (history(api)[0]["result"], runs(cluster, namespace, "migrate")) == ("Failed", 1)
    assert api.sync("web")["reason"] == "HealthCheckFailed"
    eventually(lambda: runs(cluster, namespace, "migrate") == 2)
    gone(cluster, namespace)
    gitops.repo.commit({"migrate/b.yaml": objects.config_map("other")})
    assert api.sync()["web"]["reason"] == "HealthCheckFailed"
    eventually(lambda: runs(cluster, namespace, "migrate") == 3)
    assert cluster.get("ConfigMap", "shop", namespace) is None

    gone(cluster, namespace)
    gitops.repo.commit({"migrate/a.yaml": expiring("migrate")})
    api.sync()
    api.ready("shop")


def test_a_job_that_succeeded_stays_healthy_for_checks_and_dependents(gitops, cluster, namespace):
    gitops.app(path="migrate", healthChecks=[{"kind": "Job", "name": "migrate"}], timeout="1h")
    gitops.app("shop", path="shop", dependsOn=[{"name": "web"}])
    gitops.repo.commit({"migrate/a.yaml": expiring("migrate"), "shop/a.yaml": objects.config_map("shop")})
    gitops.sync("web").ok()
    gone(cluster, namespace)
    forget_events(cluster, namespace, "migrate")
    gitops.sync("shop").ok()
    report = gitops.sync("web").ok()
    assert (report["health"], report.actions) == ("Current", {"Job/migrate": "skipped"})


def test_a_failed_job_holds_back_the_next_wave_after_its_ttl(gitops, cluster, namespace):
    manifests = in_wave(0, expiring, "migrate", image="app:crash"), in_wave(1, objects.config_map, "later")
    assert gitops.deploy(*manifests)["reason"] == "HealthCheckFailed"
    gone(cluster, namespace)
    assert gitops.sync()["reason"] == "HealthCheckFailed"
    assert cluster.get("ConfigMap", "later", namespace) is None


def test_a_failed_job_or_pod_that_is_deleted_runs_again_only_by_a_trigger(gitops, cluster, namespace):
    pod = objects.pod("once", image="app:crash")
    pod["spec"]["restartPolicy"] = "Never"
    gitops.repo.commit({"all.yaml": [pod, objects.job("task", image="app:crash")]})
    api = gitops.daemon()

    def rows():
        return {(row["action"], row["health"]) for row in api.app()["objects"]}

    eventually(lambda: {health for _, health in rows()} == {"Failed"}, 60)
    cluster.delete("Pod", "once", namespace)
    cluster.delete("Job", "task", namespace)
    eventually(lambda: not cluster.list("Pod", namespace), 60)
    api.sync()
    api.stop()
    report = gitops.sync()
    assert (report["health"], set(report.actions.values())) == ("Failed", {"skipped"})
    assert set(gitops.sync("web").actions.values()) == {"created"}


@pytest.mark.parametrize("by_earlier_version", [False, True])
def test_jobs_that_end_and_expire_while_nothing_runs_are_judged_by_their_events(
    gitops, cluster, namespace, monkeypatch, by_earlier_version
):
    endings = {"passes": "ok", "fails": "crash", "unseen": "ok", "unawaited": "ok"}
    gitops.remove("web")
    for name in endings:
        gitops.app(name, path=name, wait=name != "unawaited", timeout="1h")
    gitops.repo.commit({f"{name}/a.yaml": expiring(name, "app:hang") for name in endings})
    with monkeypatch.context() as patch:
        if by_earlier_version:
            patch.setattr(outcomes, "_with_outcome", lambda *given: replace(given[3], outcome=None))
        api = gitops.daemon()
        for name in ("passes", "fails", "unseen"):
            waiting_for(api, "health", name)
        api.ready("unawaited")
        api.stop()
    for name, behaviour in endings.items():
        end(cluster, namespace, name, behaviour)
    gone(cluster, namespace)
    forget_events(cluster, namespace, "unseen")
    forget_events(cluster, namespace, "unawaited")
    eventually(lambda: {"Completed", "BackoffLimitExceeded"} <= {e["reason"] for e in cluster.list("Event", namespace)})

    reports = gitops.sync()
    reasons = {name: report["reason"] for name, report in reports.items()}
    assert reasons == {"passes": "Synced", "fails": "HealthCheckFailed", "unseen": "Unhealthy", "unawaited": "Synced"}
    assert "before anyone saw how it ended" in reports["unseen"]["message"]
    assert "before anyone saw how it ended" in reports["unawaited"]["notes"][0]
    actions = {name: gitops.plan(name).row(name)["action"] for name in endings}
    assert actions == {"passes": "skipped", "fails": "created", "unseen": "created", "unawaited": "skipped"}


def test_a_failed_job_blocks_a_dependent_on_another_shard_after_its_ttl(gitops, cluster, namespace):
    gitops.app(path="migrate", wait=True)
    gitops.app("shop", path="shop", dependsOn=[{"name": "web"}])
    gitops.repo.commit({"migrate/a.yaml": expiring("migrate", "app:crash"), "shop/a.yaml": objects.config_map("shop")})
    default, blue = (Shard(gitops, name).sees(shop="blue").start() for name in ("", "blue"))
    eventually(lambda: "was removed" in reaches(default, "HealthCheckFailed")["message"], 60)
    gone(cluster, namespace)
    default.sync()
    assert blue.sync()["reason"] == "DependencyNotReady"
    assert cluster.get("ConfigMap", "shop", namespace) is None
