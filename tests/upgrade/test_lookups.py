"""The digests that a release stored of a chart's lookups."""

from tests.helm.charts import chart
from tests.helm.test_cluster import deployed, template
from tests.helm.test_lookup_changes import LEASE
from tests.rollouts.steps import hook
from tests.support import objects
from tests.support.waiting import eventually
from tests.upgrade.versions import TODAY


def test_neither_the_upgrade_nor_a_heartbeat_after_it_runs_a_hook(release, gitops, cluster, namespace, tools):
    def renew(second, holder):
        spec = {"holderIdentity": holder, "renewTime": f"2030-01-01T00:00:0{second}.000000Z"}
        cluster.apply(objects.manifest("coordination.k8s.io/v1", "Lease", "one", namespace=namespace, spec=spec))

    def run_of_the_hook():
        return cluster.get("Job", "migrate", namespace)["metadata"]["uid"]

    tools.need("helm")
    renew(0, "first")
    gitops.repo.commit(chart(".", files=template(holder=f"{LEASE}.spec.holderIdentity") | {"templates/h.yaml": hook()}))
    daemon = release.start(gitops, "--no-leader-election")
    daemon.ready()
    daemon.process.terminate()
    assert daemon.process.wait(60) == 0
    before = run_of_the_hook()

    daemon = TODAY.start(gitops, "--no-leader-election")
    daemon.sync().ok()
    renew(1, "first")
    daemon.sync().ok()
    renew(2, "second")
    eventually(lambda: deployed(cluster, namespace) == {"holder": "second"})
    daemon.ready()
    assert run_of_the_hook() == before
