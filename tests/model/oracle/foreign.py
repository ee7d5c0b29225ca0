"""Nothing that the daemon does not manage loses data without an approval that named it.

Each write of the CRD is judged by what other people's resources held at that moment.
"""

import json
import threading
from typing import NamedTuple

from tests.model.catalogue import uid_of
from tests.model.oracle.judge import Judge, held_in
from tests.model.releases import GADGET_FIELDS, schema_of

_ITSELF = "its existence"


class Datum(NamedTuple):
    name: str
    uid: str
    field: str


def _taken_by(schema):
    return {_ITSELF, *GADGET_FIELDS} if schema is None else set(GADGET_FIELDS) - set(schema)


class ForeignData(Judge):
    SITUATIONS = (
        "a narrowing was held",
        "a CRD's deletion was held",
        "a rollback left a CRD with a field in use",
        "an approved loss",
        "a harmless narrowing",
        "a CRD's hold was declined",
    )

    def __init__(self, tree, seen, revisions):
        super().__init__(tree, seen)
        self._revisions, self._releases = revisions, {}
        self.lock = threading.Lock()
        """Keeps a write of a resource, and the record of it, apart from the judgement of a write of the CRD."""
        self._data, self._lost = {}, {}
        """By datum, how many lists preceded its write. `_lost` has those that went in this episode."""
        self._named, self._schema = set(), None
        self._lists = self._lists_before = 0
        """How often the daemon has begun to list the resources: by now, and by the start of the episode."""
        self._last_look = None
        """The number of its last list in this episode. It cannot know of what was written after that."""
        self._is_adrift = False
        self._remember(tree)

    def _remember(self, tree):
        self._releases[tree.releases["operator"].version] = tree.releases["operator"]

    def committed(self, tree):
        self._remember(tree)
        super().committed(tree)

    def written(self, gadget):
        name, fields = gadget["metadata"]["name"], (_ITSELF, *gadget["spec"].keys() & set(GADGET_FIELDS))
        own = [Datum(name, uid_of(gadget), field) for field in fields]
        others = {datum: when for datum, when in self._data.items() if datum.name != name}
        self._data = others | {datum: self._data.get(datum, self._lists) for datum in own}

    def listed(self, *, for_a_person):
        """A list that is made for a plan may overlap a reconcile, which goes by its own, earlier one."""
        self._lists += 1
        self._last_look = (self._last_look or self._lists_before + 1) if for_a_person else self._lists

    def redefined(self, schema):
        """`schema` is None for a deletion."""
        with self.lock:
            lost = {datum: when for datum, when in self._data.items() if datum.field in _taken_by(schema)}
            self._data = {datum: when for datum, when in self._data.items() if datum not in lost}
            self._lost |= {datum: when for datum, when in lost.items() if when < (self._last_look or float("inf"))}
            is_narrower = None not in (schema, self._schema) and set(self._schema) - set(schema)
            self.seen["a harmless narrowing"] += bool(is_narrower) and not lost
            self._schema = schema

    def approved(self, approval):
        if approval.app != "operator" or (approval.is_certain and not approval.names):
            return
        with self.lock:
            known = self._data | self._lost
        if plan := approval.plan:
            shown = json.dumps([row.get("destructive") for row in held_in(plan.report).values()])
            data, trees = [datum for datum in known if datum.name in shown], [plan.tree]
        else:
            # The approval itself makes one list. Without another since a write, no hold can have shown what it wrote.
            least = 2 if approval.is_certain else 1
            data, trees = [datum for datum, lists in known.items() if self._lists >= lists + least], self.trees
        self.seen["an approval left out a later resource"] += bool(approval.names) and len(data) < len(known)
        taken = {field for tree in trees for field in _taken_by(tree.releases["operator"].schema)}
        self._named |= {datum for datum in data if datum.field in taken}

    def declined(self, app, names, live):
        if app == "operator" and names != set():
            self._is_adrift = True
            self.seen["a CRD's hold was declined"] += bool(names)

    def backed_up(self):
        return set(self._named)

    def restored(self, memory, without, view):
        self._named |= memory
        self._is_adrift = True

    def harm(self, view):
        for datum in self._lost.copy().keys() - self._named:
            yield f"foreign data lost: {datum.field!r} of {datum.name}, which no approval named"

    def differences(self, view):
        for datum in self._data:
            gadget = view.gadgets.get(datum.name)
            if gadget is None or uid_of(gadget) != datum.uid or datum.field not in (_ITSELF, *gadget["spec"]):
                yield f"foreign data lost: {datum.field!r} of {datum.name}, and no write of the CRD is on record"
        found, wanted = schema_of(view.definition), self.head.releases["operator"].schema
        is_excused = view.held("operator") or self.head.troubles or self._is_adrift
        if found != wanted and self._follows(view) and not is_excused:
            yield f"unlike Git: the CRD has {found}, not {wanted}, and is not held"

    def conclude(self, view):
        wanted, standing = self.head.releases["operator"].schema, self._revisions.found("operator", view)
        is_at_stake = any(datum.field in _taken_by(wanted) for datum in self._data)
        if is_at_stake and view.held("operator"):
            self.seen["a CRD's deletion was held" if wanted is None else "a narrowing was held"] += 1
        if standing is not None and standing.how == "pinned":
            taken = _taken_by(self._releases[standing.version].schema)
            self.seen["a rollback left a CRD with a field in use"] += any(one.field in taken for one in self._data)
        self.seen["an approved loss"] += bool(self._lost)
        if self._follows(view):
            self._named = set()
            self._is_adrift &= schema_of(view.definition) != wanted
        self._lost, self._last_look, self._lists_before = {}, None, self._lists
        super().conclude(view)

    def _follows(self, view):
        standing = self._revisions.found("operator", view)
        return standing is not None and standing.how == "following"
