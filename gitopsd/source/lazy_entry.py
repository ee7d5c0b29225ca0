"""An Entry whose digest costs too much to compute unasked."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from gitopsd.core.render.artifact import TreeEntry


def lazy_entry(kind: Literal["file", "directory", "link"], size: int, digest: Callable[[], str]) -> TreeEntry:
    entry = _LazyEntry(kind, "", size)
    entry.compute_digest = digest
    return entry


class _LazyEntry(TreeEntry):
    """Hashes on first use: asking whether the root is a directory must not read everything under it."""

    compute_digest: Callable[[], str]

    @property
    def digest(self) -> str:
        return self.compute_digest()

    def __iter__(self) -> Iterator[Any]:
        return iter((self.kind, self.digest, self.size))

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(TreeEntry(self.kind, self.digest, self.size))
