"""The daemon's VmHWM. It comes after the other scenarios on this daemon, so that the peak covers those that ran."""

from bench.model import Figure, Measure, Scenario
from bench.setups import fleet

_PEAK = Measure("peak memory", fleet.PLAIN, fleet.Fleet.peak_memory, "MiB")

SCENARIO = Scenario(100, (Figure("the daemon's peak memory with {apps} Apps", _PEAK, target=130),))
