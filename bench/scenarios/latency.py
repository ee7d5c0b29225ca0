"""A first sync of a cluster in another region. kubectl sends one request at a time, and takes minutes."""

from dataclasses import replace
from typing import TypeVar

from bench.errors import require
from bench.link import Link
from bench.model import Figure, Measure, Reading, Scenario, Setup
from bench.setups import kubectl, one_app
from bench.workplace import Workplace

T = TypeVar("T")

_ROUND_TRIP = 0.05


def _far_away(setup: Setup[T]) -> Setup[T]:
    def prepare(place: Workplace) -> T:
        link = place.cleanup.enter_context(Link(place.sandbox.url, _ROUND_TRIP).opened())
        place.environment["KUBECONFIG"] = str(place.kubeconfig_through(link))
        return setup.prepare(place)

    return replace(setup, name=f"{setup.name}-far-away", prepare=prepare)


def _first_apply(applied: kubectl.Applied) -> Reading:
    require(applied.first.value > applied.place.options.objects * _ROUND_TRIP, "the link did not delay kubectl")
    return applied.first


_SYNC = Measure("first sync", _far_away(one_app.VALIDATING), lambda synced: synced.first)
_KUBECTL = Measure("kubectl on the same link", _far_away(kubectl.SETUP), _first_apply)

SCENARIO = Scenario(35, (Figure("first `sync`, validating, with 50 ms to the API server", _SYNC, _KUBECTL, 0.15),))
