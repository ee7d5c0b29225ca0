"""One reconcile of one App, from top to bottom. The daemon, `sync` and `plan` all come through here."""

import contextlib
import math
import time
from dataclasses import replace
from functools import partial

import structlog

from gitopsd.core.errors import GitopsdError
from gitopsd.core.inventory.history import Pin, Suspension, deployed, last_to_write
from gitopsd.core.inventory.prune import PruneRules
from gitopsd.core.objects.digest import content_of
from gitopsd.core.plan.plan_id import plan_id_of
from gitopsd.core.reason import Reason
from gitopsd.core.release.digests import RevisionDigests
from gitopsd.core.release.request import Request, Scope
from gitopsd.core.release.target import (
    Mode,
    RevisionState,
    Selection,
    TargetRevision,
    select_after_clean_up,
    select_fallback,
    select_rollback,
    select_target,
)
from gitopsd.core.render.inputs import InputKind
from gitopsd.core.spec.app import App
from gitopsd.core.status import WRITES, Action, AppStatus, WaysOut
from gitopsd.core.text import counted
from gitopsd.reconcile import children, continuity, overrides, remediation, result
from gitopsd.reconcile.changes import Rendered
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.drift import Drift, repair_objects
from gitopsd.reconcile.last_known import last_known_status
from gitopsd.reconcile.phases.arrival import arrive
from gitopsd.reconcile.phases.diff import diff
from gitopsd.reconcile.phases.load import Task, load_state
from gitopsd.reconcile.phases.record import record_release
from gitopsd.reconcile.phases.render import render
from gitopsd.reconcile.phases.rollout import roll_out
from gitopsd.reconcile.phases.save import save_state
from gitopsd.reconcile.phases.status import app_status, assess_health, result_of
from gitopsd.reconcile.reinstall import forget_if_uninstalled
from gitopsd.reconcile.removal import objects_going_with
from gitopsd.reconcile.result import Event, ReconcileResult, Requeue
from gitopsd.reconcile.state.history import HistoryRecorder
from gitopsd.reconcile.steps.helm_release import ReleaseKeeper
from gitopsd.reconcile.steps.outcomes import find_outcomes, rerun_failures
from gitopsd.reconcile.steps.prune import Pruner
from gitopsd.runtime.app_cache import AppCache
from gitopsd.runtime.fetches import FetchPending
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceRevision, SourceState


def reconcile(
    services: Services, app: App, head: SourceRevision, request: Request, drift: Drift | None = None
) -> ReconcileResult:
    """Selects the App's revision and reconciles it. A failure is part of the result, and is not raised.

    So is the wait for a remote, in the daemon. The caller repeats the request when the answer has come.
    `drift` is given where the caller knows that only those objects have changed.
    """
    done = _select_and_reconcile(services, app, head, request, drift)
    if not request.dry_run:
        services.claims.doubt([app.key])
        # A daemon's watches tell of this too, but a command has none.
        for entry in () if services.role.is_daemon else done.status.objects:
            if entry.action in WRITES:
                services.doubt_claims_of_readers(entry.id)
    if request.dry_run and not done.status.plan_id:
        # Even a plan that stops short has an id. An action that names it is refused once there is more to do.
        plan_id = plan_id_of(services.digest, done.status, done.status.reason, {})
        return replace(done, status=replace(done.status, plan_id=plan_id))
    return done


