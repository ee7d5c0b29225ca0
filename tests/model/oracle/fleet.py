"""The objects of a removed App go with it, unless so many Apps were removed, over both shards, that each is held."""

from tests.model.oracle.judge import Judge
from tests.model.releases import MEMBERS


class Fleet(Judge):
    SITUATIONS = ("a mass removal was held", "a removed App's objects were deleted")

    def __init__(self, tree, seen):
        super().__init__(tree, seen)
        self._may_go, self._deleted, self._forgotten = set(), set(), set()

    def stays_put(self, name):
        return {tree.fleet.get(name) for tree in self.trees} in ({"default"}, {"other"})

    def committed(self, tree):
        super().committed(tree)
        # The removal is surely of too many only if the daemons can have seen nothing between all and none.
        if any(0 < len(earlier.fleet) < len(MEMBERS) for earlier in self.trees):
            self._may_go |= {name for earlier in self.trees for name in MEMBERS if name not in earlier.fleet}

    def about_to_approve(self, name):
        if any(name not in tree.fleet for tree in self.trees):
            self._may_go.add(name)

    def deleted(self, name):
        self._deleted.add(name)

    def backed_up(self):
        return set(self._may_go)

    def restored(self, memory, without, view):
        self._may_go |= memory
        self._forgotten = set(MEMBERS)

    def harm(self, view):
        for name in self._deleted - self._may_go:
            why = "which is in Git" if self.stays_put(name) else "with too many other Apps, and with no approval"
            yield f"wrongly deleted: the objects of {name}, {why}"

    def differences(self, view):
        for name in MEMBERS:
            report, exists = view.reports.get(name), f"ConfigMap/{name}" in view.released
            if name not in self.head.fleet:
                if report is not None:
                    yield f"behind: {name} has left Git, and is still an App"
                elif exists and name not in view.removed and name not in self._forgotten:
                    yield f"leaked: {name} was removed, and its objects are neither deleted nor reported"
            elif not (exists and report and report["ready"] and report["revision"] == view.revision):
                yield f"unlike Git: {name} {'has' if exists else 'lacks'} its object, and says {report}"

    def conclude(self, view):
        is_held = not self.head.fleet and not self._may_go and all(name in view.removed for name in MEMBERS)
        self.seen["a mass removal was held"] += is_held
        self.seen["a removed App's objects were deleted"] += len(self._deleted)
        self._deleted = set()
        self._may_go -= self.head.fleet.keys()
        self._forgotten -= self.head.fleet.keys()
        super().conclude(view)
