import pytest

from gitopsd.build.builder import build_key
from gitopsd.source.local import LocalArtifact
from tests.build.support import app, config_map, fetch

FLEET = {
    "app/kustomization.yaml": "resources: [../base]\n",
    "sibling/kustomization.yaml": "resources: [../base]\n",
    "base/kustomization.yaml": "resources: [a.yaml]\n",
    "base/a.yaml": config_map("a"),
    "plain/a.yaml": config_map("a"),
    "plain/sub/kustomization.yaml": "resources: [../../base]\n",
}


@pytest.mark.parametrize("path", ["app", "plain"])
def test_a_commit_elsewhere_leaves_the_key_alone(repo, tmp_path, path):
    repo.commit(FLEET)
    before = build_key(app(path), fetch(repo, tmp_path))
    repo.commit({"sibling/kustomization.yaml": "resources: []\n", "base/unused.yaml": "a: b", f"{path}/README.md": "x"})
    assert build_key(app(path), fetch(repo, tmp_path)) == before
    repo.commit({"base/a.yaml": config_map("a", "2")})
    assert build_key(app(path), fetch(repo, tmp_path)) != before


@pytest.mark.parametrize(
    "change",
    [
        {"plain/a.yaml": config_map("a", "2")},
        {"plain/a.yaml": None},
        {"plain/a.yaml": None, "plain/b.yaml": config_map("a")},
        {"plain/new/b.json": "{}"},
        {"plain/kustomization.yaml": "resources: [a.yaml, sub]"},
        {"plain/sub/kustomization.yml": "resources: []"},
        {"plain/Chart.yaml": ""},
    ],
)
def test_a_change_under_a_plain_path_changes_the_key(checkout, change):
    assert checkout.write(FLEET).key("plain") != checkout.write(change).key("plain")


def test_a_link_and_its_target_are_in_the_key(checkout):
    checkout.write({"one.yaml": config_map("a"), "two.yaml": config_map("b")})
    first = checkout.link("app/a.yaml", "../one.yaml").key()
    second = checkout.link("app/a.yaml", "../two.yaml").key()
    assert len({first, second, checkout.write({"two.yaml": config_map("c")}).key()}) == 3


def test_each_step_of_mending_changes_the_key(checkout):
    steps = [
        {},
        {"app/kustomization.yaml": "resources: [../base"},
        {"app/kustomization.yaml": "resources: [../base]"},
        {"base/a.txt": ""},
        {"base/kustomization.yaml": "resources: [a.yaml]"},
        {"base/a.yaml": "{{"},
        {"base/a.yaml": config_map("a")},
    ]
    assert len({checkout.write(step).key() for step in steps}) == len(steps)


def test_only_the_fields_that_decide_the_build_count(checkout):
    checkout.write(FLEET)
    assert checkout.key() == checkout.key(interval="1h", prune=False) != checkout.key("sibling")


def test_known_kustomizations_are_not_read_again_and_no_program_runs(checkout, monkeypatch):
    monkeypatch.setenv("PATH", "")
    first, read = checkout.write(FLEET).key(), []
    monkeypatch.setattr(LocalArtifact, "read", lambda self, path: read.append(path))
    assert checkout.key() == first
    assert read == []


@pytest.mark.parametrize(
    ("path", "spec", "start"),
    [
        ("app", {}, "589de31de6a37f38"),
        ("plain", {}, "8be21c0d86fb5853"),
        ("plain", {"namePrefix": "a-"}, "0f80eedf373247e7"),
        ("chart", {"helm": {"skipCrds": True}}, "f106a4fee47c92d6"),
        ("missing", {}, "459e66800c50a429"),
    ],
)
def test_the_key_is_what_the_releases_computed(repo, tmp_path, path, spec, start):
    """Another key would look like a new revision after an upgrade, and run hooks again."""
    repo.commit(FLEET | {"chart/Chart.yaml": "name: web\nversion: 1.0.0\n", "chart/templates/a.yaml": config_map("a")})
    assert build_key(app(path, **spec), fetch(repo, tmp_path)).startswith(start)
