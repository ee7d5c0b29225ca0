"""Finds a build's random fields, and carries their live values over into the new render."""

import base64
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gitopsd.core.inventory.inventory import Record
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import SECRET, Json, ObjectId
from gitopsd.core.random_values import certificates
from gitopsd.core.random_values.patterns import WHOLE, Pattern, pattern_of
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.syntax.pointer import Location

_POD_ANNOTATIONS = ("template", "metadata", "annotations")
_SHORTEST_RECOGNISED = 8  # Shorter values can be equal by chance.


@dataclass(frozen=True)
class RandomField:
    """A field whose value differed between two renders of the same build."""

    object: ObjectId
    location: Location
    samples: tuple[Any, Any]
    """Its values in those two renders."""
    looks_stable: bool
    """It differed only when `lookup` found nothing. The chart otherwise reuses what an earlier render made."""

    @property
    def is_checksum(self) -> bool:
        """A Pod template's annotation is there to restart Pods, and nothing else depends on its value."""
        return self.location[-4:-1] == _POD_ANNOTATIONS


def random_fields(built: DesiredSet, again: DesiredSet, without_lookups: Sequence[DesiredSet]) -> list[RandomField]:
    """Compares a build with its rerenders, and returns the random fields, those of Secrets first.

    `without_lookups` is empty, or holds two renders in which `lookup` found nothing.
    """
    found: dict[tuple[ObjectId, Location], RandomField] = {}
    pairs = [(built, again), without_lookups] if without_lookups else [(built, again)]
    for first, second in pairs:
        for object_id, one in first.objects.items():
            other = second.objects.get(object_id)
            if object_id not in built.objects or other is None or other.digest == one.digest:
                continue
            body = built.objects[object_id].body()
            for location, samples in _differences(one.body(), other.body(), ()):
                if type(_at(body, location)) is type(samples[0]):
                    item = RandomField(object_id, location, samples, looks_stable=first is not built)
                    found.setdefault((object_id, location), item)
    return sorted(found.values(), key=lambda item: item.object.group_kind != SECRET)


def _differences(one: Any, other: Any, location: Location) -> Iterator[tuple[Location, tuple[Any, Any]]]:
    if one == other or type(one) is not type(other):
        return
    if isinstance(one, dict):
        for key in one.keys() & other.keys():
            yield from _differences(one[key], other[key], (*location, key))
    elif isinstance(one, list):
        for index, pair in enumerate(zip(one, other, strict=False)):
            yield from _differences(*pair, (*location, index))
    else:
        yield location, (one, other)


def _at(value: Any, location: Location) -> Any:
    try:
        for step in location:
            value = value[step]
    except (KeyError, IndexError, TypeError):
        return None
    return value


def _counterpart(body: Json, live: Json | None, location: Location) -> Any:
    """Returns the live value of a field. List items are matched by name, as a new chart may have moved them."""
    ours, theirs = body, live
    for step in location:
        ours = ours[step]  # type: ignore[index]
        if isinstance(theirs, list) and isinstance(ours, dict) and "name" in ours and location[-1] != "name":
            theirs = next((item for item in theirs if _at(item, ("name",)) == ours["name"]), None)
        else:
            theirs = _at(theirs, (step,))
    return theirs


@dataclass
class _Text:
    """A random text field, split into its fixed text and its holes, with the fresh and the live value of each hole."""

    pattern: Pattern
    fresh: list[str]
    live: list[str | None]
    is_encoded: bool

    def value(self, holes: Sequence[str]) -> str:
        text = self.pattern.fill(holes)
        return base64.b64encode(text.encode("latin-1")).decode() if self.is_encoded else text


def _decoded(value: Any) -> str | None:
    with contextlib.suppress(ValueError, TypeError):
        return base64.b64decode(value, validate=True).decode("latin-1")
    return None


def _taken_apart(item: RandomField, fresh: str, live: Any) -> _Text:
    texts = [*item.samples, fresh]
    decoded = [_decoded(text) for text in texts]
    in_secret = item.object.group_kind == SECRET and item.location[0] == "data"
    is_encoded = all(text and (in_secret or text.startswith("-----BEGIN ")) for text in decoded)
    if is_encoded:
        texts, live = decoded, _decoded(live)
    pattern = pattern_of(texts[0], texts[1])
    pattern = pattern.fitted_to(live) if isinstance(live, str) else pattern
    if (holes := pattern.holes_of(texts[2])) is None:
        pattern, holes = WHOLE, [texts[2]]
    kept: list[str | None] = pattern.salvage(live) if isinstance(live, str) else [None] * len(holes)
    return _Text(pattern, holes, kept, is_encoded)


