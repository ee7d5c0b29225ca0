from hypothesis import given
from hypothesis import strategies as st

from gitopsd.core.fields.ownership.sharing import ItemOrigins, merge_shared
from gitopsd.core.objects.digest import Digester
from tests.core.support import seeded


def merge(git, live, memory=None, disallowed=False):
    return merge_shared(git, live, memory or ItemOrigins(), Digester(b"key"), last_writer_disallowed=disallowed)


@seeded
@given(st.lists(st.tuples(st.lists(st.sampled_from("abcd"), unique=True), st.booleans(), st.booleans()), max_size=8))
def test_the_list_is_gits_items_and_the_operators_whenever_a_reconcile_dies(history):
    live, appended, memory = [], [], ItemOrigins()
    for number, (git, operator_appends, dies_after_the_write) in enumerate(history):
        if operator_appends:
            appended.append(f"operator-{number}")
            live = [*live, appended[-1]]
        merged = merge(git, live, memory)
        live, memory = merged.value, memory.expecting(merged.memory) if dies_after_the_write else merged.memory
        assert [item for item in live if item in git] == git
        assert [item for item in live if item not in git] == appended
        assert merge(git, live, memory).value == live


def test_the_live_order_stays_while_gits_items_are_in_place():
    assert merge(["a", "b"], ["x", "a", "y", "b"]).value == ["x", "a", "y", "b"]


def test_the_one_item_that_a_disallowed_writer_added_goes():
    memory = merge(["a"], ["a", "x"]).memory
    merged = merge(["a"], ["a", "x", "hand"], memory, disallowed=True)
    assert (merged.value, merged.stripped) == (["a", "x"], ("hand",))


def test_items_of_uncertain_origin_are_kept_and_reported_on_every_reconcile():
    assert merge(["a"], ["a", "x"], disallowed=True).uncertain == ("x",)
    memory = merge(["a"], ["a"]).memory
    for _ in range(2):
        merged = merge(["a"], ["a", "x", "y"], memory, disallowed=True)
        assert (merged.value, merged.stripped, merged.uncertain) == (["a", "x", "y"], (), ("x", "y"))
        memory = merged.memory


def test_a_map_is_shared_by_key():
    memory = merge({"a": "1", "gone": "1"}, {}).memory
    assert merge({"a": "2"}, {"a": "edited", "gone": "1", "x": "1"}, memory).value == {"a": "2", "x": "1"}
