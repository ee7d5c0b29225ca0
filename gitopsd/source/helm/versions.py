"""Chooses among a chart's versions as Helm does, and reads a version from Chart.yaml."""

import contextlib
import re
import tarfile
import zlib
from collections.abc import Collection
from pathlib import Path

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MIB
from gitopsd.core.syntax.semver import is_strict, is_version, newest
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents

_SEARCHED_FOR_METADATA = 256 * MIB


def is_exact(wanted: str) -> bool:
    """Tells one version from a range."""
    return re.fullmatch(r"v?[0-9]+\.[0-9]+\.[0-9]+(?:[-+][-+.0-9A-Za-z]+)?", wanted) is not None


def best(versions: Collection[str], wanted: str) -> str | None:
    """Returns `wanted` itself if a version is spelt that way, and otherwise the first of the newest in that range."""
    try:
        return wanted if wanted in versions and is_version(wanted) else newest(versions, wanted or "*")
    except ValueError as error:
        raise SourceError(str(error)) from None


def choose(versions: Collection[str], wanted: str) -> str:
    """Like `best`, but raises SourceError if no version matches."""
    if (chosen := best(versions, wanted)) is not None:
        return chosen
    latest = newest(versions, ">=0.0.0-0")
    missing = f"no version matches {wanted}" if wanted else "there is no release"
    raise SourceError(f"{missing}; the newest is {latest}" if latest else missing)


def choose_tag(tags: Collection[str], wanted: str) -> str:
    """Like `choose`, among a registry's tags. One like `v1.2.3`, which Helm passes over, counts if no other matches."""
    if wanted in tags and is_version(wanted):
        return wanted
    strict = [tag for tag in tags if is_strict(tag)]
    return best(strict, wanted) or choose([tag for tag in tags if is_strict(tag.removeprefix("v"))], wanted)


def version_of(archive: Path) -> str:
    """Reads the version from the Chart.yaml in a packaged chart."""
    with contextlib.suppress(tarfile.TarError, zlib.error, EOFError, OSError), tarfile.open(archive, "r:gz") as opened:
        for member in opened:
            if member.offset_data + member.size > _SEARCHED_FOR_METADATA:
                break
            if member.isfile() and member.name.partition("/")[2] == "Chart.yaml":
                file = opened.extractfile(member)
                return version_in(file.read(MIB) if file else b"")
    raise SourceError("what the repository sent is not a packaged chart")


def version_in(metadata: bytes) -> str:
    try:
        fields = next((document.value for document in read_documents(metadata)), None)
    except YamlError:
        fields = None
    if not isinstance(fields, dict) or not is_version(str(fields.get("version"))):
        raise SourceError("its Chart.yaml has no readable version")
    return str(fields["version"])
