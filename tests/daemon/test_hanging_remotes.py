"""Remotes that accept requests and do not answer. The daemons have one worker for Apps, which nothing may keep."""

import contextlib
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gitopsd.daemon.queue.fetch_queue import PLACES
from tests.helm.charts import chart
from tests.helm.servers import Index, Registry, pushing_with
from tests.rollouts.test_freezes import frozen_for
from tests.support import objects
from tests.support.file_server import FileServer
from tests.support.git_server import GitServer
from tests.support.waiting import eventually


class Gate:
    """Holds a server's requests while it is shut, and answers them when it opens."""

    def __init__(self):
        self._open, self.held = threading.Event(), 0
        self._open.set()

    def __call__(self):
        self.held += not self._open.is_set()
        self._open.wait()

    def shut(self):
        self.held = 0
        self._open.clear()

    def open(self):
        self._open.set()


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("gitopsd.daemon.controllers.source.SLOW_AFTER", 0.3)


@pytest.fixture
def gate():
    found = Gate()
    yield found
    found.open()


@pytest.fixture
def callers(gate):
    with ThreadPoolExecutor() as pool:
        yield pool
        gate.open()


@pytest.fixture
def index(gate, tools):
    tools.need("helm")
    with Index() as server:
        answer = server.answer
        server.answer = lambda *request: gate() or answer(*request)
        yield server


@pytest.fixture
def git_server(gate):
    with contextlib.ExitStack() as stack:

        def serve(repo):
            server = stack.enter_context(GitServer(repo.path))
            server.on_request = gate
            return server

        yield serve


@pytest.fixture
def shop(cluster, namespace):
    class Shop:
        """The ConfigMap that the App `web` gets from its remote."""

        @property
        def version(self):
            return cluster.get("ConfigMap", "shop", namespace)["data"]["version"]

        def is_repaired(self):
            before = self.version
            cluster.patch("ConfigMap", "shop", namespace, {"data": {"version": "edited"}}, manager="kubectl-edit")
            return eventually(lambda: self.version == before)

    return Shop()


def start(gitops):
    return gitops.daemon(concurrency=2)


def use_chart(gitops, index, *, name="web", helm=None, **fields):
    helm = {"chart": {"repo": index.url, "name": "shop", **fields}, **(helm or {})}
    gitops.apps[name] = {"defaultNamespace": gitops.namespace, "helm": helm}
    gitops.save()


def shop_at(version):
    return objects.config_map("shop", {"version": version})


def waits(api, what, name="web"):
    report = api.app(name)
    return (report["ready"], report["reason"]) == (False, "Progressing") and f"waiting for {what}" in report["message"]


def history(api):
    return api.request("GET", f"{api.path_of()}/history")[1]["history"]


@pytest.fixture
def registry(gate, tools, home):
    with Registry(pushing_with(tools.need("helm")["helm"], home)) as server:
        answer = server.answer
        server.answer = lambda *request: gate() or answer(*request)
        yield server


@pytest.fixture(params=["chart", "oci", "dependency", "base", "file"])
def publish(request, gitops, gate, make_repo, git_server):
    """Makes the App `web` follow a remote of each kind. Returns what publishes a version there."""
    with FileServer() as files:
        if request.param in ("chart", "oci", "dependency"):
            index = request.getfixturevalue("registry" if request.param == "oci" else "index")
            if request.param != "dependency":
                use_chart(gitops, index, version="1.x")
            else:
                dependencies = [{"name": "shop", "version": "1.x", "repository": index.url}]
                gitops.repo.commit(chart("web", "parent", dependencies=dependencies))
                gitops.app(path="web", helm={"repositories": [{"url": index.url}]})
            yield index.publish
            return
        request.getfixturevalue("tools").need("kustomize")
        base = make_repo()
        url = f"{git_server(base).url}//base?ref=main" if request.param == "base" else f"{files.url}/shop.yaml"
        gitops.repo.commit({"web/kustomization.yaml": {"resources": [url]}})
        gitops.app(path="web", kustomize={"allowRemote": ["*"]})

        def serve(handler):
            gate()
            handler.send_response(200)
            handler.end_headers()
            handler.wfile.write((base.path / "base/shop.yaml").read_bytes())

        files.files["/shop.yaml"] = serve
        yield lambda version: base.commit(
            {"base/kustomization.yaml": {"resources": ["shop.yaml"]}, "base/shop.yaml": shop_at(version)}
        )


