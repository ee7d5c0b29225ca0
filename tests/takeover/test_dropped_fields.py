"""A release whose chart has dropped a field by the time that we take it over."""

import pytest

from tests.helm.releases import Helm, chart_of, deploy
from tests.support.objects import config_map, deployment
from tests.support.repo import write_files


@pytest.mark.parametrize("server_side", ["true", "false"])
def test_what_helm_would_have_removed_goes_and_what_others_added_stays(
    gitops, cluster, namespace, tools, tmp_path, server_side
):
    def files(*containers, **data):
        workload = deployment("web")
        workload["spec"]["template"]["spec"]["containers"] += [{"name": name, "image": "app:1"} for name in containers]
        return chart_of(workload, config_map("settings", data))

    write_files(tmp_path, files("sidecar", level="1", old="x"))
    helm = Helm(tools.need("helm")["helm"], cluster.kubeconfig, namespace, tmp_path)
    helm.upgrade(tmp_path / "app", f"--server-side={server_side}")
    cluster.patch("ConfigMap", "settings", namespace, {"data": {"mine": "kept"}}, manager="kubectl-edit")
    deploy(gitops, files(level="1"), fieldManagers={"mode": "report"})

    gitops.sync().ok()

    assert cluster.get("ConfigMap", "settings", namespace)["data"] == {"level": "1", "mine": "kept"}
    assert len(cluster.get("Deployment", "web", namespace)["spec"]["template"]["spec"]["containers"]) == 1
