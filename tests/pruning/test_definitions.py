"""A CRD's change can erase fields of resources that no App manages."""

import random

import pytest

from gitopsd.core.objects.narrowing import narrowings
from tests.pruning.support import having, maps
from tests.rollouts.operating import act, reaches
from tests.support import objects
from tests.support.waiting import eventually

TEXT = {"type": "string"}


@pytest.fixture
def crd(namespace):
    def make(*fields):
        spec = {"type": "object", "properties": dict.fromkeys(fields, TEXT)}
        schema = {"type": "object", "properties": {"spec": spec}}
        return objects.crd("Widget", f"{namespace}.example.com", schema=schema)

    return make


@pytest.fixture
def theirs(cluster, namespace, crd):
    def create(name, spec):
        resource = objects.custom_resource(crd(), name, spec, namespace=namespace)

        def is_taken_whole():
            assert cluster.apply(resource)["spec"] == spec
            return True

        eventually(is_taken_whole)

    return create


def fields_of(cluster, crd):
    [version] = cluster.get("CustomResourceDefinition", crd()["metadata"]["name"])["spec"]["versions"]
    return set(version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"])


def test_dropping_a_field_in_use_is_held_until_an_approval_names_every_user(gitops, cluster, crd, theirs):
    name = crd()["metadata"]["name"]
    gitops.deploy(crd("a", "b", "unused")).ok()
    theirs("first", {"b": "kept"})
    gitops.deploy(crd("a", "b")).ok()

    ours = objects.custom_resource(crd(), "ours", {"c": "new"})
    report = gitops.deploy(crd("a", "c"), ours, *maps("rest"))
    assert (report["reason"], having(report, "held"), having(report, "created")) == ("PruneHeld", {name}, {"rest"})
    assert all(word in report.row(name)["message"] for word in (".spec.b", "first", "--decline-prune"))

    theirs("second", {"b": "kept"})
    assert "second" in gitops.sync(approve_prune=True).row(name)["message"]
    assert fields_of(cluster, crd) == {"a", "b"}
    assert gitops.sync(approve_prune=True).ok().row("ours")["action"] == "created"
    assert fields_of(cluster, crd) == {"a", "c"}

    theirs("third", {"c": "kept"})
    assert gitops.deploy(crd("a"), *maps("rest"))["reason"] == "PruneHeld"
    gitops.sync(decline_prune=True).ok()
    gitops.sync().ok()
    assert fields_of(cluster, crd) == {"a", "c"}
    assert gitops.deploy(crd("a", "d"), *maps("rest"))["reason"] == "PruneHeld"

    # A decline keeps what is there. Once that is gone, Git's version is made.
    gitops.sync(decline_prune=True).ok()
    cluster.delete("CustomResourceDefinition", name)
    eventually(lambda: cluster.get("CustomResourceDefinition", name) is None)
    gitops.sync().ok()
    assert fields_of(cluster, crd) == {"a", "d"}


def test_a_resource_that_left_git_keeps_its_fields_for_as_long_as_it_stays(gitops, cluster, crd):
    own = objects.custom_resource(crd(), "own", {"b": "kept"})
    gitops.app(prune=False)
    gitops.deploy(crd("a", "b"), own).ok()
    assert gitops.deploy(crd("a"), own)["reason"] == "PruneHeld"
    assert gitops.deploy(crd("a"))["reason"] == "PruneHeld"
    gitops.app()
    assert having(gitops.sync().ok(), "pruned") == {"own"}
    assert fields_of(cluster, crd) == {"a"}


def test_a_manual_app_carries_out_an_approval_and_spends_it(gitops, cluster, crd, theirs):
    gitops.app(mode="manual")
    gitops.repo.commit({"manifests.yaml": [crd("a", "b"), *maps("rest")]})
    api = gitops.daemon()
    api.sync("web").ok()
    theirs("first", {"b": "kept"})
    ours = objects.custom_resource(crd(), "ours", {"c": "new"})
    gitops.repo.commit({"manifests.yaml": [crd("a", "c"), ours, *maps("rest")]})
    assert api.sync("web")["reason"] == "PruneHeld"
    assert api.sync()["reason"] == "PruneHeld"

    gitops.repo.commit({"later.yaml": maps("later")})
    assert "revision waiting" in act(api, "approve", 409)["message"]
    api.sync("web")
    assert len(act(api, "approve")["approved"]) == 1
    reaches(api, "Synced")
    assert fields_of(cluster, crd) == {"a", "c"}

    gitops.repo.commit({"manifests.yaml": maps("rest")})
    assert api.sync("web")["reason"] == "PruneHeld"


@pytest.mark.parametrize("is_automatic", [False, True])
def test_a_rollback_leaves_crds_as_they_are(gitops, cluster, namespace, crd, theirs, is_automatic):
    gitops.app(autoRollback=is_automatic, pruneGuard={"protectedKinds": []})
    gitops.repo.commit({"manifests.yaml": [crd("a"), objects.deployment("web")]})
    api = gitops.daemon()
    api.sync().ok()
    added, image = objects.crd("Gadget", f"{namespace}.example.com"), "app:crash" if is_automatic else "app:2"
    gitops.repo.commit({"manifests.yaml": [crd("a", "b"), added, objects.deployment("web", image=image)]})
    api.sync()
    if not is_automatic:
        act(api, "rollback?to=1")
    reaches(api, "RolledBack" if is_automatic else "Pinned")
    assert fields_of(cluster, crd) == {"a", "b"}
    assert cluster.get("CustomResourceDefinition", added["metadata"]["name"])

    # A commit that asks for the old schema is no rollback.
    theirs("first", {"b": "kept"})
    gitops.app(autoRollback=is_automatic)
    gitops.repo.commit({"manifests.yaml": [crd("a"), added, objects.deployment("web")]})
    api.stop()
    api = gitops.daemon()
    eventually(api.sync)
    act(api, "resume")
    reaches(api, "PruneHeld")


def test_the_fields_that_are_said_to_be_lost_are_those_that_the_server_drops(cluster, namespace):
    chance = random.Random(1)

    def schema(depth):
        kind = chance.choice(["text", "any", *["object", "object", "list", "map"] * bool(depth)])
        if kind == "list":
            return {"type": "array", "items": schema(depth - 1)}
        if kind == "map":
            return {"type": "object", "additionalProperties": schema(depth - 1)}
        if kind == "object":
            return {"type": "object", "properties": {key: schema(depth - 1) for key in chance.sample("abc", 2)}}
        return TEXT if kind == "text" else {"type": "object", "x-kubernetes-preserve-unknown-fields": True}

    def value(shape):
        if shape["type"] == "string":
            return "text"
        if shape["type"] == "array":
            return [value(shape["items"])]
        parts = shape.get("properties") or {"a": shape.get("additionalProperties", TEXT)}
        return {key: value(part) for key, part in parts.items()}

    def paths(part, prefix):
        children = part.items() if isinstance(part, dict) else [("", part[0])] if isinstance(part, list) else []
        for key, child in children:
            yield (path := f"{prefix}.{key}" if key else f"{prefix}[]")
            yield from paths(child, path)

    def definition(shapes):
        spec = {"type": "object", "properties": shapes}
        return objects.crd("Shape", f"{namespace}.example.com", schema={"type": "object", "properties": {"spec": spec}})

    old, new = ({f"f{number}": schema(3) for number in range(150)} for _ in range(2))
    spec = {key: value(shape) for key, shape in old.items()}
    cluster.apply(definition(old))
    resource = eventually(
        lambda: cluster.create(objects.custom_resource(definition(old), "x", spec, namespace=namespace))
    )
    [narrowing] = narrowings(definition(old), definition(new))
    cluster.apply(definition(new))

    def narrowed():
        found = cluster.get(f"Shape.{namespace}.example.com", "x", namespace)["spec"]
        return found if found != spec else None

    gone = set(paths(spec, ".spec")) - set(paths(eventually(narrowed), ".spec"))
    topmost = {path for path in gone if not any(path.startswith((f"{other}.", f"{other}[")) for other in gone)}
    assert len(topmost) > 30
    assert narrowing.lost_by(resource) == topmost
