"""Approving and declining what is held."""

from tests.pruning.support import OURS, having, is_alive, maps, numbered, recorded, uids
from tests.rollouts.operating import act, reaches
from tests.support import objects
from tests.support.waiting import eventually


def test_a_hold_names_what_would_go_with_it(gitops, cluster, namespace):
    definition, inner = objects.crd("Widget", f"{namespace}.example.com"), f"{namespace}-inner"
    gitops.deploy(definition, objects.namespace(inner), objects.deployment("ours", namespace=inner), *maps("a")).ok()
    for number in range(7):
        cluster.create(objects.custom_resource(definition, f"theirs-{number}", namespace=namespace))
    cluster.create(objects.secret("by-hand", namespace=inner))
    gitops.repo.commit({"manifests.yaml": maps("a")})
    api = gitops.daemon()

    for report in (gitops.plan(), reaches(api, "PruneHeld")):
        of_crd, of_namespace = (report.row(name)["message"] for name in (definition["metadata"]["name"], inner))
        assert "7 objects" in of_crd and "theirs-0" in of_crd and "decline" in of_crd
        assert f"1 object: Secret/{inner}/by-hand" in of_namespace
        assert "8 other objects" in report["message"]

    act(api, "suspend")  # No reconcile may add the newcomer to the hold before the approval.
    api.sync()
    cluster.create(objects.persistent_volume_claim("newcomer", namespace=inner))
    assert "newcomer" in act(api, "approve", 409)["message"]
    act(api, "resume")
    eventually(lambda: "newcomer" in api.app().row(inner)["message"])
    act(api, "approve")  # The Secret is named, and the Deployment's Pods need not be.
    reaches(api, "Synced")
    assert not is_alive(cluster, "Namespace", inner)


def test_an_approval_does_not_cover_what_came_after_the_hold_was_shown(gitops, cluster, namespace):
    definition = objects.crd("Widget", f"{namespace}.example.com")
    name = definition["metadata"]["name"]
    gitops.deploy(definition, *maps("a")).ok()
    assert gitops.deploy(*maps("a"))["reason"] == "PruneHeld"
    cluster.create(objects.custom_resource(definition, "newcomer", namespace=namespace))

    assert "newcomer" in gitops.sync(approve_prune=True).row(name)["message"]
    gitops.sync(decline_prune=True).ok()
    assert OURS not in cluster.get("CustomResourceDefinition", name)["metadata"].get("labels", {})
    assert is_alive(cluster, f"Widget.{namespace}.example.com", "newcomer", namespace)
    assert recorded(cluster, gitops) == {"a"}


def test_declining_some_deletions_does_not_let_the_rest_through(gitops, cluster, namespace):
    gitops.deploy(*numbered(9)).ok()
    gitops.repo.commit({"manifests.yaml": numbered(1)})
    api = gitops.daemon()
    reaches(api, "PruneHeld")

    act(api, "decline?object=ConfigMap/n00", 404)
    declined = act(api, "decline?" + "&".join(f"object=configmap/n0{number}" for number in range(1, 7)))
    assert len(declined["declined"]) == 6
    for _ in range(2):
        assert having(api.sync(), "held") == {"n07", "n08"}
    act(api, "approve")
    reaches(api, "Synced")
    assert uids(cluster, namespace).keys() == {"n00"}
    assert all(is_alive(cluster, "ConfigMap", f"n0{number}", namespace) for number in range(7))


def test_approval_fetches_first_and_deletes_nothing_that_git_has(gitops, cluster, namespace):
    claim, other = objects.persistent_volume_claim("data"), objects.persistent_volume_claim("scratch")
    gitops.deploy(claim, other, *maps("a")).ok()
    gitops.repo.commit({"manifests.yaml": maps("a")})
    api = gitops.daemon()
    reaches(api, "PruneHeld")

    gitops.repo.commit({"manifests.yaml": [claim, *maps("a")], "broken.yaml": "a: [b"})
    assert "nothing was approved" in act(api, "approve", 409)["message"]
    gitops.repo.commit({"broken.yaml": None})
    assert [found["name"] for found in act(api, "approve")["approved"]] == ["scratch"]
    reaches(api, "Synced")
    assert is_alive(cluster, "PersistentVolumeClaim", "data", namespace)
    assert not is_alive(cluster, "PersistentVolumeClaim", "scratch", namespace)


def test_what_overtaken_rollouts_made_does_not_count_toward_the_guard(gitops, cluster, namespace):
    def revision(number, image):
        return [objects.deployment("web", image=image), *maps(*(f"r{number}-{letter}" for letter in "abc"))]

    gitops.app(wait=True)
    gitops.deploy(*revision(0, "app:1")).ok()
    for number in range(1, 4):
        assert gitops.deploy(*revision(number, f"app{number}:broken"))["reason"] == "HealthCheckFailed"
    assert len(having(gitops.deploy(*revision(4, "app:2"), *numbered(6)).ok(), "pruned")) == 12

    # They count as soon as a rollout has finished with them.
    assert gitops.deploy(objects.deployment("web", image="app:2"))["reason"] == "PruneHeld"


def test_deleting_or_recreating_the_owner_of_a_volume_is_held(gitops, cluster, namespace):
    database = objects.stateful_set("db", replicas=0)
    gitops.app(force=True)
    gitops.deploy(database, *maps("a")).ok()
    claim, uid = (
        objects.persistent_volume_claim("data", namespace=namespace),
        cluster.get("StatefulSet", "db", namespace)["metadata"]["uid"],
    )
    claim["metadata"]["ownerReferences"] = [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": uid}]
    cluster.create(claim)

    database["spec"]["serviceName"] = "another"
    for report in (gitops.deploy(database, *maps("a")), gitops.deploy(*maps("a"))):
        assert report.row("db")["action"] == "held"
        assert f"takes along 1 object: PersistentVolumeClaim/{namespace}/data" in report.row("db")["message"]
    assert cluster.get("StatefulSet", "db", namespace)["metadata"]["uid"] == uid
    assert having(gitops.sync(approve_prune=True).ok(), "pruned") == {"db"}


def test_a_removed_app_holds_an_object_that_owns_a_volume_through_another(gitops, cluster, namespace):
    definition = objects.crd("Database", f"{namespace}.example.com")
    gitops.app(deletionPolicy="Delete")
    gitops.deploy(definition, objects.custom_resource(definition, "db"), *maps("a")).ok()
    owner = cluster.get(f"Database.{namespace}.example.com", "db", namespace)
    for owned in (objects.stateful_set("db", replicas=0), objects.persistent_volume_claim("data")):
        reference = {key: owner[key] for key in ("apiVersion", "kind")} | {
            "name": "db",
            "uid": owner["metadata"]["uid"],
        }
        owned["metadata"] |= {"namespace": namespace, "ownerReferences": [reference]}
        owner = cluster.create(owned)
    api = gitops.daemon(removal_grace=0.1)
    api.ready()

    gitops.remove("web")
    eventually(lambda: "PersistentVolumeClaim" in api.removed()["web"]["message"], 60)
    assert not is_alive(cluster, "ConfigMap", "a", namespace)
    assert [found["name"] for found in act(api, "approve")["approved"]] == ["db"]
    eventually(lambda: not is_alive(cluster, f"Database.{namespace}.example.com", "db", namespace), 60)
