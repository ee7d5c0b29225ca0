"""The driver for an App that has only a chart and no Source. Its one artifact is an empty directory."""

from collections.abc import Sequence

from gitopsd.core.errors import SourceError
from gitopsd.core.render.artifact import Artifact, RevisionInfo, TreeEntry


class _EmptyArtifact:
    revision = RevisionInfo("")

    def entry(self, path: str) -> TreeEntry | None:
        return None if path else TreeEntry("directory", "", 0)

    def children(self, directory: str) -> Sequence[str]:
        return ()

    def read(self, path: str) -> bytes:
        raise SourceError(f"cannot read {path}: the App has no sourceRef")


class EmptyDriver:
    _EMPTY: Artifact = _EmptyArtifact()

    def fetch(self) -> Artifact:
        return self._EMPTY

    def fetch_revision(self, revision: str) -> Artifact:
        return self._EMPTY

    def cached(self, revision: str) -> Artifact | None:
        return self._EMPTY

    def close(self) -> None:
        pass
