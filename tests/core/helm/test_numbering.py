import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitopsd.core.helm.numbering import next_position, surplus
from gitopsd.core.helm.record import Summary
from gitopsd.core.inventory.history import HelmRevision
from gitopsd.core.objects.helm import Operation
from gitopsd.core.render.helm_release import Position
from tests.core.support import seeded

INSTALL = Position()


def records(*statuses):
    return [Summary(number, status, f"uid-{number}") for number, status in enumerate(statuses, 1)]


def ours(operation, number, **more):
    place = {"name": "shop", "namespace": "shop", "storage_namespace": "shop"}
    return HelmRevision(**place, operation=operation, number=number, rendered_as=(number, False), **more)


@pytest.mark.parametrize(
    ("stored", "latest", "position"),
    [
        (records(), None, INSTALL),
        (records("failed"), None, Position(2, is_install=False)),
        (records("deployed", "pending-upgrade"), None, Position(3, is_install=False)),
        (records("superseded", "uninstalled"), None, INSTALL),
        # An install that was overtaken, and an upgrade.
        (records(), ours(Operation.INSTALL, 1), INSTALL),
        (records("deployed"), ours(Operation.UPGRADE, 2), Position(3, is_install=False)),
        # The records were deleted.
        (records(), ours(Operation.INSTALL, 1, status="deployed"), Position(2, is_install=False)),
        # An uninstall that has ended, one that has deleted the objects, and one that has not.
        (records(), ours(Operation.UNINSTALL, 1), INSTALL),
        (records("uninstalling"), ours(Operation.UNINSTALL, 1), INSTALL),
        (records("deployed"), ours(Operation.UNINSTALL, 1), Position(2, is_install=False)),
    ],
)
def test_the_next_revision_follows_both_the_records_and_our_history(stored, latest, position):
    assert next_position(stored, latest) == position


@seeded
@given(st.lists(st.sampled_from(["failed", "superseded"]), max_size=9), st.integers(0, 9), st.integers(0, 6))
def test_trimming_takes_the_oldest_and_spares_the_last_and_the_deployed(statuses, place, limit):
    statuses.insert(place, "deployed")
    stored = records(*statuses)
    going = surplus(stored, limit)
    needed = {stored[-1], stored[statuses.index("deployed")]}
    assert going == [record for record in stored if record not in needed][: len(going)]
    assert len(stored) - len(going) == (max(min(limit, len(stored)), len(needed)) if limit else len(stored))
