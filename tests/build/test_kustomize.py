import base64
import os
import subprocess
import tempfile

import pytest

from gitopsd.core.syntax.yaml.reader import read_documents
from tests.build.support import app, build, config_map, fetch, origins

pytestmark = pytest.mark.usefixtures("tools")


def plugin(kind, rest):
    return f"apiVersion: builtin\nkind: {kind}\nmetadata: {{name: p}}\n{rest}\n"


def merge_patch(key):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: base}}\ndata: {{{key}: x}}\n"


def json_patch(key):
    return f"- {{op: add, path: /data/{key}, value: x}}\n"


def replacement(key):
    target = f"{{select: {{name: base}}, fieldPaths: [data.{key}], options: {{create: true}}}}"
    return f"source: {{kind: ConfigMap, name: base}}\ntargets: [{target}]\n"


TARGET = {"version": "v1", "kind": "ConfigMap", "name": "base"}
EVERY_REFERENCE = {
    "app/kustomization.yaml": {
        "Resources": ["own.yaml"],
        "bases": ["../base"],
        "components": ["../component"],
        "crds": ["crd.json"],
        "openapi": {"path": "schema.json"},
        "configurations": ["fields.yaml"],
        "patches": [{"path": "../patches/merge.yaml"}],
        "patchesJson6902": [{"path": "json.yaml", "target": TARGET}],
        "patchesStrategicMerge": ["old.yaml", merge_patch("inline")],
        "replacements": [{"path": "replacement.yaml"}],
        "configMapGenerator": [{"name": "made", "files": ["a.txt", "key=../b.bin"], "envs": ["c.env"]}],
        "secretGenerator": [{"name": "hidden", "env": "d.env"}],
        "generators": ["plugins/generator.yaml"],
        "transformers": ["../plugins", plugin("ReplacementTransformer", "replacements: [{path: second.yaml}]")],
    },
    "app/own.yaml": config_map("own"),
    "app/crd.json": "{}",
    "app/schema.json": '{"definitions": {}}',
    "app/fields.yaml": "namePrefix: [{path: metadata/name}]\n",
    "app/json.yaml": json_patch("json"),
    "app/old.yaml": merge_patch("old"),
    "app/replacement.yaml": replacement("replaced"),
    "app/second.yaml": replacement("again"),
    "app/a.txt": "kept\r\nas is",
    "app/c.env": "A=1\n",
    "app/d.env": "B=2\n",
    "app/plugins/generator.yaml": plugin("ConfigMapGenerator", "files: [e.txt]"),
    "app/e.txt": "e",
    "app/by-plugin.yaml": merge_patch("plugin"),
    "b.bin": b"\xff\x00",
    "base/kustomization.yml": "resources: [base.yaml]\n",
    "base/base.yaml": config_map("base"),
    "component/Kustomization": "kind: Component\nresources: [part.yaml]\n",
    "component/part.yaml": config_map("part"),
    "patches/merge.yaml": merge_patch("merged"),
    "plugins/kustomization.yaml": "resources: [patch.yaml]\n",
    "plugins/patch.yaml": plugin("PatchTransformer", "path: by-plugin.yaml"),
}


def assert_same_as_kustomize(result, directory):
    command = ["kustomize", "build", "--load-restrictor=LoadRestrictionsNone", str(directory)]
    printed = subprocess.run(command, capture_output=True, check=True, timeout=60).stdout
    assert [manifest.body for manifest in result.manifests] == [document.value for document in read_documents(printed)]


def test_every_kind_of_reference_builds_as_on_a_full_checkout(repo, tmp_path):
    repo.commit(EVERY_REFERENCE)
    result = build(app(), fetch(repo, tmp_path), timeout=60)
    assert len(result.manifests) == 6
    assert_same_as_kustomize(result, repo.path / "app")
    assert any("'bases' is deprecated" in note for note in result.notes)


def test_every_referenced_file_is_in_the_key(checkout):
    keys = [checkout.write(EVERY_REFERENCE).key()]
    for name in EVERY_REFERENCE:
        keys.append(checkout.write({name: (checkout.path / name).read_bytes() + b"\n"}).key())
    assert len(set(keys)) == len(keys)


def test_a_subdirectory_with_a_kustomization_is_built_as_a_whole(checkout):
    checkout.write(
        {
            "app/a.yaml": config_map("a"),
            "app/sub/kustomization.yaml": "namePrefix: x-\nresources: [b.yaml]\n",
            "app/sub/b.yaml": config_map("b"),
            "app/sub/unlisted.yaml": "{{ broken",
        }
    )
    assert origins(checkout.build()) == {"a": "app/a.yaml:1", "x-b": "app/sub/b.yaml:1"}


