"""The status of a Kustomization."""

from gitopsd.core.health.status import is_met
from gitopsd.core.objects.identity import Json
from gitopsd.core.reason import Reason
from gitopsd.core.spec.app import App
from gitopsd.daemon.flux.status.common import Subject, condition, inventory_entries, refused, with_conditions
from gitopsd.daemon.flux.status.source import origin_revision_of, revision_of

_FAILURES = {
    "ArtifactFailed": (Reason.FETCH_FAILED, Reason.AUTHENTICATION_FAILED, Reason.VERIFICATION_FAILED),
    "BuildFailed": (Reason.BUILD_FAILED, Reason.INVALID_YAML, Reason.EMPTY_BUILD, Reason.PROGRAM_FAILED),
    "DependencyNotReady": (Reason.DEPENDENCY_NOT_READY, Reason.DEPENDENCY_NOT_FOUND, Reason.DEPENDENCY_CYCLE),
    "HealthCheckFailed": (Reason.HEALTH_CHECK_FAILED, Reason.UNHEALTHY),
    "PruneFailed": (Reason.PRUNE_FAILED,),
    # Flux has no such states.
    **{str(own): (own,) for own in (Reason.PRUNE_HELD, Reason.PRUNE_WAITING, Reason.PINNED, Reason.SUSPENDED)},
}
REASONS = {ours: theirs for theirs, reasons in _FAILURES.items() for ours in reasons}


def status_of(subject: Subject) -> Json | None:
    ready, app = subject.ready, subject.document
    if subject.resource.is_suspended:
        # Otherwise a parent that waits would never again find it healthy.
        was_ready = is_met({"status": subject.before}, "Ready")
        return subject.before | ({"observedGeneration": subject.generation} if was_ready else {})
    if ready is None:
        return None
    if not isinstance(app, App):
        return refused(subject, ready)
    revision, fields = _revision(subject, app, ready.revision), _inventory(subject, app)
    reason = REASONS.get(ready.reason, "ReconciliationFailed")
    if reason == "BuildFailed" and _lacks_path(subject, app):
        reason = "ArtifactFailed"
    if revision and reason != "DependencyNotReady":
        fields["lastAttemptedRevision"] = revision
    checks_health = app.spec.wait or bool(app.spec.health_checks)
    if ready.state == "Ready":
        conditions = [condition("Ready", True, "ReconciliationSucceeded", f"Applied revision: {revision}")]
        if ready.reason is Reason.PINNED:
            conditions = [condition("Ready", True, ready.reason, ready.message)]
        if checks_health:
            conditions.append(condition("Healthy", True, "Succeeded", "Health check passed"))
        status = with_conditions(subject, *conditions, is_observed=True) | fields | {"lastAppliedRevision": revision}
        status.pop("lastAppliedOriginRevision", None)
        sources = subject.services.sources
        if (state := sources.known(app.source_key)) and (
            origin := origin_revision_of(sources, state.source, ready.revision)
        ):
            status["lastAppliedOriginRevision"] = origin
        return status
    if ready.state == "Reconciling" and reason != "DependencyNotReady":
        conditions = [
            condition("Reconciling", True, "Progressing", ready.message),
            condition("Ready", None, "Progressing", "Reconciliation in progress"),
        ]
        if checks_health:
            conditions.append(condition("Healthy", None, "Progressing", ready.message))
        return with_conditions(subject, *conditions) | fields
    conditions = [
        condition("Reconciling", True, "ProgressingWithRetry", ready.message),
        condition("Ready", False, reason, ready.message),
    ]
    if reason == "HealthCheckFailed":
        conditions.append(condition("Healthy", False, reason, ready.message))
    return with_conditions(subject, *conditions) | fields


def _lacks_path(subject: Subject, app: App) -> bool:
    source_state = subject.services.sources.known(app.source_key)
    if source_state is None or source_state.artifact is None or app.spec.path == ".":
        return False
    return source_state.artifact.entry(app.spec.path) is None


def _revision(subject: Subject, app: App, revision_id: str) -> str:
    source_state = subject.services.sources.known(app.source_key)
    if source_state is None or not revision_id:
        return ""
    return revision_of(subject.services.sources, source_state.source, revision_id)


def _inventory(subject: Subject, app: App) -> Json:
    """Until we have applied a revision in full, Flux's entries stay, as they are what we take up."""
    inventory = subject.services.inventories.cached(app.key).inventory
    entries = inventory_entries(inventory)
    if not inventory.applied:
        theirs = (subject.before.get("inventory") or {}).get("entries") or ()
        entries = sorted({entry["id"]: entry for entry in (*theirs, *entries)}.values(), key=lambda entry: entry["id"])
    return {"inventory": {"entries": entries}} if entries or inventory.applied else {}
