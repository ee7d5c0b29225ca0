"""The CRDs are cluster-wide, and every daemon sees every resource, so these tests have a cluster of their own."""

import json
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from gitopsd.daemon.config.custom_resources import CustomResourceProvider
from gitopsd.runtime.services import connect
from gitopsd.sandbox.cluster import Sandbox
from tests.helm.charts import chart
from tests.helm.servers import LOGIN, Index
from tests.support import objects
from tests.support.cluster import Cluster
from tests.support.git_server import GitServer
from tests.support.waiting import eventually

CRDS = Path(__file__).parents[2] / "config" / "crds"
KINDS = ("App", "AppSet", "Source", "Notifier")


@pytest.fixture(scope="module")
def cluster(tools):
    with Sandbox(controller_manager=False, kubelet=False) as sandbox:
        cluster = Cluster(sandbox, tools.directory / "kubectl")
        define(cluster)
        yield cluster


def define(cluster):
    assert cluster.kubectl("apply", "--server-side", "-k", CRDS).stderr == ""
    eventually(lambda: all(cluster.list(kind) is not None for kind in KINDS))


def document(kind, name, namespace, **spec):
    return objects.manifest("gitopsd.dev/v1", kind, name, namespace=namespace, spec=spec)


class Fleet:
    """Resources go to `namespace`, which is trusted, and deploy there."""

    def __init__(self, cluster, gitops, server):
        self.cluster, self.gitops, self.server, self.namespace = cluster, gitops, server, gitops.namespace
        gitops.sources, gitops.apps = {}, {}
        gitops.save()

    def start(self, **settings):
        return self.gitops.daemon(crds=True, trusted_namespaces=(self.namespace,), **settings)

    def source(self, name="git", namespace=None, **spec):
        spec = {"url": self.server.url, "interval": "1h", **spec}
        return self.cluster.apply(document("Source", name, namespace or self.namespace, **spec))

    def app_document(self, name, namespace=None, **spec):
        namespace = namespace or self.namespace
        spec = {"sourceRef": {"name": "git"}, "path": name, "defaultNamespace": namespace, **spec}
        return document("App", name, namespace, **spec)

    def app(self, name, namespace=None, **spec):
        return self.cluster.apply(self.app_document(name, namespace, **spec))

    def commit(self, *names):
        return self.gitops.repo.commit({f"{name}/all.yaml": objects.config_map(name) for name in names})

    def has(self, name):
        return self.cluster.get("ConfigMap", name, self.namespace) is not None

    def reaches(self, reason, name, kind="App", namespace=None):
        """The Ready condition, once it is about the present generation and gives this reason."""

        def ready():
            live = self.cluster.get(kind, name, namespace or self.namespace)
            assert live and live["status"]["observedGeneration"] == live["metadata"]["generation"]
            [found] = [one for one in live["status"]["conditions"] if one["type"] == "Ready"]
            assert found["reason"] == reason, found
            return found

        return eventually(ready, 60)

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("-n", self.namespace, *arguments, **options)


@pytest.fixture
def fleet(cluster, gitops, repo):
    with GitServer(repo.path) as server:
        yield Fleet(cluster, gitops, server)
        gitops.running.close()
    for kind in KINDS:
        for found in cluster.list(kind):
            cluster.delete(kind, found["metadata"]["name"], found["metadata"]["namespace"])


