"""A daemon whose builds wait for memory, or outgrow their cap, goes on with its other Apps."""

import os
import threading

from gitopsd.build import builder, memory
from gitopsd.core.limits import MIB
from tests.drift.support import edit, value_of
from tests.pruning.support import uids
from tests.support import objects
from tests.support.waiting import eventually


def large_app(name):
    """Its size in Git makes it too large to be built beside another, within 256 MiB."""
    comments = f"# {'x' * 97}\n" * 50_000
    return {
        f"{name}/kustomization.yaml": "resources: [a.yaml]",
        f"{name}/a.yaml": f"{comments}{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}",
    }


def test_large_builds_that_wait_hold_no_worker(gitops, cluster, namespace, tools, monkeypatch):
    tools.need("kustomize")
    large = [f"large-{number}" for number in range(6)]
    gitops.app(path="web")
    for name in large:
        gitops.app(name, path=name)
    files = {path: text for name in large for path, text in large_app(name).items()}
    gitops.repo.commit(files | {"web/all.yaml": objects.config_map("settings")})
    build, tried, built, release = builder.build, set(), [], threading.Event()

    def slow_build(app, *arguments, **options):
        tried.add(app.key.name)
        result = build(app, *arguments, **options)
        if app.key.name in large:
            built.append(app.key.name)
            release.wait(120)
        return result

    monkeypatch.setattr(builder, "build", slow_build)
    daemon = gitops.daemon(concurrency=8, build_memory=256 * MIB)
    try:
        eventually(lambda: built and tried >= set(large), 60)
        daemon.ready()
        edit(cluster, namespace)
        eventually(lambda: value_of(cluster, namespace) == "value")
        revision = gitops.repo.commit({"web/all.yaml": objects.config_map("settings", {"key": "newer"})})
        assert daemon.sync("web").ok()["revision"] == revision
        assert len(built) == 1
    finally:
        release.set()
    assert all(report["ready"] for report in daemon.sync().values())
    assert sorted(built) == large


def test_a_build_over_its_cap_fails_alone_and_is_not_run_again(gitops, tools, tmp_path):
    helm, runs = tools.need("helm")["helm"], tmp_path / "runs"
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/helm").write_text(f'#!/bin/sh\necho "$1" >> {runs}\nexec {helm} "$@"\n')
    (tmp_path / "bin/helm").chmod(0o755)
    gitops.app(path="web")
    gitops.app("greedy", path="greedy", helm={"lifecycle": "template"}, retryInterval="1s")
    gitops.repo.commit(
        {
            "web/all.yaml": objects.config_map("settings"),
            "greedy/Chart.yaml": "{apiVersion: v2, name: greedy, version: 1.0.0}",
            "greedy/templates/a.yaml": '{{ repeat 2000000000 "x" | len }}',
        }
    )
    daemon = gitops.daemon_process("--build-memory=128Mi", PATH=f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def failures():
        return [line for line in daemon.log() if line.get("reason") == "LimitExceeded"]

    daemon.ready()
    eventually(failures, 60)
    before = runs.read_text()
    report = daemon.sync("greedy")
    assert report["reason"] == "LimitExceeded"
    assert report["message"].startswith("greedy: helm needs more memory than the limit of 96 MiB for one build")
    assert runs.read_text() == before

    gitops.repo.commit({"greedy/templates/a.yaml": objects.config_map("modest")})
    daemon.sync("greedy").ok()


def on_a_large_base(gitops, names):
    gitops.remove("web")
    for name in names:
        gitops.app(name, path=name)
    overlays = {
        f"{name}/kustomization.yaml": {"namePrefix": f"{name}-", "resources": ["../base", "../old"]} for name in names
    }
    old = {"old/kustomization.yaml": "resources: [a.yaml]", "old/a.yaml": objects.config_map("old")}
    gitops.repo.commit(overlays | large_app("base") | old)
    daemon = gitops.daemon(concurrency=8, build_memory=256 * MIB)
    assert all(report["ready"] for report in daemon.sync().values())
    return daemon


def test_large_apps_that_need_each_others_claims_all_prune(gitops, cluster, namespace, monkeypatch):
    monkeypatch.setattr(memory, "_KEPT_FOR", 3600)
    daemon = on_a_large_base(gitops, "abcd")
    gitops.repo.commit({"old/a.yaml": objects.config_map("new")})
    assert all(report["ready"] for report in daemon.sync().values())
    assert uids(cluster, namespace).keys() == {f"{app}-{name}" for app in "abcd" for name in ("base", "new")}


def test_an_app_that_waits_for_memory_says_so_and_is_repaired(gitops, cluster, namespace, monkeypatch):
    daemon = on_a_large_base(gitops, "ab")
    build, built, release = builder.build, [], threading.Event()

    def slow_build(app, *arguments, **options):
        result = build(app, *arguments, **options)
        built.append(app.key.name)
        release.wait(120)
        return result

    monkeypatch.setattr(builder, "build", slow_build)
    gitops.repo.commit({"old/a.yaml": objects.config_map("old", {"key": "newer"})})
    daemon.request("POST", "/api/v1/sync")
    try:
        [waiting] = {"a", "b"} - set(eventually(lambda: built, 60))
        eventually(lambda: daemon.app(waiting)["message"].startswith("waiting for memory"))
        assert not daemon.app(waiting)["ready"]
        edit(cluster, namespace, f"{waiting}-old")
        eventually(lambda: value_of(cluster, namespace, f"{waiting}-old") == "value")
    finally:
        release.set()
    eventually(lambda: value_of(cluster, namespace, f"{waiting}-old") == "newer", 60)
