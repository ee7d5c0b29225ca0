"""Uninstalls a Helm release, for an App that was removed or as the remediation of a failure.

The delete hooks come from the release's record, since the App and its chart may be gone. The objects are pruned like
any others, so every guard applies.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from gitopsd.core.helm import remediation
from gitopsd.core.helm.record import DEPLOYED, SUPERSEDED, UNINSTALLED, UNINSTALLING, ReleaseRecord
from gitopsd.core.helm.recording import timestamp
from gitopsd.core.inventory.history import HelmRevision, Uninstallation
from gitopsd.core.objects.digest import ContentDigest, RenderKey
from gitopsd.core.objects.helm import Operation
from gitopsd.core.objects.hooks import HookPhase
from gitopsd.core.objects.identity import dig
from gitopsd.core.release.digests import RevisionDigests
from gitopsd.core.release.request import Request
from gitopsd.core.release.rollout import Halt
from gitopsd.core.release.target import Decision, Mode
from gitopsd.core.render.desired import Catalogue, DesiredSet, prepare
from gitopsd.core.render.helm_release import RenderedRelease
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.render.secret_values import with_secret_values
from gitopsd.core.spec.app import App
from gitopsd.core.spec.helm import Helm
from gitopsd.core.status import Action, AppStatus, ChangeSetEntry, Circumstances, WaysOut, conclude
from gitopsd.reconcile.changes import ChangePlan, ChangeSet, Rendered
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.result import Event, ReconcileResult, Requeue, earliest, halted, seconds_until
from gitopsd.reconcile.state.history import RevisionLog
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.reconcile.steps.hooks import HookRunner, hooks_due
from gitopsd.reconcile.steps.prune import Pruner, PruneResult
from gitopsd.reconcile.steps.wait import HealthWaiter
from gitopsd.state.helm_storage import HelmStorage

_POLL = 1.0
"""A removed App is told of no change in health."""
_UNTRUSTED = "the release's delete hooks were not run, as its record was written or changed by someone else"


@dataclass
class Outcome:
    """How far the deletion of an App's objects has got."""

    pruned: PruneResult
    halt: Halt | None = None
    hooks: list[ChangeSetEntry] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    wake_at: float | None = None

    @property
    def is_done(self) -> bool:
        pruned = self.pruned
        is_open = any(entry.action in (Action.HELD, Action.FAILED) for entry in pruned.entries.values())
        return not (self.halt or is_open or pruned.error or pruned.retry or pruned.waiting)

    def result(self, status: AppStatus, ways_out: WaysOut) -> ReconcileResult:
        """Fills in the status. Raises the error that ended the pruning, if one did."""
        pruned, halt = self.pruned, self.halt
        if pruned.error is not None:
            raise pruned.error
        status = replace(status, objects=(*self.hooks, *pruned.sorted_entries()), notes=self.notes)
        status = conclude(status, Circumstances(blocked=pruned.blocked, ways_out=ways_out))
        if halt is not None:
            status = halted(status, halt)
        after = seconds_until(earliest(pruned.wake_at, self.wake_at))
        requeue = Requeue(after, with_backoff=pruned.retry, on_any_event=pruned.waiting)
        return ReconcileResult(status, requeue, (Event.PRUNE_HELD,) if pruned.newly_held else ())


