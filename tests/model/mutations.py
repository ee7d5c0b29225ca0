"""`make mutations`: the model must catch each of the bugs in mutants.py, and for the right reason."""

import re

import pytest

from tests.model.exploring import explore
from tests.model.test_model import SEED
from tests.model.world import LONG_SILENCE, World

VERDICTS = {
    "never_stripping": "unlike Git",
    "stripping_what_controllers_wrote": "tolerated field lost",
    "pruning_what_moved": "wrongly deleted: .* no sound commit has dropped",
    "never_pruning": "leaked",
    "ignoring_the_guard": "wrongly deleted: .* too many others",
    "missing_deletions": r"unlike Git|wrong status|wrong release: .* lacks \['",
    "rewriting_for_ever": "still writing",
    "renewing_every_value_with_a_lost_one": "secret changed unasked",
    "overlooking_a_narrowing": "foreign data lost",
    "retrying_a_failure_for_an_unused_variable": "came back: .* which has failed",
    "forgetting_pins_at_the_start": "came back",
    "removing_any_number_of_apps": "wrongly deleted: .* too many other Apps",
}


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("mutation", VERDICTS)
def test_the_model_catches(cluster, gitops, tools, mutation):
    tools.need("helm")
    world = World(cluster, gitops, mutation=mutation, patience=30)

    def look_longer():
        if mutation == "rewriting_for_ever":
            world.quiet_period(LONG_SILENCE)  # As in the soak: a slow loop has gaps that pass for a short silence.

    with pytest.raises(AssertionError) as caught:
        explore(world, SEED, rounds=6, is_enough=look_longer)
    verdict = str(caught.value).partition("\n\nSeed")[0]
    print(f"\n{mutation}, after {world.ran.total()} actions: {verdict}")
    assert re.search(VERDICTS[mutation], verdict), caught.value
