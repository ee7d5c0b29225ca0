"""Imports from a repository and from a cluster, judged by the real flux program and the real API server."""

import json
import subprocess

import pytest
import yaml

from gitopsd.config.documents import ConfigText, read_configuration
from gitopsd.core.errors import ConfigError
from gitopsd.core.release.dependencies import mistake
from gitopsd.core.spec.common import Provenance
from gitopsd.core.spec.settings import Settings
from gitopsd.core.spec.trust import is_tenant, problem_with
from gitopsd.core.syntax.yaml.reader import read_documents
from gitopsd.oneshot import offline
from tests.importing.flux_objects import applied_by, charts, flux, git, imported, kustomization, release, write
from tests.support import objects

pytestmark = pytest.mark.usefixtures("tools")
CLUSTER = "clusters/one"


def loaded(result):
    return read_configuration([ConfigText("imported", result.text.encode())], "gitopsd-system")


def comparable(bodies):
    for body in bodies:
        labels = body["metadata"].pop("labels", {})
        tools = ("gitopsd.dev/", "kustomize.toolkit.fluxcd.io/")
        body["metadata"]["labels"] = {key: value for key, value in labels.items() if not key.startswith(tools)}
    return sorted(bodies, key=lambda body: (body["kind"], body["metadata"]["name"]))


def built(result, name, root, tmp_path):
    configuration, settings = loaded(result), Settings("gitopsd-system", tmp_path / "cache", None, None, 4)
    app = configuration.app_named(name)
    return comparable(offline.build(settings, configuration, app, local=root, show_secrets=True)[0])


def built_by_flux(body, path, tools, tmp_path):
    (tmp_path / "flux.json").write_text(json.dumps(body))
    argv = [tools.need("flux")["flux"], "build", "kustomization", body["metadata"]["name"], "--dry-run"]
    ran = subprocess.run([*argv, "--path", path, "--kustomization-file", tmp_path / "flux.json"], capture_output=True)
    assert ran.returncode == 0, ran.stderr
    return comparable([document.value for document in read_documents(ran.stdout)])


def without_flux(bodies):
    return [body for body in bodies if ".fluxcd.io/" not in body["apiVersion"]]


@pytest.fixture(scope="module")
def flux_itself(tools):
    return subprocess.run([tools.need("flux")["flux"], "install", "--export"], capture_output=True, text=True).stdout


@pytest.mark.parametrize("name", ["staging", "production"])
def test_fluxs_example_is_accounted_for_and_builds_as_in_flux(corpus, name, tools, tmp_path):
    # flux writes into the directory that it builds.
    root = tmp_path / "example"
    subprocess.run(["cp", "-r", "--no-preserve=mode", corpus / "flux-example", root], check=True)
    result = imported(root / "clusters" / name)
    files = (root / "clusters" / name).glob("*.yaml")
    seen = [body for file in files for body in yaml.safe_load_all(file.read_text())]
    for body in [body for body in seen if body["kind"] == "Kustomization"]:
        path = root / body["spec"]["sourceRef"]["name"] / body["spec"]["path"]
        theirs = built_by_flux(body, path, tools, tmp_path)
        assert built(result, body["metadata"]["name"], root, tmp_path) == without_flux(theirs) != []
        seen += [body for body in theirs if ".fluxcd.io/" in body["apiVersion"]]
    carried = [(one["kind"], one["name"]) for one in result.report["objects"] if one["outcome"] == "carried"]
    assert sorted(carried) == sorted((body["kind"], body["metadata"]["name"]) for body in seen)
    assert result.lost == {("flux-system", "spec.url")}
    assert result.spec("podinfo")["helm"]["values"]["httpRoute"]["hostnames"] == [f"podinfo.{name}"]
    assert result.needs("infra-configs") == ["cert-manager", "envoy-gateway", "infra-controllers"]
    assert result.needs("podinfo") == ["infra-configs"]
    apps = loaded(result).apps
    assert not any(mistake(app, apps) for app in apps.values())