def reconcile_without_head(services: Services, app: App, source_state: SourceState) -> ReconcileResult | None:
    """Is for a daemon that has no commit of the App's Source. Returns None if the App has deployed nothing.

    Drift is repaired if the cache has the deployed revision, and is otherwise only reported.
    """
    inventory = services.inventories.cached(app.key).inventory
    if (revision := last_to_write(inventory.history)) is None:
        return None
    commit, suspension = revision.built_from, inventory.suspension
    if suspension is not None and suspension.holds_at(time.time()):
        done = result.suspended(app, commit, suspension, pinned=inventory.pin is not None)
        return replace(result.overridden_until(done, suspension.until or math.inf), pin=inventory.pin)
    try:
        if (repaired := _repair_from_cache(services, app, source_state)) is not None:
            status, requeue = repaired.status, Requeue(repaired.requeue.after, repaired.requeue.with_backoff)
            commit, limitation = status.revision, "drift is repaired from the last revision"
        else:
            ctx = services.home.ctx.with_timeout(app.spec.timeout)
            destination = Destination.open(services, app.key, app.access, ctx, Request())
            status = last_known_status(destination, inventory, services.installation.key_id)
            requeue, drifted = Requeue(with_backoff=bool(destination.unwatched)), status.counts()[Action.SKIPPED]
            limitation = "drift cannot be repaired" + (f" (found in {counted(drifted, 'object')})" if drifted else "")
    except GitopsdError as error:
        return replace(result.failed(app.key, error, commit), pin=inventory.pin)
    latest = inventory.history[0]
    note = f"when it was last reconciled, revision {latest.id} ({latest.commit[:12]}) was {latest.result}"
    status = replace(status, revision=commit, pinned=inventory.pin is not None, notes=(note, *status.notes))
    # The Source reports its own failure.
    status = replace(status, ready=False, failed=False, progressing=False, reason=Reason.PENDING, message=limitation)
    if source_state.error is None:
        status = result.as_waiting(status, f"waiting for the Source {app.source_key}; {limitation}")
    return ReconcileResult(status, requeue, pin=inventory.pin, limitation=limitation)


def _repair_from_cache(services: Services, app: App, source_state: SourceState) -> ReconcileResult | None:
    """Returns None if the App is not one to be repaired, or its deployed revision cannot be built."""
    inventory = services.inventories.cached(app.key).inventory
    if (pin := inventory.pin) is not None and pin.avoids is None:
        return _roll_back_from_cache(services, app, source_state, pin)
    target = select_fallback(app.spec, inventory.history, None)
    if target is None or target.earlier is None or not target.only_repairs:
        return None
    if app.spec.mode != "sync" or not app.spec.self_heal or inventory.doubt:
        return None
    if source_state.error is not None and source_state.error.reason is Reason.VERIFICATION_FAILED:
        return None
    with contextlib.suppress(GitopsdError, FetchPending):
        if artifact := source_state.driver.cached(target.earlier.built_from):
            at = SourceRevision(source_state.source, artifact, is_past=True)
            done = _reconcile_target(services, app, at, target, Request(Scope.DRIFT), None)
            return done if done.status.objects else None
    return None


def _roll_back_from_cache(services: Services, app: App, source_state: SourceState, pin: Pin) -> ReconcileResult | None:
    """A rollback needs no head, and the command has fetched its revision. Returns None if the cache has lost that."""
    if (artifact := source_state.driver.cached(pin.to.built_from)) is None:
        return None
    return reconcile(services, app, SourceRevision(source_state.source, artifact, is_past=True), Request())


def _select_and_reconcile(
    services: Services, app: App, head: SourceRevision, request: Request, drift: Drift | None
) -> ReconcileResult:
    try:
        forget_if_uninstalled(services, app, request)
        inventory = continuity.carry_over(services, app, head, request)
        if request.as_if_pinned is not None:
            inventory = replace(inventory, pin=request.as_if_pinned, suspension=None)
        differs = partial(overrides.head_differs, services, app, head, request.refresh_after)
        pending = None
        try:
            selection = select_target(app.spec, inventory, request, time.time(), differs)
            if request.plan_id and isinstance(selection, Selection) and selection.preview:
                # The plan was of the head, and a freeze keeps the App from there.
                request = replace(request, manual=False, plan_id="")
                selection = select_target(app.spec, inventory, request, time.time(), differs)
        except FetchPending as raised:
            if not request.repairs_while_waiting:
                raise
            # Until it is known what the head would deploy, the App is kept where its pin or the freeze has it.
            pending, request = raised, Request(Scope.DRIFT, blocked_by=request.blocked_by)
            selection = select_target(app.spec, inventory, request, time.time(), lambda _: None)
        if isinstance(selection, Suspension):
            done = result.suspended(app, inventory.revision, selection, pinned=inventory.pin is not None)
            done = result.overridden_until(done, selection.until or math.inf)
        else:
            done = _reconcile_selection(services, app, head, selection, request, drift)
        if done.is_overridden:
            done = replace(done, render_key=services.renders.key(app, head.artifact), head=head.id)
        pending = pending or done.pending
        return done if pending is None else result.waiting(done, pending)
    except FetchPending as raised:
        return _waiting(services, app, head, raised)
    except GitopsdError as error:
        return replace(result.failed(app.key, error, head.id), pin=services.inventories.cached(app.key).inventory.pin)