@dataclass
class RandomValueKeeper:
    """Puts live values in place of the random ones of one build. `result` does the work, and is called once."""

    built: DesiredSet
    fields: Sequence[RandomField]
    live: Mapping[ObjectId, Json | None]
    """The live version of each object that has a random field, or None if there is none."""
    records: Mapping[ObjectId, Record]
    digest: Digester
    _bodies: dict[ObjectId, Json] = field(default_factory=dict)
    _settled: dict[ObjectId, dict[str, str]] = field(default_factory=dict)
    _notes: list[str] = field(default_factory=list)
    _secrets: set[str] = field(default_factory=set)

    def result(self) -> DesiredSet:
        self._bodies = {object_id: self.built.objects[object_id].body() for object_id in self.live}
        holders = frozenset(item.object for item in self.fields if not item.is_checksum)
        # After a renewal that was cut short, or with one of the objects gone, the live values do not fit together.
        known = {object_id: self.records[object_id] for object_id in holders & self.records.keys()}
        renews = any(record.renewing or (record.uid and not self.live[found]) for found, record in known.items())
        if renews:
            self.live = dict.fromkeys(self.live)
        renews |= self._hold_values([item for item in self.fields if not item.is_checksum])
        for item in self.fields:
            if item.is_checksum and (live := self._live_value(item, self._configuration_of(item.object))) is not None:
                self._put(item, live)
        objects = dict(self.built.objects)
        for object_id, body in self._bodies.items():
            changed = objects[object_id].with_body(body, self.digest, self._settled.get(object_id))
            sensitive = changed.sensitive or any(secret.encode() in changed.encoded for secret in self._secrets)
            objects[object_id] = replace(changed, renews=renews and object_id in holders, sensitive=sensitive)
        secrets, notes = self.built.secrets | self._secrets, (*self.built.notes, *self._notes)
        known_of = dict.fromkeys(holders)
        return replace(self.built, objects=objects, objects_with_random_values=known_of, secrets=secrets, notes=notes)

    def _hold_values(self, fields: list[RandomField]) -> bool:
        """Puts the live values into these fields, and returns whether any live certificate is replaced instead."""
        texts: list[tuple[RandomField, _Text]] = []
        for item in fields:
            fresh = _at(self._bodies[item.object], item.location)
            live = self._live_value(item, self.digest(fresh) if item.looks_stable else "")
            if isinstance(fresh, str):
                text = _taken_apart(item, fresh, live)
                texts.append((item, text))
                if live is not None and None in text.live:
                    where = f"{item.object} .{'.'.join(map(str, item.location))}"
                    self._notes.append(f"{where} has a random part that is not found in the live value, and may be new")
            elif type(live) is type(fresh):
                self._put(item, live)
        # One value that is used in several places stays one value.
        live_by_fresh: dict[str, str | None] = {}
        for _, text in texts:
            for hole, kept in zip(text.fresh, text.live, strict=True):
                if len(hole) >= _SHORTEST_RECOGNISED and not live_by_fresh.get(hole):
                    live_by_fresh[hole] = kept
        renewed = certificates.outdated(live_by_fresh)
        for item, text in texts:
            pairs = zip(text.fresh, text.live, strict=True)
            holes = [hole if hole in renewed else live_by_fresh.get(hole) or kept or hole for hole, kept in pairs]
            self._put(item, text.value(holes))
            if item.object.group_kind == SECRET:
                recognisable = (hole for hole in holes if len(hole) >= _SHORTEST_RECOGNISED)
                self._secrets.update(hole for hole in recognisable if "CERTIFICATE" not in hole)
        return any(live_by_fresh[hole] for hole in renewed)

    def _live_value(self, item: RandomField, basis: str) -> Any:
        """Returns the field's live value, or None if there is none to keep.

        `basis` is a digest of what the field follows from, or empty. If the inventory has another one on record, the
        field has really changed since it was applied, and its live value is not kept.
        """
        if basis:
            name, record = self.digest(item.location), self.records.get(item.object)
            self._settled.setdefault(item.object, {})[name] = basis
            if record is not None and record.settled.get(name, basis) != basis:
                return None
        return _counterpart(self._bodies[item.object], self.live[item.object], item.location)

    def _configuration_of(self, workload: ObjectId) -> str:
        """Returns a digest of the data of the build's ConfigMaps and Secrets that a workload uses."""
        contents = []
        for reference in sorted(self.built.objects[workload].uses):
            kind, _, name = reference.partition("/")
            if desired := self.built.objects.get(ObjectId("", kind, workload.namespace, name)):
                body = self._bodies.get(desired.id) or desired.body()
                contents.append([body.get("data"), body.get("binaryData")])
        return self.digest(contents)

    def _put(self, item: RandomField, value: Any) -> None:
        _at(self._bodies[item.object], item.location[:-1])[item.location[-1]] = value
