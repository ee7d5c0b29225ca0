"""OCI artifacts as Sources, from a real registry."""

import base64
import json
import shutil

import pytest

from gitopsd.core.reason import Reason
from gitopsd.core.spec.common import Provenance
from gitopsd.source import cloud
from gitopsd.source.http import Login
from gitopsd.source.oci import repository
from tests.source.oci import Drivers, layer, member, refusal, zipped
from tests.support.registry import CHART_LAYER, FLUX_LAYER, INDEX, MANIFEST, ORIGIN, OciRegistry

LOGIN = ("robot", "hunter2-registry")


@pytest.fixture
def registry(tmp_path, tools):
    with OciRegistry(tmp_path / "registry", tools) as server:
        yield server


@pytest.fixture
def driver(tmp_path):
    return Drivers(tmp_path / "cache")


def test_a_tag_is_followed_with_one_request_a_poll_and_outlasts_the_registry_and_the_cache(registry, driver):
    files = {"apps/a.yaml": "1", "docs/x.md": "", "old/y": "", ".sourceignore": "old/"}
    first = registry.push("team/fleet", "latest", files, "main@sha1:abc")
    fleet = driver(registry.url("team/fleet"), ignore="docs/")
    artifact = fleet.fetch()
    revision = artifact.revision
    assert (f"sha256:{revision.id}", revision.ref, revision.subject) == (first, "latest", "latest, from main@sha1:abc")
    assert dict(revision.annotations)["org.opencontainers.image.source"] == ORIGIN
    assert (artifact.read("apps/a.yaml"), artifact.entry("docs"), artifact.entry("old")) == (b"1", None, None)

    before = len(registry.requests())
    assert fleet.fetch() is artifact
    assert registry.requests()[before:] == ["HEAD /v2/team/fleet/manifests/latest"]

    shutil.rmtree(driver.cache)
    assert fleet.cached(revision.id) is None
    assert fleet.fetch() is artifact
    assert artifact.read("apps/a.yaml") == b"1"

    registry.tag("team/fleet", "latest", "v1")
    registry.push_layers("team/fleet", "latest", layer("2"))
    assert fleet.fetch().read("a") == b"2"
    elsewhere = driver(registry.url("team/fleet"), name="other")
    assert elsewhere.cached(revision.id) is None
    for spelling in ("v1", first, revision.id, f"v1@{first}"):
        assert elsewhere.fetch_revision(spelling).read("apps/a.yaml") == b"1"
    assert "no tag v2" in refusal(elsewhere.fetch_revision, "v2").message
    assert "neither a tag nor a whole digest" in refusal(elsewhere.fetch_revision, "../x").message

    registry.stop()
    restarted = driver(registry.url("team/fleet"))
    assert f"cannot fetch {registry.url('team/fleet')}: " in refusal(restarted.fetch).message
    assert restarted.cached(revision.id).revision == revision
    assert driver(registry.url("team/fleet"), ref={"digest": first}).fetch().read("apps/a.yaml") == b"1"


def test_a_range_takes_the_tag_that_flux_takes(registry, driver):
    for tag in ("1.0.0", "v1.1.0", "1.2", "20240131", "1.3.0-rc.1", "1.3.0-beta.2", "1.4.0_7", "latest"):
        registry.push_layers("fleet", tag, layer(tag, CHART_LAYER))

    def chosen(selector=None, **ref):
        return driver(registry.url("fleet"), ref=ref, layerSelector=selector).fetch().revision.ref

    assert chosen(semver=">=1.0.0", tag="latest") == "v1.1.0"
    assert chosen(semver=">=1.0.0-0") == "1.3.0-rc.1"
    assert chosen(semver=">=1.0.0-0", semverFilter="beta") == "1.3.0-beta.2"
    assert chosen({"mediaType": CHART_LAYER}, semver="1.x") == "1.4.0_7"
    assert "no tag matches 2.x" in refusal(lambda: chosen(semver="2.x")).message


def test_a_layer_is_selected_and_a_chart_is_readable_either_way(registry, driver, tmp_path):
    digest = registry.push_layers("fleet", "both", layer("first"), layer("second", "application/x-second"))
    windows = {"mediaType": MANIFEST, "size": 1, "platform": {"os": "windows", "architecture": "amd64"}}
    listed = [windows | {"digest": registry.push_layers("fleet", "windows", layer("windows"))}]
    listed.append({"mediaType": MANIFEST, "size": 1, "digest": digest})
    index = {"schemaVersion": 2, "mediaType": INDEX, "manifests": listed}
    index_digest = registry.put_manifest("fleet", "latest", json.dumps(index).encode())

    def selected(media_type):
        return driver(registry.url("fleet"), layerSelector={"mediaType": media_type}).fetch()

    assert (selected("").read("a"), selected("application/x-second").read("a")) == (b"first", b"second")
    assert f"sha256:{selected('').revision.id}" == index_digest
    assert "no layer of the type text/plain" in refusal(selected, "text/plain").message

    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
    (tmp_path / "shop/notes.txt").write_text("notes")
    registry.push_chart(tmp_path / "shop")
    for operation, names in (("extract", ["Chart.yaml"]), ("copy", ["Chart.yaml", "notes.txt"])):
        spec = {"ref": {"tag": "1.0.0"}, "layerSelector": {"operation": operation}, "ignore": "*.txt"}
        assert driver(registry.url("charts/shop"), **spec).fetch().children("shop") == names


