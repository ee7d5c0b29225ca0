"""Encodes an inventory as gzipped JSON, which leaves out defaults and keeps the fields that we do not know.

The tables `_RECORD` and `_HEADER` map each stored key to an attribute. The stored keys never change.
"""

import gzip
import math
import sys
import zlib
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import orjson

from gitopsd.core.fields.ownership.legacy import Legacy
from gitopsd.core.fields.ownership.sharing import ItemOrigins
from gitopsd.core.health.outcome import Outcome, Result
from gitopsd.core.inventory.history import Pin, Revision, Suspension
from gitopsd.core.inventory.inventory import Inventory, Record
from gitopsd.core.inventory.strip_log import Strip
from gitopsd.core.limits import MIB, format_size
from gitopsd.core.objects.identity import Json, Key, ObjectId
from gitopsd.core.spec.access import OWN, Access
from gitopsd.core.status import ForeignField

_LARGEST = 256 * MIB


class _Field(NamedTuple):
    attribute: str
    read: Callable[[Any], Any]
    write: Callable[[Any], Any] | None = None


def _read_access(stored: list[object]) -> Access:
    namespace, account, secret, key = map(str, stored[:4])
    return Access(namespace, account, secret, key, always_verifies_tls=stored[4:5] == [True])


def _read_int(stored: Any) -> int:
    if abs(number := int(stored)) >= 2**63:
        raise ValueError("a number in it is too large to be written again")
    return number


def _read_time(stored: Any) -> float:
    if not math.isfinite(seconds := float(stored)):
        raise ValueError("a time in it is not a finite number")
    return seconds


def _read_set(stored: list[Any]) -> frozenset[str]:
    return frozenset(map(str, stored))


def _read_shared(stored: Json) -> dict[str, ItemOrigins]:
    return {
        path: ItemOrigins(_read_set(git), None if others is None else _read_set(others), _read_set(uncertain))
        for path, (git, others, uncertain) in stored.items()
    }


def _write_shared(shared: dict[str, ItemOrigins]) -> Json:
    return {
        path: [
            sorted(memory.from_git),
            None if memory.others is None else sorted(memory.others),
            sorted(memory.uncertain),
        ]
        for path, memory in shared.items()
    }


def _read_legacy(stored: list[Any]) -> Legacy:
    written, announced, selector, pod_labels, selector_digest = stored[:5]
    return Legacy(dict(written), dict(announced), dict(selector), dict(pod_labels), str(selector_digest))


def _write_legacy(legacy: Legacy) -> list[Any]:
    return [legacy.written, legacy.announced, legacy.selector, legacy.pod_labels, legacy.selector_digest]


def _read_strip(stored: list[Any]) -> Strip:
    object_id, path, manager, value, time, times, *_ = stored
    return Strip(
        ObjectId(*map(str, object_id)), str(path), str(manager), str(value), _read_time(time), _read_int(times)
    )


