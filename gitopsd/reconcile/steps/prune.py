"""Judges the stale objects, which are those that left Git, and deletes them unless a rule protects them.

An object is deleted only if all of these agree: its own markers and owner, the other Apps' claims, the prune guard,
the workloads that may still use it and, for a Namespace or a CRD, what it contains.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fields.markers import markers_of
from gitopsd.core.health.status import Health
from gitopsd.core.inventory import prune
from gitopsd.core.inventory.prune import PruneAction, PruneRules, StaleObject, Verdict, judge
from gitopsd.core.objects import identity, kinds
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.identity import Json, Key, ObjectId, dig
from gitopsd.core.objects.resource import CRDS, Resource
from gitopsd.core.plan.live_object import LiveObject, finalizers_of, summarize
from gitopsd.core.spec.app import App
from gitopsd.core.status import Action, ChangeSetEntry
from gitopsd.core.text import listed, shorten
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.ssa import contents
from gitopsd.ssa.delete import ChangedError, delete
from gitopsd.state.format import ROLE_LABEL

_APP = ("gitopsd.dev", "App")


@dataclass
class PruneResult:
    approve_command: str = ""
    """What the user is told to run for a deletion that is held."""
    entries: dict[ObjectId, ChangeSetEntry] = field(default_factory=dict)
    blocked: str = ""
    """Why deletions wait for another App to be mended."""
    waiting: bool = False
    """A deletion waits for a rollout or for another App."""
    retry: bool = False
    newly_held: bool = False
    pending_share: tuple[int, int] | None = None
    """While deletions are pending: the inventory's `baseline` and `released`, which the guard measures them by."""
    wake_at: float | None = None
    """When a record can go that is kept only in case another process is about to create its object."""
    error: GitopsdError | None = None

    def sorted_entries(self) -> list[ChangeSetEntry]:
        return [self.entries[object_id] for object_id in sorted(self.entries)]


