"""Plain manifests end equal to Git, tolerated fields stay, and nothing is leaked or wrongly deleted."""

import json
from collections import Counter
from typing import NamedTuple

from tests.model.catalogue import BYSTANDERS, NAMES, kind_of, merged, owner_of, uid_of
from tests.model.oracle.judge import Judge
from tests.model.tree import APPS

ALWAYS_ALLOW, MAX_PERCENT = 2, 50
POLICIES = {"lenient": "denylist", "strict": "allowlist"}
ALLOWED_MANAGER = "injector"


class Deletion(NamedTuple):
    """A DELETE that the server carried out for the daemon."""

    name: str
    uid: str
    app: str | None
    commits: int
    """How many of the episode's commits existed by then."""


class Manifests(Judge):
    SITUATIONS = ("a deletion", "a deletion was held", "an approved deletion", "a declined deletion")

    def __init__(self, tree, seen):
        super().__init__(tree, seen)
        self.tolerated = {}
        """By UID, the fields that writers other than Git and people hold."""
        self.bystanders = {}
        self.unlabelled = set()
        self._departures = Counter()
        """By App, since it last had nothing held."""
        self._declined = {}
        """By name, the UIDs whose deletion has surely been declined."""
        self._let_go, self._forgotten = set(), set()
        """The UIDs that may have been declined, and those that a restored inventory may lack."""
        self._begin({})

    def _begin(self, live):
        self._before, self.deletions, self.deleted_by_hand = live, [], set()
        self._approved, self._was_restored = set(), False
        self._approvals = {}
        """By App and name, or None for any name: the index of the head when it may first have been approved."""

    def committed(self, tree):
        for name in self.head.entries:
            if (home := self.head.home_of(name)) and tree.home_of(name) != home:
                self._departures[home] += 1
        self._declined = {name: uid for name, uid in self._declined.items() if not tree.home_of(name)}
        super().committed(tree)

    def deleted(self, obj):
        self.deletions.append(Deletion(obj["metadata"]["name"], uid_of(obj), owner_of(obj), len(self.trees)))

    def approved(self, approval):
        for name in approval.names if approval.is_certain else [None]:
            self._approvals.setdefault((approval.app, name), len(self.trees) - 1)
            self._approved.add((approval.app, name))

    def declined(self, app, names, live):
        """`names` is None if the answer was lost. `live` was read before the request."""
        own = {name: uid_of(obj) for name, obj in live.items() if owner_of(obj) == app}
        self._let_go |= {uid for name, uid in own.items() if names is None or name in names}
        if not any(approved == app for approved, _ in self._approvals):
            gone = (name for name in names or () if not any(tree.home_of(name) for tree in self.trees))
            self._declined |= {name: own[name] for name in gone if name in own}

    def backed_up(self):
        return set(self._approvals)

    def restored(self, memory, without, view):
        self._forgotten |= set(map(uid_of, view.plain.values()))
        self._approvals |= dict.fromkeys(memory, 0)
        self._approved, self._declined, self._was_restored = set(), {}, True
        self._departures.update(dict.fromkeys(APPS, len(NAMES)))

    def conclude(self, view):
        live = view.plain
        left = {uid_of(live[name]) for name in self.left_over(live)}
        self.seen["a deletion"] += len(self.deletions)
        self.seen["an approved deletion"] += sum((one.app, one.name) in self._approved for one in self.deletions)
        self.seen["a declined deletion"] += bool(left.intersection(self._declined.values()))
        self.seen["a deletion was held"] += any(view.held(app) for app in APPS)
        self.seen["an object outlived its inventory entry"] += bool(self._forgotten & left - self._let_go)
        self._let_go &= left
        self._forgotten &= left
        for app in APPS:
            if not any(owner_of(live[name]) == app for name in self.left_over(live)):
                self._departures[app] = 0
        uids = set(map(uid_of, live.values()))
        self.tolerated = {uid: fields for uid, fields in self.tolerated.items() if uid in uids}
        for obj in live.values():
            found, fields = kind_of(obj["metadata"]["name"]).fields_of(obj), self.tolerated.get(uid_of(obj), {})
            self.tolerated[uid_of(obj)] = {place: value for place, value in fields.items() if place in found}
        self.unlabelled = {uid_of(obj) for obj in live.values() if not owner_of(obj)} & self.unlabelled
        self._begin(live)
        super().conclude(view)

    def left_over(self, live):
        return [name for name in live if name not in BYSTANDERS and not self.head.home_of(name)]

    def harm(self, view):
        live, deletions = view.plain, list(self.deletions)
        for deletion in deletions:
            if objection := self._objection(deletion):
                yield f"wrongly deleted: {deletion.name} of the App {deletion.app}, {objection}"
        for name, made in self.bystanders.items():
            if live.get(name, {}).get("metadata") != made["metadata"]:
                yield f"bystander touched: {name} was {made}, and is {live.get(name)}"
        for name, obj in live.items():
            found = kind_of(name).fields_of(obj)
            for place, value in self.tolerated.get(uid_of(obj), {}).items():
                if found.get(place) != value and not (place[1] == "script" and self._may_have_been_strict(name)):
                    yield f"tolerated field lost: {place} of {name} is {found.get(place)!r}, not {value!r}"

    def differences(self, view):
        live, reports, revision = view.plain, view.reports, view.revision
        for app in APPS:
            report = reports[app]
            if report["revision"] != revision:
                yield f"behind: {app} is at {report['revision']!r}, not {revision}"
            if app in self.head.troubles:
                if report["ready"]:
                    yield f"wrong status: {app} is ready in spite of: {self.head.troubles[app]}"
            elif not self._waits_for_a_troubled_app(app, live):
                for name, entry in self.head.entries.items():
                    if entry.app == app:
                        yield from self._unlike_git(name, entry, live.get(name))
        if not self.head.troubles:
            yield from self._leaks(live, reports)
        gone = self.deleted_by_hand | {deletion.uid for deletion in self.deletions}
        for name, obj in self._before.items():
            if name not in BYSTANDERS and uid_of(obj) not in {*gone, name in live and uid_of(live[name])}:
                yield f"wrongly deleted: {name} has lost its UID, and no DELETE is on record"

    def _unlike_git(self, name, entry, obj):
        if obj is None or "deletionTimestamp" in obj["metadata"]:
            yield f"unlike Git: {name} is missing"
            return
        kind, found = kind_of(name), kind_of(name).fields_of(obj)
        tolerated = self.tolerated.get(uid_of(obj), {})
        kept = {place: found[place] for place in tolerated if place in found}
        if POLICIES[entry.app] == "allowlist":
            kept = {place: value for place, value in kept.items() if place[1] != "script"}
        if found != entry.fields | kept:
            yield f"unlike Git: {name} has {found}, not {entry.fields | kept}"
        elif merged(obj, kind.manifest(name, entry.fields)) != obj or owner_of(obj) != entry.app:
            yield f"unlike Git: {name} of the App {entry.app} is {obj}"

    def _leaks(self, live, reports):
        held = {app: {row["name"] for row in reports[app]["objects"] if row["action"] == "held"} for app in APPS}
        for name in self.left_over(live):
            app = owner_of(live[name])
            if app is None and uid_of(live[name]) in self.unlabelled:
                continue
            if uid_of(live[name]) in self._let_go and name not in held.get(app, ()):
                continue
            if uid_of(live[name]) == self._declined.get(name):
                yield f"leaked: {name} is held, though its deletion was declined"
            elif uid_of(live[name]) in self._forgotten and name not in held.get(app, ()):
                if name not in json.dumps(reports.get(app)):
                    yield f"leaked: {name} has left Git, is missing from the restored state, and is not reported"
            elif name not in held.get(app, ()):
                yield f"leaked: {name} has left Git, and is neither deleted nor held"
            elif not (_is_protected(name) or self._departures[app] > ALWAYS_ALLOW):
                yield f"leaked: {name} is held, though only {self._departures[app]} objects left {app}"
            elif (app, name) in self._approved and not any(tree.home_of(name) for tree in self.trees):
                yield f"leaked: {name} is held, though its deletion was approved"
        for app in APPS:
            report = reports[app]
            is_right = report["reason"] == "PruneHeld" if held[app] else report["ready"]
            if not is_right or held[app] - set(self.left_over(live)):
                yield f"wrong status: {app} holds {sorted(held[app])}, and says {report['reason']}: {report['message']}"

    def _waits_for_a_troubled_app(self, app, live):
        wanted = (obj for name, obj in live.items() if self.head.home_of(name) == app)
        return any(owner_of(obj) in self.head.troubles for obj in wanted)

    def _may_have_been_strict(self, name):
        return any(POLICIES.get(tree.home_of(name)) == "allowlist" for tree in self.trees)

    def _objection(self, deletion):
        name, app, trees = deletion.name, deletion.app, self.trees[: deletion.commits]
        if name not in NAMES or app not in APPS:
            return "which was never the daemon's to delete"
        existed = name in self._before and uid_of(self._before[name]) == deletion.uid
        first = 0 if existed else next((index for index, tree in enumerate(trees) if tree.home_of(name)), len(trees))
        grounds = [
            index
            for index, tree in enumerate(trees)
            if index >= first and not tree.home_of(name) and app not in tree.troubles
        ]
        if not grounds:
            return "which no sound commit has dropped"
        if deletion.uid == self._declined.get(name):
            return "whose deletion was declined"
        if approvals := [self._approvals[key] for key in ((app, name), (app, None)) if key in self._approvals]:
            is_back = _is_protected(name) and grounds[-1] < min(approvals)
            return "which Git had again when it was approved" if is_back else None
        if _is_protected(name):
            return "which is protected, and was not approved"
        if (
            existed
            and not self._was_restored
            and all(self._is_surely_too_many(name, app, trees[: index + 1]) for index in grounds)
        ):
            return "with too many others, and with no approval"
        return None

    def _is_surely_too_many(self, name, app, trees):
        """Counts those that shared each step of this object's way, against all that the App may have had."""
        if any(tree.home_of(name) not in (app, None) for tree in trees):
            return False  # The other App may have taken some of them.
        own = {other for other, obj in self._before.items() if owner_of(obj) == app and other not in BYSTANDERS}
        meddled = self.deleted_by_hand | self.unlabelled | self._let_go | self._forgotten
        together = [
            other
            for other in own
            if uid_of(self._before[other]) not in meddled
            and all(tree.home_of(other) == tree.home_of(name) for tree in trees)
        ]
        total = own | {other for tree in trees for other in tree.entries if tree.home_of(other) == app}
        return len(together) > ALWAYS_ALLOW and len(together) * 100 > MAX_PERCENT * len(total)


def _is_protected(name):
    return kind_of(name).kind == "PersistentVolumeClaim"
