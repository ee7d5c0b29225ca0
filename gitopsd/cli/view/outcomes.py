"""What passes did or would do. Reads the JSON shape, so a daemon's reply and a local pass look alike."""

from collections import Counter
from collections.abc import Sequence

from gitopsd.cli.view import diff
from gitopsd.cli.view.output import Line, Reply, paragraph
from gitopsd.core.text import counted

# Sign, the verb in a plan, and style. Rows are listed in this order, so that the gravest end up above the prompt.
_ACTIONS = {
    "unchanged": ("=", "unchanged", "dim"),
    "skipped": ("=", "skip", "dim"),
    "created": ("+", "create", "green"),
    "configured": ("~", "configure", "yellow"),
    "recreated": ("!", "recreate", "bold magenta"),
    "pruned": ("-", "prune", "bold red"),
    "held": ("!", "hold", "bold reverse yellow"),
    "failed": ("x", "fail", "bold reverse red"),
}
_RANK = {action: rank for rank, action in enumerate(_ACTIONS)}
_UNHEALTHY = {"InProgress": "yellow", "Terminating": "yellow", "Failed": "red"}
_FLAGS = {"drifted": "drifted", "contested": "contested", "unverified": "unverified: not yet judged by the server"}


def object_name(row: Reply) -> str:
    return "/".join(part for part in (row["kind"], row.get("namespace"), row["name"]) if part)


def short_revision(revision: str) -> str:
    return revision[:10] if len(revision) in (40, 64) else revision


def state_style(app: Reply) -> str:
    if app.get("suspended"):
        return "dim"
    if app["ready"]:
        return "yellow" if app.get("pinned") else "green"
    return "yellow" if app.get("progressing") or app["reason"] == "Frozen" else "red"


def health_style(health: str) -> str:
    return _UNHEALTHY.get(health, "")


def pin_warning(where: str, app: str) -> Line:
    return [
        ("PINNED", "bold reverse yellow"),
        (f" to {where}. To deploy what Git has now, run: gitopsd resume {app}", "bold yellow"),
    ]


def pin_lines(app: Reply) -> list[Line]:
    if not app.get("pinned"):
        return []
    return [[("  ", ""), *pin_warning("an earlier revision", f"{app['namespace']}/{app['name']}")]]


def passes(apps: Sequence[Reply], *, planned: bool, failed: int = 0) -> list[Line]:
    """`failed`: how many of a plan's Apps could not be planned."""
    lines: list[Line] = []
    for app in apps:
        body = details(app, planned=planned)
        lines += [_heading(app, planned), *body] + ([[]] if body else [])
    return [*lines, summary(apps, planned=planned, failed=failed)]


def approval(app: str, approved: Sequence[Reply]) -> list[Line]:
    if not approved:
        return [[(f"{app} has no deletions held; nothing was approved.", "")]]
    rows: list[Line] = [[(f"  - {object_name(row)}", "bold red")] for row in approved]
    return [*rows, [(f"Approved {counted(len(approved), 'deletion')} for {app}; a pass is queued.", "bold")]]


def _heading(app: Reply, planned: bool) -> Line:
    line = [(f"{app['namespace']}/{app['name']}", "bold")]
    if app["revision"]:
        line.append((f" at {short_revision(app['revision'])}", "dim"))
    if not planned or not app["ready"]:
        line += [(": ", ""), (app["reason"], state_style(app))]
    if not planned and app["health"] in _UNHEALTHY:
        line += [(", health ", ""), (app["health"], health_style(app["health"]))]
    return line


def details(app: Reply, *, planned: bool) -> list[Line]:
    lines = pin_lines(app)
    for row in sorted(app["objects"], key=lambda row: _RANK.get(row["action"], 0)):
        remarkable = any(row.get(name) for name in ("message", "changes", "stripped", "reported", *_FLAGS))
        if row["action"] != "unchanged" or remarkable or (not planned and row.get("health") in _UNHEALTHY):
            lines += _row(row, planned)
    for note in app.get("notes", ()):
        lines += paragraph(2, f"note: {note}", "yellow")
    return lines + paragraph(2, app["message"], "" if app["ready"] else "bold")


