"""A daemon's Apps, one line each."""

from collections.abc import Sequence

from gitopsd.cli.view.outcomes import health_style, object_name, pin_lines, readiness, short_revision, state_style
from gitopsd.cli.view.output import Line, Reply, columns, paragraph
from gitopsd.core.text import counted

_COLUMNS = ("NAMESPACE", "NAME", "READY", "REASON", "HEALTH", "REVISION", "OBJECTS")
_MOST_HELD_LISTED = 10


def table(apps: Sequence[Reply], removed: Sequence[Reply], app_sets: Sequence[Reply] = ()) -> list[Line]:
    rows = [[(title, "bold") for title in _COLUMNS], *map(_cells, apps)] if apps else []
    lines = columns(rows)
    for app in apps:
        if attention := _attention(app):
            lines += [[], [(f"{app['namespace']}/{app['name']}", "bold")], *attention]
    for app_set in app_sets:
        if not app_set["ready"]:
            lines += [[], [(f"AppSet {app_set['namespace']}/{app_set['name']}", "bold red")]]
            lines += paragraph(2, app_set["message"])
    if removed:
        lines += [[], [("No longer configured, with objects left running", "bold yellow")]]
    for app in removed:
        lines.append([(f"  {app['namespace']}/{app['name']}", "bold"), (f": {counted(app['objects'], 'object')}", "")])
        lines += paragraph(4, app["message"])
    return [*lines, [], [readiness(apps)]] if lines else [[("No Apps are configured.", "")]]


def _cells(app: Reply) -> Line:
    ready = "suspended" if app.get("suspended") else "yes" if app["ready"] else "no"
    return [
        (app["namespace"], ""),
        (app["name"], ""),
        (ready, state_style(app)),
        (app["reason"], ""),
        (app["health"], health_style(app["health"])),
        (short_revision(app["revision"]) or "-", "dim"),
        (str(sum(row["action"] != "pruned" for row in app["objects"])), ""),
    ]


def _attention(app: Reply) -> list[Line]:
    held = [row for row in app["objects"] if row["action"] == "held"]
    lines = pin_lines(app) + [
        [("  ", ""), ("! held", "bold reverse yellow"), (f" {object_name(row)}", "bold yellow")]
        for row in held[:_MOST_HELD_LISTED]
    ]
    if len(held) > _MOST_HELD_LISTED:
        rest = len(held) - _MOST_HELD_LISTED
        lines += paragraph(2, f"and {rest:,} more; see `gitopsd status {app['namespace']}/{app['name']}`", "yellow")
    for note in app.get("notes", ()):
        lines += paragraph(2, f"note: {note}", "yellow")
    return lines if app["ready"] and app["health"] != "Failed" else lines + paragraph(2, app["message"])
