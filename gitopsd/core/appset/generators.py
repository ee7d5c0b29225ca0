"""Runs an AppSet's generators, which give one set of parameters for each App.

To add a kind of generator:

1. Give it a model, and a field of `PlainGenerator`, in `core/spec/app_set.py`.
2. Write its function here, and list it in `GENERATORS` under that field's name in YAML (camelCase).
3. If it reads something new, such as a list of clusters, add that to `GeneratorInputs`.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from pydantic import ValidationError

from gitopsd.core.appset.inputs import GeneratorInputs
from gitopsd.core.appset.templates import look_up, render
from gitopsd.core.errors import ConfigError
from gitopsd.core.limits import MAX_CONFIG_BYTES, MAX_CONFIG_VALUES, MAX_DIRECTORY_DEPTH, MIB, format_size
from gitopsd.core.objects.identity import Json
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec import app_set as specs
from gitopsd.core.spec.app_set import AppSet, PathPattern, PlainGenerator
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
from gitopsd.core.syntax.yaml.tally import Tally, size_of

MAX_APPS = 10_000
_MAX_STEPS = 500_000
_MAX_BYTES = 16 * MIB


class SizeLimit:
    """Limits the total size of what an AppSet makes, since a matrix or a template multiplies what goes into it."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._values = self._characters = 0

    def add(self, made: Json) -> Json:
        """Counts a value and returns it. Raises ConfigError past the limit."""
        values, characters = size_of(made)
        self._values += values
        self._characters += characters
        if self._characters > MAX_CONFIG_BYTES:
            raise ConfigError(f"{self._what} are larger than the limit of {format_size(MAX_CONFIG_BYTES)} together")
        if self._values > MAX_CONFIG_VALUES:
            raise ConfigError(f"{self._what} have more than the limit of {MAX_CONFIG_VALUES:,} keys and values")
        return made


def generate_parameters(app_set: AppSet, inputs: GeneratorInputs) -> list[Json]:
    """Returns one set of parameters for each App of the AppSet. Raises ConfigError and SourceError."""
    run = _Run(app_set, inputs)
    return _bounded(found for generator in app_set.spec.generators for found in run.parameters(generator, {}))


class _Run:
    """What the generators of one AppSet share while they run: their inputs, and the limits on their work."""

    def __init__(self, app_set: AppSet, inputs: GeneratorInputs) -> None:
        self.app_set, self.inputs = app_set, inputs
        self.values_read = Tally(MAX_CONFIG_VALUES)
        self._made = SizeLimit("the parameters")
        self._steps = self._bytes = 0

    def parameters(self, generator: PlainGenerator, outer: Json) -> list[Json]:
        """Runs one generator of any kind. `outer` holds what the first generator of an enclosing matrix gave."""
        kind, spec = generator.chosen
        found = _bounded(map(self._made.add, GENERATORS[kind](self, spec, outer)))
        self.spend(steps=1 + len(found))
        return found

    def spend(self, *, steps: int = 0, size: int = 0) -> None:
        """Counts paths and parameters that were looked at, and bytes that were read."""
        self._steps += steps
        self._bytes += size
        if self._steps > _MAX_STEPS:
            raise ConfigError(f"the generators look at more than the limit of {_MAX_STEPS:,} paths and parameters")
        if self._bytes > _MAX_BYTES:
            raise ConfigError(f"the generators read more than the limit of {format_size(_MAX_BYTES)} of files")


def _list(run: _Run, spec: specs.ListGenerator, outer: Json) -> Iterable[Json]:
    return (render(element, outer, keeps_unknown=True) for element in spec.elements)


def _matrix(run: _Run, spec: specs.Matrix | specs.InnerMatrix, outer: Json) -> Iterator[Json]:
    first, second = spec.generators
    for left in run.parameters(first, outer):
        for right in run.parameters(second, _overlaid(left, outer)):
            yield _overlaid(right, left)


def _merge(run: _Run, spec: specs.Merge | specs.InnerMerge, outer: Json) -> Iterable[Json]:
    def by_merge_keys(generator: PlainGenerator) -> dict[str, Json]:
        keyed: dict[str, Json] = {}
        for found in run.parameters(generator, outer):
            key = json.dumps({name: look_up(found, name.split(".")) for name in spec.merge_keys}, sort_keys=True)
            if keyed.setdefault(key, found) is not found:
                raise ConfigError(f"merge: two sets of parameters of one generator have the keys {key[:200]}")
        return keyed

    merged = by_merge_keys(spec.generators[0])
    for overrides in map(by_merge_keys, spec.generators[1:]):
        merged = {key: _overlaid(found, overrides.get(key, {})) for key, found in merged.items()}
    return merged.values()


