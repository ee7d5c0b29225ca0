"""Which changes to what a chart looks up cause a build, and how often."""

import pytest

from gitopsd.build import builder
from gitopsd.core.objects.heartbeats import without_heartbeats
from gitopsd.core.objects.identity import Key
from gitopsd.daemon.queue import rate_limit
from tests.helm.charts import chart
from tests.helm.test_cluster import deployed, template
from tests.support import objects
from tests.support.waiting import eventually

# Leases have heartbeats as Nodes do, and a Node of our own would get Pods of the other tests.
LEASES = '(lookup "coordination.k8s.io/v1" "Lease" .Release.Namespace "").items'
LEASE = '(lookup "coordination.k8s.io/v1" "Lease" .Release.Namespace "one")'


@pytest.fixture
def builds(monkeypatch):
    started, build = [], builder.build
    monkeypatch.setattr(builder, "build", lambda *args, **options: started.append(args) or build(*args, **options))
    return started


@pytest.fixture
def renew(cluster, namespace):
    def renew(name, second, holder="first"):
        spec = {"holderIdentity": holder, "renewTime": f"2030-01-01T00:00:{second:02}.000000Z"}
        cluster.apply(objects.manifest("coordination.k8s.io/v1", "Lease", name, namespace=namespace, spec=spec))

    renew("one", 0)
    return renew


@pytest.mark.parametrize("lifecycle", ["template", "release"])
def test_heartbeats_cause_no_build_of_a_chart_that_does_not_read_them(
    gitops, cluster, namespace, renew, builds, lifecycle
):
    gitops.app(helm={"lifecycle": lifecycle})
    gitops.repo.commit(chart(".", files=template(count=f"len {LEASES}", holder=f"{LEASE}.spec.holderIdentity")))
    daemon = gitops.daemon()
    daemon.sync().ok()
    builds.clear()
    for second in range(1, 6):
        renew("one", second)
        daemon.sync().ok()
    assert not builds
    renew("one", 6, holder="second")
    eventually(lambda: deployed(cluster, namespace) == {"count": "1", "holder": "second"})
    renew("two", 0)
    eventually(lambda: deployed(cluster, namespace)["count"] == "2")


@pytest.mark.parametrize(
    "expression",
    [f'eq (toString {LEASE}.spec.renewTime) "2030-01-01T00:00:01.000000Z"', f"toJson {LEASES} | sha256sum"],
    ids=["by name", "with all the rest"],
)
def test_a_chart_that_reads_heartbeats_follows_them(gitops, cluster, namespace, renew, expression):
    gitops.repo.commit(chart(".", files=template(seen=expression)))
    gitops.daemon().ready()
    before = deployed(cluster, namespace)
    renew("one", 1)
    eventually(lambda: deployed(cluster, namespace) != before)


def test_a_nodes_heartbeat_is_left_out_and_its_readiness_is_not():
    def node(version, status):
        ready = {"type": "Ready", "status": status, "lastHeartbeatTime": f"2030-01-01T00:00:0{version}Z"}
        return {"kind": "Node", "metadata": {"resourceVersion": str(version)}, "status": {"conditions": [ready]}}

    assert without_heartbeats(node(1, "True")) == without_heartbeats(node(2, "True"))
    assert without_heartbeats(node(1, "True")) != without_heartbeats(node(2, "False"))


def test_an_input_that_keeps_changing_is_rate_limited_and_its_last_state_is_deployed(
    gitops, cluster, namespace, renew, monkeypatch
):
    gitops.repo.commit(chart(".", files=template(holder=f"{LEASE}.spec.holderIdentity")))
    gitops.daemon().ready()
    delays, delay = [], rate_limit.RateLimit.delay
    monkeypatch.setattr(rate_limit.RateLimit, "delay", lambda *args: delays.append(delay(*args)) or delays[-1])
    monkeypatch.setattr(rate_limit, "BURST", 1)
    monkeypatch.setattr(rate_limit, "PERIOD", 1.0)

    def change():
        renew("one", 0, holder=f"holder-{len(delays)}")
        return any(delays)

    eventually(change)
    renew("one", 0, holder="last")
    eventually(lambda: deployed(cluster, namespace) == {"holder": "last"})


def test_after_a_burst_an_app_runs_once_in_each_period():
    limit, app, runs = rate_limit.RateLimit(), Key("team", "web"), []
    for now in [*range(40), 200, 201]:
        if not limit.delay(app, now):
            limit.count(app, now)
            runs.append(now)
    assert runs == [0, 1, 2, 3, 4, 10, 20, 30, 200, 201]
    assert limit.delay(Key("team", "other"), 4) == 0