@pytest.mark.parametrize("has_kustomization", [True, False])
def test_overlays_and_variables_build_as_in_flux(has_kustomization, tools, tmp_path):
    body = kustomization(
        "web",
        path="./web",
        targetNamespace="shop",
        namePrefix="eu-",
        components=["../extra"],
        commonMetadata={"labels": {"team": "a"}},
        images=[{"name": "app", "newTag": "2"}],
        patches=[{"target": {"kind": "Pod"}, "patch": "- {op: add, path: /spec/hostname, value: h}"}],
        postBuild={"substitute": {"SET": "eu"}},
    )
    files = {
        f"{CLUSTER}/all.yaml": [git(), body, charts()],
        "web/all.yaml": [objects.pod("web"), objects.config_map("web", {"a": "${SET}/${UNSET}/${OTHER:=x}"})],
        "web/release.yaml": [release(namespace=None, values={"region": "${SET}"})],
        "extra/kustomization.yaml": "kind: Component\nresources: [a.yaml]",
        "extra/a.yaml": [objects.service_account("extra")],
    } | ({"web/kustomization.yaml": "resources: [all.yaml, release.yaml]"} if has_kustomization else {})
    root = write(tmp_path / "repo", files)
    result = imported(root / CLUSTER)
    ours = built(result, "web", root, tmp_path)
    assert ours == without_flux(built_by_flux(body, root / "web", tools, tmp_path))
    assert ours[0]["data"] == {"a": "eu//x"}
    assert result.spec("eu-web")["helm"]["values"] == {"region": "eu"}
    assert result.spec("eu-web")["defaultNamespace"] == "shop"


def test_fluxs_own_kustomization_keeps_only_what_is_not_flux(flux_itself, tmp_path):
    patch = {"target": {"name": "child"}, "patch": "- {op: add, path: /spec/force, value: true}"}
    files = {
        f"{CLUSTER}/flux-system/gotk-components.yaml": flux_itself,
        f"{CLUSTER}/flux-system/gotk-sync.yaml": [git(), kustomization("flux-system", path=CLUSTER, patches=[patch])],
        f"{CLUSTER}/rest.yaml": [objects.namespace("shop"), kustomization("child", path="child"), charts()],
        "child/only.yaml": [release()],
    }
    result = imported(write(tmp_path / "repo", files))
    assert not result.lost
    assert result.spec("child")["force"] is True
    assert [body["metadata"]["name"] for body in built(result, "flux-system", tmp_path / "repo", tmp_path)] == ["shop"]
    assert built(result, "child", tmp_path / "repo", tmp_path) == []


def test_clusters_are_never_mixed(tmp_path):
    files = {"clusters/a/a.yaml": [git(), kustomization("a")], "clusters/b/b.yaml": [git(), kustomization("b")]}
    for directory in (write(tmp_path / "one", files), tmp_path / "one/clusters"):
        with pytest.raises(ConfigError, match=r"several clusters; name one of .*clusters/a, .*clusters/b"):
            imported(directory)
    with pytest.raises(ConfigError, match="defined differently"):
        imported(write(tmp_path / "two", {"a/a.yaml": [git()], "b/a.yaml": [git(interval="2m")]}))


def test_variables_come_from_config_maps_in_git_and_never_from_secrets(tools, tmp_path):
    references = [{"kind": "ConfigMap", "name": "vars"}, {"kind": "Secret", "name": "vars"}]
    parent = kustomization("apps", path="apps", postBuild={"substituteFrom": references})
    files = {
        f"{CLUSTER}/all.yaml": [git(), parent, objects.config_map("vars", {"ZONE": "eu"}, namespace="flux-system")],
        "apps/all.yaml": [charts(), release("a", values={"z": "${ZONE}"}), release("b", values={"p": "${PASSWORD}"})],
        "apps/kustomization.yaml": "resources: [all.yaml, secret.yaml, sealed.yaml]",
        "apps/secret.yaml": [objects.secret("vars", {"PASSWORD": "hunter2"}, namespace="flux-system")],
        "apps/sealed.yaml": [release("sealed", values={"token": "hunter2"})],
    }
    root, programs = write(tmp_path / "repo", files), tools.need("sops", "age")
    key = subprocess.run([programs["age-keygen"]], capture_output=True, text=True).stdout
    encrypt = [programs["sops"], "-e", "-i", "--age", key.split("public key: ")[1].split()[0]]
    for name in ("secret", "sealed"):
        subprocess.run([*encrypt, "--encrypted-regex", "^(data|values)$", root / f"apps/{name}.yaml"], check=True)
    result = imported(root / CLUSTER)
    assert (result.spec("a")["helm"]["values"], result.spec("a").get("suspend")) == ({"z": "eu"}, None)
    assert (result.spec("b")["helm"]["values"], result.spec("b")["suspend"]) == ({"p": "${PASSWORD}"}, True)
    assert result.names() == ["a", "apps", "b"]
    assert result.lost == {("b", ""), ("sealed", "")}


