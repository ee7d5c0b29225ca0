import contextlib
from functools import partial
from pathlib import Path

import pytest

from gitopsd.build import builder
from gitopsd.build.memory import BuildMemory
from gitopsd.core.errors import BuildError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.core.spec.source import Source
from gitopsd.oneshot.offline import Offline
from gitopsd.source.git.repository import Repository
from gitopsd.source.local import LocalArtifact
from tests.support.repo import write_files

_HEAD = {"apiVersion": "gitopsd.dev/v1", "metadata": {"name": "test", "namespace": "test"}}


def app(path="app", **spec):
    return App.model_validate({**_HEAD, "kind": "App", "spec": {"sourceRef": {"name": "test"}, "path": path, **spec}})


def fetch(repo, cache):
    return Repository(Source.model_validate({**_HEAD, "kind": "Source", "spec": {"url": repo.url}}), cache).fetch()


def build(built, snapshot, timeout=60, memory=None):
    """With no cluster, as `gitopsd build` does it. The cache is in the test's home directory."""
    with contextlib.closing(Offline(Settings("test", Path.home() / "cache"), Configuration({}, {}))) as offline:
        attempt = partial(builder.build, built, snapshot, offline.inputs_for(built, snapshot), timeout=timeout)
        return BuildMemory.of_this_process(memory).run(built.key, attempt, lambda: timeout)


def config_map(name, value="1"):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  key: '{value}'\n"


def origins(result):
    return {manifest.body["metadata"]["name"]: manifest.origin for manifest in result.manifests}


class Checkout:
    def __init__(self, path):
        self.path = path

    def write(self, files):
        write_files(self.path, files)
        return self

    def link(self, name, target):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(target)
        return self

    def build(self, path="app", timeout=60, **spec):
        """With no cluster. `spec` holds further fields of the App."""
        return build(app(path, **spec), LocalArtifact(self.path), timeout)

    def key(self, path="app", **spec):
        return builder.build_key(app(path, **spec), LocalArtifact(self.path))

    def error(self, path="app", timeout=60, **spec):
        with pytest.raises(BuildError) as caught:
            self.build(path, timeout, **spec)
        assert "gitopsd-build-" not in caught.value.message
        assert self.key(path, **spec) == self.key(path, **spec), "what cannot be built still has a steady key"
        return caught.value.message
