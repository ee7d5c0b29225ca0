"""Presents one commit of the cache as an artifact. Directories are read on first use, and commits share them."""

import os
import re
import stat
import threading
import weakref
from collections.abc import Callable, Sequence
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
    """A parsed tree object. `items` maps each name to its kind and digest; `sizes` is filled in on demand."""

    def __init__(self, found: GitObject) -> None:
        self.items: dict[str, tuple[_Kind, str]] = {}
        self.sizes: dict[str, int] = {}
        item = re.compile(rb"([0-7]+) ([^\0/]+)\0(.{%d})" % (len(found.digest) // 2), re.DOTALL)
        position = 0
        while found.type == "tree" and (match := item.match(found.content, position)):
            kind, name = _KINDS.get(int(match[1], 8) & 0o170000), os.fsdecode(match[2])
            if kind is None or name in (".", "..") or name in self.items:
                break
            self.items[name] = (kind, match[3].hex())
            position = match.end()
        if found.type != "tree" or position != len(found.content):
            raise SourceError(f"tree {found.digest} is malformed, or has a repeated or forbidden name")
        self.names = tuple(sorted(self.items))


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
        if tree is None or name not in tree.items:
            return None
        kind, digest = tree.items[name]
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
        item = tree.items.get(name) if tree else None
        if item is None or item[0] not in ("file", "link"):
            raise SourceError(f"commit {self.revision.id[:12]} has no file {path!r}")
        try:
            return self._store.content(item[1])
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
            before, after = self._load(ours).items, other._load(theirs).items
            for name in {name for name, _ in before.items() ^ after.items()}:
                old, new = before.get(name), after.get(name)
                if old and new and old[0] == new[0] == "directory":
                    ahead.append((f"{prefix}{name}/", old[1], new[1]))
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
            kind, digest = tree.items.get(name, (None, ""))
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
