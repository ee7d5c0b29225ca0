"""The read-only tree that a source hands to a build."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol


class TreeEntry(NamedTuple):
    kind: Literal["file", "directory", "link", "submodule"]
    digest: str
    """A digest that changes whenever the content does. A directory's covers everything below it."""
    size: int


@dataclass(frozen=True)
class RevisionInfo:
    id: str
    subject: str = ""
    author: str = ""
    time: int = 0
    ref: str = ""
    """The branch or tag by which it was found, if that is known."""
    annotations: tuple[tuple[str, str], ...] = ()
    """Those of an OCI artifact's manifest, sorted. They may name the commit that it was made from."""


class Artifact(Protocol):
    """One commit's files. Safe to share between threads.

    Paths are normalised, use `/` and start at the root, which is "". Links are never followed here: reading one
    gives its target. Failures are SourceErrors.
    """

    @property
    def revision(self) -> RevisionInfo: ...

    def entry(self, path: str) -> TreeEntry | None: ...

    def children(self, directory: str) -> Sequence[str]:
        """Returns the sorted names directly inside a directory."""

    def read(self, path: str) -> bytes: ...
