"""Whom the engine tells of what its watches and fetches find."""

from collections.abc import Callable
from dataclasses import dataclass

from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.runtime.clusters.live_cache import Changed
from gitopsd.runtime.sources import SourceState


def _nothing(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Listeners:
    """Called on the threads of watches and fetches, so they must not block."""

    object_changed: Changed = _nothing
    autoscaler_changed: Callable[[ObjectId], None] = _nothing
    fetched: Callable[[SourceState, bool, float], None] = _nothing
    reference_changed: Callable[[ObjectId], None] = _nothing
    health_changed: Callable[[Key], None] = _nothing
    inventory_changed: Callable[[Key], None] = _nothing
