import gzip
import json
from pathlib import Path

from gitopsd.state.inventory_codec import decode, encode
from tests.pruning.support import maps


def test_an_inventory_with_every_field_of_format_2_opens_whole():
    stored = json.loads(Path(__file__).with_name("format-2-inventory.json").read_text())
    inventory = decode(gzip.compress(json.dumps(stored).encode()))
    [record], [revision] = inventory.records.values(), inventory.history
    assert not (inventory.extra or record.extra or revision.model_extra), "a stored field is no longer understood"
    assert json.loads(gzip.decompress(encode(inventory))) == stored


def test_only_the_inventory_is_stored_in_format_2(gitops, cluster):
    gitops.deploy(*maps("one")).ok()
    stored = cluster.list("ConfigMap", gitops.state_namespace, "gitopsd.dev/state")
    formats = {obj["metadata"]["labels"]["gitopsd.dev/state"]: obj["data"]["format"] for obj in stored}
    assert formats == {"inventory": "2", "source": "1"}
