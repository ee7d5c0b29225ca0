import gc
import hashlib
import hmac
import json
import socket
import urllib.request
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from gitopsd.runtime.services import Services
from tests.drift.support import edit, value_of
from tests.support import objects
from tests.support.proxy import Response
from tests.support.waiting import eventually


def commit(gitops, value):
    return gitops.repo.commit({"settings.yaml": objects.config_map("settings", {"key": value})})


def leads(daemon):
    return daemon.metric("gitopsd_leader") == 1


def standing_by(daemon):
    eventually(lambda: daemon.request("GET", "/readyz")[0] == 200)
    assert not leads(daemon)
    return daemon


def lease_of(cluster, gitops):
    return cluster.get("Lease", "gitopsd", gitops.state_namespace)["spec"]


def test_a_standby_answers_like_the_leader_and_takes_over_when_that_stops(gitops, cluster, namespace):
    commit(gitops, "first")
    leader = gitops.daemon(leader_election=True)
    leader.ready()
    standby = standing_by(gitops.daemon(leader_election=True))
    assert standby.request("GET", "/api/v1/apps") == leader.request("GET", "/api/v1/apps")
    assert standby.request("GET", "/api/v1/apps/no/such")[0] == 404
    assert standby.metric("gitopsd_app_ready") is None

    commit(gitops, "second")
    assert standby.sync("web").ok().actions == {"ConfigMap/settings": "configured"}
    assert standby.metric("gitopsd_api_requests_total", verb="apply") is None

    before = lease_of(cluster, gitops)
    leader.stop()
    assert lease_of(cluster, gitops)["holderIdentity"] != before["holderIdentity"], "the Lease is given up at once"
    eventually(lambda: leads(standby))
    assert standby.ready().actions == {"ConfigMap/settings": "unchanged"}
    edit(cluster, namespace)
    eventually(lambda: value_of(cluster, namespace) == "second")


