"""Works out which parts of a text are random, by comparing two renders of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_UNIT = re.compile(r"-----BEGIN [A-Z0-9 ]+-----.*?-----END [A-Z0-9 ]+-----|[^\n]+?(?=-----BEGIN |$)|\n", re.S | re.M)
_PUNCTUATION = " \t\"':=@,;"
_DELIMITERS = re.compile(r"""([\s"':=@,;]+)""")
# Two random values can share a few characters by chance, which must not be taken for fixed text.
_SHORTEST_LITERAL = 3
_LAST_WORD = re.compile(r"\w*\W*\Z")
# Go prints a time with its zone, and the present with more after that.
ZONE = re.compile(r"\A [-+][0-9]+ [A-Z]{3,5}")
BINARY = re.compile(r"[\x00-\x08\x0e-\x1f]")
_PEM = r"(-----BEGIN [A-Z0-9 ]+-----[^-]*-----END [A-Z0-9 ]+-----)"


@dataclass(frozen=True)
class Pattern:
    """The fixed pieces of a text, with a hole for a random value between each two."""

    literals: tuple[str, ...] = ("", "")
    are_pem: tuple[bool, ...] = (False,)
    """For each hole, whether it holds a PEM block, which may span lines."""

    def fill(self, holes: Sequence[str]) -> str:
        return "".join(literal + hole for literal, hole in zip(self.literals, (*holes, ""), strict=True))

    def holes_of(self, text: str) -> list[str] | None:
        """Returns what a text has in the holes, or None unless all of the fixed text is there."""
        if not text.startswith(self.literals[0]):
            return None
        holes, position = [], len(self.literals[0])
        for index, literal in enumerate(self.literals[1:], 1):
            is_last = index == len(self.are_pem)
            end = len(text) - len(literal) if is_last else text.find(literal, self._least_end(text, position, index))
            if end <= position or not text.startswith(literal, end):
                return None
            holes.append(text[position:end])
            position = end + len(literal)
        spills = any("\n" in hole and not pem for hole, pem in zip(holes, self.are_pem, strict=True))
        return None if spills and self != WHOLE else holes

    def fitted_to(self, text: str) -> "Pattern":
        """Drops the punctuation next to the holes, if only that makes the pattern fit this text.

        Two samples can begin or end with the same punctuation by chance.
        """
        if self.holes_of(text) is not None:
            return self
        head, *between, tail = self.literals
        between = [piece.strip(_PUNCTUATION) for piece in between]
        loose = Pattern((head.rstrip(_PUNCTUATION), *between, tail.lstrip(_PUNCTUATION)), self.are_pem)
        return loose if all(between) and loose.holes_of(text) is not None else self

    def salvage(self, text: str) -> list[str | None]:
        """Finds what it can of the holes in a text whose fixed parts differ, by what stands next to each hole."""
        if (holes := self.holes_of(text)) is not None:
            return list(holes)
        found: list[str | None] = [None] * len(self.are_pem)
        for by_whole_line in (True, False):
            expressions = [self._expression(index, by_whole_line=by_whole_line) for index in range(len(found))]
            for index, expression in enumerate(expressions):
                matches = re.findall(expression, text, re.M) if expression and not found[index] else []
                if len(matches) == expressions.count(expression):
                    found[index] = matches[expressions[:index].count(expression)]
        return found

    def _least_end(self, text: str, position: int, index: int) -> int:
        """Returns the earliest place at which a hole can end."""
        block = re.compile(_PEM).match(text, position) if self.are_pem[index - 1] else None
        return block.end() if block else position + 1

    def _expression(self, index: int, *, by_whole_line: bool) -> str:
        """Returns a regular expression that finds one hole by the text beside it, or "" if there is none to go by."""
        if self.are_pem[index]:
            return _PEM
        left = self.literals[index].rpartition("\n")[2].lstrip()
        if not by_whole_line and (word := _LAST_WORD.search(left)):
            left = word[0]
        right = self.literals[index + 1].partition("\n")[0][:1]
        return rf"(?<!\w){re.escape(left)}(.+?){re.escape(right) or '$'}" if left else ""


WHOLE = Pattern()
"""The pattern of a text that is random as a whole."""


def pattern_of(first: str, second: str) -> Pattern:
    ones, others = _UNIT.findall(first), _UNIT.findall(second)
    # Random bytes have line breaks and delimiters in common only by chance.
    if len(ones) != len(others) or BINARY.search(first):
        return WHOLE
    literals, are_pem = [""], []
    for one, other in zip(ones, others, strict=True):
        is_pem = one.startswith("-----BEGIN ")
        if one == other:
            literals[-1] += one
            continue
        pieces = ["", ""] if is_pem else _literals_of_line(one, other)
        literals[-1] += pieces[0]
        literals += pieces[1:]
        are_pem += [is_pem] * (len(pieces) - 1)
    pattern = Pattern(tuple(literals), tuple(are_pem))
    return pattern if are_pem and pattern.holes_of(first) and pattern.holes_of(second) else WHOLE


def _literals_of_line(one: str, other: str) -> list[str]:
    """Returns the fixed pieces of a line that differs between two renders."""
    ones, others = _DELIMITERS.split(one), _DELIMITERS.split(other)
    if ones[1::2] != others[1::2]:
        head = in_common(ones, others)
        tail = in_common(ones[head:][::-1], others[head:][::-1])
        pieces = ["".join(ones[:head]), "".join(ones[len(ones) - tail :])]
    else:
        pieces = [""]
        for token, counterpart in zip(ones, others, strict=True):
            if token == counterpart:
                pieces[-1] += token
            else:
                pieces.append("")
    head_text, *between, tail_text = pieces[0], *(ZONE.sub("", piece) for piece in pieces[1:])
    is_anchored = len(head_text) >= _SHORTEST_LITERAL
    # A closing quote or the like is fixed text if the line's start is.
    closes = is_anchored and bool(tail_text) and tail_text[0] in "\"'" and tail_text[0] in head_text
    return [
        head_text if is_anchored else "",
        *(piece for piece in between if len(piece) >= _SHORTEST_LITERAL),
        tail_text if closes or len(tail_text) >= _SHORTEST_LITERAL else "",
    ]


def in_common(ones: Sequence[str], others: Sequence[str]) -> int:
    """Returns how many leading items two sequences share."""
    pairs = enumerate(zip(ones, others, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(ones), len(others)))
