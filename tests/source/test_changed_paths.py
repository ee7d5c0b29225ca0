import random

import pytest

from gitopsd.build import builder
from gitopsd.runtime.render.key_index import KeyIndex, RecordingArtifact
from tests.build.support import app, config_map

DIRECTORIES = ["", "a/", "a/x/", "a/x/y/", "b/", "b/x/", "base/", "shared/"]
CONTENTS = {
    "one.yaml": [config_map("one", value) for value in "12"],
    "two.yaml": [config_map("two", value) for value in "12"],
    "notes.txt": ["1", "2"],
    "hidden.yaml": [config_map("hidden")],
    "kustomization.yaml": ["resources: [one.yaml]", "resources: [../base]", "resources: [x, ../shared/two.yaml]"],
    "Chart.yaml": ["{apiVersion: v2, name: c, version: 1.0.0}"],
}


def test_only_what_a_commit_changed_is_named(repo, follow):
    repo.commit({"a/x/one.yaml": "1", "a/x/two.yaml": "1", "b/one.yaml": "1", "c/one.yaml": "1"})
    driver = follow(repo.url)
    old = driver.fetch()
    repo.commit({"a/x/one.yaml": "2", "b": None, "d/x/one.yaml": "1"})
    assert driver.changed_paths(old, driver.fetch()) == {"a/x/one.yaml", "b", "d"}


def test_a_directory_goes_with_its_last_visible_file(repo, follow):
    repo.commit({"a/x/keep.yaml": "1", "a/x/other.yaml": "1"})
    driver = follow(repo.url, spec={"ignore": "/a\n!keep.yaml"})
    old = driver.fetch()
    repo.commit({"a/x/keep.yaml": None})
    assert driver.changed_paths(old, driver.fetch()) == {"a/x/keep.yaml", "a/x", "a"}


@pytest.mark.parametrize("rules", ["a/.sourceignore", ".gitmodules"])
def test_new_rules_may_change_any_path(repo, follow, rules):
    repo.commit({"a/one.yaml": "1"})
    driver = follow(repo.url)
    old = driver.fetch()
    repo.commit({rules: "# nothing yet"})
    assert driver.changed_paths(old, driver.fetch()) is None


def change_something(repo, chance):
    directory, name = chance.choice(DIRECTORIES), chance.choice(list(CONTENTS))
    path, draw = repo.path / directory / name, chance.random()
    if draw < 0.1 and directory and path.parent.exists():
        return repo.commit({directory: None})
    if path.is_symlink() or (draw < 0.3 and path.exists()):
        return repo.commit({directory + name: None})
    if draw < 0.2:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(chance.choice(["../shared/two.yaml", "../base", "nowhere"]))
        return repo.commit()
    return repo.commit({directory + name: chance.choice(CONTENTS[name])})


@pytest.mark.parametrize("ignore", ["", "hidden.yaml\n/b\n!one.yaml"])
def test_a_key_that_outlasts_a_commit_is_the_key_of_that_commit(repo, follow, ignore):
    chance, driver = random.Random(ignore), follow(repo.url, spec={"ignore": ignore})
    specs = [{"path": path} for path in (".", "a", "a/x", "a/x/y", "b", "b/x")]
    specs += [{"path": "a", "directory": {"recurse": False}}, {"path": "b", "directory": {"include": ["*/one.yaml"]}}]
    apps = [app(**spec) for spec in specs]
    apps = [
        one.model_copy(update={"metadata": one.metadata.model_copy(update={"name": f"n{n}"})})
        for n, one in enumerate(apps)
    ]
    index, old, outlasted, changed = KeyIndex({one.key: one for one in apps}.get), None, 0, 0
    repo.commit({f"{directory}one.yaml": config_map("one") for directory in DIRECTORIES})
    for _ in range(40):
        new = driver.fetch()
        changed += len(index.advance(apps[0].source_key, new, driver.changed_paths(old, new) if old else None))
        for one in apps:
            recording = RecordingArtifact(new)
            key = builder.build_key(one, recording)
            if (known := index.at_head(one)) is None:
                assert index.add(one, new, key, recording.reads)
            else:
                assert (known.key, known.artifact) == (key, new), repo.git("show", "--stat")
                outlasted += 1
        old = new
        change_something(repo, chance)
    assert outlasted > changed > 20