def test_a_remote_that_hangs_holds_up_only_its_apps_trigger(gitops, cluster, namespace, publish, gate, shop, callers):
    publish("1.0.0")
    gitops.repo.commit({"other/all.yaml": [objects.config_map(name) for name in "abc"]})
    gitops.app("other", path="other")
    api = start(gitops)
    api.ready(), api.ready("other")
    publish("1.1.0")
    gate.shut()
    triggered = callers.submit(api.sync, "web")
    eventually(lambda: gate.held and waits(api, "the "))

    assert shop.is_repaired() and shop.version == "1.0.0"
    gitops.repo.commit({"other/all.yaml": [objects.config_map(name) for name in "ab"]})
    api.sync("other").ok()
    assert cluster.get("ConfigMap", "c", namespace) is None
    assert waits(api, "the ") and not triggered.done()

    gate.open()
    triggered.result().ok()
    assert shop.version == "1.1.0"
    assert [entry["result"] in ("Applied", "Healthy") for entry in history(api)] == [True, True]


def test_a_remote_that_stays_silent_fails_its_app_at_the_apps_timeout(gitops, publish, gate):
    publish("1.0.0")
    gitops.apps["web"]["timeout"] = "2s"
    gitops.save()
    gate.shut()
    api = start(gitops)
    eventually(lambda: (report := api.app())["reason"] in ("Timeout", "FetchFailed") and " 2s" in report["message"])


@pytest.fixture
def waiting_trigger(gitops, index, gate, shop, callers):
    """Deploys two revisions of `web`. A trigger by name for a third then waits for the chart's repository."""

    def commit(size):
        return gitops.repo.commit({"web/values.yaml": {"size": size}})

    def begin(query="wait=true", **spec):
        index.publish("1.0.0")
        gitops.repo.commit(
            chart("web", "parent", dependencies=[{"name": "shop", "version": "1.x", "repository": index.url}])
        )
        gitops.source(interval="200ms")
        gitops.app(path="web", helm={"repositories": [{"url": index.url}]}, **spec)
        api = start(gitops)
        for size in (1, 2):
            commit(size)
            api.sync("web").ok()
        revision = commit(3)
        api.sync()
        index.publish("1.1.0")
        gate.shut()
        triggered = callers.submit(api.request, "POST", f"/api/v1/sync?app=web&{query.format(revision=revision)}")
        eventually(lambda: gate.held and waits(api, "the chart shop"))
        return api, triggered

    return begin


def await_poll(api):
    """Of two polls that end from now on, the second has begun after now."""
    before = api.metric("gitopsd_source_fetch_total")
    eventually(lambda: api.metric("gitopsd_source_fetch_total") >= before + 2)


@pytest.mark.parametrize("query", ["wait=true", "healthy=true", "revision={revision}"])
def test_a_trigger_of_a_manual_app_is_refused_if_a_commit_changes_the_app_while_it_waits(
    gitops, waiting_trigger, gate, shop, query
):
    api, triggered = waiting_trigger(query, mode="manual")
    later = gitops.repo.commit({"web/values.yaml": {"size": 4}})
    status, body = triggered.result(timeout=30)
    assert (status, body["reason"]) == (409, "Conflict") and f"commit {later[:12]} changed its files" in body["message"]
    gate.open()
    assert api.sync()["reason"] == "OutOfSync" and shop.version == "1.0.0" and len(history(api)) == 2
    assert api.sync("web").ok()["revision"] == later and shop.version == "1.1.0"


@pytest.mark.parametrize(
    ("spec", "path"), [({"mode": "manual"}, "other/values.yaml"), ({"selfHeal": False}, "web/values.yaml")]
)
def test_a_trigger_that_waits_goes_on_to_a_commit_that_needs_no_trigger(
    gitops, waiting_trigger, gate, shop, spec, path
):
    api, triggered = waiting_trigger(**spec)
    later = gitops.repo.commit({path: {"size": 4}})
    await_poll(api)
    gate.open()
    assert triggered.result()[0] == 200 and shop.version == "1.1.0"
    api.ready(revision=later)


