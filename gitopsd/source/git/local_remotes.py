"""Finds a working copy's root and remotes. It reads Git's files, since git refuses a directory of another user."""

import re
from contextlib import suppress
from pathlib import Path

from gitopsd.core.syntax.git_url import without_credentials

_REMOTE_SECTION = re.compile(r"^\s*\[remote\s[^\n]*\n(.*?)(?=^\s*\[|\Z)", re.MULTILINE | re.DOTALL)
_URL = re.compile(r'^\s*url\s*=\s*"?([^\s"]+)', re.MULTILINE)


def root_of(directory: Path) -> Path | None:
    """Returns the root of the working copy that holds a directory, or None if Git does not know it."""
    return next((place for place in (directory, *directory.parents) if (place / ".git").exists()), None)


def remotes_of(root: Path) -> tuple[str, ...]:
    """Returns the URLs of a working copy's remotes, less any credentials."""
    with suppress(OSError, ValueError):
        git_dir = root / ".git"
        if git_dir.is_file():  # A submodule or a linked worktree.
            git_dir = root / git_dir.read_text().removeprefix("gitdir:").strip()
        if (git_dir / "commondir").is_file():
            git_dir /= (git_dir / "commondir").read_text().strip()
        sections = _REMOTE_SECTION.findall((git_dir / "config").read_text(errors="replace"))
        return tuple(without_credentials(url) for section in sections for url in _URL.findall(section))
    return ()
