"""What an AppSet's generators may consult. Each answer is recorded, so that they run again only if one changes."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

from gitopsd.core.objects.identity import Key
from gitopsd.core.render.artifact import Artifact


class SourcePath(NamedTuple):
    """Stands for everything at or below one path of a Source."""

    source: Key
    path: str
    only_subdirectories: bool = False
    """Only the names of the directories directly inside it count."""


GeneratorDigests = dict[SourcePath, str | None]
"""A digest of each input that decided the parameters, or None for one that did not exist."""


class GeneratorInputs:
    """The generators' only way to the world outside the AppSet. One instance serves one run.

    A new kind of input needs a key type like `SourcePath`, a method that records it, and a case in `_digest`.
    """

    def __init__(self, artifact_of: Callable[[Key], Artifact]) -> None:
        self._artifact_of = artifact_of
        self.digests: GeneratorDigests = {}

    def source(self, source: Key, path: str, *, only_subdirectories: bool = False) -> Artifact:
        """Returns the Source's artifact. The caller may rely only on what this `SourcePath` stands for."""
        key = SourcePath(source, path, only_subdirectories)
        if key not in self.digests:
            self.digests[key] = self._digest(key)
        return self._artifact_of(source)

    def are_unchanged(self, earlier: GeneratorDigests) -> bool:
        """Returns whether every input of an earlier run still gives the same answer."""
        return all(self._digest(key) == digest for key, digest in earlier.items())

    def _digest(self, key: SourcePath) -> str | None:
        artifact = self._artifact_of(key.source)
        if (entry := artifact.entry(key.path)) is None:
            return None
        if not key.only_subdirectories or entry.kind != "directory":
            return f"{entry.kind} {entry.digest}"
        inside = (f"{key.path}/{name}".removeprefix("/") for name in artifact.children(key.path))
        directories = [path for path in inside if (found := artifact.entry(path)) and found.kind == "directory"]
        return hashlib.sha256(ascii(directories).encode()).hexdigest()
