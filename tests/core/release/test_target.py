from dataclasses import replace
from datetime import UTC, datetime

import pytest

from gitopsd.core.inventory.history import Pin, Revision, Suspension
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.release.dependencies import Blocker
from gitopsd.core.release.digests import RevisionDigests
from gitopsd.core.release.request import Request
from gitopsd.core.release.target import Mode, RevisionState, select_fallback, select_rollback, select_target
from gitopsd.core.spec.app import AppSpec

NOW = datetime(2030, 1, 1, 12, 30, tzinfo=UTC).timestamp()
FREEZE = [{"kind": "deny", "schedule": "0 12 * * *", "duration": "1h"}]
FROZEN = "new revisions are frozen until 2030-01-01T13:00:00Z"
BLOCKER = Blocker(Reason.DEPENDENCY_NOT_READY, "waiting for the App db", passes=True)

GOOD = Revision(id=1, key="good", digest="good", changed=1, finished=True, was_healthy=True, result="Healthy")
BAD = Revision(id=2, digest="bad", changed=1, result="Failed")
BY_HAND, AUTOMATIC = Pin(to=GOOD, since=1), Pin(to=GOOD, since=1, avoids=BAD)
SUSPENSION, ENDED = Suspension(since=1), Suspension(since=1, until=NOW)
HEAD = None

SYNC, REPORT, PRUNE, HOLD = Mode.SYNC, Mode.REPORT, Mode.REPORT_AND_PRUNE, Mode.HOLD


def spec_with(**fields):
    return AppSpec.model_validate({"sourceRef": {"name": "fleet"}, **fields})


def select(spec=None, stored=None, asked=None, differs=None):
    """Unless `differs` is given, the selection may not compare the head with anything."""

    def head_differs(revision):
        assert differs is not None, f"compared the head with revision {revision.id}"
        return differs

    inventory = Inventory(Key("ops", "web"), **{"history": (BAD, GOOD), **(stored or {})})
    return select_target(spec_with(**spec or {}), inventory, Request(**asked or {}), NOW, head_differs)


# The spec, what is stored, the request, whether the head differs; then the revision, and the pin in force.
REVISIONS = {
    "nothing in the way": ({}, {}, {}, None, HEAD, None),
    "a suspension that has run out": ({}, {"suspension": ENDED}, {}, None, HEAD, None),
    "a pin": ({}, {"pin": BY_HAND}, {}, None, GOOD, BY_HAND),
    "a pin, in a plan": ({}, {"pin": BY_HAND}, {"dry_run": True, "as_if_resumed": True}, None, GOOD, BY_HAND),
    "a pin, triggered by name": ({}, {"pin": BY_HAND}, {"manual": True}, None, GOOD, BY_HAND),
    "a pin, during a freeze": ({"windows": FREEZE}, {"pin": BY_HAND}, {}, None, GOOD, BY_HAND),
    "an automatic pin": ({"autoRollback": True}, {"pin": AUTOMATIC}, {}, False, GOOD, AUTOMATIC),
    "an automatic pin, and a fix": ({"autoRollback": True}, {"pin": AUTOMATIC}, {}, True, HEAD, None),
    "an automatic pin, and autoRollback off": ({}, {"pin": AUTOMATIC}, {}, None, HEAD, None),
    "a fix during a freeze": ({"autoRollback": True, "windows": FREEZE}, {"pin": AUTOMATIC}, {}, True, BAD, None),
    "a freeze, and no change": ({"windows": FREEZE}, {}, {}, False, HEAD, None),
    "a freeze, and a change": ({"windows": FREEZE}, {}, {}, True, BAD, None),
    "a freeze, triggered by name": ({"windows": FREEZE}, {}, {"manual": True}, True, BAD, None),
    "a freeze, and no history": ({"windows": FREEZE}, {"history": ()}, {}, None, HEAD, None),
    "a freeze, in a plan": ({"windows": FREEZE}, {}, {"dry_run": True}, None, HEAD, None),
    "a named revision": ({}, {"pin": BY_HAND, "suspension": SUSPENSION}, {"names_revision": True}, None, HEAD, None),
    "the plan of resuming": ({}, {"pin": BY_HAND, "suspension": SUSPENSION}, {"as_if_resumed": True}, None, HEAD, None),
}


