import subprocess
import sys

import pytest
import yaml

from tests.support import objects
from tests.support.registry import OciRegistry
from tests.support.waiting import eventually


@pytest.fixture
def registry(tmp_path, tools):
    with OciRegistry(tmp_path / "registry", tools) as server:
        yield server


def test_an_app_follows_artifacts_and_rolls_back_after_a_restart_with_the_registry_down(
    gitops, registry, cluster, namespace
):
    def push(version):
        return registry.push("fleet", version, {"a.yaml": yaml.safe_dump(objects.config_map("a", {"v": version}))})

    def live():
        return cluster.get("ConfigMap", "a", namespace)["data"]["v"]

    first = push("1.0.0").removeprefix("sha256:")
    gitops.source(url=registry.url("fleet"), ref={"semver": "1.x"})
    api = gitops.daemon()
    api.ready(revision=first)

    second = push("1.1.0")
    trigger = [sys.executable, "-m", "gitopsd", "trigger", f"--server={api.url}", f"--revision={second}"]
    finished = subprocess.run(trigger, capture_output=True, text=True, timeout=120)
    assert (finished.returncode, live()) == (0, "1.1.0"), finished.stdout + finished.stderr
    history = api.request("GET", f"{api.path_of()}/history")[1]["history"]
    assert [entry["subject"].partition(",")[0] for entry in history] == ["1.1.0", "1.0.0"]

    api.stop()
    registry.stop()
    cluster.delete("ConfigMap", "a", namespace)
    api = gitops.daemon()
    eventually(lambda: live() == "1.1.0")
    status, reply = api.request("POST", f"{api.path_of()}/rollback")
    assert status == 200, reply
    eventually(lambda: live() == "1.0.0")
