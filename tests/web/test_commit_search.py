import json
from urllib.parse import quote

from gitopsd.web.views.commit_search import FoundCommits
from tests.support import objects
from tests.web.conftest import through


def test_a_commit_is_found_by_hash_or_subject_with_the_apps_that_have_it(gitops):
    def search(text):
        status, body = api.request("GET", f"/api/v1/commits?search={quote(text)}")
        assert status == 200, body
        return through(FoundCommits, json.dumps(body))

    def reach(text):
        [found] = search(text)["commits"]
        return [[app.partition("/")[2] for app in side] for side in (found["live"], found["behind"])]

    gitops.app(path="web")
    gitops.app("paused", path="paused")
    first = gitops.repo.commit({f"{name}/a.yaml": objects.config_map(name) for name in ("web", "paused")}, "Begin")
    api = gitops.daemon()
    api.sync()
    api.request("POST", f"{api.path_of('paused')}/suspend")
    changed = {f"{name}/a.yaml": objects.config_map(name, {"key": "new"}) for name in ("web", "paused")}
    gitops.repo.commit(changed, "Größe --all .* ändern")
    for number in range(6):
        gitops.repo.commit({}, f"Later {number}")
    api.sync()

    assert reach(first[:7].upper()) == [["paused", "web"], []]
    assert reach("ÄNDERN größe") == reach("--all") == reach(".*") == [["web"], ["paused"]]
    later = search("later")
    assert ([found["commit"]["subject"] for found in later["commits"]], later["more"]) == (
        [f"Later {n}" for n in range(5, 0, -1)],
        True,
    )
    assert search("never written") == FoundCommits(commits=[], more=False)
    assert api.request("GET", "/api/v1/commits")[0] == 400
