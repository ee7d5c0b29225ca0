"""The fleet, the overview and an object's fields, from a real daemon."""

import base64
import gzip
import json

import pytest

from gitopsd.web.views.fleet import Fleet
from gitopsd.web.views.object_fields import ObjectFields
from gitopsd.web.views.overview import Overview
from tests.support.waiting import eventually
from tests.web.conftest import through

pytestmark = pytest.mark.cluster


def config_map(name, annotations=None, **data):
    metadata = {"name": name} | ({"annotations": annotations} if annotations else {})
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def read(api, path, shape):
    """Also holds the reply to its schema."""
    status, body = api.request("GET", path)
    assert status == 200, body
    assert through(shape, json.dumps(body)) == body
    return body


def fleet(api):
    return read(api, "/api/v1/fleet", Fleet)


def overview(api, app="web"):
    return read(api, f"{api.path_of(app)}/overview", Overview)


def inspect(api, kind, name, namespace):
    found = read(api, f"{api.path_of()}/objects/{kind}/{name}?namespace={namespace}&group=", ObjectFields)
    return found | {"at": {field["path"]: field for field in found["fields"]}}


def test_the_fleet_says_which_commit_is_live_whatever_becomes_of_the_app(gitops, cluster):
    gitops.app(path="web")
    gitops.app("shop", path="shop", dependsOn=[{"name": "web"}])
    gitops.app("lost", path="shop", dependsOn=[{"name": "shop"}, {"name": "nowhere"}])
    gitops.repo.commit({"web/a.yaml": [config_map("a"), config_map("b")], "shop/c.yaml": [config_map("c")]})
    api = gitops.daemon()
    api.ready("shop")
    good = gitops.repo.commit({"web/a.yaml": [config_map("a", k="1"), config_map("b")]}, "Raise <b>k</b>")
    api.sync()
    api.ready("shop", good)
    rows = fleet(api)["apps"]
    assert [(row["name"], row["state"]) for row in rows] == [("lost", "failed"), ("shop", "ready"), ("web", "ready")]
    live = rows[2]["commit"]
    assert [row["commit"] for row in rows] == [None, live, live] and rows[2]["newest"] is None
    assert (live["hash"], live["subject"]) == (good, "Raise <b>k</b>") and live["author"] and live["time"]
    graph = overview(api, "shop")["graph"]
    assert {node["name"] for node in graph["nodes"]} == {"lost", "shop", "web"} and len(graph["edges"]) == 2
    assert {node["name"]: node["state"] for node in overview(api, "lost")["graph"]["nodes"]}["nowhere"] == "missing"

    bad = gitops.repo.commit({"web/a.yaml": "a: ["}, "Break it")
    api.stop()
    api = gitops.daemon()
    api.sync("web")
    broken = overview(api)
    assert (broken["state"], broken["commit"], broken["newest"]["hash"]) == ("failed", live, bad)
    assert broken["counts"]["objects"] == len(api.app()["objects"]) == 2
    assert "a.yaml" in broken["error"] and "gitopsd build" in broken["advice"]
    assert inspect(api, "ConfigMap", "a", gitops.namespace)["revision"] == good
    cluster.kubectl("-n", gitops.namespace, "label", "configmap", "a", "by=hand")
    assert eventually(lambda: overview(api)["stripped"])[0]["path"] == ".metadata.labels.by"

    api.request("POST", f"{api.path_of()}/suspend?reason=lunch")
    [row] = [row for row in fleet(api)["apps"] if row["name"] == "web"]
    assert (row["state"], row["counts"]["objects"], row["commit"]) == ("suspended", 2, live)
    assert overview(api)["suspension"]["reason"] == "lunch"

    gitops.config.write_text("kind: [")
    assert "gitopsd.yaml" in eventually(lambda: fleet(api)["problems"])[0]


