"""Picks from reports the changes that cannot be undone. The judgement is each object's `destructive`."""

from collections.abc import Sequence
from typing import NamedTuple

from gitopsd.cli.view.output import Reply

# A daemon from before that judgement sends none, and knows only these ways to destroy something.
_KINDS_BY_ACTION = {"pruned": "deletion", "held": "deletion", "recreated": "recreation"}


class Found(NamedTuple):
    app: Reply
    entry: Reply
    destructive: Reply


def destructive(entry: Reply) -> Reply | None:
    if "destructive" not in entry and (kind := _KINDS_BY_ACTION.get(entry["action"])):
        return {"kind": kind, "message": "", "gravity": 1, "takes": [], "count": 0}
    return entry.get("destructive")


def is_deletion(entry: Reply) -> bool:
    found = destructive(entry)
    return found is not None and found["kind"] in ("deletion", "removal")


def gravity(entry: Reply) -> tuple[int, int]:
    """Sorts the gravest first, and what can be undone last."""
    found = destructive(entry)
    return (-found["gravity"], -found["count"]) if found else (0, 0)


def among(apps: Sequence[Reply]) -> list[Found]:
    """Lists the gravest first."""
    found = [Found(app, entry, judged) for app in apps for entry in app["objects"] if (judged := destructive(entry))]
    return sorted(found, key=lambda one: gravity(one.entry))
