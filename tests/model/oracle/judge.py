"""What the oracle's judges have in common, and what they are shown."""

from dataclasses import dataclass
from typing import NamedTuple


def held_in(report):
    """The rows that await approval, by name."""
    return {row["name"]: row for row in report["objects"] if row["action"] == "held"}


@dataclass
class View:
    """The cluster at one moment, and what the daemons say of it."""

    plain: dict
    """By name, the objects in the namespace of the plain manifests."""
    released: dict
    """By KIND/NAME, those in the namespace of the releases and the fleet."""
    definition: dict | None
    gadgets: dict
    revision: str
    reports: dict
    removed: dict

    def held(self, app):
        return held_in(self.reports[app])


class Approval(NamedTuple):
    app: str
    names: set
    is_certain: bool
    """If not, anything that the App held may have been approved."""
    plan: object
    """The plan that it was bound to, if any."""

    def may_cover(self, app, name):
        return self.app == app and (name in self.names or not self.is_certain)


class Judge:
    """Judges one subject. The daemon may see any of an episode's commits and skip the others.

    So an outcome is allowed if some such choice leads to it, and each episode starts from the state in which the last
    one was found to end.
    """

    SITUATIONS = ()
    """The keys of `seen` that a run must reach, or the judge has had nothing to judge."""

    def __init__(self, tree, seen):
        self.trees, self.seen = [tree], seen

    @property
    def head(self):
        return self.trees[-1]

    def committed(self, tree):
        self.trees.append(tree)

    def approved(self, approval):
        pass

    def declined(self, app, names, live):
        pass

    def backed_up(self):
        """Returns what `restored` is to be told of this moment."""

    def restored(self, memory, without, view):
        """The stored state is set back to a backup, less the inventory of the App `without`."""

    def harm(self, view):
        """What must not be so at any moment. The view is read first, so every write in it is on record."""
        return ()

    def differences(self, view):
        """What must end by itself."""
        return ()

    def conclude(self, view):
        """Starts the next episode."""
        self.trees = [self.head]
