"""Tells the Notifiers of the daemon's passes and fetches."""

from gitopsd.core.errors import StoppedError
from gitopsd.core.inventory import history
from gitopsd.core.render.artifact import Commit
from gitopsd.core.spec.app import App
from gitopsd.reconcile.result import Result
from gitopsd.report.notifying.notifications import Notifications
from gitopsd.report.notifying.tracking import Pass
from gitopsd.runtime.services import Engine
from gitopsd.runtime.sources import Followed


def tell_of_pass(notifications: Notifications, engine: Engine, app: App, result: Result) -> None:
    # Neither says anything of the App, and another leader would never follow it with a recovery.
    if result.outcome.reason in (StoppedError.reason, "LeaseLost"):
        return
    inventory, revision = engine.inventories.cached(app.key).inventory, result.revision
    commits = [Commit(revision.commit, revision.subject, revision.author)] if revision else []
    source = engine.configuration.followed.get(app.source_key)
    if source is not None and (snapshot := engine.sources.of(source).snapshot) is not None:
        commits.append(snapshot.commit)
    found = Pass(
        result.outcome,
        tuple(commits),
        revision,
        history.deployed(inventory.history),
        inventory.pin,
        turned_healthy=result.turned_healthy,
        newly_held=result.newly_held,
        blocked=result.blocker is not None,
    )
    notifications.passed(found)


def tell_of_fetch(notifications: Notifications, followed: Followed) -> None:
    if not isinstance(followed.error, StoppedError):
        notifications.fetched(followed.source.key, followed.error)
