"""A chart's files in memory, and what can be told from them before helm runs.

Packaged charts are read in memory, within limits on their size and nesting.
"""

import gzip
import io
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gitopsd.build.helm import clock
from gitopsd.build.recipe import Variation
from gitopsd.build.tree import limit_exceeded
from gitopsd.core.errors import BuildError
from gitopsd.core.limits import MAX_BUILD_BYTES, format_size
from gitopsd.core.syntax.tar_end import fault_at_end

_DEEPEST = 10

_FUNCTIONS = {
    Variation.CHANCE: rb"rand[A-Z]\w*|uuidv\d|shuffle|gen(?:PrivateKey|CA|(?:Self)?SignedCert)\w*"
    rb"|htpasswd|bcrypt|encryptAES",
    Variation.CLOCK: clock.CALLS,
    Variation.LOOKUP: rb"lookup",
}
# A template inside a quoted value may have an escaped line break before the name.
_CALLS = {
    cause: re.compile(rb"(?:(?<![\w.$])|(?<=\\[nrt]))(?:" + names + rb")(?!\w)") for cause, names in _FUNCTIONS.items()
}
_COMMENT = re.compile(rb"-?\s*/\*")
# helm follows such a reference to any URL or local file.
_FOREIGN_REFERENCE = re.compile(
    rb""" "\$(?:ref|dynamicRef|recursiveRef)"\s*:\s*"(?!\#)
        | "\$schema"\s*:\s*"(?!https?://json-schema\.org/(?:draft-0[467]/|draft/(?:2019-09|2020-12)/)?schema\#?")
        | "[^"\n]*\\u00[2-7][^"\n]*"\s*:\s*" # a key that may spell one of those with escapes
    """,
    re.VERBOSE,
)


class _TooLarge(Exception):
    pass


class _Inflated(gzip.GzipFile):
    """A gzip stream that refuses a read past the limit before making it. tarfile reads a long name or an extended
    header whole, whatever its size.
    """

    def __init__(self, data: bytes, room: int) -> None:
        super().__init__(fileobj=io.BytesIO(data), mode="rb")
        self._room = room
        self.last_read = b""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0 or self.tell() + size > self._room:
            raise _TooLarge
        self.last_read = super().read(size)
        return self.last_read


def _is_packaged_subchart(path: str) -> bool:
    return path.endswith(".tgz") and path.split("/")[-2:-1] == ["charts"]


def files_in(archive: bytes, name: str) -> Iterator[tuple[str, bytes]]:
    """Yields each file of a packaged chart with its path below the chart's root, packaged subcharts included."""
    size = 0
    ahead = [("", archive, 0)]
    while ahead:
        prefix, data, depth = ahead.pop()
        if depth > _DEEPEST:
            raise limit_exceeded(f"{name}: packaged charts nest deeper than the limit of {_DEEPEST}")
        try:
            with _Inflated(data, MAX_BUILD_BYTES - size) as stream, tarfile.open(fileobj=stream, mode="r:") as opened:
                before = size
                for member in opened:
                    if member.size < 0:  # tarfile would go back to an earlier header, for ever.
                        raise tarfile.ReadError
                    # A sparse file is larger than its share of the stream.
                    size = max(size, before + member.offset_data) + member.size
                    if size > MAX_BUILD_BYTES:
                        raise _TooLarge
                    if not member.isfile() or (file := opened.extractfile(member)) is None:
                        continue
                    path = prefix + member.name.replace("\\", "/").partition("/")[2]
                    if _is_packaged_subchart(path):
                        ahead.append((f"{path}/", file.read(), depth + 1))
                    else:
                        yield path, file.read()
                if fault := fault_at_end(stream.last_read, stream.read):
                    raise BuildError(f"{name}: {prefix.rstrip('/') or 'this'} is not a whole tar archive: {fault}")
                size = max(size, before + stream.tell())
        except _TooLarge:
            limit = format_size(MAX_BUILD_BYTES)
            raise limit_exceeded(f"{name}: the chart unpacks to more than the limit of {limit}") from None
        except (tarfile.TarError, zlib.error, EOFError, OSError):
            raise BuildError(f"{name}: {prefix.rstrip('/') or 'this'} is not a gzipped tar archive") from None


