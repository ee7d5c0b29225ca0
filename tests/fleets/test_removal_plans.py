"""A plan lists what the removal of child Apps deletes, and merging the change then deletes just that."""

# ruff: noqa: F811

from tests.fleets.test_removal_guard import held, planned
from tests.fleets.test_resources import cluster, document, fleet  # noqa: F401
from tests.support.objects import config_map, manifest, persistent_volume_claim
from tests.support.waiting import eventually


def maps(*names):
    return [config_map(name) for name in names]


def start(fleet, files, trusted=""):
    """A daemon with the App `root` from a file, which deploys the directory `root`."""
    gitops = fleet.gitops
    gitops.sources = {"git": {"url": fleet.server.url, "interval": "1h", "allowNamespaces": ["*"]}}
    fleet.cluster.create(manifest("v1", "Namespace", gitops.state_namespace))
    gitops.app("root", sourceRef={"name": "git"}, path="root")
    gitops.repo.commit({"root/stays.yaml": config_map("stays"), **files})
    return gitops.daemon(crds=True, trusted_namespaces=(trusted,), removal_grace=0.1)


def child(fleet, name, namespace=None, **spec):
    source = {"name": "git", "namespace": fleet.gitops.state_namespace}
    spec = {"deletionPolicy": "Delete", "defaultNamespace": fleet.namespace, "sourceRef": source, **spec}
    return fleet.app_document(name, namespace or fleet.gitops.state_namespace, **spec)


def app_set(fleet, pattern):
    git = {"sourceRef": {"name": "git"}, "directories": [{"path": pattern}]}
    template = {"metadata": {"name": "{{.path.basename}}"}, "spec": child(fleet, "", path="{{.path.path}}")["spec"]}
    return document("AppSet", "set", fleet.gitops.state_namespace, generators=[{"git": git}], template=template)


def propose(fleet, branch, files):
    """The recursive plan of a branch that is not merged, by App."""
    repo = fleet.gitops.repo
    repo.git("switch", "--quiet", "--create", branch)
    repo.commit(files)
    repo.git("switch", "--quiet", "main")
    plans = planned(fleet.gitops, revision=branch, recursive=True)
    return {plan["name"]: plan for plan in plans}


def merge(fleet, api, branch):
    fleet.gitops.repo.git("merge", "--quiet", "--ff-only", branch)
    api.request("POST", "/api/v1/sync?wait=true&timeout=1m")


def going(plans, action):
    rows = (row for plan in plans.values() for row in plan["objects"])
    return {row["name"] for row in rows if row["action"] == action and row["kind"] == "ConfigMap"}


def live(fleet):
    return {one["metadata"]["name"] for one in fleet.cluster.list("ConfigMap", fleet.namespace, "gitopsd.dev/app")}


def test_removing_a_child_is_planned_through_nesting_and_held_by_the_parent(fleet):
    marked = config_map("marked", labels={"gitopsd.dev/prune": "disabled"})
    api = start(
        fleet,
        {
            "root/shop.yaml": child(fleet, "shop"),
            "shop/all.yaml": [*maps("s1", "s2", "s3", "moved"), marked, persistent_volume_claim("data")],
            "shop/children.yaml": [child(fleet, "orphan", deletionPolicy="Orphan"), app_set(fleet, "apps/*")],
            "orphan/all.yaml": maps("orphaned"),
            "apps/a/all.yaml": maps("a1", "a2"),
        },
    )
    doomed, staying = {"s1", "s2", "s3", "a1", "a2"}, {"stays", "moved", "marked", "orphaned"}
    eventually(lambda: live(fleet) == doomed | staying, 60)
    api.ready("a")

    renamed = propose(fleet, "rename", {"root/shop.yaml": child(fleet, "store", path="shop")})
    assert renamed["root"].actions["App/shop"] == "pruned"
    assert renamed["store"]["ready"], renamed["store"]["message"]
    assert going(renamed, "pruned") == going(renamed, "held") == set()

    rest = [*maps("s1", "s2", "s3"), marked, persistent_volume_claim("data")]
    plans = propose(fleet, "drop", {"root/shop.yaml": config_map("moved"), "shop/all.yaml": rest})
    assert list(plans) == ["root", "shop", "a"]
    assert plans["root"].actions["App/shop"] == "held"
    assert going(plans, "held") == doomed
    assert (plans["a"]["reason"], plans["a"]["heldBy"].rpartition("/")[2]) == ("PruneHeld", "root")

    merge(fleet, api, "drop")
    eventually(lambda: api.app("root")["reason"] == "PruneHeld", 60)
    assert live(fleet) == doomed | staying
    assert api.request("POST", f"{api.path_of('root')}/approve")[0] == 200
    eventually(lambda: live(fleet) == staying, 60)


def test_apps_that_a_resource_stops_generating_are_planned_and_a_revert_voids_approval(fleet):
    many = {f"b{number}" for number in range(6)}
    directories = {f"apps/{name}/all.yaml": maps(name) for name in ("a", *many)}
    api = start(fleet, directories | {"root/set.yaml": app_set(fleet, "apps/*")})
    eventually(lambda: len(live(fleet)) == 8, 60)
    api.sync()
    assert going(propose(fleet, "drop", {"apps/a": None}), "pruned") == {"a"}

    plans = propose(fleet, "narrow", {"root/set.yaml": app_set(fleet, "apps/a")})
    assert going(plans, "held") == many
    assert "too many Apps" in plans["b0"]["message"]
    merge(fleet, api, "narrow")
    eventually(lambda: held(api) == many, 60)

    assert api.request("POST", f"{api.path_of('root')}/suspend")[0] == 200
    fleet.gitops.repo.revert()
    status, body = api.request("POST", f"{api.path_of('b0')}/approve")
    assert (status, "brings" in body["message"]) == (409, True)
    assert held(api) == many


def test_a_pruned_namespace_names_the_objects_of_the_apps_in_it(fleet):
    team = f"{fleet.namespace}-team"
    files = {"root/team.yaml": manifest("v1", "Namespace", team), "own/all.yaml": maps("own")}
    api = start(fleet, files, trusted=team)
    api.ready("root")
    fleet.cluster.apply(child(fleet, "own", team))
    fleet.reaches("Synced", "own", namespace=team)
    fleet.gitops.repo.commit({"root/team.yaml": None})
    assert f"ConfigMap/{fleet.namespace}/own" in api.sync("root").row(team)["message"]
