"""The `gitopsd` command and its subcommands."""

import click

from gitopsd import __version__
from gitopsd.cli.commands import demo, handback, importing, install, oneshot, remote, run
from gitopsd.cli.options import common_options


class _Group(click.Group):
    """Lists the commands in the order given, and describes the common flags once."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Flags before a command have been moved behind it, so a leading flag means that there is no command.
        if args and args[0].startswith("-") and args[0] not in ("-h", "--help", "--version"):
            raise click.UsageError(f"Expected a command after {args[0].partition('=')[0]} and its value.", ctx)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_options(ctx, formatter)
        with formatter.section("Common flags, before or after the command (each also reads GITOPSD_<FLAG>)"):
            formatter.write_dl([row for option in common_options() if (row := option.get_help_record(ctx))])


@click.group(
    cls=_Group,
    commands=[
        run.run,
        oneshot.sync,
        oneshot.plan,
        oneshot.build,
        oneshot.validate,
        oneshot.owners,
        remote.status,
        remote.history,
        remote.diff,
        remote.trigger,
        remote.suspend,
        remote.resume,
        remote.rollback,
        remote.approve,
        remote.decline,
        remote.rotate,
        install.install,
        importing.import_,
        handback.handback,
        demo.demo,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def gitopsd() -> None:
    """Keep a Kubernetes cluster equal to what Git says."""
