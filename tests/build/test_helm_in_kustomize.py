import base64
import hashlib
import json
import shutil
import subprocess

import pytest

from tests.support.file_server import FileServer
from tests.support.repo import write_files
from tests.support.sops import AgeKey

ENABLED = {"kustomize": {"enableHelm": True}}
ENTRY = {"name": "web", "releaseName": "mine"}
GENERATOR = {"apiVersion": "builtin", "kind": "HelmChartInflationGenerator", "metadata": {"name": "a"}}
SETTINGS = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}, namespace: {{ .Values.namespace }}}
data:
  a: {{ .Values.a | quote }}
  b: {{ .Values.b | quote }}
  namespace: {{ .Release.Namespace }}
  version: {{ .Capabilities.KubeVersion.Version }}
  kinds: "{{ .Capabilities.APIVersions.Has "apps/v1/Deployment" }}"
"""
RANDOM = """\
{{- $ca := genCA "ca" 30 }}{{ $password := randAlphaNum 20 }}
apiVersion: v1
kind: Secret
metadata: {name: tls}
stringData: {ca: {{ $ca.Cert | quote }}, password: {{ $password | quote }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: derived}
data: {ca: {{ $ca.Cert | quote }}, checksum: {{ sha256sum $password | quote }}}
"""


@pytest.fixture(autouse=True)
def _helm(tools):
    tools.need("helm")


def chart(directory, name="web", **templates):
    files = {"Chart.yaml": f"apiVersion: v2\nname: {name}\nversion: 1.2.3\n", "values.yaml": "a: default\nb: default\n"}
    files |= {f"templates/{name}.yaml": text for name, text in (templates or {"settings": SETTINGS}).items()}
    return {f"{directory}/{path}": text for path, text in files.items()}


def hook(event):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {event}, annotations: {{helm.sh/hook: {event}}}}}\n"


@pytest.mark.parametrize("form", ["helmCharts", "file", "inline"])
def test_a_local_chart_is_built_with_its_values(checkout, form):
    entry = ENTRY | {"valuesFile": "values.yaml", "valuesInline": {"b": "12345e6", "namespace": "a"}, "namespace": "b"}
    config = GENERATOR | entry | {"chartHome": "../charts"}
    kustomization = {
        "helmCharts": {"helmCharts": [entry], "helmGlobals": {"chartHome": "../charts"}},
        "file": {"generators": ["chart.yaml"]},
        "inline": {"generators": [json.dumps(config)]},
    }[form]
    checkout.write(
        chart("charts/web")
        | {"app/kustomization.yaml": json.dumps(kustomization), "app/chart.yaml": json.dumps(config)}
    )
    checkout.write({"app/values.yaml": "a: '08'\r\n".encode("utf-16")})
    [built] = checkout.build(targetNamespace="there", namePrefix="x-", **ENABLED).manifests
    assert built.body["metadata"] == {"name": "x-mine", "namespace": "there"}
    assert built.body["data"].items() >= {"a": "08", "b": "12345e6", "namespace": "there"}.items()
    before = checkout.key(**ENABLED)
    assert checkout.write({"charts/web/templates/more.yaml": hook("test")}).key(**ENABLED) != before


def test_only_install_and_upgrade_hooks_are_kept(checkout):
    hooks = {event: hook(event) for event in ("test", "pre-delete", "pre-install")}
    checkout.write(chart("app/charts/web", **hooks) | {"app/kustomization.yaml": {"helmCharts": [ENTRY]}})
    assert [manifest.body["metadata"]["name"] for manifest in checkout.build(**ENABLED).manifests] == ["pre-install"]


def test_an_overlay_goes_over_a_chart_at_the_path(checkout):
    [built] = checkout.write(chart("app")).build(nameSuffix="-z").manifests
    assert (built.body["metadata"]["name"], built.origin) == ("test-z", "app/templates/settings.yaml")


def test_encrypted_values_are_decrypted_and_kept_out_of_helms_errors(checkout, tools, tmp_path, monkeypatch):
    key = AgeKey(tools, tmp_path)
    monkeypatch.setenv("SOPS_AGE_KEY", key.private)
    kustomization = {"helmCharts": [ENTRY | {"additionalValuesFiles": ["v.yaml"], "debug": True}]}
    checkout.write(
        chart("app/charts/web")
        | {"app/kustomization.yaml": kustomization, "app/v.yaml": key.encrypt("v.yaml", "a: hunter2")}
    )
    spec = ENABLED | {"decryption": {"provider": "sops"}}
    assert checkout.build(**spec).manifests[0].body["data"]["a"] == "hunter2"
    error = checkout.write({"app/charts/web/templates/bad.yaml": '{{ fail (print "no " .Values.a) }}'}).error(**spec)
    assert error.endswith("(web/templates/bad.yaml:1:3): no ***")


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"name": "gone"}, "there is no chart at app/charts/gone"),
        ({"name": "../../../a"}, "outside the repository"),
        (
            {"name": "a", "repo": "https://charts.invalid"},
            "https://charts.invalid is remote, and kustomize.allowRemote",
        ),
        (ENTRY | {"valuesFile": "../../a"}, "outside the repository"),
        (ENTRY | {"releaseName": "--help"}, "releaseName must start with"),
        (ENTRY | {"version": 1.1}, "version must be text"),
        (ENTRY | {"valuesInlin": {}}, "no field 'valuesInlin'"),
    ],
)
def test_a_bad_entry_is_named(checkout, entry, expected):
    error = checkout.write(chart("app/charts/web") | {"app/kustomization.yaml": {"helmCharts": [entry]}}).error(
        **ENABLED
    )
    assert error.startswith("app/kustomization.yaml:")
    assert expected in error


def test_a_chart_comes_from_an_allowed_repository_and_helm_fetches_nothing(checkout, tmp_path):
    def package(name):
        subprocess.run(["helm", "package", name], cwd=tmp_path, check=True, capture_output=True)
        return (tmp_path / f"{name}-1.2.3.tgz").read_bytes()

    with FileServer() as server:
        write_files(tmp_path, chart("web") | chart("sub", "sub", a=hook("post-install")))
        schema = json.dumps({"$ref": f"{server.url}/schema.json"})
        write_files(tmp_path, {"web/values.schema.json": schema})
        write_files(tmp_path, {"web/charts/sub-1.2.3.tgz": package("sub")})
        archive = server.files["/web.tgz"] = package("web")
        listed = {"name": "web", "version": "1.2.3", "urls": ["web.tgz"], "digest": hashlib.sha256(archive).hexdigest()}
        server.files["/index.yaml"] = json.dumps({"apiVersion": "v1", "entries": {"web": [listed]}}).encode()
        checkout.write({"app/kustomization.yaml": {"helmCharts": [ENTRY | {"repo": server.url, "version": "1.2.x"}]}})
        result = checkout.build(kustomize={"enableHelm": True, "allowRemote": [f"{server.url}/*"]})
    assert {manifest.body["metadata"]["name"] for manifest in result.manifests} == {"mine", "post-install"}
    assert server.requests == ["/index.yaml", "/web.tgz"]


def test_random_values_hold_still_and_the_chart_sees_the_real_cluster(gitops, cluster):
    def data(kind, name):
        return json.loads(cluster.kubectl("get", kind, name, "-n", gitops.namespace, "-o", "json").stdout)["data"]

    gitops.app(**ENABLED)
    gitops.repo.commit(
        chart("charts/web", settings=SETTINGS, random=RANDOM) | {"kustomization.yaml": {"helmCharts": [ENTRY]}}
    )
    gitops.sync().ok()
    first, settings = (data("secret", "tls"), data("configmap", "derived")), data("configmap", "mine")
    assert settings["version"] == json.loads(cluster.kubectl("get", "--raw", "/version").stdout)["gitVersion"]
    assert (settings["kinds"], settings["namespace"]) == ("true", gitops.namespace)

    shutil.rmtree(gitops.directory / "cache")
    gitops.repo.commit({"kustomization.yaml": {"helmCharts": [ENTRY | {"valuesInline": {"a": "new"}}]}})
    gitops.sync().ok()
    assert data("configmap", "mine")["a"] == "new"
    assert (data("secret", "tls"), data("configmap", "derived")) == first

    cluster.kubectl("delete", "secret", "tls", "-n", gitops.namespace)
    gitops.sync().ok()
    secret, derived = data("secret", "tls"), data("configmap", "derived")
    assert (secret["ca"], derived["ca"]) == (first[0]["ca"], first[1]["ca"])
    assert secret["password"] != first[0]["password"]
    assert derived["checksum"] == hashlib.sha256(base64.b64decode(secret["password"])).hexdigest()
