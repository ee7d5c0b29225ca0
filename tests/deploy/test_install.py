import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from tests.deploy.installs import install, new_name, run_install
from tests.deploy.pod import running_pod, secret_data
from tests.helm.charts import chart
from tests.helm.releases import records_in
from tests.support import objects

ROOT = Path(__file__).parents[2]
URL = "https://127.0.0.1:1/fleet.git"
"""For commands that are refused before they fetch."""
RELEASE = {"lifecycle": "release"}


def first_app(config_map):
    """The specs of the Source and the App."""
    [text] = config_map["data"].values()
    return [document["spec"] for document in yaml.safe_load_all(text)]


def test_running_it_again_keeps_the_token_credentials_image_and_edits(cluster, remote, tmp_path):
    home = new_name()
    (tmp_path / "password").write_text("open sesame\n")
    flags = ["--image=registry.example.com/gitopsd:7", "--overlay=high-availability"]
    first = install(cluster, home, *flags, f"--git-password-file={tmp_path}/password", url=remote.url)
    [(file, text)] = cluster.get("ConfigMap", "gitopsd-config", home)["data"].items()
    name, token = file.removesuffix(".yaml"), secret_data(cluster, "gitopsd-api-token", home)["token"]
    assert "get secret gitopsd-api-token" in first.stdout and "port-forward" in first.stdout
    assert token not in first.stdout + first.stderr and "sesame" not in first.stdout + first.stderr
    edited = {file: text + "  prune: false\n"}
    cluster.patch("ConfigMap", "gitopsd-config", home, {"data": edited})

    again = install(cluster, home, url=remote.url).stdout
    assert "created" not in again and "configured" not in again
    assert secret_data(cluster, name, home) == {"username": "git", "password": "open sesame"}

    install(cluster, home, url=remote.url, GITOPSD_GIT_PASSWORD="rotated")
    assert secret_data(cluster, name, home) == {"username": "git", "password": "rotated"}
    assert secret_data(cluster, "gitopsd-api-token", home) == {"token": token}
    assert cluster.get("ConfigMap", "gitopsd-config", home)["data"] == edited
    spec = cluster.get("Deployment", "gitopsd", home)["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (2, flags[0].split("=")[1])
    assert "other rights" in install(cluster, home, "--overlay=one-namespace", url=remote.url, status=2).stderr


def test_late_credentials_reach_the_source_and_an_existing_namespace_is_left_alone(cluster, namespace, remote):
    before = cluster.get("Namespace", namespace)
    assert "No gitopsd image is published" in install(cluster, namespace, url=remote.url).stderr
    install(cluster, namespace, url=remote.url, GITOPSD_GIT_PASSWORD="late")
    [text] = cluster.get("ConfigMap", "gitopsd-config", namespace)["data"].values()
    source, _ = yaml.safe_load_all(text)
    assert secret_data(cluster, source["spec"]["secretRef"]["name"], namespace)["password"] == "late"
    assert cluster.get("Namespace", namespace) == before


def test_a_chart_is_installed_as_a_release(cluster, namespace, repo, remote, tools, tmp_path):
    tools.need("helm")
    repo.commit(chart())
    remote.login = ("git", "open sesame")
    flags = ["--overlay=one-namespace", "--path=app"]
    install(cluster, namespace, *flags, url=remote.url, GITOPSD_GIT_PASSWORD="open sesame")
    with running_pod(cluster, namespace, tmp_path) as pod:
        [app] = pod.synced().values()
    assert app["ready"], app
    assert [record["info"]["status"] for record in records_in(cluster, namespace).values()] == ["deployed"]


@pytest.mark.parametrize(
    ("path", "helm"), [("app", RELEASE), ("link", RELEASE), (".", None), ("both", None), ("missing", None)]
)
def test_only_a_path_that_is_built_as_a_chart_becomes_a_release(repo, remote, path, helm):
    (repo.path / "link").symlink_to("app")
    repo.commit(chart() | chart("both", files={"kustomization.yaml": "resources: []"}))
    finished = run_install("--export", f"--url={remote.url}", f"--path={path}")
    [config_map] = [obj for obj in yaml.safe_load_all(finished.stdout) if obj["metadata"]["name"] == "gitopsd-config"]
    assert first_app(config_map)[1].get("helm") == helm
    assert "could not be read" not in finished.stderr


@pytest.mark.parametrize("was_chart", [True, False])
def test_running_it_again_keeps_the_lifecycle(cluster, namespace, repo, remote, was_chart):
    plain = {"app": None, "app/all.yaml": objects.config_map("plain")}
    repo.commit(chart())
    repo.commit({} if was_chart else plain)
    install(cluster, namespace, "--path=app", url=remote.url)
    repo.commit(plain if was_chart else chart())
    remote.requests.clear()
    for variables in ({}, {"GITOPSD_GIT_PASSWORD": "late"}):
        install(cluster, namespace, "--path=app", url=remote.url, **variables)
        source, app = first_app(cluster.get("ConfigMap", "gitopsd-config", namespace))
        assert ("secretRef" in source, app.get("helm")) == (bool(variables), RELEASE if was_chart else None)
    assert remote.requests == []


def test_a_repository_that_cannot_be_read_is_reported_and_stops_nothing(cluster, namespace, repo, remote):
    repo.commit(chart())
    remote.login = ("git", "another")
    finished = install(cluster, namespace, "--path=app", url=remote.url, GITOPSD_GIT_PASSWORD="sesame")
    assert "could not be read" in finished.stderr and "lifecycle: release" in finished.stderr
    assert "sesame" not in finished.stderr
    assert "helm" not in first_app(cluster.get("ConfigMap", "gitopsd-config", namespace))[1]


def test_kubectl_takes_the_export(cluster, remote):
    home = new_name()
    exported = install(cluster, home, "--export", url=remote.url, GITOPSD_GIT_PASSWORD="x").stdout
    assert cluster.kubectl("apply", "--server-side", "--validate=strict", "-f", "-", input=exported).stderr == ""
    assert len(cluster.list("Secret", home)) == 2
    assert cluster.get("ClusterRoleBinding", f"gitopsd-{home}")["subjects"][0]["namespace"] == home


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "--url URL"),
        (["--url=/srv/fleet.git"], "a Pod cannot read"),
        (["--url=https://me:sesame@git.example.com/fleet.git"], "may not hold credentials"),
        (["--url=git@git.example.com:fleet.git"], "needs --git-identity-file"),
        ([f"--url={URL}", "--git-password-file=sesame"], "--git-password-file: cannot read"),
        ([f"--url={URL}", "--git-username=me"], "needs --git-password-file"),
        ([f"--url={URL}", "--image="], "Write --image"),
        ([f"--url={URL}", "--overlay=one-namespace", "-n", "other"], "leave out --namespace"),
    ],
)
def test_bad_input_is_refused(arguments, complaint):
    finished = run_install("--export", *arguments)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert complaint in finished.stderr and "sesame" not in finished.stderr


def test_it_says_that_it_needs_kustomize(tmp_path):
    assert "kustomize is not on PATH" in run_install("--export", f"--url={URL}", PATH=str(tmp_path)).stderr


def test_the_wheel_carries_the_manifests_and_the_page(tools, remote, tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", f"--outdir={tmp_path}", ROOT]
    subprocess.run(build, check=True, capture_output=True, timeout=200)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    argv = [sys.executable, "-m", "gitopsd", "install", "--export", f"--url={remote.url}"]
    exported = subprocess.run(argv, cwd=tmp_path / "site", capture_output=True, text=True, timeout=200)
    assert "kind: Deployment" in exported.stdout, exported.stderr
    assert (tmp_path / "site/gitopsd/manifests/base/deployment.yaml").is_file()
    packed, written = (sorted(os.listdir(root / "gitopsd/web/page/static")) for root in (tmp_path / "site", ROOT))
    assert packed == written
