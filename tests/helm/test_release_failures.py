"""What follows a failed install, upgrade or test of a release."""

import pytest

from tests.helm.releases import chart_of, deploy, hook_job, records_in, template, uids, value_of, when
from tests.support import objects
from tests.support.objects import config_map, deployment, job
from tests.support.waiting import eventually

IMAGE = "app:{{ .Values.tag }}"
FACTS = config_map("facts", {"tag": "{{ .Values.tag }}"})
EXTRAS = [config_map(f"extra-{number}") for number in range(8)]


def failing_after(event, *more):
    """With the tag `crash`, the hook fails, and the chart has many more objects."""
    files = {"templates/extras.yaml": when('eq .Values.tag "crash"', *EXTRAS)}
    return chart_of(FACTS, hook_job("check", event, image=IMAGE), *more, files=files)


def sync(gitops, tag, **helm):
    deploy(gitops, helm={"values": {"tag": tag}, **helm})
    return gitops.sync()


def maps(cluster, namespace):
    return uids(cluster, "ConfigMap", namespace).keys() - {"kube-root-ca.crt"}


def tag(cluster, namespace):
    return cluster.get("ConfigMap", "facts", namespace)["data"]["tag"]


def test_with_no_remediation_a_failed_install_stays_and_its_fix_is_an_upgrade(gitops, cluster, namespace, release):
    gitops.repo.commit(failing_after("post-install"))
    assert sync(gitops, "crash")["reason"] == "HookFailed"
    assert gitops.sync()["reason"] == "HookFailed"
    assert release.history() == [(1, "failed")] and "Job" in release.descriptions()[0]
    assert tag(cluster, namespace) == "crash"
    deploy(gitops, helm={"values": {"tag": "v1"}}, pruneGuard={"maxPercent": 100})
    gitops.sync().ok()
    assert release.history() == [(1, "failed"), (2, "deployed")]


def test_a_failed_upgrade_is_rolled_back_and_retried_as_often_as_asked(gitops, cluster, namespace, release):
    gitops.repo.commit(failing_after("post-upgrade", hook_job("undo", "pre-rollback")))
    settings = {"upgrade": {"remediation": {"retries": 1}}, "maxHistory": 0}
    sync(gitops, "v1", **settings).ok()
    report = sync(gitops, "crash", **settings)
    assert report["reason"] == "RolledBack" and "until Git changes" in report["message"]
    expected = [(1, "superseded"), (2, "failed"), (3, "superseded"), (4, "failed"), (5, "deployed")]
    assert release.history() == expected
    assert release.descriptions()[2::2] == ["Rollback to 1", "Rollback to 3"]
    assert (maps(cluster, namespace), tag(cluster, namespace)) == ({"facts"}, "v1")
    assert "undo" in uids(cluster, "Job", namespace)

    assert gitops.sync()["reason"] == "RolledBack" and release.history() == expected
    sync(gitops, "v2", **settings).ok()
    assert release.history()[-1] == (6, "deployed")


def test_the_last_failure_stays_if_it_is_not_to_be_remediated(gitops, cluster, namespace, release):
    gitops.repo.commit(failing_after("post-upgrade"))
    settings = {"upgrade": {"remediation": {"retries": 1, "remediateLastFailure": False}}}
    sync(gitops, "v1", **settings).ok()
    assert sync(gitops, "crash", **settings)["reason"] == "HookFailed"
    assert (release.history()[-2:], tag(cluster, namespace)) == ([(3, "deployed"), (4, "failed")], "crash")


def test_an_unhealthy_upgrade_is_rolled_back_by_the_daemon(gitops, cluster, namespace, release):
    gitops.repo.commit(chart_of(deployment("shop", image=IMAGE), files={"values.yaml": "tag: v1"}))
    deploy(gitops, helm={"upgrade": {"remediation": {"remediateLastFailure": True}}}, wait=True)
    daemon = gitops.daemon()
    daemon.ready()
    gitops.repo.commit({"app/values.yaml": "tag: crash"})
    assert daemon.sync()["reason"] == "RolledBack"
    assert release.history() == [(1, "superseded"), (2, "failed"), (3, "deployed")]
    assert (
        cluster.get("Deployment", "shop", namespace)["spec"]["template"]["spec"]["containers"][0]["image"] == "app:v1"
    )


