"""Finds out whether a chart reads the heartbeats of what it looks up, so that one which only counts Nodes is not built
again for each of them.

A template can reach a field by its name, or by printing or walking what holds it. So heartbeats do not matter to a
chart that names none of their fields, and that renders the same when they are left out.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from gitopsd.build.recipe import Rendering
from gitopsd.core.errors import BuildError
from gitopsd.core.objects.heartbeats import KEYS, has_heartbeats
from gitopsd.core.objects.identity import Json

T = TypeVar("T")

_NAMES_ONE = re.compile("|".join(KEYS).encode())


class Lookup(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str
    found: list[Json]


class Lookups:
    """Records the lookups of one run of helm as inputs of the build."""

    def __init__(self, rendering: Rendering, *, hides_heartbeats: bool = False) -> None:
        self._inputs, self.hides_heartbeats = rendering.inputs, hides_heartbeats
        self.with_heartbeats: list[Lookup] = []
        """These wait for `record_rest`, when it is known whether their heartbeats matter."""

    def add(self, lookup: Lookup) -> None:
        if any(map(has_heartbeats, lookup.found)):
            self.with_heartbeats.append(lookup)
        else:
            self._inputs.looked_up(*lookup, with_heartbeats=True)

    def record_rest(self, *, with_heartbeats: bool) -> None:
        for lookup in self.with_heartbeats:
            self._inputs.looked_up(*lookup, with_heartbeats=with_heartbeats)


def run_recording_lookups(
    run: Callable[[Lookups], T], chart: object, texts: Callable[[], Iterable[bytes]], rendering: Rendering
) -> T:
    """Returns the result of `run`, which renders the chart. `texts` yields all that may be a template or a value."""
    lookups, matter = Lookups(rendering), True

    def heartbeats_matter() -> bool:
        if any(map(_NAMES_ONE.search, texts())):
            return True
        try:
            return run(Lookups(rendering, hides_heartbeats=True)) != result
        except BuildError:
            return True

    try:
        result = run(lookups)
        if lookups.with_heartbeats:
            matter = rendering.once((run_recording_lookups, chart), heartbeats_matter)
        return result
    finally:
        lookups.record_rest(with_heartbeats=matter)
