"""How a registry is reached: TLS, plain HTTP, proxies and tokens. The registry here is a stand-in that can do each."""

import base64
import json
import ssl

import pytest

from gitopsd.core.reason import Reason
from gitopsd.core.spec.common import Provenance
from gitopsd.source.http import Login, RepositoryClient, Tls
from gitopsd.source.oci.client import Registry as Client
from tests.helm.servers import BASIC, Registry, digest_of
from tests.source.oci import Drivers, layer, refusal
from tests.support.registry import INDEX, MANIFEST

FLUX = Provenance("uid", group="source.toolkit.fluxcd.io", kind="OCIRepository")


@pytest.fixture
def driver(tmp_path):
    return Drivers(tmp_path / "cache")


def filled(kind=Registry):
    server = kind(None)
    media_type, content = layer("good")
    server.files[f"/v2/charts/shop/blobs/{digest_of(content)}"] = content
    server.put({"layers": [{"mediaType": media_type, "digest": digest_of(content)}]}, "latest")
    return server


def test_a_certificate_is_checked_unless_the_source_is_insecure_and_names_no_ca(driver, tmp_path):
    server = filled()
    driver.secrets["tls"] = server.require_client_certificate(tmp_path)
    driver.secrets["stranger"] = filled().require_client_certificate(tmp_path)
    url = f"{server.url}/shop"
    with server:
        assert driver(url, certSecretRef={"name": "tls"}).fetch().read("a") == b"good"
        server._server.socket.context.verify_mode = ssl.CERT_NONE
        assert "give the CA as ca.crt in certSecretRef" in refusal(driver(url).fetch).message
        assert "give the CA" in refusal(driver(url, insecure=True, certSecretRef={"name": "stranger"}).fetch).message
        assert driver(url, insecure=True).fetch().read("a") == b"good"


class Proxy(Registry):
    """It answers for every host by itself, over plain HTTP only."""

    def __init__(self, push):
        super().__init__(push)
        self.proxy_logins = logins = []

        class Handler(self._server.RequestHandlerClass):
            def do_CONNECT(self):
                logins.append(self.headers["Proxy-Authorization"])
                self.send_error(502)

        self._server.RequestHandlerClass = Handler


def test_plain_http_leaves_loopback_only_if_it_is_allowed_and_goes_through_the_proxy(driver):
    with filled(Proxy) as proxy:
        address = f"http://{proxy.host}".encode()
        driver.secrets["proxy"] = {"address": address, "username": b"me", "password": b"hunter2@/"}

        def fetch(host, provenance=None, **spec):
            return driver(f"oci://{host}/charts/shop", provenance, proxySecretRef={"name": "proxy"}, **spec).fetch()

        for host, provenance in (("far.invalid", None), ("far.invalid", FLUX), ("registry.localhost", None)):
            assert "hunter2" not in refusal(fetch, host, provenance).message
        assert proxy.requests == []
        assert set(proxy.proxy_logins) == {"Basic " + base64.b64encode(b"me:hunter2@/").decode()}
        assert fetch("far.invalid", insecure=True).read("a") == b"good"
        assert fetch("registry.localhost", FLUX).read("a") == b"good"
        driver.secrets["proxy"] = {"address": b"socks5://me:hunter2@127.0.0.1:1"}
        error = refusal(fetch, "far.invalid")
        assert (error.reason, "hunter2" in error.message) == (Reason.AUTHENTICATION_FAILED, False)


def test_a_token_is_kept_between_polls_and_renewed_once_it_is_refused(driver):
    username, _, password = base64.b64decode(BASIC.split()[1]).partition(b":")
    driver.secrets["login"] = {"username": username, "password": password}
    with filled() as server:
        server.private = True
        fleet = driver(f"{server.url}/shop", secretRef={"name": "login"})
        artifact, granted, answer = fleet.fetch(), len(server.requests), server.answer
        assert (fleet.fetch(), len(server.requests)) == (artifact, granted + 1)

        def expired_once(method, path, query, _, body):
            server.answer = answer
            return answer(method, path, query, None, body)

        server.answer = expired_once
        assert fleet.fetch() is artifact
        assert [path.rpartition("/")[2] for path, _ in server.requests[granted + 1 :]] == ["latest", "token", "latest"]


def test_referrers_come_from_the_registrys_own_api_where_it_has_one():
    subject, attached = digest_of(b"subject"), digest_of(b"attached")
    index = {"mediaType": INDEX, "manifests": [{"mediaType": MANIFEST, "digest": attached}]}
    with filled() as server:
        server.files[f"/v2/charts/shop/referrers/{subject}"] = json.dumps(index).encode()
        client = RepositoryClient(server.url, Tls(None, None), 30)
        registry = Client(f"{server.url}/shop", Login(), client)
        assert client.run(lambda: [registry.referrers(subject), registry.referrers(attached)]) == [[attached], []]