def test_an_unknown_variable_that_is_handed_down_stays_unknown(tmp_path):
    outer = kustomization("outer", path="outer", postBuild={"substituteFrom": [{"kind": "Secret", "name": "vars"}]})
    files = {
        f"{CLUSTER}/all.yaml": [git(), charts(), outer],
        "outer/a.yaml": [kustomization("inner", path="inner", postBuild={"substitute": {"B": "${A}"}})],
        "inner/a.yaml": [release(values={"b": "${B}"})],
    }
    result = imported(write(tmp_path, files) / CLUSTER)
    assert result.lost == {("inner", ""), ("web", "")}
    assert result.spec("web")["suspend"] is True


def test_a_path_that_does_not_build_is_listed_and_remote_files_are_allowed(tmp_path):
    files = {
        f"{CLUSTER}/all.yaml": [git(), kustomization("broken", path="broken"), kustomization("far", path="far")],
        "broken/kustomization.yaml": "resources: [missing.yaml]",
        "far/kustomization.yaml": "resources: [https://example.com/crds.yaml]",
    }
    result = imported(write(tmp_path, files) / CLUSTER)
    assert result.lost == {("broken", "spec.path")}
    assert result.spec("far")["kustomize"] == {"allowRemote": ["https://example.com/crds.yaml"]}


def test_a_generated_artifact_is_searched_and_built_as_it_is_composed(tmp_path):
    copies = [{"from": "@r/a/", "to": "@artifact/app/"}, {"from": "@o/b/*.yaml", "to": "@artifact/app/"}]
    sources = [
        {"alias": "r", "kind": "GitRepository", "name": "flux-system"},
        {"alias": "o", "kind": "OCIRepository", "name": "flux-system"},
    ]
    generator = flux("ArtifactGenerator", "g", sources=sources, artifacts=[{"name": "mix", "copy": copies}])
    user = kustomization("a", path="app", sourceRef={"kind": "ExternalArtifact", "name": "mix"})
    artifact = flux("OCIRepository", "flux-system", url="oci://example.com/fleet")
    files = {
        f"{CLUSTER}/all.yaml": [git(), artifact, generator, user, charts()],
        "a/one.yaml": [objects.service_account("one"), release("one")],
        "pushed/b/two.yaml": [release("two")],
    }
    root = write(tmp_path / "repo", files)
    assert "--local-source OCIRepository/flux-system/flux-system" in imported(root / CLUSTER).unseen["a"]
    result = imported(root / CLUSTER, local_sources=["oci://example.com/fleet=pushed"])
    assert result.is_complete
    assert (result.names(), result.names("Source")) == (["a", "one", "two"], ["flux-system", "flux-system-oci", "mix"])
    assert result.spec("mix", "Source")["compose"]["copy"] == copies


