"""Faults that need a control plane of their own, which these tests share."""

import json
import secrets
import urllib.request

import pytest

from gitopsd.kube import client
from gitopsd.sandbox.cluster import Sandbox
from tests.drift.support import value_of
from tests.faults.support import logs, readiness, repairs_drift, says, settings, shorten_the_lease, uids
from tests.support import objects
from tests.support.cluster import Cluster
from tests.support.proxy import Response
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def cluster(tools):
    """With no watch cache, lists and watches go to etcd, and meet its compaction."""
    with Sandbox(controller_manager=False, kubelet=False, apiserver_flags=["--watch-cache=false"]) as sandbox:
        yield Cluster(sandbox, tools.directory / "kubectl")


def commit(gitops, value):
    return gitops.repo.commit({"all.yaml": [settings(value), objects.config_map("bystander")]})


def test_daemons_that_run_or_start_while_the_api_server_is_down_say_so_and_recover(
    gitops, make_installation, make_repo, cluster, namespace, tmp_path, request
):
    late = make_installation(cluster.kubeconfig, make_repo(), cluster.new_namespace())
    first_of_late = commit(late, "first")
    commit(gitops, "first")
    gitops.source(interval="1s")
    gitops.app(retryInterval="1s")
    shorten_the_lease(gitops)
    running = gitops.daemon_process(TMPDIR=str(tmp_path))
    running.ready()
    before = uids(cluster, namespace)

    request.addfinalizer(lambda: "kube-apiserver" in cluster.sandbox.pids or cluster.sandbox.start_apiserver())
    cluster.sandbox.stop_apiserver()
    # As a cleaner of old temporary files does. The kubeconfig's certificates are among them.
    assert [path.unlink() for path in tmp_path.iterdir()]
    starting = late.daemon(leader_election=True)
    says(starting, "ClusterUnreachable", cluster.url)
    assert readiness(starting) == "cannot start: ClusterUnreachable"
    says(running, "LeaseLost", f"cannot reach the cluster at {cluster.url}")
    assert readiness(running) == "cut off from the cluster: LeaseLost"
    assert cluster.url in str(running.request("GET", "/api/v1/fleet")[1]["problems"])
    logs(running, "cannot use the Lease", cluster.url)
    for daemon in (running, starting):
        assert (daemon.metric("gitopsd_leader"), daemon.request("GET", "/healthz")[0]) == (0, 200)
    second = commit(gitops, "second")

    cluster.sandbox.start_apiserver()
    running.ready(revision=second)
    starting.ready(revision=first_of_late)
    eventually(lambda: readiness(running) == readiness(starting) == "ok")
    repairs_drift(cluster, namespace, "second")
    repairs_drift(cluster, late.namespace, "first")
    assert uids(cluster, namespace) == before


