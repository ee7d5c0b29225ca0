import os
import platform
import shlex
import shutil
import signal
import sys
from pathlib import Path

import click

from bench import scenarios, workload
from bench.errors import BenchError
from bench.model import Options
from bench.report import chart, tables
from bench.report.rows import summarise
from bench.rounds import run_round, schedule
from gitopsd.core.errors import GitopsdError
from gitopsd.sandbox import tools

_SCENARIOS = scenarios.discover()
_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def _whole_apps(_context: click.Context, _parameter: click.Parameter, objects: int) -> int:
    if objects < 1 or objects % len(workload.KINDS):
        raise click.BadParameter(f"give a positive multiple of {len(workload.KINDS)}, the objects in an App")
    return objects


def _prefix(_context: click.Context, _parameter: click.Parameter, command: str) -> tuple[str, ...]:
    try:
        words = tuple(shlex.split(command))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if words and shutil.which(words[0]) is None:
        raise click.BadParameter(f"there is no program {words[0]!r}")
    return words


def _in_a_directory(_context: click.Context, _parameter: click.Parameter, file: Path | None) -> Path | None:
    if file and not file.parent.is_dir():
        raise click.BadParameter(f"there is no directory {file.parent}")
    return file


def _caption(options: Options, rounds: int) -> str:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    kubernetes = ".".join(map(str, tools.kubernetes_version()))
    return (
        f"{options.objects:,} objects, {rounds} round{'s' * (rounds > 1)}, {cores} cores ({platform.machine()}), "
        f"Kubernetes {kubernetes}, Python {platform.python_version()}. Times and ratios are medians; memory and the "
        "rows that count requests show the worst round. Requests are those on managed objects, less watches."
        + (f" gitopsd ran under {Path(options.wrap[0]).name}." if options.wrap else "")
    )


@click.command()
@click.option("--objects", default=4000, show_default=True, callback=_whole_apps, help="Four make an App.")
@click.option("--rounds", default=3, show_default=True, type=click.IntRange(min=1))
@click.option("--only", multiple=True, type=click.Choice(list(_SCENARIOS)), help="Run this scenario. Repeatable.")
@click.option(
    "--wrap",
    default="",
    metavar="COMMAND",
    callback=_prefix,
    help="Put this before each gitopsd command line, with {name} replaced by the step's name. "
    "For example: 'py-spy record -o {name}.svg --'.",
)
@click.option("--markdown", type=_FILE, callback=_in_a_directory, help="Also write the table to this file.")
@click.option("--svg", type=_FILE, callback=_in_a_directory, help="Also write a chart of the ratios to this file.")
def main(
    objects: int, rounds: int, only: tuple[str, ...], wrap: tuple[str, ...], markdown: Path | None, svg: Path | None
) -> None:
    """Measure gitopsd beside kubectl, flux diff and bare requests, each on an empty local cluster.

    Exits 0 if every target is met, 1 if one is missed, and 2 if the work to be measured did not happen. The targets
    are meant for the default size.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    chosen = [one for name, one in _SCENARIOS.items() if name in only or not (only or one.on_request)]
    figures = [figure for scenario in chosen for figure in scenario.figures]
    options, planned = Options(objects, wrap), schedule(figures)
    try:
        taken = [
            run_round(planned, number, options, lambda line: click.echo(line, err=True))
            for number in range(1, rounds + 1)
        ]
    except (BenchError, GitopsdError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)
    rows = [
        summarise(figure, taken, figure.measure.setup.objects_of(options) // len(workload.KINDS)) for figure in figures
    ]
    caption = _caption(options, rounds)
    tables.show(rows, caption)
    if markdown:
        markdown.write_text(tables.markdown(rows, caption), encoding="utf-8")
    if svg:
        svg.write_text(chart.svg(rows), encoding="utf-8")
    sys.exit(1 if any(row.met is False for row in rows) else 0)


if __name__ == "__main__":
    main(prog_name="python -m bench")
