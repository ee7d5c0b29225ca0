"""Keeps the random part of an object's name, in the name and wherever else the build mentions it.

A name in the inventory stays. One that is not there yet follows from the revision, so every build agrees on it.
"""

import base64
import hashlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_lowercase, digits
from typing import Any

from gitopsd.core.objects.hooks import is_hook
from gitopsd.core.objects.identity import Json, ObjectId, id_of
from gitopsd.core.random_values.fields import decoded
from gitopsd.core.random_values.renders import aligned, parts_in
from gitopsd.core.random_values.words import SEPARATORS, Word, word_of
from gitopsd.core.render.desired import RUN_TO_AN_END
from gitopsd.core.render.manifest import Build

_Part = tuple[str, ...]
"""One random part of a name, as each render has it. The build's own comes first."""


@dataclass(frozen=True)
class _RandomName:
    bodies: Sequence[Json]
    """The object in each render."""
    pieces: list[str | _Part]
    is_clock: bool

    @property
    def parts(self) -> list[_Part]:
        return [piece for piece in self.pieces if isinstance(piece, tuple)]

    @property
    def is_number(self) -> bool:
        return all(text.isdigit() for part in self.parts for text in part)

    @property
    def is_for_one_revision(self) -> bool:
        """Such an object has a random name because it cannot be updated, or is to run again."""
        body = self.bodies[0]
        return body["kind"] in RUN_TO_AN_END or body.get("immutable") is True or is_hook(body)

    @property
    def content(self) -> list[str]:
        """What is the same in every render of the object."""
        first, *others = (set(parts_in(body)) for body in self.bodies)
        return sorted(first.intersection(*others))

    def parts_of(self, other: ObjectId, namespace: str) -> tuple[str, ...] | None:
        """Returns the random parts of another object's name, if that could be this object."""
        own = id_of(self.bodies[0])
        if other.group_kind != own.group_kind or other.namespace not in ("", own.namespace or namespace):
            return None
        found = re.fullmatch("".join(map(self._expression, self.pieces)), other.name)
        return found.groups() if found else None

    def new_part(self, part: _Part, seed: str) -> str:
        if self.is_clock:
            return part[0]
        alphabet = digits if self.is_number else ascii_lowercase
        picks = hashlib.shake_256(seed.encode()).digest(max(map(len, part)))
        return "".join(alphabet[pick % len(alphabet)] for pick in picks)

    def replacements(self, chosen: Mapping[_Part, str]) -> dict[_Part, str]:
        """A time elsewhere in the build has nothing to do with the name, unless all of the name is there."""
        if not self.is_clock:
            return {part: chosen[part] for part in self.parts}
        name = "".join(piece if isinstance(piece, str) else chosen[piece] for piece in self.pieces)
        return {tuple(map(_name, self.bodies)): name}

    def _expression(self, piece: str | _Part) -> str:
        if isinstance(piece, str):
            return re.escape(piece)
        if self.is_number:
            return "([0-9]+)"
        return "(.+)" if self.is_clock else f"(.{{{len(piece[0])}}})"


def hold_names(
    build: Build, namespace: str, revision: str, recorded: Collection[ObjectId], *, is_deployed: bool
) -> None:
    """Changes the manifests of the build and of its rerenders in place.

    `recorded` are the objects that the inventory has from Git, and `is_deployed` says that they are this revision's.
    """
    assert build.rerenders is not None
    rerenders = build.rerenders
    present = [rerenders.blind_at_present] if rerenders.blind_at_present else []
    renders = [build, *rerenders.ordinary, *present, *rerenders.blind]
    rows = [bodies for bodies in aligned(build, renders) if bodies]
    # A name that the chart finds again by `lookup` is left alone.
    found = (_random_name(bodies, len(rerenders.telling)) for bodies in rows if _name(bodies[1]) != _name(bodies[2]))
    names = sorted(found, key=lambda name: name.content)
    if not names:
        return
    chosen = dict(_recorded_parts(build, names, namespace, recorded, is_deployed=is_deployed))
    replacements: dict[_Part, str] = {}
    for index, name in enumerate(names):
        for place, part in enumerate(name.parts):
            chosen.setdefault(part, name.new_part(part, f"{revision} {index} {place}"))
        replacements |= name.replacements(chosen)
    for bodies in rows:
        for body, changed in zip(bodies, _replaced(bodies, replacements), strict=True):
            body.update(changed)


