"""Buckets, on a real MinIO server. What no sound server would send comes from a stand-in."""

import hashlib
import os
import shutil

import pytest
from pydantic import ValidationError

from gitopsd.core.errors import SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.spec import trust
from gitopsd.core.spec.common import Provenance
from gitopsd.core.spec.source import Source
from gitopsd.source.bucket.s3 import S3
from gitopsd.source.driver import open_driver
from tests.source.servers import tunnel_to
from tests.source.test_composed import files_of
from tests.support.file_server import FileServer
from tests.support.object_store import KEYS, ObjectStore


def source(url, name="fleet", **spec):
    metadata = {"name": name, "namespace": "ops"}
    body = {"apiVersion": "gitopsd.dev/v1", "kind": "Source", "metadata": metadata, "spec": {"url": url, **spec}}
    return Source.model_validate(body)


@pytest.fixture(scope="module")
def store(tmp_path_factory, tools):
    with ObjectStore(tmp_path_factory.mktemp("minio"), tools, tls=True) as store:
        yield store


@pytest.fixture
def bucket(store, cache_dir, secrets):
    """Opens the driver for a bucket of `store`."""
    secrets |= {"keys": KEYS, "ca": {"ca.crt": store.certificate.read_text()}}

    def read_secret(_namespace, name, _timeout):
        return {key: os.fsencode(value) for key, value in secrets[name].items()} if name in secrets else None

    def make(place, **spec):
        usual = {"endpoint": store.host, "secretRef": {"name": "keys"}, "certSecretRef": {"name": "ca"}}
        return open_driver(source(f"s3://{place}", **usual | spec), cache_dir, read_secret)

    return make


def test_only_changed_objects_are_downloaded_and_the_revision_is_fluxs(store, bucket, cache_dir, monkeypatch):
    shown = {"apps/a b+c%.yaml": "a", "apps/empty": "", "apps/web/é.yaml": "b"}
    name = store.new_bucket(shown | {".sourceignore": "*.md\n", "apps/x.md": "", "apps/x.txt": "", "other": ""})
    downloads, read = [], S3.read
    monkeypatch.setattr(S3, "read", lambda self, listed: downloads.append(listed.key) or read(self, listed))
    driver = bucket(f"{name}/apps/", ignore="*.txt")

    first = driver.fetch()
    assert files_of(first) == shown
    index = "".join(f"{key} {hashlib.md5(text.encode()).hexdigest()}\n" for key, text in shown.items())
    assert first.revision.id == hashlib.sha256(index.encode()).hexdigest()

    downloads.clear()
    assert driver.fetch() is first
    store.put(name, {"apps/empty": None, "apps/web/é.yaml": "changed"})
    second = driver.fetch()
    assert files_of(second) == {"apps/a b+c%.yaml": "a", "apps/web/é.yaml": "changed"}
    assert downloads == [".sourceignore", ".sourceignore", "apps/web/é.yaml"]

    # After a restart the cache still has the earlier revision, but not for another Source.
    assert files_of(bucket(f"{name}/apps/", ignore="*.txt").cached(first.revision.id)) == shown
    assert bucket(f"{name}/apps/", name="another").cached(first.revision.id) is None

    shutil.rmtree(cache_dir)
    assert driver.fetch() is second and second.read("apps/web/é.yaml") == b"changed"
    with pytest.raises(SourceError, match="has moved on from revision"):
        driver.fetch_revision(first.revision.id)


def test_an_object_that_changes_during_a_fetch_is_never_filed_under_its_old_etag(store, bucket, monkeypatch):
    name, read = store.new_bucket({"a": "old"}), S3.read

    def racing(self, listed):
        if listed.key == "a":
            store.put(name, {"a": "new"})
        return read(self, listed)

    monkeypatch.setattr(S3, "read", racing)
    artifact = bucket(name).fetch()
    assert files_of(artifact) == {"a": "new"}
    assert artifact.revision.id == hashlib.sha256(f"a {hashlib.md5(b'new').hexdigest()}\n".encode()).hexdigest()


