"""The Sources that a HelmRelease's chart becomes, in place and in an import."""

import pytest

from gitopsd.config.flux import releases
from gitopsd.config.flux.in_place import InPlace
from gitopsd.config.flux.installation import Flags
from gitopsd.config.resources import Declared
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from tests.importing.flux_objects import charts, flux, git, imported, release, write

LOGIN = {"secretRef": {"name": "login"}}
IN_GIT = {"sourceRef": {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}}
FROM_REGISTRY = {"type": "oci", "url": "oci://registry.example.com/charts"}


def in_place(*bodies, flags=(), mapping=None):
    """Returns the entries by the name of their document. A resource has generation 3."""
    resources = {}
    for body in bodies:
        metadata = body["metadata"] | {"uid": "uid", "generation": 3, "labels": body["metadata"].get("labels") or {}}
        resources[body["kind"], Key(metadata["namespace"], metadata["name"])] = Declared.of(
            body | {"metadata": metadata}
        )
    listing = (mapping or InPlace()).listing(resources, Flags(of_all=flags))
    return {key.name: entry for (_, key), entry in listing.entries.items()}


def made_by_flux(owner="flux-system/web", name=None, **spec):
    labels = dict(
        zip(("helm.toolkit.fluxcd.io/namespace", "helm.toolkit.fluxcd.io/name"), owner.split("/"), strict=True)
    )
    usual = {"chart": "web", "version": "*", "reconcileStrategy": "ChartVersion", "interval": "10m0s"}
    usual["sourceRef"] = {"kind": "HelmRepository", "name": "charts"}
    return flux("HelmChart", name or owner.replace("/", "-"), labels=labels, **usual | spec)


@pytest.fixture
def run(tmp_path):
    return lambda *bodies: imported(write(tmp_path, {"flux.yaml": list(bodies)}) / "flux.yaml")


def test_the_version_has_the_generation_that_the_helm_chart_is_about_to_have(run):
    def metadata(*bodies):
        return in_place(charts(), *bodies)["flux-system-web.chart"].document.spec.chart.build_metadata

    files = {"valuesFiles": ["prod.yaml"]}
    assert metadata(release(template=files)) == "1"
    assert metadata(release(template=files), made_by_flux(**files)) == "3"
    assert metadata(release(template=files, interval="600s"), made_by_flux(**files, suspend=True)) == "3"
    assert metadata(release(template=files | {"version": "2.x"}), made_by_flux(**files)) == "4"
    assert metadata(release(template=files | {"version": "2.x"}, suspend=True), made_by_flux(**files)) == "3"
    assert metadata(release(template={"valuesFiles": ["./values.yaml"]})) == ""
    live = made_by_flux(**files)
    live["metadata"]["generation"] = 3
    assert (
        run(charts(), release(template=files), live).spec("flux-system-web", "Source")["chart"]["buildMetadata"] == "3"
    )


def test_only_a_helm_chart_that_was_made_for_a_release_goes_with_it():
    by_reference = release("moved", chartRef={"kind": "HelmChart", "name": "rendered"})
    entries = in_place(
        charts(),
        by_reference,
        release("paused", suspend=True, chartRef={"kind": "HelmChart", "name": "rendered"}),
        *(made_by_flux(f"flux-system/{name}") for name in ("gone", "moved", "paused")),
        made_by_flux("flux-system/gone", "rendered"),
    )
    going = {name for name, entry in entries.items() if entry.declared.is_deleting}
    assert going == {"flux-system-gone.chart", "flux-system-moved.chart"}


def test_of_two_releases_whose_charts_have_one_name_the_owner_keeps_it():
    entries = in_place(charts(), release("b-c", namespace="a"), release("c", namespace="a-b"), made_by_flux("a-b/c"))
    assert entries["c.hr"].has_document
    assert entries["b-c.hr"].document == "spec.chart: the HelmChart flux-system/a-b-c is that of the HelmRelease a-b/c"


