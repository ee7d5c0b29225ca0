"""`make soak`: the model for MINUTES, with one daemon that lives through all of it. Linux only."""

import itertools
import os
import random
import time

import pytest

from tests.model.exploring import explore
from tests.model.steps import RULES
from tests.model.tour import TOUR
from tests.model.usage import Usage, floors, growth, usage_of
from tests.model.world import LONG_SILENCE, World


@pytest.mark.timeout(0)
def test_the_promises_hold_and_nothing_piles_up(cluster, gitops, tools):
    tools.need("helm")
    minutes, seed = float(os.environ.get("MINUTES") or 30), int(os.environ.get("SEED") or random.randrange(10**6))
    print(f"\nSoaking for {minutes:g} minutes with SEED={seed}, in {gitops.directory}", flush=True)
    world = World(cluster, gitops, has_veteran=True, lifecycle=os.environ.get("LIFECYCLE") or "template")
    samples, began = [], time.monotonic()
    veteran, episodes = world.veteran, itertools.count(1 - len(TOUR))

    def is_enough():
        if (episode := next(episodes)) >= 0 and episode % 3 == 0:
            # A standby holds less, so the figures are taken while it leads.
            if world.leader() is not veteran:
                world.note("the second daemon is restarted, so that the first leads")
                world.replicas.all[1].end(gently=True)
            world.quiet_period(LONG_SILENCE)
            if world.leader() is veteran:
                samples.append(usage_of(veteran.process.pid))
                elapsed, term = (time.monotonic() - began) / 60, world.replicas.terms[veteran.name]
                print(f"{elapsed:5.1f} min, term {term}: {samples[-1]}", flush=True)
        return time.monotonic() - began > minutes * 60 and len(samples) >= 6

    try:
        explore(world, seed, is_enough=is_enough)
    finally:
        _print_counts(world)
    print(f"\nThe daemon that lived throughout led {world.replicas.terms[veteran.name]} terms. Its lowest figures:")
    print(" " * 14 + "".join(f"{name:>13}" for name in Usage._fields))
    for third, floor in zip(("first", "middle", "last"), floors(samples), strict=True):
        print(f"{third + ' third':<14}" + "".join(f"{figure:>13}" for figure in floor))
    assert not growth(samples)
    assert not world.oracle.never_seen()


def _print_counts(world):
    tables = {
        "Rules that acted": dict.fromkeys(RULES, 0) | world.ran,
        "Faults": world.replicas.happened,
        "Situations": dict.fromkeys(world.oracle.never_seen(), 0) | world.oracle.seen,
    }
    for title, counts in tables.items():
        print(f"\n{title}:", *(f"{count:6} {name}" for name, count in sorted(counts.items())), sep="\n")
