"""Turns a trigger into items on the queues: first a fetch of each Source, then a reconcile of each App."""

import time
from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial
from itertools import chain

from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key
from gitopsd.daemon.config.store import ConfigStore
from gitopsd.daemon.queue.queues import Queues
from gitopsd.daemon.queue.requests import AppItem, Cause, Countdown, SourceItem, Sweep
from gitopsd.daemon.queue.workqueue import Priority
from gitopsd.state.lease import Trigger


def covered_by(trigger: Trigger, configuration: Configuration) -> list[Key]:
    """Returns the Apps to reconcile, in order. Raises NotFoundError."""
    if trigger.app is not None:
        return [configuration.app_named(trigger.app).key]
    followers = configuration.followers
    return sorted(chain.from_iterable(followers.get(key, ()) for key in _sources_of(trigger, configuration)))


def enqueue(trigger: Trigger, store: ConfigStore, queues: Queues) -> "Future[None]":
    """The future ends once each App has been reconciled. Raises NotFoundError."""
    configuration, countdown = store.configuration, Countdown(1, is_by_name=trigger.app is not None)
    if trigger.app is not None:
        app = configuration.app_named(trigger.app)
        then = {app.key: AppItem(Cause.BY_NAME, waiters=[countdown])}
        queues.sources.put(app.source_key, SourceItem(Priority.NAMED, then=then))
        return countdown.future
    sweep = Sweep(countdown, time.monotonic())
    items = {key: SourceItem(Priority.NAMED, sweeps=[sweep]) for key in _sources_of(trigger, configuration)}
    countdown.expect(len(items))
    queued: set[Key] = set()

    def include_new_apps(fetched: Key) -> None:
        """A fetch may make an AppSet generate Apps of another Source, whose own Apps have been queued already."""
        now = store.configuration
        apps = (now.apps[key] for key in now.apps.keys() - configuration.apps.keys() - queued)
        new = [app for app in apps if app.source_key != fetched and (app.source_key in items or not trigger.source)]
        countdown.expect(len(new))
        queued.update(app.key for app in new)
        queues.sources.put_all(
            (app.source_key, SourceItem(Priority.NAMED, then={app.key: AppItem(Cause.ASKED, waiters=[countdown])}))
            for app in new
        )
        countdown.count()

    if configuration.app_sets:
        countdown.expect(len(items))
        for key, item in items.items():
            item.afterwards.append(partial(include_new_apps, key))
    countdown.count()
    queues.sources.put_all(items.items())
    return countdown.future


def _sources_of(trigger: Trigger, configuration: Configuration) -> Iterable[Key]:
    return configuration.polled if trigger.source is None else [configuration.source_named(trigger.source).key]
