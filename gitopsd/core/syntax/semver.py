"""Version ranges as Flux and Helm read them, and which names each of them takes for a version.

The `semver` library orders versions; it has no ranges of this dialect.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from semver import Version

_MAX_LENGTH = 512
_LONGEST_VERSION = 256
_LARGEST_NUMBER = 2**64 - 1
_PADDED = re.compile(r"(?:^|\.)0[0-9]+(?:\.|$)")
_STRICT = re.compile(r"(?:(?:0|[1-9][0-9]*)\.){2}(?:0|[1-9][0-9]*)(?:[-+].*)?")
# A lone number is more likely a date or a build than a version, unless it is short and follows a `v`.
_SHORT = re.compile(r"(?:v[0-9]{1,5}|v?[0-9]+\.[0-9]+)(?:[-+].*)?")
_PART = r"(?:[0-9]+|[xX*])"
_LABELS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_PATTERN = rf"v?(?P<parts>{_PART}(?:\.{_PART}){{0,2}})(?:-(?P<pre>{_LABELS}))?(?:\+{_LABELS})?"
_VERSION = re.compile(_PATTERN)
_CONSTRAINT = re.compile(rf"(?P<operator>!=|>=|=>|<=|=<|~>|[=<>~^]|)\s*{_PATTERN}(?:\s*,\s*(?=\S)|\s+|$)")
_SPAN = re.compile(r"([^\s,]+)\s+-\s+(?=\S)")
_SYNONYMS = {"": "=", "=>": ">=", "=<": "<=", "~>": "~"}


class _Constraint(NamedTuple):
    """One comparison in a range, such as `>=1.2`."""

    operator: str
    given: tuple[int, ...]
    """The numbers before the first wildcard."""
    floor: Version
    """The lowest version that has those numbers."""

    def admits(self, version: Version) -> bool:
        given, floor = self.given, self.floor
        numbers = (version.major, version.minor, version.patch)
        series = numbers[: len(given)] if len(given) in (1, 2) else None
        match self.operator:
            case ">=":
                return version >= floor
            case "<":
                return version < floor
            case ">":
                return version > floor if series is None else series > given
            case "<=":
                return version <= floor if len(given) == 3 else numbers[: len(given) or 2] <= (given or (0, 0))
            case "!=" if len(given) == 2:
                return series != given or version.prerelease != floor.prerelease
            case "!=":
                return version != floor if series is None else series != given
            case "=" if len(given) == 3:
                return version == floor
            case "^":
                fixed = next((place for place, number in enumerate(given, 1) if number), len(given) or 3)
            case _:
                fixed = 0 if given == (0, 0, 0) else min(len(given), 2)
        return version >= floor and numbers[:fixed] == floor.to_tuple()[:fixed]


def check_range(text: str) -> str:
    """Returns the range, or raises ValueError."""
    _alternatives(text)
    return text


def highest(versions: Iterable[str], constraint: str) -> list[str]:
    """Returns the texts that spell the highest version in the range, such as `v1.0.0` and `1.0.0+2`, in their order.

    Texts that are no versions are skipped. A pre-release counts only for an alternative that names one, such as
    `>=1.0.0-0`. Raises ValueError for a malformed range.
    """
    alternatives = _alternatives(constraint)
    parsed = ((version, text) for text in versions if (version := _version(text)) is not None)
    admitted = [pair for pair in parsed if any(_satisfies(pair[0], constraints) for constraints in alternatives)]
    top = max((version for version, _ in admitted), default=None)
    return [text for version, text in admitted if version == top]


def newest(versions: Iterable[str], constraint: str) -> str | None:
    """The first of the `highest`, which is Helm's choice."""
    return next(iter(highest(versions, constraint)), None)


def highest_tags(tags: Iterable[str], constraint: str) -> list[str]:
    """The `highest` among Git tags. Flux wants two dots; a short tag like `v1.2` counts too, but loses ties."""
    found = highest((tag for tag in tags if tag.count(".") >= 2 or _SHORT.fullmatch(tag)), constraint)
    return [tag for tag in found if tag.count(".") >= 2] or found


def is_version(text: str) -> bool:
    """Whether Helm takes this for a chart's version."""
    return _version(text) is not None


def is_strict(text: str) -> bool:
    """Whether this has three numbers, and no `v` or leading zero. Among a registry's tags, Helm sees only such."""
    return _STRICT.fullmatch(text) is not None and is_version(text)


def _satisfies(version: Version, constraints: tuple[_Constraint, ...]) -> bool:
    if version.prerelease and not any(each.floor.prerelease for each in constraints):
        return False
    return all(each.admits(version) for each in constraints)


@lru_cache(maxsize=256)
def _alternatives(text: str) -> tuple[tuple[_Constraint, ...], ...]:
    """Parses a range into the parts between `||`, each of which is constraints that must all hold."""
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"a version range has at most {_MAX_LENGTH} characters")
    alternatives = []
    for alternative in text.split("||"):
        rest = _SPAN.sub(r">=\1 <=", alternative).strip()
        constraints: list[_Constraint] = []
        while rest or not constraints:
            match = _CONSTRAINT.match(rest)
            if match is None:
                raise ValueError(f"{text!r} is not a version range; write it like 1.2.x, ^1.2.3 or '>=1.2.0 <2.0.0'")
            constraints.append(_Constraint(_SYNONYMS.get(match["operator"], match["operator"]), *_read(match)))
            rest = rest[match.end() :]
        alternatives.append(tuple(constraints))
    return tuple(alternatives)


def _version(text: str) -> Version | None:
    match = _VERSION.fullmatch(text) if len(text) <= _LONGEST_VERSION else None
    if match is None or not match["parts"].replace(".", "").isdecimal() or _PADDED.search(match["pre"] or ""):
        return None
    numbers, version = _read(match)
    return version if max(numbers) <= _LARGEST_NUMBER else None


def _read(match: re.Match[str]) -> tuple[tuple[int, ...], Version]:
    given = tuple(int(part) for part in re.split(r"[xX*]", match["parts"])[0].split(".") if part)
    major, minor, patch = (*given, 0, 0, 0)[:3]
    # Go orders a number that is too large for it as text, which a trailing hyphen makes it for us too.
    labels = (match["pre"] or "").split(".")
    pre = ".".join(f"{label}-" if label.isdecimal() and int(label) > _LARGEST_NUMBER else label for label in labels)
    return given, Version(major, minor, patch, pre or None)
