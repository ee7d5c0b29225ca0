import random

import pytest

from gitopsd.core.errors import GitopsdError
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.state.installation import Installation
from gitopsd.state.inventories import Inventories
from tests.pruning.support import Cut, nth
from tests.support.inventories import updated

APP, ADDED = Key("apps", "web"), ObjectId("", "Secret", "web", "added")


@pytest.fixture(scope="module")
def records():
    """With digests as incompressible as real ones."""
    draw = random.Random(1).randbytes
    return {
        ObjectId("", "ConfigMap", "web", f"object-{number}"): Record(
            "v1", draw(16).hex(), manifest=draw(12).hex(), policy_digest="basis", live_digest=draw(12).hex()
        )
        for number in range(50_000)
    }


@pytest.fixture
def opened(home_cluster, namespace):
    def open_anew():
        inventories = Inventories(namespace, Installation("id", "cluster", b"key"))
        inventories.load_all(home_cluster)
        return inventories

    return open_anew


def save(inventories, home, changes):
    base = inventories.cached(APP).inventory
    return inventories.save(home, base, updated(base, changes))


def parts(cluster, namespace):
    return cluster.list("ConfigMap", namespace, "gitopsd.dev/state=inventory-part")


def test_fifty_thousand_entries_survive_a_stop_at_every_write(opened, home_cluster, proxy, cluster, namespace, records):
    inventories = opened()
    save(inventories, home_cluster, records)
    count = len(parts(cluster, namespace))
    assert count > 2

    for write in range(count + 2):  # Each part, the head, and the first deletion of an old part.
        with Cut(proxy, nth(write), lands=True):
            try:
                save(inventories, home_cluster, {ADDED: Record("v1", str(write))})
            except GitopsdError:
                assert write <= count
        inventories = opened()
        expected = records | {ADDED: Record("v1", str(write))} if write >= count else records
        assert inventories.cached(APP).inventory.records == expected

    save(inventories, home_cluster, {ADDED: None})
    assert len(parts(cluster, namespace)) == count
    save(inventories, home_cluster, dict.fromkeys(records) | {ADDED: Record("v1")})
    assert (parts(cluster, namespace), list(opened().cached(APP).inventory.records)) == ([], [ADDED])


def test_two_writers_of_parts_keep_each_others_entries(opened, home_cluster, proxy, records):
    first, second = opened(), opened()
    is_due = nth(1)
    proxy.before = lambda request: request.is_write and is_due(request) and save(second, home_cluster, records)
    save(first, home_cluster, records | {ADDED: Record("v1")})
    assert opened().cached(APP).inventory.records == records | {ADDED: Record("v1")}


def test_a_lost_part_is_damage_and_no_shorter_inventory(opened, home_cluster, cluster, namespace, records):
    save(opened(), home_cluster, records)
    cluster.delete("ConfigMap", parts(cluster, namespace)[-1]["metadata"]["name"], namespace)
    stored = opened().cached(APP)
    assert stored.damage and not stored.inventory.records
