import pytest

from tests.upgrade.versions import RELEASES, install_release


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    return install_release(RELEASES[request.param], tmp_path_factory.mktemp("release"))
