"""Finds the fields that differ between renders of one build, and takes such a field's text apart."""

import base64
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gitopsd.core.objects.identity import SECRET, Json, ObjectId
from gitopsd.core.random_values.patterns import WHOLE, Pattern, pattern_of
from gitopsd.core.random_values.words import Word, word_of, words_in
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.render.manifest import Rerenders
from gitopsd.core.syntax.pointer import Location

_POD_ANNOTATIONS = ("template", "metadata", "annotations")

Samples = tuple[Any, ...]


@dataclass(frozen=True)
class RandomField:
    """A field whose value differed between two renders of the same build."""

    object: ObjectId
    location: Location
    samples: Samples | None
    """Its values in the ordinary renders. None if those agree, since the chart reuses what `lookup` finds."""
    blind_samples: Samples | None
    """Its values in the renders in which `lookup` found nothing, if there were such and they differ."""
    blind: Any = None
    """Its value at present if `lookup` finds nothing. It is None unless there are `blind_samples`."""

    @property
    def is_checksum(self) -> bool:
        """A Pod template's annotation is there to restart Pods, and nothing else depends on its value."""
        return self.location[-4:-1] == _POD_ANNOTATIONS

    @property
    def in_secret(self) -> bool:
        return self.object.group_kind == SECRET and self.location[0] == "data"

    @property
    def as_one_word(self) -> Word | None:
        """What is fixed about a field that is not taken apart."""
        return word_of(list(map(str, self.blind_samples or self.samples or ())))

    @property
    def path(self) -> str:
        return "." + ".".join(map(str, self.location))


def random_fields(built: DesiredSet, rerenders: Rerenders[DesiredSet]) -> list[RandomField]:
    """Compares a build's rerenders, and returns the random fields of its objects and hooks, Secrets first."""
    ordinary = _compared(built, rerenders.ordinary)
    blind = _compared(built, (*rerenders.blind, present)) if (present := rerenders.blind_at_present) else {}
    found = [RandomField(*place, samples, None) for place, samples in ordinary.items() if place not in blind]
    found += [RandomField(*place, ordinary.get(place), values[:-1], values[-1]) for place, values in blind.items()]
    return sorted(found, key=lambda item: (not item.in_secret, item.object, item.path))


def _compared(built: DesiredSet, series: Sequence[DesiredSet]) -> dict[tuple[ObjectId, Location], Samples]:
    ours, *renders = ({**render.objects, **render.hooks} for render in (built, *series))
    found = {}
    for object_id in set(ours).intersection(*renders):
        if len({render[object_id].digest for render in renders}) == 1:
            continue
        body = ours[object_id].body()
        for location, samples in differences([render[object_id].body() for render in renders]):
            if type(at(body, location)) is type(samples[0]):
                found[object_id, location] = samples
    return found


def differences(values: Sequence[Any], location: Location = ()) -> Iterator[tuple[Location, Samples]]:
    """Yields each scalar that all the values have, and in which the first two differ."""
    first = values[0]
    if first == values[1] or any(type(value) is not type(first) for value in values):
        return
    if isinstance(first, dict):
        for key in set(first).intersection(*values):
            yield from differences([value[key] for value in values], (*location, key))
    elif isinstance(first, list):
        for index, items in enumerate(zip(*values, strict=False)):
            yield from differences(items, (*location, index))
    else:
        yield location, tuple(values)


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
    words: list[Word | None]
    """What is fixed inside each hole, if that is known."""

    @classmethod
    def of(cls, item: RandomField, samples: Samples, fresh: str, live: Any) -> "RandomText":
        texts, telling = [*samples[:2], fresh], item.blind_samples or samples
        plain = [decoded(text) or "" for text in texts]
        is_encoded = all(text and (item.in_secret or text.startswith("-----BEGIN ")) for text in plain)
        if is_encoded:
            texts, live, telling = plain, decoded(live), tuple(decoded(text) or "" for text in telling)
        pattern = pattern_of(texts[0], texts[1])
        pattern = pattern.fitted_to(live) if isinstance(live, str) else pattern
        holes, others = pattern.holes_of(texts[2]), pattern.holes_of(texts[1])
        if holes is None or others is None:
            pattern, holes, others = WHOLE, [texts[2]], [texts[1]]
        words = zip(words_in(pattern, telling), holes, strict=True)
        known = [word if word and word.middle_of(hole) is not None else None for word, hole in words]
        return cls(pattern, holes, others, is_encoded, known)

    def holes_in(self, value: Any) -> list[str | None]:
        """Returns what another version of the field has in each hole, as far as that can be found."""
        text = decoded(value) if self.is_encoded else value
        return self.pattern.salvage(text) if text and isinstance(text, str) else [None] * len(self.fresh)

    def filled(self, holes: Sequence[str]) -> str:
        text = self.pattern.fill(holes)
        return base64.b64encode(text.encode("latin-1")).decode() if self.is_encoded else text

    def fixed_text(self) -> list[str]:
        """Returns what is the same in every render."""
        return [*self.pattern.literals, *(text for word in self.words if word for text in word.fixed)]
