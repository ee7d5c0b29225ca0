"""Tells the Notifiers of the daemon's passes and fetches."""

from gitopsd.core.errors import StoppedError
from gitopsd.core.inventory import history
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import RevisionInfo
from gitopsd.core.spec.app import App
from gitopsd.reconcile.result import Event, ReconcileResult
from gitopsd.report.notifying.notifications import Notifications
from gitopsd.report.notifying.tracking import Reconciled
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceState


def tell_of_pass(notifications: Notifications, services: Services, app: App, result: ReconcileResult) -> None:
    # Neither says anything of the App, and another leader would never follow it with a recovery.
    if result.status.reason in (StoppedError.reason, Reason.LEASE_LOST):
        return
    inventory, revision = services.inventories.cached(app.key).inventory, result.revision
    commits = [RevisionInfo(revision.commit, revision.subject, revision.author)] if revision else []
    source = services.configuration.all_sources.get(app.source_key)
    if source is not None and (artifact := services.sources.of(source).artifact) is not None:
        commits.append(artifact.revision)
    found = Reconciled(
        result.status,
        tuple(commits),
        revision,
        history.deployed(inventory.history),
        inventory.pin,
        turned_healthy=Event.BECAME_HEALTHY in result.events,
        newly_held=Event.PRUNE_HELD in result.events,
        blocked=result.blocker is not None,
    )
    notifications.passed(found)


def tell_of_fetch(notifications: Notifications, source_state: SourceState) -> None:
    if not isinstance(source_state.error, StoppedError):
        notifications.fetched(source_state.source.key, source_state.error)
