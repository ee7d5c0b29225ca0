"""A chart's Source stays at one version, but not once the signer of that version is no longer trusted."""

import os

import pytest

from gitopsd.core.reason import Reason
from tests.helm.charts import archive, chart
from tests.helm.servers import Registry, digest_of
from tests.source.sigstore import Key
from tests.source.test_composed import Fleet
from tests.support.registry import CHART_LAYER

VERIFY = {"secretRef": {"name": "keys"}}


@pytest.fixture
def fleet(cache_dir, secrets):
    fleet = Fleet(cache_dir)
    fleet.sources._secret = lambda _, name, __: {key: os.fsencode(value) for key, value in secrets[name].items()}
    yield fleet
    fleet.restart()


def push_signed(registry, key, values):
    def push(tag, media_type, content, annotations=None):
        registry.files[f"/v2/charts/shop/blobs/{digest_of(content)}"] = content
        layer = {"mediaType": media_type, "digest": digest_of(content), "annotations": annotations}
        return registry.put({"layers": [layer]}, tag)["digest"]

    digest = push("1.0.0", CHART_LAYER, archive("shop", "1.0.0", {"values.yaml": values}))
    push(f"{digest.replace(':', '-')}.sig", *key.layer(digest))
    return digest


def test_a_chart_from_a_registry_goes_with_its_signer(fleet, secrets):
    first, second = Key(), Key()
    with Registry(None) as registry:
        source = fleet.add("shop", chart={"repository": {"url": registry.url}, "name": "shop", "verify": VERIFY})
        secrets["keys"], digest = {"a.pub": first.pem}, push_signed(registry, first, "a: 1")
        assert (withdrawn := fleet.sources.fetch(source).artifact.revision.id) == f"shop:1.0.0@{digest}"

        secrets["keys"] = {"b.pub": second.pem}
        state = fleet.sources.fetch(source)
        assert (state.artifact, state.error.reason) == (None, Reason.VERIFICATION_FAILED)
        assert state.driver.cached(withdrawn) is None

        digest = push_signed(registry, second, "a: 2")
        assert fleet.sources.fetch(source).artifact.revision.id == f"shop:1.0.0@{digest}"


def test_a_chart_from_git_goes_with_the_signer_of_its_commit(fleet, secrets, repo, keys):
    files = fleet.add("files", url=repo.url, verify=VERIFY)
    source = fleet.add("shop", chart={"sourceRef": {"name": "files"}, "path": "shop"})

    def standing():
        fleet.sources.fetch(files)
        artifact = fleet.sources.fetch(source).artifact
        return artifact and artifact.revision.id

    secrets["keys"], commit = keys.public("ssh", "theirs"), keys.commit(repo, chart("shop"), "ssh", "theirs")
    assert standing() == f"shop:1.0.0@{commit}"
    secrets["keys"] = keys.public("ssh")
    assert standing() is None
    commit = keys.commit(repo, {"shop/values.yaml": "a: 2"}, "ssh")
    assert standing() == f"shop:1.0.0@{commit}"
