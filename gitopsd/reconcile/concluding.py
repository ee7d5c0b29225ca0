"""A pass's outcome, put together from what it found."""

from collections.abc import Iterable
from dataclasses import replace

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fields.managed_fields import UNREADABLE
from gitopsd.core.health.rules import worst
from gitopsd.core.health.status import Health
from gitopsd.core.objects.identity import NAMESPACE, ObjectId
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.plan.object_plan import ObjectPlan, Write
from gitopsd.core.release.rollout import Halt
from gitopsd.core.status import (
    Action,
    AppStatus,
    ChangeSetEntry,
    Circumstances,
    conclude,
    counts_for_health,
    failed_with,
)
from gitopsd.core.text import listed, shorten
from gitopsd.reconcile.prune.pruner import Pruning
from gitopsd.reconcile.wait import Awaiting
from gitopsd.reconcile.work import Work
from gitopsd.runtime.clusters.health.tracker import Check


def rows_of(work: Work) -> list[ChangeSetEntry]:
    """Of the desired objects, in the build's order."""
    entries = {**work.entries, **{object_id: _row_of(plan) for object_id, plan in work.plans.items()}}
    order = work.desired.objects if work.desired else entries
    return [entries[object_id] for object_id in order if object_id in entries]


def _row_of(plan: ObjectPlan) -> ChangeSetEntry:
    if plan.live is not None:
        return replace(plan.entry, health=plan.live.health, uid=plan.live.uid)
    return replace(plan.entry, health=Health.NOT_FOUND) if plan.write is Write.CREATE else plan.entry


def _warnings(work: Work) -> list[str]:
    concerned: dict[str, list[ObjectId]] = {}
    for object_id, plan in work.plans.items():
        if plan.warning:
            concerned.setdefault(plan.warning, []).append(object_id)
    return [f"{listed(sorted(ids))}: {warning}" for warning, ids in sorted(concerned.items())]


def checks_of(entries: Iterable[ChangeSetEntry]) -> list[Check]:
    return [Check(entry.api_version, entry.id) for entry in entries if counts_for_health(entry)]


def assessed(work: Work, awaiting: Awaiting) -> tuple[list[ChangeSetEntry], list[Health]]:
    """The rows with their health as it is now, and the health of what healthChecks names."""
    entries = rows_of(work)
    named = work.cluster.health.named_by(work.app, work.client)
    watched = [check for check in checks_of(entries) if isinstance(work.cluster.live.get(*check), LiveObject)]
    found = awaiting.assess([*watched, *named])
    for index, entry in enumerate(entries):
        why = found.get(Check(entry.api_version, entry.id))
        if why is not None and (why.health is not entry.health or why.message):
            entries[index] = replace(entry, health=why.health, message=entry.message or why.message)
    return entries, [found[check].health for check in named]


def status_of(
    work: Work,
    entries: list[ChangeSetEntry],
    named: list[Health],
    pruning: Pruning | None,
    ending: Halt | GitopsdError | None,
) -> AppStatus:
    spec, records = work.app.spec, work.txn.records
    shows_namespace = work.creates_namespace and (work.wrote or (work.ask.dry and not work.failures))
    created = [ChangeSetEntry(ObjectId(*NAMESPACE, "", spec.namespace), "v1", Action.CREATED, Health.CURRENT)]
    stale = [pruning.entries[object_id] for object_id in sorted(pruning.entries)] if pruning else []
    objects = (*created * shows_namespace, *work.refused, *entries, *work.hook_entries.values(), *stale)
    warnings = [
        f"{entry.id}: {found.note}" for entry in objects for found in entry.reported if found.path == UNREADABLE
    ]
    notes = (*work.notes, *work.losses, *warnings, *_warnings(work))
    awaiting = [found for found in work.txn.stale() if records[found].uid and not records[found].stray]
    circumstances = Circumstances(
        stopped_before_writing=bool(work.failures) and spec.on_error == "stop" and not work.wrote,
        awaiting_pruning=awaiting if pruning is None and spec.prune else (),
        blocked=pruning.blocked if pruning else "",
        approve_command=work.approve_command,
    )
    status = conclude(AppStatus(work.app.key, work.artifact.revision.id, objects=objects, notes=notes), circumstances)
    if named:
        status = replace(status, health=worst([status.health, *named]))
    if isinstance(ending, GitopsdError):
        return failed_with(status, ending)
    if ending is not None and not work.failures:
        failed, progressing = ending.state == "failed", ending.state == "waiting"
        return replace(
            status, ready=False, reason=ending.reason, message=ending.message, failed=failed, progressing=progressing
        )
    if not status.message and (sick := next((entry for entry in entries if entry.health is Health.FAILED), None)):
        return replace(status, message=shorten(f"{sick.id}: {sick.message or 'it has failed'}"))
    return status
