"""`gitopsd handback`, for going back to Flux, Argo CD, Helm or kubectl."""

import click

from gitopsd.cli.invocation import Invocation
from gitopsd.cli.options import Command
from gitopsd.core.errors import GitopsdError
from gitopsd.core.text import counted


@click.command(cls=Command, short_help="Give an App's objects back to the tool that had them.")
@click.argument("names", metavar="[APP]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every App of this installation.")
def handback(invocation: Invocation, names: tuple[str, ...], everything: bool) -> int:
    """Give each APP's objects back to the tool that had them, and suspend it. Only their ownership changes.

    It needs no daemon and no configuration, and can be run again. Exits 0, or 1 if an App failed.
    """
    if bool(names) == everything:
        raise click.UsageError("Name the Apps, or give --all.")

    from gitopsd.cli.view.output import Line
    from gitopsd.oneshot.handback import hand_back

    apps, lines = [], list[Line]()
    for app, outcome in hand_back(invocation.settings(), names):
        if isinstance(outcome, GitopsdError):
            apps.append({**app._asdict(), "handedBack": False, "objects": [], "message": outcome.message})
            lines.append([(str(app), "bold red"), (f": {outcome.message}", "")])
        else:
            apps.append({**app._asdict(), "handedBack": True, "objects": list(map(str, outcome)), "message": ""})
            lines.append([(str(app), "bold"), (f": {counted(len(outcome), 'object')} handed back", "")])
    invocation.show({"apps": apps}, lambda: lines or [[("No App has any objects.", "")]])
    return int(not all(app["handedBack"] for app in apps))
