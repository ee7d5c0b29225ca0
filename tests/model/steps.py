"""Steps, and how a seed becomes a series of them.

No draw depends on the state of the world, so a seed always gives the same steps. A rule picks its object by position
among those that suit it.
"""

import random
from typing import NamedTuple

RULES = {}
"""By name: how often the rule comes in a round, and how each of its arguments is drawn."""
_LONGEST_EPISODE = 12
_PAUSES = (0, 0, 0.02, 0.1, 0.4)


class Step(NamedTuple):
    rule: str
    arguments: dict
    pause: float = 0
    """Seconds until the next step, which vary the races."""


def step(rule, **arguments):
    return Step(rule, arguments)


def rule(weight=1, **draws):
    """Marks a method of the machine. It returns what it did, or None if it found nothing to act on."""

    def register(method):
        RULES[method.__name__] = weight, draws
        return method

    return register


def one_of(*choices):
    return lambda chance: chance.choice(choices)


def list_of(item, least, most):
    return lambda chance: [item(chance) for _ in range(chance.randint(least, most))]


def map_of(key, value, least, most):
    return lambda chance: {key(chance): value(chance) for _ in range(chance.randint(least, most))}


picks = one_of(*range(12))
either = one_of(False, True)


def picked(items, pick):
    return items[pick % len(items)] if items else None


def draw_round(seed, number):
    """Episodes that together have each rule as often as its weight says."""
    chance, episodes = random.Random(f"{seed}/{number}"), []
    names = [name for name, (weight, _) in sorted(RULES.items()) for _ in range(weight)]
    chance.shuffle(names)
    steps = [
        Step(name, {key: draw(chance) for key, draw in RULES[name][1].items()}, chance.choice(_PAUSES))
        for name in names
    ]
    while steps:
        length = chance.randint(1, _LONGEST_EPISODE)
        episodes.append(steps[:length])
        del steps[:length]
    return episodes
