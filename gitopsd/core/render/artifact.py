"""The read-only tree that a source hands to a build."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol


class Entry(NamedTuple):
    kind: Literal["file", "directory", "link", "submodule"]
    digest: str
    """Changes whenever the content does; a directory's covers everything below it."""
    size: int


@dataclass(frozen=True)
class Commit:
    hash: str
    subject: str = ""
    author: str = ""
    time: int = 0


class Snapshot(Protocol):
    """One commit's files. Safe to share between threads.

    Paths are normalised, use `/` and start at the root, which is "". Links are never followed here: reading one
    gives its target. Failures are SourceErrors.
    """

    @property
    def commit(self) -> Commit: ...

    def entry(self, path: str) -> Entry | None: ...

    def children(self, directory: str) -> Sequence[str]:
        """The sorted names directly inside a directory."""

    def read(self, path: str) -> bytes: ...
