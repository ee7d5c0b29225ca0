"""Merges an atomic list or map that both Git and a controller write.

Such a value belongs wholly to its last writer, so managedFields cannot say who added an item. We therefore store a
digest of each item, by origin. A live item that came from Git goes when it leaves Git, and any other item stays unless
a manager that the policy strips has certainly added it. A map's items are its keys.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gitopsd.core.objects.digest import Digester


@dataclass(frozen=True, slots=True)
class ItemOrigins:
    """What the inventory remembers of one shared value: digests of its items, by origin."""

    from_git: frozenset[str] = frozenset()
    """The items that Git had."""
    others: frozenset[str] | None = None
    """The other writers' items. It is None if the value has not been merged before."""
    uncertain: frozenset[str] = frozenset()
    """Those of `others` whose writer is unknown. They are kept, and reported."""

    def expecting(self, planned: "ItemOrigins") -> "ItemOrigins":
        """Returns what to store ahead of a write that may fail: Git's old and new items both count as Git's."""
        return ItemOrigins(self.from_git | planned.from_git, self.others, self.uncertain)


@dataclass(frozen=True)
class MergeResult:
    """The value to apply, what to remember of it, and the live items to report."""

    value: Any
    memory: ItemOrigins
    stripped: tuple[Any, ...]
    uncertain: tuple[Any, ...]


def merge_shared(
    git: Any, live: Any, memory: ItemOrigins, digest: Digester, *, last_writer_disallowed: bool
) -> MergeResult:
    """Merges Git's items with the live ones of other writers.

    `git` is Git's value after the server's defaulting, or an empty one. `last_writer_disallowed` says that the policy
    strips the fields of whoever owns the live value.
    """
    is_map = isinstance(git, dict)
    digest_of: Callable[[Any], str] = (lambda item: digest(item[0])) if is_map else digest
    git_items, live_items = (list(git.items()), list(live.items())) if is_map else (list(git), list(live))
    from_git = frozenset(map(digest_of, git_items))
    live_digests = [digest_of(item) for item in live_items]
    foreign = frozenset(live_digests) - from_git - memory.from_git
    new = foreign - (memory.others or frozenset())
    # Only when one item is the whole change since the last reconcile can the last writer be held to have added it.
    none_removed = memory.others is not None and (memory.from_git | memory.others) <= set(live_digests)
    attributable = none_removed and len(new) == 1
    dropped = new if attributable and last_writer_disallowed else frozenset()
    others = foreign - dropped
    uncertain = (memory.uncertain & others) | (frozenset() if attributable else new)

    def live_items_in(digests: frozenset[str]) -> list[Any]:
        return [item for item, item_digest in zip(live_items, live_digests, strict=True) if item_digest in digests]

    # While Git's items are all in place, keep the live order: rewriting it would only start a fight.
    is_in_place = live_items_in(from_git) == git_items
    items = live_items_in(from_git | others) if is_in_place else git_items + live_items_in(others)
    shown: Callable[[Any], Any] = (lambda item: dict([item])) if is_map else (lambda item: item)
    return MergeResult(
        dict(items) if is_map else items,
        ItemOrigins(from_git, others, uncertain),
        tuple(map(shown, live_items_in(dropped))),
        tuple(map(shown, live_items_in(uncertain))),
    )
