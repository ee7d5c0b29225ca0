from dataclasses import replace

import pytest

from gitopsd.core.health.status import Health
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.inventory.prune import Departure, Fate, Rules, former_users, holds, judge
from gitopsd.core.objects.identity import Key, ObjectId, Owner
from gitopsd.core.plan.live_object import Sighting
from gitopsd.core.spec.app import PruneGuard

OWNER = Owner(Key("ns", "web"), "here")
RULES = Rules(OWNER, enabled=True, guard=PruneGuard(), own_namespaces=frozenset({"gitopsd-system"}), now=100)


def departure(name="x", kind="ConfigMap", record=None, **seen):
    sighting = replace(Sighting("uid", "", OWNER, Health.CURRENT), **seen)
    return Departure(ObjectId("", kind, "", name), Record("v1", "uid", left_at=1, **(record or {})), sighting)


CASES = {
    "ours": (departure(), Fate.DELETE),
    "made anew by us": (departure(uid="new"), Fate.DELETE),
    "an ordinary namespace": (departure("team", "Namespace"), Fate.DELETE),
    "absent": (replace(departure(), seen=None), Fate.FORGET),
    "about to be created": (replace(departure(record={"expected_until": 101}), seen=None), Fate.KEEP),
    "unlabelled": (departure(owner=None), Fate.FORGET),
    "another App's": (departure(owner=Owner(Key("ns", "db"), "here")), Fate.FORGET),
    "another installation's": (departure(owner=Owner(OWNER.app, "there")), Fate.FORGET),
    "made anew by hand": (departure(uid="new", applied_by_us=False), Fate.FORGET),
    "a controller's copy": (departure(uid="new", controller="Thing/x"), Fate.FORGET),
    "terminating": (departure(health=Health.TERMINATING), Fate.KEEP),
    "stray": (departure(record={"stray": True}), Fate.KEEP),
    "marked live": (departure(prune_marker="disabled", record={"approved": True}), Fate.KEEP),
    "marked in Git": (departure(record={"keep": True}), Fate.KEEP),
    "a system namespace": (departure("kube-system", "Namespace", prune_marker="enabled"), Fate.KEEP),
    "our namespace": (departure("gitopsd-system", "Namespace"), Fate.KEEP),
}


@pytest.mark.parametrize("case", CASES)
def test_judging(case):
    leaving, fate = CASES[case]
    assert judge(leaving, RULES).fate is fate
    assert judge(leaving, replace(RULES, enabled=False)).fate is (Fate.KEEP if fate is Fate.DELETE else fate)


@pytest.mark.parametrize(("count", "total", "held"), [(5, 5, False), (6, 12, False), (6, 11, True), (6, 0, True)])
def test_too_large_a_share_is_held_whole(count, total, held):
    reasons, too_many = holds([departure(str(number)) for number in range(count)], total, PruneGuard())
    assert (len(reasons), too_many) == (count if held else 0, held)


def test_protected_kinds_and_confirm_markers_are_held_until_approved():
    leaving = [
        departure("plain"),
        departure("protected", "PersistentVolumeClaim"),
        departure("confirm", prune_marker="confirm"),
        departure("enabled", "PersistentVolumeClaim", prune_marker="enabled"),
        departure("approved", "PersistentVolumeClaim", record={"approved": True}),
    ]
    assert {held.name for held in holds(leaving, 100, PruneGuard())[0]} == {"protected", "confirm"}


def test_approved_objects_count_against_the_rest_even_once_gone():
    approved = [departure(str(number), record={"approved": True}) for number in range(6)]
    assert holds(approved, 8, PruneGuard()) == ({}, False)
    for deletable, released in (([*approved, departure("later")], 0), ([departure("later")], 6)):
        assert [held.name for held in holds(deletable, 8, PruneGuard(), released)[0]] == ["later"]


def test_only_desired_workloads_count_as_former_users():
    web, gone = (ObjectId("apps", "Deployment", "ns", name) for name in ("web", "gone"))
    record = Record("apps/v1", used_before=frozenset({"Secret/old"}))
    assert former_users({web: record, gone: replace(record, left_at=1)}) == {ObjectId("", "Secret", "ns", "old"): [web]}
