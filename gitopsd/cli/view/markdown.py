"""A plan as a pull-request comment.

Text from Git or the cluster stands only inside code fences, where no forge reads markup, links or mentions.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from gitopsd.cli.view import losses, reports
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
_FATES = {
    "deletion": "would be deleted",
    "recreation": "would be deleted and created again",
    "narrowing": "would lose a field or a version that is in use",
    "renewal": "would have generated values replaced",
    "removal": "would be deleted, with what is deployed through them",
}
_STAKES = {3: " Other objects go too, or lose data.", 2: " Data that Git does not have may be lost."}
_GUTTERS = {"red": "-", "green": "+", "yellow": "!", "magenta": "!"}


@dataclass
class _Comment:
    """A comment that is being written, with the number of bytes that it still has room for."""

    blocks: list[str] = field(default_factory=list)
    room: int = LONGEST_COMMENT - 200  # for the closing remark

    def add(self, block: str) -> None:
        self.blocks.append(block)
        self.room -= len(block.encode()) + 2

    def add_fenced(self, head: str, rows: Sequence[str], tail: str = "", *, spare: int = 0) -> bool:
        """Adds the head, and in a code fence as many of the rows as fit with `spare` bytes left over.

        Returns whether all of them did.
        """
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`+", "\n".join(rows))), 0)
        room = self.room - spare - len(f"{head}{tail}{fence}{fence}".encode()) - 60
        lines, fits = [head, "", f"{fence}diff"], True
        for position, row in enumerate(rows):
            room -= len(row.encode()) + 1
            if room < 0:
                lines.append(f"  ... and {counted(len(rows) - position, 'more line')}")
                fits = False
                break
            lines.append(row)
        lines.append(f"{fence}\n\n{tail}" if tail else fence)
        self.add("\n".join(lines))
        return fits


def comment(apps: Sequence[Reply], failed: Sequence[Reply]) -> str:
    """`failed` holds those of `apps` that could not be planned."""
    result = _Comment()
    result.add("### " + plain([reports.summary(apps, planned=True, failed=len(failed))]).rstrip())
    is_whole = _add_losses(result, losses.among(apps))
    if failed:
        head = f"> [!CAUTION]\n> **{counted(len(failed), 'App')} could not be planned**, so this plan is incomplete."
        result.add_fenced(head, [row for app in failed for row in _failure(app)], spare=result.room // 2)
    changing = [app for app in apps if app in failed or _counts(app) or losses.among([app])]
    table = _table(changing) if changing else "Nothing would change."
    if is_whole and len(table.encode()) < result.room:
        result.add(table)
        _add_details(result, [app for app in apps if reports.details(app, planned=True)])
    else:
        result.add("The rest does not fit in a comment. `gitopsd plan` shows it all.")
    return "\n\n".join(result.blocks) + "\n"


def _add_losses(result: _Comment, found: Sequence[losses.Found]) -> bool:
    """Adds what cannot be undone, the gravest first. Once a list is cut, those after it are only counted.

    Returns whether everything was listed.
    """
    groups: dict[tuple[int, bool, str], list[losses.Found]] = {}
    for one in found:
        key = -one.destructive["gravity"], one.entry["action"] == "held", one.destructive["kind"]
        groups.setdefault(key, []).append(one)
    heads = {key: _loss_head(group) for key, group in groups.items()}
    spare, is_whole = _KEPT_FOR_LATER_SECTIONS + sum(len(head) + 100 for head in heads.values()), True
    for key, group in sorted(groups.items()):
        if is_whole:
            is_whole = result.add_fenced(heads[key], [row for one in group for row in _loss(one)], spare=spare)
        else:
            result.add(heads[key])
    return is_whole


def _loss_head(group: Sequence[losses.Found]) -> str:
    _, entry, destructive = group[0]
    fate = f"{counted(len(group), 'object')} {_FATES[destructive['kind']]}"
    stake = _STAKES.get(destructive["gravity"], "")
    if entry["action"] != "held":
        return f"> [!CAUTION]\n> **{fate}.**{stake}"
    names = {_word(one.app.get("heldBy", "")) or _name(one.app) for one in group}
    app = names.pop() if len(names) == 1 else "APP"
    ways_out = (
        f"`gitopsd approve {app}` goes ahead, and `gitopsd decline {app} [KIND/NAME...]` leaves things as they are."
    )
    return f"> [!WARNING]\n> **{fate} after approval.**{stake}\n> Once this is merged, {ways_out}"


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


def _rank(app: Reply) -> tuple[tuple[int, int], list[bool]]:
    counts = _counts(app)
    return min(map(losses.gravity, app["objects"]), default=(0, 0)), [not counts[action] for action in _COLUMNS]


def _table(apps: Sequence[Reply]) -> str:
    actions = [action for action in _COLUMNS if any(_counts(app)[action] for app in apps)]
    gravest_first = sorted(apps, key=_rank)
    rows = [["App", "Revision", *(_COLUMNS[action] for action in actions), "State"]]
    rows.append([":--", ":--", *["--:"] * len(actions), ":--"])
    for app in gravest_first[:_MOST_TABLE_ROWS]:
        counts, revision = _counts(app), _word(reports.short_revision(app["revision"]))
        grave = {one.entry["action"] for one in losses.among([app])}
        numbers = [_number(counts[action], bold=action in grave) for action in actions]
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


def _loss(found: losses.Found) -> list[str]:
    name = [(f"- {reports.object_name(found.entry)}  (App {_name(found.app)})", "red")]
    return [_row(line) for line in [name, *paragraph(6, found.destructive["message"])]]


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
