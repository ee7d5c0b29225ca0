import contextlib
import itertools
import os
from pathlib import Path

import pytest

from gitopsd.sandbox.cluster import Sandbox
from gitopsd.sandbox.tools import cache_directory
from tests.support.cluster import Cluster
from tests.support.installation import Installation
from tests.support.proxy import FaultProxy
from tests.support.repo import Repo
from tests.support.tools import Tools

_MACHINE_SETTINGS = ("GITOPSD_", "GIT_", "KUBERNETES_", "XDG_", "HELM_", "SOPS_", "SSH_", "GNUPGHOME")
_KEPT_SETTINGS = ("GITOPSD_SANDBOX_", "GITOPSD_TEST_")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        if {"cluster", "make_cluster", "flux_cluster"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.cluster)


@pytest.fixture(scope="session", autouse=True)
def _isolated_run(tmp_path_factory):
    """Session-wide, so that fixtures of every scope are kept from the machine's settings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GITOPSD_SANDBOX_TOOLS", str(cache_directory()))
        for name in list(os.environ):
            if name.startswith(_MACHINE_SETTINGS) and not name.startswith(_KEPT_SETTINGS):
                patch.delenv(name)
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        patch.setenv("GIT_TERMINAL_PROMPT", "0")
        _move_home(patch, tmp_path_factory.mktemp("home"))
        yield


@pytest.fixture(autouse=True)
def home(_isolated_run, tmp_path_factory):
    """An empty home directory for each test."""
    with pytest.MonkeyPatch.context() as patch:
        directory = tmp_path_factory.mktemp("home")
        _move_home(patch, directory)
        yield directory


def _move_home(patch, directory):
    patch.setenv("HOME", str(directory))
    patch.setenv("KUBECONFIG", str(directory / ".kube" / "config"))


@pytest.fixture(scope="session")
def tools(_isolated_run, tmp_path_factory):
    """Puts kustomize and kubectl on PATH; `tools.need("helm")` adds others."""
    tools = Tools(tmp_path_factory.mktemp("bin"))
    tools.need("kustomize", "kubectl")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(tools.directory), prepend=os.pathsep)
        yield tools


@pytest.fixture(scope="session")
def cluster(tools):
    """Shared by all tests: keep to your own namespace, and give cluster-wide objects names of your own."""
    with Sandbox() as sandbox:
        yield Cluster(sandbox, tools.directory / "kubectl")


@pytest.fixture
def make_cluster(tools):
    """Starts an empty cluster for this test alone. Takes Sandbox's options."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: Cluster(stack.enter_context(Sandbox(**options)), tools.directory / "kubectl")


@pytest.fixture
def fresh_cluster(make_cluster):
    return make_cluster()


@pytest.fixture
def namespace(cluster):
    # It is not deleted afterwards: emptying a namespace costs the server more than most tests do.
    return cluster.new_namespace()


@pytest.fixture
def proxy(cluster):
    with FaultProxy(cluster) as proxy:
        yield proxy


@pytest.fixture
def make_repo(tmp_path_factory):
    parent, numbers = tmp_path_factory.mktemp("repos"), itertools.count(1)
    return lambda name=None: Repo(parent / (name or f"repo-{next(numbers)}"))


@pytest.fixture
def repo(make_repo):
    return make_repo()


@pytest.fixture
def make_installation(tmp_path_factory):
    """Takes a kubeconfig, a Repo and the default namespace. Its daemons stop when the test ends."""
    with contextlib.ExitStack() as stack:

        def make(kubeconfig, repo, namespace="default"):
            installation = Installation(tmp_path_factory.mktemp("installation"), kubeconfig, repo, namespace)
            stack.callback(installation.running.close)
            return installation

        yield make


@pytest.fixture
def gitops(cluster, make_installation, repo, namespace):
    """An installation of its own on the shared cluster, for `repo` and `namespace`."""
    return make_installation(cluster.kubeconfig, repo, namespace)


@pytest.fixture
def proxied(proxy, make_installation, repo, namespace):
    """The same, with its requests going through `proxy`."""
    return make_installation(proxy.kubeconfig, repo, namespace)


@pytest.fixture(scope="session")
def corpus():
    path = Path(__file__).resolve().parents[2] / "shared" / "corpus"
    if not path.is_dir():
        pytest.skip("no corpus of real manifests at ../shared/corpus")
    return path
