from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gitopsd.cli.invocation import Invocation, check_names
from gitopsd.cli.options import Command, url_options

if TYPE_CHECKING:
    from gitopsd.core.status import AppStatus


@click.command(
    cls=Command, shared=url_options(), more_forms=["markdown"], short_help="Show what sync would do, field by field."
)
@click.argument("names", metavar="[APP]...", nargs=-1)
@click.option("--revision", metavar="REF", help="Plan this branch, tag or commit.")
@click.option(
    "--local",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Plan this working copy of the repository.",
)
@click.option("--recursive", is_flag=True, help="Also plan the Apps that these Apps deploy.")
@click.option(
    "--trusted-namespaces",
    "trusted",
    metavar="GLOB",
    multiple=True,
    envvar="GITOPSD_TRUSTED_NAMESPACES",
    help="With --recursive: the daemon's flag of that name; may be repeated.",
)
def plan(
    invocation: Invocation,
    names: tuple[str, ...],
    revision: str | None,
    local: Path | None,
    recursive: bool,
    trusted: tuple[str, ...],
) -> int:
    """Show what sync would do, field by field. Writes nothing.

    Exits 0 if nothing would change, 1 if something would, and 2 for an error.
    """
    if revision is not None and local is not None:
        raise click.UsageError("Give either --revision or --local, not both.")
    if revision == "":
        raise click.UsageError("--revision is empty.")
    settings, configuration = invocation.settings(), invocation.provider().load()
    check_names(configuration, names)

    from gitopsd.cli.view import markdown, outcomes, output, progress
    from gitopsd.oneshot import commands
    from gitopsd.web import models

    with progress.shown(not invocation.as_json) as advance:
        results = commands.plan(
            settings,
            configuration,
            names,
            manual=bool(names),
            revision=revision,
            local=local,
            recursive=recursive,
            trusted_namespaces=[glob for given in trusted for glob in given.split(",")],
            progress=advance,
        )
    report = [models.app_report(result) for result in results]
    if invocation.as_json:
        output.write_json({"apps": report})
    elif invocation.output == "markdown":
        failed = [app for app, result in zip(report, results, strict=True) if result.failed]
        output.write_data(markdown.comment(report, failed))
    else:
        output.write_lines(outcomes.passes(report, planned=True, failed=sum(result.failed for result in results)))
    return exit_status(results)


def exit_status(results: Sequence["AppStatus"]) -> int:
    from gitopsd.core.status import WRITES, Action

    if any(result.failed for result in results):
        return 2
    return int(any(row.action in WRITES or row.action is Action.HELD for result in results for row in result.objects))
