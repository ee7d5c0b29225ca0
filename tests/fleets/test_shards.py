import math
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from gitopsd.core.errors import ConfigError, GitopsdError
from gitopsd.core.fields.markers import marker_problem
from gitopsd.kube.context import Context, Fence
from tests.support import objects
from tests.support.installation import Installation
from tests.support.repo import write_files
from tests.support.waiting import eventually

LABEL = "gitopsd.dev/shard"


class Shard(Installation):
    """With a configuration file of its own, so that a test decides which shard sees a label first."""

    def __init__(self, first, name):
        self.name, self.labels = name, {}
        directory = first.directory / f"shard-{name}"
        directory.mkdir()
        super().__init__(directory, first.kubeconfig, first.repo, first.namespace)
        self.state_namespace, self.running = first.state_namespace, first.running
        self.apps, self.sources = first.apps, first.sources

    def save(self):
        documents = [
            objects.manifest("gitopsd.dev/v1", kind, name, spec=spec, labels=self._labels_of(kind, name))
            for kind, specs in (("Source", self.sources), ("App", self.apps))
            for name, spec in specs.items()
        ]
        write_files(self.directory, {"next.yaml": documents})
        (self.directory / "next.yaml").replace(self.config)

    def _labels_of(self, kind, name):
        return {LABEL: self.labels[name]} if kind == "App" and name in self.labels else None

    def sees(self, **labels):
        self.labels = labels
        self.save()
        return self

    def start(self):
        return self.daemon(shard=self.name, leader_election=True, removal_grace=0.1)


@pytest.fixture
def default(gitops):
    return Shard(gitops, "")


@pytest.fixture
def blue(gitops):
    return Shard(gitops, "blue")


def maps(*names, value="1"):
    return [objects.config_map(name, {"value": value}) for name in names]


def reason_becomes(api, reason, app="web"):
    def report():
        found = api.app(app)
        assert found["reason"] == reason, found
        return found

    return eventually(report, 60)


def lets_go(api, app="web"):
    eventually(lambda: api.request("GET", api.path_of(app))[0] == 404, 60)


@pytest.mark.parametrize("first", ["old", "new"])
def test_relabelling_hands_an_app_over_and_deletes_nothing(gitops, default, blue, cluster, namespace, first):
    gitops.app(deletionPolicy="Delete")
    gitops.repo.commit({"all.yaml": maps("kept")})
    old, new = default.sees().start(), blue.sees().start()
    old.ready()
    uid = cluster.get("ConfigMap", "kept", namespace)["metadata"]["uid"]

    if first == "new":
        blue.sees(web="blue")
        assert "the default shard" in reason_becomes(new, "HandoverPending")["message"]
    revision = gitops.repo.commit({"all.yaml": maps("kept", value="2")})
    old.sync().ok()
    default.sees(web="blue")
    lets_go(old)
    blue.sees(web="blue")

    new.ready(revision=revision)
    live = cluster.get("ConfigMap", "kept", namespace)
    assert (live["metadata"]["uid"], live["data"]) == (uid, {"value": "2"})
    assert old.removed() == new.removed() == {}
    status, body = old.request("POST", "/api/v1/sync?app=web")
    assert status == 404 and "belongs to the shard blue" in str(body)
    with pytest.raises(GitopsdError, match="leads the shard blue"):
        blue.sync()

    gitops.remove("web")
    default.sees()
    blue.sees()
    eventually(lambda: cluster.get("ConfigMap", "kept", namespace) is None, 60)


def test_a_frozen_shard_loses_the_app_and_writes_nothing_when_it_wakes(gitops, default, blue, cluster, namespace):
    gitops.repo.commit({"all.yaml": maps("kept")})
    old = blue.sees(web="blue").daemon_process("--shard=blue")
    old.ready()
    with pytest.raises(GitopsdError, match="leads the shard blue"):
        default.sees().sync()
    old.process.send_signal(signal.SIGSTOP)

    revision = gitops.repo.commit({"all.yaml": maps("kept", value="2")})
    new = default.daemon(leader_election=True)
    assert "the shard blue" in reason_becomes(new, "HandoverPending")["message"]
    new.ready(revision=revision)
    written = cluster.get("ConfigMap", "kept", namespace)

    # It still has the old label and the old commit, so to it the new value is drift.
    old.process.send_signal(signal.SIGCONT)
    eventually(lambda: "waiting for the default shard" in old.app()["message"], 60)
    assert cluster.get("ConfigMap", "kept", namespace) == written


def test_work_does_not_go_on_after_the_lease_has_lapsed():
    fence = Fence()
    begun = Context(fence=fence).with_timeout(600)
    fence.move_to(0)
    fence.move_to(math.inf)
    with pytest.raises(GitopsdError, match="Lease"):
        begun.with_timeout(600).remaining()
    assert Context(fence=fence).with_timeout(600).remaining() > 0


def test_a_stopped_shard_loses_the_app(gitops, default, blue):
    gitops.repo.commit({"all.yaml": maps("kept")})
    old = default.sees().start()
    old.ready()
    old.stop()
    assert blue.sees(web="blue").start().ready().actions == {"ConfigMap/kept": "unchanged"}


