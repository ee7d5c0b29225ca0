"""A program that is too old is refused by name, before anything is built or pruned."""

import os
import shutil

import pytest

from gitopsd import process
from gitopsd.core.errors import ProgramError
from gitopsd.core.programs import REQUIREMENTS, shortfall, version_in
from tests.build.support import Checkout
from tests.helm import charts
from tests.support.objects import config_map, manifest


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    """Puts a wrapper first on PATH that reports this version and runs the real program. Returns its list of calls."""

    def install(name, version):
        wrapper, calls = tmp_path / name, tmp_path / f"{name}.calls"
        answer = f'case "$1 $2" in version*|*--version) echo "{version}"; exit;; esac'
        wrapper.write_text(f'#!/bin/sh\necho "$1" >> {calls}\n{answer}\nexec {shutil.which(name)} "$@"\n')
        wrapper.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        return lambda: calls.read_text().split()

    return install


@pytest.mark.parametrize(
    ("name", "output", "found"),
    [
        ("helm", "v3.19.0+conda-forge+g5a0d4fe", "3.19.0"),
        ("helm", "v4.0.0+conda-forge+g9bd315f", None),
        ("git", "git version 2.31.0", "2.31.0"),
        ("git", "git version 2.9.5", "2.9.5"),
        ("git", "git version 2.32.0 (Apple Git-132)", None),
        ("kustomize", "{Version:kustomize/v3.8.7 GitCommit:ad092cc BuildDate:2020-11-11T23:14:14Z}", "3.8.7"),
        ("kustomize", "v5.4.3", None),
        ("kustomize", "(devel)", None),
        ("kustomize", "v0.0.0-20250101000000-abcdef", None),
        ("sops", "sops 3.8.1", "3.8.1"),
        ("sops", "sops 3.10.0", None),
    ],
)
def test_a_version_is_read_from_what_the_program_prints(name, output, found):
    problem = shortfall(version_in(output), REQUIREMENTS[name].oldest)
    assert problem.startswith(f"is version {found}, and gitopsd needs") if found else not problem


def test_a_program_is_asked_once_and_again_when_it_is_replaced(pretend, tmp_path):
    calls = pretend("git", "git version 2.31.0")
    for _ in range(2):
        with pytest.raises(ProgramError, match=r"git at .* is version 2\.31\.0, and gitopsd needs 2\.32 or later"):
            process.find_program("git", "install it")
    assert calls() == ["version"]
    (tmp_path / "git").write_text("#!/bin/sh\necho git version 2.32.0\n")
    assert process.find_program("git", "install it") == str(tmp_path / "git")


def test_an_older_kustomize_is_refused_only_for_what_it_gets_wrong(tools, pretend, tmp_path):
    tools.need("helm")
    pretend("kustomize", "v5.4.3")
    (tmp_path / "checkout").mkdir()
    checkout = Checkout(tmp_path / "checkout")
    checkout.write({"app/kustomization.yaml": {"resources": ["a.yaml"]}, "app/a.yaml": config_map("a")})
    assert len(checkout.build().manifests) == 1

    checkout.write({"app/a.yaml": manifest("example.com/v1", "IPAllowList", "a")})
    assert "5.4.3, and gitopsd needs 5.5 or later; it would drop each IPAllowList" in checkout.error()

    checkout.write({"app/kustomization.yaml": {"helmCharts": [{"name": "shop"}]}} | charts.chart("app/charts/shop"))
    assert "needs 5.8.1 or later; it cannot run Helm 4" in checkout.error(kustomize={"enableHelm": True})


def test_an_old_helm_builds_nothing_and_stored_results_prune_nothing(gitops, cluster, namespace, tools, pretend):
    tools.need("helm")
    gitops.app(path="app", pruneGuard={"protectedKinds": ["ConfigMap"]})
    gitops.repo.commit(charts.chart(files={"templates/more.yaml": charts.config_map("more", key='"1"')}))
    gitops.sync().ok()
    gitops.repo.commit({"app/templates/more.yaml": None})
    assert gitops.sync()["reason"] == "PruneHeld"

    calls = pretend("helm", "v3.19.0+g3d8990f")
    gitops.app(path="app")
    for report in (gitops.sync(approve_prune=True), gitops.daemon().sync()):
        assert report["reason"] == "ProgramMissing"
        assert "helm at " in report["message"]
        assert "is version 3.19.0, and gitopsd needs 4.0 or later" in report["message"]
    assert calls() == ["version"]
    assert cluster.get("ConfigMap", "more", namespace)
