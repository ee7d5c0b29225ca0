import pytest

from gitopsd.core.spec.settings import Settings
from gitopsd.runtime.services import connect


@pytest.fixture
def home_cluster(proxy, namespace, tmp_path):
    """The target that state is kept in, reached through `proxy`."""
    return connect(Settings(namespace, tmp_path, str(proxy.kubeconfig)))
