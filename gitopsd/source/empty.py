"""Stands in for the repository of an App that has only a chart."""

from collections.abc import Sequence

from gitopsd.core.errors import SourceError
from gitopsd.core.render.artifact import Commit, Entry, Snapshot


class _EmptySnapshot:
    commit = Commit("")

    def entry(self, path: str) -> Entry | None:
        return None if path else Entry("directory", "", 0)

    def children(self, directory: str) -> Sequence[str]:
        return ()

    def read(self, path: str) -> bytes:
        raise SourceError(f"cannot read {path}: the App has no sourceRef")


class NoRepository:
    _EMPTY: Snapshot = _EmptySnapshot()

    def fetch(self) -> Snapshot:
        return self._EMPTY

    def fetch_revision(self, revision: str) -> Snapshot:
        return self._EMPTY

    def snapshot(self, commit: str) -> Snapshot | None:
        return self._EMPTY

    def close(self) -> None:
        pass
