"""Keeps a trigger by name from applying what came after it, while it waited for a worker, a remote or memory.

Such a trigger is refused. Its own commit is not applied either, as the other Apps have gone on to the new one, and
what they claim there decides what this App may take or delete.
"""

import structlog

from gitopsd.core.errors import GitopsdError, OvertakenError
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.app import App
from gitopsd.daemon.queue.requests import AppItem, Triggered
from gitopsd.runtime.services import Services

log = structlog.get_logger()


def trigger_holds(services: Services, app: App, head: Artifact, item: AppItem) -> bool:
    """Tells whether the item's trigger by name counts for this spec and commit. If not, its callers are refused."""
    triggered = item.triggered = item.triggered or Triggered(app, head)
    if not triggered.is_overtaken and (change := _change_since(services, app, head, triggered)):
        triggered.is_overtaken = True
        log.warning("trigger refused, as the App has changed", app=str(app.key), message=change)
        message = f"{app.key} was not synced, as it is manual and {change} after the trigger; trigger it again"
        for waiter in item.waiters:
            if waiter.is_by_name:
                waiter.refuse(OvertakenError(message, triggered.artifact.revision.id))
    return not triggered.is_overtaken


def _change_since(services: Services, app: App, head: Artifact, triggered: Triggered) -> str:
    """Any other App than a manual one would apply the change by itself, and one that was rolled back stays there."""
    pin = services.inventories.cached(app.key).inventory.pin
    if app.spec.mode != "manual" or (pin is not None and pin.avoids is None):
        return ""
    if app.spec != triggered.app.spec:
        return "its spec changed"
    try:
        renders = services.renders
        if head is triggered.artifact or renders.key(app, head) == renders.key_at(app, triggered.artifact):
            return ""
    except GitopsdError:
        pass  # What cannot be compared counts as changed.
    return f"commit {head.revision.id[:12]} changed its files"
