"""The real kustomize and helm, run as Argo CD runs them, say what an imported App has to build."""

import subprocess

import pytest
import yaml

from tests.build.support import Checkout, LocalArtifact, build, config_map
from tests.importing.argocd_support import URL, Imported, application
from tests.support.repo import write_files

DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: a, image: "a:0"}, {name: b, image: "b:0"}, {name: c, image: "host:5000/c:0"}]
"""
DIGEST = "sha256:" + "ab" * 32


def built(directory, *objects):
    imported = Imported(directory.parent, *objects)
    assert imported.losses == []
    result = build(imported.configuration.app_named("web"), LocalArtifact(directory))
    return sorted((manifest.body for manifest in result.manifests), key=lambda body: body["metadata"]["name"])


def run(directory, *argv):
    text = subprocess.run(argv, cwd=directory, check=True, capture_output=True, text=True, timeout=120).stdout
    return sorted(filter(None, yaml.safe_load_all(text)), key=lambda body: body["metadata"]["name"])


@pytest.fixture
def tree(tmp_path):
    return tmp_path / "repo"


@pytest.mark.parametrize(
    ("directory", "expected"),
    [
        (None, "a b"),
        ({"recurse": True}, "a b c d"),
        ({"recurse": True, "include": "*.yaml", "exclude": "{a.yaml,sub/deep/*}"}, "c"),
        ({"include": "{*.yml,sub/c.yaml}"}, "b"),
    ],
)
def test_a_directory_yields_the_files_that_argo_cd_reads(tree, directory, expected):
    files = {"a": "a.yaml", "b": "b.yml", "c": "sub/c.yaml", "d": "sub/deep/d.yaml"}
    write_files(tree / "app", {path: config_map(name) for name, path in files.items()})
    bodies = built(tree, application(source={"directory": directory}))
    assert [body["metadata"]["name"] for body in bodies] == expected.split()


@pytest.mark.parametrize(
    ("switches", "flags"),
    [
        ({}, []),
        ({"labelWithoutSelector": True, "labelIncludeTemplates": True}, ["--without-selector", "--include-templates"]),
    ],
)
def test_kustomize_options_do_what_kustomize_edit_does(tools, tree, switches, flags):
    tools.need("kustomize")
    own = {
        "resources": ["web.yaml"],
        "namePrefix": "own-",
        "commonLabels": {"team": "own", "kept": "yes"},
        "commonAnnotations": {"kept": "yes"},
        "images": [{"name": "a", "newName": "own"}],
        "replicas": [{"name": "web", "count": 9}],
    }
    component = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "resources": ["map.yaml"]}
    write_files(tree, {"app/kustomization.yaml": own, "app/web.yaml": DEPLOYMENT})
    write_files(tree / "extra", {"kustomization.yaml": component, "map.yaml": config_map("extra")})
    images, patch = (
        ["a:1", "b=host:5000/other:2", f"host:5000/c@{DIGEST}"],
        "- {op: add, path: /spec/paused, value: true}",
    )
    options = {
        "namePrefix": "eu-",
        "nameSuffix": "-2",
        "namespace": "there",
        "images": images,
        "components": ["../extra"],
        "replicas": [{"name": "web", "count": "3"}],
        "commonLabels": {"team": "$ARGOCD_APP_NAME", "tier": "front"},
        "forceCommonLabels": True,
        "commonAnnotations": {"cost": "$5"},
        "patches": [{"target": {"kind": "Deployment"}, "patch": patch}],
    }
    ours = built(tree, application(source={"kustomize": options | switches}))
    for edit in (
        ["set", "nameprefix", "--", "eu-"],
        ["set", "namesuffix", "--", "-2"],
        ["set", "image", *images],
        ["set", "replicas", "web=3"],
        ["add", "label", "--force", *flags, "team:web", "tier:front"],
        ["add", "annotation", "cost:$5"],
        ["set", "namespace", "--", "there"],
        ["add", "patch", "--kind", "Deployment", "--patch", patch],
        ["add", "component", "../extra"],
    ):
        subprocess.run(["kustomize", "edit", *edit], cwd=tree / "app", check=True, capture_output=True, timeout=120)
    assert ours == run(tree, "kustomize", "build", "app")


def test_helm_options_do_what_helm_template_does(tools, tree):
    tools.need("helm")
    template = (
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }}-{{ .Release.Namespace }}}\n"
        "data: {values: {{ toJson .Values | quote }}}\n"
    )
    inline = "inline: 1\nover: inline\nhosts: [{name: a, port: 1}]\n"
    files = {
        "app/Chart.yaml": {"apiVersion": "v2", "name": "shop", "version": "1.0.0"},
        "app/values.yaml": {"gone": 1, "kept": 1},
        "app/prod.yaml": {"over": "file", "first": "prod"},
        "app/templates/map.yaml": template,
        "app/crds/crd.yaml": config_map("skipped"),
        "env/eu.yaml": {"first": "eu"},
        "inline.yaml": inline,
    }
    write_files(tree, files)
    plain = {"count": "3", "zero": "0", "octal": "007", "minus": "-4", "float": "1.5", "switch": "TRUE", "gone": "null"}
    plain |= {"list": "{a,2}", "quoted": '"a"', r"dotted\.key": "", "hosts[0].name": "b", "over": "set", "s": "x"}
    helm = {
        "releaseName": "release",
        "skipCrds": True,
        "valueFiles": ["prod.yaml", "missing.yaml", "$values/env/eu.yaml"],
        "ignoreMissingValueFiles": True,
        "values": inline,
        "parameters": [
            {"name": "s", "value": "true", "forceString": True},
            {"name": "commas", "value": "$ARGOCD_APP_NAME,b$$"},
            *({"name": name, "value": value} for name, value in plain.items()),
        ],
    }
    sources = [{"repoURL": URL, "path": "app", "helm": helm}, {"repoURL": URL, "ref": "values"}]
    assert built(tree, application(sources=sources)) == run(
        tree,
        *("helm", "template", "app", "--name-template=release", "--namespace=shop", "--set-string=s=true"),
        *(f"--set={name}={value}" for name, value in (plain | {"commas": r"web\,b$"}).items()),
        *("--values=app/prod.yaml", "--values=env/eu.yaml", "--values=inline.yaml"),
    )


def test_a_parent_builds_its_own_objects_and_not_its_children(tools, tree):
    tools.need("kustomize")
    child = application("child", metadata={"labels": {"app.kubernetes.io/instance": "web"}})
    write_files(tree / "app", {"child.yaml": child, "map.yaml": config_map("own")})
    assert [body["metadata"]["name"] for body in built(tree, application(), child)] == ["own"]


def test_the_build_key_covers_only_the_files_that_are_read(tree):
    checkout = Checkout(tree).write({"app/a.yaml": config_map("a")})
    directory, helm = (
        {"recurse": False, "exclude": ["b.*"]},
        {"valuesFiles": ["v.yaml"], "ignoreMissingValuesFiles": True},
    )
    checkout.write(
        {"chart/Chart.yaml": {"apiVersion": "v2", "name": "shop", "version": "1.0.0"}, "chart/.helmignore": "v.yaml"}
    )
    plain, chart = checkout.key(directory=directory), checkout.key("chart", helm=helm)
    assert plain != checkout.key()
    checkout.write({"app/b.yaml": "[", "app/sub/c.yaml": "[", "chart/v.yaml": {"a": 1}})
    assert checkout.key(directory=directory) == plain
    assert checkout.key("chart", helm=helm) != chart
