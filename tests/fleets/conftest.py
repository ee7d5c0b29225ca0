from functools import partial

import pytest

from tests.pruning import support


@pytest.fixture
def uids(cluster, namespace):
    return partial(support.uids, cluster, namespace)
