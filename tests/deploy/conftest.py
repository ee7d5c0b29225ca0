import pytest

from tests.support.git_server import GitServer


@pytest.fixture
def remote(repo):
    with GitServer(repo.path) as server:
        yield server
