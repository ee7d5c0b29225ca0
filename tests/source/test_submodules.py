import shutil

import pytest

from gitopsd.core.errors import SourceError
from gitopsd.core.syntax.git_url import submodule_url
from tests.support.git_server import GitServer

RECURSE = {"recurseSubmodules": True}
LOGIN = {"username": "bot", "password": "t0ken"}


def link(repo, path, url, commit):
    repo.git("config", "--file", ".gitmodules", f"submodule.{path}.path", path)
    repo.git("config", "--file", ".gitmodules", f"submodule.{path}.url", url)
    repo.git("add", ".gitmodules")
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
    repo.git("commit", "--message", "Move a submodule")
    return repo.head


@pytest.fixture
def server(repo):
    with GitServer(repo.path, login=tuple(LOGIN.values())) as server:
        yield server


def test_nested_submodules_are_shown_at_their_pinned_commits(repo, make_repo, server, follow, cache_dir):
    base, inner = make_repo(), make_repo()
    server.others = {"base.git": base.path, "inner.git": inner.path}
    base.commit({"b": "pinned", "b.md": "", ".gitattributes": "b export-ignore"})
    link(base, "deep", "../inner.git", inner.commit({"c": "inner"}))
    commit = link(repo, "vendor/base", "../base.git", base.head)
    later = base.commit({"b": "later"})
    repository = follow(server.url, login=LOGIN, spec=RECURSE | {"ignore": "*.md"})
    snapshot = repository.fetch()
    assert "b.md" not in snapshot.children("vendor/base")
    assert (snapshot.read("vendor/base/b"), snapshot.read("vendor/base/deep/c")) == (b"pinned", b"inner")
    server.requests.clear()
    assert repository.fetch() is snapshot
    assert follow(server.url, spec=RECURSE).cached(commit).read("vendor/base/deep/c") == b"inner"
    assert len(server.requests) == 1
    for path in cache_dir.glob("git/*.git"):
        if not (path / "refs/followed").exists():
            shutil.rmtree(path)
    assert follow(server.url, spec=RECURSE).cached(commit) is None
    assert repository.fetch().read("vendor/base/deep/c") == b"inner"
    link(repo, "vendor/base", "../base.git", later)
    assert repository.fetch().read("vendor/base/b") == b"later"


@pytest.mark.parametrize("in_url", [False, True])
def test_credentials_go_to_no_other_server(repo, make_repo, server, follow, in_url):
    base = make_repo()
    with GitServer(base.path, login=server.login) as other:
        link(repo, "base", other.url, base.commit({"b": "1"}))
        options = {"url": server.url_with("bot:t0ken")} if in_url else {"url": server.url, "login": LOGIN}
        repository = follow(**options, spec=RECURSE)
        with pytest.raises(SourceError, match="the submodule 'base'"):
            repository.fetch()
        other.login = None
        assert repository.fetch().read("base/b") == b"1"
        assert {authorization for _, _, authorization in other.requests} == {None}


@pytest.mark.parametrize("url", ["{path}", "file://{path}", "../{name}", "ext::true", " -u", ""])
def test_a_local_or_odd_url_is_refused_unless_the_submodule_is_ignored(repo, make_repo, follow, url):
    base = make_repo()
    link(repo, "base", url.format(path=base.path, name=base.path.name), base.commit({"b": "1"}))
    with pytest.raises(SourceError, match=r"the submodule 'base': .*(local path|not allowed|may not start|needs)"):
        follow(repo.url, spec=RECURSE).fetch()
    assert follow(repo.url, spec=RECURSE | {"ignore": "base/"}).fetch().children("") == [".gitmodules"]


def test_a_commit_that_was_never_pushed_is_an_error(repo, server, follow):
    link(repo, "base", "../fleet.git", "1" * 40)
    with pytest.raises(SourceError, match="the submodule 'base': the remote has no commit 1111"):
        follow(server.url, login=LOGIN, spec=RECURSE).fetch()


@pytest.mark.parametrize("start", ["https://git.example:8443/", "ssh://git@git.example/", "git@git.example:"])
def test_a_relative_url_stays_on_its_server(start):
    assert submodule_url(f"{start}team/fleet.git", "../../other/base") == f"{start}other/base"
    with pytest.raises(ValueError, match="above the root"):
        submodule_url(f"{start}team/fleet.git", "../../../other.example/base")
