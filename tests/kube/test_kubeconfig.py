"""A kubeconfig and the proxy variables mean what they mean to kubectl."""

import base64
import contextlib
import json
import select
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import urllib3
import yaml

from gitopsd.core.errors import ConfigError
from gitopsd.core.objects.resource import NAMESPACES
from gitopsd.kube.connection import credential_plugin, exchange
from gitopsd.kube.connection.route import proxy_for
from gitopsd.kube.errors import UnreachableError
from gitopsd.sandbox.credentials import write_certificates
from tests.kube.conftest import reader_for

PLUGIN_API = "client.authentication.k8s.io/v1"


@pytest.fixture
def configured(cluster, tmp_path):
    def configured(user=None, **fields):
        document = yaml.safe_load(cluster.kubeconfig.read_text())
        document["clusters"][0]["cluster"] |= {name.replace("_", "-"): value for name, value in fields.items()}
        document["users"][0]["user"] = user or document["users"][0]["user"]
        (tmp_path / "kubeconfig").write_text(json.dumps(document))
        return reader_for(tmp_path / "kubeconfig")

    return configured


@pytest.fixture
def gateway(cluster):
    """A forward proxy, which leads to the cluster whatever host is asked for. It answers a GET itself."""
    target, seen = urlsplit(cluster.url), []

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            seen.append(self.headers)
            with socket.create_connection((target.hostname, target.port)) as upstream, contextlib.suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {self.connection: upstream, upstream: self.connection}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

        def do_GET(self):
            seen.append(self.headers)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps({"path": self.path}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.seen, server.address = seen, f"127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


def works(reader):
    return reader.get(NAMESPACES, "", "default")["metadata"]["name"] == "default"


def plugin(script):
    return {"exec": {"apiVersion": PLUGIN_API, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"}}


def printing(**status):
    return f"echo '{json.dumps({'apiVersion': PLUGIN_API, 'kind': 'ExecCredential', 'status': status})}'"


def test_a_proxy_gets_the_login_in_its_url(configured, gateway):
    assert works(configured(proxy_url=f"http://me:p%40ss@{gateway.address}"))
    assert gateway.seen[0]["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


def test_no_proxy_does_not_override_the_kubeconfigs_proxy(configured, gateway, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    assert works(configured(proxy_url=f"http://{gateway.address}"))
    assert gateway.seen


def test_the_proxy_variable_needs_no_scheme_and_heeds_no_proxy(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example.com:3128")
    monkeypatch.setenv("NO_PROXY", "192.0.2.0/24,*.corp.example,api.example:443")
    assert proxy_for("https://cluster.example.com", None).url == "http://proxy.example.com:3128"
    for exempt in ("192.0.2.1:443", "cluster.corp.example", "api.example"):
        assert proxy_for(f"https://{exempt}", None) is None


def test_the_trusted_certificate_need_not_be_a_root(configured, cluster):
    own = base64.b64encode(cluster.sandbox.certificate_file.read_bytes()).decode()
    assert works(configured(certificate_authority_data=own))


def test_the_servers_certificate_is_checked_unless_that_is_turned_off(configured, tmp_path):
    write_certificates(tmp_path / "ca", tmp_path / "certificate", tmp_path / "key")
    other = {"certificate_authority_data": base64.b64encode((tmp_path / "ca").read_bytes()).decode()}
    for fields in (other, {"tls_server_name": "other.example.com"}):
        with pytest.raises(UnreachableError, match="certificate"):
            works(configured(**fields))
    assert works(configured(**other, insecure_skip_tls_verify=True))


def test_the_proxy_variable_does_not_apply_to_loopback(configured, gateway, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://{gateway.address}")
    assert works(configured())
    assert not gateway.seen


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(configured, gateway):
    with pytest.raises(ConfigError, match="proxy") as raised:
        works(configured(proxy_url=f"socks5://me:hunter2@{gateway.address}"))
    assert "hunter2" not in str(raised.value)


def test_a_plain_server_keeps_its_path_and_gets_no_token(configured, gateway):
    reader = configured(server=f"http://{gateway.address}/k8s/clusters/c-1/")
    assert reader.document("/version") == {"path": "/k8s/clusters/c-1/version"}
    assert "Authorization" not in gateway.seen[0]


def test_a_user_that_impersonates_is_not_used_with_its_own_rights(configured, cluster):
    with pytest.raises(ConfigError, match="impersonat"):
        works(configured({"token": cluster.token, "as": "viewer"}))


def test_a_plugin_runs_again_when_its_token_is_rejected(configured, cluster, tmp_path):
    script = f"if [ -e ran ]; then {printing(token=cluster.token)}; else touch ran; {printing(token='old')}; fi"
    assert works(configured(plugin(script)))
    assert (tmp_path / "ran").exists()


def test_a_token_is_renewed_before_it_expires(configured, cluster, proxy, monkeypatch):
    monkeypatch.setattr("gitopsd.kube.connection._CREDENTIALS_RECHECKED_AFTER", 0)
    first = printing(token="old", expirationTimestamp="2020-01-01T00:00:00Z")
    script = f"if [ -e ran ]; then {printing(token=cluster.token)}; else touch ran; {first}; fi"
    assert works(configured(plugin(script), server=proxy.url))
    assert [request.status for request in proxy.requests] == [200]


def test_a_token_serves_on_while_its_plugin_cannot_renew_it(configured, cluster, monkeypatch, tmp_path):
    monkeypatch.setattr("gitopsd.kube.connection._CREDENTIALS_RECHECKED_AFTER", 0)
    first = printing(token=cluster.token, expirationTimestamp="2020-01-01T00:00:00Z")
    assert works(configured(plugin(f"if [ -e ran ]; then touch again; exit 1; fi; touch ran; {first}")))
    assert (tmp_path / "again").exists()


@pytest.mark.parametrize(
    ("script", "said"),
    [("echo the login has expired >&2; exit 1", "the login has expired"), ("echo hunter2", "no ExecCredential")],
)
def test_a_plugin_that_fails_is_the_error_and_nothing_is_sent_anonymously(configured, gateway, script, said):
    with pytest.raises(UnreachableError, match=said) as raised:
        works(configured(plugin(script), proxy_url=f"http://{gateway.address}"))
    assert ("hunter2" in str(raised.value), gateway.seen) == (False, [])


def test_a_plugin_that_hangs_is_ended(configured, monkeypatch):
    monkeypatch.setattr(credential_plugin, "_TIMEOUT", 0.1)
    with pytest.raises(UnreachableError, match="did not finish"):
        works(configured(plugin("sleep 20")))


def test_a_plugin_is_told_about_the_cluster_only_if_it_asks(configured, cluster, tmp_path):
    user = plugin(f'echo "$KUBERNETES_EXEC_INFO" > told; {printing(token=cluster.token)}')
    for asks, server in [(False, None), (True, cluster.url)]:
        user["exec"]["provideClusterInfo"] = asks
        assert works(configured(user))
        assert json.loads((tmp_path / "told").read_text())["spec"].get("cluster", {}).get("server") == server


def test_the_fast_path_works_with_the_installed_urllib3():
    assert exchange.can_use(urllib3.HTTPConnectionPool("127.0.0.1"))


@pytest.mark.parametrize("name", ["_BORROW", "_GIVE_BACK"])
def test_requests_work_with_a_urllib3_that_lends_no_connections(configured, monkeypatch, name):
    monkeypatch.setattr(exchange, name, "_renamed")
    reader = configured()
    assert works(reader)
    assert reader.get(NAMESPACES, "", "absent") is None
    assert reader.may_patch("", "namespaces", "", "default")