def test_a_rollback_wins_over_a_trigger_that_waits(gitops, waiting_trigger, gate, shop):
    api, triggered = waiting_trigger(mode="manual")
    first = history(api)[-1]["revision"]
    assert api.request("POST", f"{api.path_of()}/rollback")[0] == 200
    gitops.repo.commit({"web/values.yaml": {"size": 4}})
    await_poll(api)
    gate.open()
    triggered.result()
    assert api.ready(revision=first)["reason"] == "Pinned" and shop.version == "1.0.0"


def test_a_trigger_of_a_plan_is_refused_if_a_commit_changes_the_plan_while_it_waits(gitops, index, gate, shop, callers):
    dependencies = [{"name": "shop", "version": "1.x", "repository": index.url}]
    index.publish("1.0.0")
    gitops.repo.commit(chart("web", "parent", dependencies=dependencies))
    gitops.source(interval="200ms")
    gitops.app(path="web", mode="manual", helm={"repositories": [{"url": index.url}]})
    api = start(gitops)
    assert api.sync()["reason"] == "OutOfSync"
    plan_id = api.request("GET", f"{api.path_of()}/plan")[1]["apps"][0]["planId"]
    answer = index.answer

    def answer_once(method, path, *rest):
        """The trigger first checks the plan on the caller's thread."""
        answered = answer(method, path, *rest)
        if path.endswith("index.yaml"):
            index.answer = answer
            gate.shut()
        return answered

    index.answer = answer_once
    triggered = callers.submit(api.request, "POST", f"/api/v1/sync?app=web&wait=true&plan={plan_id}")
    eventually(lambda: waits(api, "the chart shop"))
    gitops.repo.commit({"web/templates/more.yaml": objects.config_map("more")})
    await_poll(api)
    gate.open()
    assert triggered.result()[1]["reason"] == "PlanChanged" and not history(api)


def test_a_trigger_of_a_manual_app_waits_through_commits_for_its_dependency(gitops, index, gate, shop, callers):
    index.publish("1.0.0")
    use_chart(gitops, index, name="db", version="1.x")
    gitops.repo.commit({"web/a.yaml": objects.config_map("a")})
    gitops.source(interval="200ms")
    gitops.app(path="web", mode="manual", dependsOn=[{"name": "db"}])
    gate.shut()
    api = start(gitops)
    eventually(lambda: api.app()["reason"] == "DependencyNotReady")
    before = api.metric("gitopsd_reconcile_duration_seconds_count")
    triggered = callers.submit(api.sync, "web")
    eventually(lambda: api.metric("gitopsd_reconcile_duration_seconds_count") > before)
    later = gitops.repo.commit({"web/b.yaml": objects.config_map("b")})
    await_poll(api)
    gate.open()
    assert triggered.result().ok()["revision"] == later


def test_a_repository_that_fails_keeps_its_app_failed_through_a_repair(gitops, index, shop):
    index.publish("1.0.0")
    use_chart(gitops, index, version="1.x")
    gitops.apps["web"]["retryInterval"] = "1s"
    gitops.save()
    api = start(gitops)
    api.ready()
    listing = index.files.pop("/charts/index.yaml")
    assert api.sync()["reason"] == "FetchFailed"
    assert shop.is_repaired()
    eventually(lambda: api.metric("gitopsd_drift_corrections_total"))
    assert api.app()["reason"] == "FetchFailed"
    index.files["/charts/index.yaml"] = listing
    api.ready()
    assert len(history(api)) == 1


@pytest.mark.parametrize("pinned_by", ["digest", "version"])
def test_a_pinned_chart_that_is_cached_needs_no_server_after_a_restart(gitops, index, gate, shop, pinned_by):
    pins = {"digest": index.publish("1.0.0"), "version": "1.0.0"}
    use_chart(gitops, index, **{pinned_by: pins[pinned_by]})
    gitops.sync().ok()
    gate.shut()
    use_chart(gitops, index, helm={"values": {"size": 2}}, **{pinned_by: pins[pinned_by]})
    api = start(gitops)
    api.ready()
    assert api.sync().ok() and len(history(api)) == 2 and shop.is_repaired()
    assert gate.held == (pinned_by == "version")


