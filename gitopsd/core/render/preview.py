"""What builds read in place of live state, when `plan` or `build` looks at a change that is not merged yet."""

from collections.abc import Callable
from dataclasses import dataclass, field

from gitopsd.core.objects.identity import Json, Key, ObjectId
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.source import Source


@dataclass
class Preview:
    """In a daemon and in `sync` it stays empty."""

    artifact_of: Callable[[Source], Artifact | None] = lambda _: None
    """Gives the files that stand in for a Source. One that gets None is fetched."""
    data: dict[ObjectId, Callable[[Json | None], Json | None]] = field(default_factory=dict)
    """For each ConfigMap or Secret that the change writes or deletes, what it makes of the live object."""
    secrets: dict[Key, frozenset[str]] = field(default_factory=dict)
    """For each App, the values to mask besides those that its build finds, such as its parent's in its spec."""
    has_cluster: bool = True

    def read(self, object_id: ObjectId, read_live: Callable[[], Json | None]) -> Json | None:
        """Returns a ConfigMap or a Secret. The live one is read in any case, so that the reader's rights decide."""
        live = read_live() if self.has_cluster else None
        return self.data[object_id](live) if object_id in self.data else live
