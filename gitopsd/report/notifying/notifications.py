"""Holds the leader's channels and its Apps' trackers. Nothing here waits for a receiver, except `close`."""

import threading
import time
from collections.abc import Callable, Iterable
from functools import partial

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.notifier import Notifier
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.report.notifying.channel import Channel
from gitopsd.report.notifying.credentials import Credentials, Logins
from gitopsd.report.notifying.notices import Alert, Item
from gitopsd.report.notifying.tracking import Reconciled, Tracker
from gitopsd.report.notifying.verdicts import Verdicts
from gitopsd.report.resource_event import ResourceEvent


def _may_inherit_queue(new: Notifier, old: Notifier) -> bool:
    is_same_format = new.spec.type == old.spec.type and bool(new.spec.event_sources) == bool(old.spec.event_sources)
    return is_same_format and new.provenance.is_tenant == old.provenance.is_tenant and not new.spec.suspend


class Notifications:
    """`count` is told the result of each attempt to deliver, and `warn` each new cause of a failure."""

    def __init__(
        self,
        home: ClusterClient,
        logins: Logins,
        count: Callable[[Key, str], None],
        warn: Callable[[Notifier, str], None],
    ) -> None:
        self._home, self._logins, self._count, self._warn = home, logins, count, warn
        self._lock = threading.Lock()
        self._channels: dict[Key, Channel] = {}
        self._trackers: dict[Key, Tracker] = {}
        self._verdicts: dict[Key, Verdicts] = {}
        self._failing_sources: set[Key] = set()
        self._is_closed = False

    def reconfigure(self, configuration: Configuration) -> None:
        with self._lock:
            if self._is_closed:
                return
            for key in self._trackers.keys() - configuration.apps.keys():
                self._offer(self._trackers.pop(key).new_alerts(removed=True))
                del self._verdicts[key]
            for key, app in configuration.apps.items():
                if key not in self._trackers:
                    self._trackers[key], self._verdicts[key] = Tracker(app), Verdicts()
                tracker = self._trackers[key]
                has_moved = tracker.app.source_key != app.source_key
                tracker.app = app
                is_mended = has_moved and app.source_key not in self._failing_sources
                self._offer(tracker.fetched(None) if is_mended else tracker.new_alerts())
            self._take_notifiers(configuration)

    def reconciled(self, found: Reconciled) -> None:
        key = found.status.app
        with self._lock:
            if tracker := self._trackers.get(key):
                self._offer([*tracker.reconciled(found), *self._verdicts[key].reconciled(tracker.app, found)])

    def fetched(self, source: Key, error: GitopsdError | None) -> None:
        if not self._home.ctx.fence.is_open:  # Another daemon may lead by now, and speaks for the Source.
            return
        with self._lock:
            if error is not None:
                self._failing_sources.add(source)
            elif source in self._failing_sources:
                self._failing_sources.remove(source)
            else:
                return
            for tracker in self._trackers.values():
                if tracker.app.source_key == source:
                    self._offer(tracker.fetched(error))

    def happened(self, event: ResourceEvent) -> None:
        with self._lock:
            self._offer([event])

    def repeat_alerts(self) -> None:
        with self._lock:
            for channel in self._channels.values():
                # Repeats would only pile up behind a receiver that is down.
                if channel.outbox.wait_until_idle(0):
                    self._repeat_alerts(channel)

    def close(self, grace: float) -> None:
        with self._lock:
            self._is_closed = True
            channels, self._channels = self._channels, {}
        deadline = time.monotonic() + grace
        for channel in channels.values():
            channel.outbox.wait_until_idle(max(deadline - time.monotonic(), 0))
            channel.outbox.close()

    def _take_notifiers(self, configuration: Configuration) -> None:
        for key, channel in list(self._channels.items()):
            wanted = configuration.notifiers.get(key)
            if wanted is None or not _may_inherit_queue(wanted, channel.notifier):
                self._channels.pop(key).outbox.close()
        for key, notifier in configuration.notifiers.items():
            if notifier.spec.suspend:
                continue
            if key not in self._channels:
                credentials = Credentials(self._home, self._logins)
                self._channels[key] = Channel(notifier, credentials, partial(self._count, key), self._warn)
            elif self._channels[key].notifier == notifier:
                continue
            # A changed Notifier keeps its queue, so what waits goes to the corrected address.
            channel = self._channels[key]
            channel.notifier = notifier
            channel.outbox.retry_now()
            self._repeat_alerts(channel)

    def _repeat_alerts(self, channel: Channel) -> None:
        channel.offer_alerts(Alert(notice) for tracker in self._trackers.values() for notice in tracker.alerts.values())

    def _offer(self, items: Iterable[Item]) -> None:
        for item in items:
            for channel in self._channels.values():
                channel.offer(item)