class Pruner:
    """Prunes once. It removes the records of objects that are gone, and the caller saves them."""

    def __init__(
        self,
        destination: Destination,
        txn: InventoryTransaction,
        claims: Claims,
        rules: PruneRules,
        approve_command: str,
    ) -> None:
        self._destination, self._client, self._claims = destination, destination.client, claims
        self._txn, self._records, self._rules = txn, txn.records, rules
        self._stale: dict[ObjectId, StaleObject] = {}
        self._verdicts: dict[ObjectId, Verdict] = {}
        self._resources: dict[ObjectId, Resource] = {}
        self._rediscovered: set[str] = set()
        self._has_definition: dict[tuple[str, str], bool] = {}
        self._result = PruneResult(approve_command)

    @classmethod
    def for_app(
        cls,
        app: App,
        destination: Destination,
        txn: InventoryTransaction,
        claims: Claims,
        state_namespace: str,
        is_daemon: bool,
    ) -> "Pruner":
        own_namespaces = {state_namespace, app.spec.namespace} if app.spec.create_namespace else {state_namespace}
        rules = PruneRules(destination.owner, app.spec.prune, app.spec.prune_guard, frozenset(own_namespaces), 0)
        command = f"gitopsd approve {app.key}" if is_daemon else f"gitopsd sync {app.key} --approve-prune"
        return cls(destination, txn, claims, rules, command)

    def prune(
        self,
        *,
        still_rolling: Collection[ObjectId] = (),
        approve: bool = False,
        dry_run: bool = False,
        report_only_because: str = "",
    ) -> PruneResult:
        """`still_rolling` are the workloads that have older Pods. With `report_only_because`, nothing is deleted."""
        result = self._result
        try:
            self._judge()
            self._ask_other_apps()
            is_too_many = self._require_approval(approve=approve)
            approved = {object_id for object_id in self._doomed() if self._records[object_id].approved}
            self._await_rollouts(still_rolling)
            for object_id, verdict in self._verdicts.items():
                self._note_verdict(object_id, verdict)
            if report_only_because:
                for object_id in self._doomed():
                    self._report(object_id, Action.SKIPPED, f"would be pruned, but {report_only_because}", drifted=True)
            else:
                self._delete_in_order(dry_run=dry_run)
        except GitopsdError as error:
            return replace(result, error=error)
        if is_too_many or result.waiting or result.retry:
            result.pending_share = self._pending_share(approved)
        absent = (one.record for one in self._stale.values() if one.live is None and one.id in self._records)
        if (expected_until := min((record.expected_until for record in absent), default=None)) is not None:
            result.wake_at = time.monotonic() + expected_until + 1 - time.time()
        return result

    def _doomed(self) -> list[ObjectId]:
        return [object_id for object_id, verdict in self._verdicts.items() if verdict.action is PruneAction.DELETE]

    def _judge(self) -> None:
        """Judges each stale object by itself."""
        rules = replace(self._rules, now=int(time.time()))
        self._destination.pool.each(self._look_at, self._txn.stale())
        desired_uids = {record.uid for record in self._records.values() if not record.stale}
        for object_id, stale in self._stale.items():
            # One object can be served by two API groups, and Git may have moved from one to the other.
            is_alias = stale.live is not None and stale.live.uid in desired_uids
            self._verdicts[object_id] = Verdict(PruneAction.FORGET) if is_alias else judge(stale, rules)

    def _look_at(self, object_id: ObjectId) -> None:
        record = self._records[object_id]
        try:
            self._stale[object_id] = StaleObject(object_id, record, self._read(object_id, record.api_version))
        except ApiError as error:
            self._result.retry = True
            message = shorten(f"left Git, but it is unknown whether it still exists: {error.message}")
            entry = ChangeSetEntry(object_id, record.api_version, Action.FAILED, message=message, stale=True)
            self._result.entries[object_id] = entry

    def _read(self, object_id: ObjectId, api_version: str) -> LiveObject | None:
        """Returns None only for an object that is confirmed absent."""
        client, cache, group_kind = self._client, self._destination.cluster.live, object_id.group_kind
        if resource := client.discovery.at_any_version(client.reader, api_version, object_id.kind):
            cache.subscribe(client, resource, object_id.namespace)
            if isinstance(live := cache.get(resource.api_version, object_id), LiveObject):
                self._resources[object_id] = resource
                return live
            # A version that is no longer served would answer 404 for an object that exists.
            if resource.api_version not in self._rediscovered:
                client.discovery.forget(resource.api_version)
                self._rediscovered.add(resource.api_version)
            resource = client.discovery.at_any_version(client.reader, api_version, object_id.kind)
        if resource is None:
            if group_kind not in self._has_definition:
                self._has_definition[group_kind] = contents.is_defined(client.reader, *group_kind)
            if self._has_definition[group_kind]:
                raise ApiError(ApiStatus(404, "its CRD exists, but serves no version"))
        if resource is None or resource.namespaced != bool(object_id.namespace):
            return None
        self._resources[object_id] = resource
        found = client.reader.get(resource, object_id.namespace, object_id.name)
        return None if found is None else summarize(found, self._destination.digest)

    def _ask_other_apps(self) -> None:
        """An object that another App wants, or may want, is left for that App to adopt."""
        if not (doomed := self._doomed()):
            return
        claims, result = self._claims, self._result
        claimants, app_set = claims.claimants(doomed), claims.failing_app_set()
        # A child App whose directory goes with it cannot be built, and would block its own removal.
        leaving = {Key(found.namespace, found.name) for found in doomed if found.group_kind == _APP}
        for object_id in doomed:
            if claimant := claimants.get(object_id):
                self._verdicts[object_id] = Verdict(PruneAction.WAIT, f"is moving to the App {claimant}")
                continue
            if app_set is not None:
                why = f"the Apps of the AppSet {app_set} are not all known, and one may have been given"
                result.blocked = f"deletions wait: {why} the objects"
            elif claim := claims.unbuildable_claimant(object_id, self._records[object_id].left_after, leaving):
                why = f"the App {claim.app.key} cannot be built, and may have been given"
                result.blocked = shorten(f"deletions wait: {why} the objects ({claim.problem})")
            else:
                continue
            self._verdicts[object_id] = Verdict(PruneAction.WAIT, f"left Git, but {why} it")
            result.retry = True

    def _require_approval(self, *, approve: bool) -> bool:
        """Holds the deletions that the guard wants approved. Returns whether too large a share of the App is held.

        The guard compares the deletions with the App's size before them. That size, and the number of held objects that
        have gone since, are stored between reconciles, so that approving some does not let the rest through.
        """
        deletable = [self._stale[object_id] for object_id in self._doomed()]
        held, is_too_many = prune.needing_approval(deletable, self._total(), self._rules.guard, self._released())
        if approve:
            # Only what the user was shown, if anything was: a commit that came since must not slip through with it.
            shown = {object_id for object_id, record in self._txn.stored.records.items() if record.held}
            for object_id in held.keys() & (shown or held.keys()):
                self._records[object_id] = replace(self._records[object_id], approved=True)
                del held[object_id]
        for object_id, why in held.items():
            self._verdicts[object_id] = Verdict(PruneAction.HOLD, why)
        return is_too_many and bool(held)

    def _total(self) -> int:
        """How many objects the App had before these deletions, less those it gave away or left running earlier."""
        stored = self._txn.stored
        total = stored.baseline
        for object_id, stale in self._stale.items():
            if self._verdicts[object_id].action is PruneAction.DELETE:
                if not stale.record.manifest:  # It was never verified, so the baseline lacks it.
                    total += 1
            elif _counts_in_baseline(stale) and stored.records.get(object_id, stale.record).stale:
                total -= 1
        return total

    def _released(self) -> int:
        """How many held objects have gone: approved, deleted by hand, or by a process that died before it saved."""
        return self._txn.stored.released + sum(map(_went_while_held, self._stale.values()))

    def _pending_share(self, approved: set[ObjectId]) -> tuple[int, int]:
        """The inventory's `baseline` and `released` for the next reconcile."""
        entries = self._result.entries
        pruned = sum(entry.action is Action.PRUNED for entry in entries.values() if entry.id in approved)
        counted = filter(_counts_in_baseline, self._stale.values())
        forgotten = sum(self._verdicts[stale.id].action is PruneAction.FORGET for stale in counted)
        return max(self._txn.stored.baseline - forgotten, 0), self._released() + pruned

    def _await_rollouts(self, still_rolling: Collection[ObjectId]) -> None:
        """A ConfigMap or a Secret stays while a workload's older Pods may read it."""
        users = prune.former_users(self._records)
        for object_id in self._doomed():
            if rolling := [workload for workload in users.get(object_id, ()) if workload in still_rolling]:
                self._verdicts[object_id] = Verdict(PruneAction.WAIT, f"pruned once {listed(rolling)} has rolled over")

    def _note_verdict(self, object_id: ObjectId, verdict: Verdict) -> None:
        """Reports an object that is not to be deleted, and updates its record."""
        record, is_held = self._records[object_id], verdict.action is PruneAction.HOLD
        if verdict.action is PruneAction.WAIT:
            self._result.waiting = True
        if is_held:
            self._result.newly_held = self._result.newly_held or not record.held
            message = f"{verdict.why}; to delete it, run: {self._result.approve_command}"
            self._report(object_id, Action.HELD, message, detail=verdict.why)
        elif verdict.why and (record.uid or verdict.action is not PruneAction.FORGET):
            self._report(object_id, Action.SKIPPED, verdict.why)
        if verdict.action is PruneAction.FORGET:
            del self._records[object_id]
        elif record.held != is_held:
            self._records[object_id] = replace(record, held=is_held)

    def _delete_in_order(self, *, dry_run: bool) -> None:
        """Takes the stages of creation in reverse. A deletion that fails stops the stages after it."""
        doomed, result = self._doomed(), self._result
        if doomed and not dry_run and self._claims.may_be_outdated():
            result.retry = result.waiting = True
            for object_id in doomed:
                self._report(object_id, Action.SKIPPED, "not deleted yet, as a newer commit may have it")
            return
        for stage in sorted({kinds.stage_of(object_id) for object_id in doomed}, reverse=True):
            ids = [object_id for object_id in doomed if kinds.stage_of(object_id) == stage]
            if any(entry.action is Action.FAILED for entry in result.entries.values() if entry.id in self._stale):
                for object_id in ids:
                    self._report(object_id, Action.SKIPPED, "not deleted, as another object could not be pruned")
                continue
            if stage == kinds.DEFINITIONS:
                ids = list(filter(self._takes_nothing_along, ids))
            if dry_run:
                for object_id in ids:
                    self._report(object_id, Action.PRUNED)
            else:
                self._destination.pool.each(self._delete, ids)

    def _takes_nothing_along(self, container: ObjectId) -> bool:
        """Deleting a Namespace or a CRD deletes everything in it. Reports the container if it has to stay."""
        try:
            blockers = self._deletion_blockers(container)
        except ApiError as error:
            self._result.retry = self._result.waiting = True
            message = shorten(f"stays while its contents cannot be listed: {error.message}")
            self._report(container, Action.SKIPPED, message)
            return False
        if blockers:
            self._report(container, Action.SKIPPED, f"stays, as deleting it would take along {listed(blockers)}")
        return not blockers

    def _deletion_blockers(self, container: ObjectId) -> list[ObjectId]:
        """The contents that an App wants or, failing those, the live contents that protect themselves."""
        reader = self._client.reader
        if container.group_kind == identity.NAMESPACE:
            wanted = self._wanted_by_apps(ObjectId(*identity.CONFIG_MAP, container.name, ""))
            if inside := [object_id for object_id in wanted if object_id.namespace == container.name]:
                return inside
            objects = contents.in_namespace(reader, self._client.discovery, container.name)
        else:
            definition = reader.get(CRDS, "", container.name) or {}
            kind = (dig(definition, "spec", "group"), dig(definition, "spec", "names", "kind"))
            if inside := [object_id for object_id in self._wanted_by_apps(container) if object_id.group_kind == kind]:
                return inside
            objects = contents.defined_by(reader, definition)
        return [identity.id_of(obj) for obj in objects if self._is_protected(obj)]

    def _wanted_by_apps(self, like: ObjectId) -> list[ObjectId]:
        """This App's objects that stay, and all those of the Apps that may write an object like this one."""
        going = {*self._doomed(), *(stale.id for stale in self._stale.values() if _is_terminating(stale))}
        others = (object_id for claim in self._claims.of_others([like]) for object_id in claim.ids)
        return sorted({*(self._records.keys() - going), *others})

    def _is_protected(self, obj: Json) -> bool:
        """Whether it is marked, is some installation's state, or was applied for an App that we may not know."""
        metadata = obj["metadata"]
        if metadata.get("deletionTimestamp"):
            return False
        if markers_of(obj).prune == "disabled" or ROLE_LABEL in (metadata.get("labels") or {}):
            return True
        managers = {entry.get("manager") for entry in metadata.get("managedFields") or ()}
        labelled = identity.owner_of(obj)
        return identity.FIELD_MANAGER in managers and labelled is not None and not self._rules.owner.owns(labelled)

    def _delete(self, object_id: ObjectId) -> None:
        """Deletes the object only if it still has the UID, the owner and the marker by which it was judged."""
        judged = self._stale[object_id].live
        assert judged is not None

        def is_unchanged(obj: Json) -> bool:
            now = summarize(obj, self._destination.digest)
            return (now.uid, now.owner, now.prune_marker) == (judged.uid, judged.owner, judged.prune_marker)

        try:
            sensitive = self._records[object_id].sensitive
            left = delete(self._client, self._resources[object_id], object_id, is_unchanged, sensitive=sensitive)
        except ChangedError:
            self._result.retry = True
            self._report(object_id, Action.SKIPPED, "changed hands or markers just now, and is judged again")
        except ApiError as error:
            self._result.retry = True
            self._report(object_id, Action.FAILED, shorten(f"cannot be deleted: {error.message}"))
        else:
            if left is None:
                self._report(object_id, Action.PRUNED, health=Health.NOT_FOUND)
                del self._records[object_id]
            else:
                message = prune.terminating(finalizers_of(left))
                self._report(object_id, Action.PRUNED, message, health=Health.TERMINATING)

    def _report(self, object_id: ObjectId, action: Action, message: str = "", **more: Any) -> None:
        """Takes further fields of the entry."""
        stale = self._stale[object_id]
        health = stale.live.health if stale.live else Health.NOT_FOUND
        entry = ChangeSetEntry(object_id, stale.record.api_version, action, health, message, stale=True)
        self._result.entries[object_id] = replace(entry, **more)


def _is_terminating(stale: StaleObject) -> bool:
    return stale.live is not None and stale.live.health is Health.TERMINATING


def _went_while_held(stale: StaleObject) -> bool:
    return stale.record.held and (stale.live is None or _is_terminating(stale))


def _counts_in_baseline(stale: StaleObject) -> bool:
    """An object that went while it was held counts among the released ones instead."""
    return bool(stale.record.manifest) and not _went_while_held(stale)
