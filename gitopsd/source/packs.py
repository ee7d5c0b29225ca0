"""Turns a set of files into an artifact, and keeps it in the disk cache. It serves every Source that is not Git.

A *pack* is one file in the cache: the contents end to end, then an index in JSON, then the index's digest and length.
No path that a remote chose is ever a path on our disk. Contents stay on disk, and are checked as they are read.
"""

import copy
import hashlib
import json
import os
import struct
import tempfile
import threading
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import IO, Self

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import (
    MAX_DIRECTORY_DEPTH,
    MAX_FILE_BYTES,
    MAX_UNPACKED_BYTES,
    MAX_UNPACKED_FILES,
    MIB,
    format_size,
)
from gitopsd.core.render.artifact import RevisionInfo, TreeEntry
from gitopsd.source.archive import over_limit, relative_path
from gitopsd.source.eviction import DRAFT_SUFFIX, evict

MAX_CACHE_BYTES = 1024 * MIB
"""The most that packs take while no artifact reads from them."""
_MAX_PATH_LENGTH = 1024
_TRAILER = struct.Struct(">32sQ")

Files = Iterable[tuple[str, bytes | None]]
"""Paths and their contents, where None makes a directory. Of two files with one path, the later counts."""
_Index = dict[str, tuple[str, int, int] | None]
"""The digest, size and offset of each file, and None for each directory."""

_in_use: "weakref.WeakSet[_Pack]" = weakref.WeakSet()
_in_use_lock = threading.Lock()


class Packs:
    """The packs of one `scope`, which no other scope can find. Threads and processes may share the directory.

    The scope must hold whatever decides who may see the files, such as the Source's namespace and URL. A key gives the
    same artifact object for as long as anybody holds that.
    """

    def __init__(self, cache_dir: Path, *scope: object) -> None:
        self._directory = cache_dir.absolute() / "packs"
        self._scope = scope
        self._given: weakref.WeakValueDictionary[str, PackedArtifact] = weakref.WeakValueDictionary()
        self._last_found: PackedArtifact | None = None
        """Is held so that a revision which is asked for again and again is not read again each time."""

    def find(self, key: str) -> "PackedArtifact | None":
        """Returns what was added under this key, unless the cache has lost it."""
        if (given := self._given.get(key)) is not None:
            return given if given.is_intact() else None
        path = self._path(key)
        try:
            with path.open("rb") as file:
                end = file.seek(-_TRAILER.size, os.SEEK_END)
                digest, length = _TRAILER.unpack(file.read())
                file.seek(end - min(length, end))
                text = file.read(min(length, end))
            os.utime(path)
        except OSError:
            return None
        if hashlib.sha256(text).digest() != digest:
            return None
        revision, index = json.loads(text)
        revision["annotations"] = tuple(map(tuple, revision["annotations"]))
        found = self._last_found = self._give(key, RevisionInfo(**revision), _Pack(path, index))
        return found

    def add(self, key: str, revision: RevisionInfo, files: Files) -> "PackedArtifact":
        """Stores all of the files or none, one at a time. Raises SourceError for a bad path, or past a limit.

        A key must always stand for the same files, in the same order.
        """
        path = self._path(key)
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _in_use_lock:
                in_use = [pack.path for pack in _in_use]
            evict(self._directory, MAX_CACHE_BYTES, in_use)
            descriptor, draft = tempfile.mkstemp(DRAFT_SUFFIX, dir=self._directory)
            try:
                with open(descriptor, "wb") as file:
                    index = _write_contents(files, file)
                    text = json.dumps([asdict(revision), index]).encode()
                    file.write(text + _TRAILER.pack(hashlib.sha256(text).digest(), len(text)))
                os.replace(draft, path)
            finally:
                Path(draft).unlink(missing_ok=True)
        except OSError as error:
            raise SourceError(f"cannot write to the cache {self._directory}: {error.strerror}") from None
        return self._give(key, revision, _Pack(path, index))

    def _give(self, key: str, revision: RevisionInfo, pack: "_Pack") -> "PackedArtifact":
        given = self._given.get(key)
        if given is None or (given.revision, given._pack.layout) != (revision, pack.layout):
            given = self._given[key] = PackedArtifact(revision, pack)
        return given

    def _path(self, key: str) -> Path:
        return self._directory / f"{hashlib.sha256(ascii((self._scope, key)).encode()).hexdigest()}.pack"


