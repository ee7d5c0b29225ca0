"""Composes a Source's files from its *parts*: its own repository, if it has one, and the Sources that it copies from.

A revision's id is its parts' ids, joined by `+`. So it needs no state of its own: whatever revision an App's history
names can be composed again, after a restart too. With one part, the id is that part's.
"""

import functools
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol
from urllib.parse import quote, unquote

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_BUILD_FILES
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, RevisionInfo, TreeEntry
from gitopsd.core.render.chart_revision import FILE, ChartRevision
from gitopsd.core.spec.source import Source
from gitopsd.source.archive import relative_path
from gitopsd.source.composed.copying import Copier
from gitopsd.source.composed.layout import Layout, Place
from gitopsd.source.driver import HasHistory, SourceDriver
from gitopsd.source.packs import Packs
from gitopsd.source.selection import Memo, below, without_ignored

_LONGEST_ID = 8192


class Input(Protocol):
    """A Source that is copied from."""

    @property
    def source(self) -> Source: ...

    @property
    def driver(self) -> SourceDriver: ...

    @property
    def artifact(self) -> Artifact | None:
        """The revision that it stands at."""


class ComposedArtifact:
    def __init__(
        self,
        source: Source,
        parts: Mapping[Key, Artifact],
        packs: Packs,
        memo: Memo | None = None,
        charts: Collection[Key] = (),
    ) -> None:
        """`parts` has the Source's own repository under its own key. The first part gives the subject and author.

        The parts named in `charts` have one file, a packaged chart, and are copied from as if that were unpacked.
        """
        assert source.spec.compose is not None
        self.parts = parts
        self.revision = replace(next(iter(parts.values())).revision, id=_id_of(list(parts.values())))
        layout = Layout(self.revision, parts.get(source.key))
        copier = Copier(layout, packs)
        keys = {one.alias: source.key_of(one) for one in source.spec.compose.sources}
        files = {**parts, **{key: _unpacked_chart(parts[key], copier) for key in charts}}
        for copy in source.spec.compose.copies:
            copier.copy(copy, files[keys[copy.alias]])
        self._unpacked = copier.unpacked
        self._shown = without_ignored(layout, source.spec, memo)

    def is_intact(self) -> bool:
        """Whether the cache still has what was extracted. If not, composing the same again mends this artifact."""
        return all(files.is_intact() for files in self._unpacked)

    def entry(self, path: str) -> TreeEntry | None:
        return self._shown.entry(path)

    def children(self, directory: str) -> Sequence[str]:
        return self._shown.children(directory)

    def read(self, path: str) -> bytes:
        return self._shown.read(path)


