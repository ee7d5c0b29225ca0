"""From Flux and back. Flux's own writes are imitated here; `test_real_controllers` has the real ones."""

import copy
import json
from datetime import UTC, datetime

from tests.flux.scene import components, condition
from tests.support import objects
from tests.support.waiting import eventually

FINALIZER = "finalizers.fluxcd.io"


def lease(flux, holder, seconds=3600, namespace="flux-system"):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": now}
    name = "kustomize-controller-leader-election"
    flux.cluster.apply(objects.manifest("coordination.k8s.io/v1", "Lease", name, namespace=namespace, spec=spec))


def deployed_by_flux(flux, name, *manifests, **spec):
    labels = {"kustomize.toolkit.fluxcd.io/name": name, "kustomize.toolkit.fluxcd.io/namespace": flux.namespace}
    for manifest in map(copy.deepcopy, manifests):
        manifest["metadata"].setdefault("labels", labels)
        flux.cluster.apply(manifest, manager="kustomize-controller")
    flux.apply(flux.kustomization(name, **spec))
    flux.cluster.patch("Kustomization", name, flux.namespace, {"metadata": {"finalizers": [FINALIZER]}})
    entries = [{"id": f"{flux.namespace}_{one['metadata']['name']}__ConfigMap", "v": "v1"} for one in manifests]
    status = {"status": {"inventory": {"entries": entries}}}
    flux.cluster.patch("Kustomization", name, flux.namespace, status, subresource="status")


def versions(flux):
    listed = (
        body
        for kind in ("ConfigMap", "Kustomization", "GitRepository")
        for body in flux.cluster.list(kind, flux.namespace)
    )
    return {body["metadata"]["uid"]: body["metadata"]["resourceVersion"] for body in listed}


def report(api, flux, name):
    status, body = api.request("GET", f"/api/v1/apps/{flux.namespace}/{name}")
    assert status == 200, body
    return body


def reported(api, flux, name, reason):
    def found():
        body = report(api, flux, name)
        assert body["reason"] == reason, body
        return body

    return eventually(found, 60)


def run_handback(flux, *names):
    return flux.installation.command("handback", *names, "--output=json")


def test_shadow_reports_each_difference_and_writes_nothing(flux):
    same, changed, left = flux.config_map("same"), flux.config_map("changed", size="1"), flux.config_map("left")
    flux.repo.commit({"a/a.yaml": same, "b/b.yaml": flux.config_map("changed", size="2")})
    flux.apply(flux.repository())
    deployed_by_flux(flux, "a", same)
    deployed_by_flux(flux, "b", changed, left, dependsOn=[{"name": "c"}])
    flux.apply(flux.kustomization("c", sourceRef={"kind": "GitRepository", "name": "missing"}))
    before = versions(flux)

    api = flux.daemon(shadow=True)

    assert "--shadow" in reported(api, flux, "a", "Synced")["notes"][0]
    differences = {row["name"]: row["message"] for row in reported(api, flux, "b", "OutOfSync")["objects"]}
    assert "would be configured" in differences["changed"] and "would be pruned" in differences["left"]
    assert (
        "missing' not found"
        in next(app for app in api.request("GET", "/api/v1/apps")[1]["apps"] if app["name"] == "c")["message"]
    )
    assert versions(flux) == before
    assert not flux.cluster.list("Event", flux.namespace)


def test_it_waits_for_fluxs_lease_and_then_takes_up_the_inventory(flux):
    kept, left = flux.config_map("kept"), flux.config_map("left")
    foreign = objects.config_map("foreign", namespace=flux.namespace, labels={"team": "other"})
    flux.repo.commit({"web/kept.yaml": kept})
    flux.apply(flux.repository())
    deployed_by_flux(flux, "web", kept, left, foreign)
    deployed_by_flux(flux, "old", flux.config_map("of-old"), path="nowhere")
    flux.cluster.delete("Kustomization", "old", flux.namespace)
    lease(flux, "a-pod")
    before = versions(flux)

    api = flux.daemon()

    assert "kustomize-controller-leader-election" in reported(api, flux, "web", "OutOfSync")["notes"][0]
    assert versions(flux) == before

    lease(flux, "a-pod", seconds=1)  # As if that Pod had been killed.

    entries = flux.ready("Kustomization", "web")["status"]["inventory"]["entries"]
    assert [entry["id"] for entry in entries] == [f"{flux.namespace}_kept__ConfigMap"]
    eventually(lambda: flux.get("Kustomization", "old") is None)
    left = {
        body["metadata"]["name"]: body["metadata"]["uid"] for body in flux.cluster.list("ConfigMap", flux.namespace)
    }
    assert left.keys() - {"kube-root-ca.crt"} == {"kept", "foreign"}
    assert left["kept"] in before

    lease(flux, "a-pod-again")
    eventually(lambda: report(api, flux, "web").get("notes"))
    commit = flux.repo.commit({"web/kept.yaml": flux.config_map("kept", new="yes")})
    api.request("POST", "/api/v1/sync?wait=true")
    assert reported(api, flux, "web", "OutOfSync")["revision"] == commit
    assert "data" not in flux.get("ConfigMap", "kept")