def test_a_failed_install_is_uninstalled_and_tried_again_as_an_install(proxied, proxy, cluster, namespace, release):
    claim = objects.persistent_volume_claim("data")
    proxied.repo.commit(failing_after("post-install", claim, hook_job("farewell", "pre-delete")))
    settings = {"install": {"remediation": {"retries": 1, "remediateLastFailure": True}}}
    report = sync(proxied, "crash", **settings)
    assert report["reason"] == "RolledBack" and report["message"].startswith("uninstalled until Git changes")
    started = [one.path.rsplit("/", 1)[1] for one in proxy.writes() if "/jobs/" in one.path and "force" in one.query]
    assert started == ["check", "farewell", "check", "farewell"]
    assert (release.history(), maps(cluster, namespace)) == ([], set())
    data = uids(cluster, "PersistentVolumeClaim", namespace)

    assert proxied.sync()["reason"] == "RolledBack" and release.history() == []
    sync(proxied, "v1", **settings).ok()
    assert (release.history(), uids(cluster, "PersistentVolumeClaim", namespace)) == ([(1, "deployed")], data)


def test_an_uninstall_as_the_remediation_of_an_upgrade_waits_for_the_guard(gitops, cluster, namespace, release):
    many = [config_map(f"in-use-{number}") for number in range(8)]
    gitops.repo.commit(
        chart_of(FACTS, *many, hook_job("check", "post-upgrade", image=IMAGE), hook_job("wipe", "pre-delete"))
    )
    remediation = {"strategy": "uninstall", "remediateLastFailure": True}
    settings = {"upgrade": {"remediation": remediation}, "uninstall": {"keepHistory": True}}
    sync(gitops, "v1", **settings).ok()
    assert sync(gitops, "crash", **settings)["reason"] == "PruneHeld"
    assert len(maps(cluster, namespace)) == 9 and "wipe" not in uids(cluster, "Job", namespace)

    daemon = gitops.daemon()
    eventually(lambda: daemon.app()["reason"] == "PruneHeld")
    status, reply = daemon.request("POST", f"{daemon.path_of()}/approve")
    assert status == 200, reply
    eventually(lambda: release.history() == [(1, "superseded"), (2, "uninstalled")])
    assert not maps(cluster, namespace) and "wipe" in uids(cluster, "Job", namespace)


def test_a_chart_that_was_running_with_no_record_is_never_uninstalled_as_a_failed_install(gitops, cluster, namespace):
    gitops.repo.commit(failing_after("post-install,post-upgrade"))
    gitops.app(path="app", helm={"values": {"tag": "v1"}})
    gitops.sync().ok()
    assert sync(gitops, "crash", install={"remediation": {"remediateLastFailure": True}})["reason"] == "HookFailed"
    assert "facts" in maps(cluster, namespace)


def test_cleanup_on_fail_deletes_only_what_the_upgrade_created(gitops, cluster, namespace, release):
    gitops.repo.commit(failing_after("post-upgrade"))
    sync(gitops, "v1", upgrade={"cleanupOnFail": True}).ok()
    assert sync(gitops, "crash", upgrade={"cleanupOnFail": True})["message"].startswith("cleaned up until Git changes")
    assert (maps(cluster, namespace), tag(cluster, namespace)) == ({"facts"}, "crash")
    cluster.delete("ConfigMap", "facts", namespace)
    assert gitops.sync()["reason"] == "RolledBack"
    assert (maps(cluster, namespace), release.history()) == ({"facts"}, [(1, "deployed"), (2, "failed")])
    sync(gitops, "v2", upgrade={"cleanupOnFail": True}).ok()
    assert release.history()[-1] == (3, "deployed")


def test_retry_on_failure_runs_the_hook_again_in_place(gitops, cluster, namespace, release):
    strategy = {"name": "RetryOnFailure", "retryInterval": "1s"}
    deploy(gitops, failing_after("post-install"), helm={"values": {"tag": "crash"}, "install": {"strategy": strategy}})
    gitops.daemon()
    first = eventually(lambda: uids(cluster, "Job", namespace)["check"])
    facts = uids(cluster, "ConfigMap", namespace)["facts"]
    eventually(lambda: uids(cluster, "Job", namespace)["check"] != first)
    assert (release.history(), uids(cluster, "ConfigMap", namespace)["facts"]) == ([(1, "failed")], facts)