def test_triggers_and_pushes_reach_a_leader_whose_api_cannot_be_reached(gitops, cluster, namespace, tmp_path):
    gitops.app("by-hand", path="by-hand", mode="manual")
    gitops.app(path="web")
    gitops.repo.commit({"web/a.yaml": objects.config_map("web"), "by-hand/a.yaml": objects.config_map("by-hand")})
    leader = gitops.daemon(leader_election=True, advertise="")
    leader.ready()
    (tmp_path / "secret").write_text("shared")
    standby = standing_by(gitops.daemon_process(f"--webhook-secret-file={tmp_path / 'secret'}"))
    status, body = standby.request("GET", "/api/v1/apps")
    assert (status, body["reason"]) == (503, "LeaderUnreachable")

    assert standby.request("POST", "/api/v1/sync?app=by-hand")[0] == 202
    eventually(lambda: value_of(cluster, namespace, "by-hand"))

    revision = gitops.repo.commit({"web/a.yaml": objects.config_map("web", {"key": "pushed"})})
    payload = json.dumps({"ref": "refs/heads/main", "repository": {"clone_url": gitops.repo.url}}).encode()
    signature = "sha256=" + hmac.new(b"shared", payload, hashlib.sha256).hexdigest()
    headers = {"X-GitHub-Event": "push", "X-Hub-Signature-256": signature, "Content-Type": "application/json"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(urllib.request.Request(f"{standby.url}/hooks/github", payload, headers)).close()
    leader.ready(revision=revision)


def test_a_killed_leader_is_replaced_and_a_trigger_from_the_gap_is_answered(gitops, cluster, namespace):
    commit(gitops, "first")
    leader = gitops.daemon_process()
    leader.ready()
    standby = standing_by(gitops.daemon(leader_election=True))
    leader.process.kill()
    leader.process.wait()
    commit(gitops, "second")
    standby.sync("web").ok()
    assert value_of(cluster, namespace) == "second"
    assert lease_of(cluster, gitops)["leaseTransitions"] == 1


def test_a_leader_that_cannot_renew_stops_writing_before_another_starts(proxied, proxy, cluster, namespace):
    commit(proxied, "first")
    leader = proxied.daemon(leader_election=True, lease_duration=3)
    leader.ready()
    proxy.before = lambda request: Response(503) if "/leases" in request.path else None
    eventually(lambda: not leads(leader))
    proxy.clear()
    commit(proxied, "second")
    edit(cluster, namespace)
    assert leader.sync()["reason"] == "LeaseLost"
    assert leader.metric("gitopsd_app_ready") is None, "its series would double those of the next leader"
    assert leader.request("GET", "/healthz")[0] == 200

    proxied.kubeconfig = cluster.kubeconfig
    successor = proxied.daemon(leader_election=True)
    eventually(lambda: leads(successor) and value_of(cluster, namespace) == "second")
    proxy.before = None
    eventually(lambda: leader.app()["ready"])
    assert not leads(leader)
    assert [request for request in proxy.writes() if "/leases" not in request.path] == []

    successor.stop()
    eventually(lambda: leads(leader))
    edit(cluster, namespace)
    eventually(lambda: value_of(cluster, namespace) == "second")


def test_a_leader_that_renews_again_in_time_carries_on(proxied, proxy, cluster, namespace):
    commit(proxied, "first")
    leader = proxied.daemon(leader_election=True, lease_duration=3)
    leader.ready()
    proxy.before = lambda request: Response(503) if "/leases" in request.path else None
    eventually(lambda: not leads(leader))
    edit(cluster, namespace)
    eventually(lambda: leader.app()["reason"] == "LeaseLost")
    proxy.before = None
    eventually(lambda: value_of(cluster, namespace) == "first")
    assert lease_of(cluster, proxied).get("leaseTransitions", 0) == 0


def test_sync_is_refused_while_a_daemon_leads_and_plan_is_not(gitops):
    commit(gitops, "first")
    leader = gitops.daemon(leader_election=True)
    leader.ready()
    refused = gitops.command("sync")
    assert refused.returncode == 1
    assert "gitopsd trigger" in refused.stderr
    gitops.plan().ok()
    leader.stop()
    gitops.sync().ok()


def plant_lease(cluster, gitops, address="", seconds=3600):
    """As a leader leaves it that is dead or frozen."""
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": gitops.state_namespace}})
    annotations = {"gitopsd.dev/address": address}
    cluster.apply(
        {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": "gitopsd", "namespace": gitops.state_namespace, "annotations": annotations},
            "spec": {"holderIdentity": f"{socket.gethostname()}_gone", "leaseDurationSeconds": seconds},
        }
    )


def test_a_standby_takes_over_when_a_dead_leaders_lease_is_deleted(proxied, proxy, cluster):
    commit(proxied, "first")
    plant_lease(cluster, proxied, seconds=2)

    def delete_it_once_it_has_been_read(request):
        if sum("/leases" in seen.path for seen in proxy.requests) == 2:
            cluster.delete("Lease", "gitopsd", proxied.state_namespace)

    proxy.before = delete_it_once_it_has_been_read
    daemon = proxied.daemon(leader_election=True)
    eventually(lambda: leads(daemon))
    assert next(request.method for request in proxy.writes() if "/leases" in request.path) == "POST"


def test_a_leader_whose_lease_is_deleted_makes_another(gitops, cluster, namespace):
    commit(gitops, "first")
    leader = gitops.daemon(leader_election=True)
    leader.ready()
    cluster.delete("Lease", "gitopsd", gitops.state_namespace)
    eventually(lambda: cluster.get("Lease", "gitopsd", gitops.state_namespace))
    edit(cluster, namespace)
    eventually(lambda: value_of(cluster, namespace) == "first")


@pytest.mark.parametrize("is_frozen", [True, False], ids=["frozen", "unreachable"])
def test_both_standbys_answer_a_trigger_that_the_old_leader_never_took(gitops, cluster, is_frozen):
    revision = commit(gitops, "first")
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor() as pool, ExitStack() as calls:
        silent.settimeout(60)
        plant_lease(cluster, gitops, f"127.0.0.1:{silent.getsockname()[1]}" if is_frozen else "")
        standbys = [standing_by(gitops.daemon(leader_election=True)) for _ in range(2)]
        replies = [pool.submit(standby.sync) for standby in standbys]
        for standby in standbys:
            calls.callback(standby.stop)
            if is_frozen:
                calls.enter_context(silent.accept()[0])
            else:
                eventually(partial(standby.metric, "gitopsd_api_requests_total", verb="patch"))
        cluster.patch("Lease", "gitopsd", gitops.state_namespace, {"spec": {"leaseDurationSeconds": 1}})
        assert [reply.result(60).ok()["revision"] for reply in replies] == [revision, revision]
        assert sum(map(leads, standbys)) == 1


def test_the_lease_is_given_up_even_if_a_standby_writes_it_at_that_moment(proxied, proxy, cluster):
    commit(proxied, "first")
    leader = proxied.daemon(leader_election=True)
    leader.ready()
    note = {"metadata": {"annotations": {"gitopsd.dev/triggers": '[{"app": "web", "source": null}]'}}}

    def write_first(request):
        if "/leases" in request.path and request.is_write and request.json()["spec"].get("holderIdentity") == "":
            cluster.patch("Lease", "gitopsd", proxied.state_namespace, note)

    proxy.before = write_first
    leader.stop()
    lease = cluster.get("Lease", "gitopsd", proxied.state_namespace)
    assert not lease["spec"].get("holderIdentity")
    assert note["metadata"]["annotations"].items() <= lease["metadata"]["annotations"].items()


def test_a_manager_that_ended_leaves_nothing_behind(gitops, cluster, request):
    # In a daemon, a full collection hardly ever comes by itself.
    gc.disable()
    request.addfinalizer(gc.enable)

    def all_services():
        found = (found for found in gc.get_objects() if type(found) is Services)
        return [weakref.ref(one) for one in found if one.settings.state_namespace == gitops.state_namespace]

    commit(gitops, "first")
    leader = gitops.daemon(leader_election=True, lease_duration=3)
    leader.ready()
    [first] = all_services()
    cluster.patch("Lease", "gitopsd", gitops.state_namespace, {"spec": {"holderIdentity": ""}})
    # Listing all objects holds each of them, so it must not coincide with the collection.
    eventually(lambda: first() is None and all_services(), 90)
