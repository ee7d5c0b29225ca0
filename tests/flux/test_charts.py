"""Where a HelmRelease's chart comes from, with the real CRDs and CLI, and beside Flux's real controllers if at hand."""

import json
import shutil
from functools import partial
from hashlib import md5, sha256

import pytest

from gitopsd.core.objects.flux import REQUESTED_AT
from tests.flux.scene import condition
from tests.helm.charts import archive, chart
from tests.helm.servers import BASIC, LOGIN, Index, Registry, pushing_with
from tests.support import objects
from tests.support.object_store import KEYS, ObjectStore
from tests.support.waiting import eventually

VALUES = {"values.yaml": "size: 1\ncolour: red", "prod.yaml": "size: 2"}


@pytest.fixture
def index():
    with Index() as server:
        yield server


@pytest.fixture
def registry(tools, home):
    with Registry(pushing_with(tools.need("helm")["helm"], home)) as server:
        server.files["/v2/"] = b"{}"  # Flux asks for it first.
        yield server


@pytest.fixture
def store(tools, tmp_path):
    with ObjectStore(tmp_path / "minio", tools) as server:
        yield server


def release(flux, name, source, chart="", **spec):
    """Takes the chart of its own name from `source`, which is KIND/NAME or KIND/NAME/NAMESPACE."""
    reference = dict(zip(("kind", "name", "namespace"), source.split("/"), strict=False))
    return flux.resource("HelmRelease", name, chart={"spec": {"chart": chart or name, "sourceRef": reference, **spec}})


def deployed(flux, name):
    """The version and the values that the chart of this name was rendered with."""
    data = (flux.cluster.get("ConfigMap", name, flux.namespace) or {}).get("data", {})
    return data.get("version"), json.loads(data.get("values", "{}"))


def login(namespace):
    return objects.secret("login", {key: value.decode() for key, value in LOGIN.items()}, namespace=namespace)


def index_downloads(index):
    return sum(path.endswith("index.yaml") for path, _ in index.requests)


def test_the_cli_manages_a_repository_and_its_charts(flux, index):
    for name in ("shop", "db"):
        index.publish("1.0.0", name)
    left = flux.resource(
        "HelmChart", f"{flux.namespace}-gone", chart="db", sourceRef={"kind": "HelmRepository", "name": "a"}
    )
    owner = {"helm.toolkit.fluxcd.io/name": "gone", "helm.toolkit.fluxcd.io/namespace": flux.namespace}
    left["metadata"] |= {"labels": owner, "finalizers": ["finalizers.fluxcd.io"]}
    flux.apply(left)
    flux.daemon()
    made = f"{flux.namespace}-shop"
    flux.cli("create", "source", "helm", "charts", f"--url={index.url}", "--interval=1h")
    flux.cli("create", "source", "chart", "db", "--source=HelmRepository/charts", "--chart=db", "--interval=1h")
    flux.apply(
        release(flux, "shop", "HelmRepository/charts", version="1.x"),
        flux.resource("HelmRelease", "db", chartRef={"kind": "HelmChart", "name": "db"}),
    )
    for name in ("shop", "db"):
        flux.ready("HelmRelease", name)
    assert condition(flux.ready("HelmChart", made))["message"] == "pulled 'shop' chart with version '1.0.0'"
    listed = flux.cli("get", "sources", "all").stdout
    assert "stored artifact: revision 'sha256:" in listed and f"helmchart/{made}" in listed
    traced = flux.cli("trace", "configmap", "shop")
    assert f"HelmChart:      {made}" in traced.stdout + traced.stderr and index.url in traced.stdout + traced.stderr
    flux.request("HelmRelease", "shop")
    eventually(lambda: flux.get("HelmRelease", "shop")["status"].get("lastHandledReconcileAt"))
    assert index_downloads(index) == 1

    # A new index reaches every chart that is not suspended.
    flux.cli("suspend", "source", "chart", made)
    for name in ("shop", "db"):
        index.publish("1.1.0", name)
    flux.cli("reconcile", "helmrelease", "db", "--with-source")
    assert (deployed(flux, "db")[0], deployed(flux, "shop")[0], index_downloads(index)) == ("1.1.0", "1.0.0", 2)
    flux.cli("resume", "source", "chart", made)
    eventually(lambda: deployed(flux, "shop")[0] == "1.1.0")

    # While the repository is down, its charts and their releases go on.
    listing = index.files.pop("/charts/index.yaml")
    flux.request("HelmRepository", "charts")
    assert "answered 404" in flux.fails("HelmRepository", "charts", reason="Failed")["message"]
    flux.apply(release(flux, "shop", "HelmRepository/charts", version="1.0.0"))
    eventually(lambda: deployed(flux, "shop")[0] == "1.0.0")
    index.files["/charts/index.yaml"] = listing

    flux.apply(release(flux, "shop", "HelmRepository/charts", version="2.x"))
    eventually(lambda: flux.get("HelmChart", made)["spec"]["version"] == "2.x")
    assert "no version matches 2.x" in flux.fails("HelmChart", made, reason="InvalidChartReference")["message"]
    assert "no version matches 2.x" in flux.fails("HelmRelease", "shop")["message"]
    assert deployed(flux, "shop")[0] == "1.0.0"

    for name in ("shop", "db"):
        flux.cluster.delete("HelmRelease", name, flux.namespace)
    eventually(lambda: not flux.get("HelmChart", made) and not flux.get("HelmRelease", "db"))
    assert [one["metadata"]["name"] for one in flux.cluster.list("HelmChart")] == ["db"]


