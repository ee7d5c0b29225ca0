"""OCIRepositories in place, with a real registry and the real `flux` CLI."""

import base64

import pytest
import yaml

from tests.flux.scene import condition
from tests.source.sigstore import Key
from tests.support.registry import ORIGIN, OciRegistry

COMMIT = "main@sha1:" + "2" * 40


@pytest.fixture
def registry(tmp_path, tools):
    with OciRegistry(tmp_path / "registry", tools, ("robot", "hunter2-registry")) as server:
        yield server


def test_a_kustomization_follows_the_signed_artifacts_of_an_oci_repository(flux, registry):
    def push(version):
        files = {"web/a.yaml": yaml.safe_dump(flux.config_map("a", version=version))}
        return registry.push("fleet", version, files, COMMIT)

    def sign(digest):
        registry.push_layers("fleet", f"{digest.replace(':', '-')}.sig", key.layer(digest))

    def live():
        return flux.get("ConfigMap", "a")["data"]["version"]

    def core(kind, name, **fields):
        return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": flux.namespace}, **fields}

    key, (username, password) = Key(), registry.login
    flux.cli("create", "secret", "oci", "login", f"--url={registry.host}", "-u", username, "-p", password)
    flux.apply(
        core("ServiceAccount", "puller", imagePullSecrets=[{"name": "login"}]),
        core("Secret", "keys", data={"ours.pub": base64.b64encode(key.pem).decode()}),
    )
    first = push("1.0.0")
    sign(first)
    flux.daemon()

    access = ["--service-account=puller", "--insecure", "--verify-provider=cosign", "--verify-secret-ref=keys"]
    flux.cli("create", "source", "oci", "fleet", f"--url={registry.url('fleet')}", "--tag-semver=1.x", *access)
    flux.cli("create", "kustomization", "web", "--source=OCIRepository/fleet", "--path=./web", "--interval=1h")

    assert f"stored artifact for digest '1.0.0@{first[:15]}'" in flux.cli("get", "sources", "oci").stdout
    repository = flux.get("OCIRepository", "fleet")
    assert condition(repository, "SourceVerified")["message"] == f"verified signature of revision 1.0.0@{first}"
    status = flux.get("Kustomization", "web")["status"]
    assert (status["lastAppliedRevision"], status["lastAppliedOriginRevision"]) == (f"1.0.0@{first}", COMMIT)
    traced = flux.cli("trace", "configmap/a").stdout
    assert COMMIT in traced and ORIGIN in traced

    second = push("1.1.0")
    flux.request("OCIRepository", "fleet")
    assert "it has no cosign signature" in flux.fails("OCIRepository", "fleet", reason="VerificationError")["message"]
    repository = flux.get("OCIRepository", "fleet")
    assert condition(repository, "SourceVerified")["status"] == "False"
    assert (repository["status"]["artifact"]["revision"], live()) == (f"1.0.0@{first}", "1.0.0")

    sign(second)
    assert f"1.1.0@{second}" in flux.cli("reconcile", "kustomization", "web", "--with-source").stderr
    assert live() == "1.1.0"

    flux.cluster.patch("OCIRepository", "fleet", flux.namespace, {"spec": {"verify": {"provider": "notation"}}})
    assert "notation is not supported" in flux.fails("OCIRepository", "fleet", reason="Unsupported")["message"]
