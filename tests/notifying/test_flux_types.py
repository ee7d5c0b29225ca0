"""The types and credentials that came with Flux's Providers. tests/flux compares their documents with Flux's."""

import base64
import contextlib
import json
from dataclasses import replace
from types import SimpleNamespace
from typing import get_args

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.notifier import OWN_TYPES, Notifier, NotifierType, check_address
from gitopsd.daemon.controllers.reporting import LOGINS
from gitopsd.report.notifying.channel import Channel
from gitopsd.report.notifying.credentials import Credentials
from gitopsd.report.notifying.notices import Notice
from gitopsd.report.notifying.text import in_words, inert_lines
from gitopsd.report.resource_event import ResourceEvent, Subject
from tests.notifying.test_types import APP
from tests.support.git_server import GitServer
from tests.support.objects import manifest

COMMIT = "a" * 40
WEB = Subject("kustomize.toolkit.fluxcd.io/v1", "Kustomization", Key("ops", "web"), "uid-1", "7", {}, {})
FAILED = ResourceEvent(WEB, "error", "BuildFailed", "ask @everyone\nsecond line", {"revision": f"main@sha1:{COMMIT}"})


class Secrets:
    """Stands in for the cluster, of which a Channel only reads Secrets."""

    def __init__(self, secrets):
        self._secrets = secrets

    def with_timeout(self, _):
        return SimpleNamespace(reader=self)

    def get(self, _resource, _namespace, name):
        return {"data": {key: base64.b64encode(value.encode()) for key, value in self._secrets[name].items()}}


def deliver(item, type, secret=None, others=None, **spec):
    """Offers the item to a Notifier, and returns the problem that its delivery met, if any."""
    follows = {"eventSources": [{"kind": "Kustomization", "name": "*"}]} if isinstance(item, ResourceEvent) else {}
    spec = {"type": type, "secretRef": {"name": "own"}, **follows, **spec}
    notifier = Notifier.model_validate(manifest("gitopsd.dev/v1", "Notifier", "it", namespace="ops", spec=spec))
    credentials, problems = Credentials(Secrets({"own": secret or {"token": "t"}, **(others or {})}), LOGINS), []

    def warn(_, problem):
        problems.append(problem)
        channel.outbox.close()

    channel = Channel(notifier, credentials, lambda _: None, warn)
    with contextlib.closing(channel.outbox):
        channel.offer(item)
        assert channel.outbox.wait_until_idle(30)
    return "".join(problems)


@pytest.mark.parametrize("kind", [kind for kind in get_args(NotifierType) if kind not in OWN_TYPES])
def test_each_type_tells_of_a_failure(mock, kind):
    assert not deliver(FAILED, kind, address=f"{mock.url}/team/fleet", channel="ops/7")
    [request] = mock.accepted
    assert b"web" in request.body
    assert COMMIT.encode() in request.body + request.path.encode()
    is_for_programs = kind.startswith(("generic", "githubd")) or kind in ("alertmanager", "opsgenie", "pagerduty")
    assert (b"@everyone" in request.body) == is_for_programs


def test_pagerduty_without_a_channel_takes_its_routing_key_from_the_secret(mock):
    assert "token" in deliver(FAILED, "pagerduty", {"address": mock.url})
    assert not deliver(FAILED, "pagerduty", {"address": mock.url, "token": "routing"})
    assert [request.json["routing_key"] for request in mock.accepted] == ["routing"]


def test_a_chat_also_takes_an_apps_notices_through_the_lists(mock):
    notice, chat = Notice("failed", APP, "BuildFailed", "no such file"), {"address": mock.url, "channel": "-100:7"}
    deliver(notice, "telegram", {"token": "12:ab", "address": "ignored"}, **chat, inclusionList=["such"])
    deliver(notice, "telegram", **chat, exclusionList=[r"^no\b"])
    deliver(replace(notice, event="deployed"), "telegram", **chat, eventSeverity="error")
    [request] = mock.accepted
    assert (request.path, request.json["chat_id"], request.json["message_thread_id"]) == (
        "/bot12:ab/sendMessage",
        "-100",
        "7",
    )
    assert "app/web.ops\nno such file" in request.json["text"]


def test_a_chart_s_version_mentions_nobody_but_a_summary_may(mock):
    event = replace(FAILED, details={**FAILED.details, "app-version": "<!channel> " + "1" * 5000})
    assert not deliver(event, "slack", address=mock.url, eventMetadata={"summary": "<!here>"})
    facts = {one["title"]: one["value"] for one in mock.accepted[0].json["attachments"][0]["fields"]}
    assert (facts["summary"], facts["revision"]) == ("<!here>", FAILED.details["revision"])
    assert "<" not in facts["app-version"] and len(facts["app-version"]) <= 200


