"""Every thread, watch and cache of the daemon ends with its owner, and no sooner."""

import gc
import threading

import pytest

from gitopsd.core.fleet.departures import Departure
from gitopsd.core.objects.identity import Key
from gitopsd.runtime import holds
from gitopsd.runtime.services import Services
from tests.drift.support import edit, value_of
from tests.support import objects
from tests.support.file_server import FileServer
from tests.support.waiting import eventually

VARIABLES = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}

OF_THE_STATE = 1
"""A daemon always watches its own ConfigMaps, and its own Secret."""


@pytest.fixture
def at_once(monkeypatch):
    """What nobody holds is closed without delay."""
    monkeypatch.setattr(holds, "LINGER", 0)


@pytest.fixture
def threads():
    """Counts the threads of a name that have started during the test, and still run."""
    before = set(threading.enumerate())
    return lambda name: sum(thread.name == name for thread in set(threading.enumerate()) - before)


@pytest.fixture
def files():
    with FileServer() as server:
        for name in "abc":
            server.files[f"/{name}.yaml"] = f"{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}".encode()
        yield server


def services_of(gitops):
    every = (found for found in gc.get_referrers(Services) if type(found) is Services)
    [services] = [found for found in every if found.settings.state_namespace == gitops.state_namespace]
    return services


def kept_files(services):
    return {input_key[1].rpartition("/")[2] for _, input_key in list(services.fetches._answers)}


def use_file(gitops, files, name):
    gitops.app(kustomize={"allowRemote": [f"{files.url}/*"]})
    return gitops.repo.commit({"kustomization.yaml": {"resources": [f"{files.url}/{name}"]}})


def set_variable(cluster, gitops, value):
    cluster.apply(objects.namespace(gitops.state_namespace))
    cluster.apply(objects.secret("vars", {"VALUE": value}, namespace=gitops.state_namespace))


def test_a_remote_cluster_leaves_no_thread_and_no_connection(gitops, cluster, proxy, threads, at_once, request):
    gc.disable()  # In a daemon, a full collection hardly ever comes by itself.
    request.addfinalizer(gc.enable)
    kubeconfig = cluster.kubectl(f"--kubeconfig={proxy.kubeconfig}", "config", "view", "--raw", "--flatten").stdout
    cluster.apply(objects.namespace(gitops.state_namespace))
    cluster.apply(objects.secret("there", {"value": kubeconfig}, namespace=gitops.state_namespace))
    gitops.repo.commit({"web/a.yaml": objects.config_map("web"), "far/a.yaml": objects.service_account("far")})
    gitops.app(path="web")
    gitops.app("far", path="far", deletionPolicy="Delete", kubeConfig={"secretRef": {"name": "there"}})
    daemon = gitops.daemon(concurrency=8, removal_grace=0.1)
    daemon.ready("far")
    assert threads("app") == 12
    assert proxy._connections
    gitops.remove("far")
    eventually(lambda: threads("app") == 6)
    eventually(lambda: not threads("watch-serviceaccounts") and threads("watch-secrets") == OF_THE_STATE)
    eventually(lambda: not proxy._connections)


def test_a_remote_file_is_kept_only_while_the_last_good_build_has_it(gitops, files, at_once):
    use_file(gitops, files, "a.yaml")
    daemon = gitops.daemon()
    daemon.ready()
    services = services_of(gitops)
    use_file(gitops, files, "b.yaml")
    daemon.sync().ok()
    eventually(lambda: kept_files(services) == {"b.yaml"})
    use_file(gitops, files, "missing.yaml")
    assert not daemon.sync()["ready"]
    assert "b.yaml" in kept_files(services)
    use_file(gitops, files, "c.yaml")
    daemon.sync().ok()
    eventually(lambda: kept_files(services) == {"c.yaml"})


def test_a_plan_changes_nothing_of_what_an_app_keeps(gitops, files, at_once):
    use_file(gitops, files, "a.yaml")
    daemon = gitops.daemon()
    daemon.ready()
    later = use_file(gitops, files, "b.yaml")
    assert daemon.request("GET", f"{daemon.path_of()}/plan?revision={later}")[0] == 200
    assert "/b.yaml" in files.requests
    services = services_of(gitops)
    eventually(lambda: kept_files(services) == {"a.yaml"})


