"""Knows each App's render key at its Source's head, and which paths that key rests on.

A new commit drops only the keys that rest on a path which it changed. The others hold at the new head too, so finding
the Apps that a commit concerns costs as much as the commit, however many Apps there are.
"""

import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gitopsd.core.objects.digest import RenderKey
from gitopsd.core.objects.identity import Key
from gitopsd.core.render.artifact import Artifact, TreeEntry
from gitopsd.core.spec.app import App


class RecordingArtifact:
    """Notes what is asked of an artifact. The answers hold in any commit that changes none of `reads`."""

    def __init__(self, artifact: Artifact) -> None:
        self.revision, self._artifact = artifact.revision, artifact
        self._paths: set[str] = set()
        self._listed: set[str] = set()

    @property
    def reads(self) -> tuple[str, ...]:
        """The paths and the directories on the way to them. `DIRECTORY/` stands for all that is directly in it."""
        paths = (path for path in self._paths if _parent_of(path) not in self._listed)
        return tuple(map(sys.intern, (*paths, *map(_listing_of, self._listed))))

    def entry(self, path: str) -> TreeEntry | None:
        """A directory's own digest is not followed, since no key rests on one."""
        self._note(path)
        return self._artifact.entry(path)

    def children(self, directory: str) -> Sequence[str]:
        self._note(directory)
        self._listed.add(directory)
        return self._artifact.children(directory)

    def read(self, path: str) -> bytes:
        self._note(path)
        return self._artifact.read(path)

    def _note(self, path: str) -> None:
        while path and path not in self._paths:
            self._paths.add(path)
            path = _parent_of(path)


class AtHead(NamedTuple):
    key: RenderKey
    artifact: Artifact
    since: float
    """When the artifact became the head, by the wall clock."""


@dataclass(eq=False)
class _Head:
    artifact: Artifact
    since: float
    apps: set[Key] = field(default_factory=set)
    readers: dict[str, Key | set[Key]] = field(default_factory=dict)
    """Most paths have one reader, and a set for each would take most of the memory."""


class _Entry(NamedTuple):
    app: App
    head: _Head
    key: RenderKey
    reads: tuple[str, ...]


class KeyIndex:
    """It stays empty until `advance` names a head, which only a daemon does."""

    def __init__(self, configured: Callable[[Key], App | None] = lambda _: None) -> None:
        self._configured = configured
        self._heads: dict[Key, _Head] = {}
        self._entries: dict[Key, _Entry] = {}
        self._lock = threading.Lock()

    def at_head(self, app: App) -> AtHead | None:
        with self._lock:
            entry = self._entries.get(app.key)
            if entry is None:
                return None
            if entry.app is not app:
                if entry.app != app:
                    return None
                self._entries[app.key] = entry._replace(app=app)
            return AtHead(entry.key, entry.head.artifact, entry.head.since)

    def head_of(self, source: Key) -> Artifact | None:
        head = self._heads.get(source)
        return head.artifact if head else None

    def add(self, app: App, artifact: Artifact, key: RenderKey, reads: tuple[str, ...]) -> bool:
        """Returns False, and keeps nothing, unless this is the App as it is configured and the head of its Source."""
        with self._lock:
            head = self._heads.get(app.source_key)
            if head is None or head.artifact is not artifact or self._configured(app.key) is not app:
                return False
            name = app.key
            self._drop(name)
            self._entries[name] = _Entry(app, head, key, reads)
            head.apps.add(name)
            for read in reads:
                if isinstance(readers := head.readers.setdefault(read, name), set):
                    readers.add(name)
                elif readers != name:
                    head.readers[read] = {readers, name}
            return True

    def advance(self, source: Key, artifact: Artifact | None, changed: Collection[str] | None) -> set[Key]:
        """Moves a Source's head, and returns the Apps whose keys no longer hold. `changed` is None if it is unknown."""
        with self._lock:
            head, touched = self._heads.get(source), set[Key]()
            if head is not None and (changed is None or artifact is None):
                touched = set(head.apps)
            elif head is not None and changed is not None:
                for read in {*changed, *(_listing_of(_parent_of(path)) for path in changed)} & head.readers.keys():
                    readers = head.readers[read]
                    touched |= readers if isinstance(readers, set) else {readers}
            for app in touched:
                self._drop(app)
            if artifact is None:
                self._heads.pop(source, None)
            elif head is None:
                self._heads[source] = _Head(artifact, time.time())
            else:
                head.artifact, head.since = artifact, time.time()
            return touched

    def forget(self, app: Key) -> None:
        with self._lock:
            self._drop(app)

    def _drop(self, app: Key) -> None:
        if (entry := self._entries.pop(app, None)) is None:
            return
        entry.head.apps.remove(app)
        for read in entry.reads:
            readers = entry.head.readers[read]
            if isinstance(readers, set) and len(readers) > 1:
                readers.remove(app)
            else:
                del entry.head.readers[read]


def _parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def _listing_of(directory: str) -> str:
    return f"{directory}/"
