"""Finds the fields that differ between renders of one build, and takes such a field's text apart."""

import base64
import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from string import ascii_letters, digits
from typing import Any

from gitopsd.core.objects.identity import SECRET, Json, ObjectId
from gitopsd.core.random_values.patterns import WHOLE, Pattern, in_common, pattern_of
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.syntax.pointer import Location

_POD_ANNOTATIONS = ("template", "metadata", "annotations")
_SHORTEST_FIXED = 3
_NO_CHANCE = 4
"""So many characters are hardly ever the same in two random values."""
_BEFORE_A_CLOCK = re.compile(r"(?:(?<![0-9])[0-9]{2}:|\bm=)\Z")
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1f]")

Samples = tuple[Any, Any]


@dataclass(frozen=True)
class RandomField:
    """A field whose value differed between two renders of the same build."""

    object: ObjectId
    location: Location
    samples: Samples | None
    """Its values in two ordinary renders. None if those agree, since the chart reuses what `lookup` finds."""
    blind_samples: Samples | None
    """Its values in two renders in which `lookup` found nothing, if there were such and they differ."""

    @property
    def is_checksum(self) -> bool:
        """A Pod template's annotation is there to restart Pods, and nothing else depends on its value."""
        return self.location[-4:-1] == _POD_ANNOTATIONS

    @property
    def in_secret(self) -> bool:
        return self.object.group_kind == SECRET and self.location[0] == "data"

    @property
    def path(self) -> str:
        return "." + ".".join(map(str, self.location))


def random_fields(built: DesiredSet, again: DesiredSet, without_lookups: Sequence[DesiredSet]) -> list[RandomField]:
    """Compares a build with its rerenders, and returns the random fields of its objects and hooks, Secrets first.

    `without_lookups` is empty, or holds two renders in which `lookup` found nothing.
    """
    ordinary = _compared(built, built, again)
    blind = _compared(built, *without_lookups) if without_lookups else {}
    found = [RandomField(*place, ordinary.get(place), blind.get(place)) for place in ordinary | blind]
    return sorted(found, key=lambda item: (not item.in_secret, item.object, item.path))


def _compared(built: DesiredSet, first: DesiredSet, second: DesiredSet) -> dict[tuple[ObjectId, Location], Samples]:
    ours, ones, others = ({**render.objects, **render.hooks} for render in (built, first, second))
    found = {}
    for object_id in ours.keys() & ones.keys() & others.keys():
        if ones[object_id].digest == others[object_id].digest:
            continue
        body = ours[object_id].body()
        for location, samples in _differences(ones[object_id].body(), others[object_id].body(), ()):
            if type(at(body, location)) is type(samples[0]):
                found[object_id, location] = samples
    return found


def _differences(one: Any, other: Any, location: Location) -> Iterator[tuple[Location, Samples]]:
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


def at(value: Any, location: Location) -> Any:
    try:
        for step in location:
            value = value[step]
    except (KeyError, IndexError, TypeError):
        return None
    return value


def counterpart(body: Json, live: Json | None, location: Location) -> Any:
    """Returns the live value of a field. List items are matched by name, as a new chart may have moved them."""
    ours, theirs = body, live
    for step in location:
        ours = ours[step]  # type: ignore[index]
        if isinstance(theirs, list) and isinstance(ours, dict) and "name" in ours and location[-1] != "name":
            theirs = next((item for item in theirs if at(item, ("name",)) == ours["name"]), None)
        else:
            theirs = at(theirs, (step,))
    return theirs


def decoded(value: Any) -> str | None:
    """Decodes base64 into a text that has one character for each byte."""
    with contextlib.suppress(ValueError, TypeError):
        return base64.b64decode(value, validate=True).decode("latin-1")
    return None


@dataclass(frozen=True)
class RandomText:
    """A random text field, split into its fixed text and its holes."""

    pattern: Pattern
    fresh: list[str]
    """What this render has in the holes."""
    other: list[str]
    """What a second render has in them."""
    is_encoded: bool

    @classmethod
    def of(cls, item: RandomField, samples: Samples, fresh: str, live: Any) -> "RandomText":
        texts = [*samples, fresh]
        plain = [decoded(text) or "" for text in texts]
        is_encoded = all(text and (item.in_secret or text.startswith("-----BEGIN ")) for text in plain)
        if is_encoded:
            texts, live = plain, decoded(live)
        # Random bytes have line breaks and delimiters in common only by chance.
        pattern = WHOLE if _BINARY.search(texts[0]) else pattern_of(texts[0], texts[1])
        pattern = pattern.fitted_to(live) if isinstance(live, str) else pattern
        holes, others = pattern.holes_of(texts[2]), pattern.holes_of(texts[1])
        if holes is None or others is None:
            return cls(WHOLE, [texts[2]], [texts[1]], is_encoded)
        return cls(pattern, holes, others, is_encoded)

    def holes_in(self, value: Any) -> list[str | None]:
        """Returns what another version of the field has in each hole, as far as that can be found."""
        text = decoded(value) if self.is_encoded else value
        return self.pattern.salvage(text) if text and isinstance(text, str) else [None] * len(self.fresh)

    def filled(self, holes: Sequence[str]) -> str:
        text = self.pattern.fill(holes)
        return base64.b64encode(text.encode("latin-1")).decode() if self.is_encoded else text

    def is_clock(self, index: int) -> bool:
        """Whether the hole is the end of a time of day, whose start only looks fixed."""
        is_numeric = re.match(r"\+?[0-9]{1,2}(?![0-9a-zA-Y])", self.fresh[index]) is not None
        return is_numeric and _BEFORE_A_CLOCK.search(self.pattern.literals[index]) is not None

    def misses_fixed_text(self, index: int, kept: str) -> bool:
        """Whether the renders share a start or an end within the hole, which the value that is kept there lacks."""
        fresh, other = self.fresh[index], self.other[index]
        if self.pattern.are_pem[index] or re.match("[0-9]{4}", fresh):  # Two renders also share most of a date.
            return False
        for way in (1, -1):
            shared = fresh[::way][: in_common(fresh[::way], other[::way])]
            # The random part itself may begin alike in both renders, and the seconds of a clock mostly do.
            fixed = max(shared[:-_NO_CHANCE].rstrip(digits), shared.rstrip(ascii_letters + digits), key=len)
            if len(fixed) >= _SHORTEST_FIXED and not kept[::way].startswith(fixed):
                return True
        return False

    def fixed_text(self) -> list[str]:
        """Returns what is the same in every render."""
        if any(map(self.is_clock, range(len(self.fresh)))):
            return [re.sub(r"[0-9]+|\b[A-Z][a-z]{2}\b", "", literal) for literal in self.pattern.literals]
        return list(self.pattern.literals)