def test_a_base_at_a_commit_that_is_cached_needs_no_server_after_a_restart(
    gitops, make_repo, git_server, gate, tools, monkeypatch
):
    monkeypatch.setattr(
        "gitopsd.source.git.objects._IDLE_SECONDS", 0.01
    )  # An open process would still read a deleted cache.
    tools.need("kustomize")
    base = make_repo()
    base.commit({"other/kustomization.yaml": {"resources": ["a.yaml"]}, "other/a.yaml": objects.config_map("other")})
    commit = base.commit({"base/kustomization.yaml": {"resources": ["shop.yaml"]}, "base/shop.yaml": shop_at("1")})
    resources = [f"{git_server(base).url}//base?ref={commit}"]
    gitops.repo.commit({"kustomization.yaml": {"resources": resources}})
    gitops.app(kustomize={"allowRemote": ["*"]})
    gitops.sync().ok()
    gate.shut()
    gitops.repo.commit({"kustomization.yaml": {"resources": resources, "namePrefix": "my-"}})
    api = start(gitops)
    assert api.ready().actions["ConfigMap/my-shop"] and not gate.held

    gate.open()
    shutil.rmtree(gitops.directory / "cache")
    more = [resource.replace("//base", "//other") for resource in resources]
    gitops.repo.commit({"kustomization.yaml": {"resources": [*resources, *more], "namePrefix": "my-"}})
    assert api.sync().ok().actions["ConfigMap/my-other"] == "created", "a cache that is lost is filled again"


def test_after_a_restart_a_release_is_repaired_while_it_waits_and_gets_no_revision_for_that(
    gitops, index, gate, shop, cluster, namespace
):
    hook = json.dumps(objects.config_map("hook", annotations={"helm.sh/hook": "pre-install,pre-upgrade"}))
    index.publish("1.0.0", files={"templates/hook.yaml": hook})
    use_chart(gitops, index, version="1.x", helm={"lifecycle": "release"})
    gitops.sync().ok()
    ran = cluster.get("ConfigMap", "hook", namespace)["metadata"]["uid"]
    gate.shut()
    cluster.delete("ConfigMap", "shop", namespace)
    api = start(gitops)
    eventually(lambda: shop.version == "1.0.0" and waits(api, "the chart shop"))
    gate.open()
    api.ready()
    assert len(cluster.list("Secret", namespace, "owner=helm")) == len(history(api)) == 1
    assert cluster.get("ConfigMap", "hook", namespace)["metadata"]["uid"] == ran


def test_each_trigger_is_answered_by_a_fetch_that_began_after_it(gitops, index, shop, callers, monkeypatch):
    monkeypatch.setattr("gitopsd.daemon.controllers.source.SLOW_AFTER", 60)
    index.publish("1.0.0")
    use_chart(gitops, index, version="1.x")
    api = start(gitops)
    api.ready()
    listings, allowed = [], threading.Semaphore(0)

    def answer_late(_method, path, *_):
        answer = index.file(path)
        if path.endswith("index.yaml"):
            listings.append(answer)
            allowed.acquire(timeout=60)
        return answer

    index.answer = answer_late
    first = callers.submit(api.sync)
    eventually(lambda: listings)
    index.publish("1.1.0")
    second = callers.submit(api.sync)
    api.request("POST", "/api/v1/sync")
    allowed.release()
    assert first.result().ok() and shop.version == "1.0.0"
    eventually(lambda: len(listings) == 2 and waits(api, "the chart shop"))
    allowed.release(2)
    assert second.result().ok() and shop.version == "1.1.0"


def test_a_frozen_app_is_repaired_while_it_waits_to_learn_what_is_held_back(gitops, index, gate, shop, callers):
    index.publish("1.0.0")
    use_chart(gitops, index, version="1.x")
    gitops.sync().ok()
    gitops.apps["web"]["windows"] = frozen_for(3600)
    gitops.save()
    api = start(gitops)
    api.ready()
    index.publish("1.1.0")
    gate.shut()
    triggered = callers.submit(api.sync)
    eventually(lambda: waits(api, "the chart shop"))
    assert shop.is_repaired() and not triggered.done()
    gate.open()
    assert triggered.result()["reason"] == "Frozen" and shop.version == "1.0.0"


