"""Chooses what each random value of a build becomes. A live value stays wherever one copy of it is left."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto

from gitopsd.core.random_values.certificates import Certificates
from gitopsd.core.random_values.derivations import Derivation, derivation_of
from gitopsd.core.random_values.fields import RandomField

SHORTEST_RECOGNISED = 8
"""Shorter values can be equal by chance."""


class Standing(IntEnum):
    """Where the copies of one value differ, the lowest wins."""

    LOOKED_UP = auto()
    AS_APPLIED = auto()
    UNKNOWN = auto()
    """It was edited by hand, or we have no record of it."""
    IN_A_HOOK = auto()
    LEFT_BEHIND = auto()
    """It is in a Job that ran before the value was last renewed."""


class Cause(Enum):
    """Why a value is new. Where there are several reasons, the first counts."""

    ASKED = auto()
    LOST = auto()
    REISSUE = auto()
    """The build gives a certificate other names or another lifetime."""
    UNPLACED = auto()
    """The build has a value for which nothing live is found. That is no reason to replace another."""


@dataclass(eq=False)
class Copy:
    """One place of a random value: one hole of one field."""

    field: RandomField
    fresh: str
    other: str
    """What a second render has there."""
    live: str | None
    """What the live object has there."""
    usable: str | None
    """The value that this place offers to keep."""
    standing: Standing
    cause: Cause | None
    """Why the value would be new, if this place decided it. None for a place that is not going to be written."""
    is_clock: bool = False


@dataclass(eq=False)
class Value:
    """One random value, with all its places."""

    fresh: str
    copies: list[Copy] = field(default_factory=list)
    derivation: Derivation | None = None
    sources: list["Value"] = field(default_factory=list)
    dependents: list["Value"] = field(default_factory=list)
    chosen: str = ""
    cause: Cause | None = None
    """Why it is new. It is None for one that stays, and for one that only follows from others."""
    is_certificate: bool = False

    def roots(self) -> set["Value"]:
        """Returns the values that it follows from in the end, or itself."""
        return {root for source in self.sources for root in source.roots()} or {self}

    def places(self) -> list[Copy]:
        """Returns its copies, and those of all that follows from it."""
        return [*self.copies, *(copy for dependent in self.dependents for copy in dependent.places())]

    def survivors(self) -> Iterator[tuple[Standing, str]]:
        """Yields each live version of it, also those that can be read out of what follows from it."""
        is_elsewhere_too = len({copy.field.object for copy in self.places()}) > 1
        for copy in self.copies:
            if copy.usable and not (copy.standing is Standing.LEFT_BEHIND and is_elsewhere_too):
                yield copy.standing, copy.usable
        for dependent in self.dependents:
            assert dependent.derivation is not None
            for standing, text in dependent.survivors():
                recovered = dependent.derivation.recover(text, self.fresh)
                if recovered and standing is not Standing.LEFT_BEHIND:
                    yield standing, recovered

    def best_survivor(self) -> str | None:
        best = min(self.survivors(), key=lambda survivor: survivor[0], default=None)
        return best[1] if best else None


def values_of(copies: Sequence[Copy], fixed: Sequence[str]) -> list[Value]:
    """Groups the copies into values, and links each derived one to its sources. `fixed` may be hashed passwords."""
    grouped: dict[object, Value] = {}
    times: dict[object, str | None] = {}
    for copy in copies:
        key: object = copy.fresh
        if len(copy.fresh) < SHORTEST_RECOGNISED:
            key = (copy.fresh, copy.other) if 2 * len(copy.fresh) >= SHORTEST_RECOGNISED else copy
        # Two readings of the clock that are alike now may not have been when they were applied.
        is_applied_time = copy.is_clock and copy.standing <= Standing.AS_APPLIED and copy.usable
        if is_applied_time and times.setdefault(key, copy.usable) != copy.usable:
            key = copy
        grouped.setdefault(key, Value(copy.fresh)).copies.append(copy)
    recognisable = [key for key in grouped if isinstance(key, str)]
    for fresh in recognisable:
        value = grouped[fresh]
        value.derivation = derivation_of(fresh, recognisable, fixed)
        for source in value.derivation.sources if value.derivation else ():
            value.sources.append(grouped[source])
            grouped[source].dependents.append(value)
    return list(grouped.values())


def choose(values: Sequence[Value]) -> None:
    """Sets `chosen` and `cause` of each value."""
    independent = [value for value in values if value.derivation is None]
    for value in independent:
        causes = {copy.cause for copy in value.places()}
        survivor = None if Cause.ASKED in causes else value.best_survivor()
        value.chosen = survivor or value.fresh
        if survivor is None:
            value.cause = next((cause for cause in Cause if cause in causes), None)
    _replace_certificates(independent)
    for value in values:
        _derive(value)


def _replace_certificates(values: Sequence[Value]) -> None:
    # One that is neither live nor going to be written is no reason to replace its relatives.
    concerned = {value.fresh: value for value in values if value.cause or value.best_survivor()}
    certificates = Certificates({fresh: None if one.cause else one.chosen for fresh, one in concerned.items()})
    reasons = {fresh: concerned[fresh].cause or Cause.REISSUE for fresh in certificates.outdated()}
    causes: dict[str, Cause] = {}
    for cause in reversed(Cause):
        starting = [fresh for fresh, reason in reasons.items() if reason is cause]
        causes |= dict.fromkeys(certificates.going_with(starting), cause)
    for fresh, cause in causes.items():
        value = concerned[fresh]
        value.chosen, value.cause, value.is_certificate = certificates.replacement(fresh, set(causes)), cause, True


def _derive(value: Value) -> str:
    if value.derivation is not None and not value.chosen:
        chosen = {source.fresh: _derive(source) for source in value.sources}
        live = dict.fromkeys(text for _, text in sorted(value.survivors(), key=lambda survivor: survivor[0]))
        fitting = next((text for text in live if value.derivation.fits(text, chosen)), None)
        is_fresh = all(fresh == text for fresh, text in chosen.items())
        value.chosen = fitting or (value.fresh if is_fresh else value.derivation.make(chosen))
    return value.chosen
