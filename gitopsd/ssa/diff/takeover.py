"""The part of an update that concerns an earlier deployer, such as Flux, Argo CD or Helm.

A takeover is our first apply to an object that such a tool deployed. If the tool writes again afterwards, it is still
running, and a repair would only start a fight with it.
"""

from collections.abc import Iterable
from dataclasses import replace

from gitopsd.core.fields.diff import Difference
from gitopsd.core.fields.fieldset import holds
from gitopsd.core.fields.managed_fields import Entries, our_paths
from gitopsd.core.fields.ownership.legacy import Legacy, injected_labels, last_writes, writes_since_takeover
from gitopsd.core.fields.ownership.managers import may_have_deployed
from gitopsd.core.fields.ownership.undeclared import FieldClassifier
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import Json
from gitopsd.core.plan.object_plan import ObjectPlan
from gitopsd.core.text import listed
from gitopsd.ssa.diff.context import DiffContext, DiffSubject, Existing


def legacy_of(context: DiffContext, subject: DiffSubject, existing: Existing, manifest: Json) -> Legacy:
    """Returns what an earlier deployer left on the object: as stored if we have verified it, and else as it is live."""
    record = subject.record
    if record is not None and record.uid and record.manifest:
        return record.legacy.still_valid_for(manifest, context.digest)
    return injected_labels(manifest, existing.live, existing.entries, context.digest)


def only_adopts(entries: Entries, body: Json, found: Iterable[Difference], classifier: FieldClassifier) -> bool:
    """Whether we have never applied the object, and another tool has deployed this very manifest.

    Differences in metadata do not count, nor do those that only undo the edit of someone who is no deployer.
    """
    if our_paths(entries) or not any(map(may_have_deployed, entries)):
        return False
    changed = (item.path for item in found if item.path[0] != "f:metadata" and holds(body, item.path))
    return all(writers and not any(map(may_have_deployed, writers)) for writers in map(classifier.writers_of, changed))


def unless_contested(
    context: DiffContext, subject: DiffSubject, plan: ObjectPlan, entries: Entries, legacy: Legacy, overruled: set[str]
) -> ObjectPlan:
    """Returns the plan with its new `Legacy`, or calls it off if it repairs what an earlier deployer wrote again.

    A change from Git goes ahead with a warning. `overruled` are the managers that would lose a field to our apply.
    """
    record = subject.record
    going_ahead = replace(plan, legacy=replace(legacy, written=last_writes(entries), announced={}))
    was_taken_over = record is not None and record.uid and record.manifest and not record.skipped
    if record is None or not was_taken_over or context.spec.mode == "observe" or not last_writes(entries):
        return going_ahead
    is_repair = subject.has_same_manifest
    # If neither the manifest nor the policy has changed, a manager can only lose a field that it took from us.
    overwrote = overruled if is_repair and record.policy_digest == subject.policy_digest else ()
    manifest = subject.desired.body()
    writes = writes_since_takeover(legacy, manifest, entries, context.spec.field_managers, overwrote)
    # In Flux's place we apply its labels ourselves, and its Leases tell whether it still runs.
    replaced = {manager for label, manager in flux.MANAGERS.items() if label in manifest["metadata"]["labels"]}
    writes = {manager: time for manager, time in writes.items() if manager not in replaced}
    # A manual sync overrules only writes that were reported before: a script that always names the App must hear too.
    if not writes or (context.manual and writes == legacy.announced):
        return going_ahead
    finding = f"{listed(sorted(writes))} wrote it again after gitopsd took it over"
    if not is_repair:
        warning = f"{finding}; Git's change goes ahead, but that tool may undo it until it is retired"
        return replace(going_ahead, warning=warning)
    message = f"{finding}, so it is left as it is; retire that tool, then sync or trigger the App by name"
    named = replace(plan, entry=replace(plan.entry, drifted_by=tuple(sorted(writes))))
    left = named.left_undone(message, drifted=plan.entry.drifted, contested=True)
    return replace(left, legacy=replace(legacy, announced=writes))
