"""Judges the objects that left Git, and deletes those that nothing speaks for."""

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial

from gitopsd.core.fields.markers import markers_of
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.prune import (
    PruneAction,
    PruneRules,
    StaleObject,
    Verdict,
    former_users,
    holds,
    judge,
    terminating,
)
from gitopsd.core.objects import kinds
from gitopsd.core.objects.api_status import ApiStatus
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
from gitopsd.core.plan.live_object import LiveObject, finalizers_of, summarize
from gitopsd.core.status import Action, ChangeSetEntry
from gitopsd.core.text import listed, shorten
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.ledger import InventoryTransaction
from gitopsd.runtime.clusters.live_cache import LiveCache
from gitopsd.runtime.services import Services
from gitopsd.ssa import contents
from gitopsd.ssa.delete import ChangedError, delete
from gitopsd.state.format import ROLE_LABEL


@dataclass(frozen=True)
class Occupants:
    client: ClusterClient
    claims: Claims
    owner: Owner
    staying: Collection[ObjectId]
    """The App's own objects that are desired, held or kept."""

    def of(self, container: ObjectId) -> list[ObjectId]:
        """Raises ApiError where the contents cannot be listed."""
        reader = self.client.reader
        if container.group_kind == NAMESPACE:
            found = self._wanted(
                [ObjectId(*CONFIG_MAP, container.name, "")], lambda found: found.namespace == container.name
            )
            return found or self._protected(contents.in_namespace(reader, self.client.discovery, container.name))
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
        self,
        services: Services,
        live: LiveCache,
        client: ClusterClient,
        txn: InventoryTransaction,
        claims: Claims,
        rules: PruneRules,
    ) -> None:
        self._services, self._client, self._txn, self._claims, self._rules = services, client, txn, claims, rules
        self._records, self._live = txn.records, live
        self._stale_objects: dict[ObjectId, StaleObject] = {}
        self._verdicts: dict[ObjectId, Verdict] = {}
        self._resources: dict[ObjectId, Resource] = {}
        self._rediscovered: set[str] = set()
        self._is_defined = cache(partial(contents.is_defined, client.reader))
        self._approved: set[ObjectId] = set()
        self.entries: dict[ObjectId, ChangeSetEntry] = {}
        self.blocked = ""
        """Why deletions wait for another App to be mended."""
        self.waiting = False
        self.retry = False
        self.too_many = False
        self.newly_held = False

    def decide(self, surroundings: Surroundings) -> None:
        self._services.pool.each(self._look_at, self._txn.stale())
        desired_uids = {record.uid for record in self._records.values() if not record.stale}
        for object_id, stale_object in self._stale_objects.items():
            is_alias = stale_object.live is not None and stale_object.live.uid in desired_uids
            self._verdicts[object_id] = Verdict(PruneAction.FORGET) if is_alias else judge(stale_object, self._rules)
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
            if any(entry.action is Action.FAILED for entry in self.entries.values() if entry.id in self._stale_objects):
                for object_id in ids:
                    self._row(object_id, Action.SKIPPED, "not deleted, as another object could not be pruned")
                continue
            if stage == kinds.DEFINITIONS:
                ids = [object_id for object_id in ids if self._is_vacant(object_id)]
            if not dry:
                self._services.pool.each(self._delete, ids)
            for object_id in ids if dry else ():
                self._row(object_id, Action.PRUNED)

    def only_report(self, why: str) -> None:
        for object_id in self._doomed():
            self._row(object_id, Action.SKIPPED, why)
            self.entries[object_id] = replace(self.entries[object_id], drifted=True)

    def unsettled_share(self) -> dict[str, int]:
        """What the next pass measures the pending deletions against, as fields of the inventory."""
        stored, stale_objects = self._txn.stored, self._stale_objects.values()
        pruned = sum(entry.action is Action.PRUNED for entry in self.entries.values() if entry.id in self._approved)
        forgotten = sum(
            self._verdicts[item.id].action is PruneAction.FORGET for item in stale_objects if _was_settled(item)
        )
        return {"baseline": max(stored.baseline - forgotten, 0), "released": self._released() + pruned}

    def _released(self) -> int:
        """Held objects can also go by hand, or by a process that died before it stored anything."""
        return self._txn.stored.released + sum(map(_went_while_held, self._stale_objects.values()))

    def _doomed(self) -> list[ObjectId]:
        return [object_id for object_id, verdict in self._verdicts.items() if verdict.action is PruneAction.DELETE]

    def _look_at(self, object_id: ObjectId) -> None:
        record = self._records[object_id]
        try:
            self._stale_objects[object_id] = StaleObject(object_id, record, self._sight(object_id, record.api_version))
        except ApiError as error:
            self.retry = True
            message = shorten(f"left Git, but it is unknown whether it still exists: {error.message}")
            self.entries[object_id] = ChangeSetEntry(
                object_id, record.api_version, Action.FAILED, message=message, stale=True
            )

    def _sight(self, object_id: ObjectId, api_version: str) -> LiveObject | None:
        """None: confirmed absent."""
        client, live = self._client, self._live
        if resource := client.discovery.at_any_version(client.reader, api_version, object_id.kind):
            live.subscribe(client, resource, object_id.namespace)
            if isinstance(summary := live.get(resource.api_version, object_id), LiveObject):
                self._resources[object_id] = resource
                return summary
            # A version that is no longer served would answer 404 for an object that exists.
            if resource.api_version not in self._rediscovered:
                client.discovery.forget(resource.api_version)
                self._rediscovered.add(resource.api_version)
            resource = client.discovery.at_any_version(client.reader, api_version, object_id.kind)
        if resource is None and self._is_defined(*object_id.group_kind):
            raise ApiError(ApiStatus(404, "its CRD exists, but serves no version"))
        if resource is None or resource.namespaced != bool(object_id.namespace):
            return None
        self._resources[object_id] = resource
        found = client.reader.get(resource, object_id.namespace, object_id.name)
        return None if found is None else summarize(found, self._services.digest)

    def _ask_other_apps(self) -> None:
        if not (doomed := self._doomed()):
            return
        claimants, app_set = self._claims.claimants(doomed), self._claims.failing_app_set()
        # A child App whose directory goes with it cannot be built, and would block its own removal.
        leaving = {Key(found.namespace, found.name) for found in doomed if found.group_kind == _APP}
        for object_id in doomed:
            if claimant := claimants.get(object_id):
                self._verdicts[object_id] = Verdict(PruneAction.WAIT, f"is moving to the App {claimant}")
            elif app_set is not None:
                why = f"the Apps of the AppSet {app_set} are not all known, and one may have been given"
                self._verdicts[object_id] = Verdict(PruneAction.WAIT, f"left Git, but {why} it")
                self.blocked, self.retry = f"deletions wait: {why} the objects", True
            elif unbuildable_claimant := self._claims.unbuildable_claimant(
                object_id, self._records[object_id].left_after, leaving
            ):
                why = f"the App {unbuildable_claimant.app.key} cannot be built, and may have been given"
                self._verdicts[object_id] = Verdict(PruneAction.WAIT, f"left Git, but {why} it")
                self.blocked = shorten(f"deletions wait: {why} the objects ({unbuildable_claimant.problem})")
                self.retry = True

    def _hold(self, surroundings: Surroundings) -> None:
        deletable = [self._stale_objects[object_id] for object_id in self._doomed()]
        held, self.too_many = holds(deletable, self._total(), self._rules.guard, self._released())
        if surroundings.approve:
            # What the user was shown, if anything was; a commit that came since must not slip through with it.
            shown = {object_id for object_id, record in self._txn.stored.records.items() if record.held}
            for object_id in held.keys() & (shown or held.keys()):
                self._records[object_id] = replace(self._records[object_id], approved=True)
                del held[object_id]
            self.too_many = self.too_many and bool(held)
        self._approved = {stale_object.id for stale_object in deletable if self._records[stale_object.id].approved}
        for object_id, why in held.items():
            self._verdicts[object_id] = Verdict(PruneAction.HOLD, why)

    def _total(self) -> int:
        """The App's objects before these deletions. What it gave away or left running earlier does not dilute them."""
        stored = self._txn.stored
        total = stored.baseline
        for object_id, stale_object in self._stale_objects.items():
            if self._verdicts[object_id].action is PruneAction.DELETE:
                total += not stale_object.record.manifest  # Never verified, so the baseline lacks it.
            elif _was_settled(stale_object) and stored.records.get(object_id, stale_object.record).stale:
                total -= 1
        return total

    def _await_rollouts(self, not_rolled_over: Collection[ObjectId]) -> None:
        users = former_users(self._records)
        for object_id in self._doomed():
            if rolling := [workload for workload in users.get(object_id, ()) if workload in not_rolled_over]:
                self._verdicts[object_id] = Verdict(PruneAction.WAIT, f"pruned once {listed(rolling)} has rolled over")

    def _conclude(self, object_id: ObjectId, verdict: Verdict, approve_command: str) -> None:
        record, is_held = self._records[object_id], verdict.action is PruneAction.HOLD
        self.waiting |= verdict.action is PruneAction.WAIT
        self.newly_held |= is_held and not record.held
        if is_held:
            self._row(object_id, Action.HELD, f"{verdict.why}; to delete it, run: {approve_command}")
        elif verdict.why and (record.uid or verdict.action is not PruneAction.FORGET):
            self._row(object_id, Action.SKIPPED, verdict.why)
        if verdict.action is PruneAction.FORGET:
            del self._records[object_id]
        elif record.held != is_held:
            self._records[object_id] = replace(record, held=is_held)

    def _is_vacant(self, object_id: ObjectId) -> bool:
        """Deleting a Namespace or a CRD takes everything in it along."""
        going = {
            other
            for other, stale_object in self._stale_objects.items()
            if self._verdicts[other].action is PruneAction.DELETE
            or (stale_object.live and stale_object.live.health is Health.TERMINATING)
        }
        occupants = Occupants(self._client, self._claims, self._rules.owner, self._records.keys() - going)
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
        judged = self._stale_objects[object_id].live
        assert judged is not None

        def is_as_judged(live: Json) -> bool:
            now = summarize(live, self._services.digest)
            return (now.uid, now.owner, now.prune_marker) == (judged.uid, judged.owner, judged.prune_marker)

        try:
            sensitive = self._records[object_id].sensitive
            left = delete(self._client, self._resources[object_id], object_id, is_as_judged, sensitive=sensitive)
        except ChangedError:
            self.retry = True
            self._row(object_id, Action.SKIPPED, "changed hands or markers just now, and is judged again")
        except ApiError as error:
            self.retry = True
            self._row(object_id, Action.FAILED, shorten(f"cannot be deleted: {error.message}"))
        else:
            self._row(object_id, Action.PRUNED, terminating(finalizers_of(left)) if left else "")
            self.entries[object_id] = replace(
                self.entries[object_id], health=Health.TERMINATING if left else Health.NOT_FOUND
            )
            if left is None:
                del self._records[object_id]

    def _row(self, object_id: ObjectId, action: Action, message: str = "") -> None:
        stale_object = self._stale_objects[object_id]
        health = stale_object.live.health if stale_object.live else Health.NOT_FOUND
        self.entries[object_id] = ChangeSetEntry(
            object_id, stale_object.record.api_version, action, health, message, stale=True
        )

    def expires_in(self) -> float | None:
        """Until an entry can go that is kept only in case another process is about to create its object."""
        absent = (
            item.record for item in self._stale_objects.values() if item.live is None and item.id in self._records
        )
        return min((record.expected_until + 1 - time.time() for record in absent), default=None)


def _went_while_held(stale_object: StaleObject) -> bool:
    return stale_object.record.held and (stale_object.live is None or stale_object.live.health is Health.TERMINATING)


def _was_settled(stale_object: StaleObject) -> bool:
    """Whether it counts in the baseline, and not among the released objects."""
    return bool(stale_object.record.manifest) and not _went_while_held(stale_object)
