"""Shows an App's history, and the revision that a rollback goes to."""

from collections.abc import Sequence

from gitopsd.cli.view.output import Line, Reply, columns, paragraph
from gitopsd.cli.view.reports import pin_warning, short_revision

_COLUMNS = ("ID", "TIME", "REVISION", "RESULT", "TRIGGER", "AUTHOR", "SUBJECT")
_STYLES = {"Healthy": "green", "Failed": "bold red", "Progressing": "yellow"}
_MOST_CHANGES_LISTED = 5


def listing(app: str, entries: Sequence[Reply], pinned_to: int | None) -> list[Line]:
    if not entries:
        return [[(f"{app} has deployed nothing yet.", "")]]
    heading, *rows = columns([[(title, "bold") for title in _COLUMNS], *map(_cells, entries)])
    lines = [heading]
    for entry, row in zip(entries, rows, strict=True):
        listed = entry["changes"][:_MOST_CHANGES_LISTED]
        lines += [row, *([("    ", ""), (change, "dim")] for change in listed)]
        if entry["changed"] > len(listed):
            lines += paragraph(4, f"and {entry['changed'] - len(listed):,} more", "dim")
        lines += paragraph(4, entry["message"], "red")
    return lines if pinned_to is None else [*lines, [], pin_warning(f"revision {pinned_to}", app)]


def rollback(app: str, entry: Reply) -> list[Line]:
    subject = f": {entry['subject']}" if entry["subject"] else ""
    return [
        [(f"Rolling {app} back to {_name(entry)}", "bold"), (subject, "")],
        pin_warning(f"revision {entry['id']}", app),
    ]


def _name(entry: Reply) -> str:
    chart = f"chart {entry['chart']}" if entry["chart"] else ""
    return ", ".join(filter(None, [short_revision(entry["revision"]), chart]))


def _cells(entry: Reply) -> Line:
    return [
        (str(entry["id"]), "bold"),
        (entry["time"], ""),
        (_name(entry), "dim"),
        (entry["result"], _STYLES.get(entry["result"], "")),
        (entry["trigger"], ""),
        (entry["author"], ""),
        (entry["subject"], ""),
    ]
