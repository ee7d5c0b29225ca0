import base64

from gitopsd.core.fields.fieldset import fields
from gitopsd.core.fields.ownership.ignoring import ignore_paths, remove_placeholders
from gitopsd.core.syntax.pointer import parse_pointer
from tests.core.support import entry, obj, ours

REPLICAS, PAUSED = fields("spec", "replicas"), fields("spec", "paused")


def ignore(pointer, git, live, *entries):
    manifest = obj(spec=git)
    before = repr(manifest)
    ignored = ignore_paths(manifest, obj(spec=live), entries, [parse_pointer(pointer)])
    assert repr(manifest) == before
    return ignored.body.get("spec"), ignored.dry_run_body.get("spec"), ignored.release


def test_a_field_that_only_we_own_is_released_before_it_is_left_out():
    git, live = {"replicas": 1, "paused": True}, {"replicas": 5, "paused": True}
    assert ignore("/spec/replicas", git, live, ours(REPLICAS, PAUSED)) == ({"paused": True}, live, {REPLICAS})


def test_a_field_that_another_manager_owns_is_just_left_out():
    assert ignore("/spec/replicas", {"replicas": 1}, {"replicas": 5}, entry("hpa", REPLICAS)) == ({}, {}, set())


def test_inside_an_atomic_list_the_live_value_is_sent():
    git = {"rules": [{"name": "a", "weight": 1}, {"name": "b", "weight": 1}]}
    live = {"rules": [{"name": "b", "weight": 9}, {"name": "a", "weight": 8}]}
    sent = {"rules": [{"name": "a", "weight": 1}, {"name": "b", "weight": 9}]}
    assert ignore("/spec/rules/[name=b]/weight", git, live, ours(fields("spec", "rules"))) == (sent, sent, set())


def test_a_keyed_item_is_paired_by_its_key_and_a_new_one_keeps_gits_value():
    image = (*fields("spec", "containers"), 'k:{"name":"b"}', "f:image")
    git = {"containers": [{"name": "new", "image": "git"}, {"name": "b", "image": "git"}]}
    live = {"containers": [{"name": "b", "image": "live"}]}
    body, _, _ = ignore("/spec/containers/*/image", git, live, entry("updater", image))
    assert body == {"containers": [{"name": "new", "image": "git"}, {"name": "b"}]}


def test_a_placeholder_bundle_is_removed_and_a_certificate_is_not():
    certificate = base64.b64encode(b"-----BEGIN CERTIFICATE-----").decode()
    hooks = [{"name": name, "clientConfig": {"caBundle": ca}} for name, ca in (("a", "Cg=="), ("b", certificate))]
    body = obj("MutatingWebhookConfiguration", "admissionregistration.k8s.io/v1", webhooks=hooks)
    assert remove_placeholders(body) == [parse_pointer("/webhooks/[name=a]/clientConfig/caBundle")]
    assert [hook["clientConfig"] for hook in hooks] == [{}, {"caBundle": certificate}]


def test_only_an_aggregated_role_loses_its_rules():
    role = obj("ClusterRole", "rbac.authorization.k8s.io/v1", rules=[])
    assert remove_placeholders(role) == []
    role["aggregationRule"] = {"clusterRoleSelectors": []}
    assert remove_placeholders(role) == [("rules",)]
    assert "rules" not in role
