"""The guard on removed Apps, apart from any daemon."""

import pytest

from gitopsd.config.validation import validate
from gitopsd.core.fleet import departures, shards
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.common import Provenance
from tests.support.objects import manifest


def fleet(**sizes):
    """So many Apps of each AppSet, on two shards. Those of `files` have none, and `resources` are custom resources."""
    apps = {}
    for group, size in sizes.items():
        origin = {"files": Provenance(), "resources": Provenance("uid")}.get(group, Provenance(app_set=Key("n", group)))
        for number in range(size):
            labels = {"gitopsd.dev/shard": "ab"[number % 2]}
            spec = {"sourceRef": {"name": "git"}}
            app = validate(manifest("gitopsd.dev/v1", "App", f"{group}-{number}", labels=labels, spec=spec), "n", "")
            apps[app.key] = app.coming_from(origin)
    return shards.split(Configuration({}, apps), "a")


def held_after(*steps, apart=1):
    """How many removals are held after the last of these configurations."""
    seen = [departures.between(*steps[at : at + 2], at * apart) for at in range(len(steps) - 1)]
    counted = departures.joined(*seen, since=(len(seen) - 1) * apart - departures.WINDOW)
    return len(departures.too_many(counted, steps[-1]))


@pytest.mark.parametrize(
    ("steps", "held"),
    [
        pytest.param([{"files": 10}, {}], 10, id="five on each shard"),
        pytest.param([{"files": 12}, {"files": 6}], 0, id="half"),
        pytest.param([{"files": 5}, {}], 0, id="a few"),
        pytest.param([{"files": 10}, {"files": 7}, {"files": 4}], 6, id="in steps"),
        pytest.param([{"files": 10}, {"files": 5}, {"files": 10}, {"files": 9}], 0, id="after a return"),
        pytest.param([{"files": 10}, {"other": 30}], 10, id="replaced by others"),
        pytest.param([{"files": 40, "one": 6}, {"files": 39}], 6, id="one AppSet among many Apps"),
        pytest.param([{"files": 40, "one": 3, "two": 3}, {"files": 40}], 6, id="two small AppSets"),
        pytest.param([{"files": 40, "one": 5}, {"files": 40}], 0, id="one small AppSet"),
        pytest.param([{"resources": 40, "files": 6}, {"resources": 40}], 6, id="resources do not dilute"),
        pytest.param([{"resources": 40, "files": 2}, {"files": 1}], 0, id="resources do not count"),
    ],
)
def test_which_removals_are_held(steps, held):
    assert held_after(*(fleet(**sizes) for sizes in steps)) == held


def test_removals_that_are_far_apart_count_alone():
    assert held_after(fleet(files=10), fleet(files=5), fleet(), apart=departures.WINDOW + 1) == 0
