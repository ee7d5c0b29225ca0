from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from gitopsd.core.inventory.inventory import Inventory, Record, rebase
from gitopsd.core.objects.identity import Key, ObjectId
from tests.core.support import seeded
from tests.support.inventories import updated

A, B, C = (ObjectId("", "ConfigMap", "ns", name) for name in "abc")
EMPTY = Inventory(Key("ns", "web"))
ids = st.sampled_from([A, B, C])
records = st.sampled_from(
    [Record("v1"), Record("v1", expected_until=9), Record("v1", "uid"), Record("v1", "uid", left_at=1)]
)
edits = st.dictionaries(ids, records | st.none())


@settings(seeded, max_examples=200)
@given(st.dictionaries(ids, records), edits, edits)
def test_two_writers_never_lose_an_entry(stored, my_edits, their_edits):
    base = updated(EMPTY, stored)
    mine, theirs = updated(base, my_edits), updated(base, their_edits)
    written_by_them = {key for key, record in theirs.records.items() if record != stored.get(key)}
    merged = rebase(base, mine, theirs)
    assert merged.records.keys() == mine.records.keys() | written_by_them
    for key in written_by_them:
        assert merged.records[key].uid or not theirs.records[key].uid
        assert merged.records[key].expected_until >= theirs.records[key].expected_until
    assert rebase(base, mine, base) == mine


def test_an_approval_given_meanwhile_holds_only_while_the_object_is_out_of_git():
    held = Record("v1", "uid", left_at=1, held=True)
    base = updated(EMPTY, {A: held, B: held})
    theirs = updated(base, dict.fromkeys((A, B), replace(held, approved=True)))
    merged = rebase(base, updated(base, {A: replace(held, live_digest="x"), B: Record("v1", "uid")}), theirs)
    assert (merged.records[A].approved, merged.records[B].approved) == (True, False)


def test_header_fields_merge_one_by_one():
    merged = rebase(EMPTY, updated(EMPTY, {}, revision="mine"), updated(EMPTY, {}, revision="theirs", baseline=3))
    assert (merged.revision, merged.baseline) == ("mine", 3)


def test_a_mixture_of_two_builds_stands_for_neither():
    mine = updated(EMPTY, {A: Record("v1")}, render_key="mine")
    assert rebase(EMPTY, mine, mine).render_key == "mine"
    assert rebase(EMPTY, mine, updated(EMPTY, {B: Record("v1")})).render_key == ""
    assert rebase(EMPTY, mine, replace(mine, render_key="theirs")).render_key == ""
