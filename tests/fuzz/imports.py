"""Targets for the importers. They are given a file, so they ask no cluster and run no program."""

import tempfile
from pathlib import Path

import orjson

from gitopsd.core.errors import GitopsdError
from gitopsd.core.spec.settings import Settings
from gitopsd.importers import argocd, flux, printing
from gitopsd.importers.reading import ObjectReader
from tests.fuzz.target import target
from tests.importing import argocd_support as argo
from tests.importing import flux_objects as theirs


def _imports(convert, data):
    with tempfile.NamedTemporaryFile(suffix=".yaml") as file:
        file.write(data)
        file.flush()
        try:
            result = convert(ObjectReader(Settings("state", Path("unused")), Path(file.name)))
        except GitopsdError:
            return False
    result.finish("observe")
    report = printing.as_json(result)  # It raises unless what was made loads as a configuration.
    assert orjson.dumps(report)
    assert all(one["became"] or one["lost"] or one["notes"] for one in report["objects"]), "nothing is dropped silently"
    return bool(result.documents)


_NAMED = {"name": "a"}
_PATCH = {"target": {"kind": "Service"}, "patch": "- {op: remove, path: /spec}"}
_KUSTOMIZATION = theirs.kustomization(
    "a",
    path="./apps",
    dependsOn=[{"name": "b"}],
    patches=[_PATCH],
    images=[{"name": "a", "newTag": "1"}],
    postBuild={"substitute": {"A": "b"}, "substituteFrom": [{"kind": "Secret", **_NAMED}]},
    decryption={"provider": "sops", "secretRef": _NAMED},
    healthChecks=[{"apiVersion": "apps/v1", "kind": "Deployment", **_NAMED}],
) | {"status": {"inventory": {"entries": [{"id": "flux-system_b_kustomize.toolkit.fluxcd.io_Kustomization"}]}}}
_RELEASE = theirs.release(
    template={"version": "1.x", "valuesFiles": ["a.yaml"]},
    values={"a": [1]},
    valuesFrom=[{"kind": "Secret", "targetPath": "a.b", **_NAMED}],
    install={"createNamespace": True, "crds": "Skip", "remediation": {"retries": 3}},
    driftDetection={"mode": "enabled", "ignore": [{"paths": ["/spec/replicas"], "target": {"kind": "Deployment"}}]},
    postRenderers=[{"kustomize": {"patches": [_PATCH]}}],
    targetNamespace="web",
)
_ALERTING = [
    theirs.flux("Provider", "a", type="slack", channel="ops", secretRef=_NAMED),
    theirs.flux("Alert", "a", providerRef=_NAMED, eventSources=[{"kind": "Kustomization", "name": "*"}]),
]


@target(
    [theirs.git(secretRef=_NAMED), _KUSTOMIZATION, theirs.kustomization("b", labels=theirs.applied_by("a"))],
    [theirs.charts(), _RELEASE],
    [theirs.git(ignore="/*", verify={"secretRef": _NAMED}), theirs.kustomization("a"), *_ALERTING],
    [
        theirs.flux("OCIRepository", "a", url="oci://charts.example.com/a", ref={"tag": "1.0.0"}),
        theirs.release(chartRef={"kind": "OCIRepository", **_NAMED}),
    ],
    takes_documents=True,
)
def flux_import(data):
    return _imports(flux.convert, data)


_HELM = {"values": "a: [1]", "valueFiles": ["$v/a.yaml"], "parameters": [{"name": "a[1].b", "value": "{1,2}"}]}
_CHART = {"repoURL": "charts.example.com", "chart": "web", "targetRevision": "1.x", "helm": _HELM}
_POLICY = {
    "automated": {"prune": True},
    "syncOptions": ["CreateNamespace=true"],
    "retry": {"backoff": {"duration": "5s"}},
}
_DIFFERENCE = {"kind": "Deployment", "jsonPointers": ["/a"], "jqPathExpressions": ['.a[] | select(.name == "b").c']}
_WINDOW = {"kind": "deny", "schedule": "0 17 * * 5", "duration": "1h", "applications": ["*"]}
_GENERATORS = [
    {"list": {"elements": [{"id": "x"}]}},
    {"git": {"repoURL": argo.URL, "revision": "HEAD", "directories": [{"path": "apps/*"}]}},
]


@target(
    [
        argo.application(
            source={"kustomize": {"images": ["a=b:1"], "replicas": [{"name": "a", "count": 1}], "patches": [_PATCH]}},
            syncPolicy=_POLICY,
            ignoreDifferences=[_DIFFERENCE],
        ),
        argo.argo("AppProject", "default", {"syncWindows": [_WINDOW], "sourceRepos": ["*"]}),
    ],
    [argo.application(sources=[_CHART, {"repoURL": argo.URL, "targetRevision": "v1.0.0", "ref": "v"}])],
    [
        argo.application(source={"directory": {"recurse": True, "include": "{a,b}/*.yaml"}}),
        argo.secret("a", "repository", url=argo.URL, username="a", password="b"),
    ],
    [argo.application_set([{"matrix": {"generators": _GENERATORS}}], "{{id}}-{{path[0]}}", {"path": "{{path}}"})],
    [argo.application_set(_GENERATORS[:1], "{{.id}}", goTemplate=True)],
    takes_documents=True,
)
def argocd_import(data):
    return _imports(argocd.convert, data)