def compact(cluster, namespace):
    """Drops all of etcd's history, up to a write of its own."""
    written = cluster.create(objects.config_map(f"unrelated-{secrets.token_hex(4)}", namespace=namespace))
    body = json.dumps({"revision": written["metadata"]["resourceVersion"], "physical": True}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(f"{cluster.sandbox.etcd_url}/v3/kv/compaction", body, timeout=60).close()


def test_a_deletion_that_etcd_has_compacted_out_of_a_watch_is_repaired(proxied, proxy, cluster, namespace):
    commit(proxied, "first")
    daemon = proxied.daemon(watch_timeout=2)
    daemon.ready()
    before, expired = uids(cluster, namespace), []

    def compact_before_it_resumes(request):
        if request.is_watch and request.path == "/api/v1/configmaps":
            proxy.before = None
            cluster.delete("ConfigMap", "settings", namespace)
            compact(cluster, namespace)
            expired.append(cluster.request("GET", request.path, query=request.query))

    proxy.before = compact_before_it_resumes
    eventually(lambda: expired and value_of(cluster, namespace) == "first")
    assert expired[0]["object"]["code"] == 410, "the daemon's very request gets this from the server"
    repairs_drift(cluster, namespace, "first")
    daemon.ready()
    assert uids(cluster, namespace)["bystander"] == before["bystander"]


def test_a_kind_is_watched_although_etcd_was_compacted_under_its_first_lists(
    proxied, proxy, cluster, namespace, monkeypatch
):
    commit(proxied, "first")
    proxied.sync().ok()
    before = uids(cluster, namespace)
    monkeypatch.setattr(client, "_PAGE_SIZE", 1)

    def compact_between_pages(request):
        if request.path == "/api/v1/configmaps" and "continue" in request.query:
            compact(cluster, namespace)

    proxy.before = compact_between_pages
    proxied.daemon().ready()
    proxy.before = None
    assert 410 in [request.server_status for request in proxy.requests]
    repairs_drift(cluster, namespace, "first")
    assert uids(cluster, namespace) == before


def test_a_watch_that_is_refused_for_a_moment_is_soon_tried_again(proxied, proxy, cluster, namespace):
    """An API server that has just started answers before it has read the roles."""
    commit(proxied, "first")
    proxied.daemon().ready()
    eventually(lambda: proxy.open_watches)
    proxy.before = lambda request: Response(403) if request.path == "/api/v1/configmaps" else None
    proxy.cut_watches()
    eventually(lambda: 403 in [request.status for request in proxy.requests])
    proxy.before = None
    repairs_drift(cluster, namespace, "first")


class Login:
    """A token of an administrator's account, in the kubeconfig or in the file that it names."""

    def __init__(self, cluster, gitops, field):
        self._cluster, self._namespace, self._field = cluster, gitops.namespace, field
        self._kubeconfig = gitops.kubeconfig = gitops.directory / "kubeconfig"
        subject = {"kind": "ServiceAccount", "name": "daemon", "namespace": self._namespace}
        role = {"kind": "ClusterRole", "name": "cluster-admin"}
        version, kind = "rbac.authorization.k8s.io/v1", "ClusterRoleBinding"
        cluster.create(objects.manifest(version, kind, self._namespace, subjects=[subject], roleRef=role))
        self.issue()

    def issue(self):
        issued = json.loads(self._cluster.kubeconfig_for(self._namespace, "daemon").read_text())
        self.token = issued["users"][0]["user"]["token"]
        self.store(self.token)

    def store(self, token):
        kubeconfig, file = json.loads(self._cluster.kubeconfig.read_text()), self._kubeconfig.with_name("token")
        file.write_text(token and f"{token}\n")
        kubeconfig["users"][0]["user"] = {self._field: token if self._field == "token" else str(file)}
        self._kubeconfig.write_text(json.dumps(kubeconfig))

    def revoke(self):
        self._cluster.delete("ServiceAccount", "daemon", self._namespace)


def test_a_revoked_token_is_reported_and_its_successor_is_found(make_installation, make_repo, cluster):
    installations = [make_installation(None, make_repo(), cluster.new_namespace()) for _ in range(2)]
    logins = [Login(cluster, *pair) for pair in zip(installations, ("token", "tokenFile"), strict=True)]
    for gitops in installations:
        gitops.app(retryInterval="1s")
        commit(gitops, "first")
    daemons = [gitops.daemon(leader_election=True, lease_duration=3) for gitops in installations]
    for daemon in daemons:
        daemon.ready()
    before = [uids(cluster, gitops.namespace) for gitops in installations]

    for login in logins:
        login.revoke()
    cluster.restart_apiserver()  # It would go on accepting them for ten seconds, and keep their watches open.
    for daemon, login in zip(daemons, logins, strict=True):
        assert login.token not in str(says(daemon, "rejected our credentials"))
        assert (readiness(daemon), daemon.metric("gitopsd_leader")) == ("cut off from the cluster: LeaseLost", 0)
        # Whoever rewrites a file in place empties it first. With no token there would be no further 401.
        login.store("")
    for daemon, login in zip(daemons, logins, strict=True):
        says(daemon, "no token")
        login.issue()

    for daemon, gitops in zip(daemons, installations, strict=True):
        repairs_drift(cluster, gitops.namespace, "first")
        daemon.ready()
    assert [uids(cluster, gitops.namespace) for gitops in installations] == before
