"""No generated secret changes unasked.

A value is asked to change by `rotate`, by an approval that names its Secret, and by the loss of its last copy.
"""

import contextlib
from types import SimpleNamespace

from tests.model.oracle.judge import Judge
from tests.model.releases import HOLDERS, value_of


class GeneratedSecrets(Judge):
    SITUATIONS = (
        "a Secret was rewritten, and kept its value",
        "a value outlasted the loss of another random object",
        "a value was rotated",
        "a lost value was renewed",
        "a replacement was held",
        "a replacement was approved",
    )

    def __init__(self, tree, seen, revisions):
        super().__init__(tree, seen)
        self._revisions, self.lost_a_neighbour = revisions, False
        self._values = {}
        """By Secret, as it was last written."""
        self._changed = {}
        """By value, the Secret in which it has changed since the last quiet period."""
        self._asked = {}
        """By value, the situation in which it may change."""
        self._owed = {}
        """By Secret, what it held when a rotation was accepted."""

    def written(self, secret):
        name, value = secret["metadata"]["name"], value_of(secret)
        before, self._values[name] = self._values.get(name), value
        self.seen["a Secret was rewritten, and kept its value"] += before == value
        if before not in (None, value):
            self._changed[HOLDERS[name]] = name

    def deleted(self, name):
        self._changed[HOLDERS[name]] = name

    def about_to_lose(self, name, live):
        """`name` is KIND/NAME. The value is lost unless another Secret has it, and has the same."""
        self.lost_a_neighbour = True
        if which := HOLDERS.get(name.removeprefix("Secret/")):
            copies = [f"Secret/{other}" for other in HOLDERS if HOLDERS[other] == which]
            if not any(copy != name and copy in live for copy in copies):
                self._asked[which] = "a lost value was renewed"

    @contextlib.contextmanager
    def rotating(self, name):
        before, answer = self._values[name], SimpleNamespace(status=0)
        yield answer
        if not 400 <= answer.status < 500:
            self._asked[HOLDERS[name]] = "a value was rotated"
        if answer.status == 200:
            self._owed[name] = before

    def approved(self, approval):
        if approval.may_cover("shop", "api"):
            self._asked["token"] = "a replacement was approved"

    def restored(self, memory, without, view):
        self._owed = {}

    def harm(self, view):
        for which, name in self._changed.copy().items():
            if which not in self._asked:
                yield f"secret changed unasked: the {which} in Secret/{name}"

    def differences(self, view):
        values = {name: value_of(secret) for name in HOLDERS if (secret := view.released.get(f"Secret/{name}"))}
        for name, value in values.items():
            if value != self._values.get(name):
                yield f"secret changed unasked: Secret/{name} has a value of which no write is on record"
        if self._is_kept_up(view):
            if values["db"] != values["db-url"]:
                yield "secret torn: Secret/db and Secret/db-url have different passwords"
            yield from (f"not rotated: Secret/{name}" for name, old in self._owed.items() if values[name] == old)

    def conclude(self, view):
        self.seen.update(self._asked[which] for which in self._changed)
        self.seen["a replacement was held"] += "api" in view.held("shop")
        is_at_stake = self.lost_a_neighbour and "password" not in self._asked
        self.seen["a value outlasted the loss of another random object"] += is_at_stake
        if self._is_kept_up(view):
            self._asked, self._owed = {}, {}
        self._changed, self.lost_a_neighbour = {}, False
        super().conclude(view)

    def _is_kept_up(self, view):
        """Whether the daemon has by now done all that was asked of it. If not, the requests stay open."""
        standing = self._revisions.found("shop", view)
        is_rolled_back = view.reports["shop"]["reason"] == "RolledBack"
        return standing is not None and (standing.how in ("following", "pinned") or is_rolled_back)
