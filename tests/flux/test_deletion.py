"""What becomes of the objects when a Kustomization, or an object in its path, goes."""

from tests.flux.test_switching import report
from tests.support import objects
from tests.support.waiting import eventually


def names_left(flux, namespace=None):
    listed = flux.cluster.list("ConfigMap", namespace or flux.namespace)
    return {body["metadata"]["name"] for body in listed} - {"kube-root-ca.crt"}


def test_a_deletion_while_no_daemon_runs_follows_each_policy(flux):
    specs = {"pruned": {}, "unpruned": {"prune": False}, "orphan": {"deletionPolicy": "Orphan"}, "suspended": {}}
    flux.repo.commit({f"{name}/a.yaml": flux.config_map(name) for name in specs})
    flux.apply(flux.repository(), *(flux.kustomization(name, **spec) for name, spec in specs.items()))
    api = flux.daemon()
    for name in specs:
        flux.ready("Kustomization", name)
    api.stop()

    flux.cli("suspend", "kustomization", "suspended")
    flux.cluster.kubectl("delete", "kustomizations,gitrepositories", "--all", "--wait=false", "-n", flux.namespace)
    flux.daemon()

    eventually(lambda: not flux.cluster.list("Kustomization", flux.namespace), 60)
    assert names_left(flux) == {"unpruned", "orphan", "suspended"}


def test_objects_elsewhere_are_held_when_their_kustomization_goes_with_its_namespace(flux):
    doomed = flux.cluster.new_namespace()
    flux.repo.commit({"web/a.yaml": flux.config_map("a")})
    flux.apply(flux.repository(namespace=doomed), flux.kustomization("web", namespace=doomed))
    api = flux.daemon()
    flux.ready("Kustomization", "web", doomed)

    flux.cluster.delete("Namespace", doomed)

    eventually(lambda: flux.get("Kustomization", "web", doomed) is None, 60)
    assert "gitopsd approve" in api.removed()["web"]["message"]
    assert names_left(flux) == {"a"}
    assert api.request("POST", f"/api/v1/apps/{doomed}/web/approve")[0] == 200
    eventually(lambda: not names_left(flux))


def test_what_left_git_while_pruning_was_off_is_never_pruned(flux):
    flux.repo.commit({"web/a.yaml": flux.config_map("a"), "web/b.yaml": flux.config_map("b")})
    flux.apply(flux.repository(), flux.kustomization("web", prune=False))
    flux.daemon()
    flux.ready("Kustomization", "web")
    commit = flux.repo.commit({"web/b.yaml": None})
    flux.fetch()
    flux.ready("Kustomization", "web", revision=commit)

    flux.apply(flux.kustomization("web"))

    assert len(flux.ready("Kustomization", "web")["status"]["inventory"]["entries"]) == 1
    assert names_left(flux) == {"a", "b"}


def test_the_prune_guard_stays_on_and_shows_in_the_status(flux):
    flux.repo.commit({f"web/{number}.yaml": flux.config_map(f"c{number}") for number in range(8)})
    flux.apply(flux.repository(), flux.kustomization("web"))
    api = flux.daemon()
    flux.ready("Kustomization", "web")

    flux.repo.commit({f"web/{number}.yaml": None for number in range(7)})
    flux.fetch()

    assert "gitopsd approve" in flux.fails("Kustomization", "web", reason="PruneHeld")["message"]
    assert len(names_left(flux)) == 8 and report(api, flux, "web")["reason"] == "PruneHeld"
    api.request("POST", f"/api/v1/apps/{flux.namespace}/web/approve")
    flux.ready("Kustomization", "web")
    assert names_left(flux) == {"c7"}


def test_a_deletion_ends_when_the_account_that_would_prune_is_gone(flux):
    account = objects.service_account("deployer", namespace=flux.namespace)
    flux.cluster.create(account)
    flux.cluster.kubectl(
        "create",
        "rolebinding",
        "deployer",
        "--clusterrole=cluster-admin",
        f"--serviceaccount={flux.namespace}:deployer",
        "-n",
        flux.namespace,
    )
    flux.repo.commit({"web/a.yaml": flux.config_map("a")})
    flux.apply(flux.repository(), flux.kustomization("web", serviceAccountName="deployer"))
    flux.daemon()
    flux.ready("Kustomization", "web")

    flux.cluster.kubectl("delete", "serviceaccount,rolebinding", "deployer", "-n", flux.namespace)
    can_i = (
        "auth",
        "can-i",
        "get",
        "configmaps",
        f"--as=system:serviceaccount:{flux.namespace}:deployer",
        "-n",
        flux.namespace,
    )
    eventually(lambda: flux.cluster.kubectl(*can_i, check=False).returncode)
    flux.cluster.delete("Kustomization", "web", flux.namespace)

    eventually(lambda: flux.get("Kustomization", "web") is None, 60)
    assert names_left(flux) == {"a"}


def test_a_resource_that_never_built_does_not_keep_another_from_going(flux):
    flux.repo.commit({"web/a.yaml": flux.config_map("a")})
    flux.apply(flux.repository(), flux.kustomization("web"), flux.kustomization("broken", "nowhere"))
    flux.daemon()
    flux.ready("Kustomization", "web")
    flux.fails("Kustomization", "broken", reason="ArtifactFailed")

    flux.cluster.delete("Kustomization", "web", flux.namespace)

    eventually(lambda: flux.get("Kustomization", "web") is None, 60)
    assert not names_left(flux)
