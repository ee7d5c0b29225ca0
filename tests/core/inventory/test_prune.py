from dataclasses import replace

import pytest

from gitopsd.core.health.status import Health
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.inventory.prune import PruneAction, PruneRules, StaleObject, former_users, judge, needing_approval
from gitopsd.core.objects.identity import Key, ObjectId, Owner
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.spec.app import PruneGuard

OWNER = Owner(Key("ns", "web"), "here")
RULES = PruneRules(OWNER, enabled=True, guard=PruneGuard(), own_namespaces=frozenset({"gitopsd-system"}), now=100)


def stale_object(name="x", kind="ConfigMap", record=None, **seen):
    sighting = replace(LiveObject("uid", "", OWNER, Health.CURRENT), **seen)
    return StaleObject(ObjectId("", kind, "", name), Record("v1", "uid", left_at=1, **(record or {})), sighting)


CASES = {
    "ours": (stale_object(), PruneAction.DELETE),
    "made anew by us": (stale_object(uid="new"), PruneAction.DELETE),
    "an ordinary namespace": (stale_object("team", "Namespace"), PruneAction.DELETE),
    "absent": (replace(stale_object(), live=None), PruneAction.FORGET),
    "about to be created": (replace(stale_object(record={"expected_until": 101}), live=None), PruneAction.KEEP),
    "unlabelled": (stale_object(owner=None), PruneAction.FORGET),
    "another App's": (stale_object(owner=Owner(Key("ns", "db"), "here")), PruneAction.FORGET),
    "another installation's": (stale_object(owner=Owner(OWNER.app, "there")), PruneAction.FORGET),
    "made anew by hand": (stale_object(uid="new", applied_by_us=False), PruneAction.FORGET),
    "a controller's copy": (stale_object(uid="new", controller="Thing/x"), PruneAction.FORGET),
    "terminating": (stale_object(health=Health.TERMINATING), PruneAction.KEEP),
    "stray": (stale_object(record={"stray": True}), PruneAction.KEEP),
    "marked live": (stale_object(prune_marker="disabled", record={"approved": True}), PruneAction.KEEP),
    "marked in Git": (stale_object(record={"keep": True}), PruneAction.KEEP),
    "a system namespace": (stale_object("kube-system", "Namespace", prune_marker="enabled"), PruneAction.KEEP),
    "our namespace": (stale_object("gitopsd-system", "Namespace"), PruneAction.KEEP),
}


@pytest.mark.parametrize("case", CASES)
def test_judging(case):
    leaving, action = CASES[case]
    assert judge(leaving, RULES).action is action
    assert judge(leaving, replace(RULES, enabled=False)).action is (
        PruneAction.KEEP if action is PruneAction.DELETE else action
    )


@pytest.mark.parametrize(("count", "total", "held"), [(5, 5, False), (6, 12, False), (6, 11, True), (6, 0, True)])
def test_too_large_a_share_is_held_whole(count, total, held):
    reasons, too_many = needing_approval([stale_object(str(number)) for number in range(count)], total, PruneGuard())
    assert (len(reasons), too_many) == (count if held else 0, held)


def test_protected_kinds_and_confirm_markers_are_held_until_approved():
    leaving = [
        stale_object("plain"),
        stale_object("protected", "PersistentVolumeClaim"),
        stale_object("confirm", prune_marker="confirm"),
        stale_object("enabled", "PersistentVolumeClaim", prune_marker="enabled"),
        stale_object("approved", "PersistentVolumeClaim", record={"approved": True}),
    ]
    assert {held.name for held in needing_approval(leaving, 100, PruneGuard())[0]} == {"protected", "confirm"}


def test_approved_objects_count_against_the_rest_even_once_gone():
    approved = [stale_object(str(number), record={"approved": True}) for number in range(6)]
    assert needing_approval(approved, 8, PruneGuard()) == ({}, False)
    for deletable, released in (([*approved, stale_object("later")], 0), ([stale_object("later")], 6)):
        assert [held.name for held in needing_approval(deletable, 8, PruneGuard(), released)[0]] == ["later"]


def test_only_desired_workloads_count_as_former_users():
    web, gone = (ObjectId("apps", "Deployment", "ns", name) for name in ("web", "gone"))
    record = Record("apps/v1", used_before=frozenset({"Secret/old"}))
    assert former_users({web: record, gone: replace(record, left_at=1)}) == {ObjectId("", "Secret", "ns", "old"): [web]}