_RECORD = {
    "apiVersion": _Field("api_version", sys.intern),
    "uid": _Field("uid", str),
    "expectedUntil": _Field("expected_until", _read_int),
    "manifest": _Field("manifest", str),
    "basis": _Field("policy_digest", sys.intern),
    "live": _Field("live_digest", str),
    "skipped": _Field("skipped", str),
    "reported": _Field(
        "reported",
        lambda stored: tuple(ForeignField(str(manager), str(path), note=str(note)) for manager, path, note in stored),
        lambda found: [[field.manager, field.path, field.note] for field in found],
    ),
    "shared": _Field("shared", _read_shared, _write_shared),
    "sensitive": _Field("sensitive", bool),
    "scaledByBuild": _Field("scaled_by_build", bool),
    "keep": _Field("keep", bool),
    "outlives": _Field("outlives", bool),
    "inherited": _Field("inherited", bool),
    "uses": _Field("uses", _read_set, sorted),
    "usedBefore": _Field("used_before", _read_set, sorted),
    "settled": _Field("settled", dict, dict),
    "generated": _Field("generated", _read_set, sorted),
    "retired": _Field("retired", _read_set, sorted),
    "shape": _Field("shape", str),
    "hook": _Field("hook", str),
    "renewing": _Field("renewing", bool),
    "legacy": _Field("legacy", _read_legacy, _write_legacy),
    "outcome": _Field("outcome", lambda stored: Outcome(str(stored[0]), Result(stored[1]), str(stored[2])), list),
    "leftAt": _Field("left_at", _read_time),
    "leftAfter": _Field("left_after", sys.intern),
    "held": _Field("held", bool),
    "approved": _Field("approved", bool),
    "declined": _Field("declined", bool),
    "named": _Field("named", _read_set, sorted),
    "provisional": _Field("provisional", bool),
    "rotate": _Field("rotate", bool),
    "stray": _Field("stray", bool),
}
_HEADER = {
    "cluster": _Field("cluster", sys.intern),
    "installation": _Field("installation", sys.intern),
    "keyId": _Field("key_id", sys.intern),
    "doubt": _Field("doubt", str),
    "moved": _Field("moved", bool),
    "revision": _Field("revision", sys.intern),
    "buildKey": _Field("render_key", str),
    "observed": _Field(
        "input_digests",
        lambda stored: {tuple(map(str, input_key)): str(digest) for input_key, digest in stored},
        lambda digests: list(digests.items()),
    ),
    "applied": _Field("applied", str),
    "baseline": _Field("baseline", _read_int),
    "released": _Field("released", _read_int),
    "notes": _Field("notes", tuple),
    "access": _Field("access", _read_access, lambda access: list(access if access.always_verifies_tls else access[:4])),
    "target": _Field("target_cluster", sys.intern),
    "shard": _Field("shard", sys.intern),
    "needs": _Field("needs", lambda stored: tuple(Key(*key) for key in stored), lambda keys: list(map(list, keys))),
    "history": _Field(
        "history",
        lambda stored: tuple(map(Revision.model_validate, stored)),
        lambda history: [revision.stored() for revision in history],
    ),
    "pin": _Field("pin", Pin.model_validate, Pin.stored),
    "suspension": _Field("suspension", Suspension.model_validate, Suspension.stored),
    "strips": _Field(
        "strips",
        lambda stored: tuple(map(_read_strip, stored)),
        lambda strips: [[list(strip.id), *strip[1:]] for strip in strips],
    ),
    "secretDigests": _Field("secret_digests", lambda stored: tuple(map(str, stored))),
    "removal": _Field("removal", str),
    "protectedKinds": _Field("protected_kinds", lambda stored: tuple(map(str, stored))),
}


def _writer(table: dict[str, _Field]) -> Callable[[Record | Inventory], Json]:
    values = attrgetter(*(field.attribute for field in table.values()))
    columns = [(name, field.write) for name, field in table.items()]

    def write(source: Record | Inventory) -> Json:
        stored = dict(source.extra)
        for (name, convert), value in zip(columns, values(source), strict=True):
            if value and value != OWN:
                stored[name] = convert(value) if convert else value
        return stored

    return write


_write_record, _write_header = _writer(_RECORD), _writer(_HEADER)


def _read(stored: Json, table: dict[str, _Field]) -> Json:
    known = {table[name].attribute: table[name].read(value) for name, value in stored.items() if name in table}
    if len(known) < len(stored):
        known["extra"] = {name: value for name, value in stored.items() if name not in table}
    return known


def encode(inventory: Inventory) -> bytes:
    objects = [
        [*object_id, {"apiVersion": "", **_write_record(record)}] for object_id, record in inventory.records.items()
    ]
    document = {**_write_header(inventory), "app": list(inventory.app), "objects": objects}
    return gzip.compress(orjson.dumps(document), compresslevel=1, mtime=0)


def decode(data: bytes) -> Inventory:
    """Raises ValueError for any damage to the content, which the gzip trailer's checksum covers."""
    try:
        inflater = zlib.decompressobj(wbits=31)
        text = inflater.decompress(data, _LARGEST)
        if not inflater.eof and len(text) == _LARGEST:
            raise ValueError(f"it unpacks to more than the limit of {format_size(_LARGEST)}")
        if not inflater.eof:
            raise ValueError("it is cut short")
        if inflater.unused_data:
            raise ValueError("something follows its end")
        document = orjson.loads(text)
        app, objects = Key(*map(sys.intern, document.pop("app"))), document.pop("objects")
        records = {
            ObjectId(sys.intern(group), sys.intern(kind), sys.intern(namespace), str(name)): Record(
                **_read(stored, _RECORD)
            )
            for group, kind, namespace, name, stored in objects
        }
        return Inventory(app, records, **_read(document, _HEADER))
    except (zlib.error, KeyError, TypeError, AttributeError, IndexError) as error:
        raise ValueError(f"it cannot be decoded ({type(error).__name__})") from None
