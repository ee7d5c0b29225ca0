import base64

import pytest

from gitopsd.core.errors import ConfigError
from gitopsd.web import models
from gitopsd.web.hooks import delivery
from tests.support import forges
from tests.support.forges import SECRET, SIGNING_TOKEN, Hook
from tests.support.waiting import eventually
from tests.web.conftest import through

SIGNING = [forges.github, forges.gitea, forges.bitbucket_cloud, forges.data_center]


@pytest.fixture
def secret_file(tmp_path):
    (tmp_path / "secret").write_text(f"{SECRET}\n{SIGNING_TOKEN}\n")
    return tmp_path / "secret"


@pytest.fixture
def client(serve, secret_file):
    return serve(secret_file=secret_file)


def post(client, hook):
    return client("POST", hook.path, hook.headers, hook.body)


def begin(client, length, sent):
    return client.send("POST", "/hooks/github", forges.github().headers | {"Content-Length": length}, sent)


def test_each_forges_push_names_its_repository(client, backend):
    for hook in [
        *(make() for make in SIGNING),
        forges.github(ref="refs/tags/v1"),
        forges.github(form=True),
        forges.gitea(form=True),
        forges.gitea(brand="Forgejo"),
        forges.gitlab(),
        forges.gitlab_signed(),
        forges.gitlab(event="Tag Push Hook", name="tag_push"),
        *(forges.gitlab(event="System Hook", name=name) for name in ("push", "tag_push", "repository_update")),
        forges.data_center(url=None),
        forges.data_center(event="mirror:repo_synchronized"),
    ]:
        reply = post(client, hook)
        assert (reply.status, reply.json["sources"]) == (202, [{"name": "fleet", "namespace": "ops"}]), hook
        push = backend.pushes.pop()
        assert push.went_to(forges.SSH), hook
        assert not push.went_to("git@git.example.com:ops/other.git"), hook


def test_published_signatures_pass(client, secret_file):
    secret_file.write_text("It's a Secret to Everybody")
    github = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    bitbucket = "sha256=a4771c39fbe90f317c7824e83ddef3caae9cb3d976c214ace1f2937e133263c9"
    for hook in [
        Hook("/hooks/github", {"X-GitHub-Event": "ping", "X-Hub-Signature-256": github}, b"Hello, World!"),
        Hook("/hooks/bitbucket", {"X-Event-Key": "repo:fork", "X-Hub-Signature": bitbucket}, b"Hello World!"),
    ]:
        assert post(client, hook).status == 200


def test_a_delivery_without_the_right_proof_is_refused(client, backend):
    hooks = [make(secret="wrong") for make in (*SIGNING, forges.gitlab)]
    hooks += [forges.github(event="ping", secret="wrong"), forges.data_center(event="diagnostics:ping", secret="wrong")]
    hooks += [forges.gitlab(secret=text) for text in ("", "é", SECRET[:-1], SECRET.upper())]
    hooks += [forges.gitlab_signed(age=age) for age in (3600, -3600)]
    hooks += [forges.gitlab_signed("whsec_" + base64.b64encode(b"wrong").decode())]
    for hook in [*(make() for make in SIGNING), forges.gitea(form=True), forges.gitlab_signed()]:
        hooks.append(Hook(hook.path, hook.headers, hook.body.replace(b"fleet", b"other")))
        unsigned = {name: value for name, value in hook.headers.items() if "signature" not in name.lower()}
        hooks.append(Hook(hook.path, unsigned, hook.body))
    for hook in hooks:
        assert post(client, hook).status == 401, hook
    assert backend.pushes == []


def test_pings_and_other_events_are_answered_and_fetch_nothing(client, backend):
    for hook in [
        forges.github(event="ping"),
        forges.github(event="pull_request"),
        forges.gitea(event="issues"),
        forges.gitlab(event="Merge Request Hook", name="merge_request"),
        forges.gitlab(event="System Hook", name="project_create"),
        forges.bitbucket_cloud(event="pullrequest:created"),
        forges.data_center(event="diagnostics:ping"),
        Hook("/hooks/bitbucket", {"X-Event-Key": "diagnostics:ping"}, b'{"test": true}'),
    ]:
        assert post(client, hook).status == 200, hook
    assert backend.pushes == []


def test_a_malformed_push_is_a_bad_request(client):
    odd = [{"repository": None}, {"repository": {"clone_url": [1, {}], "ssh_url": "", "url": "x" * 5000}}]
    for payload in [b"not JSON", b"[1]", b"[" * 100_000, b"\xff", *odd]:
        assert post(client, forges.github(payload=payload)).status == 400
    assert "X-GitHub-Event" in post(client, forges.github(event="")).json["message"]


