"""What a pass stores before it writes, and afterwards."""

import time

from gitopsd.core.inventory.records import fingerprint_of, intended, verified
from gitopsd.core.inventory.strip_log import Strip, logged, strips_in
from gitopsd.reconcile import contests
from gitopsd.reconcile.journal import Journal
from gitopsd.reconcile.ledger import Ledger
from gitopsd.reconcile.prune.pruner import Pruning
from gitopsd.reconcile.work import Work
from gitopsd.runtime.app_cache import Finding
from gitopsd.runtime.clusters.live_cache import UNKNOWN


def record_intent(work: Work, journal: Journal) -> None:
    """Writes nothing where the stored records already cover what is about to be done, as for most updates."""
    ledger, deadline = work.ledger, int(time.time() + work.target.permit.remaining()) + 1
    needed = False
    for object_id, plan in work.plans.items():
        if plan.write is not None:
            record = ledger.records[object_id] = intended(ledger.records[object_id], plan, deadline)
            needed = needed or record != ledger.stored.records.get(object_id)
    if needed:
        revision = ledger.stored.revision or work.snapshot.commit.hash
        ledger.save(build_key="", removal="", revision=revision, history=journal.history)


def update_records(work: Work) -> None:
    records = work.ledger.records
    for object_id, plan in work.plans.items():
        if plan.write is None:
            records[object_id] = verified(records[object_id], plan, work.bases[object_id], work.owner)
        else:
            records[object_id] = intended(records[object_id], plan, 0)


def remember(work: Work, *, everything: bool) -> None:
    """Keeps in memory what the inventory does not prove."""
    findings = {}
    for object_id, plan in work.plans.items():
        if everything or not work.ledger.records[object_id].live:
            fingerprint = work.fingerprints.get(object_id, "")
            if object_id in work.touched:
                seen = work.site.live.peek(plan.desired.api_version, object_id)
                fingerprint = "" if seen is UNKNOWN else fingerprint_of(seen)
            findings[object_id] = Finding(work.bases[object_id], fingerprint, plan)
    work.memory.findings = findings
    contests.forget_those_over(work.memory, time.monotonic())


def store(work: Work, journal: Journal, pruning: Pruning | None, *, is_applied: bool, is_pruned: bool) -> None:
    ledger, desired = work.ledger, work.desired
    is_whole = desired is None or (desired.is_resolved and not desired.rejected)
    header: dict[str, object] = {
        "build_key": work.key if is_whole else "",
        # A file's name need not be valid UTF-8.
        "notes": tuple(note.encode(errors="replace").decode() for note in work.notes),
        "removal": "",
        "observed": work.observed,
        "history": journal.history,
        "strips": logged(ledger.stored.strips, _stripped(work)),
    }
    if is_applied and ledger.stored.applied != work.revision_digest:
        header |= {"applied": work.revision_digest, "revision": work.snapshot.commit.hash}
    if is_pruned and pruning is not None and (pruning.too_many or pruning.waiting or pruning.retry):
        header |= pruning.unsettled_share()
    elif is_pruned:
        counted = sum(not (record.stray or record.hook) for record in ledger.records.values())
        header |= {"baseline": counted, "released": 0}
    ledger.save(**header)


def store_repairs(work: Work) -> None:
    """For a pass over some objects only. What is known of the others stays."""
    others = {found: finding for found, finding in work.memory.findings.items() if found not in work.plans}
    update_records(work)
    remember(work, everything=False)
    work.memory.findings |= others
    work.ledger.save(build_key=work.key, strips=logged(work.ledger.stored.strips, _stripped(work)))


def store_only_strips(work: Work) -> None:
    """For a pass that repairs an earlier revision, and must leave the records as they are."""
    if new := _stripped(work):
        ledger = Ledger(work.engine, work.engine.inventories.cached(work.app.key).inventory)
        ledger.save(strips=logged(ledger.stored.strips, new))


def _stripped(work: Work) -> list[Strip]:
    return strips_in((plan.row for found, plan in work.plans.items() if found in work.touched), time.time())
