import shutil
import subprocess

import pytest

from gitopsd.core.errors import SourceError


def test_head_is_followed_and_history_is_kept(repo, follow):
    first = repo.commit({"a": "1"})
    repository = follow(repo.url)
    old = repository.fetch()
    assert repository.fetch() is old
    second, third = repo.commit({"a": "2"}), repo.commit({"a": "3"})
    assert repository.fetch().revision.id == third
    assert (old.read("a"), repository.cached(second).read("a")) == (b"1", b"2")
    assert repository.is_ancestor(first, third) and repository.is_ancestor(third[:8], third)
    assert not repository.is_ancestor(third, first)
    assert not repository.is_ancestor("1" * 40, third)
    assert repository.cached("1" * 40) is None and repository.cached("") is None


def test_nothing_is_created_before_the_first_fetch(repo, follow, cache_dir):
    assert follow(repo.url).cached(repo.commit({"a": "1"})) is None
    assert not cache_dir.exists()


def test_a_force_push_is_followed(repo, follow):
    first, dropped = repo.commit({"a": "1"}), repo.commit({"a": "2"})
    repository = follow(repo.url)
    repository.fetch()
    repo.git("reset", "--hard", first)
    assert repository.fetch().revision.id == first
    rewritten = repo.commit({"a": "3"})
    assert repository.fetch().revision.id == rewritten
    assert not repository.is_ancestor(dropped, rewritten)


def test_a_moved_annotated_tag_and_a_branch_of_the_same_name(repo, follow):
    first = repo.commit({"a": "1"})
    repo.git("tag", "-a", "-m", "one", "v1")
    second = repo.commit({"a": "2"})
    repo.git("branch", "v1")
    by_tag, by_branch = follow(repo.url, tag="v1"), follow(repo.url, name="other", branch="v1")
    assert (by_tag.fetch().revision.id, by_branch.fetch().revision.id) == (first, second)
    with pytest.raises(SourceError, match="ambiguous; write refs/heads/v1 or refs/tags/v1"):
        by_tag.fetch_revision("v1")
    third = repo.commit({"a": "3"})
    repo.git("tag", "-f", "-a", "-m", "again", "v1")
    assert (by_tag.fetch().revision.id, by_branch.fetch().revision.id) == (third, second)


def test_a_branch_replaced_by_one_below_its_name(repo, follow):
    repo.commit({"a": "1"})
    repo.git("branch", "a")
    repository = follow(repo.url, branch="a")
    repository.fetch()
    assert repository.fetch_revision(repo.commit({"a": "2"})[:10]).read("a") == b"2"
    repo.git("branch", "-D", "a")
    newest = repo.commit({"a": "3"})
    repo.git("branch", "a/b")
    with pytest.raises(SourceError, match="has no branch 'a'"):
        repository.fetch()
    assert repository.fetch_revision(newest[:10]).read("a") == b"3"
    assert follow(repo.url, branch="a/b").fetch().revision.id == newest


def test_a_cached_pinned_commit_needs_no_remote(repo, follow):
    pinned = repo.commit({"a": "1"})
    repo.commit({"a": "2"})
    assert follow(repo.url, commit=pinned).fetch().read("a") == b"1"
    shutil.rmtree(repo.path)
    assert follow(repo.url, commit=pinned).fetch().read("a") == b"1"
    with pytest.raises(SourceError, match="does not appear to be a git repository"):
        follow(repo.url, commit=pinned, namespace="tenant").fetch()


def test_a_pinned_commit_from_a_server_that_gives_out_only_refs(repo, follow, git_config):
    git_config.write_text("[protocol]\nversion = 0\n")
    pinned = repo.commit({"a": "1"})
    repo.commit({"a": "2"})
    assert follow(repo.url, commit=pinned).fetch().read("a") == b"1"


def test_any_revision_is_fetched_without_moving_the_source(repo, follow):
    repo.commit({"a": "1"})
    repo.git("branch", "stable")
    repository = follow(repo.url, branch="stable")
    followed = repository.fetch()
    for number, ref in enumerate(["refs/heads/topic", "refs/tags/v2", "refs/pull/7/head"]):
        commit = repo.commit({"b": str(number)})
        repo.git("update-ref", ref, commit)
        assert repository.fetch_revision(ref.split("/", 2)[2] if number < 2 else ref).revision.id == commit
    commit = repo.commit({"b": "last"})
    assert repository.fetch_revision(commit.upper()).revision.id == commit
    assert repository.fetch() is followed


