"""HelmReleases in place, driven by the real CLI."""

from gitopsd.core.helm.record import ReleaseRecord
from gitopsd.core.helm.snapshots import snapshot_of
from tests.flux.scene import condition
from tests.helm.releases import Helm, chart_of, hook_job, records_in, uids
from tests.support.objects import config_map, deployment
from tests.support.waiting import eventually

CHART = {"spec": {"chart": "./app", "sourceRef": {"kind": "GitRepository", "name": "fleet"}}}


def reasons(body):
    return {one["type"]: (one["status"], one["reason"]) for one in body["status"]["conditions"]}


def revisions(body):
    return [(one["version"], one["action"], one["status"]) for one in body["status"]["history"]]


def test_the_cli_drives_a_release_from_creation_to_deletion(flux):
    namespace, facts = flux.namespace, config_map("facts", {"colour": "{{ .Values.colour }}"})
    flux.repo.commit(chart_of(facts, deployment("web"), hook_job("migrate", "pre-upgrade")))
    flux.apply(flux.repository(), flux.config_map("values-b2", **{"values.yaml": "colour: red"}))
    flux.daemon()

    source = ("--source=GitRepository/fleet", "--chart=./app", "--values-from=ConfigMap/values-b2", "--interval=1h")
    flux.cli("create", "helmrelease", "web", *source)
    installed = f"Helm install succeeded for release {namespace}/web.v1 with chart shop@1.0.0"
    assert installed in flux.cli("get", "helmreleases").stdout
    assert "chartVersion: 1.0.0" in flux.cli("debug", "helmrelease", "web", "--show-history").stdout
    status = flux.get("HelmRelease", "web")["status"]
    assert (status["helmChart"], status["storageNamespace"]) == (f"{namespace}/{namespace}-web", namespace)
    assert {"id": f"{namespace}_web_apps_Deployment", "v": "v1"} in status["inventory"]["entries"]
    assert flux.get("ConfigMap", "facts")["metadata"]["labels"]["helm.toolkit.fluxcd.io/name"] == "web"
    assert "helm.toolkit.fluxcd.io/name: web" in records_in(flux.cluster, namespace)[1]["manifest"]

    # Neither drift nor a broken Pod makes it less than ready, and only a forced reconcile is an upgrade.
    flux.cluster.kubectl("set", "image", "deployment/web", "*=app:crash", "-n", namespace)
    flux.cli("reconcile", "helmrelease", "web")
    assert revisions(flux.get("HelmRelease", "web")) == [(1, "install", "deployed")]
    flux.cli("reconcile", "helmrelease", "web", "--force")
    assert revisions(flux.get("HelmRelease", "web")) == [(2, "upgrade", "deployed"), (1, "install", "superseded")]
    assert flux.get("Job", "migrate") and "crash" not in str(flux.get("Deployment", "web")["spec"])
    flux.cluster.patch("HelmRelease", "web", namespace, {"metadata": {"annotations": None}})
    flux.cli("reconcile", "helmrelease", "web", "--reset")
    assert list(records_in(flux.cluster, namespace)) == [1, 2]

    # A generated name is followed, once the release is resumed.
    flux.cli("suspend", "helmrelease", "web")
    flux.apply(flux.config_map("values-2456789bcd", **{"values.yaml": "colour: blue"}))
    changes = {"valuesFrom": [{"kind": "ConfigMap", "name": "values-2456789bcd"}]}
    changes["uninstall"] = {"deletionPropagation": "orphan"}
    flux.cluster.patch("HelmRelease", "web", namespace, {"spec": changes})
    flux.cli("resume", "helmrelease", "web")
    assert flux.get("ConfigMap", "facts")["data"] == {"colour": "blue"}

    pods = uids(flux.cluster, "ReplicaSet", namespace)
    flux.cli("delete", "helmrelease", "web", "--silent")
    eventually(lambda: flux.get("HelmRelease", "web") is None)
    assert flux.get("Deployment", "web") is None and not records_in(flux.cluster, namespace)
    assert uids(flux.cluster, "ReplicaSet", namespace) == pods


