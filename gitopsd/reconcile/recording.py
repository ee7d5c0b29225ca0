"""What a pass stores before it writes, and afterwards."""

import time

from gitopsd.core.inventory.records import intended, live_digest_of, verified
from gitopsd.core.inventory.strip_log import Strip, logged, strips_in
from gitopsd.reconcile import contests
from gitopsd.reconcile.journal import HistoryRecorder
from gitopsd.reconcile.ledger import InventoryTransaction
from gitopsd.reconcile.prune.pruner import Pruning
from gitopsd.reconcile.work import Work
from gitopsd.runtime.app_cache import Finding
from gitopsd.runtime.clusters.live_cache import UNKNOWN


def record_intent(work: Work, recorder: HistoryRecorder) -> None:
    """Writes nothing where the stored records already cover what is about to be done, as for most updates."""
    txn, deadline = work.txn, int(time.time() + work.client.ctx.remaining()) + 1
    needed = False
    for object_id, plan in work.plans.items():
        if plan.write is not None:
            record = txn.records[object_id] = intended(txn.records[object_id], plan, deadline)
            needed = needed or record != txn.stored.records.get(object_id)
    if needed:
        revision = txn.stored.revision or work.artifact.revision.id
        txn.save(render_key="", removal="", revision=revision, history=recorder.history)


def update_records(work: Work) -> None:
    records = work.txn.records
    for object_id, plan in work.plans.items():
        if plan.write is None:
            records[object_id] = verified(records[object_id], plan, work.policy_digests[object_id], work.owner)
        else:
            records[object_id] = intended(records[object_id], plan, 0)


def remember(work: Work, *, everything: bool) -> None:
    """Keeps in memory what the inventory does not prove."""
    findings = {}
    for object_id, plan in work.plans.items():
        if everything or not work.txn.records[object_id].live_digest:
            live_digest = work.live_digests.get(object_id, "")
            if object_id in work.touched:
                live = work.cluster.live.get(plan.desired.api_version, object_id)
                live_digest = "" if live is UNKNOWN else live_digest_of(live)
            findings[object_id] = Finding(work.policy_digests[object_id], live_digest, plan)
    work.app_cache.findings = findings
    contests.forget_those_over(work.app_cache, time.monotonic())


def store(work: Work, recorder: HistoryRecorder, pruning: Pruning | None, *, is_applied: bool, is_pruned: bool) -> None:
    txn, desired = work.txn, work.desired
    is_whole = desired is None or (desired.is_resolved and not desired.rejected)
    header: dict[str, object] = {
        "render_key": work.key if is_whole else "",
        # A file's name need not be valid UTF-8.
        "notes": tuple(note.encode(errors="replace").decode() for note in work.notes),
        "removal": "",
        "input_digests": work.input_digests,
        "history": recorder.history,
        "strips": logged(txn.stored.strips, _stripped(work)),
    }
    if is_applied and txn.stored.applied != work.deployment_and_policy_digest:
        header |= {"applied": work.deployment_and_policy_digest, "revision": work.artifact.revision.id}
    if is_pruned and pruning is not None and (pruning.too_many or pruning.waiting or pruning.retry):
        header |= pruning.unsettled_share()
    elif is_pruned:
        counted = sum(not (record.stray or record.hook) for record in txn.records.values())
        header |= {"baseline": counted, "released": 0}
    txn.save(**header)


def store_repairs(work: Work) -> None:
    """For a pass over some objects only. What is known of the others stays."""
    others = {found: finding for found, finding in work.app_cache.findings.items() if found not in work.plans}
    update_records(work)
    remember(work, everything=False)
    work.app_cache.findings |= others
    work.txn.save(render_key=work.key, strips=logged(work.txn.stored.strips, _stripped(work)))


def store_only_strips(work: Work) -> None:
    """For a pass that repairs an earlier revision, and must leave the records as they are."""
    if new := _stripped(work):
        txn = InventoryTransaction(work.services, work.services.inventories.cached(work.app.key).inventory)
        txn.save(strips=logged(txn.stored.strips, new))


def _stripped(work: Work) -> list[Strip]:
    return strips_in((plan.entry for found, plan in work.plans.items() if found in work.touched), time.time())