class Uninstaller:
    """Carries out the history's latest entry, which only deletes. The objects to delete must be stale already.

    The caller saves the transaction, with `log.entries` as its history.
    """

    def __init__(
        self,
        app: App,
        destination: Destination,
        txn: InventoryTransaction,
        claims: Claims,
        log: RevisionLog,
        pruner: Callable[[], Pruner],
    ) -> None:
        self._app, self._destination, self._txn, self._claims = app, destination, txn, claims
        self._log, self._pruner = log, pruner
        self._storage = HelmStorage(destination.client, log.release.storage_namespace, log.release.name)

    def run(self, request: Request) -> Outcome:
        log = self._log
        if request.dry_run or log.begun.finished:
            return Outcome(self._pruner().prune(request))
        if log.release.operation is Operation.CLEAN_UP:
            outcome = Outcome(self._pruner().prune(request))
        else:
            outcome = self._uninstall(request, log.release.uninstallation or Uninstallation())
        if outcome.is_done:
            log.note_end()
        return outcome

    def _uninstall(self, request: Request, settings: Uninstallation) -> Outcome:
        record, notes = self._trusted_record() if settings.runs_hooks else (None, ())
        if record is not None and not self._log.begun.hooks:
            # A hook may destroy data, so none starts while the guard could still call the deletion off.
            probe = Outcome(self._pruner().prune(request, report_only_because="the delete hooks come first"))
            if probe.pruned.is_handing_over:
                record = None
                self._log.note_release(uninstallation=settings.but(runs_hooks=False))
            elif not probe.is_done:
                return probe
        hooks = _DeleteHooks(self._changes(record), self._app, self._txn, self._log) if record else None
        if hooks is not None and (halt := hooks.run(HookPhase.PRE_DELETE)):
            return Outcome(PruneResult(), halt, hooks.entries, notes, hooks.wake_at)
        outcome = Outcome(self._pruner().prune(request), notes=notes)
        if outcome.is_done and hooks is not None and (halt := hooks.run(HookPhase.POST_DELETE)):
            if halt.state == "waiting":
                # Only from here on would the App's return be an install.
                if (records := self._storage.summaries()) and records[-1].status != UNINSTALLING:
                    self._storage.amend(records[-1], status=UNINSTALLING)
                return Outcome(outcome.pruned, halt, hooks.entries, notes, hooks.wake_at)
            outcome.notes += (halt.message,)  # As for Helm, the release ends all the same.
        if outcome.is_done:
            self._let_go_of_hooks(request, outcome)
        if outcome.is_done:
            self._end_records(settings)
        return outcome

    def _trusted_record(self) -> tuple[ReleaseRecord | None, tuple[str, ...]]:
        """Returns the last record that is as we left it, if it has delete hooks. We would run them with our rights."""
        seals = {entry.release.seal for entry in self._log.entries if entry.release}
        has_hooks = False
        for summary in reversed(self._storage.summaries()):
            if summary.status != UNINSTALLED and (record := self._storage.read(summary.number)) is not None:
                if record.seal(self._destination.digest) in seals:
                    return record if record.delete_hooks else None, ()
                has_hooks |= bool(record.delete_hooks)
        return None, (_UNTRUSTED,) if has_hooks else ()

    def _changes(self, record: ReleaseRecord) -> ChangeSet:
        """Returns a plan with nothing but the record's delete hooks."""
        destination, spec = self._destination, self._app.spec
        desired = _desired_hooks(record, self._log.release, destination)
        digests = RevisionDigests(
            destination.digest, spec, destination.cluster.id, RenderKey(""), ContentDigest(""), {}
        )
        plan = ChangePlan(
            Rendered(digests, desired=desired),
            Decision(Mode.SYNC),
            destination.masking(desired.secrets),
            unchanged={},
            context=self._claims.diff_context(destination, spec, desired.secrets),
            hooks=hooks_due(desired.hooks, Operation.UNINSTALL),
        )
        return ChangeSet(plan)

    def _let_go_of_hooks(self, request: Request, outcome: Outcome) -> None:
        records = self._txn.records
        if runs := [object_id for object_id, record in records.items() if not record.stale]:
            records |= {object_id: replace(records[object_id], left_at=time.time()) for object_id in runs}
            pruned = self._pruner().prune(request)
            outcome.pruned = replace(pruned, entries=pruned.entries | outcome.pruned.entries)

    def _end_records(self, settings: Uninstallation) -> None:
        records = self._storage.summaries()
        if not (settings.keeps_history and records):
            self._storage.delete(records)
            return
        for summary in (one for one in records[:-1] if one.status == DEPLOYED):
            self._storage.amend(summary, status=SUPERSEDED)
        ended = {"description": "Uninstallation complete", "deleted": timestamp(time.time())}
        self._storage.amend(records[-1], status=UNINSTALLED, **ended)


class _DeleteHooks:
    """Runs them, and runs one that failed again after a pause that grows."""

    def __init__(self, changes: ChangeSet, app: App, txn: InventoryTransaction, log: RevisionLog) -> None:
        self._changes, self._log = changes, log
        self._runner = HookRunner(app, changes, txn, log, HealthWaiter(app, changes, txn.records, log))
        self.wake_at: float | None = None

    @property
    def entries(self) -> list[ChangeSetEntry]:
        return list(self._changes.hook_entries.values())

    def run(self, phase: HookPhase) -> Halt | None:
        if self._log.release.failed_at and self._seconds_until_retry() <= 0:
            self._log.retry()
        groups = (group for group in self._changes.plan.hooks.due if group.phase is phase)
        for group in sorted(groups, key=lambda group: group.wave):
            if (halt := self._runner.run(group)) is None:
                continue
            if halt.state == "failed":
                self._log.note_release(failed_at=self._log.release.failed_at or time.time())
                self._log.note_failure(halt.message)
            self.wake_at = time.monotonic() + (self._seconds_until_retry() if halt.state == "failed" else _POLL)
            return halt
        self._runner.tidy(phase)
        return None

    def _seconds_until_retry(self) -> float:
        release = self._log.release
        return release.failed_at + remediation.pause_after(release.attempt) - time.time()


def _desired_hooks(record: ReleaseRecord, revision: HelmRevision, destination: Destination) -> DesiredSet:
    kinds = tuple(dict.fromkeys(str(dig(entry, "kind")) for entry, _ in record.hooks))
    release = RenderedRelease(
        revision.name, revision.namespace, Helm(lifecycle="release"), revision.position, hook_kinds=kinds
    )
    manifests = tuple(Manifest(body, f"the record of the release {revision.name}") for body in record.delete_hooks)
    catalogue = Catalogue(destination.served, lambda _: None)
    build = Build(manifests, release=release)
    return with_secret_values(prepare(build, destination.owner, revision.namespace, catalogue, destination.digest))
