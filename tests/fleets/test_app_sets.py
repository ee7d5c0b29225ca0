import json

import pytest

from gitopsd.config.app_sets import AppSets
from gitopsd.daemon.config.store import ConfigStore
from tests.support.objects import config_map, manifest
from tests.support.repo import write_files
from tests.support.waiting import eventually


def configure(gitops, generator=None, name="{{.path.basename}}", **spec):
    """The AppSet `services`, beside the installation's Sources and Apps."""
    git = {"sourceRef": {"name": "fleet"}, **(generator or {"directories": [{"path": "apps/*"}]})}
    spec = {"sourceRef": {"name": "fleet"}, "path": "{{.path.path}}", "defaultNamespace": gitops.namespace, **spec}
    template = {"metadata": {"name": name}, "spec": spec}
    app_set = manifest(
        "gitopsd.dev/v1", "AppSet", "services", spec={"generators": [{"git": git}], "template": template}
    )
    listed = [
        manifest("gitopsd.dev/v1", kind, key, spec=its)
        for kind, specs in (("Source", gitops.sources), ("App", gitops.apps))
        for key, its in specs.items()
    ]
    write_files(gitops.directory, {"next.yaml": [*listed, app_set]})
    (gitops.directory / "next.yaml").replace(gitops.config)


def directories(*names):
    return {f"apps/{name}/objects.yaml": config_map(name) for name in names}


def app_set_of(api):
    [found] = api.request("GET", "/api/v1/apps")[1]["appSets"]
    return found


@pytest.fixture
def fleet(gitops):
    gitops.remove("web")
    configure(gitops, deletionPolicy="Delete")
    return gitops


def test_a_directory_is_an_app_from_the_commit_that_adds_it_to_the_one_that_removes_it(fleet, uids):
    fleet.repo.commit(directories("a", "b"))
    api = fleet.daemon(removal_grace=0.1)
    assert api.sync().keys() == uids().keys() == {"a", "b"}

    commit = fleet.repo.commit(directories("c"))
    assert api.sync()["c"].ok()["revision"] == commit
    assert "c" in uids()

    commit = fleet.repo.commit(directories("d") | {"apps/a": None})
    status, body = api.request("POST", f"/api/v1/sync?revision={commit}&timeout=1m")
    assert (status, [app["name"] for app in body["apps"]]) == (200, ["b", "c", "d"])
    eventually(lambda: uids().keys() == {"b", "c", "d"})

    fleet.save()
    eventually(lambda: not uids())


def test_a_daemon_whose_first_expansion_crashes_expands_again_before_it_starts(fleet, uids, monkeypatch):
    expand = AppSets.expand

    def crash_once(*_):
        monkeypatch.setattr(AppSets, "expand", expand)
        raise RuntimeError

    monkeypatch.setattr(AppSets, "expand", crash_once)
    fleet.repo.commit(directories("a", "b"))
    assert fleet.daemon().sync().keys() == uids().keys() == {"a", "b"}


def test_the_removal_of_most_generated_apps_is_held(fleet, uids):
    fleet.repo.commit(directories(*"abcdefg"))
    api = fleet.daemon(removal_grace=0.1)
    api.sync()
    fleet.repo.commit({f"apps/{name}": None for name in "abcdef"})
    api.sync()
    eventually(lambda: sum("gitopsd approve" in app["message"] for app in api.removed().values()) == 6)
    assert len(uids()) == 7


