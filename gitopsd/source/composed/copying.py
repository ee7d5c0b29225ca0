"""Carries out the copies of a `compose`, by the rules of Flux's source-watcher, which are close to those of `cp -r`."""

import hashlib
import io
import posixpath
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_BUILD_FILES, MAX_DIRECTORY_DEPTH, MAX_FILE_BYTES, format_size
from gitopsd.core.render.artifact import Artifact, RevisionInfo
from gitopsd.core.spec.composition import Copy
from gitopsd.core.syntax import globs
from gitopsd.core.syntax.yaml.document import YamlError
from gitopsd.core.syntax.yaml.reader import read_documents
from gitopsd.core.syntax.yaml.writer import write_as_go
from gitopsd.source.archive import over_limit, read_archive
from gitopsd.source.composed.layout import Layout, Place
from gitopsd.source.packs import PackedArtifact, Packs
from gitopsd.source.selection import below

_MOST_ARCHIVES = 100


class Copier:
    """Fills one layout. All of its copies together are held to the limits."""

    def __init__(self, layout: Layout, packs: Packs) -> None:
        self._layout, self._packs = layout, packs
        self.unpacked: list[PackedArtifact] = []
        """The archives that were extracted into the cache, from which the layout reads."""
        self._steps = self._merged_bytes = 0

    def copy(self, copy: Copy, artifact: Artifact) -> None:
        try:
            if copy.is_glob:
                self._copy_matches(copy, Place(artifact, ""))
            else:
                self._copy_one(copy, Place(artifact, copy.origin))
        except SourceError as error:
            raise SourceError(f"cannot copy {copy.from_} to {copy.to}: {error.message}", reason=error.reason) from None

    def _copy_one(self, copy: Copy, origin: Place) -> None:
        if origin.entry() is None:
            raise SourceError("it does not exist")
        to, is_directory = copy.destination, origin.is_directory()
        is_into_directory = Place(self._layout, to).is_directory()
        if not is_directory and _is_excluded(copy, origin.path, ""):
            return
        if copy.strategy == "Extract":
            if not _is_archive(origin):
                raise SourceError("Extract needs a file whose name ends in .tar.gz or .tgz")
            self._extract(origin, to)
            return
        if copy.strategy == "Mount":
            if is_into_directory:
                raise SourceError("there is a directory already")
        elif is_directory or is_into_directory or copy.to.endswith("/"):
            to = below(to, posixpath.basename(origin.path))
        self._copy(copy, origin, to, origin.path)

    def _copy_matches(self, copy: Copy, root: Place) -> None:
        pattern, is_extract = copy.origin, copy.strategy == "Extract"
        base = "/".join(takewhile(lambda name: not globs.is_glob(name), pattern.split("/")))
        # Flux lets `**` span directories, and reads braces, only when it extracts. Elsewhere a directory that matches
        # is copied whole, so that `apps/**` still takes everything.
        patterns = globs.alternatives(pattern) if is_extract else (pattern,)
        matches = {found: None for one in patterns for found in self._matches(root, one.split("/"), is_extract)}
        kept = [found for found in matches if found.path and not _is_excluded(copy, found.path, base)]
        if not kept:
            raise SourceError("all that matches is excluded" if matches else "nothing matches")
        left_off = pattern.removesuffix("**") if pattern.endswith("/**") else ""
        for found in kept:
            if not is_extract:
                self._copy(copy, found, below(copy.destination, found.path.removeprefix(left_off)), base)
            elif _is_archive(found):
                self._extract(found, copy.destination)

    def _matches(self, place: Place, names: list[str], is_recursive: bool) -> Iterator[Place]:
        self._step(place.path)
        if not names:
            if place.entry() is not None:
                yield place
            return
        spans = is_recursive and names[0] == "**"
        if spans:
            yield from self._matches(place, names[1:], is_recursive)
        if not place.is_directory():
            return
        if not globs.is_glob(names[0]) and "\\" not in names[0]:
            yield from self._matches(place.below(names[0]), names[1:], is_recursive)
            return
        for name in place.children():
            self._step(place.path)
            if globs.matches_name(names[0], name):
                yield from self._matches(place.below(name), names if spans else names[1:], is_recursive)

    def _copy(self, copy: Copy, origin: Place, to: str, base: str) -> None:
        """As in Flux, only a file that `from` itself names or matches is merged, and none inside a directory."""
        present = Place(self._layout, to)
        if copy.strategy == "Merge" and not origin.is_directory() and present.entry() and not present.is_directory():
            self._merge(origin, present)
        else:
            self._overwrite(origin, to, copy if copy.exclude else None, base)

    def _overwrite(self, origin: Place, to: str, excluding: Copy | None = None, base: str = "") -> None:
        self._step(to)
        present = Place(self._layout, to)
        if not origin.is_directory():
            if present.is_directory():
                raise SourceError(f"the file {origin.path!r} cannot replace the directory {to!r}")
            self._layout.put(to, origin)
        elif excluding is None and present.entry() is None:
            self._layout.put(to, origin)
        else:
            self._layout.make_directory(to)
            for name in origin.children():
                inside = origin.below(name)
                if excluding is None or not _is_excluded(excluding, inside.path, base):
                    self._overwrite(inside, below(to, name), excluding, base)

    def _merge(self, origin: Place, present: Place) -> None:
        merged = _merged(self._values_in(present), self._values_in(origin))
        self._layout.put(present.path, write_as_go(_sorted(merged)).removeprefix("---").lstrip().encode())

    def _values_in(self, file: Place) -> dict[str, Any]:
        content = file.read()
        self._merged_bytes += len(content)
        if self._merged_bytes > MAX_FILE_BYTES:
            raise over_limit(f"the files to merge come to more than the limit of {format_size(MAX_FILE_BYTES)}")
        values: dict[str, Any] = {}
        try:
            documents = read_documents(content)
        except YamlError as error:
            raise SourceError(f"{file.path}:{error.line}: {error.message}", reason=error.reason) from None
        for document in documents:
            if not isinstance(document.value, dict | None):
                raise SourceError(f"{file.path}:{document.line}: Merge needs a map")
            values = _merged(values, document.value or {})
        return values

    def _extract(self, archive: Place, to: str) -> None:
        self._overwrite(Place(self.unpack(archive), ""), to)

    def unpack(self, archive: Place) -> Artifact:
        if len(self.unpacked) >= _MOST_ARCHIVES:
            raise over_limit(f"there are more archives than the limit of {_MOST_ARCHIVES}")
        content = archive.read()
        key = hashlib.sha256(content).hexdigest()
        try:
            files = self._packs.find(key) or self._packs.add(key, RevisionInfo(key), read_archive(io.BytesIO(content)))
        except SourceError as error:
            raise SourceError(f"{archive.path}: {error.message}", reason=error.reason) from None
        self.unpacked.append(files)
        return files

    def _step(self, path: str) -> None:
        self._steps += 1
        if self._steps > MAX_BUILD_FILES or path.count("/") > MAX_DIRECTORY_DEPTH:
            limits = f"{MAX_BUILD_FILES:,} paths or {MAX_DIRECTORY_DEPTH} levels of directories"
            raise over_limit(f"the copies look at more than the limit of {limits}")


def _is_excluded(copy: Copy, path: str, base: str) -> bool:
    """A pattern is tried on the whole path, on the part below `base`, and, if it has no slash, on the last name."""
    paths, name = {path, path.removeprefix(f"{base}/")}, posixpath.basename(path)
    return any(
        globs.matches(pattern, tried) for pattern in copy.exclude for tried in (paths if "/" in pattern else (name,))
    )


def _is_archive(place: Place) -> bool:
    return place.path.lower().endswith((".tar.gz", ".tgz")) and not place.is_directory()


def _merged(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    merged = dict(lower)
    for key, value in upper.items():
        are_maps = isinstance(value, dict) and isinstance(lower.get(key), dict)
        merged[key] = _merged(lower[key], value) if are_maps else value
    return merged


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value
