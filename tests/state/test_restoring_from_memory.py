import base64
import json
import secrets

from gitopsd.state import inventories
from tests.fleets.test_shards import Shard
from tests.pruning.support import CONTENT, head_name, maps, recorded
from tests.rollouts.operating import act, commit, live_version, reaches, release
from tests.support.waiting import eventually

STATE = "gitopsd.dev/state"


def pinned(gitops, **settings):
    commit(gitops, "1")
    api = gitops.daemon(**settings)
    api.sync().ok()
    release(gitops, api, "2")
    act(api, "rollback")
    reaches(api, "Pinned")
    return api


def warnings(cluster, gitops):
    events = cluster.list("Event", gitops.state_namespace)
    return [event["message"] for event in events if (event["reason"], event["type"]) == ("StateRestored", "Warning")]


def test_a_daemon_restores_each_stored_object_unasked_and_warns(gitops, cluster, monkeypatch):
    monkeypatch.setattr(inventories, "PART_SIZE", 400)
    state = gitops.state_namespace

    def stored(role, kind="ConfigMap"):
        return cluster.list(kind, state, f"{STATE}={role}")[0]

    def delete(role, kind="ConfigMap"):
        cluster.delete(kind, stored(role, kind)["metadata"]["name"], state)

    def patch(role, kind="ConfigMap", **change):
        cluster.patch(kind, stored(role, kind)["metadata"]["name"], state, change)

    commit(gitops, "0")
    gitops.sync().ok()
    old_commits = stored("source")["data"]
    api = pinned(gitops, leader_election=True)
    key, commits = stored("installation", "Secret")["data"], stored("source")["data"]
    other_key = base64.b64encode(secrets.token_bytes(32)).decode()
    losses = {
        "web was deleted": lambda: delete("inventory"),
        "web was damaged": lambda: patch("inventory", data=None),
        "web was damaged,": lambda: delete("inventory-part"),
        "web was damaged, and": lambda: patch("inventory-part", binaryData={CONTENT: "AAAA"}),
        "web was damaged, and was": lambda: patch("inventory", metadata={"labels": None}),
        "fleet was deleted": lambda: delete("source"),
        "fleet was replaced by an older copy": lambda: patch("source", data=old_commits),
        "Secret was deleted": lambda: delete("installation", "Secret"),
        "Secret was replaced": lambda: patch("installation", "Secret", data={"key": other_key}),
        "Lease was deleted": lambda: delete("leader", "Lease"),
    }
    for count, (said, lose) in enumerate(losses.items(), 1):
        lose()
        eventually(lambda: len(warnings(cluster, gitops)) == count)  # noqa: B023
        assert any(said in warning for warning in warnings(cluster, gitops))

    api.stop()
    assert (stored("installation", "Secret")["data"], stored("source")["data"]) == (key, commits)
    assert (gitops.sync()["reason"], live_version(cluster, gitops)) == ("Pinned", "1")


def test_a_leader_restores_its_whole_namespace(gitops, cluster):
    state, api = gitops.state_namespace, pinned(gitops, leader_election=True)
    uid = cluster.get("Namespace", state)["metadata"]["uid"]
    cluster.delete("Namespace", state)
    # Emptying and finalizing it by hand spares the wait for the namespace controller.
    for kind in ("Lease", "ConfigMap", "Secret"):
        for obj in cluster.list(kind, state):
            cluster.delete(kind, obj["metadata"]["name"], state)
    if (found := cluster.get("Namespace", state)) and found["metadata"]["uid"] == uid:
        found["metadata"].pop("resourceVersion")
        cluster.request("PUT", f"/api/v1/namespaces/{state}/finalize", found | {"spec": {}})
    eventually(lambda: len(warnings(cluster, gitops)) == 4, 90)
    api.stop()
    assert (gitops.sync()["reason"], live_version(cluster, gitops)) == ("Pinned", "1")


def test_an_older_copy_gives_way_and_only_a_removed_apps_inventory_may_be_deleted(gitops, cluster):
    state, name = gitops.state_namespace, head_name(gitops)
    gitops.deploy(*maps("stays")).ok()
    older = cluster.get("ConfigMap", name, state)
    api = gitops.daemon(removal_grace=0.1)
    api.ready()
    gitops.repo.commit({"manifests.yaml": maps("stays", "since")})
    api.sync().ok()
    act(api, "suspend")
    cluster.patch("ConfigMap", name, state, {"data": older["data"], "binaryData": older["binaryData"]})
    assert "older copy" in eventually(lambda: warnings(cluster, gitops))[0]
    assert recorded(cluster, gitops) == {"stays", "since"}
    assert api.sync()["reason"] == "Suspended"

    gitops.app("other", path="nowhere")
    gitops.remove("web")
    eventually(lambda: "web" in api.removed())
    cluster.delete("ConfigMap", name, state)
    eventually(lambda: "web" not in api.removed())
    assert cluster.get("ConfigMap", name, state) is None