@pytest.mark.parametrize(("spec", "stored", "asked", "differs", "revision", "pin"), REVISIONS.values(), ids=REVISIONS)
def test_the_revision_is_the_head_unless_something_overrides_it(spec, stored, asked, differs, revision, pin):
    selection = select(spec, stored, asked, differs)
    assert (selection.target.earlier, selection.pin) == (revision, pin)
    assert selection.ends_pin == (stored.get("pin") is AUTOMATIC and pin is None)


@pytest.mark.parametrize("asked", [{}, {"manual": True}, {"dry_run": True}], ids=str)
def test_a_suspension_wins_over_everything(asked):
    assert select({"windows": FREEZE}, {"suspension": SUSPENSION, "pin": AUTOMATIC}, asked) is SUSPENSION


# The spec, what is stored, the request; then the mode if new, under way, incomplete, applied and returning.
MODES = {
    "the default": ({}, {}, {}, [SYNC, SYNC, SYNC, SYNC, SYNC]),
    "no selfHeal": ({"selfHeal": False}, {}, {}, [SYNC, SYNC, SYNC, PRUNE, PRUNE]),
    "no selfHeal, by name": ({"selfHeal": False}, {}, {"manual": True}, [SYNC] * 5),
    "manual": ({"mode": "manual"}, {}, {}, [REPORT, SYNC, REPORT, PRUNE, PRUNE]),
    "manual, in a plan": ({"mode": "manual"}, {}, {"dry_run": True}, [REPORT, SYNC, REPORT, PRUNE, PRUNE]),
    "manual, by name": ({"mode": "manual"}, {}, {"manual": True}, [SYNC] * 5),
    "manual, rolled back": ({"mode": "manual"}, {"pin": BY_HAND}, {}, [SYNC, SYNC, SYNC, PRUNE, PRUNE]),
    "observe, by name": ({"mode": "observe"}, {}, {"manual": True}, [REPORT] * 5),
    "observe, blocked": ({"mode": "observe"}, {}, {"blocked_by": BLOCKER}, [REPORT] * 5),
    "blocked": ({}, {}, {"blocked_by": BLOCKER}, [HOLD, SYNC, SYNC, SYNC, HOLD]),
    "blocked, by name": ({}, {}, {"blocked_by": BLOCKER, "manual": True}, [HOLD, SYNC, SYNC, SYNC, HOLD]),
    "blocked, and pinned": ({}, {"pin": BY_HAND}, {"blocked_by": BLOCKER}, [SYNC] * 5),
    "frozen": ({"windows": FREEZE}, {"history": ()}, {}, [HOLD, SYNC, SYNC, SYNC, HOLD]),
    "frozen, in a plan": ({"windows": FREEZE}, {}, {"dry_run": True}, [SYNC] * 5),
}


@pytest.mark.parametrize(("spec", "stored", "asked", "modes"), MODES.values(), ids=MODES)
def test_the_mode_follows_from_how_far_the_revision_has_got(spec, stored, asked, modes):
    decisions = select(spec, stored, asked).target.decisions
    assert [decisions[state].mode for state in RevisionState] == modes
    assert all(bool(why) != mode.applies for mode, why in decisions.values())


def test_a_frozen_head_is_previewed_and_the_deployed_revision_waits_for_no_dependency():
    selection = select({"windows": FREEZE}, asked={"blocked_by": BLOCKER}, differs=True)
    assert selection.frozen_until == NOW + 1800
    assert (selection.preview.earlier, selection.preview.decisions[RevisionState.NEW]) == (HEAD, (HOLD, FROZEN))
    assert (selection.target.blocked_by, selection.preview.blocked_by) == (None, None)
    assert select({"windows": FREEZE}, differs=False).preview is None


def test_new_files_are_not_built_while_a_dependency_holds_them():
    blocked, deployed = {"blocked_by": BLOCKER}, (GOOD.but(key="old"),)
    assert select(asked=blocked).target.is_held_before_build(deployed, "new")
    assert select(asked=blocked).target.is_held_before_build((), "new")
    assert not select(asked=blocked).target.is_held_before_build(deployed, "old")
    assert not select({"mode": "observe"}, asked=blocked).target.is_held_before_build(deployed, "new")


