"""The last phase: stores what the reconcile did, however far it got."""

import time

from gitopsd.core.inventory.records import live_digest_of
from gitopsd.core.inventory.strip_log import Strip, logged, masked_again, strips_in
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.release.rollout import Prune
from gitopsd.core.release.target import Mode
from gitopsd.core.render.secret_values import digests_to_store
from gitopsd.core.status import WRITES, Action, AppStatus
from gitopsd.core.text import listed
from gitopsd.reconcile import fights
from gitopsd.reconcile.changes import ChangeSet
from gitopsd.reconcile.phases.load import Task
from gitopsd.reconcile.phases.rollout import RolloutResult, update_records
from gitopsd.reconcile.state.history import HistoryRecorder
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.reconcile.steps.outcomes import note_outcomes
from gitopsd.runtime.app_cache import Finding
from gitopsd.runtime.clusters.live_cache import UNKNOWN


def save_state(
    task: Task, history: HistoryRecorder, rollout: RolloutResult, status: AppStatus, *, is_daemon: bool
) -> None:
    """The records are stored only for a revision that was allowed to begin. Otherwise they stay as they were."""
    txn, changes, mode = task.state.txn, rollout.changes, rollout.changes.plan.decision.mode
    was_diffed = changes.plan.error is None
    was_stopped = changes.is_stopped(task.build.app.spec)
    stores = was_diffed and mode.prunes_and_saves and (changes.has_begun_writing or not was_stopped)
    if was_diffed:
        update_records(txn, changes)
        note_outcomes(task.build.app, changes, txn.records)
        task.state.cache.findings = findings_of(txn, changes, are_records_stored=stores)
        fights.forget_those_over(task.state.cache, time.monotonic())
    with task.timer("state"):
        if stores:
            has_ended = not (rollout.error or rollout.progress.halt or changes.failures)
            history.note_status(status, has_ended=has_ended, is_daemon=is_daemon)
            _note_renewals(history, changes)
            txn.save(**_header(txn, history, rollout))
        elif mode is Mode.REPAIR:
            # The records are those of a newer revision, so only the log of stripped fields may change.
            if new := strips_of(changes):
                latest = txn.afresh()
                latest.save(strips=logged(latest.stored.strips, new))
        elif status.reason.is_invalid_revision and is_daemon and mode.prunes_and_saves:
            history.store_refusal(status.message)


def _note_renewals(history: HistoryRecorder, changes: ChangeSet) -> None:
    """A Secret is `unchanged` if the process that renewed it died before it could store that."""
    done = {
        object_id: renewal
        for object_id, plan in changes.plans.items()
        if (renewal := plan.desired.renewal) and renewal.fields and plan.entry.action in (*WRITES, Action.UNCHANGED)
    }
    if done:
        trigger = "rotate" if any(renewal.is_asked for renewal in done.values()) else "renewal"
        history.note_renewal(trigger, tuple(f"renewed {found} {listed(done[found].fields)}" for found in sorted(done)))


def findings_of(txn: InventoryTransaction, changes: ChangeSet, *, are_records_stored: bool) -> dict[ObjectId, Finding]:
    """What to keep in memory of the objects that the stored records will not prove unchanged."""
    findings = {}
    for object_id, plan in changes.plans.items():
        if are_records_stored and txn.records[object_id].live_digest:
            continue
        policy_digest, live_digest = changes.plan.digests_before[object_id]
        if object_id in changes.written:
            live = changes.plan.destination.live(plan.desired.api_version, object_id)
            live_digest = None if live is UNKNOWN else live_digest_of(live)
        findings[object_id] = Finding(policy_digest, live_digest, plan)
    return findings


def strips_of(changes: ChangeSet) -> list[Strip]:
    written = (plan.entry for object_id, plan in changes.plans.items() if object_id in changes.written)
    return strips_in(written, time.time())


def _header(txn: InventoryTransaction, history: HistoryRecorder, rollout: RolloutResult) -> dict[str, object]:
    """The inventory's fields besides its records."""
    rendered, pruned = rollout.changes.plan.rendered, rollout.pruned
    desired, digests = rendered.desired, rendered.digests
    is_whole = desired is None or (desired.is_resolved and not desired.rejected)
    header: dict[str, object] = {
        "render_key": digests.render_key if is_whole else "",
        # A file's name need not be valid UTF-8.
        "notes": tuple(note.encode(errors="replace").decode() for note in rendered.notes),
        "removal": "",
        "doubt": "",
        "input_digests": digests.inputs,
        "history": history.entries,
        "strips": logged(txn.stored.strips, strips_of(rollout.changes)),
    }
    if desired is not None:
        digest = rollout.changes.plan.destination.digest
        header["secret_digests"] = digests_to_store(desired, txn.stored.secret_digests, digest)
        header["strips"] = logged(masked_again(txn.stored.strips, desired.secrets), strips_of(rollout.changes))
    if rollout.is_applied and txn.stored.applied != digests.deployment_and_policy:
        header |= {"applied": digests.deployment_and_policy, "revision": history.commit}
    if Prune() in (*rollout.progress.done, rollout.progress.halted_at):
        if pruned is not None and pruned.pending_share is not None:
            header["baseline"], header["released"] = pruned.pending_share
        else:
            header["baseline"] = sum(not (one.stray or one.hook or one.provisional) for one in txn.records.values())
            header["released"] = 0
    return header
