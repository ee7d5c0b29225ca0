"""Lists are bounded in bytes, though the server counts only items."""

import pytest

from gitopsd.core.objects.resource import CONFIG_MAPS
from gitopsd.kube import client
from gitopsd.kube.capped_reply import ReplyTooLargeError
from tests.kube.conftest import reader_for
from tests.support import objects

KIB = 1024


@pytest.mark.parametrize("metadata_only", [False, True])
def test_large_objects_among_small_ones_are_listed_in_small_pages(cluster, namespace, monkeypatch, metadata_only):
    monkeypatch.setattr(client, "_PAGE_BYTES", 50 * KIB)
    monkeypatch.setattr(client, "_MAX_PAGE_BYTES", 100 * KIB)
    sizes = {f"map-{number:02}": size * KIB for number, size in enumerate([0] * 9 + [30] * 9 + [150] + [0] * 20)}
    for name, size in sizes.items():
        bulk = {"annotations": {"copy": "x" * size}, "labels": {"listed": "yes"}}
        cluster.create(objects.config_map(name, namespace=namespace, **bulk))
    listed = reader_for(cluster.kubeconfig).pages(CONFIG_MAPS, namespace, "listed", metadata_only=metadata_only)
    pages = [[item["metadata"]["name"] for item in page["items"]] for page in listed]
    assert [name for page in pages for name in page] == list(sizes)
    assert all(len(page) == 1 or sum(map(sizes.get, page)) < 100 * KIB for page in pages)
    assert len(pages[-1]) > 1, "pages grow again"


def test_a_build_cannot_read_a_reply_of_any_size(cluster, namespace, monkeypatch):
    monkeypatch.setattr(client, "MAX_BUILD_BYTES", 100 * KIB)
    cluster.create(objects.config_map("large", {"key": "x" * 500 * KIB}, namespace=namespace))
    reader = reader_for(cluster.kubeconfig)
    with pytest.raises(ReplyTooLargeError, match=f"{namespace}/configmaps is larger than the limit"):
        reader.raw(CONFIG_MAPS.path(namespace), {}, "application/json")
    assert reader.get(CONFIG_MAPS, namespace, "large"), "the abandoned reply is not taken for the next one"
