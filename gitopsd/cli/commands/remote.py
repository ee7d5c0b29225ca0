"""The commands that ask a running daemon, through its HTTP API."""

import contextlib
import re
import shlex
from collections.abc import Iterator

import click

from gitopsd.cli.invocation import Invocation
from gitopsd.cli.options import Command, client_options, seconds_of
from gitopsd.core.objects.identity import Json
from gitopsd.core.reason import Reason
from gitopsd.core.text import counted

_DEFAULT_TIMEOUT = "5m"


def _plan_id(_context: click.Context, _option: click.Parameter, given: str | None) -> str | None:
    # An unset shell variable must not unbind the action.
    if given is not None and not given.strip():
        raise click.UsageError("--plan is empty.")
    return given


_plan_option = click.option(
    "--plan", metavar="ID", callback=_plan_id, help="From `gitopsd diff`: act only if that is still the plan."
)


def _command(*words: str) -> str:
    return shlex.join(["gitopsd", *words])


@contextlib.contextmanager
def _showing_a_changed_plan(invocation: Invocation, *words: str) -> Iterator[None]:
    """Prints the new plan before the refusal ends the command. `words` are the command's, without `--plan`."""
    from gitopsd.cli.client import PlanChanged
    from gitopsd.cli.view import reports

    try:
        yield
    except PlanChanged as refusal:
        apps = refusal.reply["apps"]
        lines = reports.listing(apps, planned=True, failed=int(_has_failed(apps[0])))
        invocation.show(refusal.reply, lambda: lines + reports.next_steps(apps[0], _command(*words)))
        raise


def _has_failed(plan: Json) -> bool:
    """An older daemon's plan has neither `failed` nor `planId`. In doubt, it has failed."""
    if "failed" in plan or "planId" in plan:
        return bool(plan.get("failed"))
    return not plan["ready"] and plan["reason"] != Reason.PRUNE_HELD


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
        others = (reply.get(name, []) for name in ("removed", "appSets", "problems"))
        invocation.show(reply, lambda: status_table.table(reply["apps"], *others))
    return 0


@click.command(cls=Command, shared=client_options(), short_help="List an App's latest revisions.")
@click.argument("app")
def history(invocation: Invocation, app: str) -> int:
    """List APP's latest revisions, newest first, with what each one changed."""
    from gitopsd.cli.view import revisions

    reply = invocation.client().history(app)
    invocation.show(reply, lambda: revisions.listing(app, reply["history"], reply["pinnedTo"]))
    return 0


@click.command(cls=Command, shared=client_options(), short_help="Show what a daemon's sync would do now.")
@click.argument("app")
@click.option("--resume", "resuming", is_flag=True, help="Show what resuming would do.")
@click.option(
    "--rollback",
    "to",
    metavar="[ID]",
    is_flag=False,
    flag_value="previous",
    help="Show what a rollback would do: to this revision, or else to the last one that went well.",
)
def diff(invocation: Invocation, app: str, resuming: bool, to: str | None) -> int:
    """Ask a running daemon what a sync of APP would do now, or for a suspended App what resuming would. Writes nothing.

    Exits 0 if nothing would change, 1 if something would, and 2 for an error.
    """
    if resuming and to is not None:
        raise click.UsageError("Give either --resume or --rollback, not both.")
    if to is not None and not re.fullmatch("previous|[1-9][0-9]*", to):
        raise click.UsageError(f"--rollback takes an id from `gitopsd history`, not {to!r}.")

    from gitopsd.cli.view import losses, reports

    client = invocation.client()
    current = client.find(app, or_removed=True)
    reply = client.plan(current, resume=resuming, rollback=to)
    plan, name = reply["apps"][0], reports.app_name(current)
    if to is not None:
        words = ["rollback", name, *(() if to == "previous" else ("--to", to))]
    else:
        words = ["resume" if resuming or current.get("suspended") else "trigger", name]
    failed = _has_failed(plan)
    # A rollback's plan is pinned, but the App is not yet.
    lines = reports.listing([{**plan, "pinned": False} if to else plan], planned=True, failed=int(failed))
    if "ready" not in current:  # A removed App cannot be synced.
        lines += reports.ways_out(plan, f" --plan {plan['planId']}")
    elif not failed:
        lines += reports.next_steps(plan, _command(*words))
        # Only a hold that a reconcile has made can be ended.
        if words[0] == "trigger" and "planId" in plan and reports.held(plan) <= reports.held(current):
            lines += reports.ways_out(plan, f" --plan {plan['planId']}")
    invocation.show(reply, lambda: lines)
    changes = losses.among([plan]) or any(entry["action"] not in ("unchanged", "skipped") for entry in plan["objects"])
    return 2 if failed else int(bool(changes))


