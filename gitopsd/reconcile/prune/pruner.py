"""Judges the objects that left Git, and deletes those that nothing speaks for."""

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial

from gitopsd.core.fields.markers import markers_of
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.prune import Departure, Fate, Rules, Verdict, former_users, holds, judge, terminating
from gitopsd.core.objects import kinds
from gitopsd.core.objects.api_status import Refusal
from gitopsd.core.objects.identity import (
    CONFIG_MAP,
    FIELD_MANAGER,
    NAMESPACE,
    Json,
    Key,
    ObjectId,
    Owner,
    dig,
    id_of,
    owner_of,
)
from gitopsd.core.objects.resource import CRDS, Resource
from gitopsd.core.plan.live_object import Sighting, finalizers_of, sight
from gitopsd.core.status import Action, ObjectOutcome
from gitopsd.core.text import listed, shorten
from gitopsd.kube.cluster_client import Target
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.ledger import Ledger
from gitopsd.runtime.clusters.live_cache import Live
from gitopsd.runtime.services import Engine
from gitopsd.ssa import contents
from gitopsd.ssa.delete import ChangedError, delete
from gitopsd.state.format import ROLE_LABEL


@dataclass(frozen=True)
class Occupants:
    target: Target
    claims: Claims
    owner: Owner
    staying: Collection[ObjectId]
    """The App's own objects that are desired, held or kept."""

    def of(self, container: ObjectId) -> list[ObjectId]:
        """Raises ApiError where the contents cannot be listed."""
        reader = self.target.reader
        if container.group_kind == NAMESPACE:
            found = self._wanted(
                [ObjectId(*CONFIG_MAP, container.name, "")], lambda found: found.namespace == container.name
            )
            return found or self._protected(contents.in_namespace(reader, self.target.discovery, container.name))
        definition = reader.get(CRDS, "", container.name) or {}
        kind = (dig(definition, "spec", "group"), dig(definition, "spec", "names", "kind"))
        found = self._wanted([container], lambda object_id: object_id.group_kind == kind)
        return found or self._protected(contents.defined_by(reader, definition))

    def _wanted(self, like: list[ObjectId], is_inside: Callable[[ObjectId], bool]) -> list[ObjectId]:
        """By Apps that may write such objects. What any other App has applied protects itself by its labels."""
        others = (object_id for wants in self.claims.of_others(like) for object_id in wants.ids)
        return sorted(filter(is_inside, {*self.staying, *others}))

    def _protected(self, objects: Iterable[Json]) -> list[ObjectId]:
        return [id_of(obj) for obj in objects if not obj["metadata"].get("deletionTimestamp") and self._protects(obj)]

    def _protects(self, obj: Json) -> bool:
        """It is marked, is some installation's state, or was applied for an App that this process may not know."""
        if markers_of(obj).prune == "disabled" or ROLE_LABEL in (obj["metadata"].get("labels") or {}):
            return True
        applied = any(entry.get("manager") == FIELD_MANAGER for entry in obj["metadata"].get("managedFields") or ())
        labelled = owner_of(obj)
        return applied and labelled is not None and not self.owner.owns(labelled)


_APP = ("gitopsd.dev", "App")


@dataclass(frozen=True)
class Surroundings:
    """What the App's desired objects mean for those that left."""

    not_rolled_over: Collection[ObjectId] = ()
    approve: bool = False
    approve_command: str = ""


