"""Turns a trigger into items on the queues: first a fetch of each Source, then a reconcile of each App."""

from concurrent.futures import Future
from functools import partial

from gitopsd.core.errors import NotFoundError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.app import App
from gitopsd.daemon.config.store import ConfigStore
from gitopsd.daemon.queue.queues import Queues
from gitopsd.daemon.queue.requests import AppItem, Cause, Countdown, SourceItem
from gitopsd.daemon.queue.workqueue import Priority
from gitopsd.state.lease import Trigger


def covered_by(trigger: Trigger, configuration: Configuration) -> tuple[set[Key], list[App]]:
    """Returns the Sources to fetch and the Apps to reconcile. Raises NotFoundError."""
    if trigger.app is not None:
        app = configuration.app_named(trigger.app)
        return {app.source_key}, [app]
    named = trigger.source
    sources = set(configuration.polled) if named is None else {configuration.source_named(named).key}
    return sources, [app for app in configuration.apps.values() if app.source_key in sources]


def enqueue(trigger: Trigger, store: ConfigStore, queues: Queues) -> "Future[None]":
    """The future ends once each App has been reconciled."""
    sources, apps = covered_by(trigger, store.configuration)
    countdown, cause = Countdown(len(apps) + 1), Cause.ASKED if trigger.app is None else Cause.BY_NAME
    items = {key: SourceItem(Priority.NAMED) for key in sources}
    for app in apps:
        items[app.source_key].then[app.key] = AppItem(cause, waiters=[countdown])
    queued = {app.key for app in apps}

    def include_new_apps(fetched: Key) -> None:
        """A trigger also covers the Apps that its fetches made an AppSet generate."""
        try:
            new = [app for app in covered_by(trigger, store.configuration)[1] if app.key not in queued]
        except NotFoundError:
            new = []
        countdown.expect(len(new))
        queued.update(app.key for app in new)
        new_items = [(app, AppItem(Cause.ASKED, waiters=[countdown])) for app in new]
        queues.apps.put_all((app.key, item) for app, item in new_items if app.source_key == fetched)
        queues.sources.put_all(
            (app.source_key, SourceItem(Priority.NAMED, then={app.key: item}))
            for app, item in new_items
            if app.source_key != fetched
        )
        countdown.count()

    if trigger.app is None and store.configuration.app_sets:
        countdown.expect(len(items))
        for key, item in items.items():
            item.afterwards.append(partial(include_new_apps, key))
    countdown.count()
    queues.sources.put_all(items.items())
    return countdown.future
