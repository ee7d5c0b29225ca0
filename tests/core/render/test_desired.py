import pytest

from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Key, Owner
from gitopsd.core.objects.kinds import guess_resource
from gitopsd.core.render.desired import Catalogue, prepare
from gitopsd.core.render.manifest import Build, Manifest
from tests.support import objects


@pytest.mark.parametrize("keys", [1, 10_000])
def test_an_object_is_kept_whole_in_little_memory(keys):
    data = {f"key-{number}": "The same few words, as in a schema." for number in range(keys)}
    build = Build((Manifest(objects.config_map("a", dict(data)), "a.yaml"),))
    catalogue, digest = Catalogue(guess_resource, lambda _: None), Digester()
    [prepared] = prepare(build, Owner(Key("a", "a"), "id"), "default", catalogue, digest).objects.values()
    for item in (prepared, prepared.with_body(prepared.body(), digest)):
        assert item.body()["data"] == data
        assert item.digest == digest(item.body()), "stored digests are of the plain JSON"
        assert len(item.packed) < 50_000
