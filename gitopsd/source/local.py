"""Presents a working directory as an artifact, so that changes can be tried before they are committed."""

import contextlib
import functools
import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_FILE_BYTES, format_size
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, RevisionInfo, TreeEntry
from gitopsd.core.spec.source import Source
from gitopsd.source.filtered import lazy_entry
from gitopsd.source.git.objects import hash_object
from gitopsd.source.selection import selected

_EMPTY_TREE = hash_object("tree", b"")


def working_copy(source: Source, directory: Path) -> Artifact:
    """Returns what the Source would show if the directory were committed."""
    return selected(LocalArtifact(directory), source.spec)


class LocalArtifact:
    """Shows files, links and directories, but not `.git`. Each digest is the one that Git would give it."""

    revision = RevisionInfo("")

    def __init__(self, directory: Path) -> None:
        self._root = Path(os.path.realpath(directory))
        if not os.path.isdir(self._root):
            raise SourceError(f"{directory} is not a directory")
        self._digests: dict[str, str] = {}

    def entry(self, path: str) -> TreeEntry | None:
        status = self._status(path)
        if status is None:
            return None
        digest = functools.partial(self._digest, path, status)
        if stat.S_ISDIR(status.st_mode):
            return lazy_entry("directory", 0, digest)
        return lazy_entry("link" if stat.S_ISLNK(status.st_mode) else "file", status.st_size, digest)

    def children(self, directory: str) -> Sequence[str]:
        status = self._status(directory)
        if status is None or not stat.S_ISDIR(status.st_mode):
            raise SourceError(f"{self._root} has no directory {directory!r}")
        return sorted(self._list(directory))

    def read(self, path: str) -> bytes:
        status = self._status(path)
        if status is None or stat.S_ISDIR(status.st_mode):
            raise SourceError(f"{self._root} has no file {path!r}")
        if status.st_size > MAX_FILE_BYTES:
            message = f"{path!r} is over the limit of {format_size(MAX_FILE_BYTES)}"
            raise SourceError(message, reason=Reason.LIMIT_EXCEEDED)
        with self._reading(path) as location:
            return os.readlink(bytes(location)) if stat.S_ISLNK(status.st_mode) else location.read_bytes()

    def _status(self, path: str) -> os.stat_result | None:
        """Walks the path one name at a time, so that no link is followed. Gives None for what is not shown."""
        with self._reading(path):
            location, status = self._root, self._root.lstat()
            for name in path.split("/") if path else []:
                if name in ("", ".", "..") or "\0" in name or not stat.S_ISDIR(status.st_mode):
                    return None
                location /= name
                try:
                    status = location.lstat()
                except FileNotFoundError:
                    return None
                if not _is_shown(name, status):
                    return None
            return status

    def _list(self, directory: str) -> dict[str, os.stat_result]:
        with self._reading(directory) as location:
            found = {name: (location / name).lstat() for name in os.listdir(location)}
        return {name: status for name, status in found.items() if _is_shown(name, status)}

    def _digest(self, path: str, status: os.stat_result) -> str:
        if path not in self._digests:
            if stat.S_ISDIR(status.st_mode):
                self._digests[path] = hash_object("tree", self._tree(path))
            elif stat.S_ISLNK(status.st_mode):
                self._digests[path] = hash_object("blob", self.read(path))
            else:
                digest = hashlib.sha1(b"blob %d\0" % status.st_size, usedforsecurity=False)
                with self._reading(path) as location, location.open("rb") as file:
                    self._digests[path] = hashlib.file_digest(file, lambda: digest).hexdigest()
        return self._digests[path]

    def _tree(self, directory: str) -> bytes:
        """Encodes a directory as a Git tree object, which leaves out empty directories."""
        items: dict[bytes, bytes] = {}
        for name, status in self._list(directory).items():
            digest = self._digest(f"{directory}/{name}" if directory else name, status)
            if digest != _EMPTY_TREE:
                # Git sorts a directory as if its name ended in a slash.
                order = os.fsencode(name + "/" if stat.S_ISDIR(status.st_mode) else name)
                items[order] = b"%o %s\0%s" % (_git_mode(status), os.fsencode(name), bytes.fromhex(digest))
        return b"".join(items[order] for order in sorted(items))

    @contextlib.contextmanager
    def _reading(self, path: str) -> Iterator[Path]:
        try:
            yield self._root / path
        except OSError as error:
            raise SourceError(f"cannot read {self._root / path}: {error.strerror}") from None


def _is_shown(name: str, status: os.stat_result) -> bool:
    return name.lower() != ".git" and stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def _git_mode(status: os.stat_result) -> int:
    if stat.S_ISREG(status.st_mode):
        return 0o100755 if status.st_mode & stat.S_IXUSR else 0o100644
    return stat.S_IFMT(status.st_mode)
