import click

from gitopsd.cli.invocation import Invocation
from gitopsd.cli.options import Command, client_options, seconds_of
from gitopsd.core.text import counted

_DEFAULT_TIMEOUT = "5m"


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
    healthy = revision is not None if healthy is None else healthy
    wait = wait or healthy or revision is not None
    if timeout is not None and not wait:
        raise click.UsageError("--timeout goes with --wait.")
    seconds = seconds_of("--timeout", _DEFAULT_TIMEOUT if timeout is None else timeout)

    from gitopsd.cli.view import outcomes, output, rollout
    from gitopsd.core.objects.identity import Json

    client = invocation.client()

    def concerned() -> list[Json]:
        apps = client.apps()["apps"]
        return [each for each in apps if app in (None, each["name"], f"{each['namespace']}/{each['name']}")]

    if wait:
        label = f"Waiting for {outcomes.short_revision(revision) if revision else 'the daemon'}"
        with rollout.followed(concerned, label, draws=not invocation.as_json):
            ready, reply = client.sync(app, source, seconds, revision, healthy=healthy)
        lines = outcomes.passes(reply["apps"], planned=False)
        if not ready and (revision or healthy):
            lines += output.paragraph(0, reply["message"], "bold red")
    else:
        ready, reply = True, client.trigger(app, source)
        lines = [[(f"Queued {counted(len(reply['queued']), 'App')}.", "")]]
    if invocation.as_json:
        output.write_json(reply)
    else:
        output.write_lines(lines)
    return 0 if ready else 1
