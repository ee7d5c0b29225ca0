"""Keeps a directory of the disk cache within its size. Other threads and processes may be doing the same."""

import contextlib
import time
from collections.abc import Collection
from pathlib import Path

DRAFT_SUFFIX = ".part"
"""Marks a file that is still being written."""
_UNUSED_SECONDS = 30 * 24 * 3600
_ABANDONED_SECONDS = 3600


def evict(directory: Path, most_bytes: int, spared: Collection[Path] = ()) -> None:
    """Deletes the least recently used files until the rest fit, and any that are old. The `spared` do not count."""
    files, total = [], 0
    for path in set(directory.iterdir()).difference(spared):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            files.append((time.time() - status.st_mtime, status.st_size, path))
    for age, size, path in sorted(files):
        total += size
        if path.suffix == DRAFT_SUFFIX:
            is_expired = age > _ABANDONED_SECONDS
        else:
            is_expired = age > _UNUSED_SECONDS or total > most_bytes
        if is_expired:
            path.unlink(missing_ok=True)