def test_a_generator_that_fails_removes_nothing_and_its_apps_go_on(fleet, uids, cluster, namespace):
    configure(fleet, {"files": [{"path": "apps/*/app.txt"}]}, "{{.name}}", deletionPolicy="Delete")
    fleet.repo.commit(directories("a", "b") | {"apps/a/app.txt": "name: a", "apps/b/app.txt": "name: b"})
    fleet.repo.commit({"apps/a/moving.yaml": config_map("moving")})
    api = fleet.daemon(removal_grace=0)
    api.sync()
    before = uids()

    moved = {"apps/a/moving.yaml": None, "apps/c/moving.yaml": config_map("moving"), "apps/c/app.txt": "name: [c"}
    fleet.repo.commit(moved | {"apps/b/objects.yaml": config_map("b", {"key": "new"})})
    reports = api.sync()
    assert reports["services"]["reason"] == "AppSetFailed"
    assert "apps/c/app.txt:" in app_set_of(api)["message"]
    assert "not all known" in reports["a"].row("moving")["message"]
    assert cluster.get("ConfigMap", "b", namespace)["data"] == {"key": "new"}
    assert uids() == before

    fleet.repo.commit({"apps/c/app.txt": "name: c"})
    api.sync()["c"].ok()
    assert app_set_of(api)["ready"]
    assert uids() == before


def test_no_pass_prunes_at_a_commit_that_is_yet_to_be_expanded(fleet, uids, cluster, namespace, monkeypatch):
    fleet.repo.commit(directories("a") | {"apps/a/moving.yaml": config_map("moving")})
    api = fleet.daemon()
    api.sync().ok()
    before, expand, outdated = uids(), ConfigStore._expand, []

    def remembering(self, *arguments):
        outdated[:] = outdated or [expand(self, *arguments)]
        return outdated[0]

    with monkeypatch.context() as patch:
        patch.setattr(ConfigStore, "_expand", remembering)
        api.sync()
        fleet.repo.commit({"apps/a/moving.yaml": None, "apps/b/moving.yaml": config_map("moving")})
        assert api.sync().row("moving")["action"] == "skipped"
    api.sync()["b"].ok()
    assert uids() == before
    assert cluster.get("ConfigMap", "moving", namespace)["metadata"]["labels"]["gitopsd.dev/app"] == "b"


def test_an_object_that_moved_to_a_new_directory_while_no_daemon_ran_survives_the_start(fleet, uids):
    fleet.source("other")
    fleet.app("web", path="web", sourceRef={"name": "other"})
    configure(fleet)
    fleet.repo.commit({"web/objects.yaml": config_map("web"), "web/moving.yaml": config_map("moving")})
    fleet.sync().ok()
    before = uids()
    fleet.repo.commit({"web/moving.yaml": None, "apps/new/moving.yaml": config_map("moving")})
    api = fleet.daemon()
    api.ready("new")
    eventually(lambda: api.sync("web").ok().actions == {"ConfigMap/web": "unchanged"})
    assert uids() == before


def test_commands_without_a_daemon_know_generated_apps(fleet, uids):
    first = fleet.repo.commit(directories("a"))
    assert fleet.sync().actions == {"ConfigMap/a": "created"}
    write_files(fleet.repo.path, directories("b"))
    assert fleet.plan(local=fleet.repo.path)["b"].actions == {"ConfigMap/b": "created"}
    built = fleet.command("build", "b", "--local", fleet.repo.path, "-o", "json")
    assert [item["metadata"]["name"] for item in json.loads(built.stdout)["items"]] == ["b"]

    fleet.repo.commit({"apps/Not_A_Name/objects.yaml": config_map("c")})
    assert fleet.plan(revision=first)["name"] == "a"
    checked, synced = fleet.command("validate", "--local", fleet.repo.path), fleet.command("sync")
    assert (checked.returncode, synced.returncode) == (2, 1)
    assert "path.path=apps/Not_A_Name" in checked.stderr
    assert "path.path=apps/Not_A_Name" in synced.stdout
    assert uids().keys() == {"a", "b"}


def test_objects_of_an_app_that_cannot_be_generated_for_now_are_not_adopted(fleet):
    configure(fleet, {"files": [{"path": "apps/*/app.txt"}]})
    fleet.repo.commit(directories("a") | {"apps/a/app.txt": "{}"})
    fleet.sync().ok()
    fleet.app("web", path="apps/a")
    configure(fleet, {"files": [{"path": "apps/*/app.txt"}]})
    fleet.repo.commit({"apps/a/app.txt": "{"})
    assert "may still generate" in fleet.sync("web").row("a")["message"]
