import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from gitopsd import process
from gitopsd.core.errors import BuildError, SourceError
from gitopsd.source.git import objects
from gitopsd.source.local import LocalArtifact
from tests.build.support import app, build

FILES = {
    ".gitattributes": "apps/web/* export-ignore\n",
    "apps/web/a é.yaml": "a: 1\n",
    "apps/web/empty": "",
    "apps/web.yaml": "large\n" * 50_000,
}


@pytest.fixture(params=["commit", "directory"])
def snapshot(request, repo, follow):
    repo.commit(FILES)
    os.symlink("apps/web", repo.path / "link")
    repo.git("add", "link")
    repo.commit({"other": "x"})
    return follow(repo.url).fetch() if request.param == "commit" else LocalArtifact(repo.path)


def _write_object(repo, type_, content):
    command = ["git", "-C", repo.path, "hash-object", "-w", "--literally", "-t", type_, "--stdin"]
    return subprocess.run(command, input=content, capture_output=True, check=True).stdout.decode().strip()


def _tree(repo, *items):
    content = b"".join(f"{mode} {name}\0".encode() + bytes.fromhex(digest) for mode, name, digest in items)
    return _write_object(repo, "tree", content)


def _commit_tree(repo, tree):
    repo.git("update-ref", "HEAD", repo.git("commit-tree", "-m", "Replace the tree", tree).strip())


def test_entries_carry_gits_hashes(snapshot, repo):
    expected = {"": ("directory", 0), "apps": ("directory", 0), "link": ("link", 8), "apps/web/a é.yaml": ("file", 5)}
    for path, (kind, size) in expected.items():
        assert snapshot.entry(path) == (kind, repo.git("rev-parse", f"HEAD:{path}").strip(), size)
    assert list(snapshot.children("")) == [".gitattributes", "apps", "link", "other"]
    assert list(snapshot.children("apps")) == ["web", "web.yaml"]
    assert {path: snapshot.read(path).decode() for path in FILES} == FILES
    assert snapshot.read("link") == b"apps/web"


@pytest.mark.parametrize("path", ["absent", "link/empty", "other/x", ".git", ".git/HEAD", "..", "/apps", "apps/"])
def test_what_is_absent_never_looks_empty(snapshot, path):
    assert snapshot.entry(path) is None
    for use in (snapshot.children, snapshot.read):
        with pytest.raises(SourceError):
            use(path)


@pytest.mark.parametrize("name", ["..", "../escaped", "twice"])
def test_a_malformed_tree_is_refused(repo, follow, name):
    inner = _tree(repo, (100644, "escaped", _write_object(repo, "blob", b"x")))
    _commit_tree(repo, _tree(repo, (120000, "twice", _write_object(repo, "blob", b"..")), (40000, name, inner)))
    with pytest.raises(SourceError, match="malformed"):
        follow(repo.url).fetch().children("")


def test_a_tree_that_multiplies_is_refused(repo, follow, monkeypatch):
    monkeypatch.setattr("gitopsd.build.tree.MAX_BUILD_FILES", 1000)
    tree = _tree(repo, (100644, "a", _write_object(repo, "blob", b"x")))
    for _ in range(9):
        tree = _tree(repo, *((40000, str(number), tree) for number in range(10)))
    _commit_tree(repo, tree)
    with pytest.raises(BuildError, match="limit of 1,000"):
        build(app("."), follow(repo.url).fetch())


def test_a_submodule_is_an_error_only_where_it_is_used(repo, follow):
    _commit_tree(repo, _tree(repo, (100644, "a", _write_object(repo, "blob", b"x")), (160000, "vendor", "1" * 40)))
    snapshot = follow(repo.url).fetch()
    assert (snapshot.entry("vendor").kind, snapshot.read("a")) == ("submodule", b"x")
    for use in (
        lambda: snapshot.children("vendor"),
        lambda: snapshot.entry("vendor/a"),
    ):
        with pytest.raises(SourceError, match="'vendor' is a submodule"):
            use()


def test_many_readers_share_two_processes(repo, follow, started):
    repo.commit({f"apps/{number}/a": str(number) for number in range(100)})
    snapshot = follow(repo.url).fetch()
    started.clear()

    def load(number):
        path = f"apps/{number}/{snapshot.children(f'apps/{number}')[0]}"
        return snapshot.entry(path).size, snapshot.read(path).decode()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(load, range(100))) == [(len(str(number)), str(number)) for number in range(100)]
    assert len(started) <= 2


def test_a_reader_that_was_killed_or_idle_starts_again(repo, follow, started, monkeypatch):
    repo.commit({"a": "1"})
    snapshot = follow(repo.url).fetch()
    process.kill_group(started[-1])
    started[-1].wait(30)
    monkeypatch.setattr(objects, "_IDLE_SECONDS", 0.05)
    assert snapshot.read("a") == b"1"
    started[-1].wait(30)
    assert snapshot.read("a") == b"1"


def test_a_directory_is_hashed_only_on_demand(tmp_path):
    snapshot = LocalArtifact(tmp_path)
    root = snapshot.entry("")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "late").write_text("x")
    assert root.digest == LocalArtifact(tmp_path).entry("").digest
    assert (snapshot.revision.id, snapshot.entry("pipe")) == ("", None)
    with pytest.raises(SourceError, match="is not a directory"):
        LocalArtifact(tmp_path / "absent")
