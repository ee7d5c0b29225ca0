import contextlib
import os
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gitopsd.core.errors import SourceError
from gitopsd.source.git import cache

FILES = {"one/a": "first " * 50, "two/b": "second " * 50}


def _packs(cache_dir, suffix="pack"):
    return sorted(cache_dir.glob(f"git/*/objects/pack/*.{suffix}"))


def _rewrite(path, change):
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(change(content))


def _read_all(snapshot):
    return {
        f"{directory}/{name}": snapshot.read(f"{directory}/{name}").decode()
        for directory in snapshot.children("")
        for name in snapshot.children(directory)
    }


DAMAGE = {
    "deleted": shutil.rmtree,
    "truncated pack": lambda root: _rewrite(_packs(root)[0], lambda content: content[:40]),
    "truncated index": lambda root: _rewrite(_packs(root, "idx")[0], lambda content: content[:40]),
    "no packs": lambda root: [path.unlink() for path in _packs(root, "*")],
    "no HEAD": lambda root: next(root.glob("git/*/HEAD")).unlink(),
    "garbled config": lambda root: next(root.glob("git/*/config")).write_text("[["),
    "garbled ref": lambda root: next(root.glob("git/*/refs/followed/*")).write_text("\0"),
    "stale lock": lambda root: next(root.glob("git/*/refs/followed/*")).with_suffix(".lock").touch(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("then", ["poll", "commit", "restart"])
def test_a_damaged_cache_heals_at_the_next_fetch(repo, follow, cache_dir, damage, then):
    repo.commit(FILES)
    repository = follow(repo.url)
    in_use = repository.fetch()
    repository.close()
    DAMAGE[damage](cache_dir)
    if then == "poll":
        with contextlib.suppress(SourceError):
            assert _read_all(in_use) == FILES
    added = {"three/c": "third"} if then == "commit" else {}
    if added:
        repo.commit(added)
    assert _read_all((follow(repo.url) if then == "restart" else repository).fetch()) == FILES | added
    assert _read_all(in_use) == FILES


def test_a_flipped_bit_never_gives_wrong_content(repo, follow, cache_dir):
    repo.commit(FILES)
    follow(repo.url).fetch()
    chance = random.Random(1)

    def flip(content):
        at = chance.randrange(len(content))
        return content[:at] + bytes([content[at] ^ 1 << chance.randrange(8)]) + content[at + 1 :]

    for _ in range(20):
        _rewrite(_packs(cache_dir)[0], flip)
        repository = follow(repo.url)
        snapshot = repository.fetch()
        with contextlib.suppress(SourceError):
            assert _read_all(snapshot) == FILES
        assert _read_all(repository.fetch()) == FILES
        repository.close()


def test_compaction_bounds_the_packs_and_keeps_dropped_commits(repo, follow, cache_dir, monkeypatch):
    monkeypatch.setattr(cache, "MAX_PACKS", 3)
    base, dropped = repo.commit({"a": "base"}), repo.commit({"a": "dropped"})
    repository = follow(repo.url)
    in_use = repository.fetch()
    repo.git("reset", "--hard", base)
    for number in range(8):
        repo.commit({"a": str(number)})
        assert repository.fetch().read("a") == str(number).encode()
        assert len(_packs(cache_dir)) <= 3
    assert in_use.read("a") == follow(repo.url).cached(dropped).read("a") == b"dropped"


def test_threads_and_processes_share_a_cache(repo, follow, cache_dir):
    commits = {}
    for branch in "abcd":
        commits[branch] = repo.commit({"name": branch})
        repo.git("branch", branch)
    script = """if True:
        import pathlib, sys
        from gitopsd.core.spec.source import Source
        from gitopsd.source.git.repository import Repository
        source = Source(
            apiVersion="gitopsd.dev/v1", kind="Source",
            metadata={"name": "fleet", "namespace": "ops"}, spec={"url": sys.argv[1]},
        )
        repository = Repository(source, pathlib.Path(sys.argv[2]))
        print(flush=True)
        print(repository.fetch().revision.id)
        repository.close()
    """
    with subprocess.Popen([sys.executable, "-c", script, repo.url, cache_dir], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with ThreadPoolExecutor(4) as pool:
            fetched = pool.map(lambda branch: follow(repo.url, branch=branch).fetch().revision.id, commits)
        assert list(fetched) == list(commits.values())
        assert other.stdout.read().decode().strip() == commits["d"]
    assert len(list(cache_dir.glob("git/*.git"))) == 1


def test_waiting_for_the_lock_has_a_deadline(repo, follow, cache_dir):
    repo.commit(FILES)
    follow(repo.url).fetch()
    with cache.Cache(next(cache_dir.glob("git/*.git"))).locked(cache.Deadline(5)):
        with pytest.raises(SourceError, match="waiting for another fetch"):
            follow(repo.url, timeout="200ms", commit="1" * 40).fetch()
        assert follow(repo.url).cached("1" * 40) is None


def test_an_unusable_cache_directory_is_named(repo, follow, cache_dir):
    repo.commit(FILES)
    cache_dir.write_text("a file")
    with pytest.raises(SourceError, match=f"the cache at {cache_dir}"):
        follow(repo.url).fetch()


def test_upkeep_ends_at_the_deadline_and_leaves_a_sound_cache(repo, follow, cache_dir, tmp_path, monkeypatch):
    repo.commit(FILES)
    snapshot = follow(repo.url).fetch()
    stalling = tmp_path / "bin" / "git"
    stalling.parent.mkdir()
    stalling.write_text(f'#!/bin/sh\n[ "$1" = gc ] && exec sleep 1000\nexec {shutil.which("git")} "$@"\n')
    stalling.chmod(0o755)
    monkeypatch.setenv("PATH", str(stalling.parent), prepend=os.pathsep)
    monkeypatch.setattr(cache, "MAX_PACKS", 0)
    assert cache.Cache(next(cache_dir.glob("git/*.git"))).compact(cache.Deadline(1)) is not None
    assert _read_all(snapshot) == FILES


def test_only_a_cache_that_is_both_unused_and_old_is_deleted(make_repo, follow, cache_dir):
    def cached(*, days_old):
        repo, before = make_repo(), set(cache_dir.glob("git/*.git"))
        repo.commit(FILES)
        repository = follow(repo.url)
        repository.fetch()
        repository.close()
        [path] = set(cache_dir.glob("git/*.git")) - before
        # Under its own name it is in use; the copy is that of a Source which was removed.
        copy = shutil.copytree(path, path.with_name(f"removed-{days_old}.git"))
        for directory in (path, copy):
            os.utime(directory, (0, time.time() - days_old * 86400))
        return path, copy

    (quiet, _), recent = cached(days_old=8), cached(days_old=6)
    cache.delete_unused(cache_dir)
    assert set(cache_dir.glob("git/*.git")) == {quiet, *recent}


def test_a_killed_gits_lock_on_a_reftable_is_cleared(repo, follow, cache_dir, git_config):
    git_config.write_text("[init]\ndefaultRefFormat = reftable\n")
    repo.commit(FILES)
    follow(repo.url).fetch()
    if (tables := next(cache_dir.glob("git/*/reftable"), None)) is None:
        pytest.skip("this git has no init.defaultRefFormat")
    (tables / "tables.list.lock").touch()
    commit = repo.commit({"three/c": "third"})
    assert follow(repo.url).fetch().revision.id == commit


def test_a_remote_that_is_made_anew_with_sha256_is_followed(repo, follow):
    repo.commit(FILES)
    repository = follow(repo.url)
    repository.fetch()
    shutil.rmtree(repo.path / ".git")
    repo.git("init", "--quiet", "--initial-branch=main", "--object-format=sha256")
    commit = repo.commit({"three/c": "third"})
    assert (repository.fetch().revision.id, len(commit)) == (commit, 64)
