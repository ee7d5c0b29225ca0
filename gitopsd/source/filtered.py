"""A Snapshot less what `.sourceignore` files and the Source's `ignore` leave out."""

import hashlib
from collections.abc import Sequence

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_BUILD_FILES, MAX_DIRECTORY_DEPTH, MIB, format_size
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, RevisionInfo, TreeEntry
from gitopsd.core.syntax import ignore_rules
from gitopsd.core.syntax.ignore_rules import Rule
from gitopsd.source.lazy_entry import lazy_entry

_FILE_NAME = ".sourceignore"
_MAX_FILE_BYTES = MIB


class FilteredArtifact:
    """Looks only at the directories on the way to what is asked for."""

    def __init__(self, whole: Artifact, ignore: str) -> None:
        self._whole = whole
        self._own_rules = ignore_rules.parse(ignore)
        self._file_rules: dict[str, tuple[Rule, ...]] = {}
        self._searched: dict[str, bool] = {}
        self._digests: dict[str, str] = {}

    @property
    def revision(self) -> RevisionInfo:
        return self._whole.revision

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
        if self._verdict(path, ""):
            raise SourceError(f"{path!r} is ignored")
        return content

    def hides_all_of(self, directory: str) -> bool:
        return self._verdict(directory, "/") is True

    def _is_hidden(self, path: str, entry: TreeEntry) -> bool:
        if not path:
            return False
        verdict = self._verdict(path, "/" if entry.kind in ("directory", "submodule") else "")
        if verdict is None and entry.kind == "directory":
            if path not in self._searched:
                _check_size(path, len(self._searched))
                inside = (self.entry(_below(path, name)) for name in self._whole.children(path))
                self._searched[path] = all(found is None for found in inside)
            return self._searched[path]
        return verdict is not False

    def _verdict(self, path: str, suffix: str) -> bool | None:
        rules = self._rules_in(path.rpartition("/")[0])
        return ignore_rules.excludes(rules, path + suffix) if rules else False

    def _rules_in(self, directory: str) -> tuple[Rule, ...]:
        return self._rules_of_files(directory) + self._own_rules

    def _rules_of_files(self, directory: str) -> tuple[Rule, ...]:
        if directory not in self._file_rules:
            _check_size(directory, 0)
            inherited = self._rules_of_files(directory.rpartition("/")[0]) if directory else ()
            # As in git, a file inside an excluded directory cannot bring anything back.
            shut = bool(directory) and self.hides_all_of(directory)
            self._file_rules[directory] = inherited if shut else inherited + self._read_rules(directory)
        return self._file_rules[directory]

    def _read_rules(self, directory: str) -> tuple[Rule, ...]:
        path = _below(directory, _FILE_NAME)
        entry = self._whole.entry(path)
        if entry is None or entry.kind == "directory":
            return ()
        if entry.kind != "file":
            raise SourceError(f"{path!r} must be a regular file")
        if entry.size > _MAX_FILE_BYTES:
            raise SourceError(
                f"{path!r} is over the limit of {format_size(_MAX_FILE_BYTES)}", reason=Reason.LIMIT_EXCEEDED
            )
        try:
            return ignore_rules.parse(self._whole.read(path).decode("utf-8-sig", "surrogateescape"), directory)
        except ValueError as error:
            raise SourceError(f"{path!r}: {error}") from None

    def _digest(self, directory: str, unfiltered: TreeEntry) -> str:
        """Git's own while nothing below is left out."""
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


def _below(directory: str, name: str) -> str:
    return f"{directory}/{name}" if directory else name


def _check_size(directory: str, visited: int) -> None:
    # Above the builder's limit on depth, whose error says more.
    if directory.count("/") > MAX_DIRECTORY_DEPTH + 10 or visited > MAX_BUILD_FILES:
        raise SourceError(
            f"the directories at {directory[:200]!r} are too many or too deep", reason=Reason.LIMIT_EXCEEDED
        )
