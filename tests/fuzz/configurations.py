"""Targets for the configuration."""

from pathlib import Path

from gitopsd.config.app_sets import AppSets
from gitopsd.config.documents import ConfigText, read_configuration
from gitopsd.core.errors import ConfigError
from gitopsd.core.spec.app import DEPLOYED_FIELDS, AppSpec
from gitopsd.core.syntax.yaml.reader import read_documents
from gitopsd.core.syntax.yaml.writer import write_documents
from gitopsd.source.local import LocalArtifact
from tests.fuzz.target import target

_CONFIG = Path(__file__).parents[2] / "config"


def _document(kind, **spec):
    return {"apiVersion": "gitopsd.dev/v1", "kind": kind, "metadata": {"name": "a", "labels": {"a": "b"}}, "spec": spec}


_NAMED = {"name": "a"}
_SOURCE = _document("Source", url="https://git.example.com/a.git")
_TUNED_SOURCE = _document(
    "Source", url="../fleet", ref={"semver": "^1"}, verify={"mode": "HEAD", "secretRef": _NAMED}, ignore="docs/\n!a[b]"
)
_BUILDING = _document(
    "App",
    sourceRef=_NAMED,
    path="apps/web",
    targetNamespace="web",
    namePrefix="a-",
    components=["../c"],
    images=[{"name": "web", "newTag": "1"}],
    patches=[{"target": {"kind": "Service"}, "patch": "- {op: remove, path: /spec}"}],
    postBuild={"substitute": {"A": "b"}, "substituteFrom": [{"kind": "Secret", **_NAMED}]},
    kustomize={"allowRemote": ["https://git.example.com/*"]},
    helm={
        "chart": {"repo": "oci://charts.example.com/a", "name": "web", "version": "1.x"},
        "values": {"a": [1]},
        "valuesFrom": [{"kind": "Secret", "targetPath": "a.b[0]", **_NAMED}],
    },
)
_ROLLING = _document(
    "App",
    sourceRef=_NAMED,
    timeout="5m",
    fieldManagers={"mode": "allowlist", "allow": ["a*"]},
    ignore=[{"target": {"kind": "Deployment", "name": "web"}, "paths": ["/spec/replicas"]}],
    pruneGuard={"maxPercent": 50, "protectedKinds": ["Namespace"]},
    dependsOn=[{"name": "b"}],
    healthCheckExprs=[{"apiVersion": "example.com/v1", "kind": "A", "current": "status.ready == true"}],
    windows=[{"kind": "deny", "schedule": "0 17 * * 5", "duration": "64h", "timeZone": "Europe/Berlin"}],
    kubeConfig={"secretRef": _NAMED},
)
_LIST = {"list": {"elements": [{"id": "x", "in": "crds"}, {"id": "y", "in": "none"}]}}
_GIT = {"git": {"sourceRef": _NAMED, "directories": [{"path": "{{.in}}"}], "values": {"v": "{{.path.basename}}"}}}
_FILES = {"git": {"sourceRef": _NAMED, "files": [{"path": "exam*.yaml"}, {"path": "b", "exclude": True}]}}
_SET = _document(
    "AppSet",
    generators=[
        {"matrix": {"generators": [_LIST, _GIT]}},
        {"merge": {"mergeKeys": ["id"], "generators": [_LIST, _LIST]}},
        _FILES,
    ],
    template={"metadata": {"name": "a-{{.id}}"}, "spec": {"sourceRef": _NAMED, "path": "{{.in}}"}},
)
_NOTIFIER = _document("Notifier", type="webhook", address="https://chat.example.com/a", events=["failed"], apps=["*"])


@target(
    (_CONFIG / "example.yaml").read_bytes(),
    *([_SOURCE, document] for document in (_BUILDING, _ROLLING, _SET)),
    [_TUNED_SOURCE, _NOTIFIER],
    takes_documents=True,
)
def configuration(data):
    try:
        loaded = read_configuration([ConfigText("a.yaml", data)], "state")
    except ConfigError as error:
        assert all(line.startswith("a.yaml:") for line in error.message.split("\n")[:1000]), "each mistake has a place"
        return False
    rewritten = write_documents(document.value for document in read_documents(data)).encode()
    assert read_configuration([ConfigText("a.yaml", rewritten)], "state") == loaded
    expanded = AppSets().expand(loaded, lambda _: LocalArtifact(_CONFIG))
    assert expanded.apps.keys() >= loaded.apps.keys()
    for app in expanded.apps.values():
        stored = app.spec.model_dump_json(include=DEPLOYED_FIELDS, by_alias=True, exclude_unset=True)
        restored = AppSpec.model_validate_json(stored)
        assert all(getattr(restored, name) == getattr(app.spec, name) for name in DEPLOYED_FIELDS), "as in a rollback"
    return True
