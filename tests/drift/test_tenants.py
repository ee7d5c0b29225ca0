"""Apps that hang, in numbers that fill every worker, and the Apps beside them."""

import contextlib
import threading

from tests.drift.support import edit, value_of
from tests.support import objects
from tests.support.admission import mutating_webhook
from tests.support.repo import write_files
from tests.support.waiting import eventually

_HANGING = [f"hanging-{number}" for number in range(12)]


@contextlib.contextmanager
def webhook_that_falls_silent(cluster, namespace):
    """Yields the names of the objects that it has left unanswered, which are those that gitopsd sent."""
    unanswered, release = set(), threading.Event()

    def review(obj):
        if obj["metadata"]["name"] in _HANGING and obj["data"]["key"] != "edited":
            unanswered.add(obj["metadata"]["name"])
            release.wait(60)
        return []

    with mutating_webhook(cluster, namespace, review, timeout=30):
        try:
            yield unanswered
        finally:
            release.set()


def start(gitops, hanging_namespace, tenant):
    """Runs the App `web`, and those that will hang as Apps of the namespace `tenant`."""
    source = {"url": gitops.repo.url, "interval": "1h"}
    app = {"sourceRef": {"name": "other"}, "defaultNamespace": hanging_namespace}
    specs = [("Source", "other", source), *(("App", name, app | {"path": name}) for name in _HANGING)]
    documents = [objects.manifest("gitopsd.dev/v1", kind, name, spec=spec) for kind, name, spec in specs]
    for document in documents:
        document["metadata"]["namespace"] = tenant
    gitops.app(path="web")
    write_files(gitops.directory, {"others.yaml": documents})
    gitops.config.write_text(f"{gitops.config.read_text()}\n---\n{(gitops.directory / 'others.yaml').read_text()}")
    files = {f"{name}/a.yaml": objects.config_map(name) for name in _HANGING}
    gitops.repo.commit(files | {"web/a.yaml": objects.config_map("settings")})
    daemon = gitops.daemon()
    assert all(report.ok() for report in daemon.sync().values())
    return daemon


def test_a_tenant_whose_repairs_all_hang_holds_up_no_other_tenants_commit(gitops, cluster, namespace):
    elsewhere = cluster.new_namespace()
    daemon = start(gitops, elsewhere, tenant="tenant")
    with webhook_that_falls_silent(cluster, elsewhere) as unanswered:
        for name in _HANGING:
            edit(cluster, elsewhere, name)
        eventually(lambda: len(unanswered) >= 8)
        gitops.repo.commit({"web/a.yaml": objects.config_map("settings", {"key": "new"})})
        daemon.request("POST", "/api/v1/sync")
        eventually(lambda: value_of(cluster, namespace) == "new", timeout=20)
        assert daemon.metric("gitopsd_reconcile_total", result="failure") == 0


def test_drift_is_repaired_while_the_same_tenants_triggers_hang_on_every_worker(gitops, cluster, namespace):
    elsewhere = cluster.new_namespace()
    daemon = start(gitops, elsewhere, tenant=gitops.state_namespace)
    with webhook_that_falls_silent(cluster, elsewhere) as unanswered:
        gitops.repo.commit({f"{name}/a.yaml": objects.config_map(name, {"key": "new"}) for name in _HANGING})
        for name in _HANGING:
            daemon.request("POST", f"/api/v1/sync?app={name}")
        eventually(lambda: len(unanswered) == 8)
        edit(cluster, namespace)
        eventually(lambda: value_of(cluster, namespace) == "value", timeout=20)
        assert daemon.metric("gitopsd_reconcile_total", result="failure") == 0
