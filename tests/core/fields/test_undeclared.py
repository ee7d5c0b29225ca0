import pytest

from gitopsd.core.fields.fieldset import fields
from gitopsd.core.fields.ownership.undeclared import FieldClassifier, UndeclaredFields
from gitopsd.core.spec.app import FieldManagers
from tests.core.support import entry, obj, ours

DATA = fields("data")
GIT, HAND, OPERATOR, NOBODY = (fields("data", key) for key in ("git", "hand", "operator", "nobody"))
ITEM = ("f:env", 'k:{"name":"B"}')
NAME, VALUE = (*ITEM, "f:name"), (*ITEM, "f:value")


def classifier(live, body, *entries, mode="denylist", exempt=()):
    return FieldClassifier(live, entries, body, FieldManagers(mode=mode), frozenset(exempt))


@pytest.mark.parametrize(
    ("mode", "strip", "report"),
    [("denylist", {HAND}, {OPERATOR}), ("allowlist", {HAND, OPERATOR}, set()), ("report", set(), {HAND, OPERATOR})],
)
def test_undeclared_fields_are_sorted_by_their_manager(mode, strip, report):
    live = obj(data=dict.fromkeys(("git", "hand", "operator", "nobody"), "1"))
    entries = ours(GIT), entry("kubectl-edit", HAND, GIT), entry("operator", OPERATOR)
    found = classifier(live, obj(data={"git": "1"}), *entries, mode=mode).classify()
    assert (set(found.strip), set(found.report), found.unowned) == (strip, report, {NOBODY})


def test_a_field_that_a_controller_shares_or_a_rule_exempts_stays():
    live, hand = obj(data={"hand": "1"}), entry("kubectl-edit", HAND)
    assert classifier(live, obj(), hand, entry("operator", HAND, operation="Apply")).classify() == UndeclaredFields()
    assert classifier(live, obj(), hand, exempt=[DATA]).classify() == UndeclaredFields()


def test_a_field_that_leaves_git_goes_although_the_previous_deployer_shares_it():
    entries = ours(GIT), entry("helm", GIT, HAND)
    found = classifier(obj(data={"git": "1", "hand": "1"}), obj(), *entries, mode="report").classify()
    assert (found.strip, found.report) == ({GIT: "helm"}, {HAND: "helm"})


def test_an_added_item_is_named_once_and_taken_whole():
    found = classifier(obj(env=[{"name": "B", "value": "1"}]), obj(), entry("kubectl-set", ITEM, NAME, VALUE))
    assert found.classify().strip == {ITEM: "kubectl-set"}
    assert found.paths_to_take([ITEM]) == {fields("env"), ITEM, NAME, VALUE}


def test_an_item_that_a_controller_has_a_part_in_stays_whole():
    entries = entry("kubectl-set", ITEM, NAME), entry("operator", VALUE, operation="Apply")
    found = classifier(obj(env=[{"name": "B", "value": "1"}]), obj(), *entries).classify()
    assert (found.strip, found.report) == ({}, {ITEM: "kubectl-set"})


@pytest.mark.parametrize(
    ("kind", "api_version", "names"),
    [
        ("Deployment", "apps/v1", "spec template metadata annotations kubectl.kubernetes.io/restartedAt"),
        ("ConfigMap", "v1", "metadata annotations gitopsd.dev/prune"),
        ("ConfigMap", "v1", "metadata finalizers"),
        ("Service", "v1", "spec clusterIP"),
        ("PersistentVolumeClaim", "v1", "spec volumeName"),
    ],
)
def test_some_fields_are_never_taken_even_from_a_hand_tool(kind, api_version, names):
    value = "x"
    for name in reversed(names.split()):
        value = {name: value}
    hand = entry("kubectl-patch", fields(*names.split()))
    assert classifier(obj(kind, api_version, **value), obj(kind, api_version), hand).classify() == UndeclaredFields()
