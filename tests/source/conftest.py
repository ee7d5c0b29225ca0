import os

import pytest

from gitopsd.core.spec.source import Source
from gitopsd.source.git import git_program
from gitopsd.source.git.repository import Repository
from tests.source.signing import Keys


@pytest.fixture(autouse=True)
def git_config(tmp_path, monkeypatch):
    """The user's Git configuration, replaced by an empty file."""
    path = tmp_path / "gitconfig"
    path.touch()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    return path


@pytest.fixture
def cache_dir(tmp_path):
    return tmp_path / "source-cache"


@pytest.fixture
def secrets():
    """What `follow` finds as Secrets: text or bytes by key, by name."""
    return {}


@pytest.fixture
def follow(cache_dir, secrets):
    """Makes a Repository for a URL and a ref, on the test's cache. `login` is the content of its secretRef."""
    made = []

    def read_secret(_namespace, name, _timeout):
        return {key: os.fsencode(value) for key, value in secrets[name].items()} if name in secrets else None

    def make(url, *, name="fleet", namespace="ops", timeout="30s", login=None, spec=(), whole=False, **ref):
        if login is not None:
            secrets["login"], spec = login, dict(spec, secretRef={"name": "login"})
        document = {
            "apiVersion": "gitopsd.dev/v1",
            "kind": "Source",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"url": str(url), "ref": ref, "timeout": timeout, **dict(spec)},
        }
        made.append(Repository(Source.model_validate(document), cache_dir, read_secret, whole=whole))
        return made[-1]

    yield make
    for repository in made:
        repository.close()


@pytest.fixture(scope="session")
def keys(tools):
    with Keys(tools) as keys:
        yield keys


@pytest.fixture
def started(monkeypatch):
    """The git processes that the code under test starts."""
    children, start = [], git_program.start

    def record(*arguments, **options):
        children.append(start(*arguments, **options))
        return children[-1]

    monkeypatch.setattr(git_program, "start", record)
    return children
