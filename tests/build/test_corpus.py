from gitopsd.source.local import LocalArtifact
from tests.build.support import app, build


def test_podinfo_builds_with_kustomize(corpus, tools):
    result = build(app("kustomize"), LocalArtifact(corpus / "podinfo"), timeout=60)
    assert {manifest.body["kind"]: manifest.origin for manifest in result.manifests} == {
        "Deployment": "kustomize/deployment.yaml:1",
        "HorizontalPodAutoscaler": "kustomize/hpa.yaml:1",
        "Service": "kustomize/service.yaml:1",
    }


def test_kube_prometheus_builds_as_a_plain_directory(corpus):
    result = build(app("manifests"), LocalArtifact(corpus / "kube-prometheus"), timeout=60)
    kinds = {manifest.body["kind"] for manifest in result.manifests}
    assert len(result.manifests) > 120
    assert {"CustomResourceDefinition", "Role", "APIService"} <= kinds
    assert "RoleList" not in kinds
    assert result.notes == ()
