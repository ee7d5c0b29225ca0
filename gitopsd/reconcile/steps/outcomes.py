"""Keeps in each record how its Job or Pod ended, so that a failure outlives the object that showed it.

The watch sees an end however soon the object is removed. For an end that no watch saw, the Job's Events are read.
"""

from collections.abc import Mapping, MutableMapping
from dataclasses import replace

from gitopsd.core.health.outcome import Outcome, Result, outcome_in_events, outcome_of
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.history import deployed
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.objects.identity import JOB, POD, ObjectId
from gitopsd.core.objects.resource import EVENTS
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.release.request import Request
from gitopsd.core.release.target import Mode, begun
from gitopsd.core.spec.app import App
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.changes import ChangeSet, Rendered
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.runtime.clusters.health.cel import rule_for
from gitopsd.runtime.clusters.health.tracker import Check


def find_outcomes(app: App, destination: Destination, txn: InventoryTransaction) -> None:
    """Learns how the runs have ended that were under way at the last reconcile. Raises GitopsdError."""
    records = txn.records
    unended = [found for found in _runs(records) if records[found].uid and not records[found].ending]
    destination.watch_kinds_of((records[object_id].api_version, object_id) for object_id in unended)
    for object_id in unended:
        record = records[object_id]
        outcome = destination.cluster.live.outcome(object_id, record.api_version, record.uid)
        is_watched = isinstance(destination.live(record.api_version, object_id), LiveObject)
        if not (is_watched or (outcome is not None and outcome.has_ended)):
            outcome = _read_outcome(app, destination, txn, object_id)
        records[object_id] = _with_outcome(app, destination, object_id, record, outcome)


def rerun_failures(
    request: Request, destination: Destination, txn: InventoryTransaction, rendered: Rendered, mode: Mode
) -> None:
    """For a new revision or a trigger by name, forgets the failed runs that are gone, so that they are created again.

    A run that may have succeeded is repeated only if a person asks.
    """
    if rendered.desired is None or mode is Mode.REPAIR:
        return
    is_new = begun(txn.stored.history, rendered.digests) is None
    for object_id in _runs(txn.records):
        record = txn.records[object_id]
        if record.ending is None or not record.ending.blocks or object_id not in rendered.desired.objects:
            continue
        is_due = request.manual or (is_new and record.ending.result is Result.FAILED)
        resource = destination.served(record.api_version, object_id.kind)
        if is_due and resource and not destination.client.reader.get(resource, object_id.namespace, object_id.name):
            txn.records[object_id] = replace(record, uid="", outcome=None, live_digest="", skipped="")


def note_outcomes(app: App, changes: ChangeSet, records: MutableMapping[ObjectId, Record]) -> None:
    """Notes the runs that this reconcile has started or seen ending. It sends no request."""
    for object_id in _runs(records):
        outcome = known_outcome(changes, records, object_id)
        records[object_id] = _with_outcome(app, changes.plan.destination, object_id, records[object_id], outcome)


def known_outcome(changes: ChangeSet, records: Mapping[ObjectId, Record], object_id: ObjectId) -> Outcome | None:
    """Returns the outcome of the object's latest run, which may have begun in this reconcile."""
    record, plan = records.get(object_id), changes.plans.get(object_id)
    if record is None or not _is_a_run(object_id, record):
        return None
    live = plan.live if plan is not None else None
    if record.ending is not None and (live is None or live.uid == record.ending.uid):
        return record.ending
    uid = live.uid if live is not None else record.uid
    seen = changes.plan.destination.cluster.live.outcome(object_id, record.api_version, uid)
    return seen or (live.outcome if live is not None else None)


def _is_a_run(object_id: ObjectId, record: Record) -> bool:
    return object_id.group_kind in (JOB, POD) and not (record.hook or record.stale)


def _runs(records: Mapping[ObjectId, Record]) -> list[ObjectId]:
    return [object_id for object_id, record in records.items() if _is_a_run(object_id, record)]


def _with_outcome(
    app: App, destination: Destination, object_id: ObjectId, record: Record, outcome: Outcome | None
) -> Record:
    if outcome is None or outcome == record.outcome:
        return record
    # The App's own expression may accept a run that has failed.
    if outcome.result is Result.FAILED and rule_for(app, object_id) is not None:
        judged = destination.cluster.health.assess(app, Check(record.api_version, object_id), None)
        if judged.health is Health.CURRENT:
            outcome = Outcome(outcome.uid, Result.SUCCEEDED)
    is_passed_over = outcome.blocks and record.skipped
    return replace(record, outcome=outcome, live_digest="" if is_passed_over else record.live_digest)


def _read_outcome(app: App, destination: Destination, txn: InventoryTransaction, object_id: ObjectId) -> Outcome | None:
    """Asks the server about a run that the watch does not show."""
    record, reader = txn.records[object_id], destination.client.reader
    if (resource := destination.served(record.api_version, object_id.kind)) is None:
        return None
    try:
        if (live := reader.get(resource, object_id.namespace, object_id.name)) is not None:
            return outcome_of(live)
    except ApiError:
        return None  # That does not show it to be gone. The diff reads it too, and reports the refusal.
    if object_id.group_kind != JOB:
        return None
    try:
        pages = reader.pages(EVENTS, object_id.namespace, fields=f"involvedObject.uid={record.uid}")
        if outcome := outcome_in_events(record.uid, (event for page in pages for event in page["items"])):
            return outcome
    except ApiError as error:
        if error.status != 403:
            raise
    revision = deployed(txn.stored.history)
    # An earlier version stored no outcomes. It went on after a Job that it saw succeeding, or found removed.
    if record.outcome is None and (record.skipped or (revision is not None and revision.was_healthy)):
        return Outcome(record.uid, Result.SUCCEEDED)
    is_named = any(check.id == object_id for check in destination.cluster.health.named_by(app, destination.client))
    is_awaited = app.spec.waits or is_named or (revision is not None and not revision.finished)
    return Outcome(record.uid, Result.UNKNOWN if is_awaited else Result.UNAWAITED)
