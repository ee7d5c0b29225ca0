import gzip
import json
from dataclasses import replace

import pytest

from gitopsd.cli.client import Client as CommandLine
from gitopsd.core.errors import ConfigError
from gitopsd.web.prefix import parse_prefix
from gitopsd.web.server import WebServer
from tests.web.conftest import Client, SmallBackend
from tests.web.test_access import bearer


@pytest.fixture
def tokens(tmp_path):
    for name in ("full", "read"):
        (tmp_path / name).write_text(name)
    return tmp_path / "full", tmp_path / "read"


def test_the_read_token_only_looks(serve, tokens, backend):
    call = serve(tokens[0], read_token_file=tokens[1])
    for token in ("full", "read"):
        session = call("GET", "/api/v1/session", bearer(token)).json
        assert (session["access"], session["tokenRequired"]) == (token, True)
    paths = call("GET", "/openapi.json").json["paths"]
    writes = [path for path, methods in paths.items() if path.startswith("/api") and "post" in methods]
    assert {call("POST", path.format(namespace="ops", name="web"), bearer("read")).status for path in writes} == {403}
    assert call("GET", "/api/v1/apps/ops/web/plan?revision=other", bearer("read")).json["reason"] == "ReadOnly"
    assert backend.triggers.empty() and backend.plans.empty()
    assert call("GET", "/api/v1/apps/ops/web/plan", bearer("read")).status == 200


def test_the_read_token_may_come_and_go_and_never_equals_the_other(serve, tokens):
    full, read = tokens
    read.unlink()
    call = serve(full, read_token_file=read)
    for content, status in ((None, 401), ("read", 200), ("", 401)):
        if content is not None:
            read.write_text(content)
        assert [call("GET", "/api/v1/apps", bearer(token)).status for token in ("read", "full")] == [status, 200]
    read.write_text("full")
    assert call("POST", "/api/v1/sync", bearer("full")).status == 403
    with pytest.raises(ConfigError, match="must differ"):
        serve(full, read_token_file=read)


def test_a_read_token_alone_leaves_nobody_who_may_write(serve, tokens):
    call = serve(read_token_file=tokens[1])
    assert [call("POST", "/api/v1/sync", headers).status for headers in ({}, bearer("read"))] == [401, 403]
    tokens[1].unlink()
    assert call("POST", "/api/v1/sync").status == 503
    assert serve()("GET", "/api/v1/session").json["tokenRequired"] is False


def test_with_a_token_another_site_is_refused_but_a_rewritten_host_is_not(serve, tokens):
    call, browser = serve(tokens[0]), bearer("full") | {"Host": "gitopsd.svc", "Origin": "https://ops.example"}
    statuses = [
        call("POST", "/api/v1/sync", browser | {"Sec-Fetch-Site": site}).status
        for site in ("cross-site", "same-site", "same-origin")
    ]
    assert statuses == [403, 403, 202]


def test_a_standby_under_a_prefix_passes_on_tokens_tags_and_compression(serve, tokens, backend):
    backend.web = replace(backend.web, message="long")
    leader, standing_by = serve(tokens[0], read_token_file=tokens[1]), SmallBackend()
    standing_by.leader_address = lambda: leader.server.address
    call = Client(WebServer(standing_by, "127.0.0.1:0", tokens[0], read_token_file=tokens[1], path_prefix="/ops/cd/"))
    call.server.start()
    try:
        plain = call("GET", "/ops/cd/api/v1/fleet", bearer("read"))
        packed = call("GET", "/ops/cd/api/v1/fleet", bearer("read") | {"Accept-Encoding": "br, gzip"})
        assert (
            plain.json
            == json.loads(gzip.decompress(packed.body))
            == leader("GET", "/api/v1/fleet", bearer("read")).json
        )
        polling = bearer("read") | {"If-None-Match": packed.headers["etag"]}
        assert call("GET", "/ops/cd/api/v1/fleet", polling).status == 304
        backend.web = replace(backend.web, message="changed")
        assert call("GET", "/ops/cd/api/v1/fleet", polling).status == 200
        assert [call("POST", "/ops/cd/api/v1/sync", headers).status for headers in ({}, bearer("read"))] == [401, 403]
        assert {call("GET", path).status for path in ("/healthz", "/readyz", "/metrics", "/ops/cd/")} == {200}
        assert call("GET", "/ops/cd?q=a").headers["location"] == "/ops/cd/?q=a"
        assert call("GET", "/ops/cdx/api/v1/fleet").status == 404
    finally:
        call.server.stop()


def test_the_command_line_reaches_a_daemon_under_a_prefix(serve):
    address = serve(path_prefix="/cd").server.address
    client = CommandLine(f"http://{address}/cd/", None)
    assert client.approve(client.find("web"), None)["approved"]


@pytest.mark.parametrize("prefix", ["//host.example", "/a/../b", "/a b", "/a?b", "https://host/a", "/api", "/é"])
def test_a_bad_prefix_is_refused(prefix):
    with pytest.raises(ConfigError, match="--path-prefix"):
        parse_prefix(prefix)


def test_each_operation_is_told_who_asked(serve, tokens, backend):
    call = serve(tokens[0], read_token_file=tokens[1])
    for action in ("approve", "suspend", "resume", "rollback?to=1"):
        call("POST", f"/api/v1/apps/ops/web/{action}", bearer("full"))
    call("POST", "/api/v1/sync", bearer("full"))
    call("GET", "/api/v1/apps/ops/web/plan", bearer("read"))
    serve()("POST", "/api/v1/sync")
    assert backend.actors == [*["token"] * 5, "read-token", "anonymous"]
