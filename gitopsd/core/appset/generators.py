"""An AppSet's sets of parameters, from its generators and the trees that they read."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice

from pydantic import ValidationError

from gitopsd.core.appset.templates import look_up, render
from gitopsd.core.errors import ConfigError
from gitopsd.core.limits import MAX_CONFIG_BYTES, MAX_CONFIG_VALUES, MAX_DIRECTORY_DEPTH, MIB, format_size
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.app_set import AppSet, GitGenerator, InnerMerge, Merge, PathPattern, PlainGenerator
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
from gitopsd.core.syntax.yaml.tally import Tally, size_of

MAX_APPS = 10_000
_MAX_STEPS = 500_000
_MAX_BYTES = 16 * MIB

Reads = dict[tuple[Key, str], str | None]
"""By Source and path, the digest of each tree that decided the result."""


def digest_at(artifact: Artifact, path: str) -> str | None:
    entry = artifact.entry(path)
    return entry and f"{entry.kind} {entry.digest}"


class Yield:
    """How much an AppSet has made of something. A matrix or a template multiplies whatever goes into it."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._values = self._characters = 0

    def add(self, made: Json) -> Json:
        """Raises ConfigError."""
        values, characters = size_of(made)
        self._values += values
        self._characters += characters
        if self._characters > MAX_CONFIG_BYTES:
            raise ConfigError(f"{self._what} are larger than the limit of {format_size(MAX_CONFIG_BYTES)} together")
        if self._values > MAX_CONFIG_VALUES:
            raise ConfigError(f"{self._what} have more than the limit of {MAX_CONFIG_VALUES:,} keys and values")
        return made


