import time
from datetime import datetime

from gitopsd.core.inventory.history import KEPT
from tests.rollouts.operating import command, commit, history, live_version, release
from tests.support import objects
from tests.support.waiting import eventually


def test_an_entry_says_who_changed_what_and_outlasts_a_restart(gitops, namespace):
    began, first = int(time.time()), commit(gitops, "1", objects.config_map("old"), message="Open the shop")
    api = gitops.daemon()
    api.sync().ok()
    second = release(gitops, api, "2", message="Raise the version\n\nAt length.")
    entries = history(api)
    assert [(entry["id"], entry["revision"], entry["subject"]) for entry in entries] == [
        (2, second, "Raise the version"),
        (1, first, "Open the shop"),
    ]
    latest = entries[0]
    assert (latest["trigger"], latest["result"], latest["changed"]) == ("commit", "Healthy", 2)
    assert latest["changes"] == [f"configured ConfigMap/{namespace}/settings", f"pruned ConfigMap/{namespace}/old"]
    assert "Test" in latest["author"]
    assert began <= datetime.fromisoformat(latest["time"]).timestamp() <= time.time()
    api.stop()
    api = gitops.daemon()
    api.sync().ok()
    assert history(api) == entries


def test_only_a_change_to_what_is_deployed_is_a_revision(gitops, cluster, namespace):
    gitops.app(path="web")
    gitops.repo.commit({"web/a.yaml": objects.config_map("settings", {"version": "1"})})
    api = gitops.daemon()
    api.sync().ok()
    gitops.repo.commit({"README.md": "elsewhere"})
    api.sync("web").ok()
    cluster.patch("ConfigMap", "settings", namespace, {"data": {"version": "by hand"}})
    eventually(lambda: live_version(cluster, gitops) == "1")
    assert [entry["changed"] for entry in history(api)] == [1]
    gitops.app(path="web", commonMetadata={"labels": {"team": "shop"}})
    eventually(lambda: [entry["trigger"] for entry in history(api)] == ["spec", "commit"])


def test_it_is_bounded_but_failures_never_push_out_what_is_deployed(gitops):
    good = commit(gitops, "1")
    api = gitops.daemon()
    api.sync().ok()
    for number in range(KEPT + 2):
        gitops.repo.commit({"manifests.yaml": f"broken: [{number}"})
        assert api.sync()["reason"] == "BuildFailed"
    *failures, deployed = history(api)
    assert [entry["id"] for entry in failures] == list(range(KEPT + 3, 3, -1))
    assert all(entry["result"] == "Failed" and "manifests.yaml" in entry["message"] for entry in failures)
    assert (deployed["revision"], deployed["result"]) == (good, "Healthy")


def test_the_command_shows_a_commits_text_as_text(gitops):
    revision = commit(gitops, "1", message="[bold]Clear\x1b[2J the screen")
    api = gitops.daemon()
    api.sync().ok()
    shown = command(api, "history", "web").stdout
    assert revision[:10] in shown and "[bold]Clear\\x1b[2J the screen" in shown
    assert api.request("GET", f"{api.path_of('nothing')}/history")[0] == 404
