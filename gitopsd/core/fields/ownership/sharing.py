"""Atomic lists and maps that Git and a controller both write.

Such a value belongs wholly to its last writer, so ownership cannot say who added an item. Stored digests can.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gitopsd.core.objects.digest import Digester


@dataclass(frozen=True, slots=True)
class SharedMemory:
    from_git: frozenset[str] = frozenset()
    others: frozenset[str] | None = None
    """The other writers' items at our last look. None before the first."""
    uncertain: frozenset[str] = frozenset()

    def expecting(self, planned: "SharedMemory") -> "SharedMemory":
        """What to store ahead of a write that may or may not happen."""
        return SharedMemory(self.from_git | planned.from_git, self.others, self.uncertain)


@dataclass(frozen=True)
class Merged:
    value: Any
    memory: SharedMemory
    stripped: tuple[Any, ...]
    uncertain: tuple[Any, ...]


def merge_shared(
    git: Any, live: Any, memory: SharedMemory, digest: Digester, *, last_writer_disallowed: bool
) -> Merged:
    """`git` is Git's value after the server's defaulting, or an empty one."""
    is_map = isinstance(git, dict)
    mark: Callable[[Any], str] = (lambda item: digest(item[0])) if is_map else digest
    git_items, live_items = (list(git.items()), list(live.items())) if is_map else (list(git), list(live))
    from_git = frozenset(map(mark, git_items))
    live_marks = [mark(item) for item in live_items]
    foreign = frozenset(live_marks) - from_git - memory.from_git
    new = foreign - (memory.others or frozenset())
    # Only when one item is the whole change since our last look can the last writer be held to have added it.
    attributable = memory.others is not None and len(new) == 1 and (memory.from_git | memory.others) <= set(live_marks)
    dropped = new if attributable and last_writer_disallowed else frozenset()
    others = foreign - dropped
    uncertain = (memory.uncertain & others) | (frozenset() if attributable else new)

    def marked(marks: frozenset[str]) -> list[Any]:
        return [item for item, item_mark in zip(live_items, live_marks, strict=True) if item_mark in marks]

    # While Git's items are all in place, keep the live order: rewriting it would only start a fight.
    items = marked(from_git | others) if marked(from_git) == git_items else git_items + marked(others)
    shown: Callable[[Any], Any] = (lambda item: dict([item])) if is_map else (lambda item: item)
    return Merged(
        dict(items) if is_map else items,
        SharedMemory(from_git, others, uncertain),
        tuple(map(shown, marked(dropped))),
        tuple(map(shown, marked(uncertain))),
    )
