"""What a Kustomization's settings become, and the fields of an App that they need."""

import pytest

from gitopsd.config.flux.app_fields import readiness
from gitopsd.config.flux.installation import FluxInstallation
from gitopsd.config.input_object import InputObject
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.release.dependencies import blocker
from gitopsd.core.spec.common import Provenance
from gitopsd.core.status import AppStatus
from gitopsd.core.syntax.label_selector import check_selector, selects
from tests.build.support import app
from tests.flux.test_kustomization_builds import controller, mapped
from tests.support import objects

_YEAR = 8760 * 3600


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        ({"interval": "10m"}, (600, 60, 570)),
        ({"interval": "45s", "retryInterval": "5s"}, (45, 5, 30)),
        ({"timeout": "1s"}, (60, 60, 30)),
        ({"interval": "0s", "retryInterval": "0m", "timeout": "0s"}, (_YEAR, _YEAR, 30)),
    ],
)
def test_durations_have_flux_s_defaults_and_bounds(given, seconds):
    spec = mapped(given).spec
    assert (spec.interval, spec.retry_interval, spec.timeout) == seconds


def test_a_field_that_cannot_be_honoured_is_named():
    assert "spec.decryption.serviceAccountName" in mapped(
        {"decryption": {"provider": "sops", "serviceAccountName": "a"}}
    )
    assert "regular expression" in mapped({"ignore": [{"paths": ["/spec"], "target": {"name": "a("}}]})
    assert "not valid CEL" in mapped({"dependsOn": [{"name": "a", "readyExpr": "dep."}]})


def test_the_controller_s_shared_secret_is_in_its_own_namespace_and_gives_way_to_a_secret_ref():
    flags = controller("--sops-age-secret", "age", namespace="gitops")
    shared = mapped({"decryption": {"provider": "sops"}}, flags).spec.decryption.shared_secret_ref
    assert (shared.namespace, shared.name) == ("gitops", "age")
    own = mapped({"decryption": {"provider": "sops", "secretRef": {"name": "own"}}}, flags).spec.decryption
    assert own.shared_secret_ref is None


def test_a_ready_expression_replaces_the_usual_check_or_with_the_gate_adds_to_it():
    dependency = {"name": "base", "readyExpr": "dep.status.conditions.exists(c, c.reason == 'Suspended')"}
    base, gate = Key("shop", "base"), "--feature-gates=AdditiveCELDependencyCheck=true"

    def held(status, *controllers):
        web = mapped({"dependsOn": [dependency]}, *controllers)
        needed = app().model_copy(update={"metadata": web.metadata.model_copy(update={"name": "base"})})
        found = blocker(web, "commit", {web.key: web, base: needed}, lambda _: status)
        return found and found.message

    suspended = AppStatus(base, reason=Reason.SUSPENDED)
    assert held(suspended) is None
    assert "is not ready" in held(suspended, controller(gate))
    assert "it is false" in held(AppStatus(base, "commit", ready=True))
    assert "missing" in held(None)


def test_a_tenant_s_expression_sees_only_the_status_of_an_app_in_another_namespace():
    web = app(dependsOn=[{"name": "test", "namespace": "other", "readyExpr": "dep.spec.path == 'app'"}])
    needed = app().model_copy(update={"metadata": web.metadata.model_copy(update={"namespace": "other"})})
    for is_tenant in (False, True):
        user = web.coming_from(Provenance(is_tenant=is_tenant))
        found = blocker(user, "commit", {user.key: user, needed.key: needed}, lambda _: None)
        assert (found is not None) == is_tenant


def test_an_import_carries_an_expression_only_if_an_app_has_what_it_reads():
    def carried(expression):
        user = InputObject({"kind": "HelmRelease", "spec": {"dependsOn": [{"readyExpr": expression}]}})
        fields = readiness(user.spec.children("dependsOn")[0], user, FluxInstallation([]))
        assert bool(fields) != bool(user.fields.losses())
        return bool(fields)

    assert carried("dep.metadata.labels['v'] == self.metadata.labels['v'] && has(dep.status.conditions)")
    assert not carried("dep.spec.chart.spec.version == '1.0.0'")


def test_selectors_are_read_as_kubectl_reads_them(cluster, namespace):
    labelled = {"a": {"tier": "web", "size": "2"}, "b": {"tier": "db", "example.com/old": ""}, "c": {}}
    for name, labels in labelled.items():
        cluster.create(objects.secret(name, namespace=namespace, labels=labels))
    for selector in (
        *("", "tier", "!tier", "tier=web", "tier == web", "tier != web", "example.com/old=", "tier,size"),
        *("tier in (web, db),!size", "tier notin (db)", "example.com/old in (x,)", "size>1", "size<2"),
    ):
        listed = {body["metadata"]["name"] for body in cluster.list("Secret", namespace, selector)}
        assert {name for name, labels in labelled.items() if selects(selector, labels)} == listed, selector
    for selector in ("a b", "a=b,", "=b", "a in b", "a>b", "a=(b)"):
        with pytest.raises(ValueError, match="not a selector"):
            check_selector(selector)


def test_ignore_rules_select_by_pattern_label_and_annotation(gitops, cluster, namespace):
    rules = [
        {"paths": ["/data/key"], "target": {"kind": "ConfigMap|Secret", "name": "web-[0-9]+"}},
        {"paths": [""], "target": {"labelSelector": "tier in (db)", "annotationSelector": "owner != us"}},
    ]
    ignore = mapped({"ignore": rules}).spec.model_dump(mode="json", by_alias=True, exclude_defaults=True)["ignore"]
    gitops.app(ignore=ignore)
    manifests = [
        *map(objects.config_map, ("web-1", "web-1x")),
        objects.config_map("theirs", labels={"tier": "db"}),
        objects.config_map("ours", labels={"tier": "db"}, annotations={"owner": "us"}),
    ]
    names = [manifest["metadata"]["name"] for manifest in manifests]
    gitops.deploy(*manifests).ok()
    for name in names:
        cluster.patch("ConfigMap", name, namespace, {"data": {"key": "edited"}}, manager="kubectl-edit")

    gitops.sync().ok()

    edited = [name for name in names if cluster.get("ConfigMap", name, namespace)["data"] == {"key": "edited"}]
    assert edited == ["web-1", "theirs"]


def test_a_default_account_for_decryption_keeps_a_kustomization_from_our_own_identity():
    flags = controller("--default-decryption-service-account=sops")
    assert "spec.decryption: Flux logs in as the default" in mapped({"decryption": {"provider": "sops"}}, flags)
    assert mapped({"decryption": {"provider": "sops", "secretRef": {"name": "own"}}}, flags).spec.decryption


def test_the_last_mention_of_a_flag_counts_in_either_spelling():
    flags = controller("--default-service-account", "first", "--default-service-account=last")
    assert mapped({}, flags).spec.service_account_name == "last"