def _git(run: _Run, spec: specs.GitGenerator, outer: Json) -> Iterator[Json]:
    kind = "file" if spec.files else "directory"
    patterns = [(_segments(pattern, outer), pattern.exclude) for pattern in spec.files or spec.directories]
    included, excluded = set[str](), set[str]()
    for segments, excludes in patterns:
        fixed = next((index for index, segment in enumerate(segments) if _is_glob(segment)), len(segments))
        root = "/".join(segments[:fixed])
        # Most commits change files only, and `apps/*` need not run again for those.
        is_flat = not spec.files and len(segments) - fixed <= 1 and "**" not in segments
        artifact = run.inputs.source(run.app_set.key_of(spec.source_ref), root, only_subdirectories=is_flat)
        paths = excluded if excludes else included
        paths.update(_matches(run, artifact, root, segments[fixed:], kind))
    for path in sorted(included - excluded):
        place = {"path": _path_parameters(path, is_file=bool(spec.files))}
        place = {spec.path_param_prefix: place} if spec.path_param_prefix else place
        contents = _maps_in(run, artifact, path) if spec.files else [{}]
        for found in (content | place for content in contents):
            yield _overlaid(found, {"values": render(spec.values, _overlaid(found, outer))} if spec.values else {})


GENERATORS: dict[str, Callable[[_Run, Any, Json], Iterable[Json]]] = {
    "git": _git,
    "list": _list,
    "matrix": _matrix,
    "merge": _merge,
}
"""For each field of a generator in the spec, the function that turns its value into sets of parameters."""


def _matches(run: _Run, artifact: Artifact, path: str, segments: Sequence[str], kind: str) -> Iterator[str]:
    """Yields the paths that match a glob. Links are not followed, and a wildcard enters no hidden directory."""
    run.spend(steps=1)
    entry = artifact.entry(path)
    if entry and path and not segments and entry.kind == kind:
        yield path
    if entry is None or not segments or entry.kind != "directory":
        return
    if path.count("/") >= MAX_DIRECTORY_DEPTH:
        raise ConfigError(f"directories are nested more than {MAX_DIRECTORY_DEPTH} deep")
    head, rest = segments[0], segments[1:]
    if head == "**":
        yield from _matches(run, artifact, path, rest or ["*"], kind)
    names = artifact.children(path)
    run.spend(steps=len(names))
    for name in names:
        is_hidden = name.startswith(".") and not head.startswith(".") and (rest or kind != "file" or head == "**")
        if not is_hidden and fnmatchcase(name, head.replace("[^", "[!")):
            yield from _matches(run, artifact, posixpath.join(path, name), segments if head == "**" else rest, kind)


def _maps_in(run: _Run, artifact: Artifact, path: str) -> list[Json]:
    """Returns the maps of parameters in a file. An empty file gives one empty map."""
    entry = artifact.entry(path)
    run.spend(size=entry.size if entry else 0)
    try:
        values = [document.value for document in read_documents(artifact.read(path), tally=run.values_read)]
    except YamlError as error:
        raise ConfigError(f"{path}:{error.line}: {error.message}") from None
    maps = [item for value in values for item in (value if isinstance(value, list) else [value])]
    if not all(isinstance(item, dict) for item in maps):
        raise ConfigError(f"{path}: parameters must be a map, or a list of maps")
    return maps if values else [{}]


def _bounded(sets: Iterable[Json]) -> list[Json]:
    found = list(islice(sets, MAX_APPS + 1))
    if len(found) > MAX_APPS:
        raise ConfigError(f"the generators give more than the limit of {MAX_APPS:,} sets of parameters")
    return found


def _segments(pattern: PathPattern, outer: Json) -> list[str]:
    """Returns a glob's segments, with the outer parameters put in."""
    try:
        path = PathPattern(path=render(pattern.path, outer)).path
    except ValidationError:
        raise ConfigError(f"with its parameters, {pattern.path!r} is no path inside the repository") from None
    return [segment for segment in path.split("/") if segment not in ("", ".")]


def _is_glob(segment: str) -> bool:
    return any(sign in segment for sign in "*?[")


def _path_parameters(path: str, *, is_file: bool) -> Json:
    """Returns what a template can use under `.path`."""
    directory, filename = posixpath.split(path) if is_file else (path, "")
    directory = directory or "."
    names = {"basename": posixpath.basename(directory)} | ({"filename": filename} if is_file else {})
    normalized = {
        f"{key}Normalized": re.sub(r"[^-a-z0-9.]", "-", name.lower()).strip("-.") for key, name in names.items()
    }
    return {"path": directory, **names, **normalized, "segments": directory.split("/")}


def _overlaid(below: Json, above: Json) -> Json:
    """Merges two maps deeply. `above` wins."""
    merged = below | above
    for key in below.keys() & above.keys():
        if isinstance(below[key], dict) and isinstance(above[key], dict):
            merged[key] = _overlaid(below[key], above[key])
    return merged
