"""What a Git Source shows, follows and logs in with when it is Flux's, or asks for Flux's rules."""

import os

import pytest

from gitopsd.config.flux.in_place import InPlace
from gitopsd.config.flux.installation import Flags
from gitopsd.config.resources import Declared
from gitopsd.core.errors import SourceError
from gitopsd.core.objects.identity import Key
from gitopsd.core.spec import trust
from gitopsd.source.git.repository import Repository
from tests.source.servers import tunnel_to
from tests.source.test_composed import files_of
from tests.support.git_server import GitServer

KEY = Key("ops", "fleet")


def entry_of(flags=(), **spec):
    declared = Declared("uid", 1, "", {}, {}, {"ref": {"branch": "main"}} | spec)
    return InPlace().listing({("GitRepository", KEY): declared}, Flags(of_all=flags)).entries["Source", KEY]


@pytest.fixture
def git_repository(cache_dir, secrets):
    """Makes the driver that a GitRepository gets in place."""
    made = []

    def read_secret(_namespace, name, _timeout):
        return {key: os.fsencode(value) for key, value in secrets[name].items()}

    def make(url, **spec):
        made.append(Repository(entry_of(url=url, **spec).document, cache_dir, read_secret))
        return made[-1]

    yield make
    for repository in made:
        repository.close()


def test_fluxs_default_list_applies_only_while_there_is_no_other_rule(follow, repo):
    (repo.path / "link.yaml").symlink_to("a.yaml")
    repo.commit(dict.fromkeys(("a.yaml", ".gitignore", ".sops.yaml", ".github/ci.yaml", "deep/er/logo.png"), ""))
    source = follow(repo.url, spec={"defaultIgnore": True})
    assert list(files_of(source.fetch())) == ["a.yaml"]

    everything = [".github/ci.yaml", ".sops.yaml", "a.yaml", "deep/er/logo.png"]
    assert list(files_of(follow(repo.url, spec={"defaultIgnore": True, "ignore": "*.md"}).fetch())) == everything
    repo.commit({"deep/er/.sourceignore": "# Only a comment.\n"})
    assert ".sops.yaml" not in files_of(source.fetch())
    repo.commit({"other/logo.gif": ""})
    without_image = source.fetch().entry("other").digest
    repo.commit({"deep/er/.sourceignore": ".sourceignore\n"})
    assert files_of(source.fetch()).keys() == {*everything, "other/logo.gif"}
    assert source.fetch().entry("other").digest != without_image


def test_a_sparse_checkout_shows_only_what_starts_with_its_paths(follow, repo):
    repo.commit(dict.fromkeys(("apps/web/a", "apps/web-old/b", "apps/db/c", "top"), "") | {".sourceignore": "a\n"})
    source = follow(repo.url, spec={"sparseCheckout": ["./apps/web"]})
    first = source.fetch()
    assert list(files_of(first)) == ["apps/web/a", "apps/web-old/b"]
    assert list(files_of(follow(repo.url, spec={"sparseCheckout": ["apps/web/"]}).fetch())) == ["apps/web/a"]
    with pytest.raises(SourceError, match="outside of sparseCheckout"):
        first.read("top")
    repo.commit({"apps/db/c": "changed"})
    assert source.fetch().entry("") == first.entry("")
    with pytest.raises(SourceError, match="sparseCheckout names 'absent'"):
        follow(repo.url, spec={"sparseCheckout": ["absent"]}).fetch()


def test_the_followed_ref_is_the_one_that_flux_takes(git_repository, repo):
    first = repo.commit()
    repo.git("tag", "--annotate", "--message=First", "v1.0.0")
    repo.commit()
    repo.git("tag", "v1.5")
    with GitServer(repo.path) as server:
        newest = git_repository(server.url, ref={"semver": "1.x"})
        assert (newest.fetch().revision.id, newest.fetch().revision.ref) == (first, "v1.0.0")
        repo.git("tag", "v1.1.0", first)
        assert newest.fetch().revision.ref == "v1.1.0"
        assert git_repository(server.url, ref={"tag": "v1.5", "semver": "1.0.x"}).fetch().revision.ref == "v1.5"
        assert git_repository(server.url, ref={"name": "refs/tags/v1.0.0^{}"}).fetch().revision.id == first


def test_a_git_repository_gets_nothing_of_the_daemons_own(git_repository, follow, repo, tmp_path):
    commit = repo.commit()
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login daemon password hunter2\n")
    with GitServer(repo.path, login=("daemon", "hunter2")) as server:
        assert follow(server.url).fetch().revision.id == commit
        with pytest.raises(SourceError, match="it needs a login, which a Flux resource takes from its secretRef"):
            git_repository(server.url).fetch()
        assert git_repository(server.url).cached(commit) is None
    with pytest.raises(SourceError, match="over SSH, a Flux resource needs a secretRef"):
        git_repository("ssh://git@127.0.0.1:1/fleet").fetch()
    assert "local path" in trust.problem_with(entry_of(url=repo.url).document, {})
    locked = entry_of(("--default-service-account=default",), url="https://dev.azure.com/x", provider="azure")
    assert "not a ServiceAccount's" in locked.document


def test_logins_are_taken_from_the_url_and_the_secret_as_flux_takes_them(git_repository, repo, secrets):
    commit, login = repo.commit(), {"secretRef": {"name": "login"}}
    with GitServer(repo.path, login=("bot", "hunter2")) as server:
        assert git_repository(server.url_with("bot:hunter2")).fetch().revision.id == commit
        with pytest.raises(SourceError) as raised:
            git_repository(server.url_with("bot:hunter3")).fetch()
        assert "hunter" not in raised.value.message + repr(entry_of(url=server.url_with("bot:hunter3")))
        secrets["login"] = {"password": "hunter2"}
        assert git_repository(server.url_with("bot"), **login).fetch().revision.id == commit
        server.login, server.bearer = None, "token"
        secrets["login"] = {"username": "bot", "password": "old", "bearerToken": "token"}
        assert git_repository(server.url, **login).fetch().revision.id == commit
        server.bearer, secrets["login"] = None, {"identity": "for another URL"}
        assert git_repository(server.url, **login).fetch().revision.id == commit


def test_a_sources_own_proxy_wins_over_the_environment(git_repository, repo, secrets, tmp_path, monkeypatch):
    commit = repo.commit()
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "*")
    with GitServer(repo.path, certificate_dir=tmp_path) as server:
        address = server.origin.removeprefix("https://")
        with tunnel_to(int(address.partition(":")[2])) as (proxy, asked):
            secrets["ca"] = {"caFile": server.certificate.read_text()}
            secrets["proxy"] = {"address": proxy, "username": "bot", "password": "hunter2"}
            source = git_repository(server.url, secretRef={"name": "ca"}, proxySecretRef={"name": "proxy"})
            assert source.fetch().revision.id == commit
    assert set(asked) == {address}
