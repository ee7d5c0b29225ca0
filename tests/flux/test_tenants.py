"""Flux's lockdown flags and `serviceAccountName` confine a tenant as they do under Flux."""

import pytest
import yaml

from tests.flux.test_kustomization_builds import controller
from tests.flux.test_kustomization_secrets import decrypting
from tests.support import objects
from tests.support.file_server import FileServer
from tests.support.sops import ONLY_DATA, AgeKey
from tests.support.waiting import eventually

_RBAC = "rbac.authorization.k8s.io"


def account(name, namespace, where=None, resources=("configmaps",)):
    """It may do anything to these resources in one namespace, by default its own, and nothing else."""
    rules, where = [{"apiGroups": [""], "resources": list(resources), "verbs": ["*"]}], where or namespace
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
    }
    return [
        objects.service_account(name, namespace=namespace),
        objects.manifest(f"{_RBAC}/v1", "Role", name, namespace=where, rules=rules),
        objects.manifest(f"{_RBAC}/v1", "RoleBinding", name, namespace=where, **binding),
    ]


def test_an_account_is_impersonated_for_the_objects_and_need_not_read_the_secrets(flux, tools, tmp_path):
    key = AgeKey(tools, tmp_path)
    other = flux.cluster.new_namespace()
    encrypted = key.encrypt("a.yaml", yaml.safe_dump(flux.config_map("a", a="decrypted-${WORD}")), *ONLY_DATA)
    flux.repo.commit(
        {
            "web/a.yaml": encrypted,
            "outside/a.yaml": objects.config_map("outside", namespace=other),
            "borrowing/a.yaml": flux.config_map("borrowing", a="${WORD}"),
        }
    )

    def variables(name):
        return {"postBuild": {"substituteFrom": [{"kind": "Secret", "name": name}]}}

    flux.apply(
        controller("--default-service-account=tenant", "--no-cross-namespace-refs=true"),
        *account("tenant", flux.namespace),
        objects.secret("own", {"a.agekey": key.private}, namespace=flux.namespace),
        objects.secret("words", {"WORD": "first"}, namespace=flux.namespace),
        objects.secret("theirs", {"WORD": "private"}, namespace=other),
        flux.repository(),
        flux.repository(namespace=other),
        flux.kustomization("web", **decrypting("own"), **variables("words")),
        flux.kustomization("outside"),
        flux.kustomization("rightless", "borrowing", serviceAccountName="default"),
        flux.kustomization("borrowing", targetNamespace=other, **variables("theirs")),
        flux.kustomization("crossing", "web", sourceRef={"kind": "GitRepository", "name": "fleet", "namespace": other}),
    )
    flux.daemon()

    flux.ready("Kustomization", "web")
    assert flux.get("ConfigMap", "a")["data"] == {"a": "decrypted-first"}
    assert f"serviceaccount:{flux.namespace}:tenant" in flux.fails("Kustomization", "outside")["message"]
    assert f"serviceaccount:{flux.namespace}:default" in flux.fails("Kustomization", "rightless")["message"]
    assert f"{flux.namespace}/theirs does not exist" in flux.fails("Kustomization", "borrowing")["message"]
    flux.fails("Kustomization", "crossing", reason="AccessDenied")
    assert flux.get("ConfigMap", "outside", other) is None and flux.get("ConfigMap", "borrowing") is None

    flux.apply(objects.secret("words", {"WORD": "second"}, namespace=flux.namespace))
    eventually(lambda: flux.get("ConfigMap", "a")["data"] == {"a": "decrypted-second"})


def test_a_tenant_s_releases_read_their_values_and_wait_for_each_other_under_a_waiting_parent(flux):
    target = flux.cluster.new_namespace()
    template = yaml.safe_dump(objects.config_map("{{ .Release.Name }}", {"word": "{{ .Values.word }}"}))
    usual = {
        "chart": {"spec": {"chart": "./chart", "sourceRef": {"kind": "GitRepository", "name": "fleet"}}},
        "valuesFrom": [{"kind": "Secret", "name": "values"}],
        "serviceAccountName": "tenant",
        "targetNamespace": target,
        "storageNamespace": target,
    }
    needs = [{"name": "first", "readyExpr": "dep.status.history[0].chartVersion == '1.0.0'"}]
    releases = [
        flux.resource("HelmRelease", "first", releaseName="first", **usual),
        flux.resource("HelmRelease", "second", releaseName="second", dependsOn=needs, **usual),
    ]
    chart = {"apiVersion": "v2", "name": "chart", "version": "1.0.0"}
    flux.repo.commit({"chart/Chart.yaml": chart, "chart/templates/a.yaml": template, "apps/all.yaml": releases})
    flux.apply(
        *account("tenant", flux.namespace, target, ("configmaps", "secrets")),
        flux.repository(),
        flux.kustomization("apps", wait=True),
    )
    flux.daemon()
    eventually(lambda: flux.get("HelmRelease", "second"))
    flux.fails("HelmRelease", "first")
    flux.fails("HelmRelease", "second", reason="DependencyNotReady")
    flux.reaches("Kustomization", "apps", "Unknown")

    flux.apply(objects.secret("values", {"values.yaml": "word: unreadable"}, namespace=flux.namespace))

    flux.ready("Kustomization", "apps")
    assert flux.get("ConfigMap", "second", target)["data"] == {"word": "unreadable"}


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
def test_a_kubeconfig_skips_no_check_and_a_build_fetches_nothing_against_the_controller_s_flags(flux, tools):
    tools.need("kustomize")
    flux.apply(*account("deployer", flux.namespace))
    kubeconfig = yaml.safe_load(flux.cluster.kubeconfig.read_text())
    kubeconfig["clusters"][0]["cluster"] = {"server": flux.cluster.url, "insecure-skip-tls-verify": True}
    with FileServer() as files:
        files.files["/a.yaml"] = yaml.safe_dump(flux.config_map("remote")).encode()
        remote = {"resources": [f"{files.url}/a.yaml"]}
        flux.repo.commit({"far/a.yaml": flux.config_map("far"), "remote/kustomization.yaml": remote})
        flux.apply(
            controller("--no-remote-bases"),
            objects.secret("far", {"value.yaml": yaml.safe_dump(kubeconfig)}, namespace=flux.namespace),
            flux.repository(),
            flux.kustomization("far", kubeConfig={"secretRef": {"name": "far"}}, serviceAccountName="deployer"),
            flux.kustomization("cloud", "far", kubeConfig={"configMapRef": {"name": "far"}}),
            flux.kustomization("remote"),
        )
        flux.daemon()
        assert "certificate" in flux.fails("Kustomization", "far")["message"]
        assert "spec.kubeConfig" in flux.fails("Kustomization", "cloud")["message"]
        flux.fails("Kustomization", "remote", reason="BuildFailed")
        assert not files.requests

        flux.apply(controller("--insecure-kubeconfig-tls"))
        for name in ("far", "remote"):
            eventually(lambda name=name: flux.get("ConfigMap", name))
