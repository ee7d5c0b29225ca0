"""Judges the stale objects, which are those that left Git, and deletes them unless a rule protects them.

An object is deleted only if all of these agree: its own markers and owner, the other Apps' claims, the prune guard,
the workloads that may still use it and, for a Namespace or a CRD, what it contains.
"""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

from gitopsd.core import destruction
from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.inventory import approvals, deletion_order, prune
from gitopsd.core.inventory.prune import PruneAction, PruneRules, StaleObject, Verdict, judge
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.identity import CRD, NAMESPACE, Json, ObjectId
from gitopsd.core.objects.resource import Resource
from gitopsd.core.plan.live_object import LiveObject, summarize
from gitopsd.core.release.request import Request
from gitopsd.core.status import Action, ChangeSetEntry, WaysOut
from gitopsd.core.syntax.duration import format_duration
from gitopsd.core.text import listed, shorten
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.result import earliest
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.reconcile.steps.containers import Containers, ObjectsOfApps
from gitopsd.ssa import contents
from gitopsd.ssa.delete import ChangedError, delete, release


@dataclass
class PruneResult:
    entries: dict[ObjectId, ChangeSetEntry] = field(default_factory=dict)
    blocked: str = ""
    """Why deletions wait for another App to be mended."""
    waiting: bool = False
    """A deletion waits for a rollout or for another App."""
    is_handing_over: bool = False
    """Another App wants one of the objects, or has taken it."""
    terminating: str = ""
    """Names the objects that are being deleted, if the rollout is to wait until they are gone."""
    retry: bool = False
    newly_held: bool = False
    pending_share: tuple[int, int] | None = None
    """While deletions are pending: the inventory's `baseline` and `released`, which the guard measures them by."""
    wake_at: float | None = None
    """When a deletion times out, or a record can go that is kept in case another process is creating its object."""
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
        ways_out: WaysOut,
        objects_of_apps: Callable[[list[ObjectId]], ObjectsOfApps] = lambda _: {},
    ) -> None:
        self._destination, self._client, self._claims = destination, destination.client, claims
        self._txn, self._records, self._rules = txn, txn.records, rules
        self._stale: dict[ObjectId, StaleObject] = {}
        self._verdicts: dict[ObjectId, Verdict] = {}
        self._resources: dict[ObjectId, Resource] = {}
        self._rediscovered: set[str] = set()
        self._has_definition: dict[tuple[str, str], bool] = {}
        self._ways_out, self._objects_of_apps = ways_out, objects_of_apps
        self._result = PruneResult()

    def prune(
        self,
        request: Request,
        *,
        written: Collection[ObjectId] = (),
        still_rolling: Collection[ObjectId] = (),
        report_only_because: str = "",
    ) -> PruneResult:
        """`still_rolling` are the workloads that have older Pods. With `report_only_because`, nothing is deleted."""
        result = self._result
        try:
            self._judge()
            self._ask_other_apps(written)
            self._assess_impacts()
            is_too_many = self._require_approval(request)
            approved = {object_id for object_id in self._doomed() if self._records[object_id].approved}
            self._await_rollouts(still_rolling)
            for object_id, verdict in self._verdicts.items():
                self._note_verdict(object_id, verdict)
            if report_only_because:
                for object_id in self._doomed():
                    self._report(object_id, Action.SKIPPED, f"would be pruned, but {report_only_because}", drifted=True)
            else:
                self._release_declined(dry_run=request.dry_run)
                self._delete_in_order(dry_run=request.dry_run)
        except GitopsdError as error:
            return replace(result, error=error)
        if is_too_many or result.waiting or result.retry:
            result.pending_share = self._pending_share(approved)
        absent = (one.record for one in self._stale.values() if one.live is None and one.id in self._records)
        if (expected_until := min((record.expected_until for record in absent), default=None)) is not None:
            self._wake_at(expected_until + 1)
        return result

    @cached_property
    def _containers(self) -> Containers:
        """Is first used once the objects have been judged. It looks for the Apps that go with them only if asked."""
        return Containers(self._destination, self._claims, cache(partial(self._objects_of_apps, self._doomed())))

    def _doomed(self) -> list[ObjectId]:
        return self._judged(PruneAction.DELETE)

    def _judged(self, action: PruneAction) -> list[ObjectId]:
        return [object_id for object_id, verdict in self._verdicts.items() if verdict.action is action]

    def _going(self) -> set[ObjectId]:
        """The objects that the App deletes by themselves, or has deleted."""
        terminating = (found for found in self._judged(PruneAction.KEEP) if _is_terminating(self._stale[found]))
        return {*self._doomed(), *terminating}

    def _wake_at(self, moment: float) -> None:
        self._result.wake_at = earliest(self._result.wake_at, time.monotonic() + moment - time.time())

    def _judge(self) -> None:
        """Judges each stale object by itself."""
        rules = replace(self._rules, now=int(time.time()))
        self._destination.pool.each(self._look_at, self._txn.stale())
        desired_uids = {record.uid for record in self._records.values() if not record.stale}
        for object_id, stale in self._stale.items():
            # One object can be served by two API groups, and Git may have moved from one to the other.
            is_alias = stale.live is not None and stale.live.uid in desired_uids
            self._verdicts[object_id] = Verdict(PruneAction.FORGET) if is_alias else judge(stale, rules)
            holder = stale.live.owner if stale.live and stale.record.uid and not stale.record.outlives else None
            if holder is not None and not rules.owner.owns(holder):
                self._result.is_handing_over = True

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
            # Without a daemon, no watch would tell that a terminating object has gone.
            if isinstance(live := cache.get(resource.api_version, object_id), LiveObject) and not live.deleted_at:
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

    def _ask_other_apps(self, written: Collection[ObjectId]) -> None:
        """An object that another App wants, or may want, is left for that App to adopt."""
        if not (doomed := self._doomed()):
            return
        claims, result = self._claims, self._result
        claims.before_pruning(max(self._records[object_id].left_at or time.time() for object_id in doomed), written)
        staying = (object_id for object_id, record in self._records.items() if not record.stale)
        claimants, app_set = claims.claimants(doomed, staying), claims.failing_app_set()
        leaving = set(doomed)
        for object_id in doomed:
            if claimant := claimants.get(object_id):
                self._verdicts[object_id] = Verdict(PruneAction.WAIT, f"is moving to the App {claimant}")
                claims.offer(claimant)
                result.is_handing_over = True
                continue
            if app_set is not None:
                why = f"the Apps of the AppSet {app_set} are not all known, and one may have been given"
                result.blocked = f"deletions wait: {why} the objects"
            elif found := claims.unbuildable_claimant(object_id, self._records[object_id], leaving):
                why = f"the App {found[0]} cannot be built, and may have been given"
                result.blocked = shorten(f"deletions wait: {why} the objects ({found[1]})")
            else:
                continue
            self._verdicts[object_id] = Verdict(PruneAction.WAIT, f"left Git, but {why} it")
            result.retry = True

    def _assess_impacts(self) -> None:
        """Finds what would go with each object. An approval that did not name all of it is void."""
        own = self._records.keys() - {*self._judged(PruneAction.RELEASE), *self._judged(PruneAction.FORGET)}
        for object_id in self._doomed():
            stale = self._containers.assessed(self._stale[object_id], own)
            if stale.record.approved and not approvals.is_approved(stale.record, approvals.names_in(stale.impact)):
                stale = replace(stale, record=replace(stale.record, approved=False))
            self._stale[object_id] = stale

    def _require_approval(self, request: Request) -> bool:
        """Holds the deletions that the guard wants approved. Returns whether too large a share of the App is held.

        The guard compares the deletions with the App's size before them. That size, and the number of held objects that
        have gone since, are stored between reconciles, so that approving some does not let the rest through.
        """
        deletable = [self._stale[object_id] for object_id in self._doomed()]
        held, is_too_many = prune.needing_approval(deletable, self._total(), self._rules.guard, self._released())
        for object_id, why in list(held.items()):
            record, lost = self._records[object_id], approvals.names_in(self._stale[object_id].impact)
            was_shown = approvals.was_shown(self._txn.stored, object_id, lost)
            if request.approve_prune and was_shown:
                self._records[object_id] = replace(record, approved=True, named=lost)
                del held[object_id]
            elif request.decline_prune and was_shown:
                self._stale[object_id] = replace(
                    self._stale[object_id], record=replace(record, held=True, declined=True)
                )
                self._verdicts[object_id] = judge(self._stale[object_id], self._rules)
                del held[object_id]
            else:
                self._verdicts[object_id] = Verdict(PruneAction.HOLD, why)
        return is_too_many and bool(held)

    def _total(self) -> int:
        """How many objects the App had before these deletions, less those it gave away or left running earlier."""
        stored = self._txn.stored
        total = stored.baseline
        for object_id, stale in self._stale.items():
            if self._verdicts[object_id].action is PruneAction.DELETE:
                # One that was never verified counts as a deletion, but the baseline lacks it.
                if not (stale.record.manifest or stale.record.provisional):
                    total += 1
            elif _counts_in_baseline(stale) and stored.records.get(object_id, stale.record).stale:
                total -= 1
        return total

    def _released(self) -> int:
        """How many held objects have gone: declined, deleted by hand, or by a process that died before it saved."""
        return self._txn.stored.released + sum(map(_went_while_held, self._stale.values()))

    def _pending_share(self, approved: set[ObjectId]) -> tuple[int, int]:
        """The inventory's `baseline` and `released` for the next reconcile."""
        entries = self._result.entries
        gone = (entry.id for entry in entries.values() if entry.action is Action.PRUNED and entry.id in approved)
        pruned = sum(self._stale[object_id].weight for object_id in gone)
        counted = filter(_counts_in_baseline, self._stale.values())
        forgotten = sum(self._verdicts[stale.id].action is PruneAction.FORGET for stale in counted)
        return max(self._txn.stored.baseline - forgotten, 0), self._released() + pruned

    def _await_rollouts(self, still_rolling: Collection[ObjectId]) -> None:
        """A ConfigMap or a Secret stays while a workload's older Pods may read it."""
        users = prune.former_users(self._records)
        for object_id in self._doomed():
            if rolling := [workload for workload in users.get(object_id, ()) if workload in still_rolling]:
                self._verdicts[object_id] = Verdict(PruneAction.DEFER, f"pruned once {listed(rolling)} has rolled over")

    def _note_verdict(self, object_id: ObjectId, verdict: Verdict) -> None:
        """Reports an object that is not to be deleted now, and updates its record."""
        record = self._records[object_id]
        if verdict.action in (PruneAction.WAIT, PruneAction.DEFER):
            self._result.waiting = True
        if verdict.action is PruneAction.HOLD:
            self._hold(object_id, verdict.why)
            return
        if verdict.why and (record.uid or verdict.action is not PruneAction.FORGET):
            self._report(object_id, Action.SKIPPED, verdict.why)
        if verdict.action is PruneAction.FORGET:
            del self._records[object_id]
        elif record.held and verdict.action is not PruneAction.RELEASE:
            self._records[object_id] = replace(record, held=False)

    def _hold(self, object_id: ObjectId, why: str) -> None:
        record, impact = self._records[object_id], self._stale[object_id].impact
        self._result.newly_held = self._result.newly_held or not record.awaits_approval
        self._records[object_id] = approvals.held(record, approvals.names_in(impact))
        self._report(object_id, Action.HELD)
        self._result.entries[object_id] = destruction.held(self._result.entries[object_id], why, self._ways_out)

    def _release_declined(self, *, dry_run: bool) -> None:
        for object_id in self._judged(PruneAction.RELEASE):
            resource, sensitive = self._resources[object_id], self._records[object_id].sensitive
            try:
                if not dry_run:
                    release(self._client, resource, object_id, self._rules.owner, sensitive=sensitive)
                del self._records[object_id]
            except ChangedError:
                self._result.retry = True
            except ApiError as error:
                self._result.retry = True
                self._report(object_id, Action.FAILED, shorten(f"its labels cannot be taken off: {error.message}"))

    def _delete_in_order(self, *, dry_run: bool) -> None:
        """Deletes one group after another. A deletion that fails, or has to be waited for, stops the later ones."""
        doomed, result = set(self._doomed()), self._result
        if doomed and not dry_run and (why := self._reason_to_wait(doomed)):
            result.retry = result.waiting = True
            self._put_off(doomed, f"not deleted yet, as {why}")
            return
        held = [self._stale[object_id] for object_id in self._judged(PruneAction.HOLD)]
        ordered = [self._stale[object_id] for object_id in self._going()]
        ordered += filter(deletion_order.needs_a_controller, held)
        earlier: list[ObjectId] = []
        obstacle = ""
        for group in deletion_order.in_order(ordered):
            if due := [stale for stale in group if stale.id in doomed]:
                obstacle = obstacle or self._obstacle_to(due, earlier)
                if obstacle:
                    self._put_off([stale.id for stale in due], obstacle)
                else:
                    self._delete_group([stale.id for stale in due], dry_run=dry_run)
            earlier += [stale.id for stale in group]
        self._await_terminating([], earlier)

    def _reason_to_wait(self, doomed: Collection[ObjectId]) -> str:
        """Says why the claims that we went by may be about to change, if they may."""
        if self._claims.may_be_outdated():
            return "a newer commit may have it"
        if parent := self._claims.lagging_parent([self._records[object_id] for object_id in doomed]):
            return f"the App {parent} is changing the Apps that it deploys, and one may want it"
        return ""

    def _obstacle_to(self, group: Sequence[StaleObject], earlier: list[ObjectId]) -> str:
        """Says why the group cannot be deleted yet, if it cannot."""
        entries = self._result.entries
        if any(entry.action is Action.FAILED for entry in entries.values() if entry.id in self._stale):
            return "not deleted, as another object could not be pruned"
        held = [found for found in earlier if self._verdicts[found].action is PruneAction.HOLD]
        held = [found for found in held if deletion_order.is_awaited(self._stale[found], group)]
        if awaited := [*self._await_terminating(group, earlier), *held]:
            self._result.waiting = True
            return f"deleted once {listed(awaited)} is gone, whose finalizers may need it"
        return ""

    def _await_terminating(self, group: Sequence[StaleObject], earlier: list[ObjectId]) -> list[ObjectId]:
        """Returns the terminating objects that the group waits for. With no group, it ends the pruning.

        Past the timeout an object fails the App. Its controller still stays, for without that it would never go.
        """
        awaited, in_time = [], []
        for stale in filter(_is_terminating, map(self._stale.__getitem__, earlier)):
            assert stale.live is not None
            deadline, state = stale.live.deleted_at + self._rules.timeout, prune.terminating(stale.live.finalizers)
            is_overdue = deadline <= time.time()
            if not is_overdue:
                self._wake_at(deadline)
            elif not group:
                message = f"after {format_duration(self._rules.timeout)} it is still {state}"
                self._report(stale.id, Action.FAILED, message)
            if deletion_order.is_awaited(stale, group) and (not is_overdue or deletion_order.needs_a_controller(stale)):
                awaited.append(stale.id)
                if not is_overdue:
                    in_time.append(f"{stale.id} ({state})")
        if in_time:
            self._result.waiting = True
            self._result.terminating = self._result.terminating or listed(in_time)
        return awaited

    def _put_off(self, ids: Collection[ObjectId], why: str) -> None:
        for object_id in ids:
            self._report(object_id, Action.SKIPPED, why)

    def _delete_group(self, ids: list[ObjectId], *, dry_run: bool) -> None:
        ids = [found for found in ids if found.group_kind not in (NAMESPACE, CRD) or self._may_take_its_contents(found)]
        if dry_run:
            for object_id in ids:
                self._report(object_id, Action.PRUNED)
        else:
            self._destination.pool.each(self._delete, ids)

    def _may_take_its_contents(self, container: ObjectId) -> bool:
        """Looks into a Namespace or a CRD just before its deletion. Reports it if it has to stay."""
        going, record = self._going(), self._records[container]
        try:
            impact, blockers = self._containers.contents_of(container, self._records.keys() - going, going)
        except ApiError as error:
            self._result.retry = self._result.waiting = True
            message = shorten(f"stays while its contents cannot be listed: {error.message}")
            self._report(container, Action.SKIPPED, message)
            return False
        if blockers:
            message = f"stays, as deleting it would take along {listed(blockers)}"
            self._report(container, Action.SKIPPED, message, impact=None)
            return False
        self._stale[container] = replace(self._stale[container], impact=impact)
        if record.approved and not approvals.is_approved(record, approvals.names_in(impact)):
            self._hold(container, "it has gained contents since its deletion was approved")
            return False
        return True

    def _delete(self, object_id: ObjectId) -> None:
        """Deletes the object only if it still has the UID, the owner and the marker by which it was judged."""
        judged = self._stale[object_id].live
        assert judged is not None

        def is_unchanged(obj: Json) -> bool:
            now = summarize(obj, self._destination.digest)
            return (now.uid, now.owner, now.prune_marker) == (judged.uid, judged.owner, judged.prune_marker)

        try:
            sensitive = self._records[object_id].sensitive
            left = delete(
                self._client,
                self._resources[object_id],
                object_id,
                is_unchanged,
                sensitive=sensitive,
                propagation=self._rules.propagation,
            )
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
                live = summarize(left, self._destination.digest)
                self._stale[object_id] = replace(self._stale[object_id], live=live)
                self._report(object_id, Action.PRUNED, prune.terminating(live.finalizers), health=Health.TERMINATING)

    def _report(self, object_id: ObjectId, action: Action, message: str = "", **more: Any) -> None:
        """Takes further fields of the entry."""
        stale = self._stale[object_id]
        health = stale.live.health if stale.live else Health.NOT_FOUND
        entry = ChangeSetEntry(object_id, stale.record.api_version, action, health, message, stale=True)
        if stale.live and self._verdicts[object_id].action in (PruneAction.DELETE, PruneAction.DEFER, PruneAction.HOLD):
            entry = replace(entry, impact=stale.impact, uid=stale.live.uid)
        self._result.entries[object_id] = replace(entry, **more)


def _is_terminating(stale: StaleObject) -> bool:
    return stale.live is not None and stale.live.health is Health.TERMINATING


def _went_while_held(stale: StaleObject) -> bool:
    record = stale.record
    return record.held and not record.provisional and (record.declined or stale.live is None or _is_terminating(stale))


def _counts_in_baseline(stale: StaleObject) -> bool:
    """An object that went while it was held counts among the released ones instead."""
    return bool(stale.record.manifest) and not stale.record.provisional and not _went_while_held(stale)
