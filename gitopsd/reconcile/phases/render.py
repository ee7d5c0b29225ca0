"""The second phase: builds the App's manifests, unless the stored digests prove that nothing has changed."""

import time
from dataclasses import replace

from gitopsd.core.errors import BuildError, GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.inventory import ANY_DIGEST, Record
from gitopsd.core.inventory.records import is_proven
from gitopsd.core.objects.identity import SECRET, ObjectId
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.random_values.keeper import is_outdated
from gitopsd.core.reason import Reason
from gitopsd.core.release.digests import RevisionDigests
from gitopsd.core.release.request import Scope
from gitopsd.core.release.target import begun
from gitopsd.core.render.desired import Desired, DesiredSet
from gitopsd.core.render.secret_values import with_remembered
from gitopsd.core.status import Action, ChangeSetEntry
from gitopsd.reconcile.changes import Rendered
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.phases.load import Task
from gitopsd.runtime.clusters.live_cache import UNKNOWN
from gitopsd.runtime.render.cache import RenderCache


def render(task: Task, renders: RenderCache, digests: RevisionDigests) -> Rendered:
    """`digests` rest on the inputs that the inventory stored. Those of the result rest on the build's."""
    build, scope, txn, spec = task.build, task.request.scope, task.state.txn, task.build.app.spec
    try:
        with task.timer("observe"):
            unchanged = None if scope is Scope.EVERYTHING else _all_unchanged(task, renders, digests)
        if unchanged is not None:
            return Rendered(digests, txn.stored.notes, unchanged=unchanged)
        with task.timer("build"):
            began = time.monotonic()
            # A revision of a Helm release is rendered once, and all that it read is checked without helm.
            afresh = scope is Scope.EVERYTHING and spec.release is None
            desired = renders.desired(build, retry=scope is not Scope.DRIFT, afresh=afresh)
            if _is_outdated(desired, task, began):
                desired = renders.desired(build, retry=False, afresh=True)
    except GitopsdError as error:
        return Rendered(digests, error=error)
    desired = with_former_secrets(desired, task)
    digests = replace(digests, inputs=desired.input_digests, output=desired.output)
    has_only_hooks = desired.hooks and all(record.hook for record in txn.records.values())
    # Flux's users empty a path on purpose and have no allowEmpty, so the deletions are held for approval instead.
    if desired.is_empty and not (has_only_hooks or spec.prune_guard.allow_empty or spec.dialect == "flux"):
        message = f"{spec.path} yields no objects, so nothing is deleted; if that is meant, set pruneGuard.allowEmpty"
        return Rendered(digests, desired.notes, error=BuildError(message, reason=Reason.EMPTY_BUILD))
    return Rendered(digests, desired.notes, desired)


def with_former_secrets(desired: DesiredSet, task: Task) -> DesiredSet:
    stored = task.state.txn.stored.secret_digests
    return replace(
        desired, secrets=with_remembered(desired.secrets | task.handed_down, stored, task.destination.digest)
    )


def _all_unchanged(task: Task, renders: RenderCache, digests: RevisionDigests) -> dict[ObjectId, ChangeSetEntry] | None:
    """An entry for each object, if a build would yield what the inventory lists and no live object has changed."""
    txn, destination = task.state.txn, task.destination
    current = begun(txn.stored.history, digests)
    needs_hooks = current is not None and current.has_hooks and not current.finished
    is_to_rotate = any(record.rotate and not record.stale for record in txn.records.values())
    # Stored results may come from a program that we now refuse, so only a build of our own can lead to a deletion.
    may_prune = task.build.app.spec.prune and any(
        record.stale and not (record.keep or record.stray) for record in txn.records.values()
    )
    # An earlier version may have logged a Secret's value as a stripped field's, which only a build can tell.
    is_log_unchecked = bool(txn.stored.strips) and not txn.stored.secret_digests
    is_log_unchecked = is_log_unchecked and any(object_id.group_kind == SECRET for object_id in txn.records)
    needs_record = False
    if current is not None and current.release is not None:
        needs_record = task.request.manual or not (current.finished and current.release.is_recorded)
    if needs_hooks or needs_record or is_to_rotate or may_prune or is_log_unchecked:
        return None
    if not task.flux_objects.keys() <= txn.records.keys() or not renders.is_recorded_in(txn.stored, task.build):
        return None
    records = {object_id: record for object_id, record in txn.records.items() if not (record.stale or record.hook)}
    destination.watch_kinds_of((record.api_version, object_id) for object_id, record in records.items())
    entries = {}
    for object_id, record in records.items():
        if (entry := unchanged_entry(destination, digests, object_id, record)) is None:
            return None
        entries[object_id] = entry
    return entries


def unchanged_entry(
    destination: Destination, digests: RevisionDigests, object_id: ObjectId, record: Record
) -> ChangeSetEntry | None:
    """The object's entry, if its policy and its live state are as they were when its manifest was last verified."""
    if not record.live_digest:
        return None
    cached = destination.live(record.api_version, object_id)
    if cached is UNKNOWN and record.live_digest != ANY_DIGEST:
        return None
    live = cached if isinstance(cached, LiveObject) else None
    resource = destination.served(record.api_version, object_id.kind)
    scaled = record.scaled_by_build or destination.has_autoscaler(object_id, resource)
    if not is_proven(record, digests.policy(scaled=scaled), live):
        return None
    action = Action.SKIPPED if record.skipped else Action.UNCHANGED
    health = live.health if live else Health.UNKNOWN
    return ChangeSetEntry(object_id, record.api_version, action, health, record.skipped, reported=record.reported)


def restart_marker_changed(desired: DesiredSet, destination: Destination, object_id: ObjectId) -> bool:
    """Whether someone has set or removed a workload's marker for restarts since this build."""
    live = destination.live(desired.objects[object_id].api_version, object_id)
    asked = desired.asking_for_restarts.get(object_id)
    return asked is not None and isinstance(live, LiveObject) and live.asks_for_restarts != asked


def _is_outdated(desired: DesiredSet, task: Task, began: float) -> bool:
    """A cached build took random values and restart markers from live objects, which may have changed since."""
    destination, request, records = task.destination, task.request, task.state.txn.records
    has_renewals = any(desired.objects[found].renewal for found in desired.objects_with_random_values)
    since = began if request.manual or (has_renewals and request.scope is not Scope.DRIFT) else 0

    def watched(item: Desired) -> str | None:
        live = destination.live(item.api_version, item.id)
        if live is UNKNOWN:
            return None
        return live.live_digest if live else ""

    if is_outdated(desired, records, watched, since):
        return True
    return any(restart_marker_changed(desired, destination, object_id) for object_id in desired.asking_for_restarts)
