"""The table of `gitopsd status`: one line for each App, and then whatever needs attention."""

from collections import Counter
from collections.abc import Collection, Sequence

from gitopsd.cli.view import losses, reports
from gitopsd.cli.view.output import Line, Reply, columns, notes, paragraph
from gitopsd.core.text import counted

_COLUMNS = ("NAMESPACE", "NAME", "READY", "REASON", "HEALTH", "REVISION", "OBJECTS")
_MOST_HELD_LISTED = 10
_MOST_REPEATS = 5
"""A note that more Apps have is printed once."""


def table(
    apps: Sequence[Reply], removed: Sequence[Reply], app_sets: Sequence[Reply] = (), problems: Sequence[str] = ()
) -> list[Line]:
    rows = [[(title, "bold") for title in _COLUMNS], *map(_cells, apps)] if apps else []
    lines = columns(rows)
    counts = Counter(note for app in apps for note in app.get("notes", ()))
    shared = [note for note, count in counts.items() if count > _MOST_REPEATS]
    for note in shared:
        lines += [[], [(counted(counts[note], "App"), "bold")], *notes(2, [note])]
    for app in apps:
        if attention := _attention(app, shared):
            lines += [[], [(reports.app_name(app), "bold")], *attention]
    for app_set in app_sets:
        if not app_set["ready"]:
            lines += [[], [(f"AppSet {reports.app_name(app_set)}", "bold red")]]
            lines += paragraph(2, app_set["message"])
    if problems:
        lines += [[], [("Other problems", "bold yellow")]]
    for problem in problems:
        lines += paragraph(2, problem)
    if removed:
        lines += [[], [("No longer configured, with objects left running", "bold yellow")]]
    for app in removed:
        lines.append([(f"  {reports.app_name(app)}", "bold"), (f": {counted(app['objects'], 'object')}", "")])
        lines += paragraph(4, app["message"])
    return [*lines, [], [reports.readiness(apps)]] if lines else [[("No Apps are configured.", "")]]


def _cells(app: Reply) -> Line:
    ready = "yes" if app["ready"] else "no"
    return [
        (app["namespace"], ""),
        (app["name"], ""),
        ("suspended" if app.get("suspended") else ready, reports.state_style(app)),
        (app["reason"], ""),
        (app["health"], reports.health_style(app["health"])),
        (reports.short_revision(app["revision"]) or "-", "dim"),
        (str(sum(entry["action"] != "pruned" for entry in app["objects"])), ""),
    ]


def _attention(app: Reply, shared_notes: Collection[str]) -> list[Line]:
    held = sorted((entry for entry in app["objects"] if entry["action"] == "held"), key=losses.gravity)
    lines = reports.pin_lines(app)
    for entry in held[:_MOST_HELD_LISTED]:
        lines.append([("  ", ""), ("! held", "bold reverse yellow"), (f" {reports.object_name(entry)}", "bold yellow")])
        if destructive := losses.destructive(entry):
            lines += paragraph(6, destructive["message"], "red")
    if len(held) > _MOST_HELD_LISTED:
        rest = len(held) - _MOST_HELD_LISTED
        lines += paragraph(2, f"and {rest:,} more; see `gitopsd status {reports.app_name(app)}`", "yellow")
    if app["reason"] != "PruneHeld":  # With that reason, the message gives the commands.
        lines += [[("  ", ""), *line] for line in reports.ways_out(app)]
    lines += notes(2, (note for note in app.get("notes", ()) if note not in shared_notes))
    return lines if app["ready"] and app["health"] != "Failed" else lines + paragraph(2, app["message"])