def test_a_failing_test_fails_the_revision_and_is_remediated(gitops, cluster, namespace, release):
    gitops.repo.commit(chart_of(FACTS, deployment("shop"), hook_job("smoke", "test", image=IMAGE)))
    sync(gitops, "v1", test=True).ok()
    report = sync(gitops, "crash", test=True)
    assert report["reason"] == "HookFailed" and "test hook" in report["message"]
    assert release.history()[-1] == (2, "deployed")
    assert [record["hooks"][0]["last_run"]["phase"] for record in records_in(cluster, namespace).values()] == [
        "Succeeded",
        "Failed",
    ]
    remediation = {"remediation": {"remediateLastFailure": True}}
    assert sync(gitops, "crash", test=True, upgrade=remediation)["reason"] == "RolledBack"
    assert (release.descriptions()[-1], tag(cluster, namespace)) == ("Rollback to 1", "v1")


def test_a_failing_test_that_is_ignored_is_a_note(gitops):
    gitops.repo.commit(chart_of(FACTS, hook_job("smoke", "test", image=IMAGE)))
    report = sync(gitops, "crash", test=True, install={"remediation": {"ignoreTestFailures": True}}).ok()
    assert any("smoke failed" in note for note in report["notes"])
    assert gitops.sync().ok()["notes"] == report["notes"]


def test_force_recreates_an_object_whose_immutable_field_changes(gitops, cluster, namespace, release):
    gitops.repo.commit(chart_of(job("once", image=IMAGE)))
    sync(gitops, "v1").ok()
    before = uids(cluster, "Job", namespace)
    assert sync(gitops, "v2")["reason"] == "ValidationFailed"
    assert (uids(cluster, "Job", namespace), release.history()) == (before, [(1, "deployed")])
    assert sync(gitops, "v2", upgrade={"force": True}).ok().actions == {"Job/once": "recreated"}
    assert release.history()[-1] == (2, "deployed")


@pytest.mark.parametrize(
    ("policy", "versions", "has_new"),
    [("Skip", ["v1"], False), ("Create", ["v1"], True), ("CreateReplace", ["v1", "v2"], True)],
)
def test_an_upgrade_treats_crds_as_its_policy_says(gitops, cluster, namespace, policy, versions, has_new):
    group = f"{namespace}.example.com"
    old, new = objects.crd("Widget", group), objects.crd("Gadget", group)
    gitops.repo.commit(chart_of(FACTS, objects.custom_resource(old, "one"), files={"crds/all.yaml": template(old)}))
    sync(gitops, "v1", upgrade={"crds": policy}).ok()
    gitops.repo.commit({"app/crds/all.yaml": template(objects.crd("Widget", group, versions=("v1", "v2")), new)})
    gitops.sync().ok()
    sync(gitops, "v2", upgrade={"crds": policy}).ok()
    widgets = cluster.get("CustomResourceDefinition", f"widgets.{group}")
    assert [version["name"] for version in widgets["spec"]["versions"]] == versions
    assert (cluster.get("CustomResourceDefinition", f"gadgets.{group}") is not None) == has_new


def test_a_half_applied_upgrade_is_rolled_back_with_self_healing_off(gitops, cluster, namespace):
    first = deployment("shop", image=IMAGE, annotations={"gitopsd.dev/wave": "-1"})
    gitops.repo.commit(chart_of(first, FACTS))
    for version in ("v1", "crash"):
        settings = {"values": {"tag": version}, "upgrade": {"remediation": {"remediateLastFailure": True}}}
        deploy(gitops, helm=settings, selfHeal=False)
        report = gitops.sync()
    assert report["reason"] == "RolledBack"
    assert (
        cluster.get("Deployment", "shop", namespace)["spec"]["template"]["spec"]["containers"][0]["image"] == "app:v1"
    )


def test_the_next_try_of_an_install_has_the_password_that_its_volume_has_seen(gitops, cluster, namespace):
    login = objects.manifest("v1", "Secret", "login", stringData={"password": "{{ randAlphaNum 20 }}"})
    gitops.repo.commit(failing_after("post-install", login))
    sync(gitops, "crash")
    password, settings = (
        value_of(cluster, "login", namespace),
        {"remediation": {"retries": 1, "remediateLastFailure": True}},
    )
    deploy(gitops, helm={"values": {"tag": "crash"}, "install": settings}, pruneGuard={"maxPercent": 100})
    assert gitops.sync()["reason"] == "RolledBack" and not maps(cluster, namespace)
    sync(gitops, "v1").ok()
    assert value_of(cluster, "login", namespace) == password


