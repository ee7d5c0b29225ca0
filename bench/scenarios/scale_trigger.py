"""One changed App among ten times the Apps."""

from bench import growth
from bench.model import Figure, Scenario
from bench.scenarios import trigger

_TITLE = "among {apps} Apps, against a tenth of them: trigger to one changed App applied"

SCENARIO = Scenario(290, (Figure(_TITLE, growth.grown(trigger.CHANGE), trigger.CHANGE, 1.5),))
