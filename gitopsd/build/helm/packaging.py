"""Packages a chart as Flux does: with its dependencies, with other default values, and with build metadata.

Charts put their version in labels, so a version that is spelt differently from Flux's would restart Pods.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import yaml

from gitopsd.build.helm.chart import LoadedChart, files_in, packed
from gitopsd.build.helm.flux_values import merged
from gitopsd.build.helm.scan import ChartScan, Dependency
from gitopsd.build.recipe import Budget, parse, read_input
from gitopsd.build.tree import Found, Tree, join, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.chart_revision import Identity
from gitopsd.core.syntax.semver import is_version
from gitopsd.core.syntax.yaml.reader import YamlError, decode_text
from gitopsd.core.syntax.yaml.writer import write_documents

_METADATA, _VALUES = "Chart.yaml", "values.yaml"
_VERSION = re.compile(r"v?(?P<numbers>[0-9.]+)(?P<prerelease>-[^+]+)?(?:\+.*)?")


class Changes(NamedTuple):
    """What is done to a chart while it is packaged."""

    build_metadata: str = ""
    values_files: Sequence[str] = ()
    """Merged, they take the place of values.yaml."""
    ignores_missing_files: bool = False

    def of(self, chart: Identity) -> Identity:
        return chart._replace(version=with_build_metadata(chart.version, self.build_metadata))


class Package(NamedTuple):
    chart: Identity
    archive: bytes
    values_files: tuple[str, ...] = ()
    """Those that were found."""
    is_original: bool = False
    """The archive is as it was published or committed."""


def with_build_metadata(version: str, metadata: str) -> str:
    """Replaces what follows the `+`. Like Go's semver, this drops a `v` and fills in missing numbers."""
    if not metadata or (match := _VERSION.fullmatch(version)) is None:
        return version
    numbers = [*map(int, match["numbers"].split(".")), 0, 0][:3]
    return f"{'.'.join(map(str, numbers))}{match['prerelease'] or ''}+{metadata}"


def identity_at(artifact: Artifact, path: str) -> Identity:
    """Reads the name and version of the chart directory or archive at a path, and nothing else of it."""
    tree = Tree(artifact)
    found = _chart_at(tree, path)
    if not found.is_directory:
        return _identity(files_in(tree.read(found), shown(path)), path)
    file = tree.find(posixpath.join(found.path, _METADATA))
    return _identity([(_METADATA, tree.read(file))] if file and not file.is_directory else [], path)


def from_archive(archive: bytes, label: str, changes: Changes) -> Package:
    """The values files are files of the chart."""
    if not (changes.build_metadata or changes.values_files):
        return Package(_identity(files_in(archive, label), label), archive, is_original=True)
    files = dict(files_in(archive, label))
    return _changed(files, label, changes, lambda path: files.get(posixpath.normpath(path)))


def from_artifact(
    artifact: Artifact, path: str, changes: Changes, fetch: Callable[[Dependency], tuple[str, bytes]], timeout: float
) -> Package:
    """The values files are files of the artifact. `fetch` returns a name for a remote dependency, and its archive."""
    tree, budget = Tree(artifact), Budget(timeout)
    found = _chart_at(tree, path)

    def read(name: str) -> bytes | None:
        file = tree.find(join("", name.lstrip("/")))
        if file is not None and file.is_directory:
            raise BuildError(f"valuesFiles: {shown(name)} is a directory")
        return file and read_input(tree, file, budget)

    if not found.is_directory:
        archive = read_input(tree, found, budget)
        if not (changes.build_metadata or changes.values_files):
            return from_archive(archive, shown(path), changes)
        return _changed(dict(files_in(archive, shown(path))), path, changes, read)
    scan = ChartScan(tree, is_for_package=True)
    scan.add_chart(found.path)
    if scan.dead_links:
        raise scan.dead_links[0]
    files = {inner: read_input(tree, file, budget) for inner, file in scan.files.items()}
    for charts, dependency in scan.remote:
        name, archive = fetch(dependency)
        budget.spend(name, size=len(archive))
        files[f"{charts}{name.replace('/', '-')}.tgz"] = archive
    return _changed(files, path, changes, read)