def test_slacks_api_gets_the_token_and_its_refusal_is_a_failure(mock):
    mock.reply = 200, {}, b'{"ok":false,"error":"channel_not_found"}'
    assert "channel_not_found" in deliver(FAILED, "slack", address=mock.url, channel="ops")
    assert (mock.accepted[0].headers["Authorization"], mock.accepted[0].json["channel"]) == ("Bearer t", "ops")


def test_a_forge_gets_no_repeat_and_prefers_the_commit_that_an_artifact_came_from(mock):
    address = f"{mock.url}/team/fleet"
    deliver(replace(FAILED, is_repeat=True), "github", address=address)
    deliver(replace(FAILED, severity="info", reason="DependencyNotReady"), "github", address=address)
    assert "names no commit" in deliver(replace(FAILED, details={"revision": "1.0.0"}), "github", address=address)
    assert "a field that is missing" in deliver(
        FAILED, "github", address=address, commitStatusExpr="event.metadata.env"
    )
    details = {"revision": f"latest@sha256:{'b' * 64}", "originRevision": f"main@sha1:{COMMIT}"}
    deliver(replace(FAILED, details=details), "github", address=address)
    assert [request.path for request in mock.attempts] == [f"/api/v3/repos/team/fleet/statuses/{COMMIT}"]


def test_a_github_app_logs_in_for_its_statuses(mock):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = rsa.generate_private_key(65537, 2048).private_bytes(*form).decode()
    secret = {
        "githubAppID": "1",
        "githubAppInstallationID": "2",
        "githubAppPrivateKey": key,
        "githubAppBaseURL": mock.url,
    }
    mock.reply = 201, {}, json.dumps({"token": "minted", "expires_at": "2999-01-01T00:00:00Z"}).encode()
    assert not deliver(FAILED, "github", secret, address=f"{mock.url}/team/fleet")
    assert mock.accepted[0].path == "/app/installations/2/access_tokens"
    assert mock.accepted[1].headers["Authorization"] == "Bearer minted"


def test_a_private_authority_and_a_client_certificate_are_used(tmp_path):
    with GitServer(tmp_path, certificate_dir=tmp_path, client_certificate=True) as server:
        pem, spec = server.certificate.read_text(), {"address": f"{server.origin}/hook"}
        assert "not trusted" in deliver(FAILED, "generic", **spec)
        secret = {"ca.crt": pem, "tls.crt": pem, "tls.key": server.key.read_text()}
        deliver(FAILED, "generic", secret, **spec, certSecretRef={"name": "own"})
        assert server.requests == [("POST", "/hook", None)]


def test_a_proxy_is_used_with_its_login(mock, make_mock):
    proxy = make_mock()
    others = {"proxy": {"address": proxy.url, "username": "u", "password": "p@ss"}}
    assert not deliver(FAILED, "generic", others=others, address=f"{mock.url}/hook", proxySecretRef={"name": "proxy"})
    [request] = proxy.accepted
    assert (request.path, mock.attempts) == (f"{mock.url}/hook", [])
    assert request.headers["Proxy-Authorization"] == "Basic " + base64.b64encode(b"u:p@ss").decode()


@pytest.mark.parametrize(
    ("secret", "spec", "said"),
    [
        ({"headers": "[hush]"}, {}, "headers must be a YAML map"),
        ({"headers": 'A: "hush\\n"'}, {}, "no answer from the receiver"),
        ({"proxy": "socks5://hush"}, {}, "the proxy must be"),
        ({"ca.crt": "hush"}, {"certSecretRef": {"name": "own"}}, "not valid PEM"),
        ({"tls.key": "hush"}, {"certSecretRef": {"name": "own"}}, "or all three"),
    ],
)
def test_a_fault_in_a_secret_is_named_without_its_value(mock, secret, spec, said):
    problem = deliver(FAILED, "generic", secret, address=mock.url, **spec)
    assert (said in problem, "hush" in problem, mock.accepted) == (True, False, [])


@pytest.mark.parametrize("address", ["ssh://git@example.com/team/fleet", "git@example.com:team/fleet"])
def test_a_forge_may_be_named_by_its_ssh_url(address):
    assert check_address("gitea", address) == "https://example.com/team/fleet"


def test_texts_for_chats_and_forges():
    assert inert_lines("one\ntwo\nthree\nfour", 8) == "one\ntwo\nand 2 more"
    assert in_words("InvalidCELExpression") == "invalid cel expression"
