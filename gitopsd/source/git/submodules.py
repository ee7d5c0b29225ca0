"""Joins a commit and the commits of its submodules into one artifact."""

import os
from collections.abc import Callable, Sequence

from gitopsd.core.errors import SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, TreeEntry
from gitopsd.core.spec.source import SourceSpec
from gitopsd.core.syntax.git_url import submodule_url
from gitopsd.source.git import git_program
from gitopsd.source.git.git_program import Deadline, GitFailedError
from gitopsd.source.selection import left_out_by

MAX_SUBMODULES = 100
_MAX_LIST_BYTES = 1 << 20

Obtain = Callable[[str, str, str], Artifact]
"""Takes a submodule's path, URL and commit, and returns that commit's artifact."""


def with_submodules(root: Artifact, url: str, spec: SourceSpec, obtain: Obtain, deadline: Deadline) -> Artifact:
    """A submodule that is left out by the spec, unlisted or set to `update = none` is skipped."""
    joined = _Joined(root)
    is_left_out = left_out_by(joined, spec)
    pending = [("", root, url)]
    while pending:
        prefix, parent, parent_url = pending.pop()
        for inner_path, written_url in _listed(parent, prefix, deadline).items():
            path, entry = prefix + inner_path, parent.entry(inner_path)
            if entry is None or entry.kind != "submodule" or is_left_out(path):
                continue
            if len(joined.parts) >= MAX_SUBMODULES:
                raise SourceError(f"there are more than {MAX_SUBMODULES} submodules", reason=Reason.LIMIT_EXCEEDED)
            try:
                own_url = submodule_url(parent_url, written_url)
                joined.parts[path] = obtain(path, own_url, entry.digest)
            except ValueError as error:
                raise SourceError(f"the submodule {path!r}: {error}") from None
            except SourceError as error:
                raise SourceError(f"the submodule {path!r}: {error.message}", reason=error.reason) from None
            pending.append((f"{path}/", joined.parts[path], own_url))
    return joined


def _listed(artifact: Artifact, prefix: str, deadline: Deadline) -> dict[str, str]:
    """Reads .gitmodules, and returns each submodule's URL by its path."""
    entry, name = artifact.entry(".gitmodules"), f"{prefix}.gitmodules"
    if entry is None:
        return {}
    if entry.kind != "file" or entry.size > _MAX_LIST_BYTES:
        raise SourceError(f"{name!r} must be a regular file of at most {_MAX_LIST_BYTES:,} bytes")
    arguments = ["config", "--file", "-", "--no-includes", "--null", "--list"]
    try:
        output = git_program.run(None, arguments, deadline, stdin=artifact.read(".gitmodules"))
    except GitFailedError as error:
        raise SourceError(f"{name!r}: {error.message}") from None
    values = {key: value for key, _, value in (item.partition("\n") for item in os.fsdecode(output).split("\0"))}
    sections = [key.removesuffix("path") for key in values if key.startswith("submodule.") and key.endswith(".path")]
    return {
        values[section + "path"].rstrip("/"): values.get(section + "url", "")
        for section in sections
        if values.get(section + "update") != "none"
    }


class _Joined:
    """Passes each path to the innermost submodule that holds it. `parts` maps a submodule's path to its artifact.

    Digests need no adjusting: a directory's digest already covers the commits of the submodules in it.
    """

    def __init__(self, root: Artifact) -> None:
        self.revision = root.revision
        self._root = root
        self.parts: dict[str, Artifact] = {}

    def entry(self, path: str) -> TreeEntry | None:
        part, inner_path = self._locate(path)
        return part.entry(inner_path)

    def children(self, directory: str) -> Sequence[str]:
        part, inner_path = self._locate(directory)
        return part.children(inner_path)

    def read(self, path: str) -> bytes:
        part, inner_path = self._locate(path)
        return part.read(inner_path)

    def _locate(self, path: str) -> tuple[Artifact, str]:
        mount = path
        while mount and mount not in self.parts:
            mount = mount.rpartition("/")[0]
        return (self.parts[mount], path[len(mount) + 1 :]) if mount else (self._root, path)