def _waiting(services: Services, app: App, at: SourceRevision, pending: FetchPending) -> ReconcileResult:
    pin = services.inventories.cached(app.key).inventory.pin
    return result.waiting(ReconcileResult(AppStatus(app.key, at.id, pinned=pin is not None), pin=pin), pending)


def _reconcile_selection(
    services: Services, app: App, head: SourceRevision, selection: Selection, request: Request, drift: Drift | None
) -> ReconcileResult:
    """Reconciles the selected revision, and then does what a pin, a freeze or a failure calls for."""
    target, began = selection.target, time.time()
    if selection.ends_pin and not request.dry_run:
        overrides.end_automatic_pin(services, app.key)

    if (pin := selection.pin) is not None:
        try:
            entries = services.inventories.cached(app.key).inventory.history
            if remains := select_after_clean_up(app.spec, entries, pin):
                done = _reconcile_target(services, app, head, remains, request, None)
            elif pin.to.only_deletes:
                done = remediation.delete(services, app, head, request, _prune_rules(services, app, target))
            else:
                done = _reconcile_target(services, app, head, target, request, None)
        except GitopsdError as error:
            done = result.failed(app.key, error, pin.to.commit)
        if request.as_if_pinned is not None:
            return done
        done = result.pinned(continuity.follow_avoided(services, app, head, request, pin, done), pin)
        return done if request.dry_run else remediation.awaiting_retry(services, app, done, pin)

    if (end := selection.frozen_until) is not None:
        is_first = deployed(services.inventories.cached(app.key).inventory.history) is None
        done = _reconcile_target(services, app, head, target, request, None)
        preview = _preview(services, app, head, selection.preview, request) if selection.preview else None
        if isinstance(preview, ReconcileResult):
            done, preview = replace(done, pending=done.pending or preview.pending), None
        done = result.frozen(done, end, preview, dry_run=request.dry_run, is_first=is_first)
    else:
        done = _reconcile_target(services, app, head, target, request, None if selection.ends_pin else drift)

    if selection.may_fall_back and Event.STOPPED_SHORT in done.events and services.role.is_daemon:
        done = _fall_back(services, app, head, done)
    if selection.may_remediate and (responded := remediation.respond(services, app, head, done, began)):
        return responded
    if selection.may_roll_back and Event.ROLLOUT_FAILED in done.events:
        entries = services.inventories.cached(app.key).inventory.history
        if pin := select_rollback(entries, services.renders.content_digest(app, head.artifact), time.time()):
            overrides.pin_automatically(services, app.key, pin)
            done = result.about_to_roll_back(done)
    return done


def _reconcile_target(
    services: Services, app: App, at: SourceRevision, target: TargetRevision, request: Request, drift: Drift | None
) -> ReconcileResult:
    """`at` is the head, which the target may replace. Raises only if that revision cannot be had, or not yet."""
    if target.earlier is not None:
        app, at = overrides.as_it_was(services, app, at, target.earlier)
    with structlog.contextvars.bound_contextvars(app=str(app.key), source=str(app.source_key), revision=at.id):
        try:
            return _run_phases(services, app, at, target, request, drift)
        except FetchPending as pending:
            events = (Event.STOPPED_SHORT,) if request.repairs_while_waiting else ()
            return replace(_waiting(services, app, at, pending), events=events)
        except GitopsdError as error:
            return result.failed(app.key, error, at.id)


