"""A daemon whose App is built from a Source that is composed of two repositories."""

import yaml

from tests.support.objects import config_map
from tests.support.repo import Repo, write_files
from tests.support.waiting import eventually


def test_a_composed_source_follows_its_inputs_and_rolls_back_after_a_restart(gitops, repo, cluster, tmp_path):
    def colours():
        return [cluster.get("ConfigMap", name, gitops.namespace)["data"]["colour"] for name in "ab"]

    library = Repo(tmp_path / "library")
    shared = library.commit({"base/b.yaml": config_map("b", {"colour": "red"})})
    first = repo.commit({"web/a.yaml": config_map("a", {"colour": "red"})})
    gitops.source("library", url=library.url)
    copies = [{"from": "@fleet/web/**", "to": "@artifact/"}, {"from": "@library/base/b.yaml", "to": "@artifact/"}]
    inputs = [{"alias": name, "name": name} for name in ("fleet", "library")]
    gitops.sources["both"] = {"compose": {"sources": inputs, "copy": copies}}
    gitops.app(sourceRef={"name": "both"})
    daemon = gitops.daemon()
    daemon.ready(revision=f"{first}+{shared}")

    library.commit({"base/b.yaml": config_map("b", {"colour": "blue"})})
    assert daemon.request("POST", "/api/v1/sync?source=library")[0] == 202
    eventually(lambda: colours() == ["red", "blue"])
    repo.commit({"web/a.yaml": config_map("a", {"colour": "blue"})})
    daemon.sync("web").ok()  # A trigger of the App fetches every input.
    assert colours() == ["blue", "blue"]

    daemon.stop()
    daemon = gitops.daemon(cache_dir=tmp_path / "another-cache")
    daemon.ready()
    assert daemon.request("POST", f"{daemon.path_of()}/rollback")[0] in (200, 202)
    eventually(lambda: colours() == ["red", "blue"])

    # A working copy stands in for the first repository alone.
    write_files(repo.path, {"web/a.yaml": config_map("a", {"colour": "green"}), "other/c.yaml": config_map("c")})
    built = gitops.command("build", "web", f"--local={repo.path}")
    assert [body["data"] for body in yaml.safe_load_all(built.stdout)] == [{"colour": "green"}, {"colour": "blue"}]
