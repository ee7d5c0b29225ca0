"""No field goes unmentioned, and no safeguard of the old tool's is lost."""

import pytest

from tests.importing.argocd_support import Imported, application, application_set
from tests.importing.flux_objects import charts, git, imported, kustomization, release, write
from tests.support import objects


@pytest.fixture
def run(tmp_path):
    return lambda *bodies: imported(write(tmp_path, {"all.yaml": bodies}) / "all.yaml")


def annotated(body, annotations):
    return body | {"metadata": body["metadata"] | {"annotations": annotations}}


def test_fluxs_fields_without_effect_are_named_and_are_no_loss(run):
    body = release(persistentClient=False, install={"replace": True})
    marks = {"team": "hunter2", "reconcile.fluxcd.io/requestedAt": "now"}
    result = run(charts(timeout="1m"), annotated(body, marks))
    assert not result.lost
    assert {one["name"]: one["passedOver"] for one in result.report["objects"]} == {
        "charts": ["spec.timeout"],
        "web": ["metadata.annotations.team", "spec.install.replace", "spec.persistentClient"],
    }
    assert "# - HelmRelease flux-system/web: metadata.annotations.team, spec.install.replace" in result.text
    assert "hunter2" not in result.text


def test_a_helm_option_that_cannot_be_read_is_listed(run):
    result = run(charts(), release(upgrade={"remediation": {"retries": "many"}}))
    assert result.lost == {("web", "spec.upgrade.remediation.retries")}
    assert not any(one["passedOver"] for one in result.report["objects"])


def test_argo_cds_fields_without_effect_are_named_and_are_no_loss(tmp_path):
    policy = {"syncOptions": ["CreateNamespace=true", "ApplyOutOfSyncOnly=true"]}
    marks = {"annotations": {"team": "a", "argocd.argoproj.io/skip-reconcile": "true"}}
    many = application_set([{"list": {"elements": [{"n": "a"}]}}], "{{n}}", template={"info": [{"name": "a"}]})
    result = Imported(tmp_path, application(syncPolicy=policy, revisionHistoryLimit=3, metadata=marks), many)
    assert result.losses == []
    assert {one.name: one.passed_over() for one in result.result.objects} == {
        "many": ["spec.template.spec.info"],
        "web": [
            "metadata.annotations.team",
            "spec.revisionHistoryLimit",
            "spec.syncPolicy.syncOptions (ApplyOutOfSyncOnly=true)",
        ],
    }


def test_what_its_parent_could_not_prune_is_not_deleted_with_its_app(run, tmp_path):
    marks = {"kustomize.toolkit.fluxcd.io/prune": "disabled"}
    result = run(git(), kustomization("a", labels=marks), charts(), annotated(release(), marks), release("plain"))
    assert [result.spec(name).get("deletionPolicy") for name in ("a", "web", "plain")] == [None, None, "Delete"]
    finalized = {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}
    guarded = finalized | {"annotations": {"argocd.argoproj.io/sync-options": "Validate=false, Prune=false"}}
    specs = Imported(tmp_path, application(metadata=guarded), application("plain", metadata=finalized)).specs("App")
    assert [specs[name].get("deletionPolicy") for name in ("web", "plain")] == [None, "Delete"]


def test_only_a_path_with_nothing_but_fluxs_objects_may_be_empty(run, tools, tmp_path):
    tools.need("kustomize")
    files = {
        "clusters/one/all.yaml": [git(), kustomization("hollow", path="hollow"), kustomization("mixed", path="mixed")],
        "hollow/all.yaml": [charts(), release()],
        "mixed/all.yaml": [release("other"), objects.service_account("web")],
    }
    from_files = imported(write(tmp_path / "repo", files) / "clusters/one")

    def live(name, *ids):
        return kustomization(name) | {"status": {"inventory": {"entries": [{"id": one} for one in ids]}}}

    theirs = "flux-system_web_helm.toolkit.fluxcd.io_HelmRelease"
    saved = run(git(), charts(), release(), live("hollow", theirs), live("mixed", theirs, "flux-system_a__ConfigMap"))
    crd = "_helmreleases.helm.toolkit.fluxcd.io_apiextensions.k8s.io_CustomResourceDefinition"
    itself = (crd, "_flux-system__Namespace", "flux-system_helm-controller_apps_Deployment")
    installing = run(git(), live("hollow", *itself), live("mixed", *itself, "_shop__Namespace"))
    for result in (from_files, saved, installing):
        assert [result.spec(name).get("pruneGuard") for name in ("hollow", "mixed")] == [{"allowEmpty": True}, None]


def test_the_header_has_one_entry_for_each_cause(run):
    fleet = [
        release(
            f"web-{n}", persistentClient=True, valuesFrom=[{"kind": "Secret", "name": "a", "future": 1}] * (n % 2 + 1)
        )
        for n in range(150)
    ]
    header = run(charts(), *fleet, release("odd", other=1)).header
    [common] = [entry for entry in header if "future" in entry]
    assert common.startswith("- HelmRelease (150): spec.valuesFrom[].future: gitopsd has no counterpart. In ")
    assert common.count("flux-system/web-") == 150
    assert "- HelmRelease flux-system/odd: spec.other: gitopsd has no counterpart" in header
    [passed] = [entry for entry in header if "persistentClient" in entry]
    assert passed.endswith(" and 145 more")
    assert "- HelmRelease: 151 in part" in header
    assert len(header) < 25
