import yaml

from tests.support.objects import config_map
from tests.support.registry import OciRegistry
from tests.support.waiting import eventually


def test_a_forge_gets_no_status_for_an_artifacts_digest(gitops, notifier, mock, commit, tmp_path, tools):
    notifier("hub", "github", {"token": "t"}, address=f"{mock.url}/team/fleet.git")
    with OciRegistry(tmp_path / "registry", tools) as registry:
        digest = registry.push("fleet", "latest", {"a.yaml": yaml.safe_dump(config_map("a", {"from": "registry"}))})
        gitops.source(url=registry.url("fleet"))
        gitops.daemon().ready(revision=digest.removeprefix("sha256:"))
        # Statuses are sent in order, so once this commit has one, any for the digest would have come.
        head = commit(config_map("a", {"from": "git"}))
        gitops.source()
        eventually(lambda: any(request.path.endswith(head) for request in mock.accepted), 60)
    assert not [request for request in mock.attempts if digest.removeprefix("sha256:") in request.path]
