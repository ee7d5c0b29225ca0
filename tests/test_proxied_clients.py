"""Every client goes through the proxy, or around it, by the same rule.

Loopback is never proxied, so the server is named as 0.0.0.0. That is no loopback address, yet it leads to this machine
and needs no name server.
"""

import asyncio
import base64
import contextlib
import os
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from fastapi import Request

from gitopsd.cli.client import Client
from gitopsd.core.errors import GitopsdError
from gitopsd.report.notifying import posting
from gitopsd.report.notifying.posting import DeliveryError, Receiver
from gitopsd.report.notifying.types import apprise
from gitopsd.source import http
from gitopsd.source.git.git_program import Deadline, RemoteAccess
from gitopsd.source.git.github_app import new_token
from gitopsd.source.git.remote import Remote
from gitopsd.web.forwarding import _forward
from tests.notifying.conftest import make_mock  # noqa: F401
from tests.source.servers import tunnel_to
from tests.support.git_server import GitServer


def chart_repository(url):
    client = http.RepositoryClient(url, http.Tls(None, None), 60)
    client.run(lambda: client.get(url, limit=1000))


def github_app(url):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = rsa.generate_private_key(65537, 1024).private_bytes(*form)
    secret = {"ID": b"1", "InstallationID": b"2", "BaseURL": url.encode(), "PrivateKey": key}
    new_token({f"githubApp{name}": value for name, value in secret.items()}, Deadline(60))


def chat(url):
    app = SimpleNamespace(key="ops/web", metadata=SimpleNamespace(labels={}))
    notice = SimpleNamespace(app=app, event="failed", reason="", message="", commit="")
    apprise.send(Receiver(url.replace("http", "json"), "", {}), notice)


CLIENTS = {
    "remote file": lambda url: http.download(f"{url}/a.yaml", 60, ["*"]),
    "chart repository": chart_repository,
    "GitHub App": github_app,
    "git": lambda url: Remote(url, RemoteAccess()).list_refs(Deadline(60)),
    "a tenant's git": lambda url: Remote(url, RemoteAccess(is_isolated=True)).list_refs(Deadline(60)),
    "webhook": lambda url: posting.post(Receiver(url, "", {}), url, b"{}", {}),
    "chat": chat,
    "command": lambda url: Client(url, None).apps(),
}


@pytest.fixture(autouse=True)
def _no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def servers(make_mock, monkeypatch):  # noqa: F811
    """The server that is asked for, and the proxy."""
    server, gateway = make_mock(), make_mock()
    monkeypatch.setenv("HTTP_PROXY", f"me:p%40ss@{gateway.host}")
    return server, gateway


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_follows_the_rule(servers, monkeypatch, client):
    server, gateway = servers
    port = server.server_port
    cases = [
        ("0.0.0.0", "0.0.0.0:1,.0.0", gateway),
        ("0.0.0.0", f"0.0.0.0:{port}", server),
        ("0.0.0.0", "0.0.0.0/8", server),
        ("0.0.0.0", "other.example,*", server),
        ("127.0.0.1", "", server),
    ]
    for host, exempt, expected in cases:
        monkeypatch.setenv("NO_PROXY", exempt)
        with contextlib.suppress(GitopsdError):  # Only the way matters here, and not what is answered.
            CLIENTS[client](f"http://{host}:{port}")
        assert [one for one in servers if one.attempts] == [expected], (host, exempt)
        has_login = expected is gateway and not client.endswith("git")  # git waits until it is asked for one.
        login = f"Basic {base64.b64encode(b'me:p@ss').decode()}" if has_login else None
        assert expected.attempts[-1].headers["Proxy-Authorization"] == login
        expected.attempts.clear()


@pytest.mark.parametrize("client", ["git", "webhook", "chat"])
def test_git_and_notifiers_take_all_proxy_too(servers, monkeypatch, client):
    server, gateway = servers
    monkeypatch.delenv("HTTP_PROXY")
    monkeypatch.setenv("ALL_PROXY", gateway.url)
    with contextlib.suppress(GitopsdError):
        CLIENTS[client](f"http://0.0.0.0:{server.server_port}")
    assert [one for one in servers if one.attempts] == [gateway]


@pytest.mark.parametrize("client", ["remote file", "chart repository", "GitHub App", "webhook", "command"])
def test_a_socks_proxy_is_refused_without_its_password(servers, monkeypatch, client):
    server, gateway = servers
    monkeypatch.setenv("HTTP_PROXY", f"socks5://me:hunter2@{gateway.host}")
    with pytest.raises((GitopsdError, DeliveryError), match="its proxy must be") as raised:
        CLIENTS[client](f"http://0.0.0.0:{server.server_port}")
    assert ("hunter2" in str(raised.value), server.attempts) == (False, [])


def test_git_tunnels_through_the_proxy_for_https(repo, tmp_path, monkeypatch):
    repo.commit({"a": "1"})
    with GitServer(repo.path, certificate_dir=tmp_path) as server:
        port = int(server.origin.rpartition(":")[2])
        remote = Remote(server.url.replace("127.0.0.1", "0.0.0.0"), RemoteAccess([("http.sslVerify", "false")]))
        with tunnel_to(port) as (gateway, asked):
            monkeypatch.setenv("HTTPS_PROXY", gateway)
            assert "HEAD" in remote.list_refs(Deadline(60)).commits
    assert set(asked) == {f"0.0.0.0:{port}"}


def test_a_standby_never_shows_a_callers_token_to_the_proxy(servers):
    leader, gateway = servers
    scope = {"type": "http", "method": "GET", "raw_path": b"/api/v1/apps", "query_string": b"", "headers": []}
    reply = asyncio.run(_forward(f"0.0.0.0:{leader.server_port}", Request(scope), b""))
    assert (reply.status_code, len(leader.attempts), gateway.attempts) == (200, 1, [])