def test_another_namespaces_login_stays_there_and_lockdown_refuses_it(run):
    bodies = charts(**LOGIN), release("near"), release("far", namespace="shop", serviceAccountName="deployer")
    entries = in_place(*bodies)
    assert "login" not in entries["far.hr"].document.model_dump_json()
    assert entries["far.hr"].document.chart_source_key == Key("flux-system", "shop-far.chart")
    locked = in_place(*bodies, flags=("--no-cross-namespace-refs",))
    assert locked["far.hr"].reason is Reason.FORBIDDEN and "shop-far.chart" not in locked
    assert locked["near.hr"].has_document

    result = run(*bodies)
    assert result.spec("near")["helm"]["chart"]["secretRef"] == {"name": "login"} and not result.lost
    assert result.spec("far")["helm"]["chart"] == {"sourceRef": {"name": "shop-far", "namespace": "flux-system"}}
    assert result.spec("shop-far", "Source")["allowNamespaces"] == ["shop"]
    assert result.spec("charts", "Source")["helmRepository"] == {"url": "https://charts.example.com"} | LOGIN


def test_a_chart_in_git_gets_the_logins_of_its_own_namespace(run):
    bodies = (
        git(),
        charts(),
        flux("HelmRepository", "private", url="https://private.example.com/", interval="1h", **LOGIN),
        flux("HelmRepository", "twin", url="https://private.example.com", secretRef={"name": "other"}),
        flux("HelmRepository", "unusable", url="s3://bucket", **LOGIN),
        flux("HelmRepository", "foreign", namespace="team", url="https://team.example.com", **LOGIN),
        release(template=IN_GIT, namespace="team"),
    )
    result, expected = run(*bodies), [{"url": "https://private.example.com"} | LOGIN]
    assert result.spec("team-web", "Source")["chart"]["repositories"] == expected and not result.lost
    dumped = in_place(*bodies)["team-web.chart"].document.spec.chart.model_dump(by_alias=True, exclude_defaults=True)
    assert (list(dumped["repositories"]), dumped["allowRemote"]) == (expected, ("*",))


def test_a_registrys_settings_reach_its_chart(run):
    verify = {"provider": "cosign", "secretRef": {"name": "signers"}}
    bodies = charts(**FROM_REGISTRY, provider="aws", timeout="2m"), release(template={"verify": verify})
    spec = in_place(*bodies)["flux-system-web.chart"].document.spec
    assert (spec.chart.repository.provider, spec.chart.verify.secret_ref.name, spec.timeout) == ("aws", "signers", 120)
    own = run(*bodies).spec("web")["helm"]["chart"]
    assert (own["provider"], own["verify"]) == ("aws", verify)


@pytest.mark.parametrize(
    ("repository", "template", "cause"),
    [
        (FROM_REGISTRY, {"verify": {"provider": "notation", "secretRef": {"name": "a"}}}, "notation"),
        ({}, {"verify": {"provider": "cosign"}}, "only a registry has signatures"),
        (FROM_REGISTRY | {"novelty": True}, {}, "HelmRepository flux-system/charts: spec.novelty"),
        ({}, {"novelty": True}, "spec.chart.spec.novelty"),
        ({"url": FROM_REGISTRY["url"]}, {}, "`type: oci` go together"),
        ({}, {"sourceRef": {"kind": "HelmRepository", "name": "absent"}}, "'flux-system/absent' not found"),
    ],
)
def test_a_release_says_what_is_wrong_with_its_chart(repository, template, cause):
    assert cause in in_place(charts(**repository), release(template=template))["web.hr"].document


def test_an_artifacts_digest_is_tracked_unless_the_gate_is_closed(run):
    bodies = (
        flux("OCIRepository", "r", url="oci://example.com/charts/web", interval="1h", ref={"tag": "latest"}),
        release(chartRef={"kind": "OCIRepository", "name": "r"}),
    )
    result = run(*bodies)
    assert result.spec("web")["helm"]["chart"] == {"sourceRef": {"name": "r"}, "trackDigest": "Revision"}
    assert not result.lost
    gate = ("--feature-gates=DisableChartDigestTracking=true",)
    assert in_place(*bodies, flags=gate)["web.hr"].document.spec.chart.track_digest is None


