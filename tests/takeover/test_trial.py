"""Observing beside the old tool, under real roles."""

import subprocess
from pathlib import Path

import pytest
import yaml

from gitopsd.core.fields.equivalence import could_become
from gitopsd.core.fields.fieldset import MISSING
from tests.ownership.scene import fields, in_container
from tests.support import objects
from tests.support.admission import needs_policies
from tests.support.waiting import eventually
from tests.takeover.deployers import DEPLOYERS, workload

OVERLAY = Path(__file__).parents[2] / "config/trial"
RESOURCES = {"requests": {"cpu": 0.5, "memory": "1024Mi"}}
GIT = [
    workload("flux", resources=RESOURCES),
    workload("helm3", resources=RESOURCES),
    objects.service("same"),
    objects.secret("login"),
    objects.config_map("missing"),
]


@pytest.fixture
def _no_policy_left(scene):
    """The server would evaluate it for every later write."""
    yield
    for kind in ("ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"):
        scene.cluster.delete(kind, scene.gitops.state_namespace)


def start_trial(scene, change=lambda manifest: manifest, kinds=("Role", "RoleBinding", "Policy", "PolicyBinding")):
    """Installs the overlay's rights and policy under names of this test's own, and returns the account's name."""
    home = scene.gitops.state_namespace
    scene.cluster.create(objects.namespace(home))
    built = subprocess.run(["kustomize", "build", OVERLAY], capture_output=True, text=True, check=True).stdout
    for manifest in yaml.safe_load_all(built.replace("gitopsd-system", home).replace("gitopsd-trial", home)):
        if manifest["kind"].endswith(kinds):
            scene.cluster.apply(change(manifest))
    scene.app(mode="observe", fieldManagers={"mode": "report"})
    scene.commit(*GIT)
    DEPLOYERS["flux"].write(scene, workload("flux", resources=RESOURCES, workingDir="/left"))
    for manifest in GIT[1:4]:
        DEPLOYERS["helm3"].write(scene, manifest)
    scene.update(GIT[0], in_container(env=[{"name": "DEBUG", "value": "1"}]), "debug-script", "strategic")
    scene.update(GIT[1], in_container(image="app:2"), "kubectl-set", "strategic")

    token = yaml.safe_load(scene.cluster.kubeconfig_for(home, "gitopsd").read_text())["users"]
    through_proxy = yaml.safe_load(Path(scene.proxy.kubeconfig).read_text())
    through_proxy["users"][0]["user"] = token[0]["user"]
    scene.gitops.kubeconfig = scene.gitops.directory / "trial.kubeconfig"
    scene.gitops.kubeconfig.write_text(yaml.safe_dump(through_proxy))
    account = f"--as=system:serviceaccount:{home}:gitopsd"
    eventually(lambda: scene.kubectl("get", "deployments", account))
    return account


def assert_findings(report):
    assert report["reason"] == "OutOfSync", report["message"]
    app = ".spec.template.spec.containers[name=app]"
    left = {("debug-script", f"{app}.env[name=DEBUG]"), ("kustomize-controller", f"{app}.workingDir")}
    assert (report.row("flux")["action"], fields(report.row("flux"), "reported")) == ("unchanged", left)
    changes = [change for change in report.row("helm3")["changes"] if "gitopsd.dev" not in change["path"]]
    assert [(change["from"], change["to"]) for change in changes] == [("app:2", "app:1")]
    assert report.row("helm3")["reported"] == report.row("same")["reported"] == []
    assert report.row("same")["action"] == "unchanged"
    assert report.row("missing")["message"].startswith("would be created")


@needs_policies
@pytest.mark.usefixtures("_no_policy_left")
def test_the_trial_overlay_allows_a_full_report_and_refuses_every_write(scene):
    account = start_trial(scene)

    def refused():
        arguments = ("-n", scene.namespace, "create", "-f-", account)
        probe = objects.config_map("") | {"metadata": {"generateName": "probe-"}}
        return "on trial" in scene.cluster.kubectl(*arguments, input=yaml.safe_dump(probe), check=False).stderr

    eventually(refused, 60)
    api = scene.gitops.daemon(leader_election=True)
    report = eventually(lambda: api.app()["objects"] and api.app(), 60)
    assert_findings(report)
    assert report["notes"] == [] and report.row("login")["action"] == "unchanged"
    api.stop()
    assert scene.object_writes() == []

    scene.app(mode="sync")
    assert "on trial" in scene.gitops.sync()["message"]
    assert scene.live(GIT[-1]) is None and "gitopsd" not in scene.managers(GIT[0])


def test_a_role_that_only_reads_still_finds_drift_and_says_what_it_cannot_judge(scene):
    def read_only(manifest):
        for rule in manifest["rules"] if manifest["kind"] == "ClusterRole" else ():
            rule["verbs"] = ["get", "list", "watch"]
            rule["resources"] = [name for name in rule["resources"] if name != "secrets"]
        return manifest

    start_trial(scene, read_only, kinds=("Role", "RoleBinding"))
    report = scene.gitops.sync()
    assert_findings(report)
    assert report.row("same")["unverified"] and report.row("login")["action"] == "skipped"
    no_dry_run, no_read = report["notes"]
    assert "no dry-run" in no_dry_run and "login" in no_read and "nothing is judged" in no_read
    assert scene.object_writes() == []


@pytest.mark.parametrize(
    ("declared", "live", "keys", "expected"),
    [
        ("1000m", "1", ("limits", "cpu"), True),
        ("1G", "1Gi", ("limits", "memory"), False),
        ("1.0", "1", ("data", "version"), False),
        (False, MISSING, ("hostNetwork",), True),
        ([{"name": "a"}], [{"name": "a", "apiGroup": ""}], ("subjects",), True),
        ([{"name": "a"}], [{"name": "a"}, {"name": "b"}], ("subjects",), False),
        ({"app": "a"}, {"app": "a", "more": "b"}, ("selector",), False),
    ],
)
def test_without_the_server_only_its_known_rewrites_are_forgiven(declared, live, keys, expected):
    assert could_become(declared, live, keys) is expected
