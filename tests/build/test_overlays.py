import json
import shutil
import subprocess

import pytest

from gitopsd.core.syntax.yaml.reader import read_documents
from tests.build.support import Checkout, config_map, origins
from tests.support import objects

COMPONENT = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component"}
EVERYTHING = {
    "targetNamespace": "there",
    "namePrefix": "a-",
    "nameSuffix": "-z",
    "commonMetadata": {"labels": {"team": "08", "app": "mine"}, "annotations": {"build": "12345e6"}},
    "patches": [
        {"target": {"kind": "Deployment"}, "patch": "- {op: add, path: /spec/minReadySeconds, value: 7}"},
        {"target": {"kind": "ConfigMap", "name": "settings"}, "patch": "- {op: add, path: /data/on, value: '08'}"},
    ],
    "images": [
        {"name": "app", "newTag": "12345e6"},
        {"name": "ghcr.io/stefanprodan/podinfo", "newName": "mirror/podinfo"},
    ],
    "components": ["../extra"],
}
EXTRA = {"extra/kustomization.yaml": COMPONENT | {"resources": ["a.yaml"]}, "extra/a.yaml": config_map("extra")}


def generating(directory):
    web = objects.deployment("web")
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "settings"}}]
    kustomization = {
        "resources": ["web.yaml"],
        "namespace": "here",
        "namePrefix": "old-",
        "images": [{"name": "app", "newName": "other", "newTag": "2"}],
        "patches": [{"target": {"kind": "Deployment"}, "patch": "- {op: add, path: /spec/minReadySeconds, value: 1}"}],
        "configMapGenerator": [{"name": "settings", "literals": ["a=b"]}],
    }
    return {f"{directory}/kustomization.yaml": kustomization, f"{directory}/web.yaml": web}


def assert_same_as_flux(checkout, path, spec, tools, tmp_path):
    ours = [manifest.body for manifest in checkout.build(path, **spec).manifests]
    document = {
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
        "kind": "Kustomization",
        "metadata": {"name": "a", "namespace": "a"},
    }
    (tmp_path / "flux.yaml").write_text(json.dumps(document | {"spec": {"path": path, **spec}}))
    argv = [tools.need("flux")["flux"], "build", "kustomization", "a", "-n", "a", "--dry-run", "--path", path]
    argv += ["--kustomization-file", tmp_path / "flux.yaml"]
    finished = subprocess.run(argv, cwd=checkout.path, capture_output=True)
    assert finished.returncode == 0, finished.stderr
    theirs = [document.value for document in read_documents(finished.stdout)]
    for body in theirs:
        for name in ("name", "namespace"):
            del body["metadata"]["labels"][f"kustomize.toolkit.fluxcd.io/{name}"]

    def by_name(bodies):
        return {(body["kind"], body["metadata"].get("namespace"), body["metadata"]["name"]): body for body in bodies}

    assert len(ours) == len(theirs) > 2
    assert by_name(ours) == by_name(theirs)


@pytest.mark.parametrize(
    "files",
    [generating("app"), generating("app/inner") | {"app/a.yaml": config_map("a", "12345e6")}],
    ids=["merged into a kustomization", "over a directory"],
)
def test_the_fields_mean_what_they_mean_in_flux(checkout, files, tools, tmp_path):
    assert_same_as_flux(checkout.write(files | EXTRA), "app", EVERYTHING, tools, tmp_path)


@pytest.mark.parametrize(
    "path",
    [
        "podinfo/kustomize",
        "podinfo/deploy/webapp",
        "flux-example/apps/staging",
        "kube-prometheus/manifests",
    ],
)
def test_real_repositories_build_as_in_flux(corpus, path, tools, tmp_path):
    project, _, directory = path.partition("/")
    checkout = Checkout(shutil.copytree(corpus / project, tmp_path / project)).write(EXTRA)
    spec = EVERYTHING | {"components": ["../" * len(directory.split("/")) + "extra"]}
    if project == "kube-prometheus":  # It has namesakes in several namespaces.
        del spec["targetNamespace"]
    assert_same_as_flux(checkout, directory, spec, tools, tmp_path)


def test_plain_files_keep_their_values_and_origins_under_an_overlay(checkout, tools):
    text = (
        "apiVersion: a.dev/v1\nkind: List\nitems:\n- apiVersion: a.dev/v1\n  kind: AllowList\n  metadata: {name: a}\n"
    )
    text += "  spec: {v: [0644, 0o644, 08, 1e3, on, y, 22:22, 2024-01-02, =, "
    text += "'12345e6', '08', 'on', 'é😀', null], 9000: a}\n"
    checkout.write({"app/é.YML": text.replace("\n", "\r\n").encode("utf-16")})
    result = checkout.build(namePrefix="x-")
    assert result.manifests[0].body["spec"] == checkout.build().manifests[0].body["spec"]
    assert origins(result) == {"x-a": "app/é.YML:1"}


def test_common_metadata_alone_needs_no_program(checkout, monkeypatch):
    monkeypatch.setenv("PATH", "")
    web = objects.deployment("web")
    [built] = checkout.write({"app/a.yaml": web}).build(commonMetadata={"labels": {"a": "b"}}).manifests
    assert built.body["metadata"]["labels"]["a"] == "b"
    assert built.body["spec"] == web["spec"]


def test_a_component_counts_for_the_key_and_may_lie_below_a_plain_path(checkout, tools):
    checkout.write({"app/a.yaml": config_map("a")} | {f"app/{name}": text for name, text in EXTRA.items()})
    assert origins(checkout.build(components=["extra"])).keys() == {"a", "extra"}
    before = checkout.write(EXTRA).key(components=["../extra"])
    assert checkout.write({"extra/a.yaml": config_map("b")}).key(components=["../extra"]) != before


def test_an_empty_build_stays_empty(checkout, tools):
    assert checkout.write({"app/README.md": "a"}).build(targetNamespace="a").manifests == ()


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"components": ["../../a"]}, "components: ../../a is outside the repository"),
        ({"components": ["gone"]}, "components: gone does not exist"),
        ({"components": ["a.yaml"]}, "components: a.yaml is a file"),
        ({"patches": [{"patch": config_map("b")}]}, "app: kustomize failed: no resource matches"),
    ],
)
def test_a_bad_field_is_named(checkout, tools, spec, expected):
    assert checkout.write({"app/a.yaml": config_map("a")}).error(**spec).startswith(expected)


def test_an_alias_bomb_in_a_patch_never_reaches_kustomize(checkout, monkeypatch):
    monkeypatch.setenv("PATH", "")
    bomb = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    with pytest.raises(ValueError, match=r"of the patch: .* limit"):
        checkout.build(patches=[{"patch": bomb}])
    for kustomization in ({"patches": [{"patch": bomb}]}, {"patchesStrategicMerge": [bomb]}):
        assert "limit" in checkout.write({"app/kustomization.yaml": kustomization}).error()