class Generating:
    """One run of one AppSet's generators. Raises ConfigError and SourceError."""

    def __init__(self, app_set: AppSet, artifact_of: Callable[[Key], Artifact]) -> None:
        self._app_set, self._artifact_of = app_set, artifact_of
        self._steps = self._bytes = 0
        self._read, self._made = Tally(MAX_CONFIG_VALUES), Yield("the parameters")
        self.reads: Reads = {}

    def parameters(self) -> list[Json]:
        return _bounded(found for generator in self._app_set.spec.generators for found in self._run(generator, {}))

    def _run(self, generator: PlainGenerator, outer: Json) -> list[Json]:
        """`outer` holds what the first generator of an enclosing matrix gave."""
        if generator.listed is not None:
            sets: Iterable[Json] = (render(element, outer, keeps_unknown=True) for element in generator.listed.elements)
        elif generator.git is not None:
            sets = self._git(generator.git, outer)
        elif (matrix := getattr(generator, "matrix", None)) is not None:
            first, second = matrix.generators
            sets = (
                _overlaid(right, left)
                for left in self._run(first, outer)
                for right in self._run(second, _overlaid(left, outer))
            )
        else:
            sets = self._merge(vars(generator)["merge"], outer)
        found = _bounded(map(self._made.add, sets))
        self._spend(1 + len(found))
        return found

    def _merge(self, merge: Merge | InnerMerge, outer: Json) -> Iterable[Json]:
        merged: dict[str, Json] | None = None
        for generator in merge.generators:
            keyed: dict[str, Json] = {}
            for found in self._run(generator, outer):
                key = json.dumps({name: look_up(found, name.split(".")) for name in merge.merge_keys}, sort_keys=True)
                if keyed.setdefault(key, found) is not found:
                    raise ConfigError(f"merge: two sets of parameters of one generator have the keys {key[:200]}")
            merged = (
                keyed if merged is None else {key: _overlaid(was, keyed.get(key, {})) for key, was in merged.items()}
            )
        return (merged or {}).values()

    def _git(self, git: GitGenerator, outer: Json) -> Iterator[Json]:
        source = self._app_set.key_of(git.source_ref)
        artifact, kind = self._artifact_of(source), "file" if git.files else "directory"
        patterns = [(_segments(pattern, outer), pattern.exclude) for pattern in git.files or git.directories]
        paths: dict[bool, set[str]] = {False: set(), True: set()}
        for segments, excludes in patterns:
            fixed = next((index for index, segment in enumerate(segments) if _is_glob(segment)), len(segments))
            root = "/".join(segments[:fixed])
            self.reads[source, root] = digest_at(artifact, root)
            paths[excludes].update(self._matches(artifact, root, segments[fixed:], kind))
        for path in sorted(paths[False] - paths[True]):
            place = {"path": _path_parameters(path, is_file=bool(git.files))}
            place = {git.path_param_prefix: place} if git.path_param_prefix else place
            for content in self._maps_in(artifact, path) if git.files else [{}]:
                found = content | place
                yield _overlaid(found, {"values": render(git.values, _overlaid(found, outer))} if git.values else {})

    def _matches(self, artifact: Artifact, path: str, segments: Sequence[str], kind: str) -> Iterator[str]:
        """Links are not followed, and a wildcard does not enter a hidden directory."""
        self._spend(1)
        entry = artifact.entry(path)
        if entry is None or not segments:
            yield from [path] if entry and path and entry.kind == kind else []
            return
        if entry.kind != "directory":
            return
        if path.count("/") >= MAX_DIRECTORY_DEPTH:
            raise ConfigError(f"directories are nested more than {MAX_DIRECTORY_DEPTH} deep")
        head, rest = segments[0], segments[1:]
        if head == "**":
            yield from self._matches(artifact, path, rest or ["*"], kind)
        names = artifact.children(path)
        self._spend(len(names))
        for name in names:
            is_hidden = name.startswith(".") and not head.startswith(".") and (rest or kind != "file" or head == "**")
            if not is_hidden and fnmatchcase(name, head.replace("[^", "[!")):
                yield from self._matches(artifact, posixpath.join(path, name), segments if head == "**" else rest, kind)

    def _maps_in(self, artifact: Artifact, path: str) -> list[Json]:
        entry = artifact.entry(path)
        self._bytes += entry.size if entry else 0
        if self._bytes > _MAX_BYTES:
            raise ConfigError(f"the generators read more than the limit of {format_size(_MAX_BYTES)} of files")
        try:
            values = [document.value for document in read_documents(artifact.read(path), tally=self._read)]
        except YamlError as error:
            raise ConfigError(f"{path}:{error.line}: {error.message}") from None
        maps = [item for value in values for item in (value if isinstance(value, list) else [value])]
        if not all(isinstance(item, dict) for item in maps):
            raise ConfigError(f"{path}: parameters must be a map, or a list of maps")
        return maps if values else [{}]

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise ConfigError(f"the generators look at more than the limit of {_MAX_STEPS:,} paths and parameters")


def _bounded(sets: Iterable[Json]) -> list[Json]:
    found = list(islice(sets, MAX_APPS + 1))
    if len(found) > MAX_APPS:
        raise ConfigError(f"the generators give more than the limit of {MAX_APPS:,} sets of parameters")
    return found


def _segments(pattern: PathPattern, outer: Json) -> list[str]:
    try:
        path = PathPattern(path=render(pattern.path, outer)).path
    except ValidationError:
        raise ConfigError(f"with its parameters, {pattern.path!r} is no path inside the repository") from None
    return [segment for segment in path.split("/") if segment not in ("", ".")]


def _is_glob(segment: str) -> bool:
    return any(sign in segment for sign in "*?[")


def _path_parameters(path: str, *, is_file: bool) -> Json:
    directory, filename = posixpath.split(path) if is_file else (path, "")
    directory = directory or "."
    names = {"basename": posixpath.basename(directory)} | ({"filename": filename} if is_file else {})
    normalized = {
        f"{key}Normalized": re.sub(r"[^-a-z0-9.]", "-", name.lower()).strip("-.") for key, name in names.items()
    }
    return {"path": directory, **names, **normalized, "segments": directory.split("/")}


def _overlaid(below: Json, above: Json) -> Json:
    merged = below | above
    for key in below.keys() & above.keys():
        if isinstance(below[key], dict) and isinstance(above[key], dict):
            merged[key] = _overlaid(below[key], above[key])
    return merged
