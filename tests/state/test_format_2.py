import gzip
import json
from pathlib import Path

import pytest

from gitopsd.state.inventory_codec import decode, encode
from tests.pruning.support import maps


@pytest.mark.parametrize(
    "fixture", ["format-2-inventory.json", "format-2-helm-release.json", "format-2-flux-release.json"]
)
def test_an_inventory_with_every_field_of_format_2_opens_whole(fixture):
    stored = json.loads(Path(__file__).with_name(fixture).read_text())
    inventory = decode(gzip.compress(json.dumps(stored).encode()))
    [record], [revision] = inventory.records.values(), inventory.history
    assert not (inventory.extra or record.extra or revision.model_extra), "a stored field is no longer understood"
    assert not (inventory.pin.model_extra or (revision.release and revision.release.model_extra))
    assert not (revision.release and revision.release.uninstallation.model_extra)
    assert json.loads(gzip.decompress(encode(inventory))) == stored


def test_only_the_inventory_is_stored_in_format_2(gitops, cluster):
    gitops.deploy(*maps("one")).ok()
    stored = cluster.list("ConfigMap", gitops.state_namespace, "gitopsd.dev/state")
    formats = {obj["metadata"]["labels"]["gitopsd.dev/state"]: obj["data"]["format"] for obj in stored}
    assert formats == {"inventory": "2", "source": "1"}
