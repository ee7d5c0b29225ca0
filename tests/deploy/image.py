"""Run by `make image-test` alone, since building takes minutes. IMAGE_BASE names a base in place of debootstrap's."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support import objects

ROOT = Path(__file__).parents[2]
LOCAL_AUTHORITIES = Path("usr/local/share/ca-certificates")
USER = 65532

pytestmark = pytest.mark.timeout(1800)


def run(*argv, check=True):
    environment = os.environ | {"BUILDAH_ISOLATION": "chroot"}
    finished = subprocess.run(list(map(str, argv)), capture_output=True, text=True, env=environment, timeout=1500)
    assert not check or finished.returncode == 0, finished.stdout[-3000:] + finished.stderr[-3000:]
    return finished


def debian_base(buildah, directory):
    container = run(*buildah, "from", "scratch").stdout.strip()
    run("debootstrap", "--variant=minbase", "bookworm", directory)
    if ("/" / LOCAL_AUTHORITIES).is_dir():  # A package mirror may need them.
        shutil.copytree("/" / LOCAL_AUTHORITIES, directory / LOCAL_AUTHORITIES, dirs_exist_ok=True)
    run(*buildah, "add", container, directory, "/")
    run(*buildah, "commit", "--rm", container, "localhost/base")
    return "localhost/base"


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    """Runs a command as the image's own user. Only /tmp and the cache are writable, as in the Pod."""
    assert os.geteuid() == 0 and shutil.which("buildah"), "this needs root, buildah and debootstrap"
    directory = tmp_path_factory.mktemp("image")
    buildah = ["buildah", "--storage-driver=vfs", f"--root={directory}/store", f"--runroot={directory}/run"]
    base = os.environ.get("IMAGE_BASE") or debian_base(buildah, directory / "base")
    run(*buildah, "build", f"--build-arg=BASE={base}", "--tag=localhost/gitopsd", ROOT)
    container = run(*buildah, "from", "localhost/gitopsd").stdout.strip()
    # buildah has no read-only root, but it can mount every directory that the user could write to over itself.
    root = Path(run(*buildah, "mount", container).stdout.strip())
    volumes = [f"--volume={root / name}:/{name}:ro" for name in ("home", "opt", "usr", "var")]
    for mount in ("/tmp", "/var/cache/gitopsd"):
        scratch = tmp_path_factory.mktemp("volume")
        os.chown(scratch, USER, USER)
        volumes.append(f"--volume={scratch}:{mount}")

    def inside(*command, given=None, check=True):
        shared = [f"--volume={given}:/mnt:ro"] if given else []
        return run(*buildah, "run", *volumes, *shared, container, "--", *command, check=check)

    inside.entrypoint = json.loads(run(*buildah, "inspect", container).stdout)["OCIv1"]["config"]["Entrypoint"]
    return inside


def test_it_runs_as_the_pods_user_who_cannot_write_to_the_image(inside):
    assert inside("id", "-u").stdout == f"{USER}\n"
    assert "Read-only file system" in inside("touch", "/var/tmp/file", check=False).stderr
    assert inside.entrypoint[0] == "tini"


def test_it_has_the_programs_at_their_pinned_versions(inside):
    pins = dict(re.findall(r"ARG (\w+)_VERSION=(\S+)", (ROOT / "Dockerfile").read_text()))
    assert pins["KUSTOMIZE"] in inside("kustomize", "version").stdout
    assert pins["HELM"] in inside("helm", "version").stdout
    assert pins["SOPS"] in inside("sops", "--disable-version-check", "--version").stdout
    assert pins["COSIGN"] in inside("cosign", "version").stdout
    assert tuple(map(int, re.findall(r"\d+", inside("git", "--version").stdout)[:2])) >= (2, 32)
    assert "OpenSSH" in inside("ssh", "-V").stderr
    assert "GnuPG" in inside("gpg", "--version").stdout
    assert "GnuPG" in inside("gpgv", "--version").stdout


def test_it_carries_the_manifests(inside):
    exported = inside(*inside.entrypoint, "install", "--export", "--url=https://git.example.com/fleet.git").stdout
    assert "Deployment" in [document["kind"] for document in yaml.safe_load_all(exported)]


def test_it_syncs_a_kustomization_and_a_chart(inside, cluster, namespace, repo, tmp_path):
    repo.commit(
        {
            "overlay/kustomization.yaml": {"namePrefix": "built-", "resources": ["settings.yaml"]},
            "overlay/settings.yaml": objects.config_map("settings"),
            "chart/Chart.yaml": {"apiVersion": "v2", "name": "chart", "version": "1.0.0"},
            "chart/templates/settings.yaml": objects.config_map("rendered"),
        }
    )
    run("git", "clone", "--bare", "--no-local", repo.url, tmp_path / "fleet.git")
    (tmp_path / "kubeconfig").write_text(cluster.kubectl("config", "view", "--raw", "--flatten").stdout)
    run("chown", "-R", f"{USER}:{USER}", tmp_path)
    for path in ("overlay", "chart"):
        flags = ["--url=/mnt/fleet.git", f"--path={path}", "-n", namespace, f"--state-namespace={namespace}"]
        inside(*inside.entrypoint, "sync", "--kubeconfig=/mnt/kubeconfig", *flags, given=tmp_path)
    assert cluster.get("ConfigMap", "built-settings", namespace)
    assert cluster.get("ConfigMap", "rendered", namespace)
