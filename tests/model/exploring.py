"""Runs the machine on a world. An episode is some steps, which pile up and race, and then a quiet period."""

import itertools
import time

from tests.model.machine import Machine
from tests.model.steps import draw_round
from tests.model.tour import TOUR
from tests.model.world import LONG_SILENCE


def episodes(seed, rounds=None):
    """The tour, and then that many random rounds, or rounds without end."""
    yield from TOUR
    for number in itertools.islice(itertools.count(), rounds):
        yield from draw_round(seed, number)


def explore(world, seed, rounds=None, is_enough=lambda: False):
    """`is_enough` is asked after each episode. A failure comes with the seed, the steps and the daemons' logs."""
    try:
        play(world, episodes(seed, rounds), is_enough)
    except Exception as error:
        again = f"Seed: {seed}. To take the same steps: make soak SEED={seed}"
        raise AssertionError(f"{error}\n\n{again}\n{world.account()}") from error


def play(world, script, is_enough=lambda: False):
    machine = Machine(world)
    world.quiet_period()
    for episode in script:
        for name, arguments, pause in episode:
            world.replicas.revive()
            world.note(f"{name} {arguments}")
            if (done := getattr(machine, name)(**arguments)) is not None:
                world.note(f"  did: {done}")
                world.ran[name] += 1
                time.sleep(pause)
        world.quiet_period()
        if is_enough():
            break
    world.quiet_period(LONG_SILENCE)
