"""Holds back an App's new revision while a parent is about to change its resource.

One commit may change both an App's files and its spec. The new files would otherwise be built with the old path or
variables, and applied until the parent has caught up.
"""

import time
from functools import partial
from typing import NamedTuple

from gitopsd.core.inventory.history import deployed
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.reason import Reason
from gitopsd.core.release.dependencies import Blocker
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.app import App
from gitopsd.daemon.queue.queues import Queues
from gitopsd.daemon.queue.requests import Cause
from gitopsd.reconcile import children
from gitopsd.runtime.fetches import FetchPending
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import Services


class _Wait(NamedTuple):
    parent: Key
    changes: object
    """What is waited for. The same changes are given only one timeout, so a parent that is stuck delays one commit."""
    until: float


class ParentWaits:
    def __init__(self, services: Services, queues: Queues) -> None:
        self._services, self._queue, self._timers = services, queues.apps, queues.timers
        self._waits: dict[Key, _Wait] = {}

    def blocker(self, app: App, artifact: Artifact) -> Blocker | None:
        if app.resource_id not in self._services.configuration.deployed or not self._has_new_files(app, artifact):
            return None
        carriers: list[ObjectId] = []
        for below, parent in children.ancestry(self._services.configuration, app):
            carriers += [below.resource_id, *children.data_named_by(below)]
            # In this order, a change is seen either before it is applied or after.
            if changes := self._changes(parent, carriers) or children.unread_generation(self._services, below):
                return self._wait_for(parent, changes, app.key)
        self.forget(app.key)
        return None

    def reconciled(self, parent: Key) -> None:
        for key, wait in self._waits.copy().items():
            if wait.parent == parent and time.monotonic() < wait.until:
                self._queue.add(key, Cause.DEPENDENCY)

    def forget(self, app: Key) -> None:
        if self._waits.pop(app, None):
            self._timers.cancel(("parent", app))

    def _has_new_files(self, app: App, artifact: Artifact) -> bool:
        latest = deployed(self._services.inventories.cached(app.key).inventory.history)
        return latest is not None and latest.key != self._services.renders.content_digest(app, artifact)

    def _changes(self, parent: App, carriers: list[ObjectId]) -> object:
        services = self._services
        state = services.sources.known(parent.source_key)
        if state is None or state.artifact is None or parent.key not in services.configuration.apps:
            return None
        build = BuildRequest(parent, state.artifact, services.home.ctx.with_timeout(parent.spec.timeout))
        try:
            if services.renders.is_recorded_in(services.stored(parent.key).inventory, build):
                return None
            return children.about_to_apply(services, build, carriers.__contains__)
        except FetchPending:
            return services.renders.key(parent, state.artifact)

    def _wait_for(self, parent: App, changes: object, app: Key) -> Blocker | None:
        wait, now = self._waits.get(app), time.monotonic()
        if wait is None or (wait.parent, wait.changes) != (parent.key, changes):
            wait = self._waits[app] = _Wait(parent.key, changes, now + children.longest_wait_for(parent))
            self._queue.add(app, Cause.DEPENDENCY)  # The parent may have finished just now.
        if now >= wait.until:
            return None
        self._timers.within(("parent", app), wait.until - now + 0.01, partial(self._queue.add, app, Cause.WAKE))
        message = f"waiting for the App {parent.key}, which is about to change its spec or variables"
        return Blocker(Reason.DEPENDENCY_NOT_READY, message, passes=True)
