"""What `run --flux` and Flux's own controllers ask of the API server in ten minutes without a change."""

import time

from bench.model import Figure, Measure, Reading, Scenario
from bench.setups import in_place

_SECONDS = 600
_SERVERS_OWN = ("", "endpoints", "endpointslices")


def _requests(running: in_place.Running) -> Reading:
    """Ten minutes are the resources' `interval`. Only in the second ten is each reconciled once by either contender."""
    time.sleep(max(_SECONDS - running.start.value, 0))
    before = running.place.cluster.traffic()
    time.sleep(_SECONDS)
    traffic = running.place.cluster.traffic().since(before)
    running.readiness.wait("Kustomization", len(running.place.apps))
    return Reading(sum(count for one, count in traffic.counts.items() if one.resource not in _SERVERS_OWN), traffic)


_OURS = Measure("quiet", in_place.OURS, _requests, "requests")
_THEIRS = Measure("Flux", in_place.THEIRS, _requests, "requests")

SCENARIO = Scenario(210, (Figure("requests of any kind in ten quiet minutes", _OURS, _THEIRS),), on_request=True)
