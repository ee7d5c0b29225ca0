"""Backs off from a writer that resets a field as soon as we restore it.

The first few writes follow at once. After that, each repair is followed by a pause three times as long as the last.
"""

from dataclasses import dataclass

_FREE_WRITES = 6
_FIRST_PAUSE = 4.0
_LONGEST_PAUSE = 300.0
_QUIET_PERIOD = 60.0


@dataclass(frozen=True, slots=True)
class Fight:
    """A run of repairs to the same fields of one object."""

    manifest: str
    """The digest of the manifest that is being restored. A new manifest ends the fight."""
    paths: frozenset[str]
    """The fields that the latest repair restored."""
    writes: int
    """How many writes the repairs have taken so far."""
    last_repair: float
    pause: float = 0.0
    """The seconds to wait after the latest repair."""

    @property
    def resumes_at(self) -> float:
        return self.last_repair + self.pause

    def is_over(self, now: float) -> bool:
        return now > self.resumes_at + _QUIET_PERIOD

    def continues(self, manifest: str, paths: frozenset[str], now: float) -> bool:
        """Whether a repair of these paths belongs to this fight."""
        return manifest == self.manifest and bool(paths & self.paths) and not self.is_over(now)


def after_repair(fight: Fight | None, manifest: str, paths: frozenset[str], writes: int, now: float) -> Fight:
    """Returns the fight after one more repair, which took `writes` writes. An unrelated repair starts a new one."""
    if fight is None or not fight.continues(manifest, paths, now):
        return Fight(manifest, paths, writes, now)
    writes += fight.writes
    pause = min(fight.pause * 3 or _FIRST_PAUSE, _LONGEST_PAUSE) if writes >= _FREE_WRITES else 0.0
    return Fight(manifest, paths, writes, now, pause)
