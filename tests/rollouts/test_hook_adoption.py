"""A hook's object passes between Apps as other objects do."""

from tests.support import objects


def test_a_named_hook_follows_a_rename_and_a_move_but_is_not_shared(gitops, cluster, namespace):
    def holder():
        return cluster.get("ConfigMap", "prepare", namespace)["metadata"]["labels"]["gitopsd.dev/app"]

    prepare = objects.config_map("prepare", annotations={"gitopsd.dev/hook": "PreSync"})
    gitops.repo.commit({"a/all.yaml": [prepare, objects.config_map("a")], "b/all.yaml": objects.config_map("b")})
    gitops.app(path="a")
    gitops.sync().ok()

    gitops.remove("web")
    gitops.app("renamed", path="a")
    gitops.sync().ok()
    assert holder() == "renamed"

    gitops.app("other", path="b")
    gitops.repo.commit({"b/hook.yaml": prepare, "a/more.yaml": objects.config_map("more")})
    assert "which still wants it" in gitops.sync("other")["message"]
    assert holder() == "renamed"

    gitops.repo.commit({"a/all.yaml": objects.config_map("a")})
    gitops.sync("renamed").ok()
    assert holder() == "renamed"
    gitops.sync("other").ok()
    gitops.sync("renamed").ok()
    assert holder() == "other"
