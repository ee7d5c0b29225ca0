"""`handback`, which needs only the stored state: neither a daemon nor the configuration."""

import contextlib
from collections.abc import Iterator, Sequence

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.configuration import EMPTY, find_named
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.spec.settings import Settings
from gitopsd.reconcile import handback
from gitopsd.runtime.services import CurrentConfiguration, Role, Services, connect


def hand_back(settings: Settings, names: Sequence[str]) -> Iterator[tuple[Key, list[ObjectId] | GitopsdError]]:
    """Yields each App with the objects that were given back, or with its failure. No name stands for every App."""
    role = Role(settings.most_concurrency - 1)
    with contextlib.closing(Services(settings, CurrentConfiguration(EMPTY), connect(settings), role)) as services:
        stored = sorted(services.inventories.apps())
        suspended = []
        for app in dict.fromkeys(find_named(name, stored, "App with objects") for name in names) or stored:
            try:
                handback.suspend(services, app)
                suspended.append(app)
            except GitopsdError as error:
                yield app, error
        for app in suspended:
            try:
                yield app, handback.give_objects(services, app)
            except GitopsdError as error:
                yield app, error
