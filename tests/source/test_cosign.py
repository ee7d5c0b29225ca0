"""Signatures on OCI artifacts. The real cosign makes those with keys, and judges the keyless ones."""

import json

import pytest

from gitopsd.core.reason import Reason
from tests.source.oci import Drivers, layer, refusal
from tests.source.sigstore import Key, Sigstore
from tests.support.registry import INDEX, MANIFEST, OciRegistry

ISSUER, WORKFLOW = "https://ci.example.com", "https://git.example.com/ops/fleet/release.yaml@refs/heads/main"


@pytest.fixture(scope="module")
def registry(tmp_path_factory, tools):
    tools.need("cosign")
    with OciRegistry(tmp_path_factory.mktemp("registry"), tools) as server:
        yield server


@pytest.fixture(scope="module")
def keys(registry):
    return {name: registry.key_pair(name) for name in ("ours", "theirs")}


@pytest.fixture
def driver(tmp_path):
    return Drivers(tmp_path / "cache")


def objection(action, *arguments):
    error = refusal(action, *arguments)
    assert error.reason == Reason.VERIFICATION_FAILED, error.message
    return error.message


@pytest.mark.parametrize("is_bundle", [False, True], ids=["sig-tag", "bundle"])
def test_only_what_a_trusted_key_has_signed_is_given_out(registry, keys, driver, is_bundle):
    name, suffix = ("bundled", "") if is_bundle else ("tagged", ".sig")
    spec = {"verify": {"provider": "cosign", "secretRef": {"name": "keys"}}}
    fleet, driver.secrets["keys"] = driver(registry.url(name), **spec), {"ours.pub": keys["ours"], "notes": b"?"}
    good, before = registry.push_layers(name, "latest", layer("good")), len(registry.requests())
    assert f"{good} is not verified: it has no cosign signature" in objection(fleet.fetch)
    assert not [request for request in registry.requests()[before:] if "/blobs/" in request]
    registry.sign(name, good, "theirs", is_bundle)
    assert "no trusted key has signed it" in objection(fleet.fetch)
    registry.sign(name, good, "ours", is_bundle)
    artifact, before = fleet.fetch(), len(registry.requests())
    assert fleet.fetch() is artifact
    assert (artifact.read("a"), len(registry.requests())) == (b"good", before + 1)

    # The signatures of one artifact are attached to another, which a Source without `verify` has put in the cache.
    bad = registry.push_layers(name, "latest", layer("bad"))
    registry.tag(name, good.replace(":", "-") + suffix, bad.replace(":", "-") + suffix)
    unverified = driver(registry.url(name)).fetch().revision.id
    assert "is not verified" in objection(fleet.fetch)
    assert "is not verified" in objection(fleet.fetch_revision, bad)
    assert fleet.cached(unverified) is None

    restarted = driver(registry.url(name), **spec)
    driver.secrets["keys"]["theirs.pub"] = keys["theirs"]
    assert restarted.cached(artifact.revision.id).read("a") == b"good"
    driver.secrets["keys"] = {"new.pub": Key().pem}
    assert [one.cached(artifact.revision.id) for one in (fleet, restarted)] == [None, None]
    assert "no trusted key has signed it" in objection(fleet.fetch_revision, good)


def test_keys_that_cannot_be_used_verify_nothing(registry, driver):
    fleet = driver(registry.url("any"), verify={"secretRef": {"name": "keys"}})
    assert "the Secret keys does not exist" in objection(fleet.fetch)
    driver.secrets["keys"] = {"ours.pem": Key().pem}
    assert "has no key whose name ends in .pub" in objection(fleet.fetch)
    driver.secrets["keys"] = {"ours.pub": b"not a key"}
    assert "public key in PEM under ours.pub" in objection(fleet.fetch)


@pytest.mark.parametrize("is_bundle", [False, True], ids=["sig-tag", "bundle"])
def test_a_keyless_signature_counts_only_from_a_listed_identity_under_the_trusted_root(registry, driver, is_bundle):
    name, sigstore = f"keyless-{int(is_bundle)}", Sigstore()
    digest = registry.push_layers(name, "latest", layer("good"))
    tag = digest.replace(":", "-")
    if is_bundle:
        attached = registry.push_layers(name, "bundle", sigstore.bundle(digest, ISSUER, WORKFLOW))
        listed = [{"mediaType": MANIFEST, "size": 1, "digest": attached}]
        registry.put_manifest(
            name, tag, json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": listed}).encode()
        )
    else:
        registry.push_layers(name, f"{tag}.sig", sigstore.layer(digest, ISSUER, WORKFLOW))
    for secret, signer in (("ours", sigstore), ("theirs", Sigstore())):
        driver.secrets[secret] = {"trusted_root.json": signer.trusted_root()}

    def fetch(root, *identities):
        matches = [{"issuer": issuer, "subject": subject} for issuer, subject in identities]
        verify = {"matchOIDCIdentity": matches, "trustedRootSecretRef": {"name": root}}
        return driver(registry.url(name), verify=verify).fetch()

    right, other_issuer, other_subject = (f"^{ISSUER}$", "/ops/fleet/"), ("^other$", ".*"), (".*", "/ops/other/")
    assert WORKFLOW in objection(fetch, "ours", other_issuer, other_subject)
    assert fetch("ours", other_subject, right).read("a") == b"good"
    assert "is not verified" in objection(fetch, "theirs", right)
