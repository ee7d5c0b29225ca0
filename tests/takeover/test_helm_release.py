"""A release of the real helm: taken over, upgraded, given back, and written again."""

import json
import subprocess

import pytest

from tests.helm.charts import chart
from tests.helm.releases import records_in
from tests.support import objects
from tests.support.repo import write_files
from tests.takeover.deployers import await_pods, identities, workload

KINDS = ("Deployment", "ReplicaSet", "Pod", "Secret", "ConfigMap")
SECRET = """
{{- $old := lookup "v1" "Secret" .Release.Namespace "login" }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data:
  random: {{ randAlphaNum 20 | b64enc }}
  looked-up: {{ if $old }}{{ index $old.data "looked-up" }}{{ else }}{{ randAlphaNum 20 | b64enc }}{{ end }}
"""
SETTINGS = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\ndata: {{ toJson .Values.settings }}\n"


def files(**settings):
    deployment = workload("web", replicas=1)
    deployment["spec"]["template"]["metadata"]["annotations"] = {"checksum/login": "SUM"}
    checksum = '{{ include (print $.Template.BasePath "/login.yaml") . | sha256sum }}'
    hook = objects.config_map("hook", annotations={"helm.sh/hook": "pre-install,pre-upgrade"})
    templates = {
        "templates/main.yaml": json.dumps(deployment, indent=1).replace("SUM", checksum),
        "templates/login.yaml": SECRET,
        "templates/settings.yaml": SETTINGS,
        "templates/hook.yaml": json.dumps(hook, indent=1),
        "values.yaml": json.dumps({"settings": settings}),
    }
    return chart(files=templates)


@pytest.fixture
def helm(scene, tools, tmp_path):
    program = tools.need("helm")["helm"]

    def run(verb, *flags, **settings):
        write_files(tmp_path / "release", files(**settings))
        where = [f"--kubeconfig={scene.cluster.kubeconfig}", f"--namespace={scene.namespace}"]
        argv = [program, verb, "web", tmp_path / "release/app", *where, *flags]
        finished = subprocess.run(argv, capture_output=True, text=True, timeout=180)
        assert finished.returncode == 0, finished.stderr

    return run


@pytest.mark.parametrize(("server_side", "mode"), [("true", "report"), ("false", "allowlist")])
def test_a_release_is_taken_over_untouched_and_can_be_given_back(scene, helm, server_side, mode):
    settings, login = objects.config_map("settings"), objects.secret("login")
    helm("install", f"--server-side={server_side}", level="1", old="x")
    await_pods(scene, "web")
    before = identities(scene, *KINDS)
    app = {"path": "app", "helm": {"lifecycle": "release"}, "fieldManagers": {"mode": mode}}
    scene.gitops.repo.commit(files(level="1", old="x"))
    scene.app(**app, mode="observe")
    assert set(scene.gitops.sync().ok().actions.values()) == {"unchanged"}
    assert [write for write in scene.object_writes() if scene.namespace in write.path] == []

    scene.app(**app)
    scene.gitops.sync().ok()

    assert scene.rolled_out(workload("web")) == 1
    assert identities(scene, *KINDS) == before

    scene.gitops.repo.commit(files(level="2", new="y"))
    scene.gitops.sync().ok()
    assert scene.live(settings)["data"] == {"level": "2", "new": "y"}
    assert scene.live(login)["data"] == before["Secret", "login"][2]
    assert scene.rolled_out(workload("web")) == 1

    scene.app(**app, mode="observe")
    helm("upgrade", level="3", new="y")
    assert sorted(records_in(scene.cluster, scene.namespace)) == [1, 2, 3]
    live = scene.live(settings)
    assert (live["metadata"]["uid"], live["data"]["level"]) == (before["ConfigMap", "settings"][0], "3")
    helm("upgrade", level="3")

    scene.app(**app)
    report = scene.gitops.sync()
    assert report["reason"] == "Contested" and "helm" in report["message"]
    assert scene.live(settings)["data"] == {"level": "3"}


def test_a_release_that_gitopsd_never_upgraded_goes_back_to_server_side_helm(scene, helm):
    helm("install", "--server-side=true", level="1", old="x")
    scene.gitops.repo.commit(files(level="1", old="x"))
    scene.app(path="app", helm={"lifecycle": "release"})
    scene.gitops.sync().ok()

    assert scene.gitops.command("handback", "--all").returncode == 0
    helm("upgrade", "--force-conflicts", level="2")

    assert scene.live(objects.config_map("settings"))["data"] == {"level": "2"}
