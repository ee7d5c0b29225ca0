from functools import partial

import pytest

from gitopsd.sandbox.cluster import Sandbox
from tests.flux.scene import Flux, install_definitions
from tests.support.cluster import Cluster
from tests.support.flux_controllers import FluxControllers, why_missing
from tests.support.git_server import GitServer


@pytest.fixture(scope="session")
def flux_cluster(tools):
    """A cluster with Flux's real CRDs. `--flux` follows every namespace, so other tests' clusters will not do."""
    tools.need("flux", "helm")
    with Sandbox() as sandbox:
        cluster = Cluster(sandbox, tools.directory / "kubectl")
        install_definitions(cluster)
        yield cluster


@pytest.fixture
def flux(flux_cluster, make_installation, repo):
    """See `Flux`. Every Flux resource is removed when the test ends."""
    namespace = flux_cluster.new_namespace()
    installation = make_installation(flux_cluster.kubeconfig, repo, namespace)
    with GitServer(repo.url.removeprefix("file://")) as git:
        scene = Flux(flux_cluster, installation, git)
        yield scene
        scene.close()


@pytest.fixture
def real_flux(flux, tmp_path):
    """`with real_flux():` runs Flux's own controllers on the cluster. It takes the options of `FluxControllers`."""
    if why := why_missing():
        pytest.skip(why)
    return partial(FluxControllers, flux.cluster.kubeconfig, tmp_path)
