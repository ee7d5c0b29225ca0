"""Shows the part of a commit or an archive that a Source selects, by `sparseCheckout`, `ignore` and `defaultIgnore`."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_BUILD_FILES, MAX_DIRECTORY_DEPTH
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, TreeEntry
from gitopsd.core.spec.source import SourceSpec
from gitopsd.core.syntax import ignore_rules
from gitopsd.core.syntax.ignore_rules import Rule
from gitopsd.source.filtered import FilteredArtifact, lazy_entry

_GIT_FILES = ".git/ .gitignore .gitmodules .gitattributes"
_USUALLY_NEEDLESS = (
    "*.jpg *.jpeg *.gif *.png *.wmv *.flv *.tar.gz *.zip .goreleaser.yml .sops.yaml .flux.yaml .github/ .circleci/ "
    ".travis.yml .gitlab-ci.yml appveyor.yml .drone.yml cloudbuild.yaml codeship-services.yml codeship-steps.yml"
)
_MOST_DIGESTS = 20_000


class Memo:
    """What is known of the directories in one Source's revisions, by digest, so that a commit costs what it changes.

    It has no use with a working copy, where a digest costs more than the search that it would spare.
    """

    def __init__(self) -> None:
        self.ruleless: set[str] = set()
        """The directories with no rule in any .sourceignore below them."""
        self.digests: dict[Hashable, str] = {}
        """The digest of what is shown of a directory."""


def selected(whole: Artifact, spec: SourceSpec, memo: Memo | None = None) -> Artifact:
    """Raises SourceError if `sparseCheckout` names a path that is not there.

    The ignore rules of a composed Source are left for after the copies.
    """
    for path in spec.sparse_checkout:
        if whole.entry(path.rstrip("/")) is None:
            raise SourceError(f"sparseCheckout names {path!r}, which the commit does not have")
    files = _Sparse(whole, spec.sparse_checkout) if spec.sparse_checkout else whole
    return files if spec.compose else without_ignored(files, spec, memo)


def without_ignored(whole: Artifact, spec: SourceSpec, memo: Memo | None = None) -> Artifact:
    if not spec.url:
        return _Copied(whole, spec, memo) if spec.ignore or spec.default_ignore else whole
    return _AsInFlux(whole, spec, memo) if spec.default_ignore else FilteredArtifact(whole, spec.ignore)


def left_out_by(whole: Artifact, spec: SourceSpec) -> Callable[[str], bool]:
    """Returns a test of whether the Source would show nothing of a directory, whatever that holds."""
    shown = _Sparse(whole, spec.sparse_checkout) if spec.sparse_checkout else whole
    filtered = FilteredArtifact(shown, spec.ignore)
    return lambda directory: shown.entry(directory) is None or filtered.hides_all_of(directory)


def below(directory: str, name: str) -> str:
    return f"{directory}/{name}" if directory and name else directory or name


def digest_of_children(artifact: Artifact, directory: str) -> str:
    inside = [(name, *(artifact.entry(below(directory, name)) or ())) for name in artifact.children(directory)]
    return hashlib.sha256(ascii(inside).encode()).hexdigest()


class _Sparse:
    """As in Flux, a path is shown if its text starts with one of the given ones: `apps` also selects `apps-old`."""

    def __init__(self, whole: Artifact, starts: tuple[str, ...]) -> None:
        self.revision = whole.revision
        self._whole, self._starts = whole, starts

    def entry(self, path: str) -> TreeEntry | None:
        if path.startswith(self._starts):
            return self._whole.entry(path)
        if not self._is_on_the_way(path) or (entry := self._whole.entry(path)) is None:
            return None
        return (
            lazy_entry("directory", 0, lambda: digest_of_children(self, path)) if entry.kind == "directory" else entry
        )

    def children(self, directory: str) -> Sequence[str]:
        if directory.startswith(self._starts):
            return self._whole.children(directory)
        if not self._is_on_the_way(directory):
            raise SourceError(f"{directory!r} is outside of sparseCheckout")
        return [name for name in self._whole.children(directory) if self.entry(below(directory, name))]

    def read(self, path: str) -> bytes:
        if not path.startswith(self._starts):
            raise SourceError(f"{path!r} is outside of sparseCheckout")
        return self._whole.read(path)

    def _is_on_the_way(self, directory: str) -> bool:
        return not directory or any(start.startswith(f"{directory}/") for start in self._starts)


class _AsInFlux(FilteredArtifact):
    """Also hides what Flux leaves out of its archives: links, submodules that were not fetched, and Git's own files.

    Flux's list of images, archives and CI files applies only if the Source has no rule of its own anywhere.
    """

    def __init__(self, whole: Artifact, spec: SourceSpec, memo: Memo | None = None) -> None:
        super().__init__(whole, spec.ignore)
        self._is_on, self._memo = spec.default_ignore, memo
        self._git_files, self._needless = (_rules(text * self._is_on) for text in (_GIT_FILES, _USUALLY_NEEDLESS))

    def _is_hidden(self, path: str, entry: TreeEntry) -> bool:
        return (self._is_on and entry.kind in ("link", "submodule")) or super()._is_hidden(path, entry)

    def _rules_in(self, directory: str) -> tuple[Rule, ...]:
        return self._git_files + super()._rules_in(directory)

    def _excludes(self, path: str, suffix: str) -> bool | None:
        if ignore_rules.excludes(self._needless, path + suffix) and not self._has_rules:
            return True
        return super()._excludes(path, suffix)

    def _digest(self, directory: str, unfiltered: TreeEntry) -> str:
        if self._memo is None:
            return super()._digest(directory, unfiltered)
        known, key = (
            self._memo.digests,
            (directory, unfiltered.digest, self._rules_of_files(directory), self._has_rules),
        )
        if (digest := known.get(key)) is None:
            if len(known) > _MOST_DIGESTS:
                known.clear()
            digest = known[key] = super()._digest(directory, unfiltered)
        return digest

    @cached_property
    def _has_rules(self) -> bool:
        if self._own_rules:
            return True
        known, searched, ahead = self._memo.ruleless if self._memo else None, [], [""]
        for count, path in enumerate(ahead):
            if count > MAX_BUILD_FILES or path.count("/") > MAX_DIRECTORY_DEPTH:
                message = "there are too many or too deep files to look for a .sourceignore; set `ignore`"
                raise SourceError(message, reason=Reason.LIMIT_EXCEEDED)
            entry = self._whole.entry(path)
            if entry is None or entry.kind != "directory" or (known is not None and entry.digest in known):
                continue
            if self._read_rules(path):
                return True
            searched.append(entry)
            ahead += (below(path, name) for name in self._whole.children(path))
        if known is not None:
            if len(known) > _MOST_DIGESTS:
                known.clear()
            known.update(entry.digest for entry in searched)
        return False


class _Copied(_AsInFlux):
    """A .sourceignore that was copied has had its effect in the Source that it came from, and has none here."""

    def _read_rules(self, directory: str) -> tuple[Rule, ...]:
        return ()

    @cached_property
    def _has_rules(self) -> bool:
        return bool(self._own_rules)


@cache
def _rules(patterns: str) -> tuple[Rule, ...]:
    return ignore_rules.parse(patterns.replace(" ", "\n"))
