"""Finds the fixed text in the same word as a random or clock value, from what several renders have there.

The samples of a word are in the order of `Rerenders`: only the second was rendered at another moment.
"""

import base64
import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import digits

from gitopsd.core.random_values.derivations import looks_like_a_hash
from gitopsd.core.random_values.patterns import BINARY, ZONE, Pattern, in_common

ENOUGH_SAMPLES = 6
"""So many random values hardly ever begin or end with the same character."""
_NO_CHANCE = 8
_SHORTEST_ENCODED = 4
_LONGEST = 256
SEPARATORS = re.compile(r"([^A-Za-z0-9]+)")
_ILLEGIBLE = re.compile(r"(?=[A-Za-z0-9]{8})(?![0-9TZ]+\b|[A-Z]?[a-z]+\b)\b")
_PADDED = re.compile(r"[A-Za-z0-9+/]*=+")
_PLAIN = re.compile(r"[A-Za-z0-9-]*")


@dataclass(frozen=True)
class Word:
    """What is fixed about one hole of a text."""

    head: str = ""
    tail: str = ""
    inner: tuple[str, ...] = ()
    """The fixed parts that punctuation sets off between two random ones."""
    is_encoded: bool = False
    """Whether those three are inside base64."""
    at_fixed_moment: str | None = None
    """For a word that follows from the clock and not from chance: all of it. Any change of its inputs shows here."""

    @property
    def is_clock(self) -> bool:
        return self.at_fixed_moment is not None

    @property
    def fixed(self) -> list[str]:
        """What is the same in every build until the chart or its values change. It is empty if nothing is."""
        if self.at_fixed_moment is not None:
            return [self.at_fixed_moment]
        pieces = [self.head, *self.inner, self.tail]
        return pieces if any(pieces) else []

    @property
    def is_time(self) -> bool:
        """Whether it shows the time legibly. A hash or an encoding of the time may serve as a secret."""
        return self.at_fixed_moment is not None and not _ILLEGIBLE.search(self.at_fixed_moment)

    def middle_of(self, text: str) -> str | None:
        """Returns what stands between the head and the tail, or None if the text lacks either."""
        plain = (_decoded(text) or "") if self.is_encoded and (self.head or self.inner or self.tail) else text
        if not (plain.startswith(self.head) and plain[len(self.head) :].endswith(self.tail)):
            return None
        return plain[len(self.head) : len(plain) - len(self.tail)]

    def could_be(self, text: str, fresh: str) -> bool:
        """Whether an earlier render could have given the text where this one gives `fresh`."""
        if (middle := self.middle_of(text)) is None or not set(self.inner) <= set(SEPARATORS.split(middle)):
            return False
        return not self.is_clock or len(text) == len(fresh) or _outline(text) == _outline(fresh)

    def around_the_random_part_of(self, text: str, fresh: str) -> str | None:
        """Gives an earlier version of the word this fixed text. Returns None unless its random part stands out."""
        plain, middle = _decoded(text) if self.is_encoded else text, self.middle_of(fresh)
        if self.is_clock or self.inner or not plain or not middle:
            return None
        shape = re.sub("[A-Za-z0-9]", "[A-Za-z0-9]", re.escape(middle))
        start = "^" if self.tail and not self.head else "(?<![A-Za-z0-9])"
        end = "$" if self.head and not self.tail else "(?![A-Za-z0-9])"
        if len(found := re.findall(start + shape + end, plain)) != 1:
            return None
        word: str = self.head + found[0] + self.tail
        return base64.b64encode(word.encode("latin-1")).decode() if self.is_encoded else word


def words_in(pattern: Pattern, samples: Sequence[str]) -> list[Word | None]:
    """Returns the word in each hole of a pattern, from samples of the whole text."""
    holes = [pattern.holes_of(sample) for sample in samples]
    if None in holes:
        return [None] * len(pattern.are_pem)
    return [word_of(found) for found in zip(*filter(None, holes), strict=True)]


def word_of(samples: Sequence[str]) -> Word | None:
    """Returns None while what the samples have in common may be chance, which more of them would settle."""
    first, second, *others = samples
    is_settled = len(samples) >= ENOUGH_SAMPLES
    word, middles = _in_common(samples)
    if first != second and set(others) == {first}:
        # Times that are years apart still begin alike.
        head, tail = word.head.rstrip(digits), ZONE.sub("", word.tail.lstrip(digits))
        head, tail = head if _stands_apart(head) else "", tail if _stands_apart(tail[::-1]) else ""
        return Word(head, tail, (), word.is_encoded, first) if is_settled or len(first) >= _NO_CHANCE else None
    if middles and all(map(str.isdigit, middles)):
        # Most numbers of one range begin alike.
        return replace(word, head=word.head.rstrip(digits), tail=word.tail.lstrip(digits)) if is_settled else None
    is_plain = not word.inner and all(map(_PLAIN.fullmatch, middles))
    is_sure = is_plain and all(_stands_apart(edge) for edge in (word.head, word.tail[::-1]) if edge)
    return word if is_settled or is_sure or not word.fixed else None


def _in_common(samples: Sequence[str]) -> tuple[Word, list[str]]:
    """Returns what the samples share, and what each has between the head and the tail."""
    plain = [_decoded(sample) or "" for sample in samples]
    is_encoded = all(plain) and (samples[0].endswith("=") or all(map(_is_ascii, plain)))
    texts = plain if is_encoded else samples
    # Keys and hashes have a structure, so their samples often begin or end alike.
    is_key = any(len(text) > _LONGEST or BINARY.search(text) or "-----BEGIN " in text for text in texts)
    if is_key or all(map(looks_like_a_hash, texts)):
        return Word(), []
    head = _shared_start(texts)
    tail = _shared_start([text[len(head) :][::-1] for text in texts])[::-1]
    if _PADDED.fullmatch(tail):
        tail = ""  # Few characters can come before the padding of base64.
    middles = [text[len(head) : len(text) - len(tail)] for text in texts]
    parts = [SEPARATORS.split(middle)[::2] for middle in middles]
    columns = zip(*parts, strict=True) if len(set(map(len, parts))) == 1 else ()
    inner = tuple(column[0] for column in columns if column[0] and len(set(column)) == 1)
    return Word(head, tail, inner, is_encoded), middles


def _stands_apart(head: str) -> bool:
    return len(head) > 1 and not head[-1].isalnum()


def _shared_start(texts: Sequence[str]) -> str:
    return texts[0][: min(in_common(texts[0], other) for other in texts[1:])]


def _decoded(text: str) -> str | None:
    """The padding can have been taken for fixed text."""
    with contextlib.suppress(ValueError):
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True).decode("latin-1")
    return None


def _is_ascii(text: str) -> bool:
    return len(text) >= _SHORTEST_ENCODED and text.isascii() and not BINARY.search(text)


def _outline(text: str) -> str:
    return re.sub("[0-9]+", "0", re.sub("[A-Za-z]+", "a", re.sub(" +", " ", text)))
