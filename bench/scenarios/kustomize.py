"""The same objects, with each App an overlay on one shared base."""

from bench import workload
from bench.model import Figure, Measure, Scenario, Setup
from bench.setups import fleet, kubectl
from bench.workplace import Workplace


def _prepare(place: Workplace) -> fleet.Fleet:
    place.install("kustomize")
    place.write(workload.shared_base())
    return fleet.start(place, workload.overlay)


_OVERLAYS = Setup("kustomize", _prepare)
_START = Measure("start to ready", _OVERLAYS, lambda running: running.start)
_CHANGE = Measure("trigger to applied", _OVERLAYS, fleet.Fleet.change_one_app)
_PEAK = Measure("peak memory", _OVERLAYS, fleet.Fleet.peak_memory, "MiB")

SCENARIO = Scenario(
    110,
    (
        Figure("{apps} kustomize Apps on a shared base: daemon start to ready", _START, kubectl.FIRST, 1.8),
        Figure("{apps} kustomize Apps: trigger to one changed App applied", _CHANGE, kubectl.FOUR_OBJECTS, 1.5),
        Figure("{apps} kustomize Apps: the daemon's peak memory", _PEAK),
    ),
)
