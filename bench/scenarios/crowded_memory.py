"""The daemon's VmHWM beside objects that no App reads: 300 Secrets of 900 KB and 5,000 busy Pods for 1,000 Apps."""

from bench.model import Figure, Measure, Scenario
from bench.setups import crowd

_PEAK = Measure("peak memory in a crowd", crowd.CROWDED, crowd.Crowd.peak_memory, "MiB")
_TITLE = "the daemon's peak memory with {apps} Apps, beside unrelated large Secrets and busy Pods"

SCENARIO = Scenario(101, (Figure(_TITLE, _PEAK, target=160),))
