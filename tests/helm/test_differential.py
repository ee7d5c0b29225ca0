"""The same charts, through the same steps, with the real helm and with `lifecycle: release`."""

import pytest

from tests.helm.charts import chart
from tests.helm.differential import WithGitopsd, WithHelm, differences
from tests.helm.releases import chart_of, hook, hook_job, template, when
from tests.support import objects
from tests.support.objects import config_map, deployment, job, pod, secret, service, service_account
from tests.support.proxy import FaultProxy

RELEASE = {key: f"{{{{ .Release.{key} }}}}" for key in ("Name", "Revision", "IsInstall", "IsUpgrade", "Service")}
COLOUR = "{{ .Values.colour }}"


def plain(version):
    """Reads the release's history, drops and adds objects, keeps one, and has notes and a subchart."""
    kept = config_map("kept", annotations={"helm.sh/resource-policy": "keep"})
    files = {
        "values.yaml": "colour: red\n",
        ".helmignore": "*.bak\n",
        "templates/NOTES.txt": "{{ .Release.Name }} is {{ .Values.colour }} at revision {{ .Release.Revision }}.\n",
        "templates/migrate.yaml": when(".Release.IsUpgrade", job("migrate-{{ .Release.Revision }}")),
        "templates/login.yaml": "# A comment.\n"
        + template(objects.manifest("v1", "Secret", "login", stringData={"user": COLOUR})),
        **chart("charts/db", "db"),
    }
    only_now = config_map(f"only-in-{version[0]}")
    shop = (
        deployment("shop", image=f"app:{version}"),
        service("shop"),
        config_map("facts", RELEASE | {"colour": COLOUR}),
    )
    return chart_of(*shop, kept, only_now, version=version, files=files, appVersion=version)


def with_hooks(version):
    """Has hooks for every event, of equal and different weights, with each delete policy."""
    return chart_of(
        config_map("facts", {"colour": COLOUR, "version": version}),
        service_account("runner", **hook("pre-install,pre-upgrade", -5, "hook-succeeded")),
        objects.manifest("rbac.authorization.k8s.io/v1", "Role", "runner:reads", **hook("pre-install", -5)),
        hook_job("b-second", "pre-install,pre-upgrade", 1),
        hook_job("a-first", "pre-install,pre-upgrade", 1, "before-hook-creation,hook-succeeded"),
        secret("a-first", **hook("pre-install", 1)),
        hook_job("a-last", "pre-install,pre-upgrade", 10, "hook-succeeded,hook-failed"),
        config_map("no-weight", {"colour": COLOUR}, **hook("pre-install,post-upgrade", "")),
        hook_job("installed", "post-install"),
        pod("upgraded", **hook("post-upgrade", 0, "hook-succeeded")) | {"spec": _runs_once()},
        hook_job("before-rollback", "pre-rollback"),
        hook_job("after-rollback", "post-rollback", 0, "hook-succeeded"),
        hook_job("before-delete", "pre-delete"),
        config_map("before-delete", **hook("pre-delete", -1, "hook-succeeded")),
        hook_job("after-delete", "post-delete"),
        hook_job("never-run", "test"),
        version=version,
        files={"values.yaml": "colour: red\n"},
    )


def awkward(version):
    """Has what only a sloppy chart has, and helm takes all the same."""
    return chart_of(
        config_map("facts", {"colour": COLOUR, "version": version}),
        service_account("twice"),
        service_account("twice"),
        config_map("prepare", {"for": "install"}, **hook("pre-install")),
        config_map("prepare", {"for": "upgrade"}, **hook("pre-upgrade")),
        config_map("odd-policy", **hook("pre-install,pre-upgrade", "heavy", "whenever")),
        config_map("argo", annotations={"argocd.argoproj.io/hook": "Skip", "argocd.argoproj.io/sync-wave": "soon"}),
        version=version,
        files={"values.yaml": "colour: red\n"},
    )