@pytest.fixture
def receiver():
    """`heard` has all that was posted, by path."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.heard[self.path] += self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.url = defaultdict(str), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def names_in(api):
    return {app["name"]: app for app in api.request("GET", "/api/v1/apps")[1]["apps"]}


def test_kubectl_shows_explains_and_waits_for_an_app_that_deploys_apps(fleet, cluster):
    fleet.commit("child", "made")
    template = fleet.app_document("made")
    app_set = document(
        "AppSet",
        "set",
        fleet.namespace,
        generators=[{"list": {"elements": [{"name": "made"}]}}],
        template={"metadata": {"name": "{{.name}}"}, "spec": template["spec"]},
    )
    revision = fleet.gitops.repo.commit({"root/all.yaml": [fleet.app_document("child"), app_set]})
    fleet.source()
    assert fleet.app("root", wait=True)["status"] == {"observedGeneration": -1}
    argv = fleet.gitops.argv
    fleet.gitops.argv = lambda *words: [word for word in argv(*words) if not word.startswith("--config=")]
    fleet.gitops.daemon_process("--crds", f"--trusted-namespaces={fleet.namespace[:-1]}*")

    fleet.kubectl("wait", "--for=condition=Ready", "--timeout=90s", "gapp/root", "gsrc/git")
    assert fleet.has("child")
    eventually(lambda: fleet.has("made"))
    rows = [line.split() for line in fleet.kubectl("get", "gitopsd", "-o", "wide").stdout.splitlines()]
    assert ["app.gitopsd.dev/child", "True", "Synced", "Current", "git", revision] in [row[:6] for row in rows]
    assert ["appset.gitopsd.dev/set", "True", "Generated"] in [row[:3] for row in rows]
    eventually(lambda: "Synced" in fleet.kubectl("describe", "gapp", "child").stdout.partition("Events:")[2])
    explained = " ".join(fleet.kubectl("explain", "apps.spec.interval").stdout.split())
    assert "trusts no cache" in explained and "Default: `10m`" in explained
    misspelt = json.dumps(fleet.app_document("typo", prun=False))
    assert 'unknown field "spec.prun"' in fleet.kubectl("apply", "-f", "-", input=misspelt, check=False).stderr


def test_a_child_app_can_leave_together_with_its_directory(fleet, cluster):
    fleet.commit("child")
    stays = objects.config_map("stays")
    fleet.gitops.repo.commit({"root/all.yaml": [fleet.app_document("child"), stays]})
    fleet.source()
    fleet.app("root")
    api = fleet.start()
    eventually(lambda: fleet.has("child"), 60)
    fleet.gitops.repo.commit({"root/all.yaml": stays, "child": None})
    api.request("POST", "/api/v1/sync")
    eventually(lambda: cluster.get("App", "child", fleet.namespace) is None)
    assert fleet.has("child"), "its objects are orphaned, as is the default"


def start_with_a_gated_parent(fleet, **spec):
    """`root` deploys `child`, and gets to a new commit only while `gate` can be built."""
    fleet.commit("child", "gate")
    fleet.gitops.repo.commit({"root/all.yaml": fleet.app_document("child")})
    fleet.source()
    fleet.app("gate")
    fleet.app("root", dependsOn=[{"name": "gate"}], **spec)
    api = fleet.start()
    fleet.reaches("Synced", "child")
    return api


def test_a_child_app_waits_for_a_stuck_parent_no_longer_than_its_timeout(fleet):
    api = start_with_a_gated_parent(fleet, timeout="5s")
    changed = fleet.app_document("child", interval="2h")

    fleet.gitops.repo.commit({"gate/all.yaml": "{", "root/all.yaml": changed, "child/b.yaml": objects.config_map("b")})
    api.request("POST", "/api/v1/sync")

    eventually(lambda: fleet.has("b"), 60)
    assert fleet.cluster.get("App", "child", fleet.namespace)["spec"].get("interval") != "2h"


def test_a_child_apps_new_files_wait_for_its_new_path(fleet):
    api = start_with_a_gated_parent(fleet)
    split = {f"child/{place}/all.yaml": objects.config_map(place) for place in ("prod", "staging")}
    moved = fleet.app_document("child", path="child/prod")

    fleet.gitops.repo.commit({"gate/all.yaml": "{", "root/all.yaml": moved, **split})
    api.request("POST", "/api/v1/sync")

    assert "root" in fleet.reaches("DependencyNotReady", "child")["message"]
    fleet.commit("gate")
    api.request("POST", "/api/v1/sync")
    eventually(lambda: fleet.has("prod"), 60)
    assert not fleet.has("staging")


def test_a_status_is_written_only_when_it_changes_and_causes_no_pass(fleet, cluster):
    fleet.commit("web", "later")
    fleet.source()
    fleet.app("web")
    api = fleet.start()
    fleet.reaches("Synced", "web")
    written = cluster.get("App", "web", fleet.namespace)
    api.stop()

    api = fleet.start()

    def api_passes():
        return api.metric("gitopsd_reconcile_total", name="web")

    eventually(api_passes)
    api.sync("web").ok()
    assert cluster.get("App", "web", fleet.namespace) == written
    passes = api_passes()
    cluster.patch("App", "web", fleet.namespace, {"status": {"health": "Failed"}}, subresource="status")
    fleet.app("later")
    fleet.reaches("Synced", "later")
    eventually(lambda: cluster.get("App", "web", fleet.namespace)["status"] == written["status"])
    assert api_passes() == passes
    eventually(lambda: api.metric("gitopsd_api_requests_total", verb="status") == 2)


def test_an_app_that_turns_invalid_or_loses_its_source_is_not_removed_until_it_is_deleted(fleet, cluster):
    fleet.commit("broken", "sound", "spared")
    fleet.source()
    for name in ("broken", "sound", "spared"):
        fleet.app(name, deletionPolicy="Delete")
    api = fleet.start(removal_grace=0.01)
    for name in ("broken", "sound", "spared"):
        fleet.reaches("Synced", name)

    fleet.app("broken", deletionPolicy="Delete", path="../outside")
    assert "spec.path: the path leaves the repository" in fleet.reaches("Invalid", "broken")["message"]
    assert {name: app["ready"] for name, app in names_in(api).items()} == {
        "broken": False,
        "sound": True,
        "spared": True,
    }
    cluster.delete("Source", "git", fleet.namespace)
    assert "no usable Source 'git'" in fleet.reaches("Invalid", "sound")["message"]
    assert api.removed() == {} and fleet.has("sound")

    fleet.app("spared", deletionPolicy="Orphan")
    cluster.delete("App", "spared", fleet.namespace)
    cluster.delete("App", "sound", fleet.namespace)
    eventually(lambda: not fleet.has("sound"))
    eventually(lambda: list(api.removed()) == ["spared"])
    assert fleet.has("spared") and fleet.has("broken")


def test_deleting_every_app_needs_no_grace_and_no_approval(fleet, cluster):
    names = [f"app-{number}" for number in range(7)]
    fleet.commit(*names)
    fleet.source()
    for name in names:
        fleet.app(name, deletionPolicy="Delete")
    fleet.start(removal_grace=3600)
    for name in names:
        fleet.reaches("Synced", name)
    fleet.kubectl("delete", "gapp", "--all", "--wait=false")
    eventually(lambda: not any(map(fleet.has, names)), 60)


def test_a_burst_of_resources_is_told_of_in_batches(fleet, cluster):
    settings, sizes = fleet.gitops.settings(crds=True), []
    resources = CustomResourceProvider(settings, connect(settings))
    resources.start(lambda: sizes.append(len(resources.documents.resources.entries)))
    fleet.gitops.running.callback(resources.stop)
    eventually(lambda: sizes and not resources.documents.unread)
    path = f"/apis/gitopsd.dev/v1/namespaces/{fleet.namespace}/apps"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: cluster.request("POST", path, fleet.app_document(f"app-{number}")), range(80)))
    eventually(lambda: sizes[-1] == 80)
    assert len(sizes) < 40
    cluster.request("DELETE", path)


def test_a_file_wins_over_a_resource(fleet, cluster):
    fleet.commit("from-file", "web")
    fleet.gitops.source()
    fleet.gitops.app("web", path="from-file")
    api, home = fleet.start(), fleet.gitops.state_namespace
    api.ready()
    fleet.app("web", home, sourceRef={"name": "fleet"}, defaultNamespace=fleet.namespace)
    fleet.reaches("Shadowed", "web", namespace=home)
    assert fleet.has("from-file") and not fleet.has("web")
    fleet.gitops.remove("web")
    fleet.reaches("Synced", "web", namespace=home)
    assert fleet.has("web")


def test_a_tenant_is_refused_what_is_the_operators(fleet, cluster):
    team = cluster.new_namespace()
    fleet.commit("web")
    fleet.source()
    fleet.source("open", allowNamespaces=[team])
    fleet.source("path", url=str(fleet.gitops.repo.path))
    fleet.source("file", url=f"file://{fleet.gitops.repo.path}")
    refs = {name: {"name": name, "namespace": fleet.namespace} for name in ("git", "open", "none")}
    refused = {
        "closed": ({"sourceRef": refs["git"]}, "no usable Source 'git'"),
        "absent": ({"sourceRef": refs["none"]}, "no usable Source 'none'"),
        "chart": ({"helm": {"chart": {"sourceRef": refs["git"]}}}, "chart.sourceRef: there is no usable Source"),
        "remote": ({"kustomize": {"allowRemote": [f"{fleet.server.origin}/*"]}}, "a tenant may not set this"),
        "keys": ({"decryption": {"provider": "sops"}}, "a tenant needs a secretRef"),
    }
    for name, (spec, _) in refused.items():
        fleet.app(name, team, **{"sourceRef": refs["open"], **spec})
    fleet.app("web", team, sourceRef=refs["open"])
    api = fleet.start()

    messages = {name: fleet.reaches("Invalid", name, namespace=team)["message"] for name in refused}
    assert [name for name, (_, words) in refused.items() if words not in messages[name]] == []
    assert messages["closed"].replace("'git'", "'none'") == messages["absent"]
    for name in ("path", "file"):
        assert "may not name a local path" in fleet.reaches("Invalid", name, "Source")["message"]
    eventually(lambda: f"system:serviceaccount:{team}:default" in names_in(api)["web"]["message"], 60)
    assert cluster.get("ConfigMap", "web", team) is None


def test_a_tenants_dependency_gets_only_a_login_that_its_account_can_read(fleet, cluster, tools):
    tools.need("helm")
    team, login = cluster.new_namespace(), {key: value.decode() for key, value in LOGIN.items()}
    cluster.apply(objects.namespace(fleet.gitops.state_namespace))
    for namespace in (fleet.namespace, fleet.gitops.state_namespace):
        cluster.create(objects.secret("login", login, namespace=namespace))

    def allow(resource):
        cluster.kubectl("-n", team, "create", "role", resource, "--verb=*", f"--resource={resource}")
        cluster.kubectl(
            "-n", team, "create", "rolebinding", resource, "--role", resource, f"--serviceaccount={team}:default"
        )

    with Index() as index:
        index.publish("1.0.0", "db")
        index.private = True
        fleet.gitops.repo.commit(chart("web", dependencies=[{"name": "db", "version": "1.x", "repository": index.url}]))
        fleet.source(allowNamespaces=[team])
        helm = {"repositories": [{"url": index.url, "secretRef": {"name": "login"}}]}
        fleet.app("web", helm=helm)
        allow("configmaps")
        api = fleet.start()
        fleet.reaches("Synced", "web")
        index.requests.clear()

        def tenants_app(name):
            fleet.app(name, team, path="web", helm=helm, sourceRef={"name": "git", "namespace": fleet.namespace})
            return lambda: names_in(api)[name]["message"]

        message = tenants_app("forbidden")
        eventually(lambda: f"system:serviceaccount:{team}:default" in message(), 60)
        cluster.delete("App", "forbidden", team)
        allow("secrets")
        message = tenants_app("missing")
        eventually(lambda: f"the Secret {team}/login does not exist" in message(), 60)
        assert not index.requests
        cluster.delete("App", "missing", team)
        cluster.create(objects.secret("login", login, namespace=team))
        tenants_app("own")
        fleet.reaches("Synced", "own", namespace=team)
    assert cluster.get("ConfigMap", "db", team)


@pytest.mark.parametrize("kept_in", ["helper", "netrc", "environment"])
def test_a_tenants_source_does_not_use_our_git_login(fleet, cluster, home, monkeypatch, kept_in):
    team, fleet.server.login = cluster.new_namespace(), ("operator", "sesame")
    fleet.commit("web")
    helper = "!f() { echo username=operator; echo password=sesame; }; f"
    if kept_in == "helper":
        (home / ".gitconfig").write_text(f'[credential]\nhelper = "{helper}"\n')
    elif kept_in == "netrc":
        (home / ".netrc").write_text("machine 127.0.0.1 login operator password sesame\n")
    else:
        monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
        monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{fleet.server.url_with('operator:sesame')}.insteadOf")
        monkeypatch.setenv("GIT_CONFIG_VALUE_0", fleet.server.url)
    cluster.create(objects.secret("login", {"username": "operator", "password": "sesame"}, namespace=team))
    fleet.source()
    fleet.source("bare", team)
    fleet.source("own", team, secretRef={"name": "login"})
    fleet.source("ssh", team, url=fleet.server.url.replace("http:", "ssh:"))
    fleet.start()
    fleet.reaches("Fetched", "git", "Source")
    fleet.reaches("Fetched", "own", "Source", team)
    assert "takes from its secretRef" in fleet.reaches("FetchFailed", "bare", "Source", team)["message"]
    assert "needs a secretRef" in fleet.reaches("FetchFailed", "ssh", "Source", team)["message"]


def test_a_tenants_notifier_hears_only_of_its_namespace(fleet, cluster, receiver):
    team = cluster.new_namespace()
    fleet.commit("web")
    fleet.source(allowNamespaces=[team])
    for namespace in (team, fleet.namespace):
        address = f"{receiver.url}/{namespace}"
        cluster.apply(document("Notifier", "all", namespace, type="webhook", address=address, apps=["*/*"]))
    fleet.app("operators-own", path="web")
    fleet.start()
    eventually(lambda: "operators-own" in receiver.heard[f"/{fleet.namespace}"], 60)
    fleet.app("teams-own", team, path="missing", sourceRef={"name": "git", "namespace": fleet.namespace})
    eventually(lambda: "teams-own" in receiver.heard[f"/{team}"], 60)
    assert "operators-own" not in receiver.heard[f"/{team}"]
    fleet.reaches("Accepted", "all", "Notifier", team)


def test_a_standby_passes_on_triggers_for_resources(fleet):
    fleet.commit("web")
    fleet.source()
    fleet.app("web")
    fleet.start(leader_election=True)
    fleet.reaches("Synced", "web")
    standby = fleet.start(leader_election=True)
    eventually(lambda: standby.request("GET", "/readyz")[0] == 200)
    for query in ("app=web", "source=git"):
        name = query.replace("=", "-")
        fleet.gitops.repo.commit({f"web/{name}.yaml": objects.config_map(name)})
        assert standby.request("POST", f"/api/v1/sync?{query}")[0] == 202
        eventually(lambda name=name: fleet.has(name), 60)


def test_nothing_runs_until_the_resources_can_be_listed(fleet, cluster, make_installation):
    fleet.commit("web")
    gitops = make_installation(cluster.kubeconfig_for(fleet.namespace, "limited"), fleet.gitops.repo, fleet.namespace)
    gitops.state_namespace = fleet.namespace
    account = f"--serviceaccount={fleet.namespace}:limited"
    fleet.kubectl("create", "role", "core", "--verb=*", "--resource=configmaps,secrets,events")
    fleet.kubectl("create", "rolebinding", "core", "--role=core", account)
    api = gitops.daemon(crds=True)
    eventually(lambda: "cannot read the custom resources" in api.app()["message"])
    assert api.request("GET", "/readyz")[0] == 503 and not fleet.has("web")
    assert api.request("POST", "/api/v1/sync?app=perhaps-a-resource")[0] == 503

    fleet.kubectl("create", "role", "ours", "--verb=*", "--resource=*.gitopsd.dev")
    fleet.kubectl("create", "rolebinding", "ours", "--role=ours", account)
    api.ready()
    fleet.source()
    fleet.reaches("Fetched", "git", "Source")


def test_deleting_the_definitions_deletes_nothing_and_they_can_come_back(fleet, cluster):
    fleet.commit("web", "late")
    fleet.source()
    fleet.app("web", deletionPolicy="Delete")
    api = fleet.start(removal_grace=0.01)
    fleet.reaches("Synced", "web")
    try:
        cluster.kubectl("delete", "-k", CRDS)
        eventually(lambda: api.removed()["web"]["message"] == "its objects were left running", 60)
        api.stop()
        api = fleet.start()
        eventually(lambda: api.request("GET", "/readyz")[0] == 200)
    finally:
        define(cluster)
    fleet.source()
    fleet.app("late")
    fleet.reaches("Synced", "late")
    assert fleet.has("web")