def test_the_history_is_told_who_set_a_revision_off():
    by_name = {"manual": True}
    assert select().target.trigger == ""
    assert select(asked=by_name).target.trigger == "manual"
    assert select({}, {"pin": BY_HAND}, by_name).target.trigger == "rollback"
    assert select({"autoRollback": True}, {"pin": AUTOMATIC}, differs=False).target.trigger == "autoRollback"


@pytest.mark.parametrize(
    ("spec", "stored", "asked", "falls_back", "rolls_back"),
    [
        ({}, {}, {}, True, True),
        ({"autoRollback": False}, {}, {}, True, False),
        ({"selfHeal": False}, {}, {}, False, True),
        ({"mode": "manual"}, {}, {}, False, True),
        ({"windows": FREEZE}, {}, {}, False, True),
        ({}, {"pin": BY_HAND}, {}, False, False),
        ({}, {}, {"dry_run": True}, False, False),
    ],
    ids=str,
)
def test_only_some_reconciles_may_fall_back_or_roll_back(spec, stored, asked, falls_back, rolls_back):
    selection = select({"autoRollback": True, **spec}, stored, asked, differs=False)
    assert (selection.may_fall_back, selection.may_roll_back) == (falls_back, rolls_back)


def test_a_revisions_state_is_read_from_the_inventory():
    digests = RevisionDigests(Digester(), spec_with(), "", "key", "content", {})
    entry, applied = Revision(id=3, digest=digests.deployment), digests.deployment_and_policy

    def state(entries, applied="", digests=digests):
        return RevisionState.of(Inventory(Key("ops", "web"), history=entries, applied=applied), digests)

    assert state(()) is state((GOOD,)) is state((entry.but(began=False), GOOD)) is RevisionState.NEW
    assert state((entry, GOOD)) is RevisionState.UNDER_WAY
    assert state((entry.but(result="Failed"),)) is RevisionState.INCOMPLETE
    assert state((entry,), applied) is RevisionState.APPLIED
    assert state((BAD.but(changed=0), entry), applied) is RevisionState.RETURNING
    assert state((BAD, entry), applied) is RevisionState.NEW
    moved = Inventory(Key("ops", "web"), history=(entry,), applied=applied, moved=True)
    assert RevisionState.of(moved, digests) is RevisionState.NEW
    with_other_rules = replace(digests, spec=spec_with(force=True))
    assert state((entry.but(finished=True),), applied, with_other_rules) is RevisionState.INCOMPLETE


def test_the_last_revision_to_write_is_kept_up_while_a_newer_one_cannot_be():
    rolling, in_hooks = Revision(id=2, changed=1), Revision(id=3)
    repaired = select_fallback(spec_with(), (in_hooks, GOOD), in_hooks)
    assert (repaired.earlier, repaired.only_repairs) == (GOOD, True)
    carried_on = select_fallback(spec_with(), (rolling, GOOD), None)
    assert (carried_on.earlier, carried_on.decisions[RevisionState.UNDER_WAY].mode) == (rolling, SYNC)
    assert select_fallback(spec_with(), (in_hooks, rolling, GOOD), in_hooks) is None
    assert select_fallback(spec_with(), (rolling, GOOD), rolling) is None
    assert select_fallback(spec_with(), (), None) is None


def test_a_rollback_goes_to_the_last_healthy_revision_until_the_head_changes():
    pin = select_rollback((BAD, GOOD), "head", NOW)
    assert (pin.to, pin.avoids.id, pin.avoids.key) == (GOOD, BAD.id, "head")
    assert select_rollback((BAD,), "head", NOW) is None
    assert select_rollback((BAD.but(was_healthy=True), GOOD), "head", NOW) is None


def test_there_is_no_rollback_to_a_revision_that_differs_only_in_its_variables():
    def reading(revision, kind):
        return revision.but(key="same", fetched=(((kind, "name"), revision.digest),))

    assert select_rollback((reading(BAD, "data"), reading(GOOD, "data")), "head", NOW) is None
    assert select_rollback((reading(BAD, "chart"), reading(GOOD, "chart")), "head", NOW) is not None
