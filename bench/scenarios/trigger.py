"""A commit that changes one App's image, and a trigger for every App."""

from bench.model import Figure, Measure, Scenario
from bench.setups import fleet, kubectl

CHANGE = Measure("trigger to applied", fleet.PLAIN, fleet.Fleet.change_one_app)

SCENARIO = Scenario(
    80, (Figure("among {apps} Apps: trigger to one changed App applied", CHANGE, kubectl.FOUR_OBJECTS, 1),)
)
