"""What an import of a working copy cannot see fails it, and what is not in Flux's objects themselves is still found."""

import json
import subprocess

import pytest
import yaml

from tests.importing.flux_objects import URL, charts, git, gitopsd, imported, kustomization, release, write
from tests.support import objects

CLUSTER = "clusters/one"


@pytest.fixture(autouse=True)
def _kustomize(tools):
    tools.need("kustomize")


def clone_of(url, root, files):
    for arguments in (["init", "-q"], ["remote", "add", "origin", url]):
        subprocess.run(["git", *arguments], cwd=write(root, files), check=True)
    return root


def from_source(kind, name):
    return {"sourceRef": {"kind": kind, "name": name}}


@pytest.mark.parametrize("variables", [None, {"substitute": {"A": "b"}}])
def test_a_failed_build_is_listed_with_its_cause(variables, tmp_path):
    files = {
        f"{CLUSTER}/all.yaml": [git(), kustomization("apps", path="apps", postBuild=variables)],
        "apps/kustomization.yaml": "resources: [web.yaml, missing.yaml]",
        "apps/web.yaml": [release()],
    }
    result = imported(write(tmp_path, files) / CLUSTER)
    assert (result.lost, result.is_complete) == ({("apps", "spec.path")}, False)
    assert any("missing.yaml does not exist" in entry for entry in result.header)
    assert "pruneGuard" not in result.spec("apps")


def test_each_path_that_was_not_looked_into_is_named(tmp_path):
    sealed = "ENC[AES256_GCM,data:a,type:str]"
    kustomizations = [
        kustomization("elsewhere", **from_source("GitRepository", "other")),
        *(kustomization(name, path=name) for name in ("remote", "sealed", "plain")),
        kustomization("far", path="remote", kubeConfig={"secretRef": {"name": "far"}}),
    ]
    files = {
        f"{CLUSTER}/all.yaml": [git(), git("other", url="https://git.example.com/other"), *kustomizations],
        "remote/kustomization.yaml": "resources: [https://example.com/a.yaml, https://example.com/b//c, d.yaml]",
        "remote/d.yaml": [charts(), release()],
        "sealed/a.yaml": [{"apiVersion": sealed, "kind": sealed, "metadata": {"name": sealed}, "sops": {}}],
        "plain/a.yaml": [objects.config_map("a")],
    }
    result = imported(write(tmp_path, files) / CLUSTER)
    assert (result.unseen.keys(), result.lost, result.is_complete) == ({"elsewhere", "remote", "sealed"}, set(), False)
    assert "web" in result.names()
    assert not any("pruneGuard" in result.spec(name) for name in result.names())
    from_a_file = imported(tmp_path / CLUSTER / "all.yaml")
    assert from_a_file.is_complete and "unseen path" in from_a_file.text


def test_other_objects_in_the_clusters_directory_need_a_kustomization_that_applies_them(tmp_path):
    files = {f"{CLUSTER}/all.yaml": [git(), objects.namespace("shop")]}
    [unseen] = imported(write(tmp_path, files) / CLUSTER).report["unseen"]
    assert "has 1 object besides Flux's" in unseen
    write(tmp_path, {f"{CLUSTER}/root.yaml": [kustomization("root", path=f"./{CLUSTER}")]})
    assert imported(tmp_path / CLUSTER).is_complete


def test_a_mirrors_clone_fails_until_the_flag_says_which_repository_it_is(tmp_path):
    files = {
        f"{CLUSTER}/all.yaml": [git("config"), kustomization("a", path="a", **from_source("GitRepository", "config"))],
        "a/all.yaml": [charts(), release()],
    }
    cluster = clone_of("https://mirror.example.com/fleet", tmp_path, files) / CLUSTER
    blind = gitopsd("import", "flux", cluster)
    assert blind.returncode == 1
    assert b"--local-source GitRepository/flux-system/config" in blind.stderr
    told = gitopsd("import", "flux", cluster, "--local-source", URL, "-o", "json")
    assert told.returncode == 0, told.stderr
    assert "web" in [document["metadata"]["name"] for document in json.loads(told.stdout)["documents"]]
    mistyped = gitopsd("import", "flux", cluster, "--local-source", "GitRepository/confi")
    assert (mistyped.returncode, mistyped.stdout) == (2, b"")
    assert b"leads to GitRepository/flux-system/confi" in mistyped.stderr


