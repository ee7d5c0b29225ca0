"""The guard on removed Apps: decides when so many have left the configuration that deleting their objects must wait.

It counts over the Apps of all shards, and over all that left within `WINDOW`. Apps that are custom resources do not
count, as each of those is deleted by name.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from gitopsd.core.fleet.conditions import resource_uid
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.inventory.prune import is_too_many
from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.app import App, PruneGuard

WINDOW = 600.0
"""Removals count together if they are at most so many seconds apart."""
_GUARD = PruneGuard()
_ONLY_THE_SHARE = PruneGuard.model_validate({"alwaysAllow": 0})


class Departure(NamedTuple):
    """What the guard has to know of an App that left."""

    at: float
    fleet: int
    """How many Apps the configuration had just before."""
    app_set: Key | None = None
    siblings: int = 0
    """How many of those its AppSet gave."""


def between(before: Configuration, after: Configuration, now: float) -> dict[Key, Departure]:
    """The counted Apps that `before` has in force, and `after` does not."""
    counted = {key: app.provenance.app_set for key, app in before.every_app.items() if not resource_uid(app)}
    sizes = Counter(filter(None, counted.values()))
    return {
        key: Departure(now, len(counted), app_set, sizes[app_set] if app_set else 0)
        for key, app_set in counted.items()
        if key not in after.every_app
    }


def is_configured(app: Key, configuration: Configuration) -> bool:
    """An App whose document has become invalid is not removed."""
    return app in configuration.every_app or ("App", app) in configuration.unusable


def joined(*found: Mapping[Key, Departure], since: float) -> dict[Key, Departure]:
    """Each App's latest departure, unless that was before `since`."""
    pairs = sorted((pair for some in found for pair in some.items()), key=lambda pair: pair[1].at)
    return {key: departure for key, departure in pairs if departure.at >= since}


def too_many(departures: Mapping[Key, Departure], configuration: Configuration) -> set[Key]:
    """The removed Apps whose objects may only be deleted after approval.

    That is all of them if they are too large a share of the fleet. Otherwise it is those of the AppSets that each lost
    too large a share, if together they are more than the few that are always allowed.
    """
    gone = {key: departure for key, departure in departures.items() if not is_configured(key, configuration)}
    if _exceeds(gone, [departure.fleet for departure in gone.values()], _GUARD):
        return set(gone)
    by_app_set = defaultdict(list)
    for key, departure in gone.items():
        if departure.app_set is not None:
            by_app_set[departure.app_set].append(key)
    held: set[Key] = set()
    for keys in by_app_set.values():
        if _exceeds(keys, [gone[key].siblings for key in keys], _ONLY_THE_SHARE):
            held.update(keys)
    return held if len(held) > _GUARD.always_allow else set()


def takes_most_objects(
    app: App, departures: Mapping[Key, Departure], configuration: Configuration, stored: Callable[[Key], Inventory]
) -> bool:
    """Whether the AppSet that stopped generating this App loses too large a share of its objects, by the App's guard.

    So a few large Apps are guarded as one App's deletions are. An AppSet that was deleted itself has no share to keep.
    """
    app_set = app.provenance.app_set
    if app_set not in configuration.app_sets or app.key not in departures:
        return False
    gone = [key for key, one in departures.items() if one.app_set == app_set and not is_configured(key, configuration)]
    siblings = (stored(key) for key, one in configuration.every_app.items() if one.provenance.app_set == app_set)
    older = (one for one in siblings if one.history and one.history[-1].time < departures[app.key].at)
    going = sum(_size(stored(key)) for key in gone)
    return is_too_many(going, going + sum(map(_size, older)), app.spec.prune_guard)


def _size(inventory: Inventory) -> int:
    return sum(not (record.hook or record.stray) for record in inventory.records.values())


def _exceeds(gone: Collection[Key], sizes: Collection[int], guard: PruneGuard) -> bool:
    """Apps that came in the same change do not enlarge the whole, or a wrong configuration would excuse itself."""
    return is_too_many(len(gone), max(len(gone), *sizes, 0), guard)
