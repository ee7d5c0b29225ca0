"""Finds out how much memory this process and its children may use. It only reads, and needs no privilege."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

UNLIMITED = 2**62


def machine_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def memory_limit(root: Path = Path("/")) -> int:
    """Returns the lowest limit of our cgroup and those above it, in bytes."""
    limits = [UNLIMITED]
    for file in _limit_files(root):
        with contextlib.suppress(OSError, ValueError):  # A cgroup without a limit has no such file, or says "max".
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files(root: Path) -> Iterator[Path]:
    """A container often has its own cgroup mounted as the root, whatever path it is told. That is tried too."""
    try:
        memberships = (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            mount, name = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        own = Path(path.lstrip("/"))
        yield from (mount / group / name for group in (own, *own.parents))