def test_origins_survive_renaming(checkout):
    checkout.write(
        {
            "app/kustomization.yaml": "nameSuffix: -prod\nresources: [../base]\n",
            "base/kustomization.yaml": "namePrefix: x-\nresources: [a.yaml]\nconfigMapGenerator: [{name: made}]\n",
            "base/a.yaml": config_map("web") + "---\n" + config_map("web-prod"),
        }
    )
    found = sorted(origins(checkout.build()).items())
    assert [origin for _, origin in found] == ["base/kustomization.yaml", "base/a.yaml:1", "base/a.yaml:8"]


def test_links_work_as_on_a_full_checkout(checkout, tmp_path):
    checkout.write(
        {
            "templates/kustomization.yaml": "resources: [a.yaml, base]\n",
            "shared/a.yaml": config_map("a"),
            "bases/v2/kustomization.yaml": "resources: [../b.yaml]\n",
            "bases/b.yaml": config_map("b"),
            "detour/README": "",
        }
    )
    checkout.link("app/kustomization.yaml", "../templates/kustomization.yaml").link("app/unused", tmp_path)
    checkout.link("app/a.yaml", "../detour/../shared/a.yaml").link("app/base", "../latest").link("latest", "bases/v2")
    result = checkout.build()
    assert origins(result) == {"a": "shared/a.yaml:1", "b": "bases/b.yaml:1"}
    assert_same_as_kustomize(result, checkout.path / "app")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_give_the_same_objects(checkout, encoding):
    files = {
        "app/kustomization.yaml": "resources: [é.yaml]\nconfigMapGenerator: [{name: env, envs: [a.env]}]\n",
        "app/é.yaml": config_map("a") + "---\n" + config_map("b") + "  text: |\n    last\n",
        "app/a.env": "A=é\nB=2\n",
    }
    clean = checkout.write(files).build()
    saved = {name: text.rstrip().replace("\n", "\r\n").encode(encoding) for name, text in files.items()}
    assert checkout.write(saved).build() == clean
    assert len(clean.manifests) == 3


def test_json_is_read_as_json(checkout):
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"😀": "12345e6", "on": "08"}}
    bodies = [body, {**body, "metadata": {"name": "b"}}]
    result = checkout.write({"app/kustomization.yaml": "resources: [a.json]", "app/a.json": bodies}).build()
    assert [manifest.body for manifest in result.manifests] == bodies


def test_no_resources_give_an_empty_build(checkout):
    assert checkout.write({"app/kustomization.yaml": "resources: []\n"}).build().manifests == ()


@pytest.mark.parametrize(
    ("kustomization", "resource", "message"),
    [
        (
            "resources:\n- a.yaml\n- gone.yaml",
            config_map("a"),
            "app/kustomization.yaml:3: resources: gone.yaml does not",
        ),
        ("resources: [a.yaml]", config_map("a").replace("apiV", "apiv"), "app/a.yaml:1: apiVersion is missing"),
        ("resources: [a.yaml]", config_map("a").replace("kind", " kind"), "app/a.yaml:2: invalid YAML"),
        ("resources: [a.yaml]", "[" * 10_000, "app/a.yaml:1: nesting is deeper than the limit"),
        ("resources: [a.yaml]", "version https://git-lfs.github.com/spec/v1\n", "app/a.yaml: this is a Git LFS"),
        ("resources: [a.yaml, ./a.yaml]", config_map("a"), "already registered id"),
        ("resorces: [a.yaml]", "", 'kustomize failed: invalid Kustomization: json: unknown field "resorces"'),
        ("resources: [.]", "", "in a cycle"),
        ("resources: [..]", "", ".: the directory has no kustomization.yaml"),
        ("resources: []\n---\nresources: [a.yaml]", "", "more than one document"),
        ("helmCharts: [{name: web}]", "", "app/kustomization.yaml:1: helmCharts: a Helm chart needs kustomize.e"),
        ("generators: [a.yaml]", plugin("HelmChartInflationGenerator", "name: a"), "needs kustomize.enableHelm"),
        (
            "generators: [a.yaml]",
            "apiVersion: example.com/v1\nkind: Mine\n",
            "app/a.yaml:2: Mine: only kustomize's own",
        ),
        ("transformers: [a.yaml]", plugin("PatchTransformer", "path: a\n<<: {path: b}"), "given twice"),
    ],
    ids=range(14),
)
def test_a_fault_is_named(checkout, kustomization, resource, message):
    assert message in checkout.write({"app/kustomization.yaml": kustomization, "app/a.yaml": resource}).error()