def test_a_commit_message_in_another_encoding_does_not_cost_the_push(client):
    payload = b'{"message": "caf\xe9 \\ud800", "repository": {"clone_url": "/srv/fleet"}}'
    assert post(client, forges.github(payload=payload)).status == 202


@pytest.mark.parametrize("shift", range(3))
def test_a_long_form_decodes_to_what_was_sent(shift):
    payload = {"message": "x" * shift + "&" * 100_000}
    hook = forges.github(payload=payload, form=True)
    assert delivery.Delivery({"content-type": hook.headers["Content-Type"]}, hook.body).payload() == payload


def test_without_a_secret_the_routes_are_off(call, backend):
    for make in (*SIGNING, forges.gitlab):
        assert post(call, make(secret="")).status == 404
    assert backend.pushes == []


def test_the_api_token_is_neither_needed_nor_enough(serve, secret_file, tmp_path):
    (tmp_path / "token").write_text("token")
    client, hook = serve(tmp_path / "token", secret_file), forges.github()
    assert client("POST", hook.path, hook.headers | {"Host": "hooks.example.com"}, hook.body).status == 202
    assert client("POST", hook.path, {"Authorization": "Bearer token"}, hook.body).status == 401


def test_the_secret_rotates_and_an_empty_file_admits_nobody(client, secret_file):
    secret_file.write_text("nëw\r\n")
    assert [post(client, forges.github(secret=secret)).status for secret in (SECRET, "nëw")] == [401, 202]
    secret_file.write_text("\n")
    assert post(client, forges.github(secret="")).status == 503
    secret_file.unlink()
    assert post(client, forges.github(secret="nëw")).status == 503
    secret_file.write_text(SECRET)
    assert post(client, forges.github()).status == 202


@pytest.mark.parametrize("text", ["", f"# the production secret\n{SECRET}", f"{SECRET}\nAA==", f"{SECRET}\n" * 9])
def test_a_doubtful_secret_file_stops_the_start(serve, secret_file, text):
    secret_file.write_text(text)
    with pytest.raises(ConfigError, match="webhook secret file") as raised:
        serve(secret_file=secret_file)
    assert SECRET not in raised.value.message


def test_the_body_is_capped_whether_or_not_its_length_is_declared(client):
    assert client.receive(begin(client, delivery.LARGEST_BODY + 1, b"")).status == 413
    full = forges.github(payload=forges.github().body.ljust(delivery.LARGEST_BODY))
    assert client("POST", full.path, full.headers, iter([full.body])).status == 202
    assert client("POST", full.path, full.headers, iter([full.body, b" "])).status == 413


def test_a_stalled_body_meets_a_deadline(client, monkeypatch):
    monkeypatch.setattr(delivery, "READ_SECONDS", 0.05)
    reply = client.receive(begin(client, 100, b"{"))
    assert (reply.status, reply.headers["Connection"]) == (408, "close")


def test_stalled_bodies_hold_up_neither_probes_nor_pushes_nor_a_stop(client, monkeypatch):
    monkeypatch.setattr(delivery, "READ_SECONDS", 600)
    stalled = [begin(client, 100, b"{") for _ in range(50)]
    assert client("GET", "/healthz").status == 200
    assert post(client, forges.github()).status == 202
    client.server.stop()
    assert client.receive(stalled[0]).status == 503


def test_large_bodies_share_bounded_room_and_small_ones_always_fit(client, monkeypatch):
    monkeypatch.setattr(delivery, "READ_SECONDS", 600)
    monkeypatch.setattr(delivery, "SHARED_BYTES", 400_000)
    large = forges.github(payload=forges.github().body.ljust(300_000))

    def refused_beside_a_stalled_one():
        stalled = begin(client, 400_000, b" " * 399_999)
        statuses = [post(client, hook).status for hook in (forges.github(), large, forges.github())]
        stalled.close()
        return statuses == [202, 503, 202]

    eventually(refused_beside_a_stalled_one)
    eventually(lambda: post(client, large).status == 202)


def test_openapi_describes_the_hooks(client):
    paths = client("GET", "/openapi.json").json["paths"]
    for hook in (forges.github(), forges.gitlab(), forges.gitea(event="issues"), forges.data_center()):
        reply = post(client, hook)
        schema = paths[hook.path]["post"]["responses"][str(reply.status)]["content"]["application/json"]["schema"]
        assert schema["$ref"].endswith("/Delivered")
        assert through(models.Delivered, reply.body) == reply.json
