"""Reduces the rounds to one row for each figure."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from bench.model import Figure, Measure, Round, Unit

TIMES = "\N{MULTIPLICATION SIGN}"
HEADINGS = ("Figure", "Measured", "Against", "Ratio", "Target", "Met")


@dataclass(frozen=True)
class Row:
    title: str
    figure: Figure
    measured: str
    against: str
    results: tuple[float, ...]
    """One for each round: the ratio, or the reading if the figure has nothing to compare with."""

    @property
    def result(self) -> float:
        return statistics.median(self.results) if self.figure.against else max(self.results)

    @property
    def met(self) -> bool | None:
        return None if self.figure.target is None else self.result <= self.figure.target

    @property
    def cells(self) -> tuple[str, ...]:
        ratio = target = ""
        if self.figure.against:
            spread = f" ({min(self.results):.2f} to {max(self.results):.2f})" if len(self.results) > 1 else ""
            ratio = f"{self.result:.2f} {TIMES}{spread}"
        if self.figure.target is not None:
            unit = TIMES if self.figure.against else self.figure.measure.unit
            target = f"≤ {self.figure.target:g} {unit}" if self.figure.target else "0"
        return self.title, self.measured, self.against, ratio, target, {True: "yes", False: "NO", None: ""}[self.met]


def amount(value: float, unit: Unit) -> str:
    decimals = {"s": 3 if value < 1 else 2, "MiB": 1, "requests": 0, "processes": 0}[unit]
    return f"{value:,.{decimals}f} {unit}"


def summarise(figure: Figure, rounds: Sequence[Round], apps: int) -> Row:
    """A ratio is the median of each round's own ratio. A limit has to hold in the worst round."""
    title, measure, against = figure.title.replace("{apps}", f"{apps:,}"), figure.measure, figure.against
    if against is None:
        values = tuple(readings[measure].value for readings in rounds)
        return Row(title, figure, amount(max(values), measure.unit), "", values)

    def typical(of: Measure[object]) -> str:
        readings = [readings[of] for readings in rounds]
        requests = [reading.traffic.managed for reading in readings if reading.traffic]
        counted = f", {statistics.median_high(requests):,} requests" if requests else ""
        return amount(statistics.median(reading.value for reading in readings), of.unit) + counted

    ratios = tuple(readings[measure].value / readings[against].value for readings in rounds)
    return Row(title, figure, typical(measure), f"{against.name}: {typical(against)}", ratios)
