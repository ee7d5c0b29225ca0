import pytest

from tests.model.exploring import explore
from tests.model.steps import RULES
from tests.model.world import World

SEED = 1


@pytest.mark.timeout(900)
def test_the_daemon_keeps_its_promises_whatever_befalls_it(cluster, gitops, tools):
    tools.need("helm")
    world = World(cluster, gitops)
    explore(world, SEED, rounds=1)
    assert set(world.ran) == set(RULES)
    assert not world.oracle.never_seen()
