"""The latest fields that were stripped from an App's objects. The log is stored with the inventory."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gitopsd.core.masking import MASK, Mask
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.status import WRITES, ChangeSetEntry
from gitopsd.core.text import shorten

KEPT = 50
_LONGEST = 200
_TELLING = 12


class Strip(NamedTuple):
    """One field that was stripped from one object, `times` times, and most recently at `time`."""

    id: ObjectId
    path: str
    manager: str
    value: str
    """The removed value, masked, as JSON. A long one is cut, and becomes a string."""
    time: float
    times: int = 1


def strips_in(entries: Iterable[ChangeSetEntry], now: float) -> list[Strip]:
    """Returns the strips of the entries that were written."""
    return [
        Strip(entry.id, _storable(found.path), _storable(found.manager), _bounded(found.value), now)
        for entry in entries
        if entry.action in WRITES
        for found in entry.stripped
    ]


def logged(log: Sequence[Strip], new: Sequence[Strip]) -> tuple[Strip, ...]:
    """Returns the log with the new strips in front.

    A field that keeps coming back takes one place, so that a fight pushes nothing else out.
    """
    entries: dict[tuple[ObjectId, str, str], Strip] = {}
    for strip in (*new, *log):
        later = entries.get(key := (strip.id, strip.path, strip.manager))
        entries[key] = strip if later is None else later._replace(times=later.times + strip.times)
    return tuple(entries.values())[:KEPT]


def masked_again(log: Sequence[Strip], secrets: frozenset[str]) -> list[Strip]:
    """Masks the values that were not known to be secret when they were logged."""
    mask = Mask(secrets=secrets)

    def is_secret(value: str) -> bool:
        # A long value has lost its middle, and with it one end of any secret that reached there.
        head, cut, tail = value.strip('"').partition(" ... ")
        ends = (head[-_TELLING:], tail[:_TELLING]) if cut and min(len(head), len(tail)) >= _TELLING else ()
        return mask.text(value) != value or any(end in secret for end in ends for secret in secrets)

    return [
        strip._replace(path=mask.text(strip.path), value=json.dumps(MASK) if is_secret(strip.value) else strip.value)
        for strip in log
    ]


def _storable(text: str) -> str:
    text = text.encode(errors="replace").decode()
    return text if len(text) <= 2 * _LONGEST else shorten(text, 2 * _LONGEST)


def _bounded(value: Any) -> str:
    whole = json.dumps(value)
    if len(whole) <= _LONGEST:
        return whole
    return json.dumps(shorten(value if isinstance(value, str) else whole, _LONGEST))
