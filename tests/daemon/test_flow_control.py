"""The daemon under the real API server's priority and fairness."""

import re
import threading
import time
from pathlib import Path

import pytest
import yaml

from gitopsd.sandbox.tools import kubernetes_version
from tests.drift.support import value_of
from tests.support import objects
from tests.support.admission import mutating_webhook
from tests.support.proxy import Response
from tests.support.waiting import eventually

_FLOW_CONTROL = f"flowcontrol.apiserver.k8s.io/{'v1' if kubernetes_version() >= (1, 29) else 'v1beta3'}"
_QUEUE = {"type": "Queue", "queuing": {"queues": 1, "handSize": 1, "queueLengthLimit": 50}}


def seats_of(cluster, level):
    metrics = cluster.request("GET", "/metrics", headers={"Accept": "text/plain"})
    prefix = f'apiserver_flowcontrol_current_limit_seats{{priority_level="{level}"}} '
    return next((float(line.removeprefix(prefix)) for line in metrics.splitlines() if line.startswith(prefix)), None)


@pytest.fixture
def three_seats(cluster, namespace):
    """Takes what the server does with a fourth request, and returns the kubeconfig of an account that may do all."""
    subject = {"name": "daemon", "namespace": namespace}
    anything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
    schema = {
        "priorityLevelConfiguration": {"name": namespace},
        "matchingPrecedence": 500,
        "rules": [{"subjects": [{"kind": "ServiceAccount", "serviceAccount": subject}], "resourceRules": [anything]}],
    }
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", **subject}],
    }

    def make(response):
        # The server's 600 seats are divided among 245 other shares.
        limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": response}
        level = {"type": "Limited", "limited": limited}
        cluster.create(objects.manifest("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", namespace, **binding))
        cluster.create(objects.manifest(_FLOW_CONTROL, "PriorityLevelConfiguration", namespace, spec=level))
        cluster.create(objects.manifest(_FLOW_CONTROL, "FlowSchema", namespace, spec=schema))
        eventually(lambda: seats_of(cluster, namespace) == 3)
        eventually(lambda: cluster.get("FlowSchema", namespace)["status"]["conditions"][0]["status"] == "False")
        return cluster.kubeconfig_for(namespace, "daemon")

    yield make
    for kind in ("FlowSchema", "PriorityLevelConfiguration", "ClusterRoleBinding"):
        cluster.delete(kind, namespace)


@pytest.mark.parametrize(("response", "count"), [({"type": "Reject"}, 30), (_QUEUE, 54)], ids=["refusing", "queueing"])
def test_with_three_seats_the_lease_is_kept_and_the_sync_ends(
    cluster, namespace, repo, three_seats, make_installation, response, count
):
    gitops = make_installation(three_seats(response), repo, namespace)
    gitops.app(onError="continue")
    repo.commit({"all.yaml": [objects.config_map(f"map-{number}") for number in range(count)]})
    # A policy engine that takes its time keeps each seat taken.
    with mutating_webhook(cluster, namespace, lambda _: time.sleep(0.5) or []):
        daemon = gitops.daemon(leader_election=True, lease_duration=9, concurrency=128)
        eventually(lambda: daemon.metric("gitopsd_leader"))
        leading = set()
        eventually(lambda: leading.add(daemon.metric("gitopsd_leader")) or daemon.app()["ready"], timeout=120)
    assert leading == {1}
    assert len(cluster.list("ConfigMap", namespace, "gitopsd.dev/app")) == count
    assert daemon.metric("gitopsd_reconcile_total", result="failure") == 0
    refusals = daemon.metric("gitopsd_api_requests_total", code="429") or 0
    assert (0 < refusals < 48) if response["type"] == "Reject" else refusals == 0


def test_the_manuals_flow_schema_keeps_the_lease_while_a_webhook_holds_every_seat(
    cluster, namespace, repo, three_seats, make_installation, request
):
    gitops = make_installation(three_seats(_QUEUE), repo, namespace)
    manual = (Path(__file__).parents[2] / "docs" / "fleets.md").read_text()
    schema = yaml.safe_load(re.search(r"apiVersion: flowcontrol[^`]+", manual)[0]) | {"apiVersion": _FLOW_CONTROL}
    [rule] = schema["spec"]["rules"]
    rule["subjects"][0]["serviceAccount"] = {"name": "daemon", "namespace": namespace}
    rule["resourceRules"][0]["namespaces"] = [gitops.state_namespace]
    name = cluster.create(schema)["metadata"]["name"]
    request.addfinalizer(lambda: cluster.delete("FlowSchema", name))
    repo.commit({"all.yaml": [objects.config_map(f"map-{number}") for number in range(8)]})
    held, release, renewals = [], threading.Event(), set()

    def review(obj):
        if obj["metadata"]["name"] != "probe":
            held.append(obj)
            release.wait(60)
        return []

    with mutating_webhook(cluster, namespace, review, timeout=30):
        request.addfinalizer(release.set)
        daemon = gitops.daemon(leader_election=True, lease_duration=9)
        eventually(lambda: len(held) >= 3)
        lease = ("Lease", "gitopsd", gitops.state_namespace)
        eventually(lambda: renewals.add(cluster.get(*lease)["spec"]["renewTime"]) or len(renewals) == 3, timeout=20)
        release.set()
        daemon.ready()


def test_the_lease_does_not_wait_for_a_retry_after_that_outlasts_it(proxied, proxy, cluster, namespace):
    proxied.repo.commit({"a.yaml": objects.config_map("settings")})
    daemon = proxied.daemon(leader_election=True)
    daemon.ready()
    refusals = [Response(429, headers={"Retry-After": "30"})] * 2
    proxy.clear()
    proxy.before = lambda request: refusals.pop() if "/leases/" in request.path and refusals else None
    eventually(lambda: any(request.status == 200 for request in proxy.writes() if not refusals))
    # After a round that ran out of time, the Lease would have been read again.
    renewals = [(request.method, request.status) for request in proxy.requests if "/leases/" in request.path]
    assert renewals[renewals.index(("PATCH", 429)) :][:3] == [("PATCH", 429), ("PATCH", 429), ("PATCH", 200)]
    proxied.repo.commit({"a.yaml": objects.config_map("settings", {"key": "new"})})
    daemon.sync().ok()
    assert value_of(cluster, namespace) == "new"