def test_failures_are_told_in_the_words_of_flux_and_can_be_reset(flux):
    check = hook_job("check", "post-upgrade", image="app:{{ .Values.check }}")
    flux.repo.commit(chart_of(config_map("facts"), check, hook_job("probe", "test", image="app:{{ .Values.probe }}")))
    defaults = {"rollback": {"cleanupOnFail": True, "recreate": True}, "test": {"enable": True}, "maxHistory": 0}

    def release(check="1", probe="1", **upgrade):
        values = {"check": check, "probe": probe}
        upgrade["crds"] = "CreateReplace"
        flux.apply(flux.resource("HelmRelease", "web", chart=CHART, values=values, upgrade=upgrade, **defaults))

    def stalled(attempts, records):
        def found():
            body = flux.get("HelmRelease", "web")
            stall = condition(body, "Stalled")
            assert stall.get("observedGeneration") == body["metadata"]["generation"], body["status"]
            assert stall["message"] == f"Failed to upgrade after {attempts} attempt(s)"
            assert (body["status"]["upgradeFailures"], revisions(body)[0][0]) == (attempts, records)
            return body

        return eventually(found, 90)

    flux.apply(flux.repository())
    release()
    flux.daemon()
    body = flux.ready("HelmRelease", "web")
    assert condition(body)["message"].endswith("shop@1.0.0: 1 test hook completed successfully")
    assert body["status"]["history"][0]["testHooks"]["probe"]["phase"] == "Succeeded"

    release(check="crash", remediation={"remediateLastFailure": True})
    body = stalled(1, records=3)
    assert reasons(body) == {
        "Stalled": ("True", "RetriesExceeded"),
        "Ready": ("False", "RollbackSucceeded"),
        "Remediated": ("True", "RollbackSucceeded"),
        "Released": ("False", "UpgradeFailed"),
    }
    assert revisions(body) == [(3, "rollback", "deployed"), (2, "upgrade", "failed"), (1, "install", "superseded")]
    # The CLI would wait for its whole timeout, as it does under Flux.
    reset = {f"reconcile.fluxcd.io/{key}": "now" for key in ("requestedAt", "resetAt")}
    flux.cluster.patch("HelmRelease", "web", flux.namespace, {"metadata": {"annotations": reset}})
    assert stalled(1, records=5)["status"]["lastHandledResetAt"]

    release()
    assert reasons(flux.ready("HelmRelease", "web"))["Released"] == ("True", "UpgradeSucceeded")

    # With no remediation the failure stays, until an edit that deploys nothing new gives it another try.
    release(probe="crash")
    assert reasons(stalled(1, records=6))["Ready"] == ("False", "TestFailed")
    before = flux.get("Job", "probe")["metadata"]["uid"]
    release(probe="crash", timeout="10m")
    stalled(1, records=6)
    assert flux.get("Job", "probe")["metadata"]["uid"] != before
    release()
    assert "upgradeFailures" not in flux.ready("HelmRelease", "web")["status"]


def test_what_flux_left_behind_is_neither_tried_again_nor_leaked(flux, tools, tmp_path):
    namespace = flux.namespace
    kept = config_map("kept", annotations={"helm.sh/resource-policy": "keep"})
    facts = config_map("facts", {"colour": "{{ .Values.colour }}"})
    flux.repo.commit(chart_of(facts, kept, hook_job("bye", "pre-delete")))
    helm = Helm(tools.need("helm")["helm"], flux.cluster.kubeconfig, namespace, tmp_path)
    for colour in ("good", "bad"):
        helm.upgrade(flux.repo.path / "app", f"--set=colour={colour}")
    helm.run("rollback", "web", 1)
    body = flux.resource("HelmRelease", "web", chart=CHART, values={"colour": "bad"})
    body["metadata"]["finalizers"] = ["finalizers.fluxcd.io"]
    flux.apply(flux.repository(), body)
    history = [snapshot_of(ReleaseRecord(records_in(flux.cluster, namespace)[3]))]
    flux.cluster.patch("HelmRelease", "web", namespace, {"status": {"history": history}}, subresource="status")
    flux.daemon()

    assert "revision 3" in flux.fails("HelmRelease", "web", reason="RolledBack")["message"]
    assert flux.get("ConfigMap", "facts")["data"] == {"colour": "good"}

    flux.cli("delete", "helmrelease", "web", "--silent")
    eventually(lambda: flux.get("HelmRelease", "web") is None, 60)
    assert flux.get("Job", "bye") and flux.get("ConfigMap", "kept")
    assert flux.get("ConfigMap", "facts") is None and not records_in(flux.cluster, namespace)
