import contextlib
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from gitopsd.core.errors import SourceError
from gitopsd.source.git import github_app
from tests.source.servers import github_api
from tests.support.git_server import GitServer

TOKEN = "t0ken-4f9a/$x'@%s"
BASIC = {"username": "bot", "password": TOKEN}


@pytest.fixture
def server(repo, tmp_path):
    repo.commit({"a": "1"})
    with GitServer(repo.path, certificate_dir=tmp_path) as server:
        server.ca = {"ca.crt": server.certificate.read_text()}
        yield server


@pytest.fixture(params=["basic", "bearer"])
def login(request, server):
    if request.param == "basic":
        server.login = ("bot", TOKEN)
        return server.ca | {"username": "bot\n", "password": TOKEN + "\n"}
    server.bearer = TOKEN
    return server.ca | {"bearerToken": TOKEN + "\n"}


def test_an_idle_poll_with_credentials_is_one_request_and_writes_nothing(server, login, follow, tmp_path, monkeypatch):
    def on_disk():
        return {path: path.stat().st_mtime_ns for path in (tmp_path, *tmp_path.rglob("*"))}

    if sys.platform == "linux":
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    repository = follow(server.url, login=login)
    snapshot, before = repository.fetch(), on_disk()
    server.requests.clear()
    assert repository.fetch() is snapshot
    assert (snapshot.read("a"), len(server.requests), on_disk()) == (b"1", 1, before)


def test_a_rotated_secret_counts_at_the_next_fetch_and_is_never_shown(server, login, follow, cache_dir, started):
    seen = []

    def record_command_lines():
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.getsid(int(entry.name)) in {child.pid for child in started}:
                    seen.append((entry / "cmdline").read_bytes())

    server.on_request = record_command_lines
    repository = follow(server.url, login=login)
    repository.fetch()
    sent = server.requests[-1][2].split()[1].encode()
    server.login, server.bearer = server.login and ("bot", "next"), server.bearer and "next"
    with pytest.raises(SourceError) as failure:
        repository.fetch()
    assert failure.value.message.endswith("does not accept the credentials in the Secret ops/login (HTTP 401)")
    login["password" if server.login else "bearerToken"] = "next"
    assert repository.fetch().read("a") == b"1"
    seen += [path.read_bytes() for path in cache_dir.rglob("*") if path.is_file()]
    assert not [text for text in seen if b"t0ken" in text or sent in text]


def test_a_secrets_credentials_do_not_follow_a_redirect(repo, server, login, follow):
    with GitServer(repo.path) as other:
        server.redirect_to = other.origin
        if server.bearer:
            with pytest.raises(SourceError, match="follow no redirect"):
                follow(server.url, login=login).fetch()
        else:
            server.login = None
            assert follow(server.url, login=login).fetch().read("a") == b"1"
        assert not any(authorization for _, _, authorization in other.requests)


def test_with_a_secret_the_users_own_helpers_are_not_asked(server, follow, git_config):
    git_config.write_text('[credential]\nhelper = "!f() { echo username=bot; echo password=own; }; f"\n')
    server.login = ("bot", "own")
    for login in (server.ca, server.ca | BASIC):
        with pytest.raises(SourceError, match="does not accept"):
            follow(server.url, login=login).fetch()


def test_an_unknown_authority_is_refused(server, follow):
    with pytest.raises(SourceError, match="certificate"):
        follow(server.url, login=BASIC).fetch()


def test_a_client_certificate(repo, follow, tmp_path):
    repo.commit({"a": "1"})
    with GitServer(repo.path, certificate_dir=tmp_path, client_certificate=True) as server:
        login = {"ca.crt": server.certificate.read_text()}
        with pytest.raises(SourceError):
            follow(server.url, login=login).fetch()
        login |= {"tls.crt": login["ca.crt"], "tls.key": server.key.read_text()}
        assert follow(server.url, login=login).fetch().read("a") == b"1"


@pytest.mark.parametrize(
    ("login", "complaint"),
    [
        ({"token": TOKEN}, "needs username and password, bearerToken"),
        ({"password": TOKEN}, "needs a username"),
        ({"username": TOKEN}, "needs a password"),
        (BASIC | {"bearerToken": TOKEN}, "only one of"),
        ({"bearerToken": f"{TOKEN}\nHost: other"}, "bearerToken must be one line"),
        ({"bearerToken": b"t0ken\xff"}, "bearerToken must be one line"),
        ({"ca.crt": TOKEN}, "no certificate"),
        ({"tls.key": TOKEN}, "both tls.crt and tls.key"),
        ({"githubAppID": "12"}, "githubAppInstallationID"),
        ({"githubAppID": "12", "githubAppInstallationID": "34", "githubAppPrivateKey": TOKEN}, "RSA private key"),
    ],
)
def test_a_faulty_secret_is_named_and_nothing_is_sent(server, follow, login, complaint):
    if "githubAppID" in login:
        login = login | {"githubAppBaseURL": server.origin}
    with pytest.raises(SourceError, match=f"the Secret ops/login: .*{complaint}") as failure:
        follow(server.url, login=login).fetch()
    assert "t0ken" not in failure.value.message and server.requests == []


@pytest.fixture
def github(server):
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    with github_api(key.public_key(), server) as api:
        api.login = server.ca | {"githubAppID": "12", "githubAppBaseURL": api.url}
        api.login["githubAppPrivateKey"] = key.private_bytes(*form)
        yield api


def test_a_github_apps_token_is_kept_until_it_is_revoked_or_about_to_expire(server, github, follow):
    repository = follow(server.url, login=github.login | {"githubAppInstallationID": "34"})
    assert repository.fetch() is repository.fetch()
    assert github.issued == 1
    server.login, github.lifetime = ("x-access-token", "revoked"), 120
    with pytest.raises(SourceError, match="does not accept"):
        repository.fetch()
    assert repository.fetch() is repository.fetch()
    assert github.issued == 3


def test_a_github_app_waits_out_a_rate_limit_with_its_old_token(server, github, follow, monkeypatch):
    now, github.lifetime = time.time() // 1, 150
    jwt = github_app._jwt("12", {"githubAppPrivateKey": os.fsencode(github.login["githubAppPrivateKey"])})
    monkeypatch.setattr(github_app, "_jwt", lambda *_: jwt)  # The API's clock is not set forward.
    repository = follow(server.url, login=github.login | {"githubAppInstallationID": "34"})
    repository.fetch()
    github.is_limiting = True
    for later, refused in [(0, 1), (59, 1), (61, 2), (140, 2)]:
        monkeypatch.setattr(github_app, "time", SimpleNamespace(time=lambda later=later: now + later))
        assert (repository.fetch().read("a"), github.refused) == (b"1", refused)
    github.is_limiting = False
    monkeypatch.setattr(github_app, "time", SimpleNamespace(time=lambda: now + 179))
    with pytest.raises(SourceError, match="secondary rate limit; it is not asked again before"):
        repository.fetch()
    monkeypatch.setattr(github_app, "time", SimpleNamespace(time=lambda: now + 182))
    assert (repository.fetch().read("a"), github.issued) == (b"1", 2)


def test_a_github_app_is_found_by_its_owner_and_a_refusal_is_explained(server, github, follow):
    login = github.login | {"githubAppInstallationOwner": "acme"}
    repository = follow(server.url, login=login)
    assert repository.fetch().read("a") == b"1"
    login["githubAppID"] = "13"
    with pytest.raises(SourceError, match="no token for the GitHub App: HTTP 401: A JSON web token"):
        repository.fetch()
