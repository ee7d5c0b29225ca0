"""The rules: everything that Git, people, other controllers and accidents can do to the world."""

from tests.model.machine.accidents import AccidentRules
from tests.model.machine.decisions import DecisionRules
from tests.model.machine.manifests import ManifestRules
from tests.model.machine.releases import ReleaseRules


class Machine(ManifestRules, ReleaseRules, DecisionRules, AccidentRules):
    def __init__(self, world):
        self.world, self.oracle, self.replicas = world, world.oracle, world.replicas
        self.plans = {}
        """By App, the plan that a person has last looked at."""
        self.backup = None
