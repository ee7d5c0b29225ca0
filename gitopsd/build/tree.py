"""A build's view of an artifact: links are followed, nothing leads outside, and every look-up is recorded."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from gitopsd.core.errors import BuildError
from gitopsd.core.limits import MAX_BUILD_FILES, MAX_FILE_BYTES, MAX_LINK_HOPS, format_size
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, TreeEntry

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_ROOT = TreeEntry("directory", "", 0)


class OutsideError(BuildError):
    """A path or a link leaves the repository."""


class Found(NamedTuple):
    """A file or directory that a path led to."""

    path: str
    """Its path from the artifact's root, with every link resolved."""
    entry: TreeEntry

    @property
    def is_directory(self) -> bool:
        return self.entry.kind == "directory"


def shown(path: str) -> str:
    """Makes a path fit for a message, since Git allows names that are not valid text."""
    return path.encode(errors="backslashreplace").decode() or "."


def limit_exceeded(message: str) -> BuildError:
    return BuildError(message, reason=Reason.LIMIT_EXCEEDED)


def join(directory: str, relative: str) -> str:
    """Joins two paths, or raises OutsideError. Like kustomize, it drops `..` before any link is followed."""
    path = posixpath.normpath(posixpath.join(directory, relative))
    if path.startswith(("/", "../")) or path == "..":
        raise OutsideError(f"{shown(relative)} is outside the repository")
    return "" if path == "." else path


class Tree:
    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        self.recorded: dict[str, TreeEntry | None] = {}
        """Every path that `find` looked at, in order, with None for a missing one. The build's key hashes this."""

    def find(self, path: str) -> Found | None:
        """Returns the file or directory that a path leads to, and records each step on the way."""
        current = Found("", _ROOT)
        ahead = path.split("/")[::-1]
        links: list[str] = []
        while ahead:
            name = ahead.pop()
            if not current.is_directory:
                return None
            if name == "..":
                if not current.path:
                    raise _outward(links[-1] if links else path)
                current = Found(posixpath.dirname(current.path), _ROOT)
            elif name not in ("", "."):
                step = f"{current.path}/{name}" if current.path else name
                entry = self._look_up(step)
                if entry is None:
                    return None
                if entry.kind != "link":
                    current = Found(step, entry)
                    continue
                links.append(step)
                if len(links) > MAX_LINK_HOPS:
                    raise BuildError(f"{shown(links[0])}: the link loops, or passes more than {MAX_LINK_HOPS} links")
                target = self.link_target(step)
                if target.startswith("/"):
                    raise _outward(step)
                ahead += reversed(target.split("/"))
        return current

    def steps_of(self, path: str) -> dict[str, TreeEntry | None]:
        """Returns every entry on the way to a path, each directory before what is in it. Records nothing."""
        tree = Tree(self._artifact)
        tree.find(path)
        return tree.recorded

    def link_target(self, path: str) -> str:
        return self._artifact.read(path).decode(errors="surrogateescape")

    def children(self, directory: str) -> Sequence[str]:
        return self._artifact.children(directory)

    def kind_of(self, path: str) -> str | None:
        """Returns the entry's kind without recording it, so that a file which the build skips can change freely."""
        entry = self._artifact.entry(path)
        return entry.kind if entry else None

    def read(self, file: Found) -> bytes:
        if file.entry.size > MAX_FILE_BYTES:
            raise limit_exceeded(
                f"{shown(file.path)}: the file is larger than the limit of {format_size(MAX_FILE_BYTES)}"
            )
        data = self._artifact.read(file.path)
        if data.startswith(_LFS_POINTER):
            raise BuildError(f"{shown(file.path)}: this is a Git LFS pointer, and Git LFS is not supported")
        return data

    def _look_up(self, path: str) -> TreeEntry | None:
        if path not in self.recorded:
            if len(self.recorded) >= MAX_BUILD_FILES:
                raise limit_exceeded(f"{shown(path)}: the build reads more than the limit of {MAX_BUILD_FILES:,} paths")
            self.recorded[path] = None if "\0" in path else self._artifact.entry(path)
        entry = self.recorded[path]
        if entry is not None and entry.kind == "submodule":
            raise BuildError(f"{shown(path)}: this is a Git submodule that was not fetched; see recurseSubmodules")
        return entry


def _outward(link: str) -> OutsideError:
    return OutsideError(f"{shown(link)}: the link points outside the repository")
