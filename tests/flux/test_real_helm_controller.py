"""Releases that pass between us and Flux's real helm-controller."""

import pytest

from tests.flux.awkward_values import VALUES
from tests.flux.scene import condition
from tests.helm.charts import chart
from tests.helm.releases import chart_of, hook_job, records_in, template, uids
from tests.support import objects
from tests.support.flux_controllers import FluxControllers, why_missing
from tests.support.registry import OciRegistry
from tests.support.waiting import eventually

NAMES = ("source-controller", "helm-controller")
pytestmark = pytest.mark.skipif(bool(why_missing(NAMES)), reason=why_missing(NAMES))

SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\nstringData: {password: {{ randAlphaNum 20 }} }\n"
RENDERERS = [
    {"kustomize": {"images": [{"name": "app", "newName": "mirror/app"}]}},
    {
        "kustomize": {
            "patches": [
                {
                    "target": {"name": "web", "kind": "Deployment"},
                    "patch": "- {op: add, path: /spec/replicas, value: 2}",
                }
            ]
        }
    },
]
SAME = (
    *("helmChart", "storageNamespace", "lastAttemptedRevision", "lastAttemptedConfigDigest", "lastAttemptedGeneration"),
    *("lastAttemptedReleaseAction", "observedPostRenderersDigest", "observedCommonMetadataDigest", "history"),
    "lastAttemptedRevisionDigest",
)


def from_git(flux, files, _):
    flux.repo.commit(files)
    flux.apply(flux.repository())
    return {"chart": {"spec": {"chart": "./app", "sourceRef": {"kind": "GitRepository", "name": "fleet"}}}}


def from_a_registry(flux, files, registry):
    flux.repo.commit(files)
    registry.push_chart(flux.repo.path / "app")
    layer = {"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip", "operation": "copy"}
    place = {"url": registry.url("charts/shop"), "ref": {"tag": "1.0.0"}, "insecure": True}
    flux.apply(flux.resource("OCIRepository", "shop", layerSelector=layer, **place))
    return {"chartRef": {"kind": "OCIRepository", "name": "shop"}}


@pytest.fixture
def registry(tmp_path, tools):
    with OciRegistry(tmp_path / "registry", tools) as server:
        yield server


@pytest.mark.parametrize("publish", [from_git, from_a_registry])
def test_a_release_passes_both_ways_with_no_new_revision(flux, publish, registry, tmp_path):
    namespace = flux.namespace
    hooks = hook_job("migrate", "pre-install,pre-upgrade", 5), hook_job("bye", "pre-delete"), hook_job("probe", "test")
    metadata = {"appVersion": "2", "maintainers": [{"url": "https://example.com", "name": "a"}]}
    metadata |= {"dependencies": [{"name": "part", "version": "1.0.0"}], "annotations": {"b": "<", "a": "1"}}
    files = {"templates/secret.yaml": SECRET, "templates/NOTES.txt": "Welcome & enjoy\n"}
    part = chart("app/charts/part", "part", files={"templates/main.yaml": template(objects.config_map("part"))})
    facts = objects.config_map("facts", {"colour": "{{ .Values.colour }}"})
    files = chart_of(objects.deployment("web", image="app:1"), facts, *hooks, files=files, **metadata) | part
    spec = {
        **publish(flux, files, registry),
        "test": {"enable": True},
        "postRenderers": RENDERERS,
        "commonMetadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}},
        "driftDetection": {"mode": "enabled"},
    }

    def release(colour):
        flux.cluster.patch("HelmRelease", "web", namespace, {"spec": {"values": {"colour": colour}}})

    def reconciled():
        flux.cli("reconcile", "helmrelease", "web")
        return flux.ready("HelmRelease", "web")

    def running():
        return [uids(flux.cluster, kind, namespace) for kind in ("ReplicaSet", "Job")], flux.get("Secret", "login")[
            "data"
        ]

    controllers = FluxControllers(flux.cluster.kubeconfig, tmp_path, NAMES)
    # An apply is read as YAML, which refuses some of these values.
    flux.cluster.create(flux.resource("HelmRelease", "web", values=VALUES | {"colour": "red"}, **spec))
    with controllers:
        eventually(lambda: condition(flux.get("HelmRelease", "web")).get("reason") == "TestSucceeded", 90)
        theirs = reconciled()
    before = running()

    flux.daemon()
    eventually(lambda: "gitopsd.dev/app" in flux.get("Deployment", "web")["metadata"]["labels"], 90)
    ours = reconciled()
    assert (list(records_in(flux.cluster, namespace)), running()) == ([1], before)
    assert {key: ours["status"].get(key) for key in SAME} == {key: theirs["status"].get(key) for key in SAME}
    assert condition(ours)["message"] == condition(theirs)["message"]
    entries = [sorted(one["status"]["inventory"]["entries"], key=str) for one in (ours, theirs)]
    assert entries[0] == entries[1]

    release("blue")
    ours, before = reconciled(), running()
    assert flux.installation.command("handback", "web.hr").returncode == 0
    flux.installation.running.close()
    with controllers:
        theirs = reconciled()
        assert (list(records_in(flux.cluster, namespace)), running()) == ([1, 2], before)
        assert theirs["status"]["history"] == ours["status"]["history"]
        assert "drift" not in controllers.log("helm-controller")

        release("green")
        assert reconciled()["status"]["history"][0]["version"] == 3
        assert flux.get("ConfigMap", "facts")["data"] == {"colour": "green"}
