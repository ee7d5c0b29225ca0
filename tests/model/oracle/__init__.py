"""What the manual promises, worked out with none of the product's code.

The evidence is the cluster, the commits, people's requests, and the writes that the proxies saw the server carry out.
A daemon's own reports are only checked against that, or tell which of several allowed outcomes has come about.
"""

from collections import Counter

from tests.model.oracle.fleet import Fleet
from tests.model.oracle.foreign import ForeignData
from tests.model.oracle.generated import GeneratedSecrets
from tests.model.oracle.manifests import Manifests
from tests.model.oracle.revisions import Revisions

_OF_THE_RULES = (
    "a stored object was put back",
    "an action was bound to its plan",
    "an action was refused for a changed plan",
)


class Oracle:
    def __init__(self, tree):
        self.seen = seen = Counter()
        """How often each situation has come about."""
        self.manifests, self.revisions, self.fleet = Manifests(tree, seen), Revisions(tree, seen), Fleet(tree, seen)
        self.generated = GeneratedSecrets(tree, seen, self.revisions)
        self.foreign = ForeignData(tree, seen, self.revisions)
        # The last concludes last, as others ask it about the episode that ends.
        self._judges = (self.manifests, self.generated, self.foreign, self.fleet, self.revisions)

    def never_seen(self):
        situations = (*_OF_THE_RULES, *(name for judge in self._judges for name in judge.SITUATIONS))
        return [name for name in situations if not self.seen[name]]

    def committed(self, tree):
        for judge in self._judges:
            judge.committed(tree)

    def approved(self, approval):
        for judge in self._judges:
            judge.approved(approval)

    def declined(self, app, names, live):
        for judge in self._judges:
            judge.declined(app, names, live)

    def backed_up(self):
        return [judge.backed_up() for judge in self._judges]

    def restored(self, memories, without, view):
        for judge, memory in zip(self._judges, memories, strict=True):
            judge.restored(memory, without, view)

    def harm(self, view):
        return [line for judge in self._judges for line in judge.harm(view)]

    def differences(self, view):
        return [line for judge in self._judges for line in judge.differences(view)]

    def conclude(self, view):
        for judge in self._judges:
            judge.conclude(view)