def _run_phases(
    services: Services, app: App, at: SourceRevision, target: TargetRevision, request: Request, drift: Drift | None
) -> ReconcileResult:
    """Runs the six phases. Each is handed only the services that it uses."""
    renders, blocker = services.renders, target.blocked_by

    # 1. Load what is known of the App.
    task, digests = _load(services, app, at, target, request)
    txn = task.state.txn
    if drift is not None:
        claims = _claims(services, task, at, digests)
        if repaired := repair_objects(task, drift, target, renders, digests, claims):
            return repaired
    if blocker and target.is_held_before_build(txn.stored.history, digests.content):
        return result.blocked(app.key, at.id, digests.render_key, blocker)
    find_outcomes(app, task.destination, txn)

    # 2. Render it, which settles what the revision is, and so what may be done.
    rendered = render(task, renders, digests)
    if request.plan_id and (other := _other_plan(services, app, at, target, request, rendered)):
        return ReconcileResult(other, events=(Event.PLAN_CHANGED,))
    return _carry_out(services, task, at, target, rendered)


def _other_plan(
    services: Services, app: App, at: SourceRevision, target: TargetRevision, request: Request, rendered: Rendered
) -> AppStatus | None:
    """Plans the very build that is about to be applied. Returns that plan, unless it is the one that was named."""
    task, _ = _load(services, app, at, target, replace(request, dry_run=True, plan_id=""))
    arrive(task, rendered)
    if target.decisions[RevisionState.of(task.state.txn.stored, rendered.digests)].mode is Mode.HOLD:
        return None  # Nothing is written yet, and the plan is checked when the revision is let through.
    plan = _carry_out(services, task, at, target, rendered).status
    return None if plan.plan_id == request.plan_id else plan


def _carry_out(
    services: Services, task: Task, at: SourceRevision, target: TargetRevision, rendered: Rendered
) -> ReconcileResult:
    """Runs the phases that follow the build."""
    app, request, txn, digests = task.build.app, task.request, task.state.txn, rendered.digests
    is_daemon, blocker, commit = services.role.is_daemon, target.blocked_by, task.build.artifact.revision.id
    arrive(task, rendered)
    decision = target.decisions[RevisionState.of(txn.stored, digests)]
    rerun_failures(request, task.destination, txn, rendered, decision.mode)

    # 3. Diff it against the cluster.
    desired, claims = rendered.desired, _claims(services, task, at, digests)
    keeper = None
    if desired is not None and desired.release is not None:
        keeper = ReleaseKeeper(desired, task.destination, txn, claims, app, is_manual=request.manual)
    plan = diff(task, rendered, decision, claims, keeper)

    # 4. Roll it out: apply, run hooks, wait for health, and prune.
    history = HistoryRecorder(txn, task.build, rendered.digests, target.trigger, services.inputs.chart_commit)
    rules = _prune_rules(services, app, target)
    if desired is not None and desired.is_empty and app.spec.dialect == "flux" and not rules.guard.allow_empty:
        rules = replace(rules, guard=rules.guard.model_copy(update={"max_percent": 0, "always_allow": 0}))
    going_with = partial(objects_going_with, services, build=task.build, desired=desired)
    pruner = Pruner(plan.destination, txn, claims, rules, task.ways_out, going_with)
    rollout = roll_out(task, plan, history, pruner)
    if keeper is not None:
        rollout = record_release(task, keeper, history, rollout)
    if blocker and decision.mode is Mode.HOLD and not target.is_frozen:
        return result.blocked(app.key, commit, digests.render_key, blocker)

    # 5. Put the status together.
    health = assess_health(task, rollout.changes)
    status = app_status(task, rollout, health)
    history.note_probation(status, health.broken)

    # 6. Save what was done, also after a failure.
    if request.dry_run:
        plan_id = plan_id_of(services.digest, status, digests.deployment_and_policy, rollout.changes.plans)
        status = replace(status, plan_id=plan_id)
    else:
        try:
            save_state(task, history, rollout, status, is_daemon=is_daemon)
        except GitopsdError as unsaved:
            rollout = replace(rollout, error=rollout.error or unsaved)
            status = app_status(task, rollout, health)

    done = result_of(task, history, rollout, health, status)
    if blocker and blocker.is_mistake and status.ready:
        return result.with_mistaken_dependency(done, blocker)
    return done


