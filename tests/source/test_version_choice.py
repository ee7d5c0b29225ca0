"""Git tags are chosen as Flux chooses them, and charts' versions as Helm does."""

import subprocess

import pytest

from gitopsd.core.errors import SourceError
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.core.syntax.semver import highest_tags, newest
from gitopsd.source.helm import fetch_chart
from gitopsd.source.helm.store import Store
from gitopsd.source.helm.versions import choose_tag, version_in
from tests.helm.servers import Index


@pytest.mark.parametrize(
    ("tags", "chosen"),
    [
        ("20240131 v1.2.0", "v1.2.0"),
        ("v20240131 7 v1.2.0", "v1.2.0"),
        ("20240131", ""),
        ("v1.3 v1.2.0", "v1.3"),
        ("v2 v1.2.0", "v2"),
        ("v1.2 v1.2.0 v1", "v1.2.0"),
        ("v2025.02.03 v1.2.0", "v2025.02.03"),
        ("2.0.0-rc.01 18446744073709551616.0.0 1.2.0", "1.2.0"),
    ],
)
def test_which_git_tags_count(tags, chosen):
    assert highest_tags(tags.split(), ">=1.0.0-0") == chosen.split()


def test_of_tags_for_one_version_the_latest_commit_wins(repo, follow, monkeypatch):
    def tag(name, day):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"2024-01-{day}T00:00:00Z")
        commit = repo.commit({"a": name})
        repo.git("tag", "--annotate", "--message", name, name)
        return commit

    tag("v1.2.0+9", 10)
    latest = tag("v1.2.0+10", 20)
    tag("v1.2.0+99", 15)
    tag("20240131", 31)
    repository = follow(repo.url, semver=">=1.0.0")
    assert repository.fetch().revision.id == latest
    latest = tag("1.2.0", 25)
    assert repository.fetch().revision.id == latest


@pytest.mark.parametrize(
    ("tags", "wanted", "chosen"),
    [
        ("1.2.0 20240131 1.3 01.4.0 v1.5.0", "", "1.2.0"),
        ("1.2 1.2.5", "1.2", "1.2"),
        ("1.2.5 1.x", "1.x", "1.2.5"),
        ("v1.2.0 v1.3.0 20240131", ">=1.0.0", "v1.3.0"),
    ],
)
def test_which_tags_of_a_registry_count(tags, wanted, chosen):
    assert choose_tag(tags.split(), wanted) == chosen


def test_an_index_gives_the_version_that_helm_pulls(tools, tmp_path, home):
    with Index() as index:
        for version in ("1.2.0+z", "v1.2.0", "1.2.0+a", "2.0.0-rc.01", "20240131"):
            index.publish(version)
        index.publish("1.3.0", type="plugin")
        for wanted, chosen in {">=1.0.0-0 <3": "1.2.0+a", ">=1.0.0": "20240131"}.items():
            pull = [tools.need("helm")["helm"], "pull", "shop", "--repo", index.url, f"--version={wanted}"]
            subprocess.run(pull, env={"HOME": str(home)}, cwd=tmp_path, check=True, capture_output=True)
            request = ChartRequest(index.url, "shop", wanted)
            assert fetch_chart(request, {}.get, Store(tmp_path / "cache", "default"), timeout=60).version == chosen
            assert (tmp_path / f"shop-{chosen}.tgz").exists()


@pytest.mark.parametrize(
    ("constraint", "admitted", "refused"),
    [("^*", "0.0.0", "1.0.0"), ("<=*", "0.0.9", "0.1.0"), ("!=1.2.x-0", "1.2.3", "1.2.3-0")],
)
def test_odd_wildcards_mean_what_they_do_to_flux_and_helm(constraint, admitted, refused):
    assert (newest([admitted], constraint), newest([refused], constraint)) == (admitted, None)


@pytest.mark.parametrize("version", ["", "null", "true", "latest"])
def test_a_chart_needs_a_version(version):
    with pytest.raises(SourceError, match="no readable version"):
        version_in(f"name: shop\nversion: {version}\n".encode())
