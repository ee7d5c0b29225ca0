"""A pass's outcome, put together from what it found."""

from collections.abc import Iterable
from dataclasses import replace

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fields.managed_fields import UNREADABLE
from gitopsd.core.health.rules import worst
from gitopsd.core.health.status import Health
from gitopsd.core.objects.identity import NAMESPACE, ObjectId
from gitopsd.core.plan.live_object import Sighting
from gitopsd.core.plan.object_plan import ObjectPlan, Write
from gitopsd.core.release.rollout import Halt
from gitopsd.core.status import (
    Action,
    AppOutcome,
    Circumstances,
    ObjectOutcome,
    conclude,
    counts_for_health,
    failed_with,
)
from gitopsd.core.text import listed, shorten
from gitopsd.reconcile.prune.pruner import Pruning
from gitopsd.reconcile.wait import Awaiting
from gitopsd.reconcile.work import Work
from gitopsd.runtime.clusters.health.tracker import Check


def rows_of(work: Work) -> list[ObjectOutcome]:
    """Of the desired objects, in the build's order."""
    rows = {**work.rows, **{object_id: _row_of(plan) for object_id, plan in work.plans.items()}}
    order = work.desired.objects if work.desired else rows
    return [rows[object_id] for object_id in order if object_id in rows]


def _row_of(plan: ObjectPlan) -> ObjectOutcome:
    if plan.seen is not None:
        return replace(plan.row, health=plan.seen.health, uid=plan.seen.uid)
    return replace(plan.row, health=Health.NOT_FOUND) if plan.write is Write.CREATE else plan.row


def _warnings(work: Work) -> list[str]:
    concerned: dict[str, list[ObjectId]] = {}
    for object_id, plan in work.plans.items():
        if plan.warning:
            concerned.setdefault(plan.warning, []).append(object_id)
    return [f"{listed(sorted(ids))}: {warning}" for warning, ids in sorted(concerned.items())]


def checks_of(rows: Iterable[ObjectOutcome]) -> list[Check]:
    return [Check(row.api_version, row.id) for row in rows if counts_for_health(row)]


def assessed(work: Work, awaiting: Awaiting) -> tuple[list[ObjectOutcome], list[Health]]:
    """The rows with their health as it is now, and the health of what healthChecks names."""
    rows = rows_of(work)
    named = work.site.healths.named_by(work.app, work.target)
    watched = [check for check in checks_of(rows) if isinstance(work.site.live.peek(*check), Sighting)]
    found = awaiting.assess([*watched, *named])
    for index, row in enumerate(rows):
        why = found.get(Check(row.api_version, row.id))
        if why is not None and (why.health is not row.health or why.message):
            rows[index] = replace(row, health=why.health, message=row.message or why.message)
    return rows, [found[check].health for check in named]


def outcome_of(
    work: Work,
    rows: list[ObjectOutcome],
    named: list[Health],
    pruning: Pruning | None,
    ending: Halt | GitopsdError | None,
) -> AppOutcome:
    spec, records = work.app.spec, work.ledger.records
    shows_namespace = work.creates_namespace and (work.wrote or (work.ask.dry and not work.failures))
    created = [ObjectOutcome(ObjectId(*NAMESPACE, "", spec.namespace), "v1", Action.CREATED, Health.CURRENT)]
    departed = [pruning.rows[object_id] for object_id in sorted(pruning.rows)] if pruning else []
    objects = (*created * shows_namespace, *work.refused, *rows, *work.hook_rows.values(), *departed)
    warnings = [f"{row.id}: {found.note}" for row in objects for found in row.reported if found.path == UNREADABLE]
    notes = (*work.notes, *work.losses, *warnings, *_warnings(work))
    awaiting = [found for found in work.ledger.departed() if records[found].uid and not records[found].stray]
    circumstances = Circumstances(
        stopped_before_writing=bool(work.failures) and spec.on_error == "stop" and not work.wrote,
        awaiting_pruning=awaiting if pruning is None and spec.prune else (),
        blocked=pruning.blocked if pruning else "",
        approve_command=work.approve_command,
    )
    outcome = conclude(AppOutcome(work.app.key, work.snapshot.commit.hash, objects=objects, notes=notes), circumstances)
    if named:
        outcome = replace(outcome, health=worst([outcome.health, *named]))
    if isinstance(ending, GitopsdError):
        return failed_with(outcome, ending)
    if ending is not None and not work.failures:
        failed, progressing = ending.state == "failed", ending.state == "waiting"
        return replace(
            outcome, ready=False, reason=ending.reason, message=ending.message, failed=failed, progressing=progressing
        )
    if not outcome.message and (sick := next((row for row in rows if row.health is Health.FAILED), None)):
        return replace(outcome, message=shorten(f"{sick.id}: {sick.message or 'it has failed'}"))
    return outcome
