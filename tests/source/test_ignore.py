import pytest
from pydantic import ValidationError

from gitopsd.core.errors import SourceError
from gitopsd.source.filtered import FilteredArtifact
from gitopsd.source.local import LocalArtifact

PATHS = ["README.md", "docs/a.yaml", "apps/web/a.yaml", "apps/web/b.md", "apps/web/docs/c.yaml", "apps/db/a.yaml"]


def _files(snapshot, path=""):
    if snapshot.entry(path).kind != "directory":
        return {path}
    names = set(snapshot.children(path)) - {".sourceignore"}
    return {file for name in names for file in _files(snapshot, f"{path}/{name}".lstrip("/"))}


@pytest.mark.parametrize(
    ("rules", "ignore", "left_out"),
    [
        ({}, "docs/", {"docs/a.yaml", "apps/web/docs/c.yaml"}),
        ({".sourceignore": "# Prose\r\n/docs\r\n*.md\r\n"}, "!README.md", {"docs/a.yaml", "apps/web/b.md"}),
        ({"apps/web/.sourceignore": "/a.yaml"}, "", {"apps/web/a.yaml"}),
        ({".sourceignore": "*.md", "apps/.sourceignore": "!b.md"}, "", {"README.md"}),
        ({}, "/*\n!/apps/db/", set(PATHS) - {"apps/db/a.yaml"}),
        ({"docs/.sourceignore": "!a.yaml", ".sourceignore": "/docs"}, "", {"docs/a.yaml"}),
    ],
)
def test_what_is_ignored_is_absent_from_a_commit_and_a_working_copy(repo, follow, rules, ignore, left_out):
    repo.commit(dict.fromkeys(PATHS, "text") | rules)
    fetched = follow(repo.url, spec={"ignore": ignore}).fetch()
    for snapshot in (fetched, FilteredArtifact(LocalArtifact(repo.path), ignore)):
        assert _files(snapshot) == set(PATHS) - left_out
        for path in left_out:
            assert snapshot.entry(path) is None
            with pytest.raises(SourceError, match="is ignored"):
                snapshot.read(path)


def test_a_directorys_digest_covers_what_is_shown_and_nothing_else(repo, follow):
    repository = follow(repo.url)

    def digest(files):
        repo.commit(files)
        return repository.fetch().entry("apps").digest

    whole, filtered = digest(dict.fromkeys(PATHS, "text")), digest({".sourceignore": "*.md"})
    assert whole != filtered == digest({"apps/web/b.md": "new"}) != digest({"apps/web/a.yaml": "new"})


def test_a_directory_with_nothing_brought_back_is_absent(repo, follow):
    repo.commit(dict.fromkeys(PATHS, "text"))
    snapshot = follow(repo.url, spec={"ignore": "/*\n!/apps/db"}).fetch()
    assert (snapshot.children(""), snapshot.children("apps")) == (["apps"], ["db"])


def test_a_bad_pattern_is_named(repo, follow):
    with pytest.raises(ValidationError, match="line 2 is not a valid"):
        follow(repo.url, spec={"ignore": "a\n[z-a]"})
    repo.commit({"apps/.sourceignore": "!", "apps/a": "", "b": ""})
    snapshot = follow(repo.url).fetch()
    assert snapshot.entry("b") is not None
    with pytest.raises(SourceError, match=r"'apps/\.sourceignore': line 1"):
        snapshot.entry("apps/a")


def test_a_repository_can_be_read_whole_as_a_remote_base_is(repo, follow):
    repo.commit({".sourceignore": "a", "a": "text"})
    assert follow(repo.url, whole=True).fetch().read("a") == b"text"


def test_a_file_of_patterns_that_is_a_link_fails_what_is_below_it(repo, follow):
    repo.commit({"apps/web/a": "", "patterns": "a"})
    (repo.path / "apps/.sourceignore").symlink_to("../patterns")
    repo.commit({"b": ""})
    snapshot = follow(repo.url).fetch()
    assert snapshot.entry("b") is not None
    with pytest.raises(SourceError, match=r"'apps/\.sourceignore' must be a regular file"):
        snapshot.entry("apps/web/a")