def _archive_at(archive: bytes, name: str, moment: str) -> bytes:
    """Packs a chart again with its clock at a fixed moment, and its packaged subcharts unpacked."""
    files = list(files_in(archive, name))
    if not any(Variation.CLOCK in variation_of(data) for _, data in files):
        return archive
    return packed((path, clock.at_moment(data, moment)) for path, data in files)


def packed(files: Iterable[tuple[str, bytes]]) -> bytes:
    """Packs files, given by their path below a chart's root. The same files give the same archive."""
    archive = io.BytesIO()
    with gzip.GzipFile("", "wb", 1, archive, mtime=0) as stream, tarfile.open(fileobj=stream, mode="w") as opened:
        for path, data in files:
            member = tarfile.TarInfo(f"chart/{unpacked(path)}")
            member.size = len(data)
            opened.addfile(member, io.BytesIO(data))
    return archive.getvalue()


def unpacked(path: str) -> str:
    """Returns where to put a file that `files_in` found. helm takes whatever ends in .tgz for an archive."""
    return path.replace(".tgz/", ".unpacked/")


def variation_of(text: bytes) -> Variation:
    """Returns why two renders of a text may differ. It errs towards yes, which only costs another render.

    The text may be a template, values or any other file, since `tpl` can make a template of each.
    """
    actions = b" ".join(map(_action, text.split(b"{{")[1:]))
    found = Variation.NOTHING
    for cause, call in _CALLS.items():
        if call.search(actions):
            found |= cause
    return found


def _action(after_braces: bytes) -> bytes:
    """Returns a template action's text, up to the last closing braces, since a string in it may hold some."""
    action = after_braces.rpartition(b"}}")[0] or after_braces
    return b"" if _COMMENT.match(action) else action


@dataclass(frozen=True)
class LoadedChart:
    """A chart as it is handed to helm."""

    label: str
    """What messages and origins call the chart's root."""
    content: Mapping[str, bytes] | bytes
    """Either the files by their path below the root, or one archive."""
    secrets: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()

    def files(self) -> Iterator[tuple[str, bytes]]:
        """Yields every file with its path, those inside packaged subcharts included."""
        if isinstance(self.content, bytes):
            yield from files_in(self.content, self.label)
            return
        for path, data in self.content.items():
            if _is_packaged_subchart(path):
                yield from ((f"{path}/{inner}", text) for inner, text in files_in(data, f"{self.label}/{path}"))
            else:
                yield path, data

    def at_moment(self, moment: str) -> "LoadedChart":
        """Returns the chart with its clock at a fixed moment."""
        if Variation.CLOCK not in self.traits.variation:
            return self
        if isinstance(self.content, bytes):
            return replace(self, content=_archive_at(self.content, self.label, moment))
        files = {
            path: _archive_at(data, path, moment) if _is_packaged_subchart(path) else clock.at_moment(data, moment)
            for path, data in self.content.items()
        }
        return replace(self, content=files)

    @cached_property
    def traits(self) -> "Traits":
        traits = Traits()
        for path, data in self.files():
            name = path.rpartition("/")[2]
            if name in ("README.md", "CHANGELOG.md"):
                continue
            traits.variation |= variation_of(data)
            traits.asks_capabilities |= b"Capabilities" in data
            traits.limits_version |= path == "Chart.yaml" and b"kubeVersion" in data
            if name == "values.schema.json" and _FOREIGN_REFERENCE.search(data):
                traits.foreign_schema = path
        return traits

    @property
    def schema_notes(self) -> list[str]:
        """A warning for the user if the chart's values schema is not applied."""
        if schema := self.traits.foreign_schema:
            return [f"{self.label}/{schema}: the values were not checked, as the schema refers to other files"]
        return []

    def write(self, directory: Path) -> Path:
        """Writes the chart below a directory, and returns the path to give to helm."""
        if isinstance(self.content, bytes):
            (directory / "chart.tgz").write_bytes(self.content)
            return directory / "chart.tgz"
        for path, data in self.content.items():
            (directory / "chart" / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / "chart" / path).write_bytes(data)
        return directory / "chart"


@dataclass
class Traits:
    """What a search of a chart's text suggests that it needs."""

    variation: Variation = Variation.NOTHING
    asks_capabilities: bool = False
    limits_version: bool = False
    """Chart.yaml has a `kubeVersion`, so helm must be told the cluster's version."""
    foreign_schema: str = ""
    """The path of a values schema that refers to something outside itself, if there is one."""
