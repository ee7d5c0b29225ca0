"""Shows Apps' reports in full: what a reconcile did, or what a plan would do, to each object."""

from collections import Counter
from collections.abc import Sequence

from gitopsd.cli.view import diff, losses
from gitopsd.cli.view.output import Line, Reply, notes, paragraph, tally
from gitopsd.core.text import counted

# Each action has a sign, the verb that a plan uses, and a style. After what cannot be undone, entries are listed in
# this order, so that failures end up just above the prompt.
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
_REMARKS = ("message", "changes", "stripped", "reported", "destructive")
_FLAGS = {"drifted": "drifted", "contested": "contested", "unverified": "unverified: not yet judged by the server"}


def app_name(app: Reply) -> str:
    return f"{app['namespace']}/{app['name']}"


def object_name(entry: Reply) -> str:
    return "/".join(part for part in (entry["kind"], entry.get("namespace"), entry["name"]) if part)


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
    return [[("  ", ""), *pin_warning("an earlier state", app_name(app))]]


def listing(apps: Sequence[Reply], *, planned: bool, failed: int = 0) -> list[Line]:
    """`failed` is the number of a plan's Apps that could not be planned."""
    found = losses.among(apps)
    lines = _losses_of_all(found, planned) if found and len(apps) > 1 else []
    for app in apps:
        lines.append(_heading(app, planned))
        if body := details(app, planned=planned):
            lines += [*body, []]
    if found:
        lines.append([(_loss_summary(found), "bold red")])
    return [*lines, summary(apps, planned=planned, failed=failed)]


def _losses_of_all(found: Sequence[losses.Found], planned: bool) -> list[Line]:
    """Goes ahead of the Apps, so that no App's ordinary changes bury another's deletion."""
    lines: list[Line] = [[("Cannot be undone", "bold red")]]
    for app, entry, destructive in found:
        lines.append([*_entry_name(entry, planned), (f"  (App {app_name(app)})", "dim")])
        lines += paragraph(6, destructive["message"], "red")
    return [*lines, []]


def _loss_summary(found: Sequence[losses.Found]) -> str:
    text = f"{counted(len(found), 'change')} cannot be undone"
    # Two changes may reach the same object, as a Namespace and a CRD do, and a report names only the first few.
    reached = [one.destructive["count"] for one in found if one.destructive["count"]]
    if not reached:
        return text
    return f"{text}, reaching {'up to ' if len(reached) > 1 else ''}{counted(sum(reached), 'other object')}"


def held(app: Reply) -> set[str]:
    return {object_name(entry) for entry in app["objects"] if entry["action"] == "held"}


def ways_out(app: Reply, flags: str = "") -> list[Line]:
    """Gives the two commands that end the App's holds, if it has any."""
    if not held(app):
        return []
    name = app.get("heldBy") or app_name(app)
    return [
        [("To go ahead with what is held: ", ""), (f"gitopsd approve {name}{flags}", "cyan")],
        [("To leave it as it is:          ", ""), (f"gitopsd decline {name} [KIND/NAME...]{flags}", "cyan")],
    ]


def next_steps(plan: Reply, command: str) -> list[Line]:
    """Names a daemon's plan, and gives `command` bound to it. An older daemon's plans have no id."""
    if not (plan_id := plan.get("planId")):
        return []
    step = [("To do this and nothing else:   ", ""), (f"{command} --plan {plan_id}", "cyan")]
    return [[], [("Plan id: ", ""), (plan_id, "bold")], step]


def approval(app: str, approved: Sequence[Reply], before: Sequence[Reply]) -> list[Line]:
    """`before` are the App's objects as it last reported them, which tell a held write from a held deletion."""
    if not approved:
        return [[(f"{app} has nothing held; nothing was approved.", "")]]
    writes = {object_name(entry) for entry in before if entry["action"] == "held" and not losses.is_deletion(entry)}
    names = [object_name(entry) for entry in approved]
    lines: list[Line] = [[(f"  {'~' if name in writes else '-'} {name}", "bold red")] for name in names]
    amount = counted(len(names), "change" if writes.intersection(names) else "deletion")
    return [*lines, [(f"Approved {amount} for {app}; a pass is queued.", "bold")]]


def declining(app: str, declined: Sequence[Reply]) -> list[Line]:
    if not declined:
        return [[(f"{app} has nothing held; nothing was declined.", "")]]
    lines: list[Line] = [[(f"  = {object_name(entry)}", "bold")] for entry in declined]
    return [*lines, [(f"Declined {counted(len(declined), 'held change')} for {app}; a pass is queued.", "bold")]]


def _heading(app: Reply, planned: bool) -> Line:
    line = [(app_name(app), "bold")]
    if app["revision"]:
        line.append((f" at {short_revision(app['revision'])}", "dim"))
    if not planned or not app["ready"]:
        line += [(": ", ""), (app["reason"], state_style(app))]
    if not planned and app["health"] in _UNHEALTHY:
        line += [(", health ", ""), (app["health"], health_style(app["health"]))]
    return line