def every_form(flux, index, registry, store):
    """Applies a release of each form, and returns the version and values that each must be rendered with."""
    shared = flux.cluster.new_namespace()
    index.publish("v1.0.0", "plain", VALUES, digest="0" * 64)
    index.publish("v1.0.0", "files", VALUES)
    index.publish("1.0.0", "base")
    index.private = True
    registry.publish("1.0.0", "ranged")
    digest = registry.publish("1.2.0+meta", "tracked").removeprefix("sha256:")
    # The rule is for the chart's directory. Whatever has got into its package stays.
    extracted = registry.publish("1.0.0", "extracted", {".helmignore": "main.yaml"}).removeprefix("sha256:")
    flux.repo.commit(
        chart("umbrella", "umbrella", dependencies=[{"name": "base", "version": "1.x", "repository": index.url}])
        | chart("revision", "revision", "1.2", VALUES)
        | chart("generated", "generated")
        | {"both.yaml": "colour: null\nshape: round", "packed.tgz": archive("packed", "1.0.0", VALUES)}
    )
    flux.cluster.create(login(shared))
    flux.cluster.create(objects.secret("keys", KEYS, namespace=flux.namespace))
    bucket = {"endpoint": store.host, "insecure": True, "secretRef": {"name": "keys"}}
    copy = {"name": "generated", "revision": "@git", "copy": [{"from": "@git/generated/", "to": "@artifact/"}]}
    fleet = {"alias": "git", "kind": "GitRepository", "name": "fleet", "namespace": shared}
    git, charts = f"GitRepository/fleet/{shared}", f"HelmRepository/charts/{shared}"
    layer = {"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip", "operation": "copy"}
    tracked = {"url": f"{registry.url}/tracked", "ref": {"semver": "1.x"}, "insecure": True, "layerSelector": layer}
    flux.apply(
        flux.repository(namespace=shared),
        flux.resource("HelmRepository", "charts", shared, url=f"{index.url}/", secretRef={"name": "login"}),
        flux.resource("HelmRepository", "registry", type="oci", url=registry.url, insecure=True),
        flux.resource("OCIRepository", "tracked", **tracked),
        flux.resource(
            "OCIRepository", "extracted", url=f"{registry.url}/extracted", ref={"tag": "1.0.0"}, insecure=True
        ),
        flux.resource("Bucket", "files", bucketName=store.new_bucket(chart("stored", "stored")), **bucket),
        flux.resource("ArtifactGenerator", "charts", sources=[fleet], artifacts=[copy]),
        flux.resource("HelmRelease", "extracted", chartRef={"kind": "OCIRepository", "name": "extracted"}),
        flux.resource("HelmRelease", "generated", chartRef={"kind": "ExternalArtifact", "name": "generated"}),
        release(flux, "stored", "Bucket/files", reconcileStrategy="Revision"),
        release(flux, "plain", charts, valuesFiles=["./values.yaml"], interval="90m"),
        release(flux, "files", charts, valuesFiles=["prod.yaml", "absent.yaml"], ignoreMissingValuesFiles=True),
        release(flux, "ranged", "HelmRepository/registry", version="^1"),
        release(flux, "umbrella", git, "./umbrella"),
        release(flux, "packed", git, "packed.tgz", reconcileStrategy="Revision"),
        release(flux, "revision", git, reconcileStrategy="Revision", valuesFiles=["revision/prod.yaml", "both.yaml"]),
        flux.resource("HelmRelease", "tracked", chartRef={"kind": "OCIRepository", "name": "tracked"}),
    )
    commit = flux.repo.head[:12]
    listing = "".join(f"{path} {md5(text.encode()).hexdigest()}\n" for path, text in chart("stored", "stored").items())
    return shared, {
        "extracted": (f"1.0.0+{extracted[:12]}", {}),
        "generated": (f"1.0.0+{commit}", {}),
        "stored": (f"1.0.0+{sha256(listing.encode()).hexdigest()[:12]}", {}),
        "plain": ("v1.0.0", {"size": 1, "colour": "red"}),
        "files": ("1.0.0+1", {"size": 2}),
        "ranged": ("1.0.0", {}),
        "umbrella": ("1.0.0", {"base": {"global": {}}}),
        "packed": (f"1.0.0+{commit}", {"size": 1, "colour": "red"}),
        "revision": (f"1.2.0+{commit}.1", {"size": 2, "shape": "round"}),
        "tracked": (f"1.2.0+{digest[:12]}", {}),
    }