def _name(body: Json) -> str:
    return str(body["metadata"]["name"])


def _random_name(bodies: Sequence[Json], telling: int) -> _RandomName:
    """The last `telling` of the bodies are the series that shows what is fixed."""
    names = list(map(_name, bodies))
    word = word_of(names[-telling:]) or Word()
    is_clock = word.is_clock
    if word.is_encoded or None in map(word.middle_of, names):
        word = Word()
    middles = tuple(word.middle_of(name) or "" for name in names)
    split = [SEPARATORS.split(middle) for middle in middles]
    columns = list(zip(*split, strict=True)) if len(set(map(len, split))) == 1 else [middles]
    pieces = [column[0] if len(set(column)) == 1 else column for column in columns]
    return _RandomName(bodies, [word.head, *pieces, word.tail], is_clock)


def _recorded_parts(
    build: Build, names: Sequence[_RandomName], namespace: str, recorded: Collection[ObjectId], *, is_deployed: bool
) -> Iterator[tuple[_Part, str]]:
    """Yields the parts that stay as the inventory has them: where a name and a record are each other's only match."""
    random = {id(name.bodies[0]) for name in names}
    fixed = {(one.body["kind"], _name(one.body)) for one in build.manifests if id(one.body) not in random}
    renewed = {part for name in names if name.is_for_one_revision and not is_deployed for part in name.parts}
    matches = [
        (name, other, texts)
        for name in names
        for other in recorded
        if (texts := name.parts_of(other, namespace)) and (other.kind, other.name) not in fixed
    ]
    for name, other, texts in matches:
        if sum(name is rival or other == record for rival, record, _ in matches) == 1:
            yield from ((part, text) for part, text in zip(name.parts, texts, strict=True) if part not in renewed)


def _replaced(values: Sequence[Any], chosen: Mapping[_Part, str]) -> Sequence[Any]:
    """Takes one field as each render has it, and replaces the parts that each has its own version of."""
    first = values[0]
    if all(value == first for value in values) or any(type(value) is not type(first) for value in values):
        return values
    if isinstance(first, str):
        return _replaced_texts(values, chosen)
    if not isinstance(first, dict | list):
        return values
    copies = [value.copy() for value in values]
    for key in set(first).intersection(*values) if isinstance(first, dict) else range(min(map(len, values))):
        for copy, item in zip(copies, _replaced([value[key] for value in values], chosen), strict=True):
            copy[key] = item
    return copies


def _replaced_texts(texts: Sequence[str], chosen: Mapping[_Part, str]) -> Sequence[str]:
    plain = [decoded(text) or "" for text in texts]
    if all(plain) and (inside := _replaced_words(plain, chosen)) != plain:
        return [base64.b64encode(text.encode("latin-1")).decode() for text in inside]
    return _replaced_words(texts, chosen)


def _replaced_words(texts: Sequence[str], chosen: Mapping[_Part, str]) -> list[str]:
    """Goes word by word where it can, since a short part may also be in the fixed text."""
    split = [SEPARATORS.split(text) for text in texts]
    is_aligned = len(set(map(len, split))) == 1 and all(part[0].isalnum() for part in chosen if part[0] in texts[0])
    columns = list(zip(*split, strict=True)) if is_aligned else [tuple(texts)]
    for part in sorted(chosen, key=lambda part: -len(part[0])):
        for index, column in enumerate(columns):
            if all(own in word for own, word in zip(part, column, strict=True)):
                columns[index] = tuple(word.replace(own, chosen[part]) for own, word in zip(part, column, strict=True))
    return ["".join(words) for words in zip(*columns, strict=True)]