def _load(
    services: Services, app: App, at: SourceRevision, target: TargetRevision, request: Request
) -> tuple[Task, RevisionDigests]:
    """Opens the App's cluster and reads its state. Until the build, the digests rest on the stored inputs."""
    key = services.renders.key(app, at.artifact)
    ctx, access = services.home.ctx.with_timeout(app.spec.timeout), app.access
    if access.secret:  # A new kubeconfig is to cause a reconcile, as any changed input does.
        services.inputs.note(app.key, (InputKind.DATA, "Secret", access.namespace, access.secret))
    destination = Destination.open(services, app.key, access, ctx, request)
    cache = AppCache() if request.dry_run else services.app_caches[app.key]
    if target.only_repairs:
        cache = cache.for_fallback()
    state = load_state(services.inventories, services.home, destination, cache, request, key, services.role.is_daemon)
    build = BuildRequest(app, at.artifact, ctx, request.refresh_after, target.earlier)
    inputs, known = state.txn.stored.input_digests, state.txn.stored.history
    digests = RevisionDigests(services.digest, app.spec, destination.cluster.id, key, content_of(key), inputs, known)
    ways_out = WaysOut.of(app.key, is_daemon=services.role.is_daemon)
    flux_objects = services.flux_inventory(app)
    handed_down = children.secrets_handed_down(services, app)
    return Task(build, request, destination, state, ways_out, target.is_rollback, flux_objects, handed_down), digests


def _claims(services: Services, task: Task, at: SourceRevision, digests: RevisionDigests) -> Claims:
    fetched_after = services.sources.of(at.source).moved_at if services.role.is_daemon else 0
    return Claims(services, task.destination, at, fetched_after, digests.inputs)


def _prune_rules(services: Services, app: App, target: TargetRevision) -> PruneRules:
    spec, own_namespaces = app.spec, frozenset({services.settings.state_namespace})
    if spec.create_namespace:
        own_namespaces |= {spec.namespace}
    owner = services.owner(app.key)
    rules = PruneRules(owner, spec.prune, spec.prune_guard, own_namespaces, 0, spec.timeout, target.is_rollback)
    return replace(rules, lets_go=app.provenance.is_flux)


def _preview(
    services: Services, app: App, head: SourceRevision, target: TargetRevision, request: Request
) -> AppStatus | ReconcileResult:
    """The plan of a head that is frozen. It is kept, so that each repair of drift does not plan it again."""
    cache, key = services.app_caches[app.key], services.renders.key(app, head.artifact)
    if cache.preview is None or cache.preview[0] != key or request.scope is not Scope.DRIFT:
        plan = _reconcile_target(services, app, head, target, replace(request, dry_run=True), None)
        if plan.pending is not None:
            return plan
        cache.preview = key, plan.status
    return cache.preview[1]


def _fall_back(services: Services, app: App, head: SourceRevision, done: ReconcileResult) -> ReconcileResult:
    """While the head cannot reach the App's objects, they are kept as the last revision left them."""
    inventory = services.inventories.cached(app.key).inventory
    target = select_fallback(app.spec, inventory.history, done.revision)
    # The last revision in a backup may be long past, and would bring back what Git has dropped since.
    if target is None or inventory.doubt:
        return done
    try:
        fallback = _reconcile_target(services, app, head, target, Request(Scope.DRIFT), None)
    except (GitopsdError, FetchPending):
        return done
    return result.with_fallback(done, fallback, target)
