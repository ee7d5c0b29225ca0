"""Credentials are chosen, renewed and saved as kubectl does it.

The API server here is a stand-in, since the real one never refuses a handshake, as a gateway in front of it does.
"""

import base64
import datetime
import gc
import json
import os
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gitopsd.core.errors import ConfigError
from gitopsd.kube import connection
from gitopsd.kube.connection import Connection, credential_plugin, oidc, token_store
from gitopsd.kube.errors import UnreachableError
from gitopsd.sandbox.credentials import write_certificates
from tests.kube.conftest import reader_for
from tests.kube.test_kubeconfig import plugin, printing

AUTHORITY_KEY = ec.generate_private_key(ec.SECP256R1())
PEM = serialization.Encoding.PEM


def certificate_for(name, seconds=3600):
    """The name `clients` is the authority of the others."""
    key = AUTHORITY_KEY if name == "clients" else ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={one}") for one in ("clients", name))
    validity = now - datetime.timedelta(hours=1), now + datetime.timedelta(seconds=seconds)
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *validity)
    builder = builder.add_extension(x509.BasicConstraints(name == "clients", None), critical=True)
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    public = builder.sign(AUTHORITY_KEY, hashes.SHA256()).public_bytes(PEM)
    return {"clientCertificateData": public.decode(), "clientKeyData": private.decode()}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def embedded(certificate):
    names = {"client-certificate-data": "clientCertificateData", "client-key-data": "clientKeyData"}
    return {field: encoded(certificate[name]) for field, name in names.items()}


