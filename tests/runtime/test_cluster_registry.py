"""The caches of other clusters and accounts end with the registry."""

import threading

from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.resource import SECRETS
from gitopsd.core.spec.access import Access
from gitopsd.core.spec.settings import Settings
from gitopsd.runtime.clusters.registry import ClusterRegistry, WatchOptions
from gitopsd.runtime.services import connect
from tests.support import objects
from tests.support.waiting import eventually


def test_a_reconcile_that_outlasts_the_shutdown_starts_no_watch(cluster, namespace, tmp_path):
    cluster.apply(objects.secret("vars", {"a": "b"}, namespace=namespace))
    subject = f"system:serviceaccount:{namespace}:late"
    cluster.kubectl("-n", namespace, "create", "role", "reader", "--verb=get,list,watch", "--resource=secrets")
    cluster.kubectl("-n", namespace, "create", "rolebinding", "reader", "--role=reader", f"--user={subject}")
    may_watch = ["auth", "can-i", "-n", namespace, f"--as={subject}", "watch", "secrets"]
    eventually(lambda: cluster.kubectl(*may_watch, check=False).returncode == 0)
    home = connect(Settings(state_namespace=namespace, cache_dir=tmp_path, kubeconfig=str(cluster.kubeconfig)))
    registry = ClusterRegistry(home, "", Digester(), WatchOptions(watch_timeout=60))
    before = set(threading.enumerate())
    registry.close()
    late = registry.of(Access(namespace=namespace, account="late"), home.ctx)
    assert late.references.current(late.client(home.ctx), SECRETS, namespace, "vars", watched=True).data
    assert [thread.name for thread in set(threading.enumerate()) - before if thread.name.startswith("watch")] == []
