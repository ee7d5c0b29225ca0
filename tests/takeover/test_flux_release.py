"""A release of the real helm, with its records where Flux keeps them, and the App that the import makes for it."""

import pytest

from tests.helm.charts import chart
from tests.helm.releases import Helm, hook_job, records_in, template, uids
from tests.helm.servers import LOGIN, Index
from tests.importing.flux_objects import flux, gitopsd, write
from tests.support import objects
from tests.support.waiting import eventually
from tests.takeover.deployers import identities, workload

KINDS = ("Deployment", "ReplicaSet", "Pod", "Job", "ConfigMap")


@pytest.fixture
def index(tools):
    tools.need("helm")
    with Index() as server:
        yield server


@pytest.fixture
def flux_namespace(cluster, namespace):
    cluster.create(objects.namespace(f"{namespace}-flux"))
    return f"{namespace}-flux"


@pytest.fixture
def configure(scene, tmp_path):
    """Makes the import of these objects the whole configuration."""

    def run(*bodies, flags=()):
        finished = gitopsd("import", "flux", write(tmp_path, {"flux.yaml": bodies}) / "flux.yaml", *flags)
        assert finished.returncode == 0, finished.stderr
        scene.gitops.config.write_bytes(finished.stdout)

    return run


def templates():
    """Its Pods would restart if the revision changed."""
    deployment = workload("shop", replicas=1)
    deployment["spec"]["template"]["metadata"]["annotations"] = {"revision": "{{ .Release.Revision }}"}
    settings = objects.config_map("settings", {"colour": "{{ .Values.colour }}"})
    hooks = hook_job("set-up", "pre-install"), hook_job("migrate", "pre-upgrade")
    return {"templates/main.yaml": template(deployment, settings, *hooks)}


def test_an_imported_app_continues_fluxs_release_and_helm_carries_on_after_it(
    scene, cluster, namespace, flux_namespace, index, configure, tools, home
):
    gitops, settings = scene.gitops, objects.config_map("settings")
    index.publish("1.0.0", files=templates())
    helm = Helm(tools.need("helm")["helm"], cluster.kubeconfig, namespace, home, f"{namespace}-shop")
    for colour in ("red", "blue"):
        helm.upgrade("shop", f"--repo={index.url}", f"--set=colour={colour}", "--server-side=false")
    scene.kubectl("rollout", "status", "deployment/shop", "--timeout=120s")
    eventually(lambda: len(cluster.list("Pod", namespace, "app=shop")) == 1, 60)
    # helm has no flag for the records' namespace.
    for record in cluster.list("Secret", namespace, "owner=helm"):
        name, labels = record["metadata"]["name"], record["metadata"]["labels"]
        cluster.create(record | {"metadata": {"name": name, "namespace": flux_namespace, "labels": labels}})
        cluster.delete("Secret", name, namespace)

    def fleet(colour):
        source = {"kind": "HelmRepository", "name": "charts"}
        spec = {"targetNamespace": namespace, "values": {"colour": colour}, "upgrade": {"remediation": {"retries": 1}}}
        return (
            flux("HelmRepository", "charts", flux_namespace, url=index.url),
            flux("HelmRelease", "shop", flux_namespace, chart={"spec": {"chart": "shop", "sourceRef": source}}, **spec),
        )

    before = identities(scene, *KINDS), records_in(cluster, flux_namespace)
    for flags in (["--mode=observe"], []):
        configure(*fleet("blue"), flags=flags)
        report = gitops.sync()
        assert (identities(scene, *KINDS), records_in(cluster, flux_namespace)) == before
    report.ok()
    assert helm.history() == []

    jobs = uids(cluster, "Job", namespace)
    configure(*fleet("green"))
    gitops.sync().ok()
    assert scene.live(settings)["data"] == {"colour": "green"}
    assert [name for name, uid in uids(cluster, "Job", namespace).items() if uid != jobs[name]] == ["migrate"]
    assert sorted(records_in(cluster, flux_namespace)) == [1, 2, 3]

    gitops.config.write_text(gitops.config.read_text().replace(f"    storageNamespace: {flux_namespace}\n", ""))
    gitops.sync().ok()
    assert records_in(cluster, flux_namespace) == {}
    helm.upgrade("shop", f"--repo={index.url}", "--set=colour=black")
    assert helm.history() == [(1, "superseded"), (2, "superseded"), (3, "superseded"), (4, "deployed")]
    assert scene.live(settings)["data"] == {"colour": "black"}


def test_an_imported_chart_in_git_fetches_its_private_dependency(scene, cluster, namespace, index, configure):
    gitops = scene.gitops
    index.publish("1.0.0", "db")
    index.private = True
    gitops.repo.commit(chart(dependencies=[{"name": "db", "version": "1.x", "repository": index.url}]))
    cluster.create(objects.secret("login", {key: text.decode() for key, text in LOGIN.items()}, namespace=namespace))
    source = {"kind": "GitRepository", "name": "fleet"}
    configure(
        flux("GitRepository", "fleet", namespace, url=gitops.repo.url, ref={"branch": "main"}),
        flux("HelmRepository", "private", namespace, url=index.url, secretRef={"name": "login"}),
        flux("HelmRelease", "shop", namespace, chart={"spec": {"chart": "./app", "sourceRef": source}}),
    )
    assert gitops.sync().ok().actions == {"ConfigMap/db": "created", "ConfigMap/shop": "created"}


def test_a_flux_object_that_the_chart_made_is_not_deleted_unasked(
    scene, cluster, namespace, index, configure, tools, home
):
    versions = [{"name": "v2", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}]
    names = {"kind": "HelmRelease", "plural": "helmreleases"}
    spec = {"group": "helm.toolkit.fluxcd.io", "scope": "Namespaced", "names": names, "versions": versions}
    crd = "helmreleases.helm.toolkit.fluxcd.io"
    cluster.create(objects.manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", crd, spec=spec))
    cluster.kubectl("wait", "--for=condition=Established", f"crd/{crd}", "--timeout=120s")
    marks = {"helm.toolkit.fluxcd.io/name": "shop", "helm.toolkit.fluxcd.io/namespace": namespace}
    inner = flux("HelmRelease", "inner", namespace, marks)
    del inner["spec"]
    index.publish("1.0.0", files={"templates/inner.yaml": template(inner)})
    Helm(tools.need("helm")["helm"], cluster.kubeconfig, namespace, home, "shop").upgrade("shop", f"--repo={index.url}")
    index.publish("1.0.0", "db")
    source = {"kind": "HelmRepository", "name": "charts"}
    configure(
        flux("HelmRepository", "charts", namespace, url=index.url),
        flux("HelmRelease", "shop", namespace, chart={"spec": {"chart": "shop", "sourceRef": source}}),
        flux("HelmRelease", "inner", namespace, marks, chart={"spec": {"chart": "db", "sourceRef": source}}),
    )
    try:
        assert scene.gitops.sync("shop").actions["HelmRelease/inner"] == "held"
    finally:
        cluster.delete("CustomResourceDefinition", crd)
