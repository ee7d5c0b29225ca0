"""What the daemon asks of the API server when it has nothing to do."""

import time

from bench.errors import require
from bench.model import Figure, Measure, Reading, Scenario
from bench.setups import fleet

_IDLE_SECONDS = 10
# Long enough for work that outlasts the trigger's reply to show.
_AFTERMATH_SECONDS = 2


def _idle(running: fleet.Fleet) -> Reading:
    before = running.place.cluster.traffic()
    time.sleep(_IDLE_SECONDS)
    traffic = running.place.cluster.traffic().since(before)
    ready = sum(app["ready"] for app in running.daemon.report()["apps"])
    require(ready == len(running.place.apps), f"only {ready} Apps stayed ready")
    return Reading(traffic.managed, traffic)


def _unrelated_commit(running: fleet.Fleet) -> Reading:
    before = running.place.cluster.traffic()
    running.settle(running.place.commit({"README.md": "No App reads this file.\n"}))
    time.sleep(_AFTERMATH_SECONDS)
    traffic = running.place.cluster.traffic().since(before)
    return Reading(traffic.managed, traffic)


_IDLE = Measure("idle", fleet.PLAIN, _idle, "requests")
_UNRELATED = Measure("unrelated commit", fleet.PLAIN, _unrelated_commit, "requests")

SCENARIO = Scenario(
    70,
    (
        Figure(f"requests on managed objects in {_IDLE_SECONDS} s between interval reconciles", _IDLE, target=0),
        Figure("requests on managed objects after an unrelated commit and a trigger", _UNRELATED, target=0),
    ),
)