def test_more_sources_hang_than_there_are_places_and_a_healthy_one_is_still_followed(gitops, git_server, gate, shop):
    server = git_server(gitops.repo)
    gitops.sources = {f"hanging-{n}": {"url": f"{server.origin}/{n}.git", "timeout": "5m"} for n in range(PLACES + 4)}
    gitops.source()
    gate.shut()
    api = start(gitops)
    eventually(lambda: len(server.requests) == PLACES)
    gitops.repo.commit({"shop.yaml": shop_at("1")})
    assert api.sync("web").ok() and shop.version == "1"


def test_a_plan_that_waits_for_a_repository_delays_no_repair(gitops, index, gate, shop, callers):
    index.publish("1.0.0")
    use_chart(gitops, index, version="1.x")
    api = start(gitops)
    api.ready()
    index.publish("1.1.0")
    gate.shut()
    planned = callers.submit(api.request, "GET", f"{api.path_of()}/plan")
    eventually(lambda: gate.held)
    assert shop.is_repaired() and not planned.done()
    gate.open()
    plan_id = planned.result()[1]["apps"][0]["planId"]
    status, body = api.request("POST", f"/api/v1/sync?wait=true&app=web&plan={plan_id}")
    assert status == 200 and shop.version == "1.1.0", body


def test_a_source_of_charts_that_hangs_delays_no_repair(gitops, make_repo, git_server, gate, shop, callers, tools):
    tools.need("helm")
    charts = make_repo()
    charts.commit(chart("shop"))
    gitops.source("charts", url=git_server(charts).url)
    helm = {"chart": {"sourceRef": {"name": "charts"}, "path": "shop"}}
    gitops.apps["web"] = {"defaultNamespace": gitops.namespace, "helm": helm}
    gitops.save()
    api = start(gitops)
    api.ready()
    charts.commit(chart("shop", version="1.1.0"))
    gate.shut()
    triggered = callers.submit(api.sync, "web")
    eventually(lambda: waits(api, "the Source"))
    assert shop.is_repaired() and not triggered.done()
    gate.open()
    assert triggered.result().ok() and shop.version == "1.1.0"


def test_a_pinned_commit_that_the_cache_lacks_holds_no_worker(gitops, make_repo, git_server, gate, shop):
    old = make_repo()
    old.commit({"web/shop.yaml": shop_at("1")})
    gitops.repo.commit({"web/shop.yaml": shop_at("2"), "other/a.yaml": objects.config_map("a")})
    gitops.source("old", url=git_server(old).url, ref={"branch": "main"})
    gitops.app(path="web", sourceRef={"name": "old"})
    gitops.sync().ok()
    gitops.app(path="web")
    gitops.app("other", path="other")
    api = start(gitops)
    api.ready()
    assert api.request("POST", f"{api.path_of()}/rollback")[0] == 200
    eventually(lambda: shop.version == "1")
    api.stop()

    shutil.rmtree(gitops.directory / "cache")
    gate.shut()
    api = start(gitops)
    eventually(lambda: waits(api, "commit"))
    api.sync("other").ok()
    gate.open()
    assert api.ready()["reason"] == "Pinned" and shop.is_repaired()


def test_a_trigger_of_a_manual_app_that_came_before_its_commit_is_repeated(gitops, index, gate, shop, callers):
    index.publish("1.0.0")
    dependencies = [{"name": "shop", "version": "1.x", "repository": index.url}]
    first = gitops.repo.commit(chart("web", "parent", dependencies=dependencies))
    awaited = gitops.repo.commit({"web/values.yaml": {"size": 2}})
    gitops.repo.git("update-ref", "refs/heads/main", first)
    gitops.source(interval="200ms")
    gitops.app(path="web", mode="manual", helm={"repositories": [{"url": index.url}]})
    api = start(gitops)
    api.sync("web").ok()
    gate.shut()
    triggered = callers.submit(api.request, "POST", f"/api/v1/sync?app=web&revision={awaited}")
    eventually(lambda: waits(api, "the chart shop"))
    gitops.repo.git("update-ref", "refs/heads/main", awaited)
    await_poll(api)
    gate.open()
    assert triggered.result()[0] == 200 and history(api)[0]["revision"] == awaited