class ComposedDriver:
    def __init__(
        self, source: Source, cache_dir: Path, own: SourceDriver | None, inputs: Callable[[], Sequence[Input]]
    ) -> None:
        """`inputs` gives the Sources in `source.input_keys`, or raises SourceError if they may not be used."""
        self.own = own
        """The driver of the Source's own repository, which leaves the ignore rules to us."""
        self._source, self._inputs = source, inputs
        self._packs = Packs(cache_dir, "extracted", source.key.namespace)
        self._memo = Memo()
        self._keys = ([source.key] if own else []) + source.input_keys
        self._current: ComposedArtifact | None = None
        self._other = functools.lru_cache(2)(self._compose)
        self._following = threading.Lock()

    def follow(self, own: Artifact | None) -> Artifact:
        """Composes the revisions that the inputs stand at, and asks no remote."""
        parts = (*([own] if own else []), *map(_head_of, self._inputs()))
        with self._following:
            self._current = self.composed_of(parts)
            return self._current

    def composed_of(self, parts: Sequence[Artifact]) -> ComposedArtifact:
        """Takes the own repository first, and then the inputs. The same parts give the same object again."""
        found = self._current
        if found is None or list(found.parts.values()) != list(parts):
            found = self._other(*parts)  # type: ignore[arg-type]  # Artifacts are hashed by identity.
        if not found.is_intact():
            self._compose(*parts)
        return found

    def fetch(self) -> Artifact:
        """The inputs stay where they stand."""
        inputs = [_head_of(one) if one.source.spec.suspend else one.driver.fetch() for one in self._inputs()]
        return self.composed_of([self.own.fetch(), *inputs] if self.own else inputs)

    def fetch_revision(self, revision: str) -> Artifact:
        if (ids := self._ids_in(revision)) is None:
            raise SourceError(
                f"the Source {self._source.key} is composed of {len(self._keys)} Sources, so a revision of it is one "
                f"of each, joined by '+': {', '.join(map(str, self._keys))}"
            )
        pairs = zip(self._drivers(), ids, strict=True)
        return self.composed_of([driver.fetch_revision(one) for driver, one in pairs])

    def cached(self, revision: str, /) -> Artifact | None:
        if (ids := self._ids_in(revision)) is None:
            return None
        parts = [part for driver, one in zip(self._drivers(), ids, strict=True) if (part := driver.cached(one))]
        return self.composed_of(parts) if len(parts) == len(ids) else None

    def is_ancestor(self, old: str, new: str) -> bool:
        """`old` may also be a commit of any one part."""
        olds, news = self._ids_in(old), self._ids_in(new)
        if news is None:
            return False
        reached = [
            second.startswith(first) or (isinstance(driver, HasHistory) and driver.is_ancestor(first, second))
            for driver, first, second in zip(self._drivers(), olds or [old] * len(news), news, strict=True)
        ]
        return all(reached) if olds else any(reached)

    def log(self, head: str, limit: int) -> list[RevisionInfo]:
        """Lists the commits of the first part."""
        driver, ids = self._drivers()[0], self._ids_in(head)
        return driver.log(ids[0], limit) if ids and isinstance(driver, HasHistory) else []

    def changed_paths(self, old: Artifact, new: Artifact) -> set[str] | None:
        changed, ahead = set[str](), [""]
        for steps, path in enumerate(ahead):
            if steps > MAX_BUILD_FILES:
                return None
            if old.entry(path) == new.entry(path):
                continue
            if Place(old, path).is_directory() and Place(new, path).is_directory():
                ahead += (below(path, name) for name in {*old.children(path), *new.children(path)})
            else:
                changed.add(path)
        return changed

    def close(self) -> None:
        self._other.cache_clear()
        if self.own:
            self.own.close()

    def _compose(self, *parts: Artifact) -> ComposedArtifact:
        charts = [one.source.key for one in self._inputs() if one.source.spec.chart]
        return ComposedArtifact(
            self._source, dict(zip(self._keys, parts, strict=True)), self._packs, self._memo, charts
        )

    def _drivers(self) -> list[SourceDriver]:
        return ([self.own] if self.own else []) + [one.driver for one in self._inputs()]

    def _ids_in(self, revision: str) -> list[str] | None:
        ids = [unquote(part) for part in revision.split("+")] if len(self._keys) > 1 else [revision]
        return ids if len(ids) == len(self._keys) else None


def _unpacked_chart(package: Artifact, copier: Copier) -> Artifact:
    """Shows a chart in a directory of its name, as helm packs it. Our own packages call that directory otherwise."""
    files, shown = copier.unpack(Place(package, FILE)), Layout(package.revision)
    if len(top := files.children("")) != 1:
        return files
    shown.put(relative_path(ChartRevision.parse(package.revision.id).chart.name) or top[0], Place(files, top[0]))
    return shown


def _id_of(parts: Sequence[Artifact]) -> str:
    ids = [part.revision.id for part in parts]
    if not all(ids):
        return ""  # A working copy has none.
    joined = "+".join(quote(one, safe=":") for one in ids) if len(ids) > 1 else ids[0]
    if len(joined) > _LONGEST_ID:
        raise SourceError("it is composed of too many Sources, with those of its inputs", reason=Reason.LIMIT_EXCEEDED)
    return joined


def _head_of(one: Input) -> Artifact:
    if one.artifact is None:
        raise SourceError(f"the Source {one.source.key}, which it copies from, has no revision yet")
    return one.artifact
