import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitopsd.core.fields.fieldset import fields
from gitopsd.core.fields.managed_fields import at_version, entries_of, give_back, our_paths, reassign
from tests.core.support import entry, obj, ours, seeded

A, B = fields("a"), fields("b")
# Few paths, so that managers often share one.
subsets = st.frozensets(st.sampled_from([A, B, fields("a", "x.y/z"), ("f:b", 'k:{"name":"n"}'), ("f:b", "v:1")]))


@st.composite
def entry_lists(draw):
    candidates = (
        ours(*draw(subsets)),
        entry("gitopsd", *draw(subsets)),
        entry("kubectl", *draw(subsets)),
        entry("kubectl", *draw(subsets), version="v2"),
        entry("operator", *draw(subsets), operation="Apply"),
        entry("operator", *draw(subsets), operation="Apply", subresource="status"),
    )
    return tuple(candidate for candidate in candidates if candidate.paths)


def shares(entries):
    return {(entry.identity, path) for entry in entries for path in entry.paths}


@seeded
@given(entry_lists())
def test_entries_survive_serialising(entries):
    assert entries_of(obj(metadata={"managedFields": [entry.to_json() for entry in entries]})) == entries


@pytest.mark.parametrize("change", [{"fieldsType": "FieldsV2"}, {"operation": "Merge"}, {"fieldsV1": {"z:a": {}}}])
def test_an_entry_in_an_unknown_form_is_refused(change):
    with pytest.raises(ValueError):
        entries_of(obj(metadata={"managedFields": [entry("kubectl", A).to_json() | change]}))


@seeded
@given(entry_lists(), subsets, subsets)
def test_reassigning_moves_only_the_named_paths(entries, take, release):
    release -= take
    after = reassign(entries, "v1", take=take, release=release)
    assert our_paths(after) == (our_paths(entries) | take) - release
    theirs = shares(entry for entry in entries if not entry.is_ours)
    assert shares(entry for entry in after if not entry.is_ours) == {share for share in theirs if share[1] not in take}
    assert all(entry.paths for entry in after)
    assert reassign(after, "v1", take=take, release=release) == after


@seeded
@given(entry_lists(), subsets)
def test_giving_back_undoes_a_takeover(entries, take):
    returned = give_back(reassign(entries, "v1", take=take, release=frozenset()), entries, take)
    assert set(returned) == set(entries)
    assert len(returned) == len(entries)
    assert set(give_back(returned, entries, take)) == set(entries)


def test_a_path_written_since_the_takeover_is_not_given_back():
    returned = give_back([ours(A), entry("operator", B)], [entry("kubectl", A, B)], frozenset({A, B}))
    assert set(returned) == {entry("kubectl", A), entry("operator", B)}


@seeded
@given(entry_lists())
def test_a_change_of_version_joins_entries_and_loses_no_share(entries):
    moved = at_version(entries, "v3")
    assert all(entry.api_version == "v3" for entry in moved)
    assert len({entry.identity for entry in moved}) == len(moved)
    assert {(who[:3], path) for who, path in shares(moved)} == {(who[:3], path) for who, path in shares(entries)}