class _Pack:
    """What is known of a pack without reading it again. It holds no open file, as there may be thousands."""

    def __init__(self, path: Path, index: _Index) -> None:
        self.path = path
        self.entries: dict[str, TreeEntry] = {}
        self.offsets: dict[str, int] = {}
        self.children: dict[str, list[str]] = {name: [] for name, found in index.items() if found is None}
        for name in sorted(index, reverse=True):  # A directory thus comes after everything in it.
            if found := index[name]:
                self.entries[name], self.offsets[name] = TreeEntry("file", found[0], found[1]), found[2]
            else:
                self.children[name].sort()
                inside = [(child, *self.entries[f"{name}/{child}".lstrip("/")]) for child in self.children[name]]
                self.entries[name] = TreeEntry("directory", hashlib.sha256(ascii(inside).encode()).hexdigest(), 0)
            if name:
                parent, _, child = name.rpartition("/")
                self.children[parent].append(child)
        with _in_use_lock:
            _in_use.add(self)

    @property
    def layout(self) -> object:
        """Is equal for packs that have the same files in the same places."""
        return self.entries[""], self.offsets


class PackedArtifact:
    """Shows a pack's files. A file's digest is the SHA-256 of its content."""

    def __init__(self, revision: RevisionInfo, pack: _Pack) -> None:
        self.revision = revision
        self._pack = pack

    def named(self, revision: RevisionInfo) -> Self:
        """Returns the same files as another revision."""
        other = copy.copy(self)
        other.revision = revision
        return other

    def is_intact(self) -> bool:
        """Whether the cache still has the pack. If not, adding the same files again mends this artifact too."""
        return os.path.exists(self._pack.path)

    def entry(self, path: str) -> TreeEntry | None:
        return self._pack.entries.get(path)

    def children(self, directory: str) -> Sequence[str]:
        if directory not in self._pack.children:
            raise SourceError(f"revision {self.revision.id[:12]} has no directory {directory!r}")
        return self._pack.children[directory]

    def read(self, path: str) -> bytes:
        if path not in self._pack.offsets:
            raise SourceError(f"revision {self.revision.id[:12]} has no file {path!r}")
        entry = self._pack.entries[path]
        try:
            with self._pack.path.open("rb") as file:
                file.seek(self._pack.offsets[path])
                content = file.read(entry.size)
            if hashlib.sha256(content).hexdigest() == entry.digest:
                return content
            self._pack.path.unlink()
        except FileNotFoundError:
            pass
        except OSError as error:
            raise SourceError(f"cannot read {path!r} from the cache: {error.strerror}") from None
        raise SourceError(f"cannot read {path!r}: the cache has lost it; the next fetch repairs that")


def _write_contents(files: Files, pack: IO[bytes]) -> _Index:
    index: _Index = {"": None}
    for name, content in files:
        path = relative_path(name)
        if len(path) > _MAX_PATH_LENGTH or path.count("/") > MAX_DIRECTORY_DEPTH:
            limits = f"{_MAX_PATH_LENGTH} characters or {MAX_DIRECTORY_DEPTH} directories"
            raise over_limit(f"the path {path[:200]!r} has more than the limit of {limits}")
        if content is None:
            _add_directory(index, path)
        else:
            if len(content) > MAX_FILE_BYTES:
                raise over_limit(f"{path!r} is over the limit of {format_size(MAX_FILE_BYTES)}")
            if pack.tell() + len(content) > MAX_UNPACKED_BYTES:
                raise over_limit(f"its files come to more than the limit of {format_size(MAX_UNPACKED_BYTES)}")
            if path in index and index[path] is None:
                raise _clash(path)
            _add_directory(index, path.rpartition("/")[0])
            index[path] = hashlib.sha256(content).hexdigest(), len(content), pack.tell()
            pack.write(content)
        if len(index) - 1 > MAX_UNPACKED_FILES:
            raise over_limit(f"it has more than the limit of {MAX_UNPACKED_FILES:,} files and directories")
    return index


def _add_directory(index: _Index, path: str) -> None:
    while path not in index:
        index[path] = None
        path = path.rpartition("/")[0]
    if index[path] is not None:
        raise _clash(path)


def _clash(path: str) -> SourceError:
    return SourceError(f"{path!r} is both a file and a directory")