def test_an_object_moves_between_shards_and_a_broken_app_holds_deletions(gitops, default, blue, cluster, namespace):
    gitops.app("web", path="web")
    gitops.app("db", path="db")
    gitops.repo.commit({"web/all.yaml": maps("web", "moved", "doubted"), "db/all.yaml": maps("db")})
    giver, taker = default.sees(db="blue").start(), blue.sees(db="blue").start()
    giver.ready(), taker.ready("db")
    uid = cluster.get("ConfigMap", "moved", namespace)["metadata"]["uid"]

    gitops.repo.commit({"web/all.yaml": maps("web", "doubted"), "db/all.yaml": maps("db", "moved")})
    assert "is moving to the App" in giver.sync().row("moved")["message"]
    taker.sync().ok()
    giver.ready()
    assert cluster.get("ConfigMap", "moved", namespace)["metadata"]["uid"] == uid

    gitops.repo.commit({"web/all.yaml": maps("web"), "db/broken.yaml": "{"})
    assert "cannot be built" in giver.sync().row("doubted")["message"]
    assert cluster.get("ConfigMap", "doubted", namespace)

    gitops.remove("db")
    default.sees()
    blue.sees()
    eventually(lambda: "db" in taker.removed(), 60)
    eventually(lambda: cluster.get("ConfigMap", "doubted", namespace) is None, 60)
    assert giver.removed() == {}


def test_an_app_waits_for_a_dependency_in_another_shard(gitops, default, blue, cluster, namespace):
    gitops.app("web", path="web", dependsOn=[{"name": "db"}])
    gitops.app("db", path="db")
    gitops.repo.commit({"web/all.yaml": maps("web"), "db/all.yaml": maps("db")})
    web = default.sees(db="blue").start()
    reason_becomes(web, "DependencyNotReady")
    assert cluster.get("ConfigMap", "web", namespace) is None
    db = blue.sees(db="blue").start()
    web.ready()

    revision = gitops.repo.commit({"web/all.yaml": maps("web", value="2"), "db/all.yaml": maps("db", value="2")})
    web.request("POST", "/api/v1/sync")
    reason_becomes(web, "DependencyNotReady")
    db.sync().ok()
    web.ready(revision=revision)

    # The other shard need not even fetch a commit that leaves the dependency as it is.
    gitops.repo.commit({"web/all.yaml": maps("web", value="3")})
    web.sync().ok()

    gitops.app("db", path="db", dependsOn=[{"name": "web"}])
    default.sees(db="blue")
    reason_becomes(web, "DependencyCycle")


def test_a_shard_polls_only_the_sources_of_its_own_apps(gitops, blue):
    gitops.source("other")
    gitops.app("db", path="db", sourceRef={"name": "other"})
    gitops.repo.commit({"db/all.yaml": maps("db")})
    api = blue.sees(db="blue").start()
    api.sync().ok()
    metrics = api.request("GET", "/metrics")[1]
    assert 'other"' in metrics and 'fleet"' not in metrics


def test_bad_names_are_refused(gitops, blue):
    with pytest.raises(ConfigError, match="a shard's name"):
        blue.sees(web="Blue").loader().load()
    ran = gitops.command("run", "--shard=Blue")
    assert ran.returncode == 2 and "a shard's name" in ran.stderr


def test_only_a_deployed_app_may_carry_the_label():
    assert marker_problem(objects.manifest("gitopsd.dev/v1", "App", "child", labels={LABEL: "blue"})) is None
    assert "only as a label of an App" in marker_problem(objects.config_map("map", labels={LABEL: "blue"}))


def test_the_overlay_rolls_out_under_the_restricted_policy_with_selectors_apart(cluster, namespace):
    overlay = Path(__file__).parents[2] / "config" / "shards"
    built = subprocess.run(["kustomize", "build", overlay], capture_output=True, text=True, check=True)
    documents = list(yaml.safe_load_all(built.stdout.replace("gitopsd-system", namespace)))
    text = yaml.safe_dump_all(obj for obj in documents if obj["kind"] != "ClusterRoleBinding")
    applied = cluster.kubectl("apply", "--server-side", "--validate=strict", "-f", "-", input=text)
    assert built.stderr == applied.stderr == ""
    labels = cluster.get("Namespace", namespace)["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    eventually(lambda: len(cluster.list("Pod", namespace)) == 2, 60)

    for name, flags in {"gitopsd": [], "gitopsd-shard-a": ["--shard=a"]}.items():
        selector = cluster.get("Service", name, namespace)["spec"]["selector"]
        assert cluster.get("Deployment", name, namespace)["spec"]["selector"]["matchLabels"] == selector
        assert cluster.get("NetworkPolicy", name, namespace)["spec"]["podSelector"]["matchLabels"] == selector
        [pod] = cluster.list("Pod", namespace, ",".join(map("=".join, selector.items())))
        assert [flag for flag in pod["spec"]["containers"][0]["args"] if "shard" in flag] == flags
