"""What an AppSet's generators may consult. Each answer is recorded, so that they run again only if one changes."""

from collections.abc import Callable
from typing import NamedTuple

from gitopsd.core.objects.identity import Key
from gitopsd.core.render.artifact import Artifact


class SourcePath(NamedTuple):
    """Stands for everything at or below one path of a Source."""

    source: Key
    path: str


GeneratorDigests = dict[SourcePath, str | None]
"""A digest of each input that decided the parameters, or None for one that did not exist."""


class GeneratorInputs:
    """The generators' only way to the world outside the AppSet. One instance serves one run.

    A new kind of input needs a key type like `SourcePath`, a method that records it, and a case in `_digest`.
    """

    def __init__(self, artifact_of: Callable[[Key], Artifact]) -> None:
        self._artifact_of = artifact_of
        self.digests: GeneratorDigests = {}

    def source(self, source: Key, path: str) -> Artifact:
        """Returns the Source's artifact. The caller may read only at or below `path`, which is recorded."""
        key = SourcePath(source, path)
        self.digests[key] = self._digest(key)
        return self._artifact_of(source)

    def are_unchanged(self, earlier: GeneratorDigests) -> bool:
        """Returns whether every input of an earlier run still gives the same answer."""
        return all(self._digest(key) == digest for key, digest in earlier.items())

    def _digest(self, key: SourcePath) -> str | None:
        entry = self._artifact_of(key.source).entry(key.path)
        return None if entry is None else f"{entry.kind} {entry.digest}"
