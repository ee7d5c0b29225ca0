"""The commands that ask a running daemon, through its HTTP API."""

import click

from gitopsd.cli.invocation import Invocation
from gitopsd.cli.options import Command, client_options, seconds_of
from gitopsd.core.objects.identity import Json
from gitopsd.core.text import counted

_DEFAULT_TIMEOUT = "5m"


@click.command(cls=Command, shared=client_options(), short_help="Show the state of a daemon's Apps.")
@click.argument("names", metavar="[APP]...", nargs=-1)
def status(invocation: Invocation, names: tuple[str, ...]) -> int:
    """Show the state of a running daemon's Apps; for named Apps, their latest pass in full.

    Exits 0 if the daemon answered, whatever the state of its Apps.
    """
    from gitopsd.cli.client import app_named
    from gitopsd.cli.view import reports, status_table

    reply = invocation.client().apps()
    if names:
        apps = [app_named(reply["apps"], name) for name in names]
        invocation.show({"apps": apps}, lambda: reports.listing(apps, planned=False))
    else:
        invocation.show(
            reply, lambda: status_table.table(reply["apps"], reply.get("removed", []), reply.get("appSets", []))
        )
    return 0


@click.command(cls=Command, shared=client_options(), short_help="List an App's latest revisions.")
@click.argument("app")
def history(invocation: Invocation, app: str) -> int:
    """List APP's latest revisions, newest first, with what each one changed."""
    from gitopsd.cli.view import revisions

    reply = invocation.client().history(app)
    invocation.show(reply, lambda: revisions.listing(app, reply["history"], reply["pinnedTo"]))
    return 0


@click.command(cls=Command, shared=client_options(), short_help="Have a daemon fetch and reconcile now.")
@click.argument("app", required=False)
@click.option("--source", metavar="NAME", help="Only the Apps of this Source.")
@click.option("--wait", is_flag=True, help="Wait for the result, and show it.")
@click.option("--revision", metavar="SHA", help="Wait until this commit, or a descendant, is live.")
@click.option("--healthy/--no-healthy", default=None, help="Wait for health too. Default: only with --revision.")
@click.option("--timeout", metavar="DURATION", help=f"How long to wait. Default: {_DEFAULT_TIMEOUT}.")
def trigger(
    invocation: Invocation,
    app: str | None,
    source: str | None,
    *,
    wait: bool,
    revision: str | None,
    healthy: bool | None,
    timeout: str | None,
) -> int:
    """Have a running daemon fetch and reconcile now: one App, the Apps of one Source, or all.

    Exits 0 once that is queued. With --wait, exits 0 if the Apps are ready, and 1 if not or if time ran out.
    With --revision, 0 means that the commit is live and healthy.
    """
    if app is not None and source is not None:
        raise click.UsageError("Give either APP or --source, not both.")
    if "" in (app, source):
        raise click.UsageError("The name is empty; leave it out to trigger every App.")
    if healthy is None:
        healthy = revision is not None
    wait = wait or healthy or revision is not None
    if timeout is not None and not wait:
        raise click.UsageError("--timeout goes with --wait.")
    seconds = seconds_of("--timeout", _DEFAULT_TIMEOUT if timeout is None else timeout)

    from gitopsd.cli.view import output, progress, reports

    client = invocation.client()

    def triggered_apps() -> list[Json]:
        apps = client.apps()["apps"]
        return [each for each in apps if app in (None, each["name"], reports.app_name(each))]

    if not wait:
        reply = client.trigger(app, source)
        invocation.show(reply, lambda: [[(f"Queued {counted(len(reply['queued']), 'App')}.", "")]])
        return 0
    label = f"Waiting for {reports.short_revision(revision) if revision else 'the daemon'}"
    with progress.following(triggered_apps, label, draws=not invocation.as_json):
        ready, reply = client.sync(app, source, seconds, revision, healthy=healthy)
    problem = output.paragraph(0, reply["message"], "bold red") if not ready and (revision or healthy) else []
    invocation.show(reply, lambda: reports.listing(reply["apps"], planned=False) + problem)
    return 0 if ready else 1


@click.command(cls=Command, shared=client_options(), short_help="Have a daemon leave an App alone.")
@click.argument("app")
@click.option("--for", "duration", metavar="DURATION", help="Resume by itself after this long, such as 2h.")
@click.option("--reason", metavar="TEXT", help="Shown by `gitopsd status`.")
def suspend(invocation: Invocation, app: str, duration: str | None, reason: str | None) -> int:
    """Have a running daemon stop applying, repairing and pruning APP, until `gitopsd resume`."""
    if duration is not None:
        seconds_of("--for", duration)

    reply = invocation.client().suspend(app, duration, reason)
    invocation.show(reply, lambda: [[(app, "bold"), (f": {reply['message']}", "")]])
    return 0


@click.command(cls=Command, shared=client_options(), short_help="End an App's suspension or rollback.")
@click.argument("app")
def resume(invocation: Invocation, app: str) -> int:
    """End APP's suspension and its rollback, so that it follows Git again."""
    reply = invocation.client().resume(app)
    invocation.show(reply, lambda: [[(app, "bold"), (" follows Git; a pass is queued.", "")]])
    return 0


@click.command(cls=Command, shared=client_options(), short_help="Pin an App to an earlier revision.")
@click.argument("app")
@click.option(
    "--to", type=click.IntRange(1), metavar="ID", help="From `gitopsd history`. Default: the last one that went well."
)
def rollback(invocation: Invocation, app: str, to: int | None) -> int:
    """Pin APP to an earlier commit, spec and chart. It ignores Git until `gitopsd resume`.

    Exits 0 once the pin is stored. `gitopsd trigger APP --healthy` waits for the result.
    """
    from gitopsd.cli.view import revisions

    reply = invocation.client().roll_back(app, to)
    invocation.show(reply, lambda: revisions.rollback(app, reply["to"]))
    return 0


@click.command(cls=Command, shared=client_options(), short_help="Release an App's held deletions.")
@click.argument("app")
def approve(invocation: Invocation, app: str) -> int:
    """Have a running daemon delete the objects that it holds for APP right now, and no later ones.

    `gitopsd status APP` lists them.
    """
    from gitopsd.cli.view import reports

    reply = invocation.client().approve(app)
    invocation.show(reply, lambda: reports.approval(app, reply["approved"]))
    return 0
