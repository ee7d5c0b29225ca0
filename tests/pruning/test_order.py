"""An operator outlives the resources that it finalizes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.pruning.support import having, is_alive, maps, recorded
from tests.rollouts.operating import act, reaches
from tests.support import objects
from tests.support.waiting import eventually

FINALIZED = {"metadata": {"finalizers": ["example.com/clean-up"]}}
LET_GO = {"metadata": {"finalizers": None}}
OPERATOR = [objects.deployment("operator"), objects.service_account("operator")]


@pytest.fixture
def definition(namespace):
    return objects.crd("Database", f"{namespace}.example.com")


def wave(number):
    return {"argocd.argoproj.io/sync-wave": str(number)}


def has_operator(cluster, namespace):
    return [is_alive(cluster, kind, "operator", namespace) for kind in ("Deployment", "ServiceAccount")]


def test_sync_deletes_in_reverse_and_waits_for_each_finalizer(gitops, cluster, namespace, definition):
    kind = f"Database.{namespace}.example.com"
    late = objects.config_map("late", annotations=wave(1))
    gitops.deploy(definition, *OPERATOR, objects.custom_resource(definition, "db"), late, objects.service("lb")).ok()
    steps = [[("ConfigMap", "late")], [(kind, "db"), ("Service", "lb")]]
    for found in (*steps[0], *steps[1]):
        cluster.patch(*found, namespace, FINALIZED)
    gitops.repo.commit({"manifests.yaml": [definition]})
    assert having(gitops.plan(), "pruned") == {"operator", "db", "late", "lb"}

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(gitops.sync)
        for number, step in enumerate(steps):
            eventually(lambda step=step: not any(is_alive(cluster, *found, namespace) for found in step))
            assert all(is_alive(cluster, *found, namespace) for later in steps[number + 1 :] for found in later)
            for found in step:
                assert has_operator(cluster, namespace) == [True, True]
                cluster.patch(*found, namespace, LET_GO)
        assert having(running.result().ok(), "pruned") == {"operator", "db", "late", "lb"}
    assert has_operator(cluster, namespace) == [False, False]


def test_a_resource_that_hangs_fails_the_app_and_keeps_its_operator(gitops, cluster, namespace, definition):
    kind = f"Database.{namespace}.example.com"
    resource = objects.custom_resource(
        definition, "db", annotations={"argocd.argoproj.io/sync-options": "Prune=confirm"}
    )
    gitops.deploy(definition, *OPERATOR, resource, *maps("stays")).ok()
    cluster.patch(kind, "db", namespace, FINALIZED)
    gitops.repo.commit({"manifests.yaml": [definition, *maps("stays")]})
    api = gitops.daemon()
    reaches(api, "PruneHeld")
    assert has_operator(cluster, namespace) == [True, True]

    act(api, "approve")
    eventually(lambda: "example.com/clean-up" in api.app()["message"])
    assert api.app()["reason"] == "Progressing"
    api.stop()
    gitops.app(timeout="3s")
    api = gitops.daemon()
    assert "example.com/clean-up" in reaches(api, "PruneFailed")["message"]
    assert has_operator(cluster, namespace) == [True, True]

    cluster.patch(kind, "db", namespace, LET_GO)
    reaches(api, "Synced")
    assert has_operator(cluster, namespace) == [False, False]
    assert recorded(cluster, gitops) == {"stays", definition["metadata"]["name"]}


def test_an_operator_outlives_the_crd_of_other_peoples_resources(gitops, cluster, namespace, definition):
    kind = f"Database.{namespace}.example.com"
    gitops.deploy(definition, *OPERATOR, *maps("stays")).ok()
    cluster.create(objects.custom_resource(definition, "theirs", namespace=namespace))
    cluster.patch(kind, "theirs", namespace, FINALIZED)
    gitops.repo.commit({"manifests.yaml": maps("stays")})
    api = gitops.daemon()
    reaches(api, "PruneHeld")
    act(api, "approve")
    eventually(lambda: not is_alive(cluster, kind, "theirs", namespace))
    reaches(api, "Progressing")
    assert has_operator(cluster, namespace) == [True, True]

    cluster.patch(kind, "theirs", namespace, LET_GO)
    reaches(api, "Synced")
    assert has_operator(cluster, namespace) == [False, False]