@pytest.mark.parametrize("holder", ["FluxInstance", "HelmRelease", "ConfigMap"])
def test_the_flux_operators_root_objects_and_flags_are_taken_from_its_instance(holder, tmp_path):
    flag = "--feature-gates=DefaultToRetryOnFailure=true"
    gate = f"- op: add\n  path: /spec/template/spec/containers/0/args/-\n  value: {flag}"
    patches = [
        {"target": {"kind": "Deployment", "name": "(helm-controller|source-controller)"}, "patch": gate},
        {"target": {"kind": "GitRepository"}, "patch": "- {op: add, path: /spec/ignore, value: /docs}"},
    ]
    instance = {
        "sync": {"name": "home", "url": URL, "ref": "refs/heads/main", "path": CLUSTER, "pullSecret": "auth"},
        "distribution": {"version": "2.9.x"},
        "cluster": {"multitenant": True},
        "kustomize": {"patches": patches},
    }
    values = {"instance": instance}
    holders = {
        "FluxInstance": objects.manifest(
            "fluxcd.controlplane.io/v1", holder, "flux", namespace="flux-system", spec=instance
        ),
        "HelmRelease": release("flux", {"chart": "flux-instance"}, values=values),
        "ConfigMap": objects.config_map("flux", {"values.yaml": yaml.safe_dump(values)}, namespace="flux-system"),
    }
    user = kustomization("a", path="a", postBuild={"substitute": {"A": "b"}}, **from_source("GitRepository", "home"))
    files = {
        f"{CLUSTER}/all.yaml": [holders[holder], user],
        "a/all.yaml": [charts(), release()],
    }
    result = imported(clone_of(URL, tmp_path, files) / CLUSTER)
    source = {"url": URL, "ref": {"name": "refs/heads/main"}, "secretRef": {"name": "auth"}, "ignore": "/docs"}
    assert source.items() <= result.spec("home", "Source").items()
    assert [result.spec(name)["serviceAccountName"] for name in ("home", "a")] == ["kustomize-controller", "default"]
    assert result.spec("web")["helm"]["install"]["strategy"] == {"name": "RetryOnFailure"}
    assert "unset" not in result.spec("a")["postBuild"]  # From 2.9 on, Flux is as strict as our default.
    assert (result.unseen, result.report["unseen"]) == ({}, [])


def marked(value, policy):
    return f'{value} # {{"$imagepolicy": "flux-system:{policy}"}}'


def with_markers(bodies, **markers):
    text = yaml.safe_dump_all(bodies)
    for name, (value, policy) in markers.items():
        text = text.replace(name, marked(value, policy))
    return text


def test_an_image_marker_follows_its_value_through_overlays(tmp_path):
    base = [
        release(values={"image": "IMAGE", "tags": ["TAG"], "fixed": "web:1"}),
        release("same", values={"image": "web:1"}),
    ]
    apps = kustomization("apps", path="prod", images=[{"name": "db", "newTag": "TAG"}])
    files = {
        f"{CLUSTER}/all.yaml": with_markers([git(), charts(), apps], TAG=('"1.0"', "db:tag")),
        "base/kustomization.yaml": "resources: [all.yaml]",
        "base/all.yaml": with_markers(base, IMAGE=("web:1", "base"), TAG=("&tag 7", "web:tag")),
        "prod/kustomization.yaml": "{resources: [../base], patches: [{path: web.yaml}]}",
        "prod/web.yaml": with_markers([release(values={"image": "IMAGE"})], IMAGE=("web:1", "prod")),
    }
    result = imported(write(tmp_path, files) / CLUSTER)
    assert {line.strip() for line in result.text.splitlines() if "$imagepolicy" in line} == {
        marked('newTag: "1.0"', "db:tag"),
        marked("image: web:1", "prod"),
        marked("- 7", "web:tag"),
    }
    assert result.text.count("$imagepolicy") == 3
    assert result.spec("web")["helm"]["values"] == {"image": "web:1", "tags": [7], "fixed": "web:1"}
    assert result.is_complete
    from_a_file = imported(
        write(tmp_path, {"all.yaml": files["base/all.yaml"] + "---\n" + json.dumps(charts())}) / "all.yaml"
    )
    assert marked("image: web:1", "base") in from_a_file.text


def test_an_image_marker_on_a_variable_is_listed(tmp_path):
    inline = kustomization("inline", path="a", postBuild={"substitute": {"V": "TAG"}})
    held = kustomization("held", path="b", postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": "tags"}]})
    top = [git(), charts(), inline, held, objects.config_map("tags", {"V": "TAG"}, namespace="flux-system")]
    files = {f"{CLUSTER}/all.yaml": with_markers(top, TAG=("v1", "web:tag"))}
    files |= {f"{name}/a.yaml": [release(name, values={"tag": "${V}"})] for name in "ab"}
    result = imported(write(tmp_path, files) / CLUSTER)
    assert result.lost == {("inline", ""), ("held", "spec.postBuild.substituteFrom[0].name")}
    assert any("spec.postBuild.substitute.V has an image marker" in entry for entry in result.header)


def test_an_image_marker_on_a_part_of_a_value_is_listed(tmp_path):
    target = {
        "select": {"kind": "HelmRelease"},
        "fieldPaths": ["spec.values.image"],
        "options": {"delimiter": ":", "index": 1},
    }
    replacement = {"sourceValue": "TAG", "targets": [target]}
    files = {
        f"{CLUSTER}/all.yaml": [git(), charts(), kustomization("a", path="a")],
        "a/kustomization.yaml": with_markers(
            [{"resources": ["a.yaml"], "replacements": [replacement]}], TAG=("v2", "web:tag")
        ),
        "a/a.yaml": [release(values={"image": "web:v1"})],
    }
    result = imported(write(tmp_path, files) / CLUSTER)
    assert (result.spec("web")["helm"]["values"], result.lost) == ({"image": "web:v2"}, {("web", "")})
    assert "$imagepolicy" not in result.text