class Pruning:
    def __init__(
        self, engine: Engine, live: Live, target: Target, ledger: Ledger, claims: Claims, rules: Rules
    ) -> None:
        self._engine, self._target, self._ledger, self._claims, self._rules = engine, target, ledger, claims, rules
        self._records, self._live = ledger.records, live
        self._departures: dict[ObjectId, Departure] = {}
        self._verdicts: dict[ObjectId, Verdict] = {}
        self._resources: dict[ObjectId, Resource] = {}
        self._rediscovered: set[str] = set()
        self._is_defined = cache(partial(contents.is_defined, target.reader))
        self._approved: set[ObjectId] = set()
        self.rows: dict[ObjectId, ObjectOutcome] = {}
        self.blocked = ""
        """Why deletions wait for another App to be mended."""
        self.waiting = False
        self.retry = False
        self.too_many = False
        self.newly_held = False

    def decide(self, surroundings: Surroundings) -> None:
        self._engine.fanout.each(self._look_at, self._ledger.departed())
        desired_uids = {record.uid for record in self._records.values() if not record.departed}
        for object_id, departure in self._departures.items():
            is_alias = departure.seen is not None and departure.seen.uid in desired_uids
            self._verdicts[object_id] = Verdict(Fate.FORGET) if is_alias else judge(departure, self._rules)
        self._ask_other_apps()
        self._hold(surroundings)
        self._await_rollouts(surroundings.not_rolled_over)
        for object_id, verdict in self._verdicts.items():
            self._conclude(object_id, verdict, surroundings.approve_command)

    def carry_out(self, *, dry: bool) -> None:
        """In reverse order of creation. A failed deletion stops the stages after it."""
        doomed = self._doomed()
        if doomed and not dry and self._claims.may_be_outdated():
            self.retry = self.waiting = True
            for object_id in doomed:
                self._row(object_id, Action.SKIPPED, "not deleted yet, as a newer commit may have it")
            return
        for stage in sorted({kinds.stage_of(object_id) for object_id in doomed}, reverse=True):
            ids = [object_id for object_id in doomed if kinds.stage_of(object_id) == stage]
            if any(row.action is Action.FAILED for row in self.rows.values() if row.id in self._departures):
                for object_id in ids:
                    self._row(object_id, Action.SKIPPED, "not deleted, as another object could not be pruned")
                continue
            if stage == kinds.DEFINITIONS:
                ids = [object_id for object_id in ids if self._is_vacant(object_id)]
            if not dry:
                self._engine.fanout.each(self._delete, ids)
            for object_id in ids if dry else ():
                self._row(object_id, Action.PRUNED)

    def only_report(self, why: str) -> None:
        for object_id in self._doomed():
            self._row(object_id, Action.SKIPPED, why)
            self.rows[object_id] = replace(self.rows[object_id], drifted=True)

    def unsettled_share(self) -> dict[str, int]:
        """What the next pass measures the pending deletions against, as fields of the inventory."""
        stored, departures = self._ledger.stored, self._departures.values()
        pruned = sum(row.action is Action.PRUNED for row in self.rows.values() if row.id in self._approved)
        forgotten = sum(self._verdicts[item.id].fate is Fate.FORGET for item in departures if _was_settled(item))
        return {"baseline": max(stored.baseline - forgotten, 0), "released": self._released() + pruned}

    def _released(self) -> int:
        """Held objects can also go by hand, or by a process that died before it stored anything."""
        return self._ledger.stored.released + sum(map(_went_while_held, self._departures.values()))

    def _doomed(self) -> list[ObjectId]:
        return [object_id for object_id, verdict in self._verdicts.items() if verdict.fate is Fate.DELETE]

    def _look_at(self, object_id: ObjectId) -> None:
        record = self._records[object_id]
        try:
            self._departures[object_id] = Departure(object_id, record, self._sight(object_id, record.api_version))
        except ApiError as error:
            self.retry = True
            message = shorten(f"left Git, but it is unknown whether it still exists: {error.message}")
            self.rows[object_id] = ObjectOutcome(
                object_id, record.api_version, Action.FAILED, message=message, departed=True
            )

    def _sight(self, object_id: ObjectId, api_version: str) -> Sighting | None:
        """None: confirmed absent."""
        target, live = self._target, self._live
        if resource := target.discovery.at_any_version(target.reader, api_version, object_id.kind):
            live.subscribe(target, resource, object_id.namespace)
            if isinstance(seen := live.peek(resource.api_version, object_id), Sighting):
                self._resources[object_id] = resource
                return seen
            # A version that is no longer served would answer 404 for an object that exists.
            if resource.api_version not in self._rediscovered:
                target.discovery.forget(resource.api_version)
                self._rediscovered.add(resource.api_version)
            resource = target.discovery.at_any_version(target.reader, api_version, object_id.kind)
        if resource is None and self._is_defined(*object_id.group_kind):
            raise ApiError(Refusal(404, "its CRD exists, but serves no version"))
        if resource is None or resource.namespaced != bool(object_id.namespace):
            return None
        self._resources[object_id] = resource
        found = target.reader.get(resource, object_id.namespace, object_id.name)
        return None if found is None else sight(found, self._engine.digest)

    def _ask_other_apps(self) -> None:
        if not (doomed := self._doomed()):
            return
        claimants, app_set = self._claims.claimants(doomed), self._claims.failing_app_set()
        # A child App whose directory goes with it cannot be built, and would block its own removal.
        leaving = {Key(found.namespace, found.name) for found in doomed if found.group_kind == _APP}
        for object_id in doomed:
            if claimant := claimants.get(object_id):
                self._verdicts[object_id] = Verdict(Fate.WAIT, f"is moving to the App {claimant}")
            elif app_set is not None:
                why = f"the Apps of the AppSet {app_set} are not all known, and one may have been given"
                self._verdicts[object_id] = Verdict(Fate.WAIT, f"left Git, but {why} it")
                self.blocked, self.retry = f"deletions wait: {why} the objects", True
            elif doubter := self._claims.doubter(object_id, self._records[object_id].left_after, leaving):
                why = f"the App {doubter.app.key} cannot be built, and may have been given"
                self._verdicts[object_id] = Verdict(Fate.WAIT, f"left Git, but {why} it")
                self.blocked = shorten(f"deletions wait: {why} the objects ({doubter.problem})")
                self.retry = True

    def _hold(self, surroundings: Surroundings) -> None:
        deletable = [self._departures[object_id] for object_id in self._doomed()]
        held, self.too_many = holds(deletable, self._total(), self._rules.guard, self._released())
        if surroundings.approve:
            # What the user was shown, if anything was; a commit that came since must not slip through with it.
            shown = {object_id for object_id, record in self._ledger.stored.records.items() if record.held}
            for object_id in held.keys() & (shown or held.keys()):
                self._records[object_id] = replace(self._records[object_id], approved=True)
                del held[object_id]
            self.too_many = self.too_many and bool(held)
        self._approved = {departure.id for departure in deletable if self._records[departure.id].approved}
        for object_id, why in held.items():
            self._verdicts[object_id] = Verdict(Fate.HOLD, why)

    def _total(self) -> int:
        """The App's objects before these deletions. What it gave away or left running earlier does not dilute them."""
        stored = self._ledger.stored
        total = stored.baseline
        for object_id, departure in self._departures.items():
            if self._verdicts[object_id].fate is Fate.DELETE:
                total += not departure.record.manifest  # Never verified, so the baseline lacks it.
            elif _was_settled(departure) and stored.records.get(object_id, departure.record).departed:
                total -= 1
        return total

    def _await_rollouts(self, not_rolled_over: Collection[ObjectId]) -> None:
        users = former_users(self._records)
        for object_id in self._doomed():
            if rolling := [workload for workload in users.get(object_id, ()) if workload in not_rolled_over]:
                self._verdicts[object_id] = Verdict(Fate.WAIT, f"pruned once {listed(rolling)} has rolled over")

    def _conclude(self, object_id: ObjectId, verdict: Verdict, approve_command: str) -> None:
        record, is_held = self._records[object_id], verdict.fate is Fate.HOLD
        self.waiting |= verdict.fate is Fate.WAIT
        self.newly_held |= is_held and not record.held
        if is_held:
            self._row(object_id, Action.HELD, f"{verdict.why}; to delete it, run: {approve_command}")
        elif verdict.why and (record.uid or verdict.fate is not Fate.FORGET):
            self._row(object_id, Action.SKIPPED, verdict.why)
        if verdict.fate is Fate.FORGET:
            del self._records[object_id]
        elif record.held != is_held:
            self._records[object_id] = replace(record, held=is_held)

    def _is_vacant(self, object_id: ObjectId) -> bool:
        """Deleting a Namespace or a CRD takes everything in it along."""
        going = {
            other
            for other, departure in self._departures.items()
            if self._verdicts[other].fate is Fate.DELETE
            or (departure.seen and departure.seen.health is Health.TERMINATING)
        }
        occupants = Occupants(self._target, self._claims, self._rules.owner, self._records.keys() - going)
        try:
            staying = occupants.of(object_id)
        except ApiError as error:
            self.retry = self.waiting = True
            self._row(object_id, Action.SKIPPED, shorten(f"stays while its contents cannot be listed: {error.message}"))
            return False
        if staying:
            self._row(object_id, Action.SKIPPED, f"stays, as deleting it would take along {listed(staying)}")
        return not staying

    def _delete(self, object_id: ObjectId) -> None:
        judged = self._departures[object_id].seen
        assert judged is not None

        def is_as_judged(live: Json) -> bool:
            now = sight(live, self._engine.digest)
            return (now.uid, now.owner, now.prune_marker) == (judged.uid, judged.owner, judged.prune_marker)

        try:
            sensitive = self._records[object_id].sensitive
            left = delete(self._target, self._resources[object_id], object_id, is_as_judged, sensitive=sensitive)
        except ChangedError:
            self.retry = True
            self._row(object_id, Action.SKIPPED, "changed hands or markers just now, and is judged again")
        except ApiError as error:
            self.retry = True
            self._row(object_id, Action.FAILED, shorten(f"cannot be deleted: {error.message}"))
        else:
            self._row(object_id, Action.PRUNED, terminating(finalizers_of(left)) if left else "")
            self.rows[object_id] = replace(
                self.rows[object_id], health=Health.TERMINATING if left else Health.NOT_FOUND
            )
            if left is None:
                del self._records[object_id]

    def _row(self, object_id: ObjectId, action: Action, message: str = "") -> None:
        departure = self._departures[object_id]
        health = departure.seen.health if departure.seen else Health.NOT_FOUND
        self.rows[object_id] = ObjectOutcome(
            object_id, departure.record.api_version, action, health, message, departed=True
        )

    def expires_in(self) -> float | None:
        """Until an entry can go that is kept only in case another process is about to create its object."""
        absent = (item.record for item in self._departures.values() if item.seen is None and item.id in self._records)
        return min((record.expected_until + 1 - time.time() for record in absent), default=None)


def _went_while_held(departure: Departure) -> bool:
    return departure.record.held and (departure.seen is None or departure.seen.health is Health.TERMINATING)


def _was_settled(departure: Departure) -> bool:
    """Whether it counts in the baseline, and not among the released objects."""
    return bool(departure.record.manifest) and not _went_while_held(departure)