def test_an_objects_fields_and_strips_are_shown_masked_and_outlast_a_restart(gitops, cluster, namespace):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "stringData": {"a": "hunter-one"}}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}}
    for name in ("vars", "bystander"):
        cluster.create(secret | {"metadata": {"name": name, "namespace": namespace}})
    gitops.deploy(config_map("first")).ok()
    cluster.create(secret | {"metadata": {"name": "vars", "namespace": gitops.state_namespace}})
    gitops.app(postBuild={"substituteFrom": [{"kind": "Secret", "name": "vars"}]})
    plain, derived = config_map("plain", level="info", size="3"), config_map("derived", url="db://${a}", port="5")
    first = gitops.repo.commit({"manifests.yaml": [plain, derived, secret, service]})
    api = gitops.daemon()
    api.ready(revision=first)

    def patch(kind, name, change):
        cluster.kubectl("-n", namespace, "patch", kind, name, "-p", json.dumps(change))

    patch("configmap", "plain", {"data": {"debug": "on"}})
    patch("secret", "key", {"stringData": {"b": "hunter-two"}})
    eventually(lambda: len(overview(api)["stripped"]) == 2)
    api.sync()
    [row] = [row for row in overview(api)["objects"] if row["name"] == "plain"]
    assert (row["action"], row["lastAction"]["action"]) == ("unchanged", "configured")

    api.request("POST", f"{api.path_of()}/suspend")
    api.stop()
    patch("configmap", "plain", {"data": {"level": "debug", "size": None}})
    patch("service", "web", {"spec": {"type": "NodePort"}})
    api = gitops.daemon()
    api.sync()
    seen = {
        name: inspect(api, kind, name, namespace)
        for kind, name in [("ConfigMap", "plain"), ("ConfigMap", "derived"), ("Secret", "key"), ("Service", "web")]
    }
    [strip] = seen["plain"]["stripped"]
    assert (strip["path"], strip["manager"], strip["value"]) == (".data.debug", "kubectl-patch", "on")
    level, size = (seen["plain"]["at"][f".data.{key}"] for key in ("level", "size"))
    assert (level["verdict"], level["value"], level["wanted"]) == ("restore", "debug", "info")
    assert level["managers"][0]["manager"] == "kubectl-patch"
    assert (size["verdict"], size["wanted"]) == ("missing", "3")
    assert [seen["derived"]["at"][f".data.{key}"]["value"] for key in ("url", "port")] == ["***", "5"]
    [port] = [field for field in seen["web"]["fields"] if field["path"].endswith(".nodePort")]
    assert [step["kind"] for step in port["steps"]] == ["field", "field", "item", "field"]
    assert port["verdict"] == "strip" and "left Git" not in port["why"]

    heads = json.loads(cluster.kubectl("-n", gitops.state_namespace, "get", "configmaps", "-o", "json").stdout)["items"]
    stored = [gzip.decompress(base64.b64decode(data)) for head in heads for data in head.get("binaryData", {}).values()]
    everything = repr((seen, overview(api), stored))
    assert ".data.b" in repr(stored) and "hunter" not in everything and "aHVudGVy" not in everything
    assert api.request("GET", f"{api.path_of()}/objects/Secret/bystander?namespace={namespace}")[0] == 404


def test_an_approval_covers_only_what_was_shown_and_a_pin_decides_what_is_judged(gitops, cluster, namespace):
    gitops.app(pruneGuard={"protectedKinds": ["ConfigMap"]})
    first = gitops.repo.commit({"manifests.yaml": [config_map("stays", k="1"), config_map("a"), config_map("b")]})
    api = gitops.daemon()
    api.ready()
    gitops.repo.commit({"manifests.yaml": [config_map("stays", k="2"), config_map("b")]})
    api.sync()
    shown = overview(api)["held"]
    assert [one["name"] for one in shown["objects"]] == ["a"]
    assert api.app().row("a")["message"].startswith(shown["objects"][0]["message"] + "; to ")
    gitops.repo.commit({"manifests.yaml": [config_map("stays", k="2")]})
    api.sync()
    assert api.request("POST", f"{api.path_of()}/approve?digest={shown['digest']}")[0] == 409
    assert api.sync().actions == {"ConfigMap/stays": "unchanged", "ConfigMap/a": "held", "ConfigMap/b": "held"}
    assert {field["verdict"] for field in inspect(api, "ConfigMap", "a", namespace)["fields"]} == {"unjudged"}
    assert api.request("POST", f"{api.path_of()}/approve?digest={overview(api)['held']['digest']}")[0] == 200
    api.ready()
    assert cluster.get("ConfigMap", "a", namespace) is None

    api.request("POST", f"{api.path_of()}/rollback?to=1")
    eventually(lambda: overview(api)["state"] == "pinned")
    pinned, stays = overview(api), inspect(api, "ConfigMap", "stays", namespace)
    assert pinned["commit"]["hash"] == pinned["pin"]["revision"] == stays["revision"] == first
    assert (stays["at"][".data.k"]["verdict"], stays["at"][".data.k"]["value"]) == ("git", "1")


def test_a_freeze_is_no_drift_and_a_long_error_is_whole(gitops):
    gitops.app(path="web")
    keys = {f"bad key {number}": "x" for number in range(12)}
    gitops.app("bad", path="bad")
    gitops.repo.commit({"web/a.yaml": [config_map("a", k="1")], "bad/b.yaml": [config_map("b", **keys)]})
    gitops.sync("web").ok()
    gitops.app(path="web", windows=[{"kind": "deny", "schedule": "* * * * *", "duration": "1h"}])
    gitops.repo.commit({"web/a.yaml": [config_map("a", k="2")]})
    api = gitops.daemon()
    api.sync()
    frozen, bad = overview(api), overview(api, "bad")
    assert (frozen["state"], frozen["counts"]["drifted"]) == ("blocked", 0)
    assert frozen["objects"][0]["changes"] and frozen["newest"]["hash"] != frozen["commit"]["hash"]
    assert all(f'"{key}"' in bad["error"] for key in keys) and len(bad["message"]) < len(bad["error"])
