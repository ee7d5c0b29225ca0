"""Which of Flux's sources a working copy stands for."""

import subprocess

import pytest

from gitopsd.config.flux.installation import FluxInstallation
from gitopsd.config.flux.working_copy import LocalSource, WorkingCopy
from gitopsd.config.input_object import InputObject
from gitopsd.source.git.local_remotes import remotes_of, root_of
from tests.importing.flux_objects import URL, flux, git, kustomization

MIRROR = "https://mirror.example.com/fleet"


def installed(*bodies):
    return FluxInstallation([InputObject(body) for body in bodies])


def chosen(bodies, *flags, remotes=(), has_cluster_directory=False):
    copy = WorkingCopy(remotes, tuple(map(LocalSource.parse, flags)), has_cluster_directory)
    return {key.name: directory for (_, key), directory in copy.directories(installed(*bodies)).items()}


def test_a_remote_selects_its_repository_in_any_spelling_but_at_one_ref():
    twin = git("twin", ref={"name": "refs/heads/main"})
    bodies = [git("config"), twin, git("pinned", ref={"tag": "v1"}), git("other", url=MIRROR)]
    assert chosen(bodies, remotes=("git@git.example.com:fleet",)) == {"config": "", "twin": ""}
    branches = [git("a"), git("b", ref={"branch": "next"})]
    assert chosen(branches, remotes=(URL,)) == {}
    assert chosen(branches, "gitrepository/b", remotes=(URL,)) == {"b": ""}


def test_a_mirrors_clone_needs_the_flag_unless_flux_was_bootstrapped_from_it():
    assert chosen([git("config")], remotes=(MIRROR,), has_cluster_directory=True) == {}
    assert chosen([git("config")], URL, remotes=(MIRROR,)) == {"config": ""}
    assert chosen([git()], remotes=(MIRROR,), has_cluster_directory=True) == {"flux-system": ""}
    assert chosen([git()], remotes=(MIRROR,)) == {}


def test_an_artifact_may_be_a_directory():
    artifact = flux("OCIRepository", "apps", url="oci://example.com/apps")
    assert chosen([artifact], "oci://example.com/apps/=./deploy/") == {"apps": "deploy"}


def test_a_source_that_is_only_referred_to_gets_a_stand_in_and_a_mistyped_one_is_reported():
    installation = installed(kustomization("a", sourceRef={"kind": "OCIRepository", "name": "root"}))
    flags = ("OCIRepository/flux-system/root=deploy", "Bucket/typo", f"https://me:hunter2@{MIRROR[8:]}")
    copy = WorkingCopy((), tuple(map(LocalSource.parse, flags)), has_cluster_directory=True)
    assert [(body["kind"], body["metadata"]["name"]) for body in copy.stand_ins(installation)] == [
        ("OCIRepository", "root")
    ]
    assert list(map(str, copy.unmatched(installation))) == ["Bucket/flux-system/typo", MIRROR]


@pytest.mark.parametrize("text", ["fleet", "Secret/a/b", f"{URL}=../up", f"{URL}=/etc", ""])
def test_a_value_that_names_no_source_or_leaves_the_working_copy_is_refused(text):
    with pytest.raises(ValueError, match=r"give a URL|inside the working copy"):
        LocalSource.parse(text)


def test_remotes_are_read_from_a_linked_worktree_and_leave_out_submodules(tmp_path):
    for arguments in (
        "init -q",
        "remote add origin https://me:hunter2@git.example.com/fleet.git",
        f"config submodule.inner.url {MIRROR}",
        "-c user.name=a -c user.email=a@example.com commit -q --allow-empty -m first",
        "worktree add -q linked",
    ):
        subprocess.run(["git", *arguments.split()], cwd=tmp_path, check=True)
    assert root_of(tmp_path / "linked/clusters") == tmp_path / "linked"
    assert remotes_of(tmp_path) == remotes_of(tmp_path / "linked") == (URL,)
