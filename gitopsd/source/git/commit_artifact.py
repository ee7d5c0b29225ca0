"""Presents one commit of the cache as an artifact. Directories are read on first use, and commits share them."""

import os
import re
import stat
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal

from gitopsd.core.errors import SourceError
from gitopsd.core.render.artifact import RevisionInfo, TreeEntry
from gitopsd.source.git.cache import Cache
from gitopsd.source.git.objects import GitObject, ObjectReader

_Kind = Literal["file", "directory", "link", "submodule"]
_KINDS: dict[int, _Kind] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "link",
    0o160000: "submodule",
}


class _Tree:
    """A parsed tree object. `sizes` is filled in on demand.

    Each commit has a new tree for a directory of ten thousand Apps, so nothing here loops over the entries in Python.
    """

    def __init__(self, found: GitObject) -> None:
        pattern = re.compile(rb"([0-7]+) ([^\0/]+)\0(.{%d})" % (len(found.digest) // 2), re.DOTALL)
        entries = pattern.findall(found.content) if found.type == "tree" else []
        modes, names, digests = zip(*entries, strict=True) if entries else ((), (), ())
        kinds = {mode: _KINDS.get(int(mode, 8) & 0o170000) for mode in set(modes)}
        decoded = os.fsdecode(b"/".join(names)).split("/") if names else []
        self.kinds = dict(zip(decoded, map(kinds.__getitem__, modes), strict=True))
        self.digests: dict[str, bytes] = dict(zip(decoded, digests, strict=True))
        self.sizes: dict[str, int] = {}
        length = sum(map(len, (*modes, *names, *digests))) + 2 * len(entries)
        is_whole = found.type == "tree" and length == len(found.content) and len(self.kinds) == len(entries)
        if not is_whole or None in kinds.values() or "." in self.kinds or ".." in self.kinds:
            raise SourceError(f"tree {found.digest} is malformed, or has a repeated or forbidden name")

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(sorted(self.kinds))

    def item(self, name: str) -> tuple[_Kind | None, str]:
        """Returns the entry's kind and digest. The kind is None if there is no such entry."""
        return self.kinds.get(name), self.digests.get(name, b"").hex()


class ObjectStore:
    """Holds what the artifacts of one repository share: the object reader and the parsed trees."""

    def __init__(self, cache: Cache) -> None:
        self.reader = ObjectReader(cache.path)
        self._cache = cache
        self._trees: weakref.WeakValueDictionary[str, _Tree] = weakref.WeakValueDictionary()
        self._trees_lock = threading.Lock()

    def tree(self, digest: str) -> _Tree:
        with self._trees_lock:
            tree = self._trees.get(digest)
            if tree is None:
                tree = self._trees[digest] = _Tree(self._require(self.reader.read, digest))
            return tree

    def content(self, digest: str) -> bytes:
        return self._require(self.reader.read, digest).content

    def size(self, digest: str) -> int:
        return self._require(self.reader.header, digest).size

    def _require(self, lookup: Callable[[str], GitObject | None], digest: str) -> GitObject:
        """Looks up an object that a commit refers to. If it is missing or corrupt, the cache is marked as damaged."""
        try:
            found = lookup(digest)
            if found is not None:
                return found
            cause = f"object {digest} is missing"
        except SourceError as error:
            if error.reason != SourceError.reason:
                raise
            cause = error.message
        self._cache.distrust()
        raise SourceError(f"the Git cache is damaged ({cause}); the next fetch repairs it")


class CommitArtifact:
    def __init__(self, store: ObjectStore, commit: GitObject) -> None:
        self._store = store
        self.revision = _describe(commit)
        self._root = commit.content[len("tree ") :][: len(commit.digest)].decode(errors="replace")
        self._trees: dict[str, _Tree] = {}

    def entry(self, path: str) -> TreeEntry | None:
        if not path:
            return TreeEntry("directory", self._root, 0)
        tree, name = self._parent(path)
        kind, digest = tree.item(name) if tree else (None, "")
        if tree is None or kind is None:
            return None
        if kind in ("file", "link") and name not in tree.sizes:
            tree.sizes[name] = self._store.size(digest)
        return TreeEntry(kind, digest, tree.sizes.get(name, 0))

    def children(self, directory: str) -> Sequence[str]:
        tree = self._tree(directory)
        if tree is None:
            raise SourceError(f"commit {self.revision.id[:12]} has no directory {directory!r}")
        return tree.names

    def read(self, path: str) -> bytes:
        tree, name = self._parent(path)
        kind, digest = tree.item(name) if tree else (None, "")
        if kind not in ("file", "link"):
            raise SourceError(f"commit {self.revision.id[:12]} has no file {path!r}")
        try:
            return self._store.content(digest)
        except SourceError as error:
            raise SourceError(f"cannot read {path!r}: {error.message}", reason=error.reason) from None

    def differences(self, other: "CommitArtifact", limit: int) -> set[str] | None:
        """Returns the paths that differ, or None if that takes more than `limit` steps.

        A directory that only one of the two has is named without its contents.
        """
        paths, ahead = set[str](), [("", self._root, other._root)]
        for steps, (prefix, ours, theirs) in enumerate(ahead):
            if steps + len(paths) > limit:
                return None
            before, after = self._load(ours), other._load(theirs)
            # A file and a link may have one digest.
            differing = (
                *(before.digests.items() ^ after.digests.items()),
                *(before.kinds.items() ^ after.kinds.items()),
            )
            for name in {name for name, _ in differing}:
                (old_kind, old), (new_kind, new) = before.item(name), after.item(name)
                if old_kind == new_kind == "directory":
                    ahead.append((f"{prefix}{name}/", old, new))
                else:
                    paths.add(prefix + name)
        return paths

    def _parent(self, path: str) -> tuple[_Tree | None, str]:
        directory, _, name = path.rpartition("/")
        tree = None if path.startswith("/") else self._tree(directory)
        return tree, name

    def _tree(self, directory: str) -> _Tree | None:
        tree = self._load(self._root)
        names = directory.split("/") if directory else []
        for depth, name in enumerate(names, 1):
            kind, digest = tree.item(name)
            if kind == "submodule":
                raise SourceError(
                    f"{'/'.join(names[:depth])!r} is a submodule, and was not fetched; see recurseSubmodules"
                )
            if kind != "directory":
                return None
            tree = self._load(digest)
        return tree

    def _load(self, digest: str) -> _Tree:
        if digest not in self._trees:
            self._trees[digest] = self._store.tree(digest)
        return self._trees[digest]


def _describe(commit: GitObject) -> RevisionInfo:
    """Reads a commit's subject, author and time, in the encoding that the commit declares."""
    raw_headers, _, raw_message = commit.content.partition(b"\n\n")
    declared = re.search(rb"^encoding ([\w.-]+)$", raw_headers, re.MULTILINE)
    encoding = declared[1].decode() if declared else "utf-8"
    try:
        headers, message = raw_headers.decode(encoding, "replace"), raw_message.decode(encoding, "replace")
    except (LookupError, ValueError):
        headers, message = raw_headers.decode(errors="replace"), raw_message.decode(errors="replace")
    author = re.search(r"^author ([^<\n]*)<", headers, re.MULTILINE)
    committed = re.search(r"^committer .*> ([0-9]{1,11}) ", headers, re.MULTILINE)
    return RevisionInfo(
        commit.digest,
        subject=message.strip().partition("\n")[0].strip(),
        author=author[1].strip() if author else "",
        time=int(committed[1]) if committed else 0,
    )