def test_each_shard_restores_its_own_inventories(gitops, cluster):
    gitops.app(path="web")
    gitops.app("blue", path="blue")
    gitops.repo.commit({f"{app}/all.yaml": maps(app) for app in gitops.apps})
    shards = {app: Shard(gitops, name).sees(blue="blue") for app, name in (("web", ""), ("blue", "blue"))}
    daemons = {app: shard.start() for app, shard in shards.items()}
    for app, api in daemons.items():
        api.ready(app)
        assert api.request("POST", f"{api.path_of(app)}/suspend")[0] == 200
    for app in shards:
        cluster.delete("ConfigMap", head_name(gitops, app), gitops.state_namespace)
    eventually(lambda: len(warnings(cluster, gitops)) == 2)
    for api in daemons.values():
        api.stop()
    assert {shard.sync(app)["reason"] for app, shard in shards.items()} == {"Suspended"}


def test_a_shard_releases_an_app_again_whose_backup_still_names_it(gitops, cluster):
    gitops.repo.commit({"all.yaml": maps("a")})
    default, blue, state = Shard(gitops, "").sees(), Shard(gitops, "blue").sees(web="blue"), gitops.state_namespace
    default.start().ready()
    backup = cluster.get("ConfigMap", head_name(gitops), state)
    default.sees(web="blue")
    api = blue.start()
    api.ready()
    api.stop()

    cluster.delete("ConfigMap", head_name(gitops), state)
    metadata = {key: backup["metadata"][key] for key in ("name", "namespace", "labels")}
    cluster.create(backup | {"metadata": metadata})
    blue.start().ready()


def test_a_broken_commit_does_not_bring_back_what_an_old_backup_had(gitops, cluster, namespace):
    gitops.deploy(*maps("stays", "dropped")).ok()
    backup = cluster.get("ConfigMap", head_name(gitops), gitops.state_namespace)
    gitops.deploy(*maps("stays")).ok()
    gitops.repo.commit({"broken.yaml": "a: [b"})

    cluster.delete("ConfigMap", head_name(gitops), gitops.state_namespace)
    cluster.create(backup | {"metadata": {key: backup["metadata"][key] for key in ("name", "namespace", "labels")}})
    assert not gitops.daemon().sync()["ready"]
    assert cluster.get("ConfigMap", "dropped", namespace) is None


def test_a_daemon_that_started_without_its_state_takes_up_the_pin_of_a_backup(gitops, cluster):
    pinned(gitops).stop()
    state = ("-n", gitops.state_namespace, "configmaps,secrets", "-l", STATE)
    backup = cluster.kubectl("get", *state, "-o", "json").stdout
    cluster.kubectl("delete", *state)
    api = gitops.daemon()
    api.sync().ok()
    assert live_version(cluster, gitops) == "2"
    for obj in json.loads(backup)["items"]:
        content = {name: obj[name] for name in ("data", "binaryData") if name in obj}
        cluster.patch(obj["kind"], obj["metadata"]["name"], gitops.state_namespace, content)
    reaches(api, "Pinned")
    assert live_version(cluster, gitops) == "1"


def test_the_list_of_removed_apps_is_restored(gitops, cluster):
    gitops.app(path="web")
    gitops.app("goes", path="goes", deletionPolicy="Delete")
    gitops.repo.commit({f"{app}/all.yaml": maps(app) for app in gitops.apps})
    gitops.daemon(removal_grace=0.1).sync()
    gitops.remove("goes")
    eventually(lambda: cluster.get("ConfigMap", head_name(gitops, "goes"), gitops.state_namespace) is None, 60)
    where = ("ConfigMap", "gitopsd-removals", gitops.state_namespace)
    before = cluster.get(*where)["binaryData"]
    cluster.delete(*where)
    assert "removed Apps was deleted" in eventually(lambda: warnings(cluster, gitops))[0]
    assert cluster.get(*where)["binaryData"] == before