def test_a_tenants_lease_does_not_stop_the_daemon(flux):
    lease(flux, "a-pod", namespace=flux.namespace)
    flux.repo.commit({"web/a.yaml": flux.config_map("a")})
    flux.apply(flux.repository(), flux.kustomization("web"))

    flux.daemon()

    flux.ready("Kustomization", "web")
    flux.cluster.delete("Lease", "kustomize-controller-leader-election", flux.namespace)
    assert flux.get("ConfigMap", "a")


def test_what_a_deleted_kustomization_kept_does_not_fail_a_handback(flux):
    annotations = {"kustomize.toolkit.fluxcd.io/prune": "disabled"}
    kept = objects.config_map("kept", namespace=flux.namespace, annotations=annotations)
    flux.repo.commit({"web/all.yaml": [kept, objects.manifest("v1", "Namespace", f"{flux.namespace}-web")]})
    flux.apply(flux.repository(), flux.kustomization("web"))
    flux.daemon()
    flux.ready("Kustomization", "web")
    flux.cluster.delete("Kustomization", "web", flux.namespace)
    eventually(lambda: flux.get("Kustomization", "web") is None, 60)

    done = run_handback(flux, "--all")

    assert done.returncode == 0, done.stdout
    assert [app["name"] for app in json.loads(done.stdout)["apps"]] == ["web"] and flux.get("ConfigMap", "kept")


def test_a_handback_gives_flux_the_fields_and_lasts_until_flux_is_scaled_down_again(flux):
    flux.repo.commit({"web/a.yaml": flux.config_map("a", size="1")})
    flux.apply(flux.repository(), flux.kustomization("web"))
    api = flux.daemon()
    status = flux.ready("Kustomization", "web")["status"]

    done = run_handback(flux, "web")

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["apps"][0]["objects"] == [f"ConfigMap/{flux.namespace}/a"]
    reported(api, flux, "web", "Suspended")
    metadata = flux.get("ConfigMap", "a")["metadata"]
    assert [entry["manager"] for entry in metadata["managedFields"]] == ["kustomize-controller"]
    assert not [label for label in metadata["labels"] if "gitopsd" in label]
    assert flux.get("Kustomization", "web")["status"] == status
    without_size = objects.config_map("a", {"other": "2"}, namespace=flux.namespace, labels=metadata["labels"])
    assert flux.cluster.apply(without_size, manager="kustomize-controller")["data"] == {"other": "2"}

    flux.apply(controller("kustomize-controller"))
    lease(flux, "a-pod")
    eventually(lambda: report(api, flux, "web").get("notes"))
    lease(flux, "")  # Its Pod restarts.
    eventually(lambda: not report(api, flux, "web").get("notes"))
    api.request("POST", "/api/v1/sync?wait=true")
    assert report(api, flux, "web")["reason"] == "Suspended"

    lease(flux, "the-next-pod")
    eventually(lambda: report(api, flux, "web").get("notes"))
    flux.cluster.patch("Deployment", "kustomize-controller", "flux-system", {"spec": {"replicas": 0}})
    lease(flux, "")
    reported(api, flux, "web", "Synced")
    assert flux.get("ConfigMap", "a")["data"] == {"size": "1"}


def controller(name, *arguments):
    body = copy.deepcopy(next(one for one in components("Deployment") if one["metadata"]["name"] == name))
    body["spec"]["template"]["spec"]["containers"][0]["args"] += arguments
    return body


def test_the_bootstrap_starts_no_replaced_controller_and_its_lockdown_outlives_them(flux):
    names = ("source-controller", "helm-controller", "image-reflector-controller")
    locked_down = controller("kustomize-controller", "--no-cross-namespace-refs=true")
    flux.repo.commit({"boot/flux.yaml": [locked_down, *map(controller, names)], "web/a.yaml": flux.config_map("a")})
    flux.cluster.apply(controller("source-controller"), manager="kustomize-controller")
    flux.cluster.patch(
        "Deployment", "source-controller", "flux-system", {"spec": {"replicas": 0}}, manager="kubectl-edit"
    )
    flux.apply(flux.repository(), flux.kustomization("boot"))

    api = flux.daemon()

    flux.ready("Kustomization", "boot")
    replicas = {
        one["metadata"]["name"]: one["spec"]["replicas"] for one in flux.cluster.list("Deployment", "flux-system")
    }
    assert replicas == {"source-controller": 0, "kustomize-controller": 0, "image-reflector-controller": 1}

    eventually(
        lambda: "cross" in flux.get("ConfigMap", "gitopsd-flux", flux.installation.state_namespace)["data"]["arguments"]
    )
    api.stop()
    flux.cli("suspend", "kustomization", "boot")
    flux.cluster.delete("Deployment", "kustomize-controller", "flux-system")
    tenant = flux.cluster.new_namespace()
    impostor = controller("kustomize-controller")
    impostor["metadata"]["namespace"] = tenant
    source = {"kind": "GitRepository", "name": "fleet", "namespace": flux.namespace}
    flux.apply(impostor, flux.kustomization("web", namespace=tenant, sourceRef=source))
    flux.daemon()

    assert (
        "cross-namespace references have been blocked"
        in flux.fails("Kustomization", "web", tenant, "AccessDenied")["message"]
    )
    assert condition(flux.get("Kustomization", "web", tenant), "Stalled")["status"] == "True"
    assert flux.get("ConfigMap", "a") is None