@pytest.mark.parametrize("target", ["../../outside.yaml", "{tmp}/outside.yaml", "link.yaml"])
@pytest.mark.parametrize(
    "kustomization",
    [
        "resources: [%s]",
        "RESOURCES: [%s]",
        "patches: [{path: %s}]",
        "configMapGenerator: [{name: a, files: [key=%s]}]",
        "generators: ['{apiVersion: builtin, kind: ConfigMapGenerator, metadata: {name: a}, files: [%s]}']",
    ],
)
def test_nothing_outside_the_repository_is_read(checkout, tmp_path, kustomization, target):
    (tmp_path / "outside.yaml").write_text(config_map("a"))
    checkout.link("app/link.yaml", tmp_path / "outside.yaml")
    checkout.write({"app/kustomization.yaml": kustomization % target.format(tmp=tmp_path)})
    assert "outside the repository" in checkout.error()


def test_plugin_configurations_cannot_be_patched_after_they_are_checked(checkout):
    checkout.write({"app/kustomization.yaml": "transformers: [p]", "app/p/kustomization.yaml": "patches: []"})
    assert checkout.error().startswith("app/p/kustomization.yaml:1: patches: this field is not supported")


@pytest.mark.parametrize(
    "address",
    ["https://me:hunter2@git.invalid/a//b?token=hunter2", "git@git.invalid:a/b", "git.invalid/a/b?ref=v1"],
)
def test_a_remote_base_is_refused_before_any_program_runs(checkout, monkeypatch, address):
    monkeypatch.setenv("PATH", "")
    error = checkout.write({"app/kustomization.yaml": {"resources": [address]}}).error()
    assert "git.invalid" in error
    assert any(cause in error for cause in ("has credentials", "allowRemote does not cover", "is not an https://"))
    assert "hunter2" not in error


SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {password: hunter2-value}\n"
SECRET_FAULTS = [
    {"secretGenerator": [{"name": "s", "literals": ["hunter2-value"]}]},
    {"secretGenerator": [{"name": "s", "literals": ["a=hunter2-value", "broken"]}]},
    {"secretGenerator": [{"name": "s", "envs": ["bad.env"]}]},
    {"resources": ["s.yaml"], "patches": [{"patch": "stringData: {password: hunter2-value"}]},
    {"resources": ["s.yaml"], "patches": [{"patch": "- {op: add, path: /stringData/a, value: hunter2-value}"}]},
    {"resources": ["s.yaml"], "patches": [{"path": "nameless.yaml"}]},
    {"resources": ["s.yaml"], "patchesStrategicMerge": ["kind: Secret\nstringData: {a: hunter2-value}\n"]},
    {"resources": ["s.yaml"], "patches": [{"patch": "- {op: remove, path: /metadata/name}", "target": {"name": "s"}}]},
]


@pytest.mark.parametrize("kustomization", SECRET_FAULTS)
def test_a_failure_quotes_no_secret(checkout, kustomization):
    files = {
        "app/s.yaml": SECRET,
        "app/nameless.yaml": SECRET.replace("{name: s}", "{}"),
        "app/bad.env": "A=hunter2-value\nA=hunter2-value\n",
    }
    error = checkout.write({"app/kustomization.yaml": kustomization, **files}).error()
    assert error.startswith("app/kustomization.yaml: kustomize failed: ")
    assert "hunter2" not in error
    assert base64.b64encode(b"hunter2-value").decode() not in error


@pytest.mark.parametrize(
    ("after", "message"),
    [("kill -9 $$", "killed by signal 9"), ("while :; do :; done", "kustomize did not finish within")],
)
def test_output_from_an_interrupted_run_is_never_used(checkout, tools, tmp_path, monkeypatch, after, message):
    wrapper, temporary = tmp_path / "bin" / "kustomize", tmp_path / "temporary"
    wrapper.parent.mkdir()
    temporary.mkdir()
    wrapper.write_text(f'#!/bin/sh\n"{tools.directory}/kustomize" "$@"\n{after}\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    checkout.write({"app/kustomization.yaml": "resources: [a.yaml]", "app/a.yaml": config_map("a")})
    assert message in checkout.error(timeout=60 if "kill" in after else 1)
    assert list(temporary.iterdir()) == []


def test_a_missing_kustomize_is_named(checkout, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "kustomize is not on PATH; install it" in checkout.write({"app/kustomization.yaml": "resources: []"}).error()
