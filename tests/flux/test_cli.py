"""The real `flux` CLI and kubectl, against the daemon."""

from tests.flux.scene import condition
from tests.support.waiting import eventually


def test_the_cli_drives_a_kustomization_from_creation_to_deletion(flux):
    first = flux.repo.commit({"web/a.yaml": flux.config_map("a", colour="red"), "web/b.yaml": flux.config_map("b")})
    flux.daemon()

    flux.cli("create", "source", "git", "fleet", f"--url={flux.git.url}", "--branch=main", "--interval=1h")
    flux.cli("create", "kustomization", "web", "--source=fleet", "--path=./web", "--prune", "--interval=1h", "--wait")

    assert f"Applied revision: main@sha1:{first[:8]}" in flux.cli("get", "kustomizations").stdout
    assert f"main@sha1:{first[:8]}" in flux.cli("get", "sources", "git").stdout
    assert f"ConfigMap/{flux.namespace}/b" in flux.cli("tree", "kustomization", "web").stdout
    traced = flux.cli("trace", "configmap/a").stdout
    assert "Kustomization:" in traced and f"main@sha1:{first}" in traced
    assert condition(flux.get("Kustomization", "web"), "Healthy")["status"] == "True"

    second = flux.repo.commit({"web/a.yaml": flux.config_map("a", colour="blue"), "web/b.yaml": None})
    assert second in flux.cli("reconcile", "kustomization", "web", "--with-source").stderr
    assert flux.get("ConfigMap", "a")["data"] == {"colour": "blue"}
    assert flux.get("ConfigMap", "b") is None

    flux.cli("suspend", "kustomization", "web")
    third = flux.repo.commit({"web/a.yaml": flux.config_map("a", colour="green")})
    assert third in flux.cli("reconcile", "source", "git", "fleet").stderr
    assert flux.get("ConfigMap", "a")["data"] == {"colour": "blue"}
    assert third in flux.cli("resume", "kustomization", "web").stderr
    flux.cluster.kubectl("wait", "--for=condition=Ready", "kustomization/web", "-n", flux.namespace)

    flux.cli("delete", "kustomization", "web", "--silent")
    eventually(lambda: flux.get("Kustomization", "web") is None)
    assert flux.get("ConfigMap", "a") is None
