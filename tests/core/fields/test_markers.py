from itertools import product

import pytest

from gitopsd.core.fields.markers import marker_problem, markers_of
from tests.core.support import obj

OURS, FLUX, ARGO = "gitopsd.dev/", "kustomize.toolkit.fluxcd.io/", "argocd.argoproj.io/sync-options"


def marked(key, value, section="annotations"):
    return obj(metadata={section: {key: value}})


def effects(body):
    markers = markers_of(body)
    names = ("prune", "hands_off", "merge", "create_only", "force")
    return {name: value for name in names if (value := getattr(markers, name))}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("prune", "disabled", {"prune": "disabled"}),
        ("reconcile", "disabled", {"hands_off": True, "prune": "disabled"}),
        ("reconcile", "enabled", {}),
        ("ssa", "Ignore", {"hands_off": True, "prune": "disabled"}),
        ("ssa", "Merge", {"merge": True}),
        ("ssa", "IfNotPresent", {"create_only": True}),
        ("ssa", "Override", {}),
        ("force", "enabled", {"force": True}),
        ("force", "disabled", {}),
    ],
)
def test_every_spelling_means_the_same(name, value, expected):
    for prefix, section, spell in product((OURS, FLUX), ("labels", "annotations"), (str, str.upper, str.lower)):
        body = marked(prefix + name, spell(value), section)
        assert (effects(body), marker_problem(body)) == (expected, None)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        (OURS + "prune", "Enabled", {"prune": "enabled"}),
        (FLUX + "prune", "Enabled", {}),
        (OURS + "prune", "disbled", {"prune": "disabled"}),
        (ARGO, "Prune=false", {"prune": "disabled"}),
        (ARGO, "Validate=false, Delete=false", {"prune": "disabled"}),
        (ARGO, "Prune=confirm", {"prune": "confirm"}),
        (ARGO, "Prune=confirm,Delete=false", {"prune": "disabled"}),
        (ARGO, "Force=true,Replace=true", {"force": True}),
        (ARGO, "Replace=true", {}),
        (ARGO, "Force=true", {}),
        ("helm.sh/resource-policy", "keep", {"prune": "disabled"}),
        ("example.com/prune", "disabled", {}),
    ],
)
def test_spellings_of_one_tool(key, value, expected):
    assert effects(marked(key, value)) == expected


def test_the_most_cautious_marker_wins():
    enabled = markers_of(marked(OURS + "prune", "enabled"))
    assert (enabled | markers_of(marked(ARGO, "Prune=confirm"))).prune == "confirm"
    assert (enabled | markers_of(marked(FLUX + "prune", "disabled"))).prune == "disabled"


def test_a_marker_that_does_not_count_is_left_out():
    assert not markers_of(marked(OURS + "ssa", "Merge"), lambda section, key: section == "labels").merge


@pytest.mark.parametrize("key", [OURS + name for name in ("prnue", "ssa")])
def test_a_marker_that_would_be_ignored_is_refused_by_name(key):
    assert key in marker_problem(marked(key, "disabled"))


@pytest.mark.parametrize("key", [OURS + "app", OURS + "app-namespace", OURS + "installation", FLUX + "name"])
def test_ownership_labels_are_not_markers(key):
    body = marked(key, "web", "labels")
    assert (markers_of(body).settings, marker_problem(body)) == (frozenset(), None)
