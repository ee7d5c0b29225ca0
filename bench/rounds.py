"""Takes the measures that some figures need, one cluster at a time."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from bench import workplace
from bench.model import Figure, Measure, Options, Round, Setup
from bench.report.rows import amount

Schedule = dict[Setup[Any], list[Measure[Any]]]


def schedule(figures: Iterable[Figure]) -> Schedule:
    """Each measure once, in the figures' order, under the setup whose cluster it shares."""
    wanted = (measure for figure in figures for measure in (figure.measure, figure.against) if measure)
    grouped: Schedule = {}
    for measure in dict.fromkeys(wanted):
        grouped.setdefault(measure.setup, []).append(measure)
    return grouped


def run_round(planned: Schedule, number: int, options: Options, say: Callable[[str], None]) -> Round:
    readings: Round = {}
    # Every other round runs backwards, so that a machine that warms up or tires favours no contender.
    for setup in planned if number % 2 else reversed(planned):
        say(f"round {number}: {setup.name}")
        with workplace.opened(setup.name, replace(options, objects=setup.objects_of(options))) as place:
            prepared = setup.prepare(place)
            for measure in planned[setup]:
                reading = readings[measure] = measure.take(prepared)
                traffic = f" ({reading.traffic})" if reading.traffic else ""
                say(f"  {measure.name}: {amount(reading.value, measure.unit)}{traffic}")
    return readings
