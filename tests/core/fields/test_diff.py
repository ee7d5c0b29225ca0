import copy

import pytest
from hypothesis import given

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.diff import content, differences
from gitopsd.core.fields.fieldset import MISSING, fields
from tests.core.support import obj, objects, owned, seeded


@seeded
@given(objects, objects)
def test_every_changed_field_is_covered_and_no_other(before, after):
    paths = owned(before) | owned(after)
    shape = fieldset.shape_of(paths)
    found = list(differences(before, after, shape))
    assert bool(found) == (before != after)
    assert not list(differences(before, copy.deepcopy(before), shape))
    assert {change.path for change in found} == {change.path for change in differences(after, before, shape)}
    for path in paths:
        if fieldset.value_at(before, path) != fieldset.value_at(after, path):
            assert any(fieldset.within(path, at) or fieldset.within(at, path) for at, _, _ in found)
    for path, old, new in found:
        assert old != new
        is_reordering = path in (fields("keyed"), fields("set")) and MISSING not in (old, new)
        assert is_reordering or (old, new) == (fieldset.value_at(before, path), fieldset.value_at(after, path))


def test_an_item_put_first_in_a_keyed_list_is_one_change():
    a, b = {"name": "a"}, {"name": "b"}
    shape = {'k:{"name":"a"}': {}}
    assert list(differences([a], [b, a], shape)) == [(('k:{"name":"b"}',), MISSING, b)]
    assert list(differences([a, b], [b, a], shape)) == [((), ["[name=a]", "[name=b]"], ["[name=b]", "[name=a]"])]


@pytest.mark.parametrize(("old", "new"), [(1, True), (False, 0), (None, ""), ({}, []), ("1", 1)])
def test_a_change_of_type_is_a_change(old, new):
    assert list(differences({"a": [old]}, {"a": [new]}, {})) == [(("f:a", "i:0"), old, new)]


def test_an_empty_map_differs_from_none_at_all():
    assert list(differences({}, {"emptyDir": {}}, {})) == [(fields("emptyDir"), MISSING, {})]


def test_content_leaves_out_bookkeeping():
    live = obj(metadata={"uid": "u", "resourceVersion": "1", "managedFields": []}, data={}, status={"a": 1})
    assert content(live) == {"metadata": {"name": "x"}, "data": {}}
    assert content(live, with_status=True)["status"] == {"a": 1}