@pytest.mark.parametrize("revision", ["absent", "abcdef12", "1" * 40, "--all", "a:b", "blob"])
def test_an_unknown_revision_is_named(repo, follow, revision):
    repo.commit({"a": "1"})
    repo.git("tag", "blob", "HEAD:a")
    with pytest.raises(SourceError, match=revision):
        follow(repo.url).fetch_revision(revision)


def test_an_empty_repository_is_an_error(tmp_path, follow):
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "empty"], check=True)
    with pytest.raises(SourceError, match="has no commits"):
        follow(tmp_path / "empty").fetch()


def test_a_shallow_checkout_at_a_relative_path(repo, follow, tmp_path, monkeypatch):
    repo.commit({"a": "1"})
    repo.commit({"a": "2"})
    repo.git("clone", "--depth=1", f"file://{repo.path}", str(tmp_path / "my checkout"))
    monkeypatch.chdir(tmp_path)
    assert follow("my checkout").fetch().read("a") == b"2"


def test_a_sha256_repository(tmp_path, follow):
    git = ["git", "-C", tmp_path / "new", "-c", "user.name=Ann", "-c", "user.email=ann@example.com"]
    subprocess.run(["git", "init", "-q", "--object-format=sha256", tmp_path / "new"], check=True)
    (tmp_path / "new/a").write_text("1")
    subprocess.run([*git, "add", "a"], check=True)
    subprocess.run([*git, "commit", "-qm", "Add é\n\nWhy."], check=True)
    snapshot = follow(tmp_path / "new").fetch()
    assert (len(snapshot.revision.id), snapshot.read("a")) == (64, b"1")
    assert (snapshot.revision.subject, snapshot.revision.author) == ("Add é", "Ann")


def test_the_variables_of_a_git_hook_are_ignored(repo, follow, tmp_path, monkeypatch):
    repo.commit({"a": "1"})
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_OBJECT_DIRECTORY"):
        monkeypatch.setenv(name, str(tmp_path / "elsewhere"))
    assert follow(repo.url).fetch().read("a") == b"1"
    assert not (tmp_path / "elsewhere").exists()


def test_a_missing_git_is_one_clear_error(tmp_path, follow, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SourceError, match="git is not on PATH"):
        follow(tmp_path).fetch()


def test_an_ssh_url_goes_to_the_users_own_ssh_command(repo, follow, tmp_path, monkeypatch):
    repo.commit({"a": "1"})
    ssh = tmp_path / "ssh"
    ssh.write_text(f'#!/bin/sh\necho "$SSH_ASKPASS_REQUIRE $1" > {tmp_path}/called\nexec sh -c "$2"\n')
    ssh.chmod(0o755)
    monkeypatch.setenv("GIT_SSH_COMMAND", str(ssh))
    monkeypatch.setenv("GIT_SSH_VARIANT", "simple")
    assert follow(f"git@127.0.0.1:{repo.path}").fetch().read("a") == b"1"
    assert (tmp_path / "called").read_text() == "never git@127.0.0.1\n"


def test_a_range_follows_the_highest_tag_in_it(repo, follow):
    commits = {}
    for tag in ("v1.9.0", "v1.10.0", "v1.11.0-rc.1", "v2.0.0", "nightly"):
        commits[tag] = repo.commit({"a": tag})
        repo.git("tag", "--annotate", "--message", tag, tag)
    repository = follow(repo.url, semver="1.x", tag="nightly")
    assert repository.fetch().revision.id == commits["v1.10.0"]
    repo.git("tag", "--delete", "v1.10.0")
    assert repository.fetch().revision.id == commits["v1.9.0"]
    with pytest.raises(SourceError, match=r"no tag in the range '3\.x'; the highest is 'v2\.0\.0'"):
        follow(repo.url, semver="3.x").fetch()


def test_any_full_name_can_be_followed(repo, follow):
    proposed = repo.commit({"a": "1"})
    repo.git("update-ref", "refs/pull/42/head", proposed)
    repo.commit({"a": "2"})
    assert follow(repo.url, spec={"ref": {"name": "refs/pull/42/head"}}).fetch().revision.id == proposed
    with pytest.raises(ValueError, match="written in full"):
        follow(repo.url, spec={"ref": {"name": "main"}})
