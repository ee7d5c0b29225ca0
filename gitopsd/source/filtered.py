"""Hides from an artifact what `.sourceignore` files and the Source's `ignore` exclude."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_BUILD_FILES, MAX_DIRECTORY_DEPTH, MIB, format_size
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, TreeEntry
from gitopsd.core.syntax import ignore_rules
from gitopsd.core.syntax.ignore_rules import Rule

_FILE_NAME = ".sourceignore"
_MAX_FILE_BYTES = MIB


class FilteredArtifact:
    """Filters lazily: it reads only the directories on the way to the path that is asked for."""

    def __init__(self, whole: Artifact, ignore: str) -> None:
        self.revision = whole.revision
        self._whole = whole
        self._own_rules = ignore_rules.parse(ignore)
        self._file_rules: dict[str, tuple[Rule, ...]] = {}
        self._is_empty: dict[str, bool] = {}
        self._digests: dict[str, str] = {}

    def entry(self, path: str) -> TreeEntry | None:
        entry = self._whole.entry(path)
        if entry is None or self._is_hidden(path, entry):
            return None
        return lazy_entry("directory", 0, lambda: self._digest(path, entry)) if entry.kind == "directory" else entry

    def children(self, directory: str) -> Sequence[str]:
        names = self._whole.children(directory)
        if not self._rules_in(directory):
            return names
        if self.entry(directory) is None:
            raise SourceError(f"{directory!r} is ignored")
        return [name for name in names if self.entry(_below(directory, name)) is not None]

    def read(self, path: str) -> bytes:
        content = self._whole.read(path)
        if self._excludes(path, ""):
            raise SourceError(f"{path!r} is ignored")
        return content

    def hides_all_of(self, directory: str) -> bool:
        return self._excludes(directory, "/") is True

    def _is_hidden(self, path: str, entry: TreeEntry) -> bool:
        """An excluded directory of which a later rule may bring back a part is hidden only if everything in it is."""
        if not path:
            return False
        verdict = self._excludes(path, "/" if entry.kind in ("directory", "submodule") else "")
        if verdict is None and entry.kind == "directory":
            if path not in self._is_empty:
                _check_size(path, len(self._is_empty))
                inside = (self.entry(_below(path, name)) for name in self._whole.children(path))
                self._is_empty[path] = all(found is None for found in inside)
            return self._is_empty[path]
        return verdict is not False

    def _excludes(self, path: str, suffix: str) -> bool | None:
        """`suffix` is "/" for a directory. None means that it is excluded, but a later rule may bring back a part."""
        rules = self._rules_in(path.rpartition("/")[0])
        return ignore_rules.excludes(rules, path + suffix) if rules else False

    def _rules_in(self, directory: str) -> tuple[Rule, ...]:
        return self._rules_of_files(directory) + self._own_rules

    def _rules_of_files(self, directory: str) -> tuple[Rule, ...]:
        if directory not in self._file_rules:
            _check_size(directory, 0)
            inherited = self._rules_of_files(directory.rpartition("/")[0]) if directory else ()
            # As in git, a file inside an excluded directory cannot bring anything back.
            is_excluded = bool(directory) and self.hides_all_of(directory)
            self._file_rules[directory] = inherited if is_excluded else inherited + self._read_rules(directory)
        return self._file_rules[directory]

    def _read_rules(self, directory: str) -> tuple[Rule, ...]:
        path = _below(directory, _FILE_NAME)
        entry = self._whole.entry(path)
        if entry is None or entry.kind == "directory":
            return ()
        if entry.kind != "file":
            raise SourceError(f"{path!r} must be a regular file")
        if entry.size > _MAX_FILE_BYTES:
            message = f"{path!r} is over the limit of {format_size(_MAX_FILE_BYTES)}"
            raise SourceError(message, reason=Reason.LIMIT_EXCEEDED)
        try:
            return ignore_rules.parse(self._whole.read(path).decode("utf-8-sig", "surrogateescape"), directory)
        except ValueError as error:
            raise SourceError(f"{path!r}: {error}") from None

    def _digest(self, directory: str, unfiltered: TreeEntry) -> str:
        """Returns the unfiltered digest if nothing below is hidden, and otherwise a hash of what is shown."""
        if directory not in self._digests:
            _check_size(directory, len(self._digests))
            paths = [_below(directory, name) for name in self._whole.children(directory)]
            shown, everything = (
                [(path.rpartition("/")[2], *entry) for path in paths if (entry := artifact.entry(path)) is not None]
                for artifact in (self, self._whole)
            )
            same = shown == everything
            self._digests[directory] = unfiltered.digest if same else hashlib.sha256(ascii(shown).encode()).hexdigest()
        return self._digests[directory]


def visible_changes(old: Artifact, new: Artifact, changed: set[str]) -> set[str] | None:
    """Given the paths that differ before filtering, returns those that may differ after it, or None if any may.

    A directory comes or goes with the last file in it that is not hidden.
    """
    if any(path.rpartition("/")[2] == _FILE_NAME for path in changed):
        return None
    above = {path[:at] for path in changed for at, character in enumerate(path) if character == "/"}
    return changed | {path for path in above if (old.entry(path) is None) != (new.entry(path) is None)}


def _below(directory: str, name: str) -> str:
    return f"{directory}/{name}" if directory else name


def _check_size(directory: str, visited: int) -> None:
    # The limit on depth is above the builder's own, because the builder's error says more.
    if directory.count("/") > MAX_DIRECTORY_DEPTH + 10 or visited > MAX_BUILD_FILES:
        message = f"the directories at {directory[:200]!r} are too many or too deep"
        raise SourceError(message, reason=Reason.LIMIT_EXCEEDED)


def lazy_entry(kind: Literal["file", "directory", "link"], size: int, digest: Callable[[], str]) -> TreeEntry:
    """Makes a TreeEntry that calls `digest` only when its digest is needed."""
    entry = _LazyEntry(kind, "", size)
    entry.compute_digest = digest
    return entry


class _LazyEntry(TreeEntry):
    """Defers hashing, so that asking whether the root is a directory does not read everything under it.

    TreeEntry is a tuple, so every method that would see the placeholder digest is overridden.
    """

    compute_digest: Callable[[], str]

    @property
    def digest(self) -> str:
        return self.compute_digest()

    def __iter__(self) -> Iterator[Any]:
        return iter((self.kind, self.digest, self.size))

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(TreeEntry(self.kind, self.digest, self.size))
