"""What the daemon loads and keeps depends on what its Apps use, and not on what lies beside that."""

import threading

import pytest

from gitopsd.kube import informer
from gitopsd.kube.discovery import Discovery
from gitopsd.ssa import contents
from tests.daemon.test_lifetimes import services_of
from tests.inputs.test_restarts import template, user
from tests.kube.conftest import reader_for
from tests.support import objects
from tests.support.waiting import eventually


def kept_by(factory):
    return {name for one in factory.all() for (_, name), _ in one.items()}


def test_secrets_beside_a_used_one_are_neither_loaded_nor_kept(proxied, proxy, cluster, namespace):
    unrelated = objects.secret("unrelated", {"key": "for nobody here"}, namespace=namespace)
    cluster.apply(unrelated)
    cluster.apply(objects.secret("used", namespace=namespace))
    replies = []
    proxy.after = lambda _, response: replies.append(response.body)
    proxied.app(restartOnConfigChange=True)
    proxied.repo.commit({"all.yaml": user("web")})
    proxied.daemon().ready()
    before = template(cluster, namespace, "web")
    cluster.apply(objects.secret("another", namespace=namespace))
    cluster.apply(objects.secret("used", {"key": "new"}, namespace=namespace))
    eventually(lambda: template(cluster, namespace, "web") != before)

    assert not any(unrelated["data"]["key"].encode() in reply for reply in replies)
    watches = [one for one in proxy.requests if one.is_watch and one.path.endswith(f"{namespace}/secrets")]
    assert {"as=PartialObjectMetadata" in one.headers["Accept"] for one in watches} == {True}
    assert kept_by(services_of(proxied).clusters.own.references._named) == {"used"}


def test_secrets_in_many_namespaces_share_a_watch(gitops, cluster, monkeypatch):
    monkeypatch.setattr(informer, "_MOST_NARROW_WATCHES", 1)
    namespaces, before = [cluster.new_namespace() for _ in range(4)], set(threading.enumerate())
    gitops.app(restartOnConfigChange=True)
    gitops.repo.commit({"all.yaml": [user("web", namespace=name, replicas=0) for name in namespaces]})
    gitops.daemon().ready()
    watches = [thread for thread in set(threading.enumerate()) - before if thread.name == "watch-secrets"]
    assert len(watches) == 3, "that of the stored state, one for a namespace, and one for the cluster"
    for name in namespaces:
        cluster.apply(objects.secret("used", namespace=name))
    eventually(lambda: all(template(cluster, name, "web")["metadata"]["annotations"] for name in namespaces))


@pytest.mark.parametrize(("narrow_watches", "selector"), [(8, "app=web"), (0, None)])
def test_of_all_pods_only_the_stuck_are_kept(proxied, proxy, cluster, namespace, monkeypatch, narrow_watches, selector):
    monkeypatch.setattr(informer, "_MOST_NARROW_WATCHES", narrow_watches)
    cluster.apply(objects.pod("unrelated", namespace=namespace))
    proxied.app(wait=True, timeout="1h")
    proxied.repo.commit({"all.yaml": objects.deployment("web", image="app:broken")})
    daemon = proxied.daemon()
    eventually(lambda: "ImagePullBackOff" in daemon.app()["message"])
    assert {one.query.get("labelSelector") for one in proxy.requests if one.path.endswith("/pods")} == {selector}
    assert "unrelated" not in kept_by(services_of(proxied).clusters.own.health._troubles.pods._informers)


def test_a_health_check_keeps_only_the_object_that_it_names(gitops, cluster, namespace):
    for name in ("named", "unrelated"):
        cluster.apply(objects.service(name, namespace=namespace))
    gitops.app(healthChecks=[{"kind": "Service", "name": "named"}])
    gitops.repo.commit({"all.yaml": objects.config_map("settings")})
    gitops.daemon().ready()
    assert kept_by(services_of(gitops).clusters.own.health._by_rule[None]._informers) == {"named"}


def test_autoscalers_of_other_namespaces_are_not_listed(proxied, proxy, namespace):
    proxied.deploy(objects.deployment("web", replicas=0)).ok()
    paths = {one.path for one in proxy.requests if one.path.endswith("/horizontalpodautoscalers")}
    assert paths == {f"/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers"}


def test_the_contents_of_a_namespace_keep_their_markers_and_lose_their_bulk(cluster, namespace):
    marker = {"gitopsd.dev/prune": "disabled"}
    cluster.apply(objects.secret("large", namespace=namespace, annotations={**marker, "copy": "x" * 200_000}))
    discovery = Discovery()
    inside = contents.in_namespace(reader_for(cluster.kubeconfig), discovery, namespace)
    found = next(obj["metadata"] for obj in inside if obj["kind"] == "Secret")
    assert (found["annotations"], found["managedFields"]) == (marker, [{"manager": "test"}])
    assert not discovery._served