def test_a_bucket_is_reached_only_with_its_own_login_certificate_and_proxy(store, bucket, secrets, monkeypatch):
    name = store.new_bucket({"a": "1"})
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEYS["accesskey"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEYS["secretkey"])
    secrets |= {"wrong": KEYS | {"secretkey": "hunter2"}, "half": {"accesskey": "x"}}
    cases = [
        (name, {"secretRef": None}, "refused access"),
        (name, {"secretRef": {"name": "wrong"}}, "refused access"),
        (name, {"secretRef": {"name": "half"}}, "ops/half needs the keys accesskey and secretkey"),
        (name, {"certSecretRef": None}, "give the CA as ca.crt"),
        (name, {"endpoint": "http://store.invalid"}, "needs `insecure: true`"),
        ("absent", {}, f"cannot fetch s3://absent at {store.host}: there is no such bucket"),
    ]
    for place, spec, message in cases:
        with pytest.raises(SourceError, match=message) as raised:
            bucket(place, **spec).fetch()
        assert "hunter2" not in raised.value.message
    with tunnel_to(int(store.host.partition(":")[2])) as (proxy, asked):
        secrets["proxy"] = {"address": proxy}
        assert files_of(bucket(name, proxySecretRef={"name": "proxy"}).fetch()) == {"a": "1"}
    assert set(asked) == {store.host}


@pytest.mark.parametrize(
    ("key", "size", "message", "reason"),
    [
        ("../out.yaml", 1, "may lead out of its directory", Reason.FETCH_FAILED),
        ("/etc/passwd", 1, "may lead out of its directory", Reason.FETCH_FAILED),
        ("huge", 1 << 40, "is over the limit of 32 MiB", Reason.LIMIT_EXCEEDED),
        ("lies", 1, "is larger than the limit", Reason.LIMIT_EXCEEDED),
        ("<", 1, "reply is not valid", Reason.FETCH_FAILED),
    ],
)
def test_keys_that_escape_and_objects_past_the_limits_are_refused(cache_dir, key, size, message, reason):
    entry = f"<Contents><Key>{key}</Key><ETag>e</ETag><Size>{size}</Size></Contents>"
    with FileServer() as server:
        listing = "/fleet?delimiter=&encoding-type=url&list-type=2&max-keys=1000&prefix="
        server.files = {listing: f"<List><Name>fleet</Name>{entry}</List>".encode(), "/fleet/lies": b"too much"}
        with pytest.raises(SourceError, match=message) as raised:
            open_driver(source("s3://fleet", endpoint=server.url), cache_dir, None).fetch()
    assert raised.value.reason == reason


def test_a_bucket_takes_only_its_own_fields_and_a_tenant_no_cloud_identity():
    for url, spec in [
        ("s3://key:hunter2@fleet", {}),
        ("s3://fleet", {"endpoint": "https://key:hunter2@host"}),
        ("s3://fleet", {"ref": {"tag": "v1"}}),
        ("s3://fleet", {"provider": "azure"}),
        ("https://host/fleet", {"region": "eu-west-1"}),
    ]:
        with pytest.raises(ValidationError) as raised:
            source(url, **spec)
        assert "hunter2" not in str(raised.value)
    tenant, login = Provenance("uid", is_tenant=True), {"secretRef": {"name": "keys"}}
    assert trust.problem_with(source("s3://fleet", provider="aws", **login).coming_from(tenant), {}) is None
    for theirs in (source("s3://fleet", provider="aws"), source("https://host/fleet", provider="azure", **login)):
        assert "not for tenants" in trust.problem_with(theirs.coming_from(tenant), {})


def test_a_managed_identity_is_not_sent_through_the_proxy_of_fluxs_bucket(cache_dir, monkeypatch):
    monkeypatch.setattr("gitopsd.source.cloud.storage_token", lambda *_: pytest.fail("a token was asked for"))
    references = {"secretRef": {"name": "login"}, "proxySecretRef": {"name": "proxy"}}
    with FileServer() as server:
        held = {"login": {"clientId": b"the-pod"}, "proxy": {"address": server.url.encode()}}
        theirs = source("s3://fleet", provider="azure", endpoint=server.url, **references)
        theirs = theirs.coming_from(Provenance("uid", group="source.toolkit.fluxcd.io", kind="Bucket"))
        with pytest.raises(SourceError, match="not for a Bucket with a proxySecretRef"):
            open_driver(theirs, cache_dir, lambda _, name, __: held[name]).fetch()