def details(app: Reply, *, planned: bool) -> list[Line]:
    """Returns the lines under an App's heading. An unchanged object with nothing to remark on gets none."""
    lines = pin_lines(app)
    for entry in sorted(app["objects"], key=lambda entry: (losses.gravity(entry), _RANK.get(entry["action"], 0))):
        remarkable = any(entry.get(name) for name in (*_REMARKS, *_FLAGS))
        if entry["action"] != "unchanged" or remarkable or (not planned and entry.get("health") in _UNHEALTHY):
            lines += _entry_lines(entry, planned)
    return lines + notes(2, app.get("notes", ())) + paragraph(2, app["message"], "" if app["ready"] else "bold")


def _entry_name(entry: Reply, planned: bool) -> Line:
    sign, verb, style = _ACTIONS.get(entry["action"], ("?", entry["action"], ""))
    word = verb if planned else entry["action"]
    name_style = style.replace("reverse ", "") if style.startswith("bold") else ""
    return [("  ", ""), (f"{sign} {word}", style), (" " * (11 - len(word)), ""), (object_name(entry), name_style)]


def _entry_lines(entry: Reply, planned: bool) -> list[Line]:
    head, message, loss = _entry_name(entry, planned), entry.get("message", ""), ""
    if destructive := losses.destructive(entry):
        head.append(("  (cannot be undone)", "red"))
        loss = "" if destructive["message"] in message else destructive["message"]
    head += [(f"  ({text})", "cyan") for name, text in _FLAGS.items() if entry.get(name)]
    if entry.get("hook"):
        head.append((f"  ({entry['hook']} hook)", "cyan"))
    if not planned and entry.get("health") in _UNHEALTHY:
        head.append((f"  ({entry['health']})", health_style(entry["health"])))
    lines = [head, *paragraph(6, loss, "red"), *paragraph(6, message, "red" if entry["action"] == "failed" else "")]
    stripped = {field["path"] for field in entry.get("stripped", ())}
    for change in entry.get("changes", ()):
        if not _is_only_stripping(change, stripped):
            lines += diff.change(6, change["path"], change["from"], change["to"])
    for field in entry.get("stripped", ()):
        remark = [(f"  ({'strip' if planned else 'stripped'}: {_origin(field)})", "magenta")]
        lines += diff.change(6, field["path"], field.get("value"), None, remark)
    for field in entry.get("reported", ()):
        value = f": {diff.abridged(field['value'])}" if "value" in field else ""
        remark = [(f"  (left in place: {_origin(field)})", "dim")]
        lines.append([(f"      ? {field['path']}", "cyan"), (value, ""), *remark])
    return lines


def _is_only_stripping(change: Reply, stripped: set[str]) -> bool:
    """Says whether the lines for stripped fields already show this change. A list goes when all of its items do."""
    if change["to"] is not None:
        return False
    if change["path"] in stripped:
        return True
    items = (path.startswith(change["path"] + "[") and path.endswith("]") for path in stripped)
    return isinstance(change["from"], list) and 0 < sum(items) == len(change["from"])


def _origin(field: Reply) -> str:
    origin = f"set by {field['manager']}" if field["manager"] else "no manager owns it"
    note: str = field.get("note") or origin
    return note if note.startswith(origin) else f"{origin}; {note}"


def summary(apps: Sequence[Reply], *, planned: bool, failed: int) -> Line:
    entries = [entry for app in apps for entry in app["objects"]]
    actions = Counter(entry["action"] for entry in entries)
    parts = []
    for action in [*list(_ACTIONS)[2:], "skipped", "unchanged"]:
        _, verb, style = _ACTIONS[action]
        if actions[action]:
            word = f"to {verb}" if planned and action not in ("unchanged", "held", "failed") else action
            parts.append((f"{actions[action]:,} {word}", style))
    if stripped := sum(len(entry.get("stripped", ())) for entry in entries):
        parts.append((f"{counted(stripped, 'field')} {'to strip' if planned else 'stripped'}", "magenta"))
    if reported := sum(len(entry.get("reported", ())) for entry in entries):
        parts.append((f"{counted(reported, 'field')} reported", "cyan"))
    if not planned:
        return tally(readiness(apps), parts)
    title = f"Plan for {counted(len(apps), 'App')}"
    return tally((f"{title} ({failed:,} failed)", "bold red") if failed else (title, "bold"), parts)


def readiness(apps: Sequence[Reply]) -> tuple[str, str]:
    suspended = sum(bool(app.get("suspended")) for app in apps)
    ready = sum(app["ready"] and not app.get("suspended") for app in apps)
    paused = {"suspended": suspended, "pinned": sum(bool(app.get("pinned")) for app in apps)}
    remarks = ", ".join(f"{count:,} {word}" for word, count in paused.items() if count)
    text = f"{ready:,} of {counted(len(apps), 'App')} ready" + (f" ({remarks})" if remarks else "")
    return text, "bold green" if ready + suspended == len(apps) else "bold red"
