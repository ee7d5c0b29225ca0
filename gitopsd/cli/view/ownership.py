"""A live object's fields as a tree, each with its managers and the policy's verdict."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from gitopsd.cli.view.diff import abridged
from gitopsd.cli.view.output import Line, notes, tally
from gitopsd.core.objects.identity import Json
from gitopsd.core.status import FieldOwner, FieldVerdict, Ownership
from gitopsd.core.text import counted

_STYLES = {
    "git": "green",
    "restore": "bold yellow",
    "strip": "bold red",
    "report": "bold cyan",
    "keep": "blue",
    "ignore": "magenta",
    "share": "magenta",
    "default": "dim",
}
_NEEDS_ATTENTION = ("restore", "strip", "report")
_WIDEST_ALIGNED = 64


@dataclass
class _Node:
    verdict: FieldVerdict | None = None
    children: dict[str, "_Node"] = field(default_factory=dict)


def tree(ownership: Ownership) -> list[Line]:
    root = _Node()
    for leaf in ownership.fields:
        node = root
        for step in leaf.steps:
            node = node.children.setdefault(step, _Node())
        node.verdict = leaf
    branches = list(_branches(root, ""))
    width = min(max((_width(label) for label, verdict, _ in branches if verdict), default=0), _WIDEST_ALIGNED)

    app = f"  App {ownership.app}" if ownership.app else "  no configured App manages it"
    lines: list[Line] = [[(str(ownership.id), "bold"), (app, "dim")]]
    reasons: set[tuple[str, str]] = set()
    for label, verdict, guide in branches:
        if verdict is None:
            lines.append(label)
            continue
        style = _STYLES.get(verdict.verdict, "")
        managers = ", ".join(dict.fromkeys(owner.manager for owner in verdict.owners)) or "no manager"
        gap = " " * (max(width - _width(label), 0) + 2)
        lines.append([*label, (gap, ""), (f"{verdict.verdict:<8}", style), (managers, "")])
        if verdict.why and verdict.verdict in _NEEDS_ATTENTION:
            lines.append([(guide + "  ", "dim"), (verdict.why, style.removeprefix("bold "))])
        elif verdict.why:
            reasons.add((verdict.verdict, verdict.why))
    return [*lines, *_managers(ownership), *_reasons(sorted(reasons)), [], *_ending(ownership)]


def _branches(node: _Node, guide: str) -> Iterator[tuple[Line, FieldVerdict | None, str]]:
    """Yields each line's label and verdict, and the guide lines that continue below it."""
    for position, (step, child) in enumerate(node.children.items(), 1):
        # A level that holds just one other level shares its line.
        while child.verdict is None and len(child.children) == 1:
            [(inner, child)] = child.children.items()
            step += inner
        last = position == len(node.children)
        label = [
            (guide + ("└─ " if last else "├─ "), "dim"),
            (step.removeprefix("."), "bold" if child.children else ""),
        ]
        if child.verdict and child.verdict.value is not None and not child.children:
            label.append((f": {abridged(child.verdict.value, 32)}", "dim"))
        below = guide + ("   " if last else "│  ")
        yield label, child.verdict, below
        yield from _branches(child, below)


def _width(line: Line) -> int:
    return sum(len(text) for text, _ in line)


def _managers(ownership: Ownership) -> list[Line]:
    owned = Counter(owner for verdict in ownership.fields for owner in verdict.owners)
    width = max((len(owner.manager) for owner in owned), default=0)
    rows: list[Line] = [
        [(f"  {owner.manager:<{width}}  ", ""), (f"{_how(owner)}, {counted(count, 'field')}", "dim")]
        for owner, count in sorted(owned.items(), key=lambda item: item[0].time)
    ]
    return [[], [("Managers", "bold")], *rows] if rows else []


def _how(owner: FieldOwner) -> str:
    through = f" of {owner.subresource}" if owner.subresource else ""
    return owner.operation + through + (f" at {owner.time}" if owner.time else "")


def _reasons(reasons: list[tuple[str, str]]) -> list[Line]:
    rows: list[Line] = [[(f"  {verdict:<8}", _STYLES.get(verdict, "")), (why, "")] for verdict, why in reasons]
    return [[], [("Why", "bold")], *rows] if rows else []


def _ending(ownership: Ownership) -> list[Line]:
    verdicts = Counter(each.verdict for each in ownership.fields).most_common()
    parts = [(f"{count:,} {verdict}", _STYLES.get(verdict, "")) for verdict, count in verdicts]
    return [*notes(0, ownership.notes), tally((counted(len(ownership.fields), "field"), "bold"), parts)]


def document(ownership: Ownership) -> Json:
    """Returns what `-o json` prints."""
    return {
        **ownership.id._asdict(),
        "app": ownership.app._asdict() if ownership.app else None,
        "notes": list(ownership.notes),
        "fields": [_field_json(verdict) for verdict in ownership.fields],
    }


def _field_json(field: FieldVerdict) -> Json:
    path, managers = "".join(field.steps), [asdict(owner) for owner in field.owners]
    return {"path": path, "value": field.value, "managers": managers, "verdict": field.verdict, "why": field.why}
