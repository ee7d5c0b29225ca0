import dataclasses
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitopsd.core.fields.ownership.legacy import Legacy
from gitopsd.core.fields.ownership.sharing import ItemOrigins
from gitopsd.core.health.outcome import Outcome, Result
from gitopsd.core.inventory.history import HookRun, Pin, Revision, Suspension
from gitopsd.core.inventory.inventory import Inventory, Record
from gitopsd.core.inventory.strip_log import Strip
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.spec.access import Access
from gitopsd.core.status import ForeignField
from gitopsd.state.inventory_codec import decode, encode
from tests.core.support import seeded
from tests.support.inventories import updated

APP, OBJECT = Key("ns", "web"), ObjectId("", "ConfigMap", "ns", "a")
MARKS = frozenset({"a", "b"})
BY_TYPE = {str: "ü", int: 7, float: 1.5, bool: True, frozenset[str]: MARKS, tuple[str, ...]: ("a", "b")}
GZIP_TIME_AND_SYSTEM = range(4, 10)


def filled(kind, **given_values):
    """Sets every field, so that one which the codec forgets fails the round trip."""
    rest = {field.name: BY_TYPE[field.type] for field in dataclasses.fields(kind) if field.name not in given_values}
    return kind(**given_values, **rest)


RECORD = filled(
    Record,
    outcome=Outcome("uid", Result.FAILED, "it has failed"),
    legacy=Legacy({"helm": "then"}, {"helm": "now"}, {"a": "b"}, {"c": "d"}, "digest"),
    reported=(ForeignField("operator", ".data.a", note="why"),),
    shared={".a": ItemOrigins(MARKS, None, MARKS), ".b": ItemOrigins(MARKS, frozenset())},
    extra={"later": [0, None]},
    settled={"path": "digest"},
)
REVISION = Revision(id=2, fetched=((("git", "url", ""), "hash"),), hooks={"PreSync a": HookRun(id="x")}, later=1)
CONTROLS = {
    "access": Access("ns", "deployer"),
    "needs": (APP,),
    "strips": (Strip(OBJECT, ".data.a", "kubectl-edit", '"on"', 1.5, 2),),
    "history": (REVISION,),
    "pin": Pin(to=REVISION, since=1),
    "suspension": Suspension(since=1, reason="ü"),
}
FULL = filled(
    Inventory, app=APP, records={OBJECT: RECORD}, extra={"later": False}, input_digests={("data", "a"): "b"}, **CONTROLS
)


def test_every_field_survives():
    assert decode(encode(FULL)) == FULL


@seeded
@given(
    st.dictionaries(st.builds(ObjectId, *[st.text('a/:ü\n"😀', max_size=4)] * 4), st.sampled_from([RECORD, Record("")]))
)
def test_any_names_and_empty_records_survive(records):
    assert decode(encode(Inventory(APP, records))) == Inventory(APP, records)


def test_fields_of_a_later_version_outlive_our_changes():
    stored = {"app": [*APP], "future": {"a": 0}, "objects": [[*OBJECT, {"apiVersion": "v1", "wave": 0}]]}
    inventory = decode(gzip.compress(json.dumps(stored).encode()))
    changed = updated(inventory, {OBJECT: dataclasses.replace(inventory.records[OBJECT], uid="u")}, revision="r")
    objects = [[*OBJECT, {"apiVersion": "v1", "wave": 0, "uid": "u"}]]
    assert json.loads(gzip.decompress(encode(changed))) == stored | {"revision": "r", "objects": objects}


def test_a_reported_value_is_not_stored():
    record = Record("v1", reported=(ForeignField("operator", ".data.a", "hunter2"),))
    assert b"hunter2" not in gzip.decompress(encode(Inventory(APP, {OBJECT: record})))


def test_any_other_length_is_damage():
    data = encode(FULL)
    for damaged in (*(data[:length] for length in range(len(data))), data + b"\0", data + data):
        with pytest.raises(ValueError):
            decode(damaged)


def test_a_flipped_byte_is_damage_unless_it_carries_nothing():
    data = encode(FULL)
    for index in range(len(data)):
        damaged = data[:index] + bytes([data[index] ^ 0xFF]) + data[index + 1 :]
        if index in GZIP_TIME_AND_SYSTEM:
            assert decode(damaged) == FULL
        else:
            with pytest.raises(ValueError):
                decode(damaged)


@pytest.mark.parametrize(
    "text",
    ["", "[]", "null", "{}", '{"app":["a"],"objects":[]}', '{"app":["a","b"],"objects":[["","K","","n",[]]]}'],
)
def test_a_sound_archive_of_something_else_is_damage(text):
    with pytest.raises(ValueError):
        decode(gzip.compress(text.encode()))
