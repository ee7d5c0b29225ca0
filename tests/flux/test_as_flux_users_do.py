"""Habits of Flux's users that our own documents refuse, or answer otherwise."""

import base64
import gzip

from tests.flux.scene import condition
from tests.flux.test_helm_releases import CHART, revisions
from tests.flux.test_switching import report, reported
from tests.helm.releases import Helm, chart_of, hook_job
from tests.support.objects import config_map, deployment, service_account
from tests.support.waiting import eventually


def holder_of(flux, name):
    return flux.get("ConfigMap", name)["metadata"]["labels"]["kustomize.toolkit.fluxcd.io/name"]


def grant(flux, account):
    flux.cluster.create(service_account(account, namespace=flux.namespace))
    subject = f"--serviceaccount={flux.namespace}:{account}"
    flux.cluster.kubectl("create", "rolebinding", account, "--clusterrole=cluster-admin", subject, "-n", flux.namespace)


def test_two_kustomizations_share_an_object_and_it_outlives_the_first(flux):
    shared = flux.config_map("shared", size="1")
    flux.repo.commit({"a/all.yaml": [shared, flux.config_map("a")], "b/all.yaml": [shared, flux.config_map("b")]})
    flux.apply(flux.repository(), flux.kustomization("a"), flux.kustomization("b", dependsOn=[{"name": "a"}]))
    flux.daemon()
    flux.ready("Kustomization", "b")
    uid = flux.get("ConfigMap", "shared")["metadata"]["uid"]
    assert holder_of(flux, "shared") == "a" and flux.get("ConfigMap", "b")

    flux.repo.commit({"b/all.yaml": [flux.config_map("shared", size="2"), flux.config_map("b", new="yes")]})
    flux.fetch()

    assert "shared differs" in flux.fails("Kustomization", "b")["message"]
    assert flux.get("ConfigMap", "b")["data"] and flux.get("ConfigMap", "shared")["data"] == {"size": "1"}

    commit = flux.repo.commit({"b/all.yaml": [shared, flux.config_map("b")]})
    flux.fetch()
    flux.apply(flux.kustomization("b"))
    flux.ready("Kustomization", "b", revision=commit)
    flux.cluster.delete("Kustomization", "a", flux.namespace)

    eventually(lambda: flux.get("Kustomization", "a") is None, 60)
    assert (holder_of(flux, "shared"), flux.get("ConfigMap", "shared")["metadata"]["uid"]) == ("b", uid)


def test_the_platform_takes_an_object_that_a_tenant_had_first(flux):
    grant(flux, "tenant")
    flux.repo.commit({f"{who}/a.yaml": flux.config_map("limits", by=who) for who in ("tenant", "platform")})
    flux.apply(flux.repository(), flux.kustomization("tenant", serviceAccountName="tenant"))
    flux.daemon()
    flux.ready("Kustomization", "tenant")

    flux.apply(flux.kustomization("platform"))

    flux.ready("Kustomization", "platform")
    flux.fails("Kustomization", "tenant")
    assert flux.get("ConfigMap", "limits")["data"] == {"by": "platform"}


def test_a_release_without_rights_does_not_hold_up_its_neighbours_pruning(flux):
    grant(flux, "tenant")
    flux.repo.commit(chart_of(config_map("facts")) | {f"web/{name}.yaml": flux.config_map(name) for name in "ab"})
    release = flux.resource(
        "HelmRelease", "denied", chart=CHART, serviceAccountName="tenant", storageNamespace="default"
    )
    flux.apply(flux.repository(), flux.kustomization("web", serviceAccountName="tenant"), release)
    flux.daemon()
    flux.ready("Kustomization", "web")
    flux.fails("HelmRelease", "denied")

    commit = flux.repo.commit({"web/b.yaml": None})
    flux.fetch()

    flux.ready("Kustomization", "web", revision=commit)
    assert flux.get("ConfigMap", "b") is None


def test_a_release_waits_out_a_stuck_pod_and_is_installed_again_after_helm_uninstall(flux, tools, home):
    files = chart_of(deployment("web", image="app:broken"), hook_job("seed", "post-install"))
    flux.repo.commit(files)
    install = {"remediation": {"remediateLastFailure": True}}
    flux.apply(flux.repository(), flux.resource("HelmRelease", "web", chart=CHART, install=install))
    api = flux.daemon()

    eventually(lambda: "ImagePullBackOff" in report(api, flux, "web.hr")["message"], 60)
    assert report(api, flux, "web.hr")["reason"] == "Progressing"
    flux.repo.commit(chart_of(deployment("web"), hook_job("seed", "post-install"), version="1.0.1"))
    flux.fetch()
    flux.ready("HelmRelease", "web")
    before = {kind: flux.get(kind, name)["metadata"]["uid"] for kind, name in (("Deployment", "web"), ("Job", "seed"))}

    Helm(tools.directory / "helm", flux.cluster.kubeconfig, flux.namespace, home).run("uninstall", "web")

    eventually(lambda: flux.get("Job", "seed")["metadata"]["uid"] != before["Job"], 60)
    reported(api, flux, "web.hr", "Synced")
    assert flux.get("Deployment", "web")["metadata"]["uid"] != before["Deployment"]
    eventually(lambda: revisions(flux.ready("HelmRelease", "web"))[0] == (1, "install", "deployed"))


def test_a_spec_is_stored_encrypted_and_still_rolls_back(flux):
    flux.repo.commit({"web/a.yaml": flux.config_map("a", word="${WORD}")})
    flux.apply(flux.repository(), flux.kustomization("web", postBuild={"substitute": {"WORD": "hunter2-first"}}))
    api = flux.daemon()
    flux.ready("Kustomization", "web")
    flux.apply(flux.kustomization("web", postBuild={"substitute": {"WORD": "hunter2-second"}}))
    flux.ready("Kustomization", "web")

    stored = flux.cluster.list("ConfigMap", flux.installation.state_namespace, "gitopsd.dev/state=inventory")
    contents = [gzip.decompress(base64.b64decode(data)) for one in stored for data in one["binaryData"].values()]
    assert contents and not any(b"hunter2" in content for content in contents)

    assert api.request("POST", f"/api/v1/apps/{flux.namespace}/web/rollback")[0] == 200
    eventually(lambda: flux.get("ConfigMap", "a")["data"] == {"word": "hunter2-first"})
    eventually(lambda: condition(flux.get("Kustomization", "web"))["reason"] == "Pinned")
