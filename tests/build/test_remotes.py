import threading

import pytest

from gitopsd.core.errors import SourceError
from gitopsd.core.syntax.kustomize_url import RemoteBase, RemoteFile, check_allowed, parse_remote
from gitopsd.source import http
from tests.build.support import app, config_map, origins
from tests.support.file_server import FileServer
from tests.support.git_server import GitServer


@pytest.fixture
def files():
    with FileServer() as server:
        yield server


@pytest.fixture
def git(repo):
    with GitServer(repo.path) as server:
        yield server


def allowing(*globs):
    return {"kustomize": {"allowRemote": list(globs)}}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("github.com/a/b/c/d?ref=v1", ("https://github.com/a/b", "v1", "c/d")),
        ("https://github.com/a/b", ("https://github.com/a/b", "", "")),
        ("https://x.test/a/b/c//d/?version=v1&timeout=9", ("https://x.test/a/b/c", "v1", "d")),
        ("git::https://x.test/a/b.git/d", ("https://x.test/a/b.git", "", "d")),
        ("https://x.test/a/b/_git/c/d", ("https://x.test/a/b/_git/c", "", "d")),
        ("git@x.test:a/b.git//d?ref=a/b", ("git@x.test:a/b.git", "a/b", "d")),
        ("ssh://git@x.test:2222/a/b/d", ("ssh://git@x.test:2222/a/b", "", "d")),
        ("https://github.com/a/b/releases/download/v1/install.yaml", None),
        ("https://x.test/install?v=1", None),
    ],
)
def test_addresses_are_read_in_kustomizes_notations(text, expected):
    assert parse_remote(text, may_be_base=True) == (RemoteBase(*expected) if expected else RemoteFile(text))


@pytest.mark.parametrize(
    ("glob", "url"),
    [
        ("https://x.test/team/*", "https://X.test:443/team/a/b.git"),
        ("https://x.test/*", "https://x.test"),
        ("https://x.test/a/b", "https://x.test/a/b.git"),
        ("https://*.x.test/*", "https://a.b.x.test/c"),
        ("git@x.test:team/*", "ssh://git@x.test/team/a"),
    ],
)
def test_a_glob_covers_its_addresses_and_no_other_host(glob, url):
    check_allowed(url, [glob])
    with pytest.raises(ValueError, match="does not cover"):
        check_allowed(url.replace(".test", ".test.other.test"), [glob])


@pytest.mark.parametrize(
    "url",
    [
        "https://a.x.test/team/../other",
        "https://a.x.test/team/%2e%2E/other",
        "https://a.x.test/team/..%2fother",
        "https://a.x.test/team/..;/other",
        "https://a.x.test/team/a\\..\\..\\other",
        "https://a.x.test/teams/a",
        "https://a.x.test@other.test/team/a",
        "https://other.test/.x.test/team/a",
        "https://other.test?.x.test/team/a",
        "https://other.test#.x.test/team/a",
        "https://ax.test/team/a",
        "https://a.\u0445.test/team/a",
        "https://a.x.test:8443/team/a",
        "http://a.x.test/team/a",
        "file:///a.x.test/team/a",
    ],
)
def test_a_glob_is_not_met_by_a_look_alike(url):
    with pytest.raises(ValueError, match=r"^(is|has) "):
        check_allowed(url, ["https://*.x.test/team/*"])


@pytest.mark.parametrize("glob", ["https://x.test*", "https://*x.test/*", "x.test/*", "https://a:b@x.test/*"])
def test_a_loose_glob_is_refused_in_the_configuration(glob):
    with pytest.raises(ValueError, match="allowRemote"):
        app(**allowing(glob))


@pytest.mark.parametrize(
    "url", ["http://me:hunter2@{}/a.yaml", "http://hunter2@{}/a.git", "http://{}/a.yaml?token=hunter2"]
)
def test_credentials_in_an_address_are_refused(checkout, files, url):
    checkout.write({"app/kustomization.yaml": {"resources": [url.format(files.url.removeprefix("http://"))]}})
    error = checkout.error(**allowing("*"))
    assert "has credentials in it" in error
    assert "hunter2" not in error
    assert files.requests == []


