"""Plans an object that another deployer made, or has come back to."""

from collections.abc import Iterable
from dataclasses import replace

from gitopsd.core.fields.diff import Difference
from gitopsd.core.fields.fieldset import holds
from gitopsd.core.fields.managed_fields import Entries, our_paths
from gitopsd.core.fields.ownership.legacy import Legacy, injected, last_writes, returned
from gitopsd.core.fields.ownership.managers import may_have_deployed
from gitopsd.core.fields.ownership.survey import Surveyor
from gitopsd.core.objects.identity import Json
from gitopsd.core.plan.object_plan import ObjectPlan
from gitopsd.core.text import listed
from gitopsd.ssa.diff.context import DiffContext, DiffSubject


def legacy_of(context: DiffContext, subject: DiffSubject, manifest: Json, live: Json, entries: Entries) -> Legacy:
    record = subject.record
    if record is not None and record.uid and record.manifest:
        return record.legacy.given(manifest, context.digest)
    return injected(manifest, live, entries, context.digest)


def only_adopts(entries: Entries, body: Json, found: Iterable[Difference], surveyor: Surveyor) -> bool:
    """Neither labels nor the undoing of someone else's edit make a new release."""
    if our_paths(entries) or not any(map(may_have_deployed, entries)):
        return False
    changed = (item.path for item in found if item.path[0] != "f:metadata" and holds(body, item.path))
    return all(writers and not any(map(may_have_deployed, writers)) for writers in map(surveyor.writers_of, changed))


def unless_contested(
    context: DiffContext,
    subject: DiffSubject,
    plan: ObjectPlan,
    entries: Entries,
    legacy: Legacy,
    overwritten: Iterable[str],
) -> ObjectPlan:
    """Calls a repair off if the old deployer is still at work. `overwritten` are the managers that it would undo."""
    record, desired = subject.record, subject.desired
    settled = replace(plan, legacy=replace(legacy, written=last_writes(entries), announced={}))
    was_taken_over = record is not None and record.uid and record.manifest and not record.skipped
    if record is None or not was_taken_over or context.spec.mode == "observe" or not last_writes(entries):
        return settled
    is_repair = record.manifest == desired.digest
    took = overwritten if is_repair and record.policy_digest == subject.policy_digest else ()
    rivals = returned(legacy, desired.body(), entries, context.spec.field_managers, took)
    # Only a write that has been reported can be overruled: a script that always names the App must hear of it too.
    if not rivals or (context.retakes and rivals == legacy.announced):
        return settled
    news = f"{listed(sorted(rivals))} wrote it again after gitopsd took it over"
    if not is_repair:
        return replace(
            settled, warning=f"{news}; Git's change goes ahead, but that tool may undo it until it is retired"
        )
    message = f"{news}, so it is left as it is; retire that tool, then sync or trigger the App by name"
    named = replace(plan, entry=replace(plan.entry, drifted_by=tuple(sorted(rivals))))
    left = named.left_undone(message, drifted=plan.entry.drifted, contested=True)
    return replace(left, legacy=replace(legacy, announced=rivals))
