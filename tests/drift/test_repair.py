import itertools

from tests.drift.support import edit, on_objects, value_of
from tests.support import objects
from tests.support.git_server import GitServer
from tests.support.proxy import Response
from tests.support.waiting import eventually


def started(gitops, *manifests, **settings):
    gitops.repo.commit({"all.yaml": list(manifests or [objects.config_map("settings"), objects.config_map("other")])})
    daemon = gitops.daemon(**settings)
    daemon.ready()
    return daemon


def test_an_edit_is_repaired_with_no_fetch_and_no_request_for_other_objects(proxied, proxy, cluster, namespace):
    daemon = started(proxied)
    fetches = daemon.metric("gitopsd_source_fetch_total")
    proxy.clear()
    edit(cluster, namespace)
    eventually(lambda: daemon.metric("gitopsd_drift_corrections_total", manager="kubectl-edit") == 1)
    assert value_of(cluster, namespace) == "value"
    assert {request.path.rpartition("/")[2] for request in on_objects(proxy, namespace)} == {"settings"}
    assert daemon.metric("gitopsd_source_fetch_total") == fetches


def test_a_repair_runs_no_builder(gitops, cluster, namespace, monkeypatch):
    gitops.repo.commit({"kustomization.yaml": {"resources": ["all.yaml"]}})
    started(gitops)
    monkeypatch.setenv("PATH", "")
    edit(cluster, namespace)
    eventually(lambda: value_of(cluster, namespace) == "value")


def test_a_deleted_object_comes_back_and_so_do_removed_labels(gitops, cluster, namespace):
    started(gitops)
    cluster.delete("ConfigMap", "settings", namespace)
    uid = cluster.patch("ConfigMap", "other", namespace, {"metadata": {"labels": None}})["metadata"]["uid"]
    eventually(lambda: value_of(cluster, namespace) == "value")
    eventually(lambda: cluster.get("ConfigMap", "other", namespace)["metadata"].get("labels"))
    assert cluster.get("ConfigMap", "other", namespace)["metadata"]["uid"] == uid


def test_an_edit_of_a_kind_with_no_generation_is_seen(gitops, cluster, namespace):
    started(gitops, objects.service("web"))
    cluster.patch("Service", "web", namespace, {"spec": {"selector": {"app": "else"}}}, manager="kubectl-edit")
    eventually(lambda: cluster.get("Service", "web", namespace)["spec"]["selector"] == {"app": "web"})


def test_without_self_heal_drift_is_reported_until_a_trigger_by_name_or_a_commit(gitops, cluster, namespace):
    gitops.app(selfHeal=False)
    daemon = started(gitops)
    edit(cluster, namespace)
    eventually(lambda: daemon.metric("gitopsd_drifted_objects") == 1)
    assert daemon.sync()["reason"] == "OutOfSync"
    assert daemon.app().row("settings")["changes"] == [{"path": ".data.key", "from": "edited", "to": "value"}]
    assert value_of(cluster, namespace) == "edited"
    daemon.sync("web").ok()
    assert value_of(cluster, namespace) == "value"

    edit(cluster, namespace)
    gitops.repo.commit({"more.yaml": objects.config_map("more")})
    daemon.sync().ok()
    assert value_of(cluster, namespace) == "value"


def test_drift_undone_by_hand_is_no_longer_reported(gitops, cluster, namespace):
    gitops.app(selfHeal=False)
    daemon = started(gitops)
    edit(cluster, namespace)
    eventually(lambda: daemon.metric("gitopsd_drifted_objects") == 1)
    edit(cluster, namespace, value="value")
    daemon.ready()


def test_a_silent_watch_is_noticed_and_what_it_missed_is_repaired(proxied, proxy, cluster, namespace):
    started(proxied, watch_timeout=1)
    eventually(lambda: proxy.open_watches)
    proxy.silence_watches()
    cluster.delete("ConfigMap", "settings", namespace)
    eventually(lambda: value_of(cluster, namespace) == "value")


def test_the_watch_of_a_quiet_kind_goes_on_without_a_new_list(proxied, proxy):
    started(proxied, watch_timeout=2)

    def watches_twice_running():
        are_watches = [request.is_watch for request in proxy.requests if request.path == "/api/v1/configmaps"]
        return any(map(all, itertools.pairwise(are_watches)))

    eventually(watches_twice_running)


def test_an_expired_watch_lists_again(proxied, proxy, cluster, namespace):
    started(proxied)
    eventually(lambda: proxy.open_watches)
    expired = []

    def expire_once(request):
        if request.is_watch and not expired:
            expired.append(cluster.delete("ConfigMap", "settings", namespace))
            return Response(200, b'{"type":"ERROR","object":{"kind":"Status","code":410,"message":"too old"}}\n')
        return None

    proxy.before = expire_once
    proxy.cut_watches()
    eventually(lambda: expired and value_of(cluster, namespace) == "value")


def test_where_watching_is_forbidden_the_interval_repairs(proxied, proxy, cluster, namespace):
    proxy.before = lambda request: Response(403) if request.is_watch else None
    proxied.app(interval="1s")
    started(proxied)
    edit(cluster, namespace)
    eventually(lambda: value_of(cluster, namespace) == "value")


def test_drift_is_repaired_from_the_last_commit_while_the_remote_is_down(gitops, cluster, namespace):
    daemon = started(gitops)
    gitops.repo.path.rename(gitops.repo.path.with_name("moved"))
    assert daemon.sync()["reason"] == "FetchFailed"
    edit(cluster, namespace)
    eventually(lambda: value_of(cluster, namespace) == "value")


def test_a_job_removed_by_its_ttl_runs_again_only_when_its_manifest_changes(gitops, cluster, namespace):
    job = objects.job("migrate")
    job["spec"]["ttlSecondsAfterFinished"] = 0
    daemon = started(gitops, job)
    eventually(lambda: daemon.app().row("migrate")["action"] == "skipped", 60)
    daemon.stop()
    assert gitops.sync().ok().actions == {"Job/migrate": "skipped"}
    assert cluster.get("Job", "migrate", namespace) is None
    job["spec"]["template"]["spec"]["containers"][0]["image"] = "app:2"
    gitops.repo.commit({"all.yaml": job})
    assert gitops.sync().ok().actions == {"Job/migrate": "created"}


def test_drift_is_repaired_while_a_new_commit_cannot_fetch_its_base(gitops, cluster, namespace, make_repo):
    base = make_repo()
    base.commit({"a.yaml": objects.config_map("shared")})
    with GitServer(base.path) as server:
        gitops.app(kustomize={"allowRemote": [server.url + "*"]})
        daemon = started(gitops)
        gitops.repo.commit({"kustomization.yaml": {"resources": ["all.yaml", f"{server.url}//?ref=typo"]}})
        assert daemon.sync()["reason"] == "FetchFailed"
        edit(cluster, namespace)
        eventually(lambda: value_of(cluster, namespace) == "value")
