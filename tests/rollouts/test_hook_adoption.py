"""A hook's object passes between Apps as other objects do."""

from tests.rollouts.steps import hook, let_finish, waiting_for
from tests.support import objects
from tests.support.waiting import eventually


def test_a_named_hook_follows_a_rename_and_a_move_but_is_not_shared(gitops, cluster, namespace):
    def holder(name="prepare"):
        return cluster.get("ConfigMap", name, namespace)["metadata"]["labels"]["gitopsd.dev/app"]

    prepare = objects.config_map("prepare", annotations={"gitopsd.dev/hook": "PreSync"})
    gitops.repo.commit({"a/all.yaml": [prepare, objects.config_map("a")], "b/all.yaml": objects.config_map("b")})
    gitops.repo.commit({"a/once.yaml": objects.config_map("once", annotations={"helm.sh/hook": "pre-install"})})
    gitops.app(path="a")
    gitops.sync().ok()

    gitops.remove("web")
    gitops.app("renamed", path="a")
    assert "ConfigMap/once" not in gitops.sync().ok().actions
    assert holder() == holder("once") == "renamed"

    gitops.app("other", path="b")
    gitops.repo.commit({"b/hook.yaml": prepare, "a/more.yaml": objects.config_map("more")})
    assert "which still wants it" in gitops.sync("other")["message"]
    assert holder() == "renamed"

    gitops.repo.commit({"a/all.yaml": objects.config_map("a"), "a/once.yaml": None})
    assert gitops.sync("renamed").ok().actions["ConfigMap/once"] == "pruned"
    assert holder() == "renamed"
    gitops.sync("other").ok()
    gitops.sync("renamed").ok()
    assert holder() == "other"


def test_a_hook_whose_kind_has_gone_needs_no_tidying(gitops, cluster, namespace):
    definition = objects.crd("Chore", f"{namespace}.example.com")
    cluster.create(definition)
    eventually(lambda: cluster.list(f"Chore.{namespace}.example.com") == [])
    markers = {"gitopsd.dev/hook": "PreSync", "gitopsd.dev/hook-delete-policy": "HookSucceeded"}
    chore = objects.custom_resource(definition, "chore", namespace=namespace, annotations=markers)
    last = hook(image="app:hang", **{"gitopsd.dev/wave": "1"})
    gitops.repo.commit({"all.yaml": [chore, last, objects.config_map("settings")]})
    daemon = gitops.daemon()
    waiting_for(daemon, "Job/")
    daemon.stop()
    cluster.delete("CustomResourceDefinition", definition["metadata"]["name"])
    eventually(lambda: cluster.kubectl("get", "--raw", f"/apis/{chore['apiVersion']}", check=False).returncode)
    let_finish(cluster, namespace, "migrate")
    gitops.sync().ok()
