"""How Flux's resources are followed while their sources, their CRDs and their fields change."""

from tests.flux.scene import components, condition
from tests.flux.test_switching import controller, report
from tests.support.waiting import eventually


def test_a_failed_fetch_is_the_sources_trouble_while_it_has_an_artifact(flux):
    flux.repo.commit({"web/a.yaml": flux.config_map("a"), "late/b.yaml": flux.config_map("b")})
    flux.apply(flux.repository(), flux.kustomization("web"))
    api = flux.daemon()
    flux.ready("Kustomization", "web")

    flux.git.login = ("someone", "else")
    flux.fetch()

    flux.fails("GitRepository", "fleet")
    flux.apply(flux.kustomization("late", dependsOn=[{"name": "web"}]))
    flux.ready("Kustomization", "late")
    assert condition(flux.get("Kustomization", "web"))["status"] == "True"
    assert not report(api, flux, "web")["ready"]


def test_a_source_that_was_suspended_under_flux_stays_at_fluxs_revision(flux):
    first = flux.repo.commit({"web/a.yaml": flux.config_map("a", size="1")})
    flux.repo.commit({"web/a.yaml": flux.config_map("a", size="2")})
    flux.apply(flux.repository(suspend=True), flux.kustomization("web"))
    artifact = {"revision": f"main@sha1:{first}", "digest": "sha256:0", "path": "p", "url": "u"}
    status = {"artifact": artifact | {"lastUpdateTime": "2026-01-01T00:00:00Z"}}
    flux.cluster.patch("GitRepository", "fleet", flux.namespace, {"status": status}, subresource="status")

    flux.daemon()

    flux.ready("Kustomization", "web", revision=first)
    assert flux.get("ConfigMap", "a")["data"] == {"size": "1"}


def test_a_field_that_cannot_be_honoured_stops_its_resource_and_is_named(flux):
    flux.repo.commit({"web/a.yaml": flux.config_map("a")})
    flux.apply(flux.repository(), flux.kustomization("web", kubeConfig={"configMapRef": {"name": "remote"}}))
    flux.apply(flux.kustomization("lost", "web", sourceRef={"kind": "GitRepository", "name": "later"}))
    flux.daemon()

    assert "spec.kubeConfig" in flux.fails("Kustomization", "web", reason="Unsupported")["message"]
    assert "later' not found" in flux.fails("Kustomization", "lost", reason="ArtifactFailed")["message"]
    assert flux.get("ConfigMap", "a") is None

    flux.apply(flux.repository("later"))

    flux.ready("Kustomization", "lost")


def test_a_flux_that_was_kept_to_its_own_namespace_stays_so(flux):
    flux.repo.commit({"web/a.yaml": flux.config_map("a"), "other/b.yaml": flux.config_map("b")})
    confined = controller("kustomize-controller", "--watch-all-namespaces=false")
    confined["spec"]["replicas"] = 0
    flux.apply(confined, flux.repository(), flux.kustomization("other"))
    flux.apply(flux.repository(namespace="flux-system"), flux.kustomization("web", namespace="flux-system"))

    api = flux.daemon()

    flux.ready("Kustomization", "web", "flux-system")
    assert [app["name"] for app in api.request("GET", "/api/v1/apps")[1]["apps"]] == ["web"]


def test_deleting_the_crd_deletes_no_object_and_a_new_one_is_followed(flux):
    flux.repo.commit({"web/a.yaml": flux.config_map("a")})
    flux.apply(flux.repository(), flux.kustomization("web"))
    api = flux.daemon()
    flux.ready("Kustomization", "web")
    uid, name = flux.get("ConfigMap", "a")["metadata"]["uid"], "kustomizations.kustomize.toolkit.fluxcd.io"

    try:
        flux.cluster.kubectl("delete", "crd", name, "--timeout=60s")
        assert "gitopsd approve" in eventually(api.removed)["web"]["message"]
    finally:
        flux.apply(*(one for one in components("CustomResourceDefinition") if one["metadata"]["name"] == name))
        flux.cluster.kubectl("wait", "--for=condition=Established", "crd", name)

    flux.apply(flux.kustomization("web"))
    flux.ready("Kustomization", "web")
    assert flux.get("ConfigMap", "a")["metadata"]["uid"] == uid and not api.removed()
