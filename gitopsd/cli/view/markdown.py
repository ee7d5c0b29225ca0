"""A plan as a pull-request comment.

Text from Git or the cluster stands only inside code fences, where no forge reads markup, links or mentions.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from gitopsd.cli.view import reports
from gitopsd.cli.view.output import Line, Reply, paragraph, plain
from gitopsd.core.text import counted

LONGEST_COMMENT = 60_000
"""The limit in bytes. GitHub takes 65,536 characters, and callers add a heading of their own."""
_LONGEST_LINE = 500
_MOST_TABLE_ROWS = 50
_KEPT_FOR_LATER_SECTIONS = 5_000
_MOST_LINES_SHOWN_OPEN = 40
_COLUMNS = {
    "pruned": "Delete",
    "recreated": "Recreate",
    "held": "Held",
    "failed": "Failed",
    "created": "Create",
    "configured": "Change",
}
_DELETIONS = {
    "pruned": ("CAUTION", "would be deleted"),
    "recreated": ("CAUTION", "would be deleted and created again"),
    "held": ("WARNING", "would be deleted after approval"),
}
_GUTTERS = {"red": "-", "green": "+", "yellow": "!", "magenta": "!"}


@dataclass
class _Comment:
    """A comment that is being written, with the number of bytes that it still has room for."""

    blocks: list[str] = field(default_factory=list)
    room: int = LONGEST_COMMENT - 200  # for the closing remark

    def add(self, block: str) -> None:
        self.blocks.append(block)
        self.room -= len(block.encode()) + 2

    def add_fenced(self, head: str, rows: Sequence[str], tail: str = "", *, spare: int = 0) -> None:
        """Adds the head, and in a code fence as many of the rows as fit with `spare` bytes left over."""
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`+", "\n".join(rows))), 0)
        room = self.room - spare - len(f"{head}{tail}{fence}{fence}".encode()) - 60
        lines = [head, "", f"{fence}diff"]
        for position, row in enumerate(rows):
            room -= len(row.encode()) + 1
            if room < 0:
                lines.append(f"  ... and {counted(len(rows) - position, 'more line')}")
                break
            lines.append(row)
        lines.append(f"{fence}\n\n{tail}" if tail else fence)
        self.add("\n".join(lines))


def comment(apps: Sequence[Reply], failed: Sequence[Reply]) -> str:
    """`failed` holds those of `apps` that could not be planned."""
    result = _Comment()
    result.add("### " + plain([reports.summary(apps, planned=True, failed=len(failed))]).rstrip())
    changing = [app for app in apps if app in failed or _counts(app)]
    result.add(_table(changing) if changing else "Nothing would change.")
    for action, (alert, fate) in _DELETIONS.items():
        if rows := [_deletion(app, entry) for app in apps for entry in app["objects"] if entry["action"] == action]:
            head = f"> [!{alert}]\n> **{counted(len(rows), 'object')} {fate}.**"
            result.add_fenced(head, rows, spare=min(_KEPT_FOR_LATER_SECTIONS, result.room // 2))
    if failed:
        head = f"> [!CAUTION]\n> **{counted(len(failed), 'App')} could not be planned**, so this plan is incomplete."
        result.add_fenced(head, [row for app in failed for row in _failure(app)], spare=result.room // 2)
    _add_details(result, [app for app in apps if reports.details(app, planned=True)])
    return "\n\n".join(result.blocks) + "\n"


def _add_details(result: _Comment, apps: Sequence[Reply]) -> None:
    sections = [[_row(line) for line in reports.details(app, planned=True)] for app in apps]
    opening = "<details open>" if sum(map(len, sections)) <= _MOST_LINES_SHOWN_OPEN else "<details>"
    for position, (app, rows) in enumerate(zip(apps, sections, strict=True)):
        if result.room < 4 * _LONGEST_LINE:
            left = counted(len(apps) - position, "more App")
            result.add(f"The details of {left} do not fit in a comment. `gitopsd plan` shows them.")
            return
        # One large App leaves room for those after it.
        spare = min(sum(len(row) + 1 for later in sections[position + 1 :] for row in later), result.room // 2)
        result.add_fenced(f"{opening}<summary><code>{_name(app)}</code></summary>", rows, "</details>", spare=spare)


def _counts(app: Reply) -> Counter[str]:
    return Counter(entry["action"] for entry in app["objects"] if entry["action"] in _COLUMNS)


def _table(apps: Sequence[Reply]) -> str:
    actions = [action for action in _COLUMNS if any(_counts(app)[action] for app in apps)]
    gravest_first = sorted(apps, key=lambda app: [not _counts(app)[action] for action in _COLUMNS])
    rows = [["App", "Revision", *(_COLUMNS[action] for action in actions), "State"]]
    rows.append([":--", ":--", *["--:"] * len(actions), ":--"])
    for app in gravest_first[:_MOST_TABLE_ROWS]:
        counts, revision = _counts(app), _word(reports.short_revision(app["revision"]))
        numbers = [_number(counts[action], bold=action in _DELETIONS) for action in actions]
        state = "" if app["ready"] else _word(app["reason"])
        rows.append([f"`{_name(app)}`", f"`{revision}`" if revision else "", *numbers, state])
    if not any(row[-1] for row in rows[2:]):
        rows = [row[:-1] for row in rows]
    more = f"\n\nAnd {counted(len(apps) - _MOST_TABLE_ROWS, 'more App')}." if len(apps) > _MOST_TABLE_ROWS else ""
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + more


def _number(count: int, *, bold: bool) -> str:
    if not count:
        return ""
    return f"**{count:,}**" if bold else f"{count:,}"


def _name(app: Reply) -> str:
    return _word(reports.app_name(app))


def _word(text: str) -> str:
    """Makes text safe outside a fence. It leaves valid names alone, but an App that is invalid may have any name."""
    return re.sub(r"[^A-Za-z0-9./+ -]", "?", text[:130])


def _deletion(app: Reply, entry: Reply) -> str:
    return _row([(f"- {reports.object_name(entry)}  (App {_name(app)})", "red")])


def _failure(app: Reply) -> list[str]:
    return [_row(line) for line in [[(f"{_name(app)}: {app['reason']}", "red")], *paragraph(2, app["message"])]]


def _row(line: Line) -> str:
    """A diff fence is coloured by its first column, which comes from the line's style and never from its text."""
    text = plain([line]).removesuffix("\n")
    style = next((style for span, style in line if span.strip()), "")
    gutter, body = _GUTTERS.get(style.rpartition(" ")[2], " "), text.lstrip(" ")
    indent = " " * max(len(text) - len(body) - 2, 0)
    if gutter != " " and body[:2] in (f"{gutter} ", "~ "):
        body = body[2:]
    row = f"{gutter} {indent}{body}"
    return row if len(row) <= _LONGEST_LINE else row[: _LONGEST_LINE - 3] + "..."