def test_what_does_not_match_its_digest_escapes_or_is_too_large_is_refused(registry, driver, monkeypatch):
    digest = registry.push_layers("fleet", "latest", layer("good"))
    fleet = driver(registry.url("fleet"))
    for altered in (json.loads(registry.manifest("fleet", digest))["layers"][0]["digest"], digest):
        path = registry.blob_path(altered)
        whole = path.read_bytes()
        path.write_bytes(whole.replace(b'"size": 2', b'"size": 3') if altered == digest else whole[:-1] + b"?")
        assert refusal(fleet.fetch).reason == Reason.DIGEST_MISMATCH
        path.write_bytes(whole)
    assert fleet.fetch().read("a") == b"good"

    escaping = registry.push_layers("fleet", "latest", (FLUX_LAYER, zipped(member("../outside", b"x"))))
    assert f"the layer of {escaping}: the name '../outside' may lead out" in refusal(fleet.fetch).message
    monkeypatch.setattr(repository, "MAX_ARCHIVE_BYTES", 10)
    before = len(registry.requests())
    assert refusal(fleet.fetch).reason == Reason.LIMIT_EXCEEDED
    assert not [request for request in registry.requests()[before:] if "/blobs/" in request]


def test_a_login_comes_from_a_secret_an_account_or_a_cloud_but_never_from_ours_for_a_tenant(
    tmp_path, tools, driver, monkeypatch
):
    def config(host, password):
        return {
            ".dockerconfigjson": json.dumps({"auths": {host: {"username": "robot", "password": password}}}).encode()
        }

    with OciRegistry(tmp_path / "registry", tools, LOGIN) as registry:
        registry.push_layers("fleet", "latest", layer("private"))
        url = registry.url("fleet")
        driver.secrets = {
            "plain": {"username": b"robot", "password": LOGIN[1].encode() + b"\n"},
            "docker": {".dockerconfigjson": registry.docker_config().encode()},
            "wrong": config(registry.host, "not-the-password"),
            "other": config("registry.example.com", LOGIN[1]),
            "wildcard": config(registry.host.replace("127", "*"), LOGIN[1]),
        }
        driver.accounts = {"puller": ["other", "wrong", "docker"], "bare": []}
        for spec in (
            *({"secretRef": {"name": name}} for name in ("plain", "wildcard")),
            {"serviceAccountName": "puller"},
        ):
            fleet = driver(url, **spec)
            assert fleet.fetch().read("a") == b"private"
        before = len(registry.requests())
        fleet.fetch()
        assert len(registry.requests()) == before + 1
        driver.secrets["docker"] = driver.secrets["wrong"]
        assert refusal(fleet.fetch).reason == Reason.AUTHENTICATION_FAILED

        asked = []
        basic = "Basic " + base64.b64encode(":".join(LOGIN).encode()).decode()
        monkeypatch.setattr(cloud, "registry_login", lambda *arguments: asked.append(arguments[:2]) or Login(basic))
        causes = {
            "refused access (401)": driver(url),
            "the Secret other has no login for it": driver(url, secretRef={"name": "other"}),
            "the Secret ops/missing does not exist": driver(url, secretRef={"name": "missing"}),
            "the ServiceAccount ops/missing does not exist": driver(url, serviceAccountName="missing"),
            "a tenant's Source may not use": driver(url, Provenance("uid", is_tenant=True), provider="aws"),
            "its own cloud identity cannot be used": driver(url, provider="aws", serviceAccountName="bare"),
        }
        for cause, refused in causes.items():
            error = refusal(refused.fetch)
            assert (cause in error.message, error.reason) == (True, Reason.AUTHENTICATION_FAILED), error.message
            assert LOGIN[1] not in error.message
        driver(url, provider="aws", secretRef={"name": "plain"}).fetch()
        assert asked == []
        driver(url, provider="aws").fetch()
        assert asked == [("aws", registry.host)]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"url": "oci://registry.example.com/fleet:v1"}, "takes no tag or digest"),
        ({"url": "oci://user:hunter2@registry.example.com/fleet"}, "a login goes in secretRef"),
        ({"url": "oci://registry.example.com/../fleet"}, "only lower-case letters"),
        ({"ref": {"branch": "main"}}, "ref.branch has no use with an OCI artifact"),
        ({"ref": {"tag": "a/b"}}, "a registry's tag"),
        ({"ref": {"digest": "sha256:abc"}}, "64 hexadecimal digits"),
        ({"ref": {"semver": "1.x", "semverFilter": "(?=a)"}}, "RE2"),
        ({"verify": {"provider": "notation", "secretRef": {"name": "keys"}}}, "notation is not supported"),
        ({"verify": {"provider": "cosign"}}, "give either secretRef or"),
        ({"url": "https://git.example.com/fleet", "layerSelector": {}}, "layerSelector has no use with"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_spec_that_cannot_be_honoured_is_refused_by_name(driver, spec, cause):
    with pytest.raises(ValueError, match=cause) as refused:
        driver(**{"url": "oci://registry.example.com/fleet"} | spec)
    assert "hunter2" not in str(refused.value)
