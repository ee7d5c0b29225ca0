import subprocess
import tempfile
from pathlib import Path

import pytest

from gitopsd.core.render.inputs import ChartRequest
from gitopsd.source.helm import fetch_chart
from gitopsd.source.helm.store import Store
from tests.build.support import Checkout
from tests.helm.releases import Helm
from tests.helm.servers import Index, Registry, pushing_with


@pytest.fixture(autouse=True)
def helm(tools):
    return tools.need("helm")["helm"]


@pytest.fixture
def release(helm, cluster, namespace, home):
    """The real helm's view of the release `web`."""
    return Helm(helm, cluster.kubeconfig, namespace, home)


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "checkout").mkdir()
    return Checkout(tmp_path / "checkout")


@pytest.fixture
def index():
    with Index() as server:
        yield server


@pytest.fixture
def registry(helm, home):
    with Registry(pushing_with(helm, home)) as server:
        yield server


@pytest.fixture(params=["index", "registry"])
def repository(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "cache", "default")


@pytest.fixture
def fetch(store):
    def fetch(url, version="", digest="", name="shop", login=None, certificates=None, timeout=60):
        request = ChartRequest(url, name, version, digest, "login" if login else "", "tls" if certificates else "")
        return fetch_chart(request, {"login": login, "tls": certificates}.get, store, timeout=timeout)

    return fetch


@pytest.fixture
def helm_pull(helm, tmp_path):
    """Returns the archive of the chart shop, as the real helm gets it. `login` is a Secret with a Docker config."""

    def pull(url, version, login=None):
        home = Path(tempfile.mkdtemp(dir=tmp_path))
        (home / "config.json").write_bytes(login[".dockerconfigjson"] if login else b"{}")
        place = [f"{url}/shop", "--plain-http"] if url.startswith("oci://") else ["shop", "--repo", url]
        argv = [helm, "pull", *place, f"--version={version}", "--registry-config=config.json"]
        subprocess.run(argv, env={"HOME": str(home)}, cwd=home, check=True, timeout=120)
        [pulled] = home.glob("*.tgz")
        return pulled.read_bytes()

    return pull