def test_an_unhealthy_release_that_is_only_taken_over_is_not_remediated(gitops, cluster, namespace, release):
    gitops.repo.commit(chart_of(deployment("shop", image="app:crash")))
    release.upgrade(gitops.repo.path / "app")
    remediation = {"remediation": {"strategy": "uninstall", "retries": 1}}
    deploy(gitops, helm={"install": {"remediation": {"retries": 1}}, "upgrade": remediation}, wait=True)
    assert gitops.sync()["reason"] == "HealthCheckFailed"
    assert cluster.get("Deployment", "shop", namespace) and release.history() == [(1, "deployed")]


def test_a_fix_that_waits_for_a_trigger_is_not_taken_for_the_failure(gitops, cluster, namespace):
    gitops.repo.commit(failing_after("post-upgrade"))
    sync(gitops, "v1").ok()
    sync(gitops, "crash")
    settings = {"values": {"tag": "v2"}, "upgrade": {"remediation": {"remediateLastFailure": True}}}
    deploy(gitops, helm=settings, mode="manual", pruneGuard={"maxPercent": 100})
    assert gitops.sync()["reason"] == "OutOfSync"
    gitops.sync("web").ok()
    assert tag(cluster, namespace) == "v2"


@pytest.mark.parametrize("policy", ["Create", "CreateReplace"])
def test_two_releases_share_the_crds_of_their_chart(gitops, namespace, policy):
    definition = objects.crd("Widget", f"{namespace}.example.com")
    widget = objects.custom_resource(definition, "{{ .Release.Name }}")
    gitops.repo.commit(chart_of(widget, files={"crds/widget.yaml": template(definition)}))
    for name in ("web", "second"):
        deploy(gitops, name=name, helm={"install": {"crds": policy}})
        assert gitops.sync(name).ok().actions[f"Widget/{name}"] == "created"


def test_a_rollback_brings_back_the_password_that_the_failed_upgrade_dropped(gitops, cluster, namespace):
    login = objects.manifest("v1", "Secret", "login", stringData={"password": "{{ randAlphaNum 20 }}"})
    gitops.repo.commit(failing_after("post-upgrade") | {"app/templates/login.yaml": when('eq .Values.tag "v1"', login)})
    settings = {"remediation": {"remediateLastFailure": True}}
    sync(gitops, "v1", upgrade=settings).ok()
    password, before = value_of(cluster, "login", namespace), uids(cluster, "Secret", namespace)["login"]
    assert sync(gitops, "crash", upgrade=settings)["reason"] == "RolledBack"
    assert uids(cluster, "Secret", namespace)["login"] != before and value_of(cluster, "login", namespace) == password


def test_a_rollback_with_helm_ends_the_rollout_that_is_under_way(gitops, cluster, namespace, release):
    files = {"values.yaml": "tag: v1"}
    deploy(
        gitops, chart_of(deployment("shop", image=IMAGE), hook_job("announce", "post-upgrade"), files=files), wait=True
    )
    daemon = gitops.daemon()
    daemon.ready()
    gitops.repo.commit({"app/values.yaml": "tag: hang"})
    daemon.request("POST", "/api/v1/sync")
    eventually(lambda: "waiting for health" in daemon.app()["message"])
    release.run("rollback", "web", "1")
    eventually(lambda: daemon.app()["failed"])
    assert daemon.sync()["reason"] == "Contested" and not uids(cluster, "Job", namespace)
    assert daemon.request("GET", f"{daemon.path_of()}/history")[1]["history"][0]["result"] == "Failed"

    gitops.repo.commit({"app/values.yaml": "tag: v2"})
    daemon.sync().ok()
    assert release.history()[-2:] == [(2, "superseded"), (3, "deployed")]


def test_a_manual_app_shows_its_failure_until_a_trigger_tries_again(gitops, release):
    gitops.repo.commit(failing_after("post-upgrade"))
    for version in ("v1", "crash"):
        deploy(gitops, helm={"values": {"tag": version}, "upgrade": {"remediation": {"retries": 1}}}, mode="manual")
        report = gitops.sync("web")
    assert report["reason"] == "RolledBack" and "post-upgrade hook" in report["message"]
    eventually(lambda: "until Git changes" in gitops.sync("web")["message"])
    assert release.history()[-1] == (5, "deployed")
