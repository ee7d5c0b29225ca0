import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.fieldset import MISSING, fields
from tests.core.support import field_sets, objects, owned, seeded


@seeded
@given(field_sets)
def test_a_set_survives_serialising(paths):
    assert fieldset.parse(fieldset.serialise(paths)) == paths


def test_a_member_with_children_is_marked_with_a_dot():
    tree = {"f:a": {".": {}, "f:b": {}}, "f:c": {"f:.": {}}}
    paths = {fields("a"), fields("a", "b"), fields("c", ".")}
    assert fieldset.parse(tree) == paths
    assert fieldset.serialise(paths) == tree
    assert fieldset.serialise(paths - {fields("a", "b")})["f:a"] == {}


def test_spellings_of_one_key_are_one_path():
    assert fieldset.parse({'k:{"b": 1, "a": "\\u003c"}': {}}) == fieldset.parse({'k:{"a":"<","b":1}': {}})


@pytest.mark.parametrize("tree", [[], {"f:a": 1}, {"x:a": {}}, {"k:{": {}}, {"k:1": {}}, {'i:"a"': {}}, {"": {}}])
def test_an_unknown_form_is_refused(tree):
    with pytest.raises(ValueError):
        fieldset.parse(tree)


@seeded
@given(field_sets)
def test_outermost_paths_cover_the_rest_exactly_once(paths):
    roots = fieldset.outermost(paths)
    assert set(roots) <= paths
    assert all(sum(fieldset.within(path, root) for root in roots) == 1 for path in paths)


@seeded
@given(field_sets)
def test_different_paths_read_differently(paths):
    assert len(set(map(fieldset.render, paths))) == len(paths)


@seeded
@given(objects.filter(bool))
def test_leaves_are_the_pieces_that_the_server_tracks(value):
    paths = owned(value)
    found = dict(fieldset.leaves(value, fieldset.shape_of(paths)))
    assert found.keys() == {path for path in paths if not path[-1].startswith("k:")}
    assert all(fieldset.value_at(value, path) == leaf for path, leaf in found.items())


@seeded
@given(objects.filter(bool), st.data())
def test_without_removes_the_paths_and_nothing_else(value, data):
    paths, original = owned(value), copy.deepcopy(value)
    going = data.draw(st.sets(st.sampled_from(sorted(path for path in paths if not fieldset.is_key_field(path)))))
    left = fieldset.without(value, going, {})
    assert owned(left) == {path for path in paths if not any(fieldset.within(path, root) for root in going)}
    assert all(left.values())
    assert value == original


def test_without_keeps_an_emptied_map_that_git_declares():
    assert fieldset.without({"data": {"a": "1"}}, [fields("data", "a")], {"data": {}}) == {"data": {}}


def test_a_port_without_a_protocol_is_tcp():
    value = {"ports": [{"port": 53, "protocol": "UDP"}, {"port": 53}]}
    tcp = ("f:ports", 'k:{"port":53,"protocol":"TCP"}')
    assert fieldset.location_of(value, tcp) == ("ports", 1)
    assert fieldset.dotted(value, (*tcp, "f:port")) == "ports.1.port."
    assert fieldset.item_step({"port": 53}, {'k:{"port":80,"protocol":"UDP"}': {}}) == tcp[1]
    assert fieldset.value_at(value, ("f:ports", 'k:{"port":53,"protocol":"SCTP"}')) is MISSING


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (fields("metadata", "labels", "example.com/a"), '.metadata.labels["example.com/a"]'),
        (("f:ports", 'k:{"port":80,"protocol":"TCP"}', "f:name"), ".ports[port=80,protocol=TCP].name"),
        (("f:finalizers", 'v:"a/b"'), '.finalizers[="a/b"]'),
        (("f:args", "i:2"), ".args[2]"),
    ],
)
def test_rendering(path, text):
    assert fieldset.render(path) == text
