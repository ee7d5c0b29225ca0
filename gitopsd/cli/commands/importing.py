"""`gitopsd import`, which converts another tool's configuration. `gitopsd.importers` does the work."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gitopsd.cli.invocation import Invocation
from gitopsd.cli.options import Command, flag, local_source_option
from gitopsd.core.errors import ConfigError, GitopsdError

if TYPE_CHECKING:
    from gitopsd.config.flux.working_copy import LocalSource


@click.command(
    "import",
    cls=Command,
    shared=[flag("--namespace", "-n", metavar="NAME", help="Only the objects of this namespace.")],
    short_help="Turn Flux's or Argo CD's configuration into Sources and Apps.",
)
@click.argument("tool", metavar="flux|argocd", type=click.Choice(["flux", "argocd"]))
@click.argument("location", metavar="[PATH]", required=False, type=click.Path(exists=True, allow_dash=True))
@click.option("--mode", type=click.Choice(["observe", "manual", "sync"]), help="Give every App this mode.")
@local_source_option()
def import_(
    invocation: Invocation, tool: str, location: str | None, mode: str | None, local_sources: tuple["LocalSource", ...]
) -> int:
    """Print Sources and Apps that do what Flux's or Argo CD's objects do. Changes nothing.

    PATH is a file, a directory, or - for stdin. Without it, the objects are read from the cluster.

    Exits 0, 1 if something could not be seen or carried over, and 2 for bad usage or input that cannot be read.
    """
    path = None if location is None else Path(location)
    if local_sources and not (tool == "flux" and path and path.is_dir()):
        raise click.UsageError("--local-source is for an import of a directory from Flux.")

    import structlog

    from gitopsd.cli.view import output
    from gitopsd.importers import printing
    from gitopsd.importers.reading import ObjectReader

    reader = ObjectReader(invocation.settings(), path, invocation.namespace or "", local_sources)
    try:
        result = import_module(f"gitopsd.importers.{tool}").convert(reader)
    except GitopsdError as error:
        # Status 1 promises a result.
        raise ConfigError(error.message, reason=error.reason) from None
    if not result.objects:
        scope = f", in the namespace {reader.namespace}" if reader.namespace else ""
        raise ConfigError(f"found no objects of {result.tool} in {location or 'the cluster'}{scope}")
    result.finish(mode)
    if invocation.as_json:
        output.write_json(printing.as_json(result))
    else:
        output.write_data(printing.as_yaml(result))
    for line in printing.loss_lines(result):
        structlog.get_logger().warning(f"not carried over: {line}")
    for line in printing.unseen_lines(result):
        structlog.get_logger().warning(f"not seen: {line}")
    return 0 if result.is_complete else 1
