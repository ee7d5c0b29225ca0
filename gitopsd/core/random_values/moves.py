"""Follows a generated value that a new build has moved: to another key, another Secret, or another place in a text."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.random_values.values import Cause, Copy, Value

_PARTS = (
    re.compile(r"-----BEGIN [A-Z0-9 ]+-----[^-]*-----END [A-Z0-9 ]+-----"),
    re.compile(r"""[^\s"':=@,;]+=*"""),
    re.compile(r"""[^\s"':=@,;]+"""),
    re.compile(r"[A-Za-z0-9]+"),
)


class Orphan(NamedTuple):
    """A generated value of a live Secret, for which the build has no place where it is."""

    object: ObjectId
    key: str
    text: str


def parts_of(text: str) -> Iterator[str]:
    """Yields the pieces of a text that could each be one generated value."""
    yield text
    for pattern in _PARTS:
        yield from pattern.findall(text)


_NEARNESS: tuple[Callable[[Orphan, Copy], bool], ...] = (
    lambda orphan, copy: (orphan.object, orphan.key) == (copy.field.object, copy.field.location[-1]),
    lambda orphan, copy: orphan.object == copy.field.object,
    lambda orphan, copy: orphan.key == copy.field.location[-1],
    lambda orphan, copy: True,
)


def adopt(values: Sequence[Value], orphans: Sequence[Orphan]) -> None:
    """Offers an orphan to a value that would be new, where each is the other's only match."""
    used = {text for value in values for _, text in value.survivors()}
    new = [value for value in values if value.derivation is None and value.best_survivor() is None]
    for is_near in _NEARNESS:
        matches = {
            (orphan.text, value): copy
            for orphan in orphans
            for value in new
            for copy in value.copies
            if orphan.text not in used and _could_be(orphan, copy) and is_near(orphan, copy)
        }
        for (text, value), copy in matches.items():
            if sum(text == other_text or value is other for other_text, other in matches) == 1:
                copy.usable = text
                used.add(text)
                new.remove(value)


def _could_be(orphan: Orphan, copy: Copy) -> bool:
    if (
        not copy.field.in_secret
        or copy.cause is not Cause.UNPLACED
        or orphan.object.namespace != copy.field.object.namespace
    ):
        return False
    if copy.fresh.startswith("-----BEGIN "):
        # Which key belongs to which certificate is known only while their names stay.
        is_same_type = orphan.text.partition("\n")[0] == copy.fresh.partition("\n")[0]
        return is_same_type and orphan.key == copy.field.location[-1]
    return len(orphan.text) == len(copy.fresh)
