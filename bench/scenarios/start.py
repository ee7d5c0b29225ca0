"""From starting the process, on an empty cluster and with an empty cache, until its API reports every App ready."""

from bench.model import Figure, Measure, Scenario
from bench.setups import fleet, kubectl

_START = Measure("start to ready", fleet.PLAIN, lambda running: running.start)

SCENARIO = Scenario(60, (Figure("daemon start to {apps} Apps ready", _START, kubectl.FIRST, 1.25),))
