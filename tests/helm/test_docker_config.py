import base64
import json

import pytest

from tests.helm.charts import archive
from tests.helm.servers import BASIC, IDENTITY_TOKEN, Server, refusal

READER = {"auth": BASIC.split()[1]}
OTHER = {"auth": base64.b64encode(b"other:hunter3").decode()}


def docker(auths):
    return {".dockerconfigjson": json.dumps({"auths": auths}).encode()}


def passwords_seen(server):
    return {sent.split()[1] for _, sent in server.requests if sent and sent.startswith("Basic")}


@pytest.fixture
def private(registry):
    registry.publish("1.0.0")
    registry.private = True
    return registry


@pytest.mark.parametrize(
    "entry",
    [
        {"identitytoken": IDENTITY_TOKEN},
        {"identitytoken": IDENTITY_TOKEN, "auth": base64.b64encode(b"00000000-0000:").decode()},
        {"registrytoken": "for/v2/charts/shop"},
        {"identitytoken": "", **READER},
    ],
)
def test_a_token_opens_a_registry_as_it_does_for_helm(private, fetch, helm_pull, entry):
    login = docker({private.host: entry})
    assert fetch(private.url, login=login).archive.read_bytes() == helm_pull(private.url, "1.0.0", login)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"identitytoken": "hunter2-expired"}, "refused the identitytoken"),
        ({"registrytoken": "hunter2-expired"}, "refused access (401)"),
        ({"registrytoken": "hunter2\r\nHost: other"}, "the Secret login has a .dockerconfigjson that cannot be read"),
        ({"identitytoken": ["hunter2"]}, "cannot be read"),
        ("hunter2", "cannot be read"),
        ({}, "the Secret login has no login for 127.0.0.1"),
    ],
)
def test_a_bad_entry_is_named_and_not_quoted(private, fetch, entry, message):
    assert message in refusal(fetch, private.url, login=docker({private.host: entry}))


def test_an_identity_token_follows_no_redirect(private, fetch):
    with Server() as other:
        private.redirects["/token"] = f"http://{other.host}/token"
        login = docker({private.host: {"identitytoken": IDENTITY_TOKEN}})
        assert "/token answered 307" in refusal(fetch, private.url, login=login)
    assert not other.requests


def test_a_token_is_no_login_for_an_http_repository(index, fetch):
    assert "has no login for" in refusal(fetch, index.url, login=docker({index.host: {"identitytoken": "hunter2"}}))


@pytest.mark.parametrize(
    "auths",
    [
        {"HOST/team-a": OTHER, "HOST/charts": READER},
        {"HOST/chart": OTHER, "HOST/charts/shop-2": OTHER, "https://HOST/charts/": READER},
        {"HOST": OTHER, "HOST/charts": OTHER, "HOST/charts/shop": READER},
        {"HOST/team-a": OTHER, "https://HOST/v1/": READER},
        {"HOST": {}, "HOST/team-a": READER},
    ],
)
def test_of_several_logins_for_a_host_only_the_one_that_fits_best_is_sent(repository, fetch, auths):
    repository.publish("1.0.0")
    repository.private = True
    login = docker({address.replace("HOST", repository.host): entry for address, entry in auths.items()})
    assert fetch(repository.url, login=login).archive.read_bytes() == archive()
    assert passwords_seen(repository) == {READER["auth"]}


def test_helm_too_takes_a_login_whose_path_does_not_fit(private, fetch, helm_pull):
    login = docker({f"{private.host}/team-a": READER})
    assert fetch(private.url, login=login).archive.read_bytes() == helm_pull(private.url, "1.0.0", login)


def test_the_hosts_login_is_tried_when_that_of_the_path_is_refused(private, fetch, helm_pull):
    login = docker({private.host: READER, f"{private.host}/charts": OTHER})
    assert fetch(private.url, login=login).archive.read_bytes() == helm_pull(private.url, "1.0.0", login)