def _row(row: Reply, planned: bool) -> list[Line]:
    sign, verb, style = _ACTIONS.get(row["action"], ("?", row["action"], ""))
    word = verb if planned else row["action"]
    name_style = style.replace("reverse ", "") if style.startswith("bold") else ""
    head = [("  ", ""), (f"{sign} {word}", style), (" " * (11 - len(word)), ""), (object_name(row), name_style)]
    head += [(f"  ({text})", "cyan") for name, text in _FLAGS.items() if row.get(name)]
    if row.get("hook"):
        head.append((f"  ({row['hook']} hook)", "cyan"))
    if not planned and row.get("health") in _UNHEALTHY:
        head.append((f"  ({row['health']})", health_style(row["health"])))
    lines = [head, *paragraph(6, row.get("message", ""), "red" if row["action"] == "failed" else "")]
    stripped = {field["path"] for field in row.get("stripped", ())}
    for change in row.get("changes", ()):
        if not _is_only_stripping(change, stripped):
            lines += diff.change(6, change["path"], change["from"], change["to"])
    for field in row.get("stripped", ()):
        remark = [(f"  ({'strip' if planned else 'stripped'}: {_origin(field)})", "magenta")]
        lines += diff.change(6, field["path"], field.get("value"), None, remark)
    for field in row.get("reported", ()):
        value = f": {diff.abridged(field['value'])}" if "value" in field else ""
        lines.append(
            [(f"      ? {field['path']}", "cyan"), (value, ""), (f"  (left in place: {_origin(field)})", "dim")]
        )
    return lines


def _is_only_stripping(change: Reply, stripped: set[str]) -> bool:
    """A list goes too when all of its items are stripped."""
    if change["to"] is not None:
        return False
    if change["path"] in stripped:
        return True
    items = (path.startswith(change["path"] + "[") and path.endswith("]") for path in stripped)
    return isinstance(change["from"], list) and 0 < sum(items) == len(change["from"])


def _origin(field: Reply) -> str:
    origin = f"set by {field['manager']}" if field["manager"] else "no manager owns it"
    return f"{origin}; {field['note']}" if field.get("note") else origin


def summary(apps: Sequence[Reply], *, planned: bool, failed: int) -> Line:
    rows = [row for app in apps for row in app["objects"]]
    actions = Counter(row["action"] for row in rows)
    parts = []
    for action in [*list(_ACTIONS)[2:], "skipped", "unchanged"]:
        _, verb, style = _ACTIONS[action]
        if actions[action]:
            word = f"to {verb}" if planned and action not in ("unchanged", "held", "failed") else action
            parts.append((f"{actions[action]:,} {word}", style))
    if stripped := sum(len(row.get("stripped", ())) for row in rows):
        parts.append((f"{counted(stripped, 'field')} {'to strip' if planned else 'stripped'}", "magenta"))
    if reported := sum(len(row.get("reported", ())) for row in rows):
        parts.append((f"{counted(reported, 'field')} reported", "cyan"))
    if planned:
        verdict = f"Plan for {counted(len(apps), 'App')}" + (f" ({failed:,} failed)" if failed else "")
        line = [(verdict, "bold red" if failed else "bold")]
    else:
        line = [readiness(apps)]
    for position, part in enumerate(parts):
        line += [(", " if position else ": ", ""), part]
    return line


def readiness(apps: Sequence[Reply]) -> tuple[str, str]:
    suspended = sum(bool(app.get("suspended")) for app in apps)
    ready = sum(app["ready"] and not app.get("suspended") for app in apps)
    held = {"suspended": suspended, "pinned": sum(bool(app.get("pinned")) for app in apps)}
    remarks = ", ".join(f"{count:,} {word}" for word, count in held.items() if count)
    text = f"{ready:,} of {counted(len(apps), 'App')} ready" + (f" ({remarks})" if remarks else "")
    return text, "bold green" if ready + suspended == len(apps) else "bold red"