def test_a_chart_in_git_renders_with_its_values_files_and_old_post_renderers(tools, tmp_path):
    tools.need("helm")
    template = {"chart": "./chart", "sourceRef": {"kind": "GitRepository", "name": "flux-system"}}
    kustomize = {
        "patchesStrategicMerge": [objects.config_map("shop-web", {"merged": "x"})],
        "patchesJson6902": [{"target": {"kind": "ConfigMap"}, "patch": [{"op": "remove", "path": "/data/gone"}]}],
    }
    body = release(
        template=template | {"valuesFiles": ["chart/values.yaml", "prod.yaml"]},
        targetNamespace="shop",
        postRenderers=[{"kustomize": kustomize}],
    ) | {"apiVersion": "helm.toolkit.fluxcd.io/v2beta1"}
    files = {
        "flux.yaml": [git(), body],
        "prod.yaml": "b: prod",
        "chart/Chart.yaml": "{apiVersion: v2, name: web, version: 1.0.0}",
        "chart/values.yaml": "{a: base, b: base}",
        "chart/templates/a.yaml": [objects.config_map("{{.Release.Name}}", {"v": "{{.Values}}", "gone": "x"})],
    }
    root = write(tmp_path / "repo", files)
    result = imported(root / "flux.yaml")
    [rendered] = built(result, "web", root, tmp_path)
    assert not result.lost
    assert (rendered["metadata"]["namespace"], rendered["metadata"]["name"]) == ("shop", "shop-web")
    assert rendered["data"] == {"v": "map[a:base b:prod]", "merged": "x"}


def test_a_cluster_gives_the_same_as_its_files_and_no_substituted_secret(fresh_cluster, flux_itself, tmp_path):
    cluster = fresh_cluster
    for body in yaml.safe_load_all(flux_itself):
        if body["kind"] in ("CustomResourceDefinition", "Namespace"):
            cluster.create(body)
    cluster.create(objects.namespace("team"))
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all", "--timeout=120s")
    variables = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
    tenant = kustomization("team", namespace="team", path="team", serviceAccountName="deployer")
    top = [git(), kustomization("apps", path="apps", postBuild=variables), tenant]
    below = [
        charts(type="oci", url="oci://example.com/charts"),
        release(values={"url": "db://me:${PASSWORD}@db"}, install={"remediation": {"retries": 1}}),
        flux("OCIRepository", "r", url="oci://example.com/a/b", interval="1h", ref={"tag": "1.0.0"}),
        release("other", chartRef={"kind": "OCIRepository", "name": "r"}, dependsOn=[{"name": "web"}]),
        flux("Provider", "p", type="github", address="https://github.com/a/b", secretRef={"name": "token"}),
        flux("Alert", "a", providerRef={"name": "p"}, eventSources=[{"kind": "Kustomization", "name": "apps"}]),
    ]
    files = {f"{CLUSTER}/all.yaml": top, "apps/all.yaml": below, "team/a.yaml": [objects.config_map("a")]}
    from_files = imported(write(tmp_path, files) / CLUSTER)

    # What kustomize-controller would do.
    cluster.create(objects.secret("vars", {"PASSWORD": "hunter2"}, namespace="flux-system"))
    for body in top:
        cluster.create(body)
    for body in json.loads(json.dumps(below).replace("${PASSWORD}", "hunter2")):
        cluster.create(body | {"metadata": body["metadata"] | {"labels": applied_by("apps")}})
    ids = [f"flux-system_{b['metadata']['name']}_{b['apiVersion'].partition('/')[0]}_{b['kind']}" for b in below]
    for namespace, name, entries in (("flux-system", "apps", ids), ("team", "team", ["team_a__ConfigMap"])):
        status = {"inventory": {"entries": [{"id": entry, "v": "v1"} for entry in entries]}}
        cluster.patch("Kustomization", name, namespace, {"status": status}, subresource="status")

    live = imported(None, kubeconfig=cluster.kubeconfig)
    assert "hunter2" not in live.text
    assert live.report == from_files.report
    assert live.lost == {("web", "")}
    assert imported(None, "team", cluster.kubeconfig).names() == ["team"]

    configuration, trusted = loaded(live), live.report["trustedNamespaces"]
    assert trusted == ["flux-system"]
    for app in configuration.apps.values():
        provenance = Provenance("uid", 1, is_tenant(app.key.namespace, "gitopsd-system", trusted))
        assert problem_with(app.coming_from(provenance), configuration.sources) is None
