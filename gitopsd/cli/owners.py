import click

from gitopsd.cli.invocation import Invocation
from gitopsd.cli.options import Command, url_options


@click.command(
    cls=Command,
    shared=url_options("The object's namespace."),
    short_help="Show who owns each field of a live object.",
)
@click.argument("target", metavar="KIND/NAME")
def owners(invocation: Invocation, target: str) -> int:
    """Show each field of a live object, its managers, and what the policy does with it and why.

    Give --config or --url to have the fields judged against Git and their App's policy. Writes nothing.
    """
    kind, _, name = target.partition("/")
    if not kind or not name:
        raise click.UsageError(f"Write the object as KIND/NAME, like deployment/web, not {target!r}.")
    configuration = None
    if invocation.names_configuration or "path" in invocation.typed:
        configuration = invocation.provider(namespace_is_free=True).load()

    from gitopsd.cli.view import output, ownership
    from gitopsd.oneshot.owners import owners as owners_of

    found = owners_of(invocation.settings(), configuration, kind, name, invocation.namespace)
    if invocation.as_json:
        output.write_json(ownership.to_json(found))
    else:
        output.write_lines(ownership.tree(found))
    return 0
