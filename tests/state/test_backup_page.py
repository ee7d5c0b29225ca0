"""Runs the commands of docs/backup.md as they are written."""

import os
import re
import subprocess
from pathlib import Path

import yaml

from tests.pruning.support import having, maps, uids
from tests.rollouts.operating import history
from tests.rollouts.steps import hook
from tests.support import objects
from tests.support.waiting import eventually

ROOT = Path(__file__).resolve().parents[2]
CONFIRM = {"argocd.argoproj.io/sync-options": "Prune=confirm"}
APPS = ("web", "restored", "trimmed", "suspended", "failed")


def run_section(title, cluster, gitops):
    page = (ROOT / "docs" / "backup.md").read_text()
    section = page.split(f"\n## {title}\n")[1].split("\n## ")[0]
    [commands] = re.findall(r"```sh\n(.*?)```", section, re.S)
    variables = os.environ | {"KUBECONFIG": str(cluster.kubeconfig), "NS": gitops.state_namespace}
    options = {"cwd": gitops.directory, "env": variables, "capture_output": True, "text": True, "timeout": 240}
    finished = subprocess.run(["sh", "-eu", "-c", commands], **options)
    assert finished.returncode == 0, finished.stderr


def stand_in_for_the_daemon(namespace):
    """A Deployment with the shipped name and selector."""
    labels = yaml.safe_load((ROOT / "config" / "base" / "kustomization.yaml").read_text())["labels"][0]["pairs"]
    deployment = objects.deployment("gitopsd", namespace=namespace)
    deployment["spec"]["selector"]["matchLabels"] = deployment["spec"]["template"]["metadata"]["labels"] = labels
    return deployment


def test_after_an_older_backup_what_was_made_since_is_reported_whatever_its_kind(gitops, cluster, namespace):
    gitops.deploy(*maps("stays", "goes")).ok()
    cluster.create(stand_in_for_the_daemon(gitops.state_namespace))
    run_section("Back up", cluster, gitops)
    gitops.deploy(*maps("stays", "goes", "since"), objects.service_account("other-kind")).ok()
    run_section("Restore into the same cluster", cluster, gitops)
    assert cluster.get("Deployment", "gitopsd", gitops.state_namespace)["spec"]["replicas"] == 1

    report = gitops.deploy(*maps("stays")).ok()
    assert (having(report, "pruned"), having(report, "skipped")) == ({"goes"}, {"since", "other-kind"})
    assert "restored from a backup" in report["notes"][0]
    again = gitops.sync().ok()
    assert (having(again, "skipped"), again["notes"]) == ({"since", "other-kind"}, [])
    assert uids(cluster, namespace).keys() == {"stays", "since"}


def test_decisions_and_failures_outlast_a_restore_into_a_new_cluster(gitops, cluster, fresh_cluster, namespace):
    def files(version, *others):
        own = {f"{app}/all.yaml": objects.config_map(app, {"version": version}) for app in APPS}
        return own | {"restored/others.yaml": list(others) or None}

    for app in APPS:
        gitops.app(app, path=app, autoRollback=app == "web")
    installs = objects.job("install", annotations={"helm.sh/hook": "pre-install"})
    hooks = {
        "web/hook.yaml": installs,
        "restored/hook.yaml": hook(),
        "failed/hook.yaml": hook("bad", image="app:crash"),
    }
    guarded = [*maps("held", annotations=CONFIRM), *maps("approved", annotations=CONFIRM)]
    gitops.repo.commit(files("1", *guarded) | hooks | {"trimmed/more.yaml": maps("dropped")})
    api = gitops.daemon()
    api.sync()
    api.request("POST", f"{api.path_of('suspended')}/suspend")
    gitops.repo.commit(files("2", guarded[0]) | {"web/bad.yaml": objects.job("x", image="app:crash")})
    api.sync()
    eventually(lambda: api.app()["reason"] == "RolledBack", 90)
    # The finalizer keeps the approval from being carried out before the backup.
    cluster.patch("ConfigMap", "approved", namespace, {"metadata": {"finalizers": ["example.com/wait"]}})
    assert api.request("POST", f"{api.path_of('restored')}/approve")[0] == 200
    eventually(lambda: "deletionTimestamp" in cluster.get("ConfigMap", "approved", namespace)["metadata"])
    gitops.repo.commit(files("2"))
    api.request("POST", "/api/v1/sync")
    eventually(lambda: having(api.app("restored"), "held") == {"held"})
    entries = history(api)
    api.stop()
    run_section("Back up", cluster, gitops)

    fresh_cluster.create(objects.namespace(namespace))
    for obj in cluster.list("ConfigMap", namespace, "gitopsd.dev/app in (restored, trimmed)"):
        metadata = {name: obj["metadata"].get(name) for name in ("name", "namespace", "labels", "annotations")}
        fresh_cluster.create(obj | {"metadata": metadata})
    run_section("Restore into a new cluster", fresh_cluster, gitops)
    fresh_cluster.delete("Secret", "gitopsd-installation", gitops.state_namespace)
    gitops.kubeconfig = fresh_cluster.kubeconfig
    gitops.repo.commit({"trimmed/more.yaml": None})
    api = gitops.daemon()
    expected = {"web": "RolledBack", "restored": "PruneHeld", "suspended": "Suspended", "failed": "HookFailed"}
    expected["trimmed"] = "Synced"
    eventually(lambda: {name: report["reason"] for name, report in api.sync().items()} == expected, 90)

    live = {obj["metadata"]["name"]: obj for obj in fresh_cluster.list("ConfigMap", namespace, "gitopsd.dev/app")}
    assert live.keys() == {"web", "restored", "trimmed", "held", "dropped"}
    assert live["web"]["data"] == {"version": "1"}
    assert "delete it by hand" in api.app("trimmed").row("dropped")["message"]
    # Only the App that found nothing of its own was installed.
    assert [job["metadata"]["name"] for job in fresh_cluster.list("Job", namespace)] == ["install"]
    assert history(api) == entries
    api.stop()
