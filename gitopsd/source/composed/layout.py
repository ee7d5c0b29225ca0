"""A tree whose files and directories lie in other artifacts. A directory that is taken whole is never walked."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_DIRECTORY_DEPTH
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, RevisionInfo, TreeEntry
from gitopsd.source.filtered import lazy_entry
from gitopsd.source.selection import below, digest_of_children


class Place(NamedTuple):
    """A path in another artifact."""

    artifact: Artifact
    path: str

    def below(self, name: str) -> "Place":
        return Place(self.artifact, below(self.path, name))

    def entry(self) -> TreeEntry | None:
        return self.artifact.entry(self.path)

    def is_directory(self) -> bool:
        return (entry := self.entry()) is not None and entry.kind == "directory"

    def children(self) -> Sequence[str]:
        return self.artifact.children(self.path)

    def read(self) -> bytes:
        return self.artifact.read(self.path)


_Directory = dict[str, "_Directory | Place | bytes"]


class Layout:
    """An artifact. It is filled by one thread, before anybody is given it."""

    def __init__(self, revision: RevisionInfo, base: Artifact | None = None) -> None:
        """It starts with the files of `base`."""
        self.revision = revision
        self._root = {} if base is None else _opened(Place(base, ""))
        self._digests: dict[str, str] = {}

    def put(self, path: str, content: Place | bytes) -> None:
        """Replaces whatever is at the path, which is not the root."""
        directory, _, name = path.rpartition("/")
        self.make_directory(directory)[name] = content

    def make_directory(self, path: str) -> _Directory:
        if path.count("/") >= MAX_DIRECTORY_DEPTH:
            message = f"{path[:200]!r} is deeper than the limit of {MAX_DIRECTORY_DEPTH} directories"
            raise SourceError(message, reason=Reason.LIMIT_EXCEEDED)
        directory = self._root
        for name in path.split("/") if path else ():
            node = directory.setdefault(name, {})
            if isinstance(node, Place) and node.is_directory():
                node = directory[name] = _opened(node)
            if not isinstance(node, dict):
                raise SourceError(f"{path!r} cannot be a directory, since {name!r} is a file")
            directory = node
        return directory

    def entry(self, path: str) -> TreeEntry | None:
        node = self._find(path)
        if isinstance(node, dict):
            return lazy_entry("directory", 0, lambda: self._digest(path))
        if isinstance(node, bytes):
            return TreeEntry("file", hashlib.sha256(node).hexdigest(), len(node))
        return None if node is None else node.entry()

    def children(self, directory: str) -> Sequence[str]:
        node = self._find(directory)
        if node is None or isinstance(node, bytes):
            raise SourceError(f"no copy makes the directory {directory!r}")
        return sorted(node) if isinstance(node, dict) else node.children()

    def read(self, path: str) -> bytes:
        node = self._find(path)
        if node is None or isinstance(node, dict):
            raise SourceError(f"no copy makes the file {path!r}")
        return node if isinstance(node, bytes) else node.read()

    def _find(self, path: str) -> _Directory | Place | bytes | None:
        node: _Directory | Place | bytes | None = self._root
        while path:
            if not isinstance(node, dict):
                return node.below(path) if isinstance(node, Place) else None
            name, _, path = path.partition("/")
            node = node.get(name)
        return node

    def _digest(self, directory: str) -> str:
        if directory not in self._digests:
            self._digests[directory] = digest_of_children(self, directory)
        return self._digests[directory]


def _opened(directory: Place) -> _Directory:
    return {name: directory.below(name) for name in directory.children()}
