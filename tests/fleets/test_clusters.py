import pytest
import yaml

from gitopsd.sandbox.cluster import Sandbox
from tests.drift.support import edit, value_of
from tests.support import objects
from tests.support.cluster import Cluster
from tests.support.proxy import FaultProxy, Response
from tests.support.waiting import eventually

THERE = {"kubeConfig": {"secretRef": {"name": "there"}}}


@pytest.fixture(scope="module")
def other(tools):
    with Sandbox(controller_manager=False, kubelet=False) as sandbox:
        yield Cluster(sandbox, tools.directory / "kubectl")


@pytest.fixture
def point_at(gitops, cluster, other, namespace):
    cluster.create(objects.namespace(gitops.state_namespace))
    other.create(objects.namespace(namespace))

    def store(place, change=lambda _: None):
        flat = cluster.kubectl(f"--kubeconfig={place.kubeconfig}", "config", "view", "--raw", "--flatten").stdout
        change(document := yaml.safe_load(flat))
        cluster.apply(objects.secret("there", {"value": yaml.dump(document)}, namespace=gitops.state_namespace))

    return store


def test_an_app_is_applied_repaired_and_pruned_there_beside_its_twin_at_home(
    gitops, cluster, other, namespace, point_at
):
    point_at(other)
    gitops.app("far", **THERE)
    gitops.repo.commit({"a.yaml": objects.config_map("settings"), "b.yaml": objects.config_map("leaving")})
    daemon = gitops.daemon()
    assert all(report.ok() for report in daemon.sync().values())
    edit(other, namespace)
    eventually(lambda: value_of(other, namespace) == "value")
    gitops.app("far", path="far", **THERE)
    gitops.repo.commit({"far/c.yaml": objects.config_map("new")})
    eventually(lambda: daemon.sync("far")["ready"] and value_of(other, namespace, "leaving") is None)
    assert value_of(cluster, namespace, "leaving") == "value"
    assert other.get("Namespace", gitops.state_namespace) is None


def test_pointing_an_app_at_another_cluster_deletes_nothing_on_either(gitops, cluster, other, namespace, point_at):
    point_at(cluster)
    gitops.app(**THERE)
    gitops.deploy(objects.config_map("settings"), objects.config_map("old")).ok()
    twin = cluster.get("ConfigMap", "old", namespace)
    other.apply(objects.config_map("old", namespace=namespace, labels=twin["metadata"]["labels"]), manager="gitopsd")
    point_at(other)
    report = gitops.deploy(objects.config_map("settings")).ok()
    assert "was on another cluster" in report["notes"][0]
    gitops.sync().ok()
    assert [value_of(place, namespace, name) for place in (cluster, other) for name in ("settings", "old")] == [
        "value"
    ] * 4


def test_a_cluster_that_hangs_holds_up_no_other(gitops, cluster, other, namespace, point_at):
    with FaultProxy(other) as proxy:
        point_at(proxy)
        gitops.app(path="web")
        for number in range(6):
            gitops.app(f"far-{number}", path=f"far-{number}", **THERE)
        gitops.repo.commit({f"{name}/a.yaml": objects.config_map(name) for name in gitops.apps})
        daemon = gitops.daemon(concurrency=4)
        assert all(report.ok() for report in daemon.sync().values())
        proxy.before = proxy.hang
        proxy.clear()
        gitops.repo.commit({f"{name}/a.yaml": objects.config_map(name, {"key": "new"}) for name in gitops.apps})
        daemon.request("POST", "/api/v1/sync")
        eventually(lambda: proxy.requests)
        eventually(lambda: value_of(cluster, namespace, "web") == "new")
        edit(cluster, namespace, "web")
        eventually(lambda: value_of(cluster, namespace, "web") == "new")
        daemon.stop()


def test_a_rotated_kubeconfig_takes_effect_at_once(gitops, other, namespace, point_at):
    point_at(other, lambda document: document["users"][0]["user"].update(token="expired"))
    gitops.app(retryInterval="1h", **THERE)
    gitops.repo.commit({"a.yaml": objects.config_map("settings")})
    daemon = gitops.daemon()
    assert daemon.sync()["reason"] == "Unauthorized"
    point_at(other)
    daemon.ready()


@pytest.mark.parametrize(
    ("part", "field"),
    [
        ("user", "exec"),
        ("user", "tokenFile"),
        ("user", "client-key"),
        ("user", "auth-provider"),
        ("cluster", "certificate-authority"),
    ],
)
def test_a_kubeconfig_that_would_run_a_program_or_read_a_file_is_refused(
    gitops, other, point_at, tmp_path, part, field
):
    value = {"command": "touch", "args": [str(tmp_path / "ran")]} if field == "exec" else str(tmp_path / "file")
    point_at(other, lambda document: document[f"{part}s"][0][part].update({field: value}))
    gitops.app(**THERE)
    report = gitops.deploy(objects.config_map("settings"))
    assert (report["reason"], f"may not have '{field}'" in report["message"]) == ("InvalidKubeConfig", True)
    assert other.token not in report["message"]
    assert not (tmp_path / "ran").exists()


def test_a_token_that_may_no_longer_read_kube_system_leads_to_the_same_cluster(gitops, other, namespace, point_at):
    with FaultProxy(other) as proxy:
        point_at(proxy)
        gitops.app(**THERE)
        gitops.deploy(objects.config_map("settings"), objects.config_map("old")).ok()
        proxy.before = lambda request: Response(403) if request.path.endswith("/kube-system") else None
        report = gitops.deploy(objects.config_map("settings")).ok()
    assert (report.row("old")["action"], report["notes"]) == ("pruned", [])