def archive_at(tree: Tree, found: Found, budget: Budget) -> bytes | None:
    """Returns the packaged chart that is at a path, or None if the path is to be read as a chart's directory.

    A directory with only one entry holds such a chart: either the archive, or the directory that it unpacks to.
    """
    if not found.is_directory:
        return read_input(tree, found, budget)
    names = tree.children(found.path)
    if len(names) != 1 or (only := tree.find(posixpath.join(found.path, names[0]))) is None:
        return None
    if not only.is_directory:
        return read_input(tree, only, budget) if names[0].endswith(".tgz") else None
    if tree.find(f"{only.path}/{_METADATA}") is None:
        return None
    files, ahead = [], [only.path]
    while ahead:
        directory = ahead.pop()
        for path in (f"{directory}/{name}" for name in tree.children(directory)):
            if tree.kind_of(path) in ("file", "directory") and (inner := tree.find(path)):
                if inner.is_directory:
                    ahead.append(path)
                else:
                    files.append((path.removeprefix(f"{only.path}/"), read_input(tree, inner, budget)))
    return packed(files)


def with_digest(chart: LoadedChart, digest: str, tag: str) -> LoadedChart:
    """Puts the start of a digest in the chart's version. A tag that is a version must be the chart's."""
    files = dict(chart.files() if isinstance(chart.content, bytes) else chart.content)
    version, tagged = _identity(files.items(), chart.label).version, tag.replace("_", "+")
    if is_version(tagged) and with_build_metadata(tagged, "0") != with_build_metadata(version, "0"):
        raise BuildError(f"{chart.label}: the tag {tag} has a chart of another version, {version}")
    files[_METADATA] = _with_version(files[_METADATA], with_build_metadata(version, short(digest)), chart.label)
    return replace(chart, content=packed(files.items()) if isinstance(chart.content, bytes) else files)


def short(revision: str) -> str:
    """Returns the first twelve digits of a commit or a digest. Of a composed revision, the first part counts."""
    return revision.rpartition("@")[2].partition("+")[0].rpartition(":")[2][:12]


def _chart_at(tree: Tree, path: str) -> Found:
    if (found := tree.find(join("", path.lstrip("/")))) is None:
        raise BuildError(f"the path {shown(path)} does not exist")
    return found


def _changed(files: dict[str, bytes], label: str, changes: Changes, read: Callable[[str], bytes | None]) -> Package:
    chart = changes.of(_identity(files.items(), label))
    values: dict[str, Any] = {}
    found = []
    for name in changes.values_files:
        if (data := read(name)) is not None:
            values = merged(values, _values_in(name, data))
            found.append(name)
        elif not changes.ignores_missing_files:
            raise BuildError(f"valuesFiles: there is no file {shown(name)}")
    if changes.values_files:
        files[_VALUES] = write_documents([values]).encode()
    if changes.build_metadata:
        files[_METADATA] = _with_version(files[_METADATA], chart.version, label)
    return Package(chart, packed(files.items()), tuple(found))


def _with_version(metadata: bytes, version: str, label: str) -> bytes:
    """Edits the text in place, since helm reads an unquoted `appVersion` by rules of its own."""
    text, fields = _metadata_in(metadata, label)
    start, end = fields["version"].start_mark.index, fields["version"].end_mark.index
    ending = "\n" if text[start:end].endswith("\n") else ""  # A block scalar includes its line break.
    return f'{text[:start]}"{version}"{ending}{text[end:]}'.encode()


def _values_in(name: str, data: bytes) -> dict[str, Any]:
    documents = parse(name, data)
    if documents and not isinstance(documents[0].value, dict):
        raise BuildError(f"{shown(name)}: values must be a map")
    return documents[0].value if documents else {}


def _identity(files: Iterable[tuple[str, bytes]], label: str) -> Identity:
    if (data := next((data for path, data in files if path == _METADATA), None)) is None:
        raise BuildError(f"{shown(label)}: there is no {_METADATA}")
    _, fields = _metadata_in(data, label)
    name, version = (fields[key].value if key in fields else "" for key in ("name", "version"))
    if not name or not is_version(version):
        raise BuildError(f"{shown(label)}: its {_METADATA} needs a name and a valid version")
    return Identity(name, version)


def _metadata_in(data: bytes, label: str) -> tuple[str, dict[str, yaml.ScalarNode]]:
    """Returns the text of a Chart.yaml, and its plain fields with their places in that text."""
    parse(f"{label}/{_METADATA}", data)  # It enforces the limits, and names the line of a mistake.
    try:
        text = decode_text(data)
        root = next(iter(yaml.compose_all(text, yaml.BaseLoader)), None)
    except (YamlError, yaml.YAMLError):
        raise BuildError(f"{shown(label)}: its {_METADATA} cannot be read") from None
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    return text, {str(key.value): value for key, value in pairs if isinstance(value, yaml.ScalarNode)}
