"""What every kind of Source can do, and which driver a Source gets."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from gitopsd.core.render.artifact import Artifact, RevisionInfo
from gitopsd.core.spec.source import NO_SOURCE, Source
from gitopsd.source.empty import EmptyDriver
from gitopsd.source.git.credentials import ReadSecret
from gitopsd.source.git.repository import Repository


class SourceDriver(Protocol):
    """Turns one Source into artifacts, as its `ref`, `verify` and `ignore` say.

    Threads share it, opening it does no I/O, and its failures are SourceErrors.
    """

    def fetch(self) -> Artifact:
        """Asks the remote what the Source points to now. The same object comes back while that stays the same."""

    def fetch_revision(self, revision: str) -> Artifact:
        """Asks the remote for a revision that a person or the history names. What `fetch` follows is left alone."""

    def cached(self, revision: str, /) -> Artifact | None:
        """Returns a revision that was fetched before, or None. It never asks the remote."""

    def close(self) -> None:
        """Ends the driver's processes and threads."""


@runtime_checkable
class HasHistory(Protocol):
    """A driver whose revisions descend from each other, as commits do. No method asks the remote."""

    def is_ancestor(self, old: str, new: str) -> bool: ...

    def log(self, head: str, limit: int) -> list[RevisionInfo]: ...

    def changed_paths(self, old: Artifact, new: Artifact) -> set[str] | None:
        """Returns the paths at which two of its artifacts may differ, or None if that is unknown.

        A directory is named if it came or went, and not for what changed inside it.
        """


ReadPullSecrets = Callable[[str, str, float], Sequence[str] | None]
"""Is like `ReadSecret`, and gives the names in a ServiceAccount's imagePullSecrets."""


def open_driver(
    source: Source, cache_dir: Path, read_secret: ReadSecret, read_pull_secrets: ReadPullSecrets = lambda *_: None
) -> SourceDriver:
    if source is NO_SOURCE:
        return EmptyDriver()
    if source.spec.is_oci:
        # It loads httpx and cryptography, which a process that reads only Git is spared.
        from gitopsd.source.oci.access import ClusterReader
        from gitopsd.source.oci.repository import OciRepository

        return OciRepository(source, cache_dir, ClusterReader(read_secret, read_pull_secrets))
    if source.spec.is_bucket:
        from gitopsd.source.bucket.driver import Bucket

        return Bucket(source, cache_dir, read_secret)
    if source.spec.archive:
        from gitopsd.source.published import PublishedArchive

        return PublishedArchive(source, cache_dir)
    return Repository(source, cache_dir, read_secret)
