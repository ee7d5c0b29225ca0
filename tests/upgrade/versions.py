"""Versions of gitopsd that a test can run: the working tree, and releases installed from the repository's history."""

import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[2]

# Each released version, and its commit.
RELEASES = {
    "0.1.0": "becbc85bf0786a8f7946dbf9dc3396f8da6a28a2",
}

# `python -m gitopsd`, after one log line that says where the package was found.
_LAUNCHER = """
import json, runpy, sys, gitopsd
print(json.dumps({"package": gitopsd.__path__[0]}), file=sys.stderr, flush=True)
runpy.run_module("gitopsd", run_name="__main__")
"""


@dataclass(frozen=True)
class Version:
    site: Path  # The directory that holds the package.
    crds: Path

    def start(self, installation, *arguments):
        """Starts this version's daemon, and makes sure that it is this version's code that runs."""
        # Without -P, the current directory would come before PYTHONPATH.
        installation.program = [sys.executable, "-P", "-c", _LAUNCHER]
        daemon = installation.daemon_process(*arguments, PYTHONPATH=str(self.site))
        assert daemon.log()[0] == {"package": str(self.site / "gitopsd")}
        return daemon


TODAY = Version(site=ROOT, crds=ROOT / "config" / "crds")


def install_release(commit, directory):
    """Skips the test if the commit cannot be had.

    The release borrows this environment's packages for as long as they meet its requirements. Once they do not, it
    gets those of its own lock, which takes a package index.
    """
    source, site = directory / "source", directory / "site"
    _export(commit, source)
    project = tomllib.loads((source / "pyproject.toml").read_text())
    pip_install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", f"--target={site}"]
    if not _are_met(project["project"]["dependencies"]):
        _run(*pip_install, "--require-hashes", "--requirement", source / "requirements" / "image.txt")
    offline = ["--no-build-isolation", "--no-index"] if _are_met(project["build-system"]["requires"]) else []
    _run(*pip_install, *offline, source)
    return Version(site=site, crds=source / "config" / "crds")


def _export(commit, directory):
    if shutil.which("git") is None:
        pytest.skip("git is needed to export a release")
    if not (ROOT / ".git").exists():
        pytest.skip("this tree has no Git history to take a release from")
    # With --git-dir, git also reads a checkout that belongs to another user, as is common in a container.
    git = ["git", f"--git-dir={ROOT / '.git'}"]
    if subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode != 0:
        pytest.skip(f"the released commit {commit[:7]} is not in this clone; try `git fetch --unshallow`")
    archive = directory.with_suffix(".zip")
    _run(*git, "archive", f"--output={archive}", commit)
    shutil.unpack_archive(archive, directory)


def _are_met(requirements, extra=""):
    """Whether this environment has those that apply to it, with what their extras add."""
    for requirement in map(Requirement, requirements):
        if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
            continue
        try:
            installed = metadata.distribution(requirement.name)
        except metadata.PackageNotFoundError:
            return False
        if not requirement.specifier.contains(installed.version, prereleases=True):
            return False
        if not all(_are_met(installed.requires or [], name) for name in requirement.extras):
            return False
    return True


def _run(*command):
    finished = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert finished.returncode == 0, f"{command}: {finished.stderr}"