def test_remote_bases_and_files_nest_and_each_must_be_allowed(checkout, repo, git, files, tools):
    files.files |= {
        "/b.yaml": f"{config_map('b')}---\n{config_map('c')}".encode("utf-16"),
        "/patch.yaml": config_map("a", "patched").encode(),
        "/motd": b"hello",
    }
    inner = {"resources": ["../a.yaml", f"{files.url}/b.yaml"]}
    repo.commit({"base/kustomization.yaml": inner, "a.yaml": config_map("a")})
    repo.git("tag", "v1")
    repo.commit({"a.yaml": None, "kustomization.yaml": {"resources": [f"{git.url}//base?ref=v1"]}})
    generator = {
        "name": "d",
        "files": [f"{files.url}/motd", f"key={files.url}/motd"],
        "options": {"disableNameSuffixHash": True},
    }
    outer = {
        "resources": [git.url],
        "patches": [{"path": f"{files.url}/patch.yaml"}],
        "configMapGenerator": [generator],
    }
    checkout.write({"shared.yaml": outer}).link("app/kustomization.yaml", "../shared.yaml")

    result = checkout.build(**allowing(git.url, f"{files.url}/*"))
    assert origins(result) == {
        "a": f"{git.url}//a.yaml:1",
        "b": f"{files.url}/b.yaml:1",
        "c": f"{files.url}/b.yaml:8",
        "d": "shared.yaml",
    }
    assert [result.manifests[index].body["data"] for index in (0, 3)] == [
        {"key": "patched"},
        {"motd": "hello", "key": "hello"},
    ]

    files.requests.clear()
    error = checkout.error(**allowing(git.url, f"{files.url}/motd", f"{files.url}/patch.yaml"))
    assert f"base/kustomization.yaml:3: resources: {files.url}/b.yaml is remote, and kustomize.allowRemote" in error
    assert "/b.yaml" not in files.requests


@pytest.mark.parametrize(
    ("resource", "expected"),
    [("{}", "in a cycle"), ("../repository/app/a.yaml", "outside the repository"), ("{}//gone", "no such directory")],
)
def test_a_bad_remote_base_is_named(checkout, repo, git, resource, expected):
    repo.commit({"kustomization.yaml": {"resources": [resource.format(git.url)]}})
    checkout.write({"app/kustomization.yaml": {"resources": [git.url]}})
    error = checkout.error(**allowing(git.url))
    assert error.startswith(f"in {git.url}: ")
    assert expected in error


def test_a_changed_remote_is_deployed_by_the_running_daemon(gitops, make_repo, files):
    base = make_repo()
    base.commit({"kustomization.yaml": {"resources": ["a.yaml"]}, "a.yaml": config_map("a")})
    files.files["/b.yaml"] = config_map("b").encode()
    with GitServer(base.path) as git:
        gitops.app(**allowing("http://127.0.0.1:*/*"))
        gitops.repo.commit({"kustomization.yaml": {"resources": [git.url, f"{files.url}/b.yaml"]}})
        api = gitops.daemon()
        api.ready()
        base.commit({"a.yaml": config_map("a", "2")})
        assert api.sync("web").ok().row("a")["action"] == "configured"
        files.files["/b.yaml"] = config_map("b", "2").encode()
        assert api.sync("web").ok().row("b")["action"] == "configured"


def test_a_redirect_is_followed_only_to_what_is_allowed(files):
    files.files |= {
        "/ok/a": "/ok/b?sig=1",
        "/ok/b?sig=1": b"text",
        "/ok/out": "/other?sig=hunter2",
        "/ok/loop": "/ok/loop",
    }
    allowed = [f"{files.url}/ok/*"]
    assert http.download(f"{files.url}/ok/a", 60, allowed) == b"text"
    for name, cause in [("out", "/other, which is remote"), ("loop", "more than 10 times"), ("gone", "status 404")]:
        with pytest.raises(SourceError, match=cause):
            http.download(f"{files.url}/ok/{name}", 60, allowed)
    assert not any(path.startswith("/other") for path in files.requests)


def test_a_download_that_is_cut_short_too_large_or_slow_fails(files, monkeypatch):
    monkeypatch.setattr(http, "MAX_FILE_BYTES", 1 << 20)
    done = threading.Event()
    files.files["/short"] = lambda handler: handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\nabc")
    files.files |= {"/large": bytes(2 << 20), "/slow": lambda _: done.wait()}
    try:
        for name, timeout, cause in [
            ("short", 60, "transfer failed"),
            ("large", 60, "limit of 1 MiB"),
            ("slow", 0.2, "took longer"),
        ]:
            with pytest.raises(SourceError, match=cause):
                http.download(f"{files.url}/{name}", timeout, ["*"])
    finally:
        done.set()