def _runs_once(image="app:1"):
    return pod("any", image=image)["spec"] | {"restartPolicy": "Never"}


@pytest.fixture
def ours(cluster, proxy, proxied, helm, home):
    return WithGitopsd(proxied, cluster, proxy, proxied.namespace, helm, home)


@pytest.fixture
def theirs(cluster, helm, home):
    with FaultProxy(cluster) as proxy:
        yield WithHelm(cluster, proxy, cluster.new_namespace(), helm, home)


@pytest.fixture
def compare(theirs, ours):
    def compare(step):
        expected, found = theirs.snapshot(), ours.snapshot()
        assert not (differing := differences(expected, found)), "\n".join([f"after the {step}:", *differing])
        return found

    return compare


@pytest.mark.parametrize("chart_at", [plain, with_hooks, awkward])
def test_a_release_has_the_objects_hooks_and_records_that_helm_gives_it(chart_at, repo, theirs, ours, compare):
    for step, version, values in (
        ("install", "1.0.0", {}),
        ("change of values", "1.0.0", {"colour": "blue"}),
        ("upgrade", "2.0.0", {"colour": "blue"}),
    ):
        repo.commit(chart_at(version))
        theirs.deploy(repo.path / "app", values)
        ours.deploy({"values": values}).ok()
        assert "objects" in compare(step).hooks

    theirs.roll_back()
    ours.roll_back()
    assert compare("rollback").printed["status"] == [4, "deployed", "Rollback to 2"]

    theirs.remove()
    ours.remove()
    assert "ConfigMap/facts" not in compare("removal").objects


def failing(event):
    """With the tag `crash`, a hook fails after one that succeeded, and the chart has one more object."""
    check = pod("check", **hook(event, 1)) | {"spec": _runs_once("app:{{ .Values.tag }}")}
    return chart_of(
        config_map("facts", {"tag": "{{ .Values.tag }}"}),
        config_map("prepare", **hook(f"{event},pre-rollback,pre-delete", 0, "hook-succeeded")),
        check,
        files={"templates/more.yaml": when('eq .Values.tag "crash"', config_map("more"))},
    )


LAST = {"remediation": {"remediateLastFailure": True}}


@pytest.mark.parametrize(
    ("tags", "flag", "settings", "statuses"),
    [
        (["crash"], "--history-max=5", {}, ["failed"]),
        (["crash"], "--rollback-on-failure", {"install": LAST}, []),
        (["v1", "crash"], "--rollback-on-failure", {"upgrade": LAST}, ["superseded", "failed", "deployed"]),
        (["v1", "crash"], "--cleanup-on-fail", {"upgrade": {"cleanupOnFail": True}}, ["deployed", "failed"]),
        (["v1", "v2", "crash"], "--history-max=2", {"maxHistory": 2}, ["deployed", "failed"]),
    ],
    ids=["left", "uninstalled", "rolled back", "cleaned up", "trimmed"],
)
def test_a_failure_leaves_what_it_leaves_with_helm(repo, theirs, ours, compare, tags, flag, settings, statuses):
    repo.commit(failing("post-install" if tags == ["crash"] else "post-upgrade"))
    for tag in tags:
        theirs.deploy(repo.path / "app", {"tag": tag}, flag, succeeds=tag != "crash")
        assert ours.deploy({"values": {"tag": tag}, **settings})["ready"] == (tag != "crash")
        found = compare(f"tag {tag}")
    assert [record["info"]["status"] for record in found.records.values()] == statuses


def test_a_failing_test_is_recorded_as_helm_records_it(repo, theirs, ours, compare):
    repo.commit(failing("test"))
    theirs.deploy(repo.path / "app", {"tag": "crash"})
    assert theirs.helm.run("test", "web", check=False).returncode != 0
    assert ours.deploy({"values": {"tag": "crash"}, "test": True})["failed"]
    assert compare("test").printed["status"][1] == "deployed"