def test_the_watch_of_an_input_ends_when_no_build_reads_it(gitops, cluster, threads, at_once):
    set_variable(cluster, gitops, "one")
    gitops.app(postBuild=VARIABLES)
    gitops.repo.commit({"a.yaml": objects.config_map("settings")})
    gitops.daemon().ready()
    assert threads("watch-secrets") == OF_THE_STATE + 1
    gitops.app()
    eventually(lambda: threads("watch-secrets") == OF_THE_STATE)


def test_a_blocked_app_still_follows_the_inputs_of_its_earlier_revision(gitops, cluster, namespace, at_once):
    set_variable(cluster, gitops, "one")
    gitops.app(postBuild=VARIABLES)
    gitops.repo.commit({"a.yaml": objects.config_map("settings", {"key": "${VALUE}"})})
    daemon = gitops.daemon()
    daemon.ready()
    gitops.app(path="missing")
    eventually(lambda: not daemon.sync()["ready"])
    services = services_of(gitops)
    assert [reader.name for readers in services.inputs._readers.values() for reader in readers] == ["web"]
    edit(cluster, namespace)
    eventually(lambda: value_of(cluster, namespace) == "one")


def test_the_watches_of_a_kind_and_of_its_autoscalers_end_with_its_last_object(gitops, threads, at_once):
    gitops.repo.commit({"a.yaml": objects.config_map("settings"), "b.yaml": objects.deployment("web")})
    daemon = gitops.daemon()
    daemon.ready()
    assert threads("watch-deployments") == threads("watch-horizontalpodautoscalers") == 1
    gitops.repo.commit({"b.yaml": None})
    daemon.sync().ok()
    eventually(lambda: not (threads("watch-deployments") or threads("watch-horizontalpodautoscalers")))
    assert threads("watch-configmaps") == OF_THE_STATE + 1


def test_a_watch_stays_open_for_a_reconcile_that_has_read_it(proxied, proxy, cluster, namespace, threads, at_once):
    """One App gives a kind up while another, which found it watched, has yet to record any object of it."""
    proxied.app(path="web")
    leaving = [objects.config_map("old"), objects.secret("old")]
    proxied.repo.commit({"web/a.yaml": objects.service_account("web"), "web/b.yaml": leaving})
    proxied.repo.commit({"late/a.yaml": objects.config_map("settings")})
    daemon = proxied.daemon()
    daemon.ready()
    diffing, may_go_on = threading.Event(), threading.Event()

    def stall(request):
        if request.is_dry_run and request.path.endswith("/configmaps/settings"):
            diffing.set()
            may_go_on.wait(60)

    proxy.before = stall
    proxied.app("late", path="late")
    assert diffing.wait(30)
    proxied.repo.commit({"web/b.yaml": None})
    daemon.sync("web").ok()
    eventually(lambda: threads("watch-secrets") == OF_THE_STATE)
    assert threads("watch-configmaps") == OF_THE_STATE + 1
    may_go_on.set()
    daemon.ready("late")
    edit(cluster, namespace)
    eventually(lambda: value_of(cluster, namespace) == "value")


def test_a_renamed_app_lists_no_kind_again(proxied, proxy):
    proxied.repo.commit({"a.yaml": objects.service_account("web")})
    daemon = proxied.daemon(removal_grace=0.1)
    daemon.ready()
    proxy.clear()
    proxied.apps["renamed"] = proxied.apps.pop("web")
    proxied.save()
    daemon.ready("renamed")
    assert not [request for request in proxy.requests if request.path == "/api/v1/serviceaccounts"]


def test_a_removed_app_leaves_nothing_in_memory(gitops, at_once):
    gitops.repo.commit({"web/a.yaml": objects.config_map("web"), "gone/a.yaml": objects.config_map("gone")})
    gitops.app(path="web")
    gitops.app("gone", path="gone", deletionPolicy="Delete")
    daemon = gitops.daemon(removal_grace=0.1)
    daemon.ready("gone")
    gone = services_of(gitops).configuration.app_named("gone").key

    def tables_that_have_it():
        gc.collect()
        keys = [found for found in gc.get_referrers(Key) if type(found) is Key and found == gone]
        tables = [found for found in gc.get_referrers(*keys) if isinstance(found, dict | set) and gone in found]
        # The guard counts a removal together with those that follow soon.
        return [found for found in tables if not (isinstance(found, dict) and isinstance(found[gone], Departure))]

    assert tables_that_have_it()
    gitops.remove("gone")
    eventually(lambda: not tables_that_have_it())
