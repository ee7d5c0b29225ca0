import base64

import pytest

from tests.pruning.support import CONTENT, having, head_name, maps, recorded, uids
from tests.support.objects import config_map, deployment
from tests.support.waiting import eventually

DAMAGE = {
    "deleted": None,
    "garbled": {"binaryData": {CONTENT: base64.b64encode(b"garbage").decode()}},
    "emptied": {"data": None, "binaryData": None},
    "made text": {"binaryData": None, "data": {CONTENT: "garbage"}},
    "part missing": {"data": {"parts": "nowhere"}},
    "parts garbled": {"data": {"parts": "../%"}},
    "format garbled": {"data": {"format": "?"}},
}


def damage(cluster, gitops, patch):
    where = ("ConfigMap", head_name(gitops), gitops.state_namespace)
    return cluster.patch(*where, patch) if patch else cluster.delete(*where)


@pytest.mark.parametrize("how", DAMAGE)
def test_a_lost_inventory_deletes_nothing_and_reports_strays(gitops, cluster, namespace, how):
    gitops.deploy(*maps("stays", "later", "stray")).ok()
    before = uids(cluster, namespace)
    damage(cluster, gitops, DAMAGE[how])

    report = gitops.deploy(*maps("stays", "later"), approve_prune=True).ok()
    assert "adopted again" in " ".join(report["notes"])
    assert "delete it by hand" in report.row("stray")["message"]
    assert uids(cluster, namespace) == before

    report = gitops.deploy(*maps("stays")).ok()
    assert (having(report, "pruned"), having(report, "skipped")) == ({"later"}, {"stray"})


def test_strays_of_other_kinds_are_found_but_not_a_controllers_copies(gitops, cluster, namespace):
    gitops.deploy(*maps("stays"), deployment("stray")).ok()
    labels = cluster.get("ConfigMap", "stays", namespace)["metadata"]["labels"]
    cluster.create(config_map("copy", namespace=namespace, labels=labels))
    damage(cluster, gitops, None)
    assert having(gitops.deploy(*maps("stays")).ok(), "skipped") == {"stray"}


def test_losing_all_state_disowns_nothing(gitops, cluster):
    gitops.deploy(*maps("stays", "later")).ok()
    damage(cluster, gitops, None)
    cluster.delete("Secret", "gitopsd-installation", gitops.state_namespace)
    assert set(gitops.sync().ok().actions.values()) == {"unchanged"}
    assert having(gitops.deploy(*maps("stays")).ok(), "pruned") == {"later"}


def test_a_daemon_that_misses_the_loss_still_prunes_from_memory(proxied, proxy, cluster, namespace):
    proxied.deploy(*maps("stays", "goes")).ok()
    daemon = proxied.daemon()
    daemon.ready()
    proxy.silence_watches()
    damage(cluster, proxied, None)
    proxied.repo.commit({"manifests.yaml": maps("stays")})
    assert having(daemon.sync(), "pruned") == {"goes"}
    assert uids(cluster, namespace).keys() == recorded(cluster, proxied) == {"stays"}


def test_a_daemon_makes_its_namespace_again(gitops, cluster):
    gitops.deploy(*maps("stays")).ok()
    daemon = gitops.daemon()
    daemon.ready()
    cluster.delete("Namespace", gitops.state_namespace)
    # Finalizing it by hand spares the wait for the namespace controller.
    for kind in ("ConfigMap", "Secret"):
        for obj in cluster.list(kind, gitops.state_namespace):
            cluster.delete(kind, obj["metadata"]["name"], gitops.state_namespace)
    cluster.patch("Namespace", gitops.state_namespace, None, {"metadata": {"finalizers": None}})
    if found := cluster.get("Namespace", gitops.state_namespace):
        cluster.request("PUT", f"/api/v1/namespaces/{gitops.state_namespace}/finalize", found | {"spec": {}})
    eventually(lambda: daemon.sync("web").ok(), 90)
    assert recorded(cluster, gitops) == {"stays"}


@pytest.mark.parametrize("data", [{"format": "3"}, {"format": "3", "app": None}], ids=["same layout", "other layout"])
def test_a_newer_format_is_refused_untouched(gitops, cluster, namespace, data):
    gitops.deploy(*maps("stays", "goes")).ok()
    stored = damage(cluster, gitops, {"data": data})
    gitops.repo.commit({"manifests.yaml": maps("stays", "new")})
    for report in (gitops.plan(), gitops.sync()):
        assert report["reason"] == "NewerStateFormat" and "upgrade" in report["message"]
    assert cluster.get("ConfigMap", head_name(gitops), gitops.state_namespace) == stored
    assert uids(cluster, namespace).keys() == {"stays", "goes"}
