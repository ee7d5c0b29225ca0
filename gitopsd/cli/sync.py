import click

from gitopsd.cli.invocation import Invocation, check_names
from gitopsd.cli.options import Command, url_options


@click.command(cls=Command, shared=url_options(), short_help="Make the cluster equal to Git, once.")
@click.argument("names", metavar="[APP]...", nargs=-1)
@click.option("--approve-prune", is_flag=True, help="Also delete what the prune guard would hold.")
def sync(invocation: Invocation, names: tuple[str, ...], approve_prune: bool) -> int:
    """Make the cluster equal to Git, once and with no daemon, for the named Apps or for all.

    Exits 0 if in sync, 1 if an App failed or has deletions held, and 2 for bad usage or configuration.
    """
    settings, configuration = invocation.settings(), invocation.provider().load()
    check_names(configuration, names)

    from gitopsd.cli.view import outcomes, output, progress
    from gitopsd.oneshot import commands
    from gitopsd.web import models

    with progress.shown(not invocation.as_json) as advance:
        results = commands.sync(
            settings, configuration, names, manual=bool(names), approve_prune=approve_prune, progress=advance
        )
    report = [models.app_report(result) for result in results]
    if invocation.as_json:
        output.write_json({"apps": report})
    else:
        output.write_lines(outcomes.passes(report, planned=False))
    return 0 if all(result.ready or result.suspended for result in results) else 1
