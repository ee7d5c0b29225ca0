import contextlib

import pytest

from tests.support import objects
from tests.support.mock_receiver import Mock
from tests.support.repo import write_files


@pytest.fixture
def make_mock():
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(Mock())


@pytest.fixture
def mock(make_mock):
    return make_mock()


@pytest.fixture
def notifier(gitops, cluster, namespace):
    """Adds or replaces a Notifier of `gitops`, whose configuration becomes a directory."""
    directory = gitops.directory / "configuration"
    directory.mkdir()
    (directory / "gitopsd.yaml").symlink_to(gitops.config)
    apps, save = gitops.config, gitops.save

    def save_apps():
        gitops.config = apps
        save()
        gitops.config = directory

    gitops.save, gitops.config = save_apps, directory

    def add(name, type, secret=None, **spec):
        if secret is not None:
            cluster.apply(objects.secret(name, secret, namespace=namespace))
            spec["secretRef"] = {"name": name}
        document = objects.manifest(
            "gitopsd.dev/v1", "Notifier", name, namespace=namespace, spec={"type": type, **spec}
        )
        write_files(gitops.directory, {"notifier.yaml": [document]})
        (gitops.directory / "notifier.yaml").replace(directory / f"{name}.yaml")

    return add


@pytest.fixture
def commit(repo):
    def commit(*manifests, message="Change the manifests"):
        repo.commit({"manifests.yaml": list(manifests)}, message)
        return repo.git("rev-parse", "HEAD").strip()

    return commit
