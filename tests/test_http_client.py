"""The rules that every HTTP request outside Kubernetes shares."""

import gzip
import subprocess
import sys
import threading
import tracemalloc
import zlib
from urllib.parse import urljoin

import pytest

from gitopsd import http_client
from gitopsd.http_client import Client, TooLargeError, TransferError
from tests.support.file_server import FileServer


@pytest.fixture
def server():
    with FileServer() as server:
        yield server


def replying(status, headers, body=b"", seen=None):
    def reply(handler):
        if seen is not None:
            seen.append(handler.headers)
        handler.send_response(status)
        for name, value in headers.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body)

    return reply


def get(url, headers=None, *, decode=True, **options):
    with Client(60, **options) as client:
        return client.get(url, headers or {}, urljoin, limit=1 << 20, decode=decode)


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("gzip", gzip.compress(b"te", mtime=0) + gzip.compress(b"xt", mtime=0)),
        ("deflate", zlib.compress(b"text")),
        ("deflate", zlib.compress(b"text", wbits=-15)),
        ("deflate, GZIP", gzip.compress(zlib.compress(b"text"), mtime=0)),
    ],
    ids=["gzip members", "deflate", "raw deflate", "stacked"],
)
def test_a_body_is_decoded_only_on_request(server, encoding, body):
    server.files["/a"] = replying(200, {"Content-Encoding": encoding}, body)
    assert get(f"{server.url}/a").body == b"text"
    assert get(f"{server.url}/a", decode=False).body == body


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_decoding_stops_at_the_limit(server, request, encoding, compress):
    server.files["/a"] = replying(200, {"Content-Encoding": encoding}, compress(bytes(32 << 20)))
    tracemalloc.start()
    request.addfinalizer(tracemalloc.stop)
    with pytest.raises(TooLargeError):
        get(f"{server.url}/a")
    assert tracemalloc.get_traced_memory()[1] < 16 << 20


def test_a_body_that_is_not_in_its_encoding_fails(server):
    server.files["/a"] = replying(200, {"Content-Encoding": "gzip"}, b"text")
    with pytest.raises(TransferError) as raised:
        get(f"{server.url}/a")
    assert raised.value.kind == "DecodeError"


def test_the_deadline_covers_headers_that_trickle_in(server, request):
    done = threading.Event()
    request.addfinalizer(done.set)

    def trickle(handler):
        handler.wfile.write(b"HTTP/1.0 200 OK\r\nSlow: ")
        while not done.wait(0.02):
            handler.wfile.write(b".")

    server.files["/a"] = trickle
    client = Client(0.3)
    with pytest.raises(TimeoutError):
        client.run("test", lambda: client.request("GET", f"{server.url}/a", {}))


def test_no_login_or_cookie_is_sent_once_a_redirect_has_left_the_origin(server):
    seen = []
    with FileServer() as other:
        server.files["/a"] = replying(302, {"Location": "/b", "Set-Cookie": "a=b"}, seen=seen)
        server.files["/b"] = replying(302, {"Location": other.url.replace("//", "//me:pw@") + "/c"}, seen=seen)
        other.files["/c"] = replying(302, {"Location": f"{server.url}/d"}, seen=seen)
        server.files["/d"] = replying(200, {}, seen=seen)
        get(f"{server.url}/a", {"Authorization": "Bearer x"})
    assert [headers["Authorization"] for headers in seen] == ["Bearer x", "Bearer x", None, None]
    assert not any(headers["Cookie"] for headers in seen)


@pytest.mark.parametrize("url", ["ftp://a.test", "https://", "https://a.test:99999", "https://a.test:x", "http://[::1"])
def test_only_a_valid_http_url_has_an_origin(url):
    with pytest.raises(ValueError):
        http_client.origin_of(url)


def test_a_url_is_shown_without_its_secrets():
    assert http_client.shown_url("https://me:pw@A.test:443/b?signature=x#y") == "https://a.test:443/b"


@pytest.mark.parametrize(
    ("module", "absent"),
    [("gitopsd.daemon.daemon", "httpx"), ("gitopsd.cli.main", "httpx"), ("gitopsd.cli.client", "rich")],
)
def test_a_process_loads_no_more_than_it_needs(module, absent):
    code = f"import sys, {module}; sys.exit({absent!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
