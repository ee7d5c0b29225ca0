"""Lists the configuration files under the given paths, including those of a mounted ConfigMap."""

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

_SUFFIXES = (".yaml", ".yml", ".json")
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")
_MOUNT_LINK = "..data"


@dataclass(frozen=True, slots=True)
class ListedFile:
    """Two listings are equal only if no file was replaced or written to between them."""

    name: str
    """The path as the user would write it."""
    location: str = ""
    """The path to read it from, which in a mounted ConfigMap is inside the current version."""
    inode: tuple[int, int] = (0, 0)
    size: int = 0
    changed_ns: int = 0
    is_stream: bool = False
    problem: str = ""


def list_files(paths: Sequence[Path]) -> tuple[ListedFile, ...]:
    """Never raises: what cannot be listed is an entry with a problem. A file reached twice is listed once."""
    seen: set[tuple[int, int]] = set()
    return tuple(entry for path in paths for entry in _visit(str(path), str(path), seen, named=True))


def _visit(name: str, location: str, seen: set[tuple[int, int]], named: bool) -> Iterator[ListedFile]:
    try:
        status = os.stat(location)
        is_directory, is_file = stat.S_ISDIR(status.st_mode), stat.S_ISREG(status.st_mode)
        inode = status.st_dev, status.st_ino
        if inode in seen or not (named or is_directory or (is_file and _is_configuration(name))):
            return
        seen.add(inode)
        if is_directory:
            for child, child_location in _children(location):
                yield from _visit(os.path.join(name, child), child_location, seen, named=False)
        elif is_file:
            yield ListedFile(name, location, inode, status.st_size, status.st_ctime_ns)
        else:
            yield ListedFile(name, location, is_stream=True)
    except OSError as error:
        # A broken link counts whatever its name, since it may have led to a directory of Apps.
        yield ListedFile(name, location, problem=error.strerror or "cannot be read")


def _children(directory: str) -> list[tuple[str, str]]:
    children = {name: os.path.join(directory, name) for name in os.listdir(directory)}
    if _MOUNT_LINK in children:
        # The kubelet swaps this link first and mends the visible ones later, so only it shows a whole version.
        version = os.path.realpath(children[_MOUNT_LINK])
        children = {name: path for name, path in children.items() if not _links_into_mount(path)}
        children |= {name: os.path.join(version, name) for name in os.listdir(version)}
    return sorted((name, path) for name, path in children.items() if not _is_clutter(name))


def _links_into_mount(path: str) -> bool:
    return os.path.islink(path) and os.readlink(path).startswith(f"{_MOUNT_LINK}/")


def _is_clutter(name: str) -> bool:
    return name.startswith((".", "#", "~")) or name.endswith("~") or name == "lost+found"


def _is_configuration(path: str) -> bool:
    name = os.path.basename(path).lower()
    return name.endswith(_SUFFIXES) and name not in _KUSTOMIZATIONS