def id_token(seconds, number=0):
    claims = json.dumps({"exp": int(time.time()) + seconds, "jti": number}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


class Handler(BaseHTTPRequestHandler):
    """Says who the caller is. It is also an OIDC issuer, which takes each refresh token once."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path.endswith("/openid-configuration"):
            return self.reply(200, {"token_endpoint": f"{self.server.url}/token"})
        peer = self.connection.getpeercert()
        return self.reply(200, {"name": peer and peer["subject"][0][0][1], "login": self.headers["Authorization"]})

    def do_POST(self):
        server, form = self.server, dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        server.exchanges.append((self.headers["Authorization"], form))
        server.meanwhile()
        if server.wants_form and "client_id" not in form:
            return self.reply(401, {"error": "invalid_client"})
        if form["refresh_token"] != f"refresh-{server.issued}":
            return self.reply(400, {"error": "invalid_grant", "error_description": form["refresh_token"]})
        server.issued += 1
        tokens = {"id_token": id_token(server.lifetime, server.issued), "refresh_token": f"refresh-{server.issued}"}
        return self.reply(200, {"access_token": "a", **tokens, **server.overrides})

    def reply(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path_factory):
    ca, certificate, key = (tmp_path_factory.mktemp("tls") / name for name in ("ca", "certificate", "key"))
    write_certificates(ca, certificate, key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.load_verify_locations(cadata=certificate_for("clients")["clientCertificateData"])
    context.verify_mode = ssl.CERT_OPTIONAL
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url, server.ca = f"https://127.0.0.1:{server.server_port}", encoded(ca.read_text())
        server.exchanges, server.issued, server.lifetime, server.overrides = [], 0, 3600, {}
        server.wants_form, server.meanwhile = False, lambda: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def document_for(server, user):
    return {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "me"}}],
        "clusters": [{"name": "it", "cluster": {"server": server.url, "certificate-authority-data": server.ca}}],
        "users": [{"name": "me", "user": user}],
    }


@pytest.fixture
def write(server, tmp_path):
    def write(user):
        (tmp_path / "config").write_text(yaml.safe_dump(document_for(server, user)))
        return tmp_path / "config"

    return write


def ours(paths):
    return reader_for(paths).document("/me")


@pytest.fixture
def kubectl(tools):
    def kubectl(paths, *arguments):
        command, environment = ["kubectl", *(arguments or ["get", "--raw", "/me"])], {"KUBECONFIG": str(paths)}
        finished = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stderr
        return None if arguments else json.loads(finished.stdout)

    return kubectl


def provider(server, **changes):
    config = {"idp-issuer-url": f"{server.url}/", "idp-certificate-authority-data": server.ca}
    config |= {"client-id": "my app", "client-secret": "hu:sh", "id-token": id_token(-60), "refresh-token": "refresh-0"}
    config |= {name.replace("_", "-"): value for name, value in changes.items()}
    return {"auth-provider": {"name": "oidc", "config": {key: one for key, one in config.items() if one is not None}}}


def saved(path):
    return yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]


def test_of_several_credentials_we_use_those_that_kubectl_uses(server, write, kubectl):
    command = plugin(printing(token="of the plugin"))
    users = [
        {"token": "own", **command},
        {"username": "me", "password": "own", **command},
        {**embedded(certificate_for("own")), **command},
        {"token": "own", **provider(server)},
        {**embedded(certificate_for("own")), **provider(server, id_token=id_token(60))},
    ]
    assert [ours(write(user)) for user in users] == [kubectl(write(user)) for user in users]


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "{}", "users:\nclusters:\ncurrent-context: ''\n"])
def test_a_file_that_holds_nothing_is_passed_over(write, kubectl, tmp_path, content):
    (tmp_path / "empty").write_text(content)
    paths = f"{tmp_path}/empty:{os.devnull}::{write({'token': 'own'})}:{tmp_path}/missing:{tmp_path}/empty"
    assert ours(paths) == kubectl(paths) == {"name": None, "login": "Bearer own"}


def test_an_empty_file_alone_is_no_kubeconfig(tmp_path):
    (tmp_path / "empty").touch()
    with pytest.raises(ConfigError, match="no kubeconfig at"):
        ours(tmp_path / "empty")


@pytest.fixture
def issuing(write, tmp_path):
    """A kubeconfig whose plugin prints each status in turn, and then fails. It counts its runs in `runs`."""

    def issuing(*statuses):
        for number, status in enumerate(statuses, 1):
            credential = json.loads(printing(**status).removeprefix("echo ").strip("'"))
            (tmp_path / f"status-{number}").write_text(json.dumps(credential))
        return write(plugin('echo >> runs; cat "status-$(($(wc -l < runs)))" || { echo log in again >&2; exit 1; }'))

    return issuing


@pytest.fixture
def later(monkeypatch):
    """Sets the clock by which credentials expire forward."""

    def later(seconds):
        clock = SimpleNamespace(time=lambda: time.time() + seconds, monotonic=time.monotonic)
        for module in (connection, credential_plugin, oidc):
            monkeypatch.setattr(module, "time", clock)

    return later


def test_a_certificate_is_renewed_although_the_handshake_would_be_refused(issuing):
    reader = reader_for(issuing(certificate_for("expired", -60), certificate_for("new")))
    assert reader.document("/me")["name"] == "new"


@pytest.mark.parametrize("says_when", [True, False])
def test_at_a_certificates_expiry_all_requests_wait_for_one_run_of_the_plugin(issuing, later, tmp_path, says_when):
    stamp = f"{datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=600):%Y-%m-%dT%H:%M:%SZ}"
    first = certificate_for("old") | {"expirationTimestamp": stamp} if says_when else certificate_for("old", 600)
    reader = reader_for(issuing(first, certificate_for("new")))
    assert [reader.document("/me")["name"] for _ in range(2)] == ["old", "old"]
    later(601)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: reader.document("/me")["name"], range(8))) == {"new"}
    assert (tmp_path / "runs").read_text() == "\n\n"


def test_a_certificate_is_renewed_ahead_of_time_and_the_old_key_is_deleted(issuing, later, monkeypatch, temporary):
    monkeypatch.setattr(connection, "_CREDENTIALS_RECHECKED_AFTER", 0)
    old, new = certificate_for("old", 600), certificate_for("new")
    reader = reader_for(issuing(old, new))
    assert reader.document("/me")["name"] == "old"
    later(400)
    assert reader.document("/me")["name"] == "old"
    later(550)
    assert reader.document("/me")["name"] == "new"
    assert temporary() == set(new.values())


def test_a_certificate_serves_until_it_expires_and_then_the_plugins_failure_is_the_error(issuing, later, monkeypatch):
    monkeypatch.setattr(connection, "_CREDENTIALS_RECHECKED_AFTER", 0)
    reader = reader_for(issuing(certificate_for("old", 600)))
    reader.document("/me")
    later(550)
    assert reader.document("/me")["name"] == "old"
    later(601)
    with pytest.raises(UnreachableError, match="log in again"):
        reader.document("/me")


@pytest.fixture
def temporary(tmp_path_factory, monkeypatch, request):
    """Gives the contents of our temporary files, which must go without a garbage collection."""
    directory = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    gc.disable()
    request.addfinalizer(gc.enable)
    return lambda: {file.read_text() for file in directory.glob("gitopsd-*")}


def test_a_remote_clusters_key_is_deleted_with_its_connection(server, temporary):
    certificate = certificate_for("far")
    kubeconfig = json.dumps(document_for(server, embedded(certificate))).encode()
    remote = Connection(None, None, 2).elsewhere(kubeconfig, "the key value")
    assert json.loads(remote.send("GET", "/me", None, {}, 60).data)["name"] == "far"
    assert certificate["clientKeyData"] in temporary()
    del remote
    assert temporary() == set()


@pytest.mark.parametrize("wants_form", [False, True])
def test_we_and_kubectl_refresh_alike_and_each_can_follow_the_other(server, write, kubectl, wants_form):
    server.wants_form, server.lifetime = wants_form, 5
    path, asked = write(provider(server)), []
    for number, client in enumerate([ours, kubectl, ours], 1):
        assert client(path)["login"] == f"Bearer {saved(path)['id-token']}"
        assert saved(path)["refresh-token"] == f"refresh-{number}"
        asked.append([(header, form | {"refresh_token": ""}) for header, form in server.exchanges])
        server.exchanges.clear()
    assert asked[0] == asked[1]


def test_a_running_process_goes_on_from_the_tokens_that_kubectl_saved(server, write, kubectl, later, monkeypatch):
    monkeypatch.setattr(connection, "_CREDENTIALS_RECHECKED_AFTER", 0)
    path = write(provider(server, id_token=id_token(200)))
    reader = reader_for(path)
    reader.document("/me")
    assert server.exchanges == []
    write(provider(server))
    kubectl(path)
    later(300)
    assert (reader.document("/me")["login"], server.issued) == (f"Bearer {saved(path)['id-token']}", 1)
    later(4000)
    server.lifetime = 9000
    assert (reader.document("/me")["login"], server.issued) == (f"Bearer {saved(path)['id-token']}", 2)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_only_the_tokens_change_in_the_file_that_has_the_user(server, write, tmp_path, link):
    first = tmp_path / "first"
    first.write_text(yaml.safe_dump(document_for(server, {}) | {"users": []}))
    (tmp_path / "dotfiles").mkdir()
    target, user = tmp_path / "dotfiles" / "users", provider(server)
    others = "- name: other  # für Tests\r\n  user: {token: 0644, exec: null}\r\n"
    text = f"# Mine\r\n{yaml.safe_dump({'users': [{'name': 'me', 'user': user}]})}{others}".encode()
    target.write_bytes(text)
    target.chmod(0o640)
    link(target, tmp_path / "link")
    last = write(provider(server))
    before = {file: file.read_bytes() for file in (first, last)}
    token = ours(f"{first}:{tmp_path}/link:{last}")["login"].removeprefix("Bearer ")
    old = user["auth-provider"]["config"]["id-token"]
    expected = text.replace(old.encode(), f'"{token}"'.encode()).replace(b"refresh-0", b'"refresh-1"')
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (expected, 0o640)
    assert (tmp_path / "link").samefile(target)
    assert {file: file.read_bytes() for file in before} == before
    assert {file.name for file in tmp_path.rglob("*")} == {"first", "config", "link", "dotfiles", "users"}


@pytest.mark.parametrize("style", [json.dumps, yaml.safe_dump, lambda document: yaml.dump(document, default_style=">")])
@pytest.mark.parametrize("old", [None, "", "no.jwt"])
def test_tokens_are_saved_in_any_style_of_file(server, kubectl, tmp_path, style, old):
    path = tmp_path / "config"
    path.write_text(style(document_for(server, provider(server, id_token=old))).replace("id-token: ''", "id-token:"))
    assert ours(path) == kubectl(path)
    assert (server.issued, saved(path)["refresh-token"]) == (1, "refresh-1")


def test_an_issuer_may_leave_out_either_token(server, write):
    path, server.overrides = write(provider(server)), {"id_token": None}
    with pytest.raises(UnreachableError, match="no id_token"):
        ours(path)
    server.overrides = {"refresh_token": None}
    assert ours(path)["login"] == f"Bearer {saved(path)['id-token']}"
    assert saved(path)["refresh-token"] == "refresh-1"


def test_what_kubectl_writes_during_the_refresh_is_kept(server, write, kubectl):
    path = write(provider(server))
    server.meanwhile = lambda: kubectl(path, "config", "set-credentials", "second", "--token=kept")
    ours(path)
    assert (saved(path)["refresh-token"], "kept" in path.read_text()) == ("refresh-1", True)


def test_if_kubectl_spends_the_token_first_we_take_what_it_got(server, write, kubectl):
    path = write(provider(server))

    def overtake():
        server.meanwhile = lambda: None
        kubectl(path)

    server.meanwhile = overtake
    assert (ours(path)["login"], server.issued) == (f"Bearer {saved(path)['id-token']}", 1)


def test_several_of_our_processes_spend_the_token_once(server, write):
    path = write(provider(server))
    script = f"from gitopsd.kube.connection import Connection; Connection({str(path)!r}, None, 1).reload()"
    children = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        assert len({reply["login"] for reply in pool.map(ours, [path] * 4)}) == 1
    assert ([child.wait() for child in children], len(server.exchanges)) == ([0, 0], 1)


def test_a_lock_that_is_left_over_during_the_refresh_does_not_cost_the_tokens(server, write, monkeypatch):
    monkeypatch.setattr(token_store, "_LOCK_TIMEOUT", 0.05)
    path = write(provider(server))
    server.meanwhile = path.with_suffix(".lock").touch
    ours(path)
    assert (saved(path)["refresh-token"], path.with_suffix(".lock").exists()) == ("refresh-1", True)


@pytest.mark.parametrize("obstacle", ["locked", "read-only", "anchors", "certificate verify failed"])
def test_no_token_is_spent_that_could_not_be_saved_or_sent_safely(server, write, monkeypatch, obstacle):
    monkeypatch.setattr(token_store, "_LOCK_TIMEOUT", 0.05)
    path = write(provider(server))
    if obstacle == "locked":
        path.with_suffix(".lock").touch()
    elif obstacle == "read-only":
        monkeypatch.setattr(os, "access", lambda *_: False)  # No mode stops root.
    elif obstacle == "anchors":
        path.write_text(path.read_text().replace("refresh-0", "&shared refresh-0") + "elsewhere: *shared\n")
    else:
        write(provider(server, idp_certificate_authority_data=None))
    before = path.read_bytes()
    with pytest.raises(UnreachableError, match=f"{path}: .*{obstacle}"):
        ours(path)
    assert (server.exchanges, path.read_bytes()) == ([], before)


def test_a_refused_refresh_token_is_not_shown(server, write):
    with pytest.raises(UnreachableError, match=r"400 \(invalid_grant\); log in again") as raised:
        ours(write(provider(server, refresh_token="hunter2")))
    assert "hunter2" not in str(raised.value)