def all_deployed(flux, expected):
    for name in expected:
        flux.ready("HelmRelease", name)
    return {name: deployed(flux, name) for name in expected}


def test_every_form_of_chart_has_fluxs_version_and_values(flux, index, registry, store):
    shared, expected = every_form(flux, index, registry, store)
    flux.daemon()
    assert all_deployed(flux, expected) == expected
    assert {authorization for _, authorization in index.requests} == {BASIC}
    assert flux.ready("HelmChart", f"{flux.namespace}-files", shared)["status"]["observedValuesFiles"] == ["prod.yaml"]
    assert not flux.get("HelmRepository", "registry").get("status", {}).get("conditions")

    flux.apply(release(flux, "files", f"HelmRepository/charts/{shared}", valuesFiles=["values.yaml", "prod.yaml"]))
    eventually(lambda: deployed(flux, "files") == ("1.0.0+2", {"size": 2, "colour": "red"}))
    assert flux.ready("HelmChart", f"{flux.namespace}-files", shared)["metadata"]["generation"] == 2
    commit = flux.repo.commit({"unrelated.txt": "text"})
    flux.fetch(namespace=shared)
    eventually(lambda: deployed(flux, "packed")[0] == f"1.0.0+{commit[:12]}")


def test_a_switch_from_fluxs_controllers_and_back_changes_no_chart(real_flux, flux, index, registry, store):
    def state():
        found = all_deployed(flux, expected)
        records = flux.cluster.list("Secret", flux.namespace, "owner=helm")
        charts = {
            one["metadata"]["name"]: (
                one["metadata"]["generation"],
                one["status"]["artifact"]["revision"],
                *(one["status"].get(field) for field in ("observedChartName", "observedSourceArtifactRevision")),
                *(condition(one)[field] for field in ("status", "reason", "message")),
            )
            for one in flux.cluster.list("HelmChart")
        }
        return found, sorted(one["metadata"]["name"] for one in records), charts

    def reconcile_all():
        for kind in ("HelmRepository", "HelmChart", "HelmRelease"):
            asked = [one["metadata"] for one in flux.cluster.list(kind) if one["spec"].get("type") != "oci"]
            for metadata in asked:
                flux.request(kind, metadata["name"], metadata["namespace"])
            for metadata in asked:
                eventually(partial(is_handled, kind, metadata["name"], metadata["namespace"]), 90)

    def is_handled(*resource):
        body = flux.get(*resource)
        return body["status"].get("lastHandledReconcileAt") == body["metadata"]["annotations"][REQUESTED_AT]

    _, expected = every_form(flux, index, registry, store)
    controllers = real_flux()
    with controllers:
        theirs = state()
    assert theirs[0] == expected
    daemon = flux.daemon()
    reconcile_all()
    assert state() == theirs
    daemon.stop()
    with controllers:
        reconcile_all()
        assert state() == theirs


def test_only_a_new_version_of_a_chart_in_git_is_deployed_also_after_a_restart(flux):
    def commit(version, size):
        made = flux.repo.commit(chart("shop", version=version, files={"values.yaml": f"size: {size}"}))
        flux.fetch()
        return made

    def seen(made):
        status = flux.get("HelmChart", f"{flux.namespace}-shop")["status"]
        return status.get("observedSourceArtifactRevision") == f"main@sha1:{made}"

    flux.apply(flux.repository(), release(flux, "shop", "GitRepository/fleet"))
    commit("1.0.0", 1)
    daemon = flux.daemon()
    flux.ready("HelmRelease", "shop")
    unversioned = commit("1.0.0", 2)
    eventually(lambda: seen(unversioned))
    daemon.stop()

    shutil.rmtree(flux.installation.directory / "cache")
    flux.daemon()
    changed = release(flux, "shop", "GitRepository/fleet")
    changed["spec"]["values"] = {"colour": "red"}
    flux.apply(changed)
    flux.ready("HelmRelease", "shop")
    assert deployed(flux, "shop") == ("1.0.0", {"size": 1, "colour": "red"})
    commit("1.0.1", 3)
    eventually(lambda: deployed(flux, "shop") == ("1.0.1", {"size": 3, "colour": "red"}))