@pytest.mark.parametrize(("revision", "tracked"), [("1.0.0", None), ("1.0.0@sha256:" + "b" * 64, "Revision")])
def test_another_controllers_artifact_is_tracked_only_if_its_revision_has_a_digest(revision, tracked):
    published = {"url": "https://example.com/web.tgz", "digest": "sha256:" + "a" * 64, "revision": revision}
    artifact = flux("ExternalArtifact", "web", **{"status.artifact": published})
    entries = in_place(artifact, release(chartRef={"kind": "ExternalArtifact", "name": "web"}))
    assert entries["web.hr"].document.spec.chart.track_digest == tracked


def test_an_interval_of_zero_is_the_default():
    assert in_place(charts(interval="0s"))["charts.helm"].document.spec.interval == 60


def generator(artifact, **spec):
    sources = [{"alias": "repo", "kind": "GitRepository", "name": "flux-system"}]
    return flux("ArtifactGenerator", "charts", sources=sources, artifacts=[artifact], **spec)


@pytest.mark.parametrize(("revision", "tracked"), [("", "Content"), ("@repo", "Revision")])
def test_a_chart_may_come_from_an_artifact_of_a_path_pattern(revision, tracked):
    each = {"name": "{app}", "revision": revision, "copy": [{"from": "@repo/charts/{app}/**", "to": "@artifact/"}]}
    entries = in_place(
        git(),
        generator(each, pathPattern="@repo/charts/{app}"),
        flux(
            "ExternalArtifact", "web", labels={"app": "web"}, sourceRef={"kind": "ArtifactGenerator", "name": "charts"}
        ),
        release(chartRef={"kind": "ExternalArtifact", "name": "web"}),
    )
    assert entries["web.hr"].document.spec.chart.track_digest == tracked


def test_disabling_a_generator_suspends_the_sources_that_it_already_has():
    mapping, made = InPlace(), generator({"name": "web", "copy": [{"from": "@repo/web/**", "to": "@artifact/"}]})
    before = in_place(git(), made, mapping=mapping)["web.artifact"]
    made["metadata"]["annotations"] = {"reconcile.fluxcd.io/requestedAt": "now"}
    assert in_place(git(), made, mapping=mapping)["web.artifact"] is before
    made["metadata"]["annotations"] = {"source.extensions.fluxcd.io/reconcile": "disabled"}
    assert in_place(git(), made, mapping=mapping)["web.artifact"].document.spec.suspend


def test_a_bug_in_mapping_one_resource_stalls_no_other(monkeypatch):
    monkeypatch.setattr(releases, "app_spec", lambda *_: {}["hunter2"])
    entries = in_place(charts(), release())
    assert entries["charts.helm"].has_document
    assert entries["web.hr"].reason is Reason.INTERNAL_ERROR and "hunter2" not in entries["web.hr"].document


def test_a_charts_path_starts_at_the_root_with_or_without_a_slash():
    entries = in_place(git(), release(template=IN_GIT | {"chart": "/charts/web"}))
    assert entries["flux-system-web.chart"].document.spec.chart.path == "charts/web"


@pytest.mark.parametrize(
    ("kind", "spec", "field"),
    [
        ("OCIRepository", {"url": "oci://registry.example.com/a"}, "proxySecretRef"),
        ("OCIRepository", {"url": "oci://registry.example.com/a"}, "certSecretRef"),
        ("Bucket", {"endpoint": "s3.example.com", "bucketName": "fleet"}, "proxySecretRef"),
        ("Bucket", {"endpoint": "s3.example.com", "bucketName": "fleet"}, "certSecretRef"),
        ("GitRepository", {"url": "https://git.example.com/a"}, "proxySecretRef"),
        ("HelmRepository", FROM_REGISTRY, "certSecretRef"),
    ],
)
def test_the_daemons_cloud_identity_is_refused_with_a_sources_own_proxy_or_ca(kind, spec, field):
    def refusals(**more):
        users = [release()] if kind == "HelmRepository" else []
        entries = in_place(flux(kind, "charts", **spec, **more), *users).values()
        return [entry.document for entry in entries if isinstance(entry.document, str)]

    own = {field: {"name": "own"}}
    assert any(f"spec.{field}: gitopsd's own cloud identity" in one for one in refusals(provider="aws", **own))
    assert refusals(provider="aws") == refusals(**own) == []
    assert bool(refusals(provider="aws", **own, **LOGIN)) == (kind == "GitRepository")
