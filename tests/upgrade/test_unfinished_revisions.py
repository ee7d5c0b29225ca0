"""An upgrade while Apps are not at the head of Git: rolled back, frozen, failed, or in the middle of a rollout."""

from gitopsd.sandbox.pods import BEHAVIOUR_ANNOTATION
from tests.rollouts.steps import hook, let_finish
from tests.support import objects
from tests.support.waiting import eventually
from tests.upgrade.test_upgrade import without_new_fields
from tests.upgrade.versions import TODAY

REASONS = {"rolled-back": "RolledBack", "frozen": "Frozen", "failed": "HookFailed", "rolling": "Progressing"}
FROM_VARIABLES = {"substituteFrom": [{"kind": "ConfigMap", "name": "variables"}]}
ALWAYS_FROZEN = [{"kind": "deny", "schedule": "0 * * * *", "duration": "2h"}]


def test_no_revision_begins_or_returns_and_a_downgrade_is_refused(release, gitops, cluster, namespace):
    def configure(name, **spec):
        gitops.app(name, path=name, postBuild=FROM_VARIABLES, wait=True, timeout="30m", **spec)

    def set_variables(**data):
        cluster.apply(objects.config_map("variables", data, namespace=gitops.state_namespace))

    def settings(version):
        return {f"{app}/settings.yaml": objects.config_map(app, {"version": version}) for app in REASONS}

    def reach(reasons):
        def reached():
            assert {app: api.app(app)["reason"] for app in reasons} == reasons
            return True

        eventually(reached, 120)

    def observe():
        found = {app: api.request("GET", f"{api.path_of(app)}/history")[1]["history"] for app in REASONS}
        found["runs"] = sorted(obj["metadata"]["uid"] for obj in cluster.list("Pod", namespace))
        found["versions"] = {app: cluster.get("ConfigMap", app, namespace)["data"] for app in REASONS}
        return found

    def stop():
        api.process.terminate()
        assert api.process.wait(60) == 0

    cluster.create(objects.namespace(gitops.state_namespace))
    set_variables(UNUSED="1")
    gitops.remove("web")
    for app in REASONS:
        configure(app, autoRollback=app == "rolled-back")
    gitops.repo.commit(settings("1") | {f"{app}/hook.yaml": hook(app) for app in REASONS})
    api = release.start(gitops, "--no-leader-election")
    reach(dict.fromkeys(REASONS, "Synced"))
    stop()
    configure("frozen", windows=ALWAYS_FROZEN)
    slow = objects.deployment("slow")
    slow["spec"]["template"]["metadata"]["annotations"] = {BEHAVIOUR_ANNOTATION: "hang"}
    troubles = {
        "rolled-back/check.yaml": objects.job("check", image="app:crash"),
        "failed/hook.yaml": hook("failed", image="app:crash"),
        "rolling/slow.yaml": [slow, hook("afterwards", "PostSync")],
    }
    gitops.repo.commit(settings("2") | troubles)
    api = release.start(gitops, "--no-leader-election")
    reach(REASONS)
    # The Pods of the hooks' earlier runs and of the pruned Job go in the background.
    eventually(lambda: len(cluster.list("Pod", namespace)) == len(REASONS) + 1, 60)
    before = observe()
    stop()

    api = TODAY.start(gitops, "--no-leader-election")
    reach(REASONS)
    assert without_new_fields(observe(), before) == before
    passes = {app: api.metric("gitopsd_reconcile_total", name=app) for app in REASONS}
    set_variables(UNUSED="2")
    eventually(lambda: all(api.metric("gitopsd_reconcile_total", name=app) > passes[app] for app in REASONS), 60)
    reach(REASONS)
    assert without_new_fields(observe(), before) == before

    let_finish(cluster, namespace, "slow")
    reach({"rolling": "Synced"})
    assert cluster.get("Job", "afterwards", namespace)
    stop()
    api = release.start(gitops, "--no-leader-election")
    reach({"rolling": "NewerStateFormat"})