@click.command(cls=Command, shared=client_options(), short_help="Have a daemon fetch and reconcile now.")
@click.argument("app", required=False)
@click.option("--source", metavar="NAME", help="Only the Apps of this Source.")
@click.option("--wait", is_flag=True, help="Wait for the result, and show it.")
@click.option("--revision", metavar="SHA", help="Wait until this commit, or a descendant, is live.")
@click.option("--healthy/--no-healthy", default=None, help="Wait for health too. Default: only with --revision.")
@click.option("--timeout", metavar="DURATION", help=f"How long to wait. Default: {_DEFAULT_TIMEOUT}.")
@_plan_option
def trigger(
    invocation: Invocation,
    app: str | None,
    source: str | None,
    *,
    wait: bool,
    revision: str | None,
    healthy: bool | None,
    timeout: str | None,
    plan: str | None,
) -> int:
    """Have a running daemon fetch and reconcile now: one App, the Apps of one Source, or all.

    Exits 0 once that is queued. With --wait, exits 0 if the Apps are ready, and 1 if not or if time ran out.
    With --revision, 0 means that the commit is live and healthy.
    """
    if app is not None and source is not None:
        raise click.UsageError("Give either APP or --source, not both.")
    if "" in (app, source):
        raise click.UsageError("The name is empty; leave it out to trigger every App.")
    if plan is not None and app is None:
        raise click.UsageError("--plan goes with APP.")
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

    showing_a_changed_plan = _showing_a_changed_plan(invocation, "trigger", app or "")
    if not wait:
        with showing_a_changed_plan:
            reply = client.trigger(app, source, plan)
        invocation.show(reply, lambda: [[(f"Queued {counted(len(reply['queued']), 'App')}.", "")]])
        return 0
    label = f"Waiting for {reports.short_revision(revision) if revision else 'the daemon'}"
    with showing_a_changed_plan, progress.following(triggered_apps, label, draws=not invocation.as_json):
        ready, reply = client.sync(app, source, seconds, revision, healthy=healthy, plan=plan)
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
@_plan_option
def resume(invocation: Invocation, app: str, plan: str | None) -> int:
    """End APP's suspension and its rollback, so that it follows Git again."""
    with _showing_a_changed_plan(invocation, "resume", app):
        reply = invocation.client().resume(app, plan)
    invocation.show(reply, lambda: [[(app, "bold"), (" follows Git; a pass is queued.", "")]])
    return 0


@click.command(cls=Command, shared=client_options(), short_help="Pin an App to an earlier revision.")
@click.argument("app")
@click.option(
    "--to", type=click.IntRange(1), metavar="ID", help="From `gitopsd history`. Default: the last one that went well."
)
@_plan_option
def rollback(invocation: Invocation, app: str, to: int | None, plan: str | None) -> int:
    """Pin APP to an earlier commit, spec and chart. It ignores Git until `gitopsd resume`.

    Exits 0 once the pin is stored. `gitopsd trigger APP --healthy` waits for the result.
    """
    from gitopsd.cli.view import revisions

    with _showing_a_changed_plan(invocation, "rollback", app, *(() if to is None else ("--to", str(to)))):
        reply = invocation.client().roll_back(app, to, plan)
    invocation.show(reply, lambda: revisions.rollback(app, reply["to"]))
    return 0


@click.command(cls=Command, shared=client_options(), short_help="Go ahead with an App's held changes.")
@click.argument("app")
@_plan_option
def approve(invocation: Invocation, app: str, plan: str | None) -> int:
    """Have a running daemon carry out the deletions and writes that it holds for APP right now, and no later ones.

    `gitopsd diff APP` lists them, with what else would go.
    """
    from gitopsd.cli.view import reports

    client = invocation.client()
    current = client.find(app, or_removed=True)
    with _showing_a_changed_plan(invocation, "approve", app):
        reply = client.approve(current, plan)
    invocation.show(reply, lambda: reports.approval(app, reply["approved"], current["objects"]))
    return 0


@click.command(
    cls=Command, shared=client_options(), short_help="End an App's holds, and leave the objects as they are."
)
@click.argument("app")
@click.argument("objects", metavar="[KIND/NAME]...", nargs=-1)
@_plan_option
def decline(invocation: Invocation, app: str, objects: tuple[str, ...], plan: str | None) -> int:
    """End APP's holds, or those of the named objects, and leave the objects as they are.

    An object whose deletion was held keeps running, and is no longer managed.
    """
    from gitopsd.cli.view import reports

    client = invocation.client()
    with _showing_a_changed_plan(invocation, "decline", app, *objects):
        reply = client.decline(client.find(app, or_removed=True), objects, plan)
    invocation.show(reply, lambda: reports.declining(app, reply["declined"]))
    return 0


@click.command(cls=Command, shared=client_options(), short_help="Renew the random values of one object.")
@click.argument("app")
@click.argument("target", metavar="KIND/NAME")
def rotate(invocation: Invocation, app: str, target: str) -> int:
    """Have a running daemon replace the random values that APP's chart generated for one object.

    The old values cannot be had back. Exits 0 once that is queued.
    """
    from gitopsd.cli.view import reports

    reply = invocation.client().rotate(app, target)
    name = reports.object_name(reply["rotated"])
    invocation.show(reply, lambda: [[(name, "bold"), (" gets new random values; a pass is queued.", "")]])
    return 0
