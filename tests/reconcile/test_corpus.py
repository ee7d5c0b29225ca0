import shutil

import pytest

from tests.support import objects
from tests.support.proxy import FaultProxy
from tests.support.waiting import eventually


@pytest.mark.parametrize(("directory", "at_least"), [("podinfo/kustomize", 3), ("kube-prometheus/manifests", 120)])
def test_real_manifests_apply_in_one_pass_and_then_cost_no_write(
    fresh_cluster, make_installation, repo, corpus, directory, at_least
):
    shutil.copytree(corpus / directory, repo.path / "deploy")
    repo.commit()
    with FaultProxy(fresh_cluster) as proxy:
        gitops = make_installation(proxy.kubeconfig, repo)
        gitops.app(path="deploy")
        assert {row["action"] for row in gitops.plan().ok()["objects"]} == {"created"}
        assert proxy.writes() == []

        first = gitops.sync().ok()
        assert len(first["objects"]) >= at_least
        assert {row["action"] for row in first["objects"]} == {"created"}

        proxy.clear()
        assert {row["action"] for row in gitops.sync().ok()["objects"]} == {"unchanged"}
        assert proxy.writes() == []

        gitops.app(path="deploy", fieldManagers={"mode": "allowlist"}, orphanFields="prune")
        strict = gitops.sync().ok()
        assert [row for row in strict["objects"] if row["action"] != "unchanged" or row["reported"]] == []

    gitops.kubeconfig = fresh_cluster.kubeconfig
    daemon = gitops.daemon()
    daemon.ready()
    repo.commit(_with(repo, "by-trigger"))
    assert daemon.sync().ok().actions["ConfigMap/by-trigger"] == "created"

    gitops.source(interval="1s")
    eventually(lambda: daemon.metric("gitopsd_source_fetch_total") > 3)
    daemon.ready(revision=repo.commit(_with(repo, "by-timer")))
    assert fresh_cluster.get("ConfigMap", "by-timer", "default")
    daemon.stop()


def _with(repo, name):
    files = {f"deploy/{name}.yaml": objects.config_map(name)}
    if (kustomization := repo.path / "deploy" / "kustomization.yaml").exists():
        files["deploy/kustomization.yaml"] = kustomization.read_text().replace(
            "resources:\n", f"resources:\n  - {name}.yaml\n"
        )
    return files
